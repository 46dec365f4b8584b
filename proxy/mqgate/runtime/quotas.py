"""How much of each quota is in use, over all connections and workers."""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Protocol

from mqgate.policy.quotas import CONNECTIONS, Limit

BURST_SECONDS = 1.0  # a user who has been idle may use this much of a rate at once
USE_SECONDS = 5  # the use that is shown is the mean over this time

# By bucket: its rate, and what a worker's connections have used since the last report.
UseReport = Mapping[Hashable, tuple[float, int]]


class TokenBucket:
    """Use is charged after the fact, so `level` can fall below zero. That debt is waited off."""

    def __init__(self, rate: float, now: float) -> None:
        self.rate = rate
        self.level = rate * BURST_SECONDS
        self._filled_at = now

    def take(self, amount: float, now: float) -> None:
        refilled = self.level + (now - self._filled_at) * self.rate
        self.level, self._filled_at = min(refilled, self.rate * BURST_SECONDS) - amount, now

    def is_full(self, now: float) -> bool:
        self.take(0, now)
        return self.level >= self.rate * BURST_SECONDS


class UsageCalls(Protocol):
    """`QuotaUsage`, in this process or in the supervisor's."""

    async def report_use(self, report: UseReport) -> dict[Hashable, float]: ...
    async def admit_connection(self, connection: str, limit: Limit) -> bool: ...
    def count_connection(self, connection: str, bucket: Hashable) -> None: ...


class QuotaUsage:
    """The supervisor's totals. Each worker keeps a copy of the buckets that it draws on."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._buckets: dict[Hashable, TokenBucket] = {}
        self._recent: dict[Hashable, deque[tuple[float, int]]] = {}  # when, and how much
        self._pruned_at = now()
        self._counted_in: dict[str, Hashable] = {}  # by connection
        self._connections: Counter[Hashable] = Counter()

    def report_use(self, report: UseReport) -> dict[Hashable, float]:
        """Returns the level of each of these buckets."""
        now, levels = self._now(), {}
        if now - self._pruned_at > USE_SECONDS:
            self._prune(now)
        for key, (rate, used) in report.items():
            if key not in self._buckets:
                self._buckets[key], self._recent[key] = TokenBucket(rate, now), deque()
            bucket = self._buckets[key]
            bucket.rate = rate
            bucket.take(used, now)
            levels[key] = bucket.level
            if used:
                self._recent[key].append((now, used))
        return levels

    def _prune(self, now: float) -> None:
        self._pruned_at = now
        for key, recent in list(self._recent.items()):
            while recent and recent[0][0] <= now - USE_SECONDS:
                recent.popleft()
            if not recent and self._buckets[key].is_full(now):
                del self._buckets[key], self._recent[key]

    def admit_connection(self, connection: str, limit: Limit) -> bool:
        """`count_connection`, unless the bucket has all the connections that it may."""
        is_counted = self._counted_in.get(connection) == limit.bucket
        if not is_counted and self._connections[limit.bucket] >= limit.amount:
            return False
        self.count_connection(connection, limit.bucket)
        return True

    def count_connection(self, connection: str, bucket: Hashable) -> None:
        """Move a connection to `bucket`, or with None out of all."""
        if (before := self._counted_in.pop(connection, None)) is not None:
            self._connections[before] -= 1
            if not self._connections[before]:
                del self._connections[before]
        if bucket is not None:
            self._counted_in[connection] = bucket
            self._connections[bucket] += 1

    def use(self, key: str, limit: Limit) -> float:
        """In the unit of `limit.amount`."""
        if key == CONNECTIONS:
            return self._connections[limit.bucket]
        since = self._now() - USE_SECONDS
        recent = self._recent.get(limit.bucket, ())
        return sum(used for when, used in recent if when > since) / USE_SECONDS
