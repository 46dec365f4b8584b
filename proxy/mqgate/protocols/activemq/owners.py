"""Whose ids are whose. To the broker every client is the service account, so it cannot tell."""

from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakValueDictionary

from mqgate.protocols.site import Hub, Site


@dataclass
class Claim:
    user: str
    doomed: bool = False  # an XA transaction that lost a message
    subscriptions: set[bytes] = field(default_factory=set)  # a client id's keys in `durables`


class Ledger:
    """Remembers each user's latest claims, and any older one that a connection still holds.

    The bound is for each user, so nobody can push another's claims out.
    """

    def __init__(self, most_per_user: int) -> None:
        self._most = most_per_user
        self._claims: WeakValueDictionary[bytes, Claim] = WeakValueDictionary()
        self._latest: defaultdict[str, dict[bytes, Claim]] = defaultdict(dict)

    def get(self, key: bytes) -> Claim | None:
        return self._claims.get(key)

    def foreign(self, key: bytes, user: str) -> bool:
        claim = self.get(key)
        return claim is not None and claim.user != user

    def claim(self, key: bytes, user: str) -> Claim:
        """Takes `key` from whoever has it: ask `foreign` first."""
        if self.foreign(key, user):
            self.release(key)
        claim = self._claims.setdefault(key, Claim(user))
        latest = self._latest[user]
        latest.pop(key, None)
        latest[key] = claim
        if len(latest) > self._most:
            del latest[next(iter(latest))]
        return claim

    def release(self, key: bytes) -> None:
        if claim := self._claims.pop(key, None):
            self._latest[claim.user].pop(key, None)


class Owners:
    def __init__(self) -> None:
        # These outlast their connections, because a `failover:` client comes back with its id.
        self.connections = Ledger(1000)
        self.client_ids = Ledger(10_000)  # only those with durable subscriptions
        self.durables = Ledger(10_000)  # by the key that the broker's store gives them
        self.transactions = Ledger(10_000)  # XA


_OWNERS: WeakKeyDictionary[Hub, defaultdict[str, Owners]] = WeakKeyDictionary()


def owners_at(site: Site) -> Owners:
    """The one record that all listeners of a broker share."""
    return _OWNERS.setdefault(site.hub, defaultdict(Owners))[site.listener.broker]
