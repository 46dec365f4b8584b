"""STOMP frames as RabbitMQ reads and writes them.

It takes the escapes of 1.2 in every version and every frame, CONNECT included, and in the names of
headers too.
"""

import re
from collections.abc import Mapping

from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.errors import ProtocolError
from mqgate.wire.stomp.frames import (
    NEWEST,
    OLDEST,
    VERSIONS,
    Head,
    Headers,
    escape,
    header_line,
    split_head,
    unescape,
)

PADDING = b" "
_MAX_ERROR_LENGTH = 2000
_STRAY_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_UNKNOWN_ESCAPE = re.compile(rb"\\(?![cnr])")


def read_head(data: bytes, version: bytes) -> Head:
    """The lines of a frame before the blank one."""
    command, headers = split_head(data)
    if _STRAY_CARRIAGE_RETURN.search(data.removesuffix(b"\r")):
        raise ProtocolError("a STOMP header holds a carriage return that is not escaped")
    if data.find(b"\\") >= 0:
        if _UNKNOWN_ESCAPE.search(data.replace(b"\\\\", b"")):
            raise ProtocolError("a STOMP header holds an unknown escape")
        headers = {unescape(name, NEWEST): unescape(it, NEWEST) for name, it in headers.items()}
    return Head(command, trimmed(headers, version))


def trimmed(headers: Headers, version: bytes) -> Headers:
    if version != OLDEST:
        return headers
    return {name: value.lstrip(PADDING) for name, value in headers.items()}


def write_head(command: bytes, headers: Mapping[bytes, bytes]) -> bytes:
    """A head from which the broker will read exactly `headers`."""
    lines = (header_line(escape(name, NEWEST), it, NEWEST) for name, it in headers.items())
    return b"\n".join((command, *lines, b"\n"))


def frame(command: bytes, headers: Mapping[bytes, bytes]) -> bytes:
    return write_head(command, headers) + b"\0"


def error(message: str, detail: str) -> bytes:
    """An ERROR for the client, in the form of the broker's own."""
    body = detail[:_MAX_ERROR_LENGTH].encode(errors="replace").replace(b"\0", b"")
    headers = {
        b"message": message.encode(),
        b"content-type": b"text/plain",
        b"version": b",".join(VERSIONS),
        b"content-length": b"%d" % len(body),
    }
    return write_head(b"ERROR", headers) + body + b"\0\n"


def error_for(refusal: Refusal) -> bytes:
    return error(refusal.error_name.lower(), f"{refusal.error_name} - {refusal}")


def closing(cause: str) -> bytes:
    """An ERROR after which the client should connect again."""
    return error(f"mqgate: {cause}", f"CONNECTION_FORCED - mqgate: {cause}")


UNAVAILABLE = closing("the broker is unavailable")
