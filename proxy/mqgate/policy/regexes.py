"""Regular expressions: matching under a time limit, and analysis of their text.

The analysis is conservative: where it cannot be sure, it returns no prefix or separator.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import regex

from mqgate.policy.budget import Undecided, metered

# The library's clock counts every thread of the process, so a match can seem slow when other
# threads are hashing passwords. A match that times out therefore gets a second try.
_TRIES = 2
_MAX_SECONDS_PER_TRY = 0.01
_FREE_SECONDS = 50e-6
_MAX_UNROLLED_SIZE = 100_000
USER = "${user}"

_PLAIN = r"[^\\.^$*+?{}\[\]|()]|\\[^0-9A-Za-z]"
_PREFIX = re.compile(rf"\^?((?:(?:{_PLAIN})(?![*+?{{]))*)")
_TEXT = rf"(?:{_PLAIN}|\$\{{user\}})"
_ALL_PLAIN = re.compile(rf"\^?{_TEXT}*\$?")
_ONLY_A_START = re.compile(rf"\^?({_TEXT}+)\.\*\$?")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_FLAG_OR_COMMENT = re.compile(r"\(\?[^:=!<>]")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_ITEM = re.compile(r"\{([0-9]+)(?:,[0-9]*)?\}|.", re.DOTALL)
_EVERYTHING = re.compile(r"(?:\^|\.\*)*\.\*(?:\$|\.\*)*")
_MARK = rf"(?P<mark>{_PLAIN})|\[(?!\^)(?P<marks>(?:\\\W|[^\w\]\\]|_)+)\]"
_MARK_AFTER = re.compile(rf"(?:{_MARK})(?![?*]|\{{[0,])")  # which must not be optional
_GROUP_OPENING = re.compile(r"\((?:\?:)?")
_PARENTHESES = re.compile(r"(\\.)|\((?:\?:)?|\)")
_REPEATED_GROUP = re.compile(r"(?<!\\)\)[*+{]")
_MARK_BEFORE = re.compile(rf"(?:{_MARK})(?:\)\??|\((?:\?:)?)*\Z")


class Regex:
    """Raises ValueError if `text` does not compile."""

    name = start = end = None  # as in a `Glob`

    def __init__(self, text: str, user: str) -> None:
        self._fullmatch = _compile(text.replace(USER, f"(?:{regex.escape(user)})")).fullmatch
        self.matches: Callable[[str], bool] = partial(metered, _FREE_SECONDS, self._matches_in_time)

    def _matches_in_time(self, text: str) -> bool:
        for _ in range(_TRIES):
            try:
                return (
                    self._fullmatch(text, concurrent=False, timeout=_MAX_SECONDS_PER_TRY)
                    is not None
                )
            except (TimeoutError, MemoryError):
                continue
        raise Undecided("the regex ran out of time")


@lru_cache(maxsize=4096)  # so that a reload compiles only what has changed
def _compile(text: str) -> "regex.Pattern[str]":
    if _unrolled_size(text) > _MAX_UNROLLED_SIZE:
        raise ValueError(f"its repeats come to more than {_MAX_UNROLLED_SIZE:,} items")
    try:
        # Without DOTALL, a newline in a name would slip past a deny of `secret.*`.
        return regex.compile(text, regex.DOTALL, cache_pattern=False)
    except regex.error as error:
        raise ValueError(str(error)) from None
    except (RecursionError, OverflowError, KeyError):
        raise ValueError("it is too large, or its flags conflict") from None


def _unrolled_size(text: str) -> int:
    """Compiling copies what is repeated, so `((ab){1000}){1000}` would take most of a gigabyte."""
    sizes, last = [0], 0  # of each open group, and of the item before a repeat
    for item in _ITEM.finditer(_ESCAPE_OR_CLASS.sub("x", text)):
        if item[0] == "(":
            sizes.append(0)
            continue
        if item[1] or item[0] == "+":
            last *= int(item[1][:12]) if item[1] else 1
        else:
            last = sizes.pop() if item[0] == ")" and len(sizes) > 1 else 1
        sizes[-1] += last
        if sizes[-1] > _MAX_UNROLLED_SIZE:
            break
    return sum(sizes)


def only_start(text: str, user: str) -> str | None:
    """The plain text before `.*`, if that is the whole regex.

    This commonest regex is a glob. As one it needs no time limit, whose clock costs more than
    the match, and it can be compared with a wildcard.
    """
    found = _ONLY_A_START.fullmatch(text)
    return user.join(_ESCAPE.sub(r"\1", each) for each in found[1].split(USER)) if found else None


def literal_prefix(text: str) -> str:
    """Text with which every match starts."""
    if _FLAG_OR_COMMENT.search(text) or ("|" in text and _may_branch_at_top(text)):
        return ""
    found = _PREFIX.match(text)
    return _ESCAPE.sub(r"\1", found[1]) if found else ""


def _may_branch_at_top(text: str) -> bool:
    if "[:" in text:  # a POSIX class, which nests brackets
        return True
    depth = 0
    for letter in _ESCAPE_OR_CLASS.sub("", text):
        depth += (letter == "(") - (letter == ")")
        if letter == "|" and depth <= 0:
            return True
    return False


def matches_everything(text: str) -> bool:
    bare = text.replace("(?s)", "").replace("(?:", "").replace("(", "").replace(")", "")
    return ")*" not in text and _EVERYTHING.fullmatch(bare) is not None


def user_borders(text: str) -> list[str]:
    """See `Pattern.user_borders`."""
    borders = []
    pieces = text.split(USER)
    for cut in range(1, len(pieces)):
        before, after = USER.join(pieces[:cut]), USER.join(pieces[cut:])
        if not _REPEATED_GROUP.search(text):
            before, after = _own_branch_before(before), _own_branch_after(after)
        if not _is_plain(before):
            borders.append(_marks(_MARK_BEFORE.search(before[-100:])))
        if not _is_plain(after):
            borders += _borders_after(after)
    return borders


def _is_plain(side: str) -> bool:
    return bool(_ALL_PLAIN.fullmatch(_PARENTHESES.sub(lambda found: found[1] or "", side)))


def _marks(found: re.Match[str] | None) -> str:
    return _ESCAPE.sub(r"\1", found["mark"] or found["marks"]) if found else ""


def _structure(text: str) -> Iterator[tuple[int, str]]:
    """Each `(`, `)` and `|` that is neither escaped nor in a class, with its place."""
    masked = _ESCAPE_OR_CLASS.sub(lambda found: "x" * len(found[0]), text)
    return ((at, letter) for at, letter in enumerate(masked) if letter in "(|)")


def _own_branch_before(before: str) -> str:
    """Without the alternatives to the one that `${user}` stands in: `a(b|c` becomes `a(c`."""
    levels = [[0, 0]]  # of each open group, where its inside and its latest alternative start
    for at, letter in _structure(before):
        if letter == "(":
            levels.append([at + 1, at + 1])
        elif letter == "|":
            levels[-1][1] = at + 1
        elif len(levels) > 1:
            levels.pop()
    ends = [inside for inside, _ in levels[1:]] + [len(before)]
    return "".join(before[start:end] for (_, start), end in zip(levels, ends, strict=True))


def _own_branch_after(after: str) -> str:
    """The same for the text after `${user}`: `a|b)c` becomes `a)c`."""
    kept, start, depth = [], 0, 0
    for at, letter in _structure(after):
        depth += (letter == "(") - (letter == ")")
        if letter == "|" and depth == 0 and start >= 0:
            kept.append(after[start:at])
            start = -1
        elif depth < 0:
            start, depth = at if start < 0 else start, 0
    return "".join(kept) + (after[start:] if start >= 0 else "")


def _borders_after(after: str) -> list[str]:
    """One for each way in which a match can go on after `${user}`."""
    borders = []
    while opening := _GROUP_OPENING.match(after := after.lstrip(")")):
        branches, start, depth = [], opening.end(), 0
        for at, letter in _structure(after):
            depth += (letter == "(") - (letter == ")")
            if depth == 0 or (depth == 1 and letter == "|"):
                branches.append(after[start:at])
                start = at + 1
            if depth == 0:
                break
        borders += [_marks(_MARK_AFTER.match(each)) for each in branches if each not in ("", "$")]
        optional = after[start : start + 1] in ("?", "*")
        if not (optional or "" in branches):
            return borders
        after = after[start + optional :]
    return borders if after in ("", "$") else [*borders, _marks(_MARK_AFTER.match(after))]
