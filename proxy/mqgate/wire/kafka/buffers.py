"""Frames on their way in and out. None is copied in one go, since it may be 128 MiB long."""

import io

from mqgate.wire.kafka.framing import INT32

_STRIDE = 1 << 20  # memory that is quick to fill


class Inbox:
    """Bytes received and not yet dealt with. Only what spans reads is copied, as it comes."""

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
