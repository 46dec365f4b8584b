"""Kafka's frames: a length, a header and a body."""

import struct
from collections import deque

from mqgate.protocols.errors import ProtocolError

INT32 = struct.Struct(">i")
REQUEST_START = struct.Struct(">ihhi")  # size, API key, version, correlation id
RESPONSE_START = struct.Struct(">ii")  # size, correlation id
_SMALLEST_REQUEST = 10
_MOST_HEADER_TAGS = 16
_SMALL_CHUNK = 2048


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """An unsigned varint, and the place after it."""
    value = 0
    for shift in (0, 7, 14, 21, 28):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a varint is too long")


def varint(value: int) -> bytes:
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + varint(value >> 7)


def framed(payload: bytes) -> bytes:
    return INT32.pack(len(payload)) + payload


def after_header_tags(frame: bytes, at: int) -> int:
    try:
        count, at = read_varint(frame, at)
        if count > _MOST_HEADER_TAGS:
            raise ValueError
        for _ in range(count):
            size, at = read_varint(frame, read_varint(frame, at)[1])
            at += size
    except (IndexError, ValueError):
        raise ProtocolError("malformed tags in a header") from None
    return at


def check_size(size: int, most: int) -> None:
    """Refuse a request by its length, before any of it is held."""
    if not _SMALLEST_REQUEST <= size <= most:
        if size >> 16 == 0x1603:
            raise ProtocolError("the client speaks TLS, and this port does not")
        raise ProtocolError(f"a request of {size} bytes is outside {_SMALLEST_REQUEST} to {most}")


class Inbox:
    """Bytes received and not yet dealt with. Only a frame that spans reads is ever copied."""

    def __init__(self) -> None:
        self.size = 0
        self._chunks: deque[tuple[bytes, int]] = deque()  # each with the start of its unread part

    def add(self, data: bytes, start: int = 0) -> None:
        self.size += len(data) - start
        chunks = self._chunks
        if chunks and len(data) < _SMALL_CHUNK and len(chunks[-1][0]) < _SMALL_CHUNK:
            # Or a peer that sends byte by byte would cost a hundred times what it sent.
            chunks[-1] = (chunks[-1][0] + data[start:], chunks[-1][1])
        elif start < len(data):
            chunks.append((data, start))

    def front(self, needed: int) -> tuple[bytes, int]:
        """The first chunk and where to read it, made to hold `needed` bytes. They must be here."""
        chunks = self._chunks
        data, at = chunks[0]
        if len(data) - at >= needed:
            return data, at
        parts = []
        while needed:
            data, at = chunks.popleft()
            parts.append(memoryview(data)[at : at + needed])
            needed -= len(parts[-1])
        if (at := at + len(parts[-1])) < len(data):
            chunks.appendleft((data, at))
        chunks.appendleft((b"".join(parts), 0))
        return chunks[0]

    def drop(self, count: int) -> None:
        """Be done with bytes of the first chunk."""
        self.size -= count
        data, at = self._chunks.popleft()
        if at + count < len(data):
            self._chunks.appendleft((data, at + count))

    def take(self, count: int) -> bytes:
        data, at = self.front(count)
        self.drop(count)
        return data[at : at + count]
