"""The parts of a STOMP frame: a command line, header lines, a blank line, a body and a NUL."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mqgate.errors import ProtocolError

VERSIONS = (b"1.0", b"1.1", b"1.2")
OLDEST, NEWEST = VERSIONS[0], VERSIONS[-1]

HEAD_END = re.compile(rb"\n\r?\n")
NOT_BLANK = re.compile(rb"[^\r\n]")  # line ends between frames are heart-beats

Headers = dict[bytes, bytes]


class Head(NamedTuple):
    command: bytes
    headers: Headers  # with their escapes decoded


def split_head(data: bytes, max_headers: int) -> tuple[bytes, Headers]:
    """The command, and the headers as they were written. Of a repeated one, the first counts.

    `data` is the lines of a frame before the blank one.
    """
    if b"\0" in data:
        raise ProtocolError("a STOMP header holds a NUL")
    command, *lines = data.split(b"\n")
    if len(lines) > max_headers:
        raise ProtocolError(f"a STOMP frame has more than {max_headers} headers")
    headers: Headers = {}
    for line in lines:
        name, colon, value = line.removesuffix(b"\r").partition(b":")
        if not name or not colon:
            raise ProtocolError("a STOMP header is not NAME:VALUE")
        headers.setdefault(name, value)
    return command.removesuffix(b"\r"), headers


def escape_line_breaks(value: bytes, version: bytes) -> bytes:
    """Escapes backslashes too, but leaves colons as they are."""
    value = value.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    return value.replace(b"\r", b"\\r") if version == NEWEST else value


def header_line(name: bytes, value: bytes, version: bytes) -> bytes:
    """Escaped as the specification says. 1.0 has no escapes, so a line feed becomes a space."""
    if version == OLDEST:
        return name + b":" + value.replace(b"\n", b" ")
    return name + b":" + escape_line_breaks(value, version).replace(b":", b"\\c")


def server_frame(
    command: bytes, headers: Mapping[bytes, bytes], version: bytes, body: bytes = b""
) -> bytes:
    """A frame for a client. The body must hold no NUL."""
    lines = (header_line(name, value, version) for name, value in headers.items())
    return b"\n".join((command, *lines, b"", body)) + b"\0"
