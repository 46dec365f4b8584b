"""STOMP frames as ActiveMQ reads them, which is not quite as the specification says."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mqgate.brokers.activemq.destinations import PADDING
from mqgate.errors import ProtocolError
from mqgate.transport.stream import Stream

VERSIONS = (b"1.0", b"1.1", b"1.2")
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]

# The broker's own limits, or less. Past one of them, an older broker gives up in mid-frame and
# reads the rest as new frames.
MAX_LINE_LENGTH = 10_000
MAX_HEADERS = 1000
MAX_HEAD_BYTES = 64 * 1024
MAX_FRAME_BYTES = 100 * 1024 * 1024 - 2 * MAX_HEAD_BYTES

HEAD_END = re.compile(rb"\n\r?\n")
NOT_BLANK = re.compile(rb"[^\r\n]")

_PADDING = PADDING.encode()
_ESCAPE = re.compile(rb"\\[nc\\r]")
_MEANINGS = {b"\\n": b"\n", b"\\c": b":", b"\\\\": b"\\", b"\\r": b"\r"}

Headers = dict[bytes, bytes]


class Head(NamedTuple):
    command: bytes
    headers: Headers  # decoded


def unescape(value: bytes, version: bytes) -> bytes:
    """Escapes count even in 1.0, and one that is unknown stays as it is."""

    def meaning(match: re.Match[bytes]) -> bytes:
        return match[0] if match[0] == b"\\r" and version != NEWEST else _MEANINGS[match[0]]

    return _ESCAPE.sub(meaning, value)


def read_head(data: bytes, version: bytes) -> Head:
    """The lines of a frame before the blank one."""
    if b"\0" in data:
        raise ProtocolError("a STOMP header holds a NUL")
    command, *lines = data.split(b"\n")
    if len(lines) > MAX_HEADERS:
        raise ProtocolError(f"a STOMP frame has more than {MAX_HEADERS} headers")
    headers: Headers = {}
    for line in lines:
        name, colon, value = line.removesuffix(b"\r").partition(b":")
        if not name or not colon:
            raise ProtocolError("a STOMP header is not NAME:VALUE")
        if b"\\" in value:
            value = unescape(value, version)
        headers.setdefault(name, value.strip(_PADDING) if version == OLDEST else value)
    return Head(command.removesuffix(b"\r"), headers)


def content_length(headers: Headers) -> int | None:
    value = headers.get(b"content-length")
    if value is None:
        return None
    value = value.strip(_PADDING)
    if not value.isdigit() or len(value) > 10:
        raise ProtocolError("content-length is not a number of bytes")
    return int(value)


def _escape(value: bytes, version: bytes) -> bytes:
    value = value.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return value.replace(b"\r", b"\\r") if version == NEWEST else value


def write_head(command: bytes, headers: Mapping[bytes, bytes], version: bytes) -> bytes:
    """For the broker, which will read exactly `headers` from it."""
    lines = [name + b":" + _escape(value, version) for name, value in headers.items()]
    if lines and max(map(len, lines)) > MAX_LINE_LENGTH:
        raise ProtocolError(f"a STOMP header is longer than {MAX_LINE_LENGTH} bytes")
    return b"\n".join((command, *lines, b"\n"))


def frame(command: bytes, headers: Mapping[bytes, bytes], version: bytes) -> bytes:
    return write_head(command, headers, version) + b"\0"


def client_line(name: bytes, value: bytes, version: bytes) -> bytes:
    """A header for the client, escaped as its version of STOMP says."""
    if version == OLDEST:
        return name + b":" + value.replace(b"\n", b" ")
    return name + b":" + _escape(value, version).replace(b":", b"\\c")


def error(text: str, version: bytes, receipt: bytes | None = None) -> bytes:
    """For the client, shaped as the broker's own."""
    body = text[:2000].encode(errors="replace").replace(b"\0", b"")
    headers = {b"content-type": b"text/plain", b"message": body}
    if receipt is not None:
        headers[b"receipt-id"] = receipt
    lines = (client_line(name, value, version) for name, value in headers.items())
    return b"\n".join((b"ERROR", *lines, b"", body)) + b"\0\n"


async def read_frame(link: Stream, most: int, version: bytes = OLDEST) -> tuple[Head, bytes]:
    """A frame that ends at its first NUL, as all do that have no binary body."""
    data = (await link.read_until(b"\0", most)).lstrip(b"\r\n")
    found = HEAD_END.search(data)
    if found is None:
        raise ProtocolError(f"the {link.side} does not speak STOMP")
    return read_head(data[: found.start()], version), data[found.end() : -1]
