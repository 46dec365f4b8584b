"""STOMP frames as ActiveMQ reads them, which is not quite as the specification says."""

from collections.abc import Mapping

from mqgate.brokers.activemq.destinations import PADDING
from mqgate.errors import ProtocolError
from mqgate.wire.stomp.frames import (
    MAX_HEAD_BYTES,
    OLDEST,
    Head,
    escape_line_breaks,
    server_frame,
    split_head,
    unescape,
)

# The broker's own limits, or less. Past one of them, an older broker gives up in mid-frame and
# reads the rest as new frames.
MAX_LINE_LENGTH = 10_000
MAX_FRAME_BYTES = 100 * 1024 * 1024 - 2 * MAX_HEAD_BYTES

_MAX_ERROR_LENGTH = 2000
PADDING_BYTES = PADDING.encode()


def read_head(data: bytes, version: bytes) -> Head:
    """The lines of a frame before the blank one. Escapes count even in 1.0."""
    command, headers = split_head(data)
    if data.find(b"\\") >= 0:
        headers = {name: unescape(value, version) for name, value in headers.items()}
    if version == OLDEST:
        headers = {name: value.strip(PADDING_BYTES) for name, value in headers.items()}
    return Head(command, headers)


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
