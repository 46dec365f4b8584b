"""Merges names that look alike into one pattern, so that endless names take bounded memory.

A use is one action by one user on one kind of resource. A family is a pattern with variable parts.
"""

from collections import defaultdict
from collections.abc import Iterator

from mqgate.learning.patterns import (
    DIGITS,
    WORD,
    LearnedPattern,
    Parts,
    VariablePart,
    parts_of,
    pattern_for,
    with_variable_parts,
)
from mqgate.policy import Pattern, Wildcard

# More different names than this, for one use by one user, are taken to be generated.
MAX_NAMES = 200
MAX_PATTERNS = 100_000  # for one use, where the names may not or cannot be merged
_MAX_PARTS = 48  # a name with more is in no family


class TooManyNames(Exception):
    def __str__(self) -> str:
        return (
            f"one user needs one action on over {MAX_PATTERNS:,} names that no pattern may stand"
            " for: write that rule yourself, and learn from a log without its lines"
        )


class NamePatterns:
    """The patterns for one use, each with a name that it fits. Raises `TooManyNames`."""

    def __init__(self, exact: bool = False) -> None:
        self.examples: dict[LearnedPattern, str | Wildcard] = {}
        self.keys: dict[
            LearnedPattern, NamePatterns
        ] = {}  # the routing keys that were used with each
        self._exact = exact
        self._subscriptions: list[Pattern] = []  # the patterns of the first wildcards
        self._families: dict[LearnedPattern, None] = {}
        self._merge_threshold = MAX_NAMES

    def add(self, name: str | Wildcard, kind: str = "", key: str | Wildcard | None = None) -> None:
        # Where each delivery is checked, the log holds every name that a wildcard brought.
        if isinstance(name, str) and any(each.covers(name, "") for each in self._subscriptions):
            return
        found = pattern_for(name, kind, self._exact)
        if found not in self.examples:
            if isinstance(name, Wildcard) and key is None:
                self._add_subscription(found.pattern)
            found = next((each for each in self._families if _covers(each, found)), found)
            self.examples.setdefault(found, name)
        if key is not None:
            if found not in self.keys:
                self.keys[found] = NamePatterns(self._exact)
            self.keys[found].add(key)
        if len(self.examples) > self._merge_threshold and (
            self._exact or not self._merge_a_family()
        ):
            if len(self.examples) > MAX_PATTERNS:
                raise TooManyNames
            self._merge_threshold = min(2 * self._merge_threshold, MAX_PATTERNS)

    def _add_subscription(self, wider: Pattern) -> None:
        """Not where names are kept exact, since a wildcard grants none that is reserved."""
        if self._exact or len(self._subscriptions) >= MAX_NAMES:
            return
        self._subscriptions.append(wider)
        for member, example in list(self.examples.items()):
            if isinstance(example, str) and (
                member.within(wider, "") if member.widened else wider.covers(example, "")
            ):
                del self.examples[member]
                self._families.pop(member, None)

    def _merge_a_family(self) -> bool:
        """Merge the narrowest kind of family that covers a tenth of the names, if any does."""
        for keys_of in (_but_for_one_word, _but_for_numbers, _but_for_all_later_words):
            families = defaultdict(list)
            for member in self.examples:
                for key in keys_of(_parts(member)):
                    families[key].append(member)
            members = max(families.values(), key=len, default=[])
            if len(members) >= self._merge_threshold // 10:
                self._merge(members)
                return True
        return False

    def _merge(self, members: list[LearnedPattern]) -> None:
        parts = tuple(map(_common_part, zip(*map(_parts, members), strict=True)))
        family = with_variable_parts(parts, "the part that differed among many names")
        for member in [each for each in self.examples if _covers(family, each)]:
            self.examples.setdefault(family, self.examples.pop(member))
            self._families.pop(member, None)
            if theirs := self.keys.pop(member, None):
                ours = self.keys.setdefault(family, NamePatterns())
                ours.examples |= theirs.examples
                ours._families |= theirs._families
        self._families[family] = None


def _parts(member: LearnedPattern) -> Parts:
    name = None if member.widened else member.pattern.only_name
    parts = member.parts if name is None else parts_of(name)
    return parts if len(parts) <= _MAX_PARTS else ()


def _is_number(part: str | VariablePart) -> bool:
    return part == DIGITS or (isinstance(part, str) and part.isascii() and part.isdigit())


def _is_word(part: str | VariablePart) -> bool:
    return part in (DIGITS, WORD) or (isinstance(part, str) and part.isascii() and part.isalnum())


def _common_part(parts: Parts) -> str | VariablePart:
    """What stands for all of these. It is variable only if they differ."""
    return parts[0] if len(set(parts)) == 1 else DIGITS if all(map(_is_number, parts)) else WORD


def _covers(family: LearnedPattern, member: LearnedPattern) -> bool:
    if not member.widened and (name := member.pattern.only_name) is not None:
        return family.pattern.covers(name, "")
    return len(member.parts) == len(family.parts) and all(
        ours == theirs
        or (ours == WORD and _is_word(theirs))
        or (ours == DIGITS and _is_number(theirs))
        for ours, theirs in zip(family.parts, member.parts, strict=True)
    )


# Each of these gives keys for a name. Names that share a key make a family.


def _but_for_one_word(parts: Parts) -> Iterator[Parts]:
    for at, part in enumerate(parts):
        others = parts[:at] + parts[at + 1 :]
        if _is_word(part) and any(isinstance(each, str) and each.isalpha() for each in others):
            yield (*parts[:at], WORD, *parts[at + 1 :])


def _but_for_numbers(parts: Parts) -> Iterator[Parts]:
    if any(map(_is_number, parts)):
        yield tuple(DIGITS if _is_number(part) else part for part in parts)


def _but_for_all_later_words(parts: Parts) -> Iterator[Parts]:
    if len(parts) > 1 and isinstance(parts[0], str) and parts[0].isalpha():
        yield (parts[0], *(WORD if _is_word(part) else part for part in parts[1:]))
