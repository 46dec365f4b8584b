"""A worker's copies of the quotas' buckets, kept in step with the supervisor's.

A connection draws on the copy, and so never waits for the supervisor. Between two reports each
worker may spend the same credit. The supervisor then shows a debt, which all of them wait off.
"""

import contextlib
import time
from collections.abc import Callable, Hashable

import trio

from mqgate.errors import Disconnected
from mqgate.policy.quotas import Limit
from mqgate.runtime.quotas import TokenBucket, UsageCalls

_REPORT_SECONDS = 0.1
_REPORTS_PER_SWEEP = 10


class LocalBucket(TokenBucket):
    def __init__(self, key: Hashable, rate: float, now: float) -> None:
        super().__init__(rate, now)
        self.key = key
        self.unreported = 0
        self.members = 0  # connections that draw on it
        self.busy = 0  # those of them that have been charged since the last sweep


class QuotaBuckets:
    def __init__(self, usage: UsageCalls) -> None:
        self._usage = usage
        self._buckets: dict[Hashable, LocalBucket] = {}
        self._to_report: set[LocalBucket] = set()
        self._deserted: set[LocalBucket] = set()  # kept while in debt, for a client that reconnects
        self._at_sweep: set[Callable[[], None]] = set()
        self._has_work = trio.Event()

    def join(self, limit: Limit, now: float) -> LocalBucket:
        if limit.bucket not in self._buckets:
            self._buckets[limit.bucket] = LocalBucket(limit.bucket, limit.amount, now)
        bucket = self._buckets[limit.bucket]
        bucket.rate = limit.amount
        bucket.members += 1
        self._deserted.discard(bucket)
        self._report_soon(bucket)
        return bucket

    def leave(self, bucket: LocalBucket) -> None:
        bucket.members -= 1
        if not bucket.members:
            self._deserted.add(bucket)
            self._has_work.set()

    def take(self, bucket: LocalBucket, used: int, now: float) -> None:
        bucket.take(used, now)
        if used:
            bucket.unreported += used
            self._report_soon(bucket)

    def call_at_sweep(self, action: Callable[[], None]) -> None:
        """Call `action` once, within about a second."""
        self._at_sweep.add(action)
        self._has_work.set()

    def cancel_call(self, action: Callable[[], None]) -> None:
        self._at_sweep.discard(action)

    def _report_soon(self, bucket: LocalBucket) -> None:
        self._to_report.add(bucket)
        self._has_work.set()

    async def run(self) -> None:
        """Sleeps while no connection with a quota has traffic."""
        with contextlib.suppress(Disconnected):  # the supervisor has gone
            while True:
                await self._has_work.wait()
                for _ in range(_REPORTS_PER_SWEEP):
                    await self._report()
                    await trio.sleep(_REPORT_SECONDS)
                self._sweep()
                if not (self._to_report or self._deserted):
                    self._has_work = trio.Event()

    async def _report(self) -> None:
        buckets, self._to_report = self._to_report, set()
        if not buckets:
            return
        report = {bucket.key: (bucket.rate, bucket.unreported) for bucket in buckets}
        for bucket in buckets:
            bucket.unreported = 0
        levels = await self._usage.report_use(report)
        now = time.monotonic()
        for bucket in buckets:
            bucket.take(0, now)
            bucket.level = levels[bucket.key] - bucket.unreported

    def _sweep(self) -> None:
        actions, self._at_sweep = self._at_sweep, set()
        for action in actions:
            action()
        now = time.monotonic()
        for bucket in [each for each in self._deserted if each.is_full(now)]:
            if bucket not in self._to_report:
                self._deserted.remove(bucket)
                del self._buckets[bucket.key]
