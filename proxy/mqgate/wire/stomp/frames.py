"""The parts of a STOMP frame: a command line, header lines, a blank line, a body and a NUL."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mqgate.errors import ProtocolError

VERSIONS = (b"1.0", b"1.1", b"1.2")
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]
MAX_HEADERS = 1000
MAX_HEAD_BYTES = 64 * 1024
_MAX_LENGTH_DIGITS = 10

HEAD_END = re.compile(rb"\n\r?\n")
NOT_BLANK = re.compile(rb"[^\r\n]")  # line ends between frames are heart-beats

Headers = dict[bytes, bytes]


class Head(NamedTuple):
    command: bytes
    headers: Headers  # with their escapes decoded


def split_head(data: bytes) -> tuple[bytes, Headers]:
    """The command, and the headers as they were written. Of a repeated one, the first counts.

    `data` is the lines of a frame before the blank one.
    """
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
        headers.setdefault(name, value)
    return command.removesuffix(b"\r"), headers


def content_length(headers: Headers, padding: bytes) -> int | None:
    """`padding` is the bytes that the broker ignores around the number."""
    value = headers.get(b"content-length")
    if value is None:
        return None
    value = value.strip(padding)
    if not value.isdigit() or len(value) > _MAX_LENGTH_DIGITS:
        raise ProtocolError("content-length is not a number of bytes")
    return int(value)


def unescape(value: bytes, version: bytes) -> bytes:
    """An escape that is unknown stays as it is. Only 1.2 has one for a carriage return."""
    # Split at each escaped backslash first, so that its second half starts no escape.
    pieces = (each.replace(b"\\n", b"\n").replace(b"\\c", b":") for each in value.split(b"\\\\"))
    if version == NEWEST:
        pieces = (each.replace(b"\\r", b"\r") for each in pieces)
    return b"\\".join(pieces)


def escape_line_breaks(value: bytes, version: bytes) -> bytes:
    """Escapes backslashes too, but leaves colons as they are."""
    value = value.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return value.replace(b"\r", b"\\r") if version == NEWEST else value


def escape(text: bytes, version: bytes) -> bytes:
    return escape_line_breaks(text, version).replace(b":", b"\\c")


def header_line(name: bytes, value: bytes, version: bytes) -> bytes:
    """Escaped as the specification says. 1.0 has no escapes, so a line feed becomes a space."""
    if version == OLDEST:
        return name + b":" + value.replace(b"\n", b" ")
    return name + b":" + escape(value, version)


def server_frame(
    command: bytes, headers: Mapping[bytes, bytes], version: bytes, body: bytes = b""
) -> bytes:
    """A frame for a client. The body must hold no NUL."""
    lines = (header_line(name, value, version) for name, value in headers.items())
    return b"\n".join((command, *lines, b"", body)) + b"\0"
