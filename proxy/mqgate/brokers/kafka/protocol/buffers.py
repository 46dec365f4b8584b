"""Frames on their way in and out. None is copied in one go, since it may be 128 MiB long."""

import io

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
