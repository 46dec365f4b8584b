"""What a client's CONNECT asks for, whichever broker is behind."""

import re

from mqgate.errors import ProtocolError
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import HEAD_END, OLDEST, VERSIONS, Headers

COMMANDS = (b"CONNECT", b"STOMP")
_HEART_BEAT = re.compile(rb"(\d{1,15}) *, *(\d{1,15})")


async def read_frame(stream: Stream, limit: int) -> tuple[bytes, bytes]:
    """The head and body of a frame that ends at its first NUL, as all do but binary messages."""
    data = (await stream.read_until(b"\0", limit)).lstrip(b"\r\n")
    found = HEAD_END.search(data)
    if found is None:
        raise ProtocolError(f"the {stream.side} does not speak STOMP")
    return data[: found.start()], data[found.end() : -1]


def version_of(headers: Headers) -> bytes:
    """The newest that the client accepts."""
    offered = {word.strip() for word in headers.get(b"accept-version", OLDEST).split(b",")}
    if offered.isdisjoint(VERSIONS):
        raise ProtocolError("the supported versions of STOMP are 1.0, 1.1 and 1.2")
    return max(offered.intersection(VERSIONS))


def terms(headers: Headers) -> Headers:
    """The version and the heart-beats, as headers for the broker."""
    asked = {b"accept-version": version_of(headers)}
    if b"heart-beat" in headers:
        times = _HEART_BEAT.fullmatch(headers[b"heart-beat"])
        if times is None:
            raise ProtocolError("heart-beat is not two numbers")
        asked[b"heart-beat"] = b"%s,%s" % times.groups()
    return asked


def promised_seconds(terms: Headers) -> float:
    """The longest silence that the client has promised, or 0."""
    return int(terms.get(b"heart-beat", b"0").partition(b",")[0]) / 1000
