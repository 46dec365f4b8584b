"""How much of the event loop one connection may spend on slow matches.

Each match has a limit of its own, but one request can hold thousands of names.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

BUDGET_EXHAUSTED = "this connection has used up its time for slow matches"
_MAX_SECONDS = 0.04
_REGAINED_A_SECOND = 0.02
# So that one pause of the garbage collector cannot take it all.
_DEAREST_MATCH = 0.02

_in_force: ContextVar["MatchBudget | None"] = ContextVar("budget", default=None)


class Undecided(Exception):
    """A match that was given up, which denies the request."""


class MatchBudget:
    __slots__ = ("_full_at", "_now")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._full_at = now()

    def run_metered(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Call `work`, and charge the `metered` matches that it makes to this budget."""
        token = _in_force.set(self)
        try:
            return work(*arguments)
        finally:
            _in_force.reset(token)

    @property
    def spent(self) -> bool:
        return (self._full_at - self._now()) * _REGAINED_A_SECOND >= _MAX_SECONDS

    def charge(self, seconds: float) -> None:
        self._full_at = max(self._full_at, self._now()) + seconds / _REGAINED_A_SECOND


def metered(free_seconds: float, match: Callable[[T], bool], name: T) -> bool:
    """`match(name)`. An ordinary one ends within `free_seconds`. Raises `Undecided`."""
    budget = _in_force.get()
    if budget is None:
        return match(name)
    if budget.spent:
        raise Undecided(BUDGET_EXHAUSTED)
    cpu, wall = time.thread_time(), time.perf_counter()
    try:
        return match(name)
    finally:
        # The one clock runs while we are put aside, and the other is coarse on some kernels.
        if (took := time.perf_counter() - wall) > free_seconds:
            took = min(took, time.thread_time() - cpu, _DEAREST_MATCH)
            budget.charge(max(0, took - free_seconds))
