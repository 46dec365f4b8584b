"""From a name that was seen to the narrowest pattern that will fit it next time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from mqgate.editing.spelling import escape
from mqgate.policy import EVERY_KEY, Pattern, Wildcard, Words

# More different names than this, for one use by one user, are taken to be made up as they go.
MOST_NAMES = 200
_CUT_AT = 2048  # where the log cuts a text short, and adds an ellipsis

# Only the broker makes names that start so.
_PREFIXES = {
    "amq.gen-": "the broker names these",
    "amq.rabbitmq.reply-to.": "the broker names these",
}
_POD = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes' alphabet for random suffixes
# What each stands for, how it is found, and what takes its place.
_GENERATED = (
    ("a UUID", r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[0-9a-f-]{36}"),
    ("a UUID", r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}", "[0-9A-F-]{36}"),
    ("a pod's name", rf"(?<=-){_POD}{{8,10}}-{_POD}{{5}}", "[a-z0-9]{6,10}-[a-z0-9]{5}"),
    ("a long number", r"[0-9]{5,}", "[0-9]+"),
    ("a hexadecimal id", r"[0-9a-f]{16,}", "[0-9a-f]{16,}"),
    ("a hexadecimal id", r"[0-9A-F]{16,}", "[0-9A-F]{16,}"),
    # 128 bits in base64, as RabbitMQ and Spring end the names that they make up.
    (
        "a random suffix",
        r"(?:(?<=gen-)|(?<=anonymous\.)|(?<=stomp-subscription-)"
        r"|(?=[\w-]{22}\Z)(?=(?:[^A-Z]*[A-Z]){5})(?=.*[0-9]))[\w-]{22}\Z",
        "[A-Za-z0-9_-]{22}",
    ),
)
_TOKEN = re.compile(
    "(?<![A-Za-z0-9])(?:{})(?![A-Za-z0-9])".format(
        "|".join(f"({found})" for _, found, _ in _GENERATED)
    ),
    re.ASCII,
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_GLOB_SPECIAL = re.compile(r"\*|\$\{|\A[+#>]\Z|[\ud800-\udfff]")
_SEPARATOR = re.compile(r"[^A-Za-z0-9]")


class Fold(NamedTuple):
    pattern: Pattern
    why: str = ""  # set if the pattern is wider than the name. It never quotes the name.


def spellable(text: str) -> bool:
    """Whether YAML can hold it, which rules out bytes that are not UTF-8."""
    return not _SURROGATE.search(text)


def exactly(name: str) -> Pattern:
    if not spellable(name):
        return Pattern(_quoted(name), "regex")
    plain = name and not any(map(_GLOB_SPECIAL.search, name.split(".")))
    return Pattern(name, "glob" if plain else "literal")


@lru_cache(maxsize=4096)
def fold(name: str | Wildcard, kind: str = "") -> Fold:
    if isinstance(name, Wildcard):
        why = "the operation needs every one" if name == EVERY_KEY else "the client's own wildcard"
        return Fold(_covering(name), why)
    if kind == "temp":
        return Fold(Pattern("*"), "each temporary destination has a new name")
    for prefix, why in _PREFIXES.items():
        if name.startswith(prefix):
            return Fold(Pattern(f"{prefix}*"), why)
    if len(name) > _CUT_AT:
        return Fold(_starting(name[:_CUT_AT]), "the log holds only the start of this name")
    pieces, reasons, end = [], [], 0
    for found in _TOKEN.finditer(name):
        why, _, stand_in = _GENERATED[(found.lastindex or 1) - 1]
        pieces += [_quoted(name[end : found.start()]), stand_in]
        reasons.append(why)
        end = found.end()
    if not reasons:
        return Fold(exactly(name))
    text = "".join(pieces) + _quoted(name[end:])
    return Fold(Pattern(text, "regex"), " and ".join(dict.fromkeys(reasons)))


def _quoted(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", text)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else escape(c) for c in text)
    )


def _starting(prefix: str) -> Pattern:
    if not prefix or exactly(prefix).form == "glob":
        return Pattern(f"{prefix}*")
    return Pattern(f"{_quoted(prefix)}.*", "regex")


def _covering(wildcard: Wildcard) -> Pattern:
    """A glob, since only that can cover a wildcard. Words that it cannot spell become `+`."""
    words = []
    for word in wildcard.words:
        if word is Words.ANY:
            return Pattern(".".join([*words, ">"]) if words and words != [""] else "*")
        known = isinstance(word, str) and not _GLOB_SPECIAL.search(word)
        words.append(str(word) if known and not _TOKEN.search(str(word)) else "+")
    return Pattern(".".join(words))


class Names:
    """The patterns for one use, each with a name that it fits. Their number stays bounded."""

    def __init__(self) -> None:
        self.examples: dict[Fold, str | Wildcard] = {}
        self._families: list[Fold] = []

    def add(self, name: str | Wildcard, kind: str = "") -> Fold:
        """The pattern that now stands for `name`."""
        found = fold(name, kind)
        if found in self.examples:
            return found
        if family := self.family_of(name):
            return family
        self.examples[found] = name
        if len(self.examples) > MOST_NAMES:
            self._thin_out()
        return found if found in self.examples else self.family_of(name) or found

    def family_of(self, name: str | Wildcard) -> Fold | None:
        plain = isinstance(name, str)
        return next((f for f in self._families if plain and f.pattern.covers(name, "")), None)

    def _thin_out(self) -> None:
        """Fold the largest family, of the narrowest sort that takes in a good part of the names."""
        names = [name for name in self.examples.values() if isinstance(name, str)]
        for sort in (_by_digits, _by_one_word, _by_start):
            families = _families(names, sort)
            large = [each for each in families.items() if len(each[1]) >= MOST_NAMES // 10]
            if large:
                # The longest is the narrowest, so `*` comes last of all.
                pattern, members = max(large, key=lambda each: (len(each[0].text), each[0].text))
                family = Fold(pattern, f"over {MOST_NAMES} different names were seen")
                self._families.append(family)
                gone = set(members)
                self.examples = {f: n for f, n in self.examples.items() if n not in gone}
                self.examples[family] = members[0]
                return


def _families(
    names: list[str], sort: Callable[[str], Iterable[Pattern]]
) -> dict[Pattern, list[str]]:
    families = defaultdict(list)
    for name in names:
        for pattern in sort(name):
            families[pattern].append(name)
    return families


def _by_digits(name: str) -> Iterable[Pattern]:
    return [Pattern("[0-9]+".join(map(_quoted, re.split("[0-9]+", name))), "regex")]


def _by_one_word(name: str) -> Iterable[Pattern]:
    words = name.split(".")
    if 1 < len(words) <= 16 and exactly(name).form == "glob":
        for at in range(len(words)):
            yield Pattern(".".join([*words[:at], "+", *words[at + 1 :]]))


def _by_start(name: str) -> Iterable[Pattern]:
    ends = [found.end() for found in _SEPARATOR.finditer(name)][:8]
    return [_starting(name[:end]) for end in (0, *ends)]
