"""Keeps the cached copies of remote documents fresh.

A client can cause one kind of request only: an early poll of an issuer's keys, at a bounded rate.
"""

import math
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

import trio

from mqgate.config.sources import CachedSource, Source, SourceCache
from mqgate.runtime.login import UNKNOWN_KEY_EVENT
from mqgate.server.log import Fields, describe_bug
from mqgate.server.supervisor import Supervisor

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 5  # after a failure, if that is sooner than `every`
_EARLY_POLL_SECONDS = 5  # the least time between two early polls of one source


class SourceState(NamedTuple):
    name: str
    fetched_at: float | None  # Unix time of the last good answer
    failing: bool
    expired: bool


class SourceRefresher:
    """Calls `changed` when a copy changes, reaches its maximum age, or comes back from it."""

    def __init__(
        self, supervisor: Supervisor, source_cache: SourceCache, changed: Callable[[], None]
    ) -> None:
        self._supervisor = supervisor
        self._source_cache = source_cache
        self._changed = changed
        self._busy: set[Hashable] = set()
        self._refresh_asked_at = -1.0
        self._wanted_early: set[Hashable] = set()
        self._polled_early_at: dict[Hashable, float] = {}
        supervisor.observers.append(self._note_unknown_key)

    def _note_unknown_key(self, event: str, fields: Fields) -> None:
        if event == UNKNOWN_KEY_EVENT:
            for entry in self._supervisor.snapshot.settings.tokens:
                if entry.issuer == fields["issuer"] and isinstance(entry.jwks, Source):
                    self._wanted_early.add(entry.jwks.key)

    def refresh_now(self) -> None:
        self._refresh_asked_at = time.monotonic()

    def states(self) -> list[SourceState]:
        offset = time.time() - time.monotonic()
        return [
            SourceState(
                copy.source.label,
                None if copy.content is None else copy.confirmed + offset,
                copy.failure is not None,
                copy.expired,
            )
            for copy in list(self._source_cache.held.values())
        ]

    def forget_unused(self) -> None:
        """Call between loads."""
        used = self._source_cache.wanted | {
            source.key for source in self._supervisor.snapshot.sources
        }
        for key in self._source_cache.held.keys() - used:
            del self._source_cache.held[key]
            self._wanted_early.discard(key)
            self._polled_early_at.pop(key, None)

    async def run(self) -> None:
        for copy in list(self._source_cache.held.values()):
            self._report(copy, failed_before=False)
        async with trio.open_nursery() as nursery:
            while True:
                await trio.sleep(_TICK_SECONDS if self._source_cache.held else 1)
                for key, copy in list(self._source_cache.held.items()):
                    self._check_age(copy)
                    if key not in self._busy and (self._take_early_poll(key) or self._is_due(copy)):
                        self._busy.add(key)
                        nursery.start_soon(self._poll, key, copy)

    def _take_early_poll(self, key: Hashable) -> bool:
        """A wish that comes too soon is kept, so made-up keys cannot crowd out a real one."""
        now, last = time.monotonic(), self._polled_early_at.get(key, -math.inf)
        if key not in self._wanted_early or now < last + _EARLY_POLL_SECONDS:
            return False
        self._wanted_early.remove(key)
        self._polled_early_at[key] = now
        return True

    def _is_due(self, copy: CachedSource) -> bool:
        every = copy.source.every
        wait = min(every, _RETRY_SECONDS) if copy.failure else every
        return copy.asked < self._refresh_asked_at or copy.asked + wait <= time.monotonic()

    def _check_age(self, copy: CachedSource) -> None:
        too_old = time.monotonic() - copy.confirmed > copy.source.max_age
        if too_old and copy.content is not None and not copy.expired:
            copy.expired = True
            self._supervisor.record("source_expired", {"source": copy.source.label})
            self._changed()

    async def _poll(self, key: Hashable, copy: CachedSource) -> None:
        failed_before = copy.failure is not None or copy.expired
        try:
            if await copy.refresh():
                self._changed()
        except Exception as error:
            copy.asked, copy.failure = time.monotonic(), "internal error"
            self._supervisor.record("internal_error", describe_bug(error))
        self._report(copy, failed_before)
        self._busy.remove(key)

    def _report(self, copy: CachedSource, failed_before: bool) -> None:
        if copy.failure:
            self._supervisor.record(
                "source_failed", {"source": copy.source.label, "reason": copy.failure}
            )
        elif failed_before:
            self._supervisor.record("source_recovered", {"source": copy.source.label})
