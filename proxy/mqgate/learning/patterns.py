"""From a name that was seen to the narrowest pattern that will fit it next time."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from mqgate.config.spelling import escape
from mqgate.policy import EVERY_KEY, Pattern, Wildcard, Words
from mqgate.policy.globs import Glob
from mqgate.policy.pattern import PLACEHOLDER
from mqgate.spec import GeneratedName, broker_specs


class VariablePart(NamedTuple):
    """A part of a name that differs from one use to the next."""

    regex: str


Parts = tuple[str | VariablePart, ...]

DIGITS, WORD, _REST = VariablePart("[0-9]+"), VariablePart("[A-Za-z0-9]+"), VariablePart(".*")
BY_BROKER = "the broker names these"

_MAX_LOGGED_NAME_LENGTH = 2048  # where the log cuts a text short, and adds an ellipsis
_POD = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes' alphabet for random suffixes
# With any broker; each broker's spec adds its own. Digits alone are never taken for generated,
# since they are as often a customer's number.
_GENERATED_ANYWHERE = (
    GeneratedName("a UUID", r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[0-9a-f-]{36}"),
    GeneratedName("a UUID", r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}", "[0-9A-F-]{36}"),
    GeneratedName(
        "a pod's name",
        rf"(?<=-)(?=[0-9]*[a-z]){_POD}{{8,10}}-{_POD}{{5}}",
        "[a-z0-9]{6,10}-[a-z0-9]{5}",
    ),
    GeneratedName("a hexadecimal id", r"(?=[0-9]*[a-f])[0-9a-f]{16,}", "[0-9a-f]{16,}"),
    GeneratedName("a hexadecimal id", r"(?=[0-9]*[A-F])[0-9A-F]{16,}", "[0-9A-F]{16,}"),
)
# A word, or one other character. A number that ends a word, as in `shard12`, is a word of its own.
_PART = re.compile(r"[A-Za-z]++(?=[0-9]++(?![A-Za-z]))|[A-Za-z0-9]+|.", re.S)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_GLOB_SPECIAL = re.compile(r"\*|\$\{|\A[+#>]\Z|[\ud800-\udfff]")


class LearnedPattern(NamedTuple):
    """The pattern that a learned rule has for a name that was seen."""

    pattern: Pattern
    widened: str = ""  # why the pattern is wider than the name, if it is. It never quotes the name.
    parts: Parts = ()  # of a name with some variable parts
    remark: str = ""  # for a pattern that is not widened, such as why a wider one was given up

    def sort_key(self) -> tuple[bool, str, str]:
        return bool(self.widened), self.pattern.text, self.pattern.form

    def within(self, wider: Pattern, user: str) -> bool:
        """Whether `wider` certainly matches all that this does."""
        if self.pattern.within(wider):
            return True
        matcher = wider.matcher(user)
        if not isinstance(matcher, Glob):
            return False
        if matcher.start is not None:
            return self.pattern.starts_with(matcher.start)
        if self.pattern.form == "regex" and _REST not in self.parts:
            # No variable part holds a dot, and only a glob's wildcard matches the placeholder.
            sample = "".join(
                PLACEHOLDER if isinstance(it, VariablePart) else it for it in self.parts
            )
            return matcher.matches(sample)
        text = self.pattern.text
        return "*" not in text and wider.covers(Wildcard.read(text, one="+", many=">"), user)

    def without(self, names: Iterable[str]) -> "LearnedPattern":
        """The same, less some of the names that it matches."""
        at = next(at for at, part in enumerate(self.parts) if isinstance(part, VariablePart))
        start = "".join(map(str, self.parts[:at]))
        others = "|".join(_quoted(name.removeprefix(start)) for name in names)
        text = rf"{_quoted(start)}(?!(?:{others})\Z){_regex(self.parts[at:])}"
        return LearnedPattern(
            Pattern(text, "regex"), f"{self.widened}, less names that are not this user's"
        )


def spellable(text: str) -> bool:
    """Whether YAML can hold it, which rules out bytes that are not UTF-8."""
    return not _SURROGATE.search(text)


def exactly(name: str) -> Pattern:
    if not spellable(name):
        return Pattern(_quoted(name), "regex")
    plain = name and not any(map(_GLOB_SPECIAL.search, name.split(".")))
    return Pattern(name, "glob" if plain else "literal")


@lru_cache(maxsize=4096)
def pattern_for(name: str | Wildcard, kind: str = "", exact: bool = False) -> LearnedPattern:
    """Unless `exact`, the parts that are clearly generated become variable."""
    if isinstance(name, Wildcard):
        why = "the operation needs every one" if name == EVERY_KEY else "the client's own wildcard"
        return LearnedPattern(_covering(name), why)
    if exact:
        return LearnedPattern(exactly(name))
    if kind == "temp":
        return LearnedPattern(Pattern("*"), "each temporary destination has a new name")
    for prefix in (each for spec in broker_specs().values() for each in spec.generated_prefixes):
        if name.startswith(prefix):
            return _starting(prefix, BY_BROKER)
    if len(name) > _MAX_LOGGED_NAME_LENGTH:
        return _starting(
            name[:_MAX_LOGGED_NAME_LENGTH], "the log holds only the start of this name"
        )
    return _by_generated_parts(name, kind)


def parts_of(text: str) -> Parts:
    return tuple(_PART.findall(text))


def with_variable_parts(parts: Parts, widened: str) -> LearnedPattern:
    return LearnedPattern(Pattern(_regex(parts), "regex"), widened, parts)


@cache
def _generated_names(kind: str) -> tuple[list[GeneratedName], re.Pattern[str]]:
    """What may be generated in a name of this kind, and a regex with a group for each.

    It takes in every broker's, since the log gives a broker's label and not its type.
    """
    of_brokers = (each for spec in broker_specs().values() for each in spec.generated_names)
    names = [each for each in (*_GENERATED_ANYWHERE, *of_brokers) if each.kind in (None, kind)]
    groups = "|".join(f"({each.found_by})" for each in names)
    return names, re.compile(f"(?<![A-Za-z0-9])(?:{groups})(?![A-Za-z0-9])", re.ASCII)


def _by_generated_parts(name: str, kind: str) -> LearnedPattern:
    candidates, finder = _generated_names(kind)
    parts: list[str | VariablePart] = []
    reasons, end = [], 0
    for found in finder.finditer(name):
        generated = candidates[(found.lastindex or 1) - 1]
        parts += [*parts_of(name[end : found.start()]), VariablePart(generated.learned_as)]
        reasons.append(generated.description)
        end = found.end()
    if not reasons:
        return LearnedPattern(exactly(name))
    return with_variable_parts(
        (*parts, *parts_of(name[end:])), " and ".join(dict.fromkeys(reasons))
    )


def _regex(parts: Parts) -> str:
    return "".join(
        part.regex if isinstance(part, VariablePart) else _quoted(part) for part in parts
    )


def _quoted(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", text)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else escape(c) for c in text)
    )


def _starting(prefix: str, why: str) -> LearnedPattern:
    found = with_variable_parts((prefix, _REST), why)
    return (
        found._replace(pattern=Pattern(f"{prefix}*")) if exactly(prefix).form == "glob" else found
    )


def _covering(wildcard: Wildcard) -> Pattern:
    """A glob, since only that can cover a wildcard. Words that it cannot spell become `+`."""
    words: list[str] = []
    for word in wildcard.words:
        if word is Words.ANY:
            return Pattern(".".join([*words, ">"]) if words and words != [""] else "*")
        words.append(word if isinstance(word, str) and not _GLOB_SPECIAL.search(word) else "+")
    return Pattern(".".join(words))
