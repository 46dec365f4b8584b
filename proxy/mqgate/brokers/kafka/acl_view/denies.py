"""The denies that may hold for one user, found by the names that they may touch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.brokers.kafka.acl_view.terms import Names, start_of
from mqgate.policy import Pattern, Rule


class Deny(NamedTuple):
    rule: Rule
    pattern: Pattern
    is_shown: bool  # the answer has ACLs that deny this user all that it does


class Denies:
    """Of one kind of resource. Add them all before the first look-up."""

    def __init__(self, user: str) -> None:
        self._user = user
        self._by_start: dict[str, list[Deny]] = defaultdict(list)
        self._starts: list[str] = []
        self._lengths: set[int] = set()

    def add(self, deny: Deny) -> None:
        start = start_of(deny.pattern, self._user)
        self._by_start[start].append(deny)
        self._lengths.add(len(start))

    def near(self, names: Names) -> Iterator[Deny]:
        """All that overlap these names, and some others."""
        text = names.text
        for length in self._lengths:
            if length < len(text) + (not names.is_prefix):
                yield from self._by_start.get(text[:length], ())
        if names.is_prefix:
            starts = self._starts = self._starts or sorted(self._by_start)
            for at in range(bisect_left(starts, text), len(starts)):
                if not starts[at].startswith(text):
                    break
                yield from self._by_start[starts[at]]
