"""What open transactions hold, so that a commit can be checked against the current rules.

The broker tells which topics a transaction has written to, but not whose offsets it holds. Those
go to the group's coordinator, often on another connection than the commit, so each worker notes
the ones that it passes on. For those that another worker or sidecar passed on, it can only ask
whether the user has lost any right to read since the transaction could have begun.

The broker leaves out the topics that the asking account may not describe. So for any account but
the service account, the loss of a right to read or to write always counts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mqgate.brokers.kafka.permissions import INTERNAL_TOPICS
from mqgate.caches import FairTable
from mqgate.policy import Pattern, Policy, Request, Rule, Subject

MAX_TABLE_NAMES = 100_000  # names and patterns in one table
_CHARACTERS_PER_NAME = 256  # a longer name counts as several


class ReadRule(NamedTuple):
    allow: bool
    priority: int | None
    right: tuple[str, str]  # the action and the kind
    pattern: Pattern


ReadRules = frozenset[ReadRule]


def read_rules(policy: Policy, subject: Subject, with_writes: bool = False) -> ReadRules:
    """All that the rules say on which topics and groups this user may read, or also write."""
    rights = [("read", "topic"), ("read", "consumer_group"), *[("write", "topic")] * with_writes]
    sets = [frozenset(_on_rights(rules, rights)) for rules in policy.rule_sets(subject)]
    # While a rules file is broken there are two sets: the last good one, and what can be read of
    # the new. The denies of both hold, and the allows that they share.
    denies = {each for found in sets for each in found if not each.allow}
    return frozenset.intersection(*sets) | denies


def _on_rights(rules: Iterable[Rule], rights: list[tuple[str, str]]) -> Iterator[ReadRule]:
    return (
        ReadRule(rule.allow, rule.priority, (action, kind), pattern)
        for rule in rules
        for action, kind in rights
        if action in rule.actions_on(kind)
        for pattern in rule.patterns_on(kind)
    )


def may_have_lost(before: ReadRules, now: ReadRules) -> bool:
    """Whether an allow has gone with none in its place, or a new deny could overlap an allow."""
    allows = [each for each in before if each.allow]
    denies = [each for each in now - before if not each.allow]
    gone = (old for old in allows if old not in now)
    return any(not any(_replaces(new, old) for new in now) for old in gone) or any(
        allow.right == deny.right and _may_overlap(allow.pattern, deny.pattern)
        for deny in denies
        for allow in allows
    )


def _replaces(new: ReadRule, old: ReadRule) -> bool:
    return (
        new.allow
        and new.right == old.right
        and (new.priority or 0) >= (old.priority or 0)
        and old.pattern.within(new.pattern)
        # No wildcard stands for an internal topic.
        and (old.pattern == new.pattern or old.pattern.only_name not in INTERNAL_TOPICS)
    )


def _may_overlap(one: Pattern, other: Pattern) -> bool:
    return one.starts_with(other.anchor.start) or other.starts_with(one.anchor.start)


@dataclass(slots=True)
class TransactionEntry:
    rules: ReadRules = frozenset()  # the user's, when the transaction could first have begun
    needs: set[Request] = field(default_factory=set)
    size: int = 0

    @property
    def knows_offsets(self) -> bool:
        return any((need.action, need.kind) == ("read", "topic") for need in self.needs)


class TransactionTable:
    """By transactional id.

    When it is full, the user who holds the most loses their least recently used entry. So no user
    can have another's transaction forgotten, and committed unchecked, by filling it.
    """

    def __init__(self) -> None:
        self._entries = FairTable[str, TransactionEntry](MAX_TABLE_NAMES)

    def get(self, name: str) -> TransactionEntry:
        return self._entries.get(name) or TransactionEntry()

    def begin(self, user: str, name: str, rules: ReadRules) -> None:
        """The id's last transaction is over."""
        entry = TransactionEntry(rules, size=_size(name) + len(rules))
        self._entries.remember(name, entry, user, entry.size)

    def note(self, user: str, name: str, needs: Iterable[Request]) -> None:
        """The transaction holds something for which the user needs these rights."""
        entry = self._entries.get(name) or TransactionEntry(size=_size(name))
        added = set(needs) - entry.needs
        entry.needs |= added
        entry.size += sum(_size(str(need.name)) for need in added)
        self._entries.remember(name, entry, user, entry.size)


def _size(name: str) -> int:
    return 1 + len(name) // _CHARACTERS_PER_NAME
