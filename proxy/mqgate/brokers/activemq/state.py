"""What the connections to one broker must know of each other while they are open."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq.transaction import OpenTransaction
from mqgate.caches import RecentDict
from mqgate.config import Listener
from mqgate.runtime.broker import Broker

MAX_IDS_PER_USER = 1000
MAX_IDS = 50_000


def has_service_account(listener: Listener) -> bool:
    """With `login: client` the service account is optional, and the broker wants a login."""
    return not listener.relays_logins or listener.upstream.username is not None


@dataclass
class Claim:
    user: str


class OwnershipTable:
    """Which user has each id: every user's latest ids, and older ones that are still in use.

    Past `MAX_IDS` in all, those of the users who have been away longest are forgotten.
    """

    def __init__(self) -> None:
        self._claims: WeakValueDictionary[bytes, Claim] = WeakValueDictionary()
        self._latest: dict[str, RecentDict[bytes, Claim]] = {}
        self._count = 0

    def is_foreign(self, key: bytes, user: str) -> bool:
        claim = self._claims.get(key)
        return claim is not None and claim.user != user

    def claim(self, key: bytes, user: str) -> Claim:
        """Check `is_foreign` first. The id stays this user's while the result is kept."""
        claim = self._claims.setdefault(key, Claim(user))
        latest = self._latest[user] = self._latest.pop(user, RecentDict(MAX_IDS_PER_USER))
        self._count -= len(latest)
        latest.remember(key, claim)
        self._count += len(latest)
        while self._count > MAX_IDS:
            self._count -= len(self._latest.pop(next(iter(self._latest))))
        return claim


class Owners:
    """Whose connection ids and XA transactions are at one broker."""

    def __init__(self) -> None:
        # These outlast their connections, because a `failover:` client comes back with its id.
        self.connections = OwnershipTable()
        # By XA id, with its owner's mark. Each lasts while a connection that has used it is open.
        self.xa: WeakValueDictionary[bytes, OpenTransaction] = WeakValueDictionary()


class ActiveMqBroker(Broker):
    """What a worker's ActiveMQ listeners share.

    Settings do not tell which of them lead to the same broker: its protocols have different
    ports, and one host can run two brokers. So all attach to one object, which keeps state apart
    by upstream address.
    """

    def __init__(self) -> None:
        super().__init__()
        self._owners: dict[Endpoint, Owners] = {}

    def is_behind(self, listener: Listener) -> bool:
        return True

    def owners_for(self, listener: Listener) -> Owners:
        """The one record shared by all listeners that have an upstream address in common."""
        known, addresses = self._owners, listener.upstream.address
        owners = next((known[each] for each in addresses if each in known), None) or Owners()
        for address in addresses:
            known.setdefault(address, owners)
        return owners
