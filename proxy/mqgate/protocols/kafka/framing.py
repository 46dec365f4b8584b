"""Kafka's frames: a length, a header and a body."""

import io
import struct

from mqgate.protocols.errors import ProtocolError
from mqgate.protocols.filter import Chunk

INT32 = struct.Struct(">i")
REQUEST_START = struct.Struct(">ihhi")  # size, API key, version, correlation id
RESPONSE_START = struct.Struct(">ii")  # size, correlation id
LONGEST_STRING = 32_767  # the broker's own limit
_SMALLEST_REQUEST = 10
_MOST_HEADER_TAGS = 16
_STRIDE = 1 << 20  # memory that is quick to fill


def read_varint(data: Chunk, at: int) -> tuple[int, int]:
    """An unsigned varint, and the place after it."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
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


def framed(payload: bytes) -> bytes:
    return INT32.pack(len(payload)) + payload


def after_header_tags(frame: Chunk, at: int) -> int:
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
    """Bytes received and not yet dealt with.

    A frame that spans reads is copied as it comes, since to join a large one would stop the worker.
    """

    __slots__ = ("_at", "_data", "_pile", "size")

    def __init__(self) -> None:
        self.size = 0
        self._data, self._at = b"", 0
        self._pile: io.BytesIO | None = None

    def add(self, data: bytes, start: int = 0) -> None:
        """`start` is for an empty inbox."""
        if self.size:
            if self._pile is None:
                self._pile = io.BytesIO()
                self._pile.write(memoryview(self._data)[self._at :])
                self._data = b""
            self._pile.write(data)
        elif start < len(data):
            self._data, self._at = data, start
        self.size += len(data) - start

    def front(self) -> tuple[bytes, int]:
        """All that is held, and where to read it. Wait until enough is: the next `add` copies."""
        if self._pile is not None:
            self._data, self._at, self._pile = self._pile.getvalue(), 0, None  # which is no copy
        return self._data, self._at

    def drop(self, count: int) -> None:
        """Be done with bytes that `front` gave."""
        self.size -= count
        self._at += count
        if not self.size:
            self._data = b""

    def take(self, count: int) -> memoryview:
        data, at = self.front()
        self.drop(count)
        return memoryview(data)[at : at + count]


class Draft:
    """A frame being encoded, with the `buf`, `pos` and `ensure` that generated encoders use.

    The library's own buffer copies all that it holds to grow, and again to finish. No other thread
    runs during a copy, so this one grows in strides and is finished in place.
    """

    def __init__(self, header: bytes) -> None:
        self._file = io.BytesIO()
        self.pos = self._file.write(bytes(4) + header)
        self.buf = self._file.getbuffer()

    def ensure(self, needed: int) -> None:
        if self.pos + needed > len(self.buf):
            self.buf.release()
            while (size := self._file.tell()) < self.pos + needed:
                self._file.write(bytes(min(size + 256, _STRIDE)))
            self.buf = self._file.getbuffer()

    def finish(self) -> bytes:
        INT32.pack_into(self.buf, 0, self.pos - 4)
        self.buf.release()
        self._file.truncate(self.pos)
        return self._file.getvalue()
