"""Where the frames for a client end, so that each can be one WebSocket message."""

import re
from collections.abc import Iterator

from mqgate.wire.stomp.frames import HEAD_END, NOT_BLANK

_CONTENT_LENGTH = re.compile(rb"\ncontent-length:([0-9]{1,18})\r?\n")
_MAX_HEAD_KEPT = 256 * 1024
_LINE_END = 3  # the longest that `HEAD_END` matches


class FrameSplitter:
    """It changes no byte. Only an unfinished head is remembered, and never a body."""

    __slots__ = ("_body_left", "_head")

    def __init__(self) -> None:
        self._head = b""
        self._body_left: int | None = None  # None outside a body; at 0, a NUL ends it

    def __call__(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Each piece of `data`, and whether it ends a frame or a run of heart-beats."""
        start = 0
        while start < len(data):
            end = self._end_of_frame(data, start)
            yield data[start:end], end is not None
            start = end or len(data)

    def _end_of_frame(self, data: bytes, at: int) -> int | None:
        if self._body_left is None:
            if not self._head and data[at] in b"\r\n":
                command = NOT_BLANK.search(data, at)
                return command.start() if command else len(data)
            if (body_at := self._read_head(data, at)) is None:
                return None
            at = body_at
        assert self._body_left is not None
        skipped = min(self._body_left, len(data) - at)
        self._body_left -= skipped
        if (nul := data.find(b"\0", at + skipped)) < 0:
            return None
        self._body_left = None
        # Brokers put a line feed after each frame, which is no heart-beat.
        return nul + 1 + data.startswith(b"\n", nul + 1)

    def _read_head(self, data: bytes, at: int) -> int | None:
        """Where the body starts, once the head is whole."""
        before = len(self._head)
        if before:
            data, at, shift = self._head + data[at:], 0, at - before
        else:
            shift = 0
        if (end := HEAD_END.search(data, at + max(0, before - _LINE_END))) is None:
            self._head = data[at:][-_MAX_HEAD_KEPT:]
            return None
        length = _CONTENT_LENGTH.search(data, at, end.end())
        self._head, self._body_left = b"", int(length[1]) if length else 0
        return end.end() + shift
