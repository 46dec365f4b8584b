"""From a name that was seen to the narrowest pattern that will fit it next time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from mqgate.editing.spelling import escape
from mqgate.policy import EVERY_KEY, Pattern, Wildcard, Words

# More different names than this, for one use by one user, are taken to be made up as they go.
MOST_NAMES = 200
MOST_UNRELATED_NAMES = 10_000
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
    return _by_tokens(name)


def _by_tokens(name: str) -> Fold:
    text, why = _template(name, _quoted)
    return Fold(Pattern(text, "regex") if why else exactly(name), why)


def _template(name: str, quote: Callable[[str], str]) -> tuple[str, str]:
    """A regex that leaves the generated parts of `name` open, and what those are."""
    pieces, reasons, end = [], [], 0
    for found in _TOKEN.finditer(name):
        why, _, stand_in = _GENERATED[(found.lastindex or 1) - 1]
        pieces += [quote(name[end : found.start()]), stand_in]
        reasons.append(why)
        end = found.end()
    return "".join(pieces) + quote(name[end:]), " and ".join(dict.fromkeys(reasons))


def _quoted(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", text)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else escape(c) for c in text)
    )


def _starting(prefix: str) -> Pattern:
    if exactly(prefix).form == "glob":
        return Pattern(f"{prefix}*")
    return Pattern(f"{_quoted(prefix)}.*", "regex")


def _covering(wildcard: Wildcard) -> Pattern:
    """A glob, since only that can cover a wildcard. Words that it cannot spell become `+`."""
    words: list[str] = []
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
        self.keys: dict[Fold, Names] = {}  # the routing keys that were used with each
        self._families: dict[Fold, None] = {}
        self._room = MOST_NAMES

    def add(self, name: str | Wildcard, kind: str = "", key: str | Wildcard | None = None) -> None:
        found = fold(name, kind)
        if found not in self.examples:
            found = next((each for each in self._families if _takes_in(each, name)), found)
            self.examples.setdefault(found, name)
        if key is not None:
            if found not in self.keys:
                self.keys[found] = Names()
            self.keys[found].add(key)
        if len(self.examples) > self._room:
            self._thin_out()

    def _thin_out(self) -> None:
        """Fold the narrowest family that takes in a good part of the names, if there is one."""
        for sort in (_by_digits, _by_one_word, _by_start):
            families = defaultdict(list)
            for member, example in self.examples.items():
                for pattern in sort(member, example):
                    families[pattern].append(member)
            large = [each for each, members in families.items() if len(members) >= self._room // 10]
            if large:
                narrowest = max(large, key=lambda each: (len(each.text), each.text))
                return self._merge(families[narrowest], narrowest)
        if self._room < MOST_UNRELATED_NAMES:
            self._room = min(2 * self._room, MOST_UNRELATED_NAMES)
            return None
        return self._merge(list(self.examples), Pattern("*"))

    def _merge(self, members: list[Fold], pattern: Pattern) -> None:
        family = Fold(pattern, f"over {MOST_NAMES} different names were seen")
        for member in members:
            self.examples.setdefault(family, self.examples.pop(member))
            self._families.pop(member, None)
            if theirs := self.keys.pop(member, None):
                ours = self.keys.setdefault(family, Names())
                ours.examples |= theirs.examples
                ours._families |= theirs._families
        self._families[family] = None


def _takes_in(family: Fold, name: str | Wildcard) -> bool:
    if isinstance(name, str):
        return family.pattern.covers(name, "")
    return family.pattern.form == "glob" and fold(name).pattern.within(family.pattern)


# Each of these gives patterns that match all that `member` does.


def _by_digits(member: Fold, example: str | Wildcard) -> Iterator[Pattern]:
    if isinstance(example, str) and member == _by_tokens(example):
        yield Pattern(_template(example, _without_digits)[0], "regex")


def _without_digits(text: str) -> str:
    return "[0-9]+".join(map(_quoted, re.split("[0-9]+", text)))


def _by_one_word(member: Fold, example: str | Wildcard) -> Iterator[Pattern]:
    words = member.pattern.text.split(".")
    if not member.why and member.pattern.form == "glob" and 1 < len(words) <= 16:
        for at in range(len(words)):
            yield Pattern(".".join([*words[:at], "+", *words[at + 1 :]]))


def _by_start(member: Fold, example: str | Wildcard) -> Iterator[Pattern]:
    start = member.pattern.anchor.start
    for found in islice(_SEPARATOR.finditer(start), 8):
        pattern = _starting(start[: found.end()])
        if isinstance(example, str) or pattern.form == "glob":
            yield pattern
