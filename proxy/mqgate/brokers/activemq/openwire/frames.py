"""The frames that mqgate itself writes, and the opening exchange."""

import secrets
import struct
from typing import NamedTuple

from mqgate.brokers.activemq import destinations
from mqgate.brokers.activemq.destinations import Kind, Part
from mqgate.brokers.activemq.openwire import maps
from mqgate.brokers.activemq.openwire.codec import Record, decode, encode
from mqgate.brokers.activemq.openwire.layouts import DESTINATIONS, NEWEST, OLDEST, Type
from mqgate.brokers.activemq.openwire.text import from_java, to_java
from mqgate.errors import ProtocolError
from mqgate.transport.stream import Stream

SECURITY = b"java.lang.SecurityException"
KEEP_ALIVE = encode({"type": Type.KEEP_ALIVE})
SHUTDOWN = encode({"type": Type.SHUTDOWN})
KINDS: dict[int, Kind] = dict(zip(DESTINATIONS, Kind, strict=True))
USUAL_IDLE_MS = 30_000
FIRST_PULSE_SECONDS = 10  # a peer may wait this long before it starts its keep-alives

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
        b"MaxInactivityDurationInitalDelay": FIRST_PULSE_SECONDS * 1000,  # spelt so by the broker
        b"ProviderName": b"mqgate",
    }
    tagged = maps.write({key: maps.tagged(value) for key, value in options.items()})
    return encode(
        {"type": Type.WIRE_FORMAT, "magic": _MAGIC, "version": version, "options": tagged}
    )


async def read_frame(link: Stream, most: int) -> bytes:
    prefix = await link.read_exactly(4)
    return prefix + await link.read_exactly(checked_size(int.from_bytes(prefix), most))


def checked_size(size: int, most: int) -> int:
    if size > most:
        raise ProtocolError(f"a frame of {size} bytes is over the limit of {most}")
    return size


async def read_offer(link: Stream, most: int) -> Offer:
    info = decode(await read_frame(link, most), NEWEST, (Type.WIRE_FORMAT,))
    if info["magic"] != _MAGIC:
        raise ProtocolError(f"the {link.side} does not speak OpenWire")
    if info["version"] < OLDEST:
        raise ProtocolError(f"OpenWire version {info['version']} is older than {OLDEST}")
    options = maps.read(info["options"]) if info["options"] else {}
    return Offer(
        min(info["version"], NEWEST),
        max(0, maps.number(options.get(b"MaxInactivityDuration"))),
        maps.string(options.get(b"ProviderName")),
        maps.string(options.get(b"ProviderVersion")),
    )


def own_command_id() -> int:
    """One that no client can guess, and so none can have the broker answer."""
    return -1 - secrets.randbits(31)


def failure(command: Record | None, text: str, java_class: bytes = SECURITY) -> bytes:
    """What the broker sends when a command fails: its answer, or else a word to the connection."""
    error = (java_class, to_java(text[:_MAX_TEXT_LENGTH]))
    if command and command["wants_answer"]:
        return encode({"type": Type.EXCEPTION, "answers": command["command"], "error": error})
    return encode({"type": Type.CONNECTION_ERROR, "error": error})


def success(command: Record) -> bytes:
    """Stands in for the broker's answer, where it has nothing left to do."""
    if not command["wants_answer"]:
        return b""
    return encode({"type": Type.RESPONSE, "answers": command["command"]})


def destination_of(part: Part) -> Record:
    number = next(number for number, kind in KINDS.items() if kind is part.kind)
    return {"type": number, "name": to_java(part.name)}


def parts_of(destination: Record) -> tuple[Part, ...]:
    return destinations.read(KINDS[destination["type"]], from_java(destination["name"]))
