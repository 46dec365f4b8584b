"""Puts mqgate's own answers to a client in their place among the broker's."""

from typing import NamedTuple

from mqgate.runtime.filter import Filter

# The broker answers in order, but holds a producer's answer back for as long as its destination is
# full, and answers later requests meanwhile. After this long without progress, so does mqgate.
MAX_WAIT_SECONDS = 2.0
_MAX_WAITING_BYTES = 16 * 1024  # past this, the client is not read


class _QueuedAnswer(NamedTuple):
    due: int  # how many answers of the broker's go first
    frame: bytes


class AnswerQueue:
    """A frame of mqgate's waits for the broker's answers to the requests that came before it.

    The filter adds to `asked` for each request that it forwards and that wants an answer. For each
    such answer it adds to `answered`, up to `asked`, and calls `release` if anything is `waiting`.
    They are plain fields so that the fast paths need no call.
    """

    __slots__ = ("_filter", "_size", "answered", "asked", "waiting")

    def __init__(self, filter: Filter) -> None:
        self.asked = 0
        self.answered = 0
        self.waiting: list[_QueuedAnswer] = []
        self._filter = filter
        self._size = 0

    def reply(self, frame: bytes) -> None:
        """Answer the client's latest request."""
        self._add(self.asked, frame)

    def notify(self, frame: bytes) -> None:
        """Send a frame that answers no request. It waits only for earlier frames of mqgate's."""
        self._add(0, frame)

    def release(self) -> None:
        """Send the frames that are due, as soon as the client has been sent only whole frames."""
        self._filter.broker_buffer.after_frame(self._send_due)

    def flush(self) -> None:
        """Wait for the broker no longer. What is waiting follows the frame being forwarded."""
        self.answered = self.asked
        self._send_due()

    def _add(self, due: int, frame: bytes) -> None:
        if not frame:
            return
        filter = self._filter
        if not self.waiting:
            if due <= self.answered and not filter.broker_buffer.is_forwarding:
                filter.broker_buffer.insert(frame)
                return
            filter.after(MAX_WAIT_SECONDS, self._give_up)
        self.waiting.append(_QueuedAnswer(due, frame))
        self._resize(len(frame))
        self.release()

    def _send_due(self) -> None:
        waiting, count = self.waiting, 0
        while count < len(waiting) and waiting[count].due <= self.answered:
            count += 1
        if not count:
            return
        frames = b"".join(each.frame for each in waiting[:count])
        del waiting[:count]
        self._filter.broker_buffer.insert(frames)
        self._resize(-len(frames))
        if waiting:
            self._filter.after(MAX_WAIT_SECONDS, self._give_up)

    def _resize(self, change: int) -> None:
        self._size += change
        self._filter.hold(change)
        self._filter.pause_client(self._size > _MAX_WAITING_BYTES)

    def _give_up(self) -> None:
        if not self.waiting:
            return
        if self._filter.broker_held:  # its answers may have come, and not been read
            self._filter.after(MAX_WAIT_SECONDS, self._give_up)
        else:
            self.answered = self.asked
            self.release()
