"""What the connections to one broker must know of each other while they are open."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq.transaction import OpenTransaction
from mqgate.runtime.listener_context import ListenerContext

MAX_IDS_PER_USER = 1000
MAX_IDS = 50_000


@dataclass
class Claim:
    user: str


class OwnershipTable:
    """Remembers each user's latest claims, and any older one that a connection still holds.

    Past `MAX_IDS` in all, those of the users who have been away longest are forgotten.
    """

    def __init__(self) -> None:
        self._claims: WeakValueDictionary[bytes, Claim] = WeakValueDictionary()
        self._latest: dict[str, dict[bytes, Claim]] = {}
        self._count = 0

    def foreign(self, key: bytes, user: str) -> bool:
        claim = self._claims.get(key)
        return claim is not None and claim.user != user

    def claim(self, key: bytes, user: str) -> Claim:
        """Ask `foreign` first."""
        claim = self._claims.setdefault(key, Claim(user))
        latest = self._latest[user] = self._latest.pop(user, {})
        self._count -= len(latest)
        latest.pop(key, None)
        latest[key] = claim
        if len(latest) > MAX_IDS_PER_USER:
            del latest[next(iter(latest))]
        self._count += len(latest)
        while self._count > MAX_IDS:
            self._count -= len(self._latest.pop(next(iter(self._latest))))
        return claim


class Owners:
    def __init__(self) -> None:
        # These outlast their connections, because a `failover:` client comes back with its id.
        self.connections = OwnershipTable()
        # By their marked ids. Each lasts as long as a connection that has worked in it.
        self.xa: WeakValueDictionary[bytes, OpenTransaction] = WeakValueDictionary()


_OWNERS: WeakKeyDictionary[object, dict[Endpoint, Owners]] = WeakKeyDictionary()


def owners_at(context: ListenerContext) -> Owners:
    """The one record that all listeners share which have an upstream address in common."""
    known, addresses = _OWNERS.setdefault(context.supervisor, {}), context.listener.upstream.address
    owners = next((known[each] for each in addresses if each in known), None) or Owners()
    for address in addresses:
        known.setdefault(address, owners)
    return owners
