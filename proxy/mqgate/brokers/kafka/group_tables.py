"""What a listener remembers in order not to ask the broker at each heartbeat of a group's member.

The broker has all of it, so an entry that is forgotten only costs a look-up.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from mqgate.brokers.kafka.subscriptions import Subscription
from mqgate.caches import FairTable, RecentDict

MAX_TABLE_BYTES = 16 << 20  # in each of the tables, by estimate
_BYTES_PER_ENTRY, _BYTES_PER_NAME = 512, 64  # besides their characters
_MAX_MATCHING_USERS = 4096

# An account, since the broker may hide things from some, and a group's id.
GroupKey = tuple[str | None, str]


def size_of(*names: str) -> int:
    return _BYTES_PER_ENTRY + _BYTES_PER_NAME * len(names) + sum(map(len, names))


class MemberKey(NamedTuple):
    """With the connection in it, a client that gives another's member id reaches no entry."""

    connection: str
    group: str
    member: str


class Consumer(NamedTuple):
    """A member of a consumer group."""

    subscription: Subscription | None = None  # only if it has a pattern
    matched: int = 0  # a hash of the names that the broker was given for that
    inputs: tuple[int, int] = (0, 0)  # of the match: the rules' generation, and a `TopicList.hash`
    until: float = 0.0  # when to match again, even with the same inputs


class ConsumerTable:
    """An entry holds for the epoch that the broker last gave the member on that connection."""

    def __init__(self) -> None:
        self._entries = FairTable[MemberKey, tuple[int, Consumer]](MAX_TABLE_BYTES)

    def take(self, key: MemberKey, epoch: int) -> Consumer | None:
        """Removes the entry, which is remembered again if the heartbeat succeeds."""
        entry = self._entries.pop(key)
        return entry[1] if entry and entry[0] == epoch else None

    def remember(self, key: MemberKey, epoch: int, member: Consumer, user: str) -> None:
        names, pattern = member.subscription or Subscription()
        self._entries.remember(key, (epoch, member), user, size_of(*key, pattern, *names))


@dataclass(slots=True)
class MatchingTurns:
    """One user's work on patterns. It is done a piece at a time, on however many connections."""

    lock: trio.Lock = field(default_factory=trio.Lock)
    rest_until: float = 0.0


class TopicList(NamedTuple):
    names: tuple[str, ...]
    hash: int
    until: float
    previous_hash: int = 0  # of the last list that was different
    changes: tuple[str, ...] = ()  # the names that have come or gone since that one


class InternalTopic(NamedTuple):
    name: str
    settings: tuple[str, ...]  # their names


class Topology(NamedTuple):
    """Of a streams group."""

    sources: frozenset[str]
    internal: frozenset[InternalTopic]  # which the broker creates if they are missing
    members: frozenset[str]


class GroupTables:
    def __init__(self) -> None:
        self.consumers = ConsumerTable()
        self.matching_turns = RecentDict[str, MatchingTurns](_MAX_MATCHING_USERS)
        # Each of these two with the time until which to use it.
        self.topologies = FairTable[GroupKey, tuple[Topology, float]](MAX_TABLE_BYTES)
        self.dead_letter_topics = FairTable[GroupKey, tuple[str, float]](MAX_TABLE_BYTES)
        # All the cluster's topics, by account, since the broker may hide some.
        self.topic_lists = FairTable[str | None, TopicList](MAX_TABLE_BYTES)
