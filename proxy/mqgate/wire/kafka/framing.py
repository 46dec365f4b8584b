"""Kafka's frames: a length, a header and a body."""

import struct

from mqgate.errors import ProtocolError
from mqgate.wire import Chunk

INT16 = struct.Struct(">h")
INT32 = struct.Struct(">i")
SIZE_BYTES = INT32.size  # of the length before each frame, which does not count itself
REQUEST_START = struct.Struct(">ihhi")  # size, API key, version, correlation id
RESPONSE_START = struct.Struct(">ii")  # size, correlation id
CLIENT_ID_AT = REQUEST_START.size  # where its int16 length is, in every version
ONE_BYTE_VARINTS = tuple(bytes((value,)) for value in range(0x80))
NO_TAGS = b"\0"  # what ends a struct in a flexible version, if it has no tagged fields
MAX_VARINT_BYTES = 5
UUID_BYTES = 16
MAX_STRING_BYTES = 32_767  # the broker's own limit
_MIN_REQUEST_BYTES = 10  # a header with no client id
_TLS_HANDSHAKE = 0x1603  # the first two bytes that a TLS client sends
_MAX_TAGS = 16  # in a header, or one struct of a large Produce request


def read_varint(data: Chunk, at: int) -> tuple[int, int]:
    """An unsigned varint, and the offset after it."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
    if (byte := data[at + 1]) < 0x80:
        return value - 0x80 + (byte << 7), at + 2
    value -= 0x80
    for shift in (7, 14, 21, 28):
        at += 1
        byte = data[at]
        if byte < 0x80:
            return value + (byte << shift), at + 1
        value += (byte - 0x80) << shift
    raise ValueError("a varint is too long")


def varint(value: int) -> bytes:
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + varint(value >> 7)


def bad_count(count: int) -> ValueError:
    return ValueError(f"an array count of {count} is negative or passes the limit of entries")


def framed(payload: bytes) -> bytes:
    return INT32.pack(len(payload)) + payload


def after_tags(frame: Chunk, at: int) -> int:
    try:
        count, at = read_varint(frame, at)
        if count > _MAX_TAGS:
            raise ValueError
        for _ in range(count):
            size, at = read_varint(frame, read_varint(frame, at)[1])
            at += size
    except (IndexError, ValueError):
        raise ProtocolError("malformed tagged fields") from None
    return at


def check_size(size: int, limit: int) -> None:
    """Refuse a request by its length, before any of it is held."""
    if not _MIN_REQUEST_BYTES <= size <= limit:
        if size >> 16 == _TLS_HANDSHAKE:
            raise ProtocolError("the client speaks TLS, and this port does not")
        raise ProtocolError(f"a request of {size} bytes is outside {_MIN_REQUEST_BYTES} to {limit}")
