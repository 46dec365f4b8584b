"""STOMP frames as ActiveMQ reads them, which is not quite as the specification says."""

from collections.abc import Mapping

from mqgate.brokers.activemq.destinations import PADDING
from mqgate.errors import ProtocolError
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import (
    HEAD_END,
    NEWEST,
    OLDEST,
    Head,
    Headers,
    escape_line_breaks,
    server_frame,
    split_head,
)

# The broker's own limits, or less. Past one of them, an older broker gives up in mid-frame and
# reads the rest as new frames.
MAX_LINE_LENGTH = 10_000
MAX_HEADERS = 1000
MAX_HEAD_BYTES = 64 * 1024
MAX_FRAME_BYTES = 100 * 1024 * 1024 - 2 * MAX_HEAD_BYTES

_MAX_ERROR_LENGTH = 2000
_MAX_LENGTH_DIGITS = 10
_PADDING = PADDING.encode()


def unescape(value: bytes, version: bytes) -> bytes:
    """Escapes count even in 1.0, and one that is unknown stays as it is."""
    # Split at each escaped backslash first, so that its second half starts no escape.
    pieces = (each.replace(b"\\n", b"\n").replace(b"\\c", b":") for each in value.split(b"\\\\"))
    if version == NEWEST:
        pieces = (each.replace(b"\\r", b"\r") for each in pieces)
    return b"\\".join(pieces)


def read_head(data: bytes, version: bytes) -> Head:
    """The lines of a frame before the blank one."""
    command, headers = split_head(data, MAX_HEADERS)
    if data.find(b"\\") >= 0:
        headers = {name: unescape(value, version) for name, value in headers.items()}
    if version == OLDEST:
        headers = {name: value.strip(_PADDING) for name, value in headers.items()}
    return Head(command, headers)


def content_length(headers: Headers) -> int | None:
    value = headers.get(b"content-length")
    if value is None:
        return None
    value = value.strip(_PADDING)
    if not value.isdigit() or len(value) > _MAX_LENGTH_DIGITS:
        raise ProtocolError("content-length is not a number of bytes")
    return int(value)


def write_head(command: bytes, headers: Mapping[bytes, bytes], version: bytes) -> bytes:
    """A head from which the broker will read exactly `headers`."""
    lines = [name + b":" + escape_line_breaks(value, version) for name, value in headers.items()]
    if lines and max(map(len, lines)) > MAX_LINE_LENGTH:
        raise ProtocolError(f"a STOMP header is longer than {MAX_LINE_LENGTH} bytes")
    return b"\n".join((command, *lines, b"\n"))


def frame(command: bytes, headers: Mapping[bytes, bytes], version: bytes) -> bytes:
    return write_head(command, headers, version) + b"\0"


def error(text: str, version: bytes, receipt: bytes | None = None) -> bytes:
    """An ERROR for the client, in the form of the broker's own."""
    body = text[:_MAX_ERROR_LENGTH].encode(errors="replace").replace(b"\0", b"")
    headers = {b"content-type": b"text/plain", b"message": body}
    if receipt is not None:
        headers[b"receipt-id"] = receipt
    return server_frame(b"ERROR", headers, version, body) + b"\n"


async def read_frame(stream: Stream, limit: int, version: bytes = OLDEST) -> tuple[Head, bytes]:
    """A frame that ends at its first NUL, as all do that have no binary body."""
    data = (await stream.read_until(b"\0", limit)).lstrip(b"\r\n")
    found = HEAD_END.search(data)
    if found is None:
        raise ProtocolError(f"the {stream.side} does not speak STOMP")
    return read_head(data[: found.start()], version), data[found.end() : -1]
