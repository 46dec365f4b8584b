"""Tells the broker that a client is alive while its bytes are gathered or dropped."""

from collections.abc import Callable

from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import Filter

HEART_BEAT = b"\n"
_MIN_SECONDS, _MAX_SECONDS = 0.05, 0.25


class HeartBeats:
    def __init__(
        self, filter: Filter, promised: float, activity: Callable[[FrameBuffer], int]
    ) -> None:
        """`promised` is the longest silence that the client has promised, or 0.

        `activity` gives a number that changes whenever a side has sent bytes.
        """
        self._filter = filter
        self._activity = activity
        self._activity_seen = 0
        self.period = min(max(promised / 4 or _MAX_SECONDS, _MIN_SECONDS), _MAX_SECONDS)

    def after_read(self, buffer: FrameBuffer, has_forwarded: bool) -> None:
        """Call at the end of `Filter.on_client`."""
        if buffer.frame_open:
            return
        if not has_forwarded:
            buffer.insert(HEART_BEAT)
        if (buffer.needed or buffer.remaining) and not self._filter.has_timer(self._send):
            self._filter.after(self.period, self._send)

    def _send(self) -> None:
        """Stands in for `on_client`, which is not called while a frame is gathered or dropped."""
        filter, buffer = self._filter, self._filter.client_buffer
        if buffer.frame_open or not buffer.is_mid_frame:
            return
        seen, self._activity_seen = self._activity_seen, self._activity(buffer)
        # A client that waits for the memory budget is not being read, so it counts as alive.
        if seen != self._activity_seen or filter.session.memory.refused:
            buffer.insert(HEART_BEAT)
        filter.after(self.period, self._send)
