"""Finds the few rules that could match, however many there are.

The index may return a rule that does not match, and never leaves out one that does.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mqgate.policy.pattern import PLACEHOLDER, Anchor, Pattern
from mqgate.policy.request import Subject, Wildcard
from mqgate.policy.rule import ANY, CONNECT, DEFAULT_VHOST, Rule

# A rule's place in the order of decision, and a number that tells its patterns apart.
Entry = tuple[int, int, Rule, Pattern]
Ranked = tuple[int, Rule]

_ANYWHERE = Anchor("", "")
_AT_HOME = Anchor(DEFAULT_VHOST, None)
# A rule is filed under each user, vhost and pattern together. Past this many entries for each
# item that it lists, it is filed under everyone, so that the index stays linear in the files.
_MAX_ENTRIES_PER_ITEM = 16


class _Shelves:
    """Numbers the anchors, and finds those that fit a name."""

    def __init__(self) -> None:
        self._count = 0
        self._whole: dict[str, int] = {}
        self._by_start: dict[str, dict[int, dict[str, int]]] = {}  # start, end's length, end
        self._start_lengths: set[int] = set()

    def add(self, anchor: Anchor) -> int:
        start, end = anchor
        self._count += 1
        if end is None:
            return self._whole.setdefault(start, self._count)
        self._start_lengths.add(len(start))
        ends = self._by_start.setdefault(start, {}).setdefault(len(end), {})
        return ends.setdefault(end, self._count)

    def find(self, name: str) -> list[int]:
        size = len(name)
        found = [self._whole[name]] if name in self._whole else []
        for length in self._start_lengths:
            if length <= size and (by_length := self._by_start.get(name[:length])):
                for end_length, ends in by_length.items():
                    if end_length <= size and (shelf := ends.get(name[size - end_length :])):
                        found.append(shelf)
        return found


def _precedence(rule: Rule) -> tuple[object, ...]:
    """Strongest first. Among equals, those that cannot run out of time, then by place."""
    final, priority, deny = rule.strength
    timed = any(pattern.form == "regex" for pattern in rule.patterns)
    return not final, -priority, not deny, timed, rule.origin, rule.name or ""


def _first_word(pattern: Pattern, anchor: Anchor) -> str | None:
    """The first word of every match, where a wildcard with another cannot overlap."""
    word, dot, _ = anchor.start.partition(".")
    return word if pattern.form != "regex" and (dot or anchor.end is None) else None


class Index:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._names = _Shelves()
        self._vhosts = _Shelves()
        self._anywhere = self._vhosts.add(_ANYWHERE)
        self._at_home = self._vhosts.add(_AT_HOME)
        # Every key starts with who and in which vhost. Every list is in the order of decision.
        self._by_name: dict[tuple[str, int, str, int], list[Entry]] = defaultdict(list)
        self._denies: dict[tuple[str, int, str], dict[str | None, list[Entry]]] = defaultdict(dict)
        self._allows: dict[tuple[str, int], list[Ranked]] = defaultdict(list)
        self._connects: dict[tuple[str, int], list[Ranked]] = defaultdict(list)
        for rank, rule in enumerate(sorted(rules, key=_precedence)):
            self._add(rank, rule)

    def _add(self, rank: int, rule: Rule) -> None:
        places = self._places(rule)
        for place in places:
            if rule.allow:
                self._allows[place].append((rank, rule))
            if CONNECT in rule.actions:
                self._connects[place].append((rank, rule))
        for kind in rule.kinds:
            for number, pattern in enumerate(rule.patterns_on(kind)):
                entry, anchor = (rank, number, rule, pattern), pattern.anchor
                shelf = self._names.add(anchor)
                for who, vhost in places:
                    self._by_name[who, vhost, kind, shelf].append(entry)
                    if not rule.allow:
                        by_word = self._denies[who, vhost, kind]
                        by_word.setdefault(_first_word(pattern, anchor), []).append(entry)

    def _places(self, rule: Rule) -> list[tuple[str, int]]:
        whom = {"u" + user for user in rule.users} | {"g" + group for group in rule.groups}
        vhosts = {self._vhosts.add(pattern.anchor) for pattern in rule.vhosts}
        vhosts = vhosts or {self._at_home if rule.allow else self._anywhere}
        names = sum(map(len, rule.resources.values())) or 1
        most = _MAX_ENTRIES_PER_ITEM * (len(whom) + len(vhosts) + names)
        if ANY in rule.users or len(whom) * len(vhosts) * names > most:
            whom = {ANY}
        if len(vhosts) * names > most:
            vhosts = {self._anywhere}
        return [(who, vhost) for who in whom for vhost in vhosts]

    def _places_of(self, subject: Subject, vhost: str | None) -> list[tuple[str, int]]:
        whom = [ANY, "u" + subject.user, *["g" + group for group in subject.groups]]
        vhosts = (self._anywhere, self._at_home) if vhost is None else self._vhosts.find(vhost)
        return [(who, shelf) for who in whom for shelf in vhosts]

    def about(
        self,
        subject: Subject,
        vhost: str | None,
        kind: str,
        name: str | Wildcard,
        most: int | None = None,
    ) -> list[Entry]:
        """In the order of decision. With `most`, only so many from each list, for a quick look."""
        places = self._places_of(subject, vhost)
        # An allow that covers a wildcard matches any one name that the wildcard stands for.
        shelves = self._names.find(name if isinstance(name, str) else _sample(name))
        found: list[Entry] = []
        for who, where in places:
            for shelf in shelves:
                found += self._by_name.get((who, where, kind, shelf), ())[:most]
        if not isinstance(name, str):
            word = name.words[0]
            for who, where in places:
                by_word = self._denies.get((who, where, kind), {})
                for key in (word, None) if isinstance(word, str) else by_word:
                    found += by_word.get(key, ())
        # Entries that tie are the same object, so the comparison never reaches their rules.
        found.sort()
        return found

    def connects(
        self, subject: Subject, vhost: str | None, most: int | None = None
    ) -> list[Ranked]:
        """In the order of decision."""
        if not self._connects:
            return []
        places = self._places_of(subject, vhost)
        return sorted(each for place in places for each in self._connects.get(place, ())[:most])

    def allows(self, subject: Subject, vhost: str | None) -> Iterator[list[Ranked]]:
        """Several lists, each in the order of decision."""
        for place in self._places_of(subject, vhost):
            if place in self._allows:
                yield self._allows[place]


def _sample(wildcard: Wildcard) -> str:
    return ".".join(word if isinstance(word, str) else PLACEHOLDER for word in wildcard.words)
