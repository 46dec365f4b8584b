"""All of a worker's connections share one thread, so each works for a short time only."""

from collections.abc import Callable

SLICE_SECONDS = 0.01


class TimeSlice:
    """The time that one connection may work before the others are served.

    `Filter` begins a slice each time that it is called. Code that loops checks `is_over`.
    """

    __slots__ = ("_ends", "_now")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.begin()

    def begin(self) -> None:
        self._ends = self._now() + SLICE_SECONDS

    def is_over(self) -> bool:
        return self._now() >= self._ends
