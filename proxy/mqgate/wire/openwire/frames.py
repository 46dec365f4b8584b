"""The frames that mqgate itself writes, and the opening exchange."""

import math
import secrets
import struct
from typing import NamedTuple

from mqgate.errors import ProtocolError
from mqgate.wire.openwire import maps
from mqgate.wire.openwire.codec import Record, decode, encode
from mqgate.wire.openwire.layouts import NEWEST, OLDEST, Type
from mqgate.wire.openwire.text import to_java

SECURITY = b"java.lang.SecurityException"
IO_EXCEPTION = b"java.io.IOException"
KEEP_ALIVE = encode({"type": Type.KEEP_ALIVE})
SHUTDOWN = encode({"type": Type.SHUTDOWN})
USUAL_IDLE_MS = 30_000
MIN_KEEP_ALIVE_SECONDS = 0.1
_FIRST_KEEP_ALIVE_SECONDS = 10  # a peer may wait this long before it starts its keep-alives

length_and_type = struct.Struct(">IB").unpack_from

_MAGIC = int.from_bytes(b"ActiveMQ")
_MAX_TEXT_LENGTH = 2000


class Offer(NamedTuple):
    version: int
    idle_ms: int  # the silence after which a peer is given up; 0 for never
    software: str
    release: str


def offer(version: int, idle_ms: int, frame_size: int = 2**63 - 1) -> bytes:
    """An option holds only if both sides offer it, so leaving one out forces it off."""
    options: dict[bytes, int | bytes] = {
        b"TcpNoDelayEnabled": True,
        b"MaxFrameSize": frame_size,
        b"MaxInactivityDuration": idle_ms,
        b"MaxInactivityDurationInitalDelay": _FIRST_KEEP_ALIVE_SECONDS
        * 1000,  # spelt so by the broker
        b"ProviderName": b"mqgate",
    }
    tagged = maps.write({key: maps.tagged(value) for key, value in options.items()})
    return encode(
        {"type": Type.WIRE_FORMAT, "magic": _MAGIC, "version": version, "options": tagged}
    )


def checked_size(size: int, limit: int) -> int:
    if size > limit:
        raise ProtocolError(f"a frame of {size} bytes is over the limit of {limit}")
    return size


def parse_offer(frame: bytes, side: str) -> Offer:
    """`side` names the sender, for the error."""
    info = decode(frame, NEWEST, (Type.WIRE_FORMAT,))
    if info["magic"] != _MAGIC:
        raise ProtocolError(f"the {side} does not speak OpenWire")
    if info["version"] < OLDEST:
        raise ProtocolError(
            f"the {side} speaks OpenWire {info['version']}, which is older than {OLDEST}"
        )
    options = maps.read(info["options"]) if info["options"] else {}
    return Offer(
        min(info["version"], NEWEST),
        max(0, maps.number(options.get(b"MaxInactivityDuration"))),
        maps.string(options.get(b"ProviderName")),
        maps.string(options.get(b"ProviderVersion")),
    )


def max_silence(idle_seconds: float) -> float:
    """How long a peer that agreed on this idle time may be silent before it is given up.

    ActiveMQ's own check also takes up to twice the agreed time.
    """
    return 2 * idle_seconds + _FIRST_KEEP_ALIVE_SECONDS if idle_seconds else math.inf


def keep_alive_period(idle_seconds: float) -> float:
    """How often to send a keep-alive to a peer that agreed on this idle time."""
    return max(idle_seconds / 3, MIN_KEEP_ALIVE_SECONDS) if idle_seconds else math.inf


def own_command_id() -> int:
    """An id for a command of mqgate's own. It is random, so a client cannot fake its answer."""
    return -1 - secrets.randbits(31)


def failure(command: Record | None, text: str, java_class: bytes = SECURITY) -> bytes:
    """What the broker sends when a command fails: an exception, or a ConnectionError.

    The second is for a command that wants no answer.
    """
    error = (java_class, to_java(text[:_MAX_TEXT_LENGTH]))
    if command and command["wants_answer"]:
        return encode({"type": Type.EXCEPTION, "answers": command["command"], "error": error})
    return encode({"type": Type.CONNECTION_ERROR, "error": error})


def success(command: Record) -> bytes:
    """Stands in for the broker's answer, where it has nothing left to do."""
    if not command["wants_answer"]:
        return b""
    return encode({"type": Type.RESPONSE, "answers": command["command"]})
