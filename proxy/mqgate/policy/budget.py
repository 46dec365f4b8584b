"""How much of the event loop one connection may spend on slow matches.

Each match has a limit of its own, but one request can hold thousands of names.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")

BUDGET_EXHAUSTED = "this connection has used up its time for slow matches"
_MAX_SECONDS = 0.04
_REFILL_RATE = 0.02
# The most that one match is charged, so that a garbage collector pause cannot empty the budget.
_MAX_CHARGE_SECONDS = 0.02

_current_budget: ContextVar["MatchBudget | None"] = ContextVar("budget", default=None)


class Undecided(Exception):
    """A match that was given up, which denies the request."""


class MatchBudget:
    """A token bucket of CPU time, stored as the moment at which it will be full again."""

    __slots__ = ("_full_at", "_now")

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._full_at = now()

    def run_metered(self, work: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Call `work`, and charge the `metered` matches that it makes to this budget."""
        token = _current_budget.set(self)
        try:
            return work(*arguments)
        finally:
            _current_budget.reset(token)

    @property
    def spent(self) -> bool:
        return (self._full_at - self._now()) * _REFILL_RATE >= _MAX_SECONDS

    def charge(self, seconds: float) -> None:
        self._full_at = max(self._full_at, self._now()) + seconds / _REFILL_RATE


def metered(free_seconds: float, match: Callable[[T], R], name: T) -> R:
    """`match(name)`. Only its time beyond `free_seconds` is charged. Raises `Undecided`."""
    budget = _current_budget.get()
    if budget is None:
        return match(name)
    if budget.spent:
        raise Undecided(BUDGET_EXHAUSTED)
    cpu, wall = time.thread_time(), time.perf_counter()
    try:
        return match(name)
    finally:
        # Take the smaller reading: the wall clock also runs while this thread is descheduled,
        # and the thread's CPU clock is coarse on some kernels.
        if (took := time.perf_counter() - wall) > free_seconds:
            took = min(took, time.thread_time() - cpu, _MAX_CHARGE_SECONDS)
            budget.charge(max(0, took - free_seconds))
