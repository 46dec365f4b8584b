"""All of a worker's connections share one thread, so each works in turns."""

from collections.abc import Callable

SLICE_SECONDS = 0.01


class TimeSlice:
    """The time that one connection may work before the others are served.

    A filter that finds its turn over keeps the rest of its work, pauses the side that brought it,
    and calls `wake_in(0)`.
    """

    __slots__ = ("_ends", "_now")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.begin()

    def begin(self) -> None:
        self._ends = self._now() + SLICE_SECONDS

    def is_over(self) -> bool:
        return self._now() >= self._ends
