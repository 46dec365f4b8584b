"""Finds the frames in what a STOMP client sends, and streams or drops their bodies.

A broker acts on a frame only when its NUL has come. That byte of a streamed frame is forwarded
last, so until then hanging up makes the broker discard the frame.
"""

import re
from abc import ABC, abstractmethod

from mqgate.errors import ProtocolError
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import Filter
from mqgate.wire.stomp.frames import MAX_HEAD_BYTES

MAX_SHORT_BODY_BYTES = 256 * 1024  # a longer body is streamed, where the broker allows that
BYTES_BETWEEN_TIME_CHECKS = 16 * 1024  # about a millisecond's worth of the shortest frames


class ClientFrames(ABC):
    """A subclass reads heads as its broker does, and decides what becomes of each frame.

    A frame that is being gathered stays in the buffer with its head. So it is judged when it is
    whole, by the rules of that time.
    """

    def __init__(self, filter: Filter, max_body_bytes: int) -> None:
        self._filter = filter
        self._max_body_bytes = max_body_bytes  # whatever `limits.frame_size` is
        self._searched = 0  # bytes of an unfinished head in which its end is not
        # Of a body that is being streamed or dropped:
        self._awaits_nul = False  # it has a content-length, which has been dealt with
        self._uncounted: int | None = None  # it has none, and so many bytes have come

    @abstractmethod
    def _run_fast_path(self, buffer: FrameBuffer, limit: int) -> re.Match[bytes] | None:
        """Forward the whole frames that need no new verdict, of bodies up to `limit` bytes.

        Returns the end of the head at which that stopped, or None if more bytes or time are needed.
        """

    @abstractmethod
    def _read_frame(self, buffer: FrameBuffer, head_end: int, start: int, limit: int) -> None:
        """Deal with the frame at `buffer.at`, whose body begins at `start`."""

    @abstractmethod
    def _end_body(self, buffer: FrameBuffer) -> None:
        """Forward or drop the NUL of a frame that was given to `_stream` or `_drop`."""

    def read(self, buffer: FrameBuffer) -> None:
        filter = self._filter
        limit = filter.session.limits.frame_size
        if limit > self._max_body_bytes:
            limit = self._max_body_bytes
        while buffer.at < len(buffer.data):
            if self._awaits_nul:
                if buffer.data[buffer.at]:
                    raise misplaced_nul()
                self._awaits_nul = False
                self._end_body(buffer)
            elif self._uncounted is not None:
                self._pass_until_nul(buffer, self._uncounted, limit)
            elif (found := self._run_fast_path(buffer, limit)) and not filter.time_slice.is_over():
                self._read_frame(buffer, *found.span(), limit)
            else:
                return
            if not buffer.is_readable:
                return

    def _await_head(self, buffer: FrameBuffer) -> None:
        unread = len(buffer.data) - buffer.at
        if unread >= MAX_HEAD_BYTES:
            raise ProtocolError(f"STOMP headers are longer than {MAX_HEAD_BYTES} bytes")
        self._searched = max(0, unread - len(b"\n\r"))
        buffer.need_until(b"\n", MAX_HEAD_BYTES)

    def _stream(self, buffer: FrameBuffer, head_size: int, head: bytes, length: int | None) -> None:
        """Forward the frame as it arrives, with `head` in place of the client's."""
        buffer.drop(head_size)
        buffer.begin_frame()
        buffer.output.append(head)
        buffer.forward(length or 0)
        self._expect_end(length)

    def _drop(self, buffer: FrameBuffer, head_size: int, length: int | None) -> None:
        buffer.drop(head_size + (length or 0))
        self._expect_end(length)

    def _expect_end(self, length: int | None) -> None:
        if length is None:
            self._uncounted = 0
        else:
            self._awaits_nul = True

    def _pass_until_nul(self, buffer: FrameBuffer, passed: int, limit: int) -> None:
        end = buffer.data.find(0, buffer.at)
        count = (len(buffer.data) if end < 0 else end) - buffer.at
        check_size(passed + count, limit)
        self._uncounted, self._awaits_nul = (passed + count, False) if end < 0 else (None, True)
        if buffer.frame_open:
            buffer.forward(count)
        else:
            buffer.drop(count)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ProtocolError(f"a STOMP body is over the limit of {limit} bytes")


def misplaced_nul() -> ProtocolError:
    return ProtocolError("a STOMP frame does not end where its content-length says")
