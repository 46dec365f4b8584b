"""The connections that have yet to log in, and which of them makes room for a new one.

It is the oldest from the address that has most, so a flood evicts its own connections and not
those of other addresses. A young one is evicted only for an address that has fewer. Otherwise, in
a storm of reconnections, each client would evict another in mid-login and none would finish.
"""

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from mqgate.addresses import IPAddress
from mqgate.identity.throttle import address_key

GRACE_SECONDS = 2.0  # for which a connection counts as young


class _Pending(NamedTuple):
    connection: str
    peer: IPAddress
    since: float


class PendingLogins:
    """Every method takes constant time."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._address_of: dict[str, int] = {}
        self._by_address: dict[int, OrderedDict[str, _Pending]] = {}  # oldest first
        # The addresses that have each number of connections, in the order that they reached it.
        self._by_count: dict[int, OrderedDict[int, None]] = {}
        self._highest_count = 0

    def __len__(self) -> int:
        return len(self._address_of)

    def __contains__(self, connection: str) -> bool:
        return connection in self._address_of

    def add(self, connection: str, peer: IPAddress) -> None:
        address = self._address_of[connection] = address_key(peer)
        waiting = self._by_address.setdefault(address, OrderedDict())
        waiting[connection] = _Pending(connection, peer, self._now())
        self._recount(address, len(waiting) - 1, len(waiting))

    def discard(self, connection: str) -> None:
        if (address := self._address_of.pop(connection, None)) is None:
            return
        waiting = self._by_address[address]
        del waiting[connection]
        if not waiting:
            del self._by_address[address]
        self._recount(address, len(waiting) + 1, len(waiting))

    def _recount(self, address: int, before: int, after: int) -> None:
        if before:
            del self._by_count[before][address]
            if not self._by_count[before]:
                del self._by_count[before]
        if after:
            self._by_count.setdefault(after, OrderedDict())[address] = None
        if after > self._highest_count or self._highest_count not in self._by_count:
            self._highest_count = after

    def to_evict(self, newcomer: IPAddress | None = None) -> str | None:
        """The connection that makes room, or None if the newcomer must be refused instead."""
        if not self._address_of:
            return None
        oldest = self._oldest(next(iter(self._by_count[self._highest_count])))
        if newcomer is not None:
            count_with_newcomer = len(self._by_address.get(address_key(newcomer), ())) + 1
            if count_with_newcomer < self._highest_count:
                return oldest.connection
        return self._unless_young(oldest)

    def to_evict_from(self, peer: IPAddress) -> str | None:
        """`to_evict`, where only a connection from the newcomer's own address makes room."""
        if address_key(peer) not in self._by_address:
            return None
        oldest = self._oldest(address_key(peer))
        return self._unless_young(oldest) if oldest.peer == peer else None

    def _oldest(self, address: int) -> _Pending:
        return next(iter(self._by_address[address].values()))

    def _unless_young(self, pending: _Pending) -> str | None:
        return pending.connection if self._now() - pending.since >= GRACE_SECONDS else None
