"""Globs: matching a name in linear time, and comparing a glob with a client's wildcard."""

import enum
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile

from mqgate.policy.budget import Undecided, metered
from mqgate.policy.request import Wildcard, Words

__all__ = ["MAX_WILDCARD_LENGTH", "Gap", "Glob", "GlobPart", "Undecided"]

# Comparisons run in Python, on text that a client chose. AMQP names and keys end at 255 bytes.
MAX_WILDCARD_LENGTH = 512
_MAX_STEPS = 20_000
_FREE_SECONDS = 200e-6


class Gap(enum.Enum):
    """A wildcard between a glob's literal parts. The value is its regex."""

    RUN = ".*"  # `*`
    WORD = r"[^.]*+"  # `+`; it may be empty, since brokers see three words in `a..b`
    BELOW = r"(?:\..*)?"  # `.>`, only ever last


GlobPart = str | Gap


class Glob:
    """`parts` has no empty text, and no two texts or runs side by side."""

    def __init__(self, parts: Sequence[GlobPart]) -> None:
        self.parts = parts
        # The usual globs are one name, the names that start with some text, or both.
        self.name: str | None = None
        self.start: str | None = None
        self.end: str | None = None  # set if the glob is `*` followed by this text
        self.matches: Callable[[str], bool]
        match parts:
            case [] | [str()]:
                self.name = "".join(map(str, parts))
                self.matches = self.name.__eq__
            case [Gap.RUN]:
                self.start = ""
                self.matches = lambda text: True
            case [str(start), Gap.RUN]:
                self.start = start
                self.matches = lambda text: text.startswith(start)
            case [str(name), Gap.BELOW]:
                self.name = name
                self.start = below = name + "."
                self.matches = lambda text: text.startswith(below) or text == name
            case [Gap.RUN, str(end)]:
                self.end = end
                self.matches = lambda text: text.endswith(end)
            case _:
                fullmatch = re.compile(_linear_regex(parts), re.DOTALL).fullmatch
                self.matches = lambda text: fullmatch(text) is not None

    @cached_property
    def _automaton(self) -> "_Automaton":
        return _Automaton(self.parts)

    def covers(self, wildcard: Wildcard) -> bool:
        """Whether every name that `wildcard` stands for matches."""
        if self.name is not None and self.start:  # a name and all below it
            fixed = list(takewhile(lambda word: isinstance(word, str), _words(wildcard)))
            return self.matches(".".join(map(str, fixed)))
        return self.start == "" or metered(_FREE_SECONDS, self._automaton.covers, _words(wildcard))

    def overlaps(self, wildcard: Wildcard) -> bool:
        """Whether some name that `wildcard` stands for matches."""
        end, last = self.parts[-1] if self.parts else "", wildcard.words[-1]
        if isinstance(end, str) and isinstance(last, str):
            # Unlike a wrong start, a wrong end would show only after every word had been read.
            last = "." + last
            if not last.endswith(end) and not end.endswith(last):
                return False
        return self.start == "" or metered(
            _FREE_SECONDS, self._automaton.overlaps, _words(wildcard)
        )


def _linear_regex(parts: Sequence[GlobPart]) -> str:
    """The text between two `*` takes its earliest match, in an atomic group: no backtracking."""
    pieces = [""]
    for part in parts:
        if part is Gap.RUN:
            pieces.append("")
        else:
            pieces[-1] += part.value if isinstance(part, Gap) else re.escape(part)
    if len(pieces) == 1:
        return pieces[0]
    first, *middle, last = pieces
    return first + "".join(f"(?>.*?{piece})" for piece in middle) + ".*" + last


def _words(wildcard: Wildcard) -> tuple[str | Words, ...]:
    if len(wildcard.text) > MAX_WILDCARD_LENGTH:
        raise Undecided(f"the wildcard is longer than {MAX_WILDCARD_LENGTH} characters")
    if all(word is Words.ANY for word in wildcard.words):
        return (Words.ONE, Words.ANY)  # even the empty name is one word
    return wildcard.words


class _Automaton:
    """An NFA for a glob. It reads a name as words, with a dot before each word.

    A state, `at`, is a set of positions in the glob, stored as the bits of an int.
    """

    def __init__(self, parts: Sequence[GlobPart]) -> None:
        self._letters: dict[str, int] = {}
        self._runs = self._gaps = self._ends = 0
        position = 1
        for part in (".", *parts):
            if part is Gap.BELOW:
                self._ends |= position
            for atom in (".", Gap.RUN) if part is Gap.BELOW else _atoms(part):
                if isinstance(atom, str):
                    self._letters[atom] = self._letters.get(atom, 0) | position
                else:
                    self._gaps |= position
                    self._runs |= position if atom is Gap.RUN else 0
                position <<= 1
        self._ends |= position
        self._in_word = (position - 1) & ~self._gaps & ~self._letters["."]

    def _step(self, at: int, advancing: int, staying: int) -> int:
        at = (at & advancing) << 1 | at & staying
        return at | (at & self._gaps) << 1

    def _read(self, at: int, text: str) -> int:
        for letter in text:
            if not at:
                break
            staying = self._runs if letter == "." else self._gaps
            at = self._step(at, self._letters.get(letter, 0), staying)
        return at

    def _after_unknown_word(self, at: int) -> int:
        """A word that no text in the glob spells. If it matches, any word in its place would."""
        return self._step(self._read(at, "."), 0, self._gaps)

    def _after_some_word(self, at: int) -> int:
        at = self._read(at, ".")
        while (further := at | self._step(at, self._in_word, self._gaps)) != at:
            at = further
        return at

    def overlaps(self, words: Sequence[str | Words]) -> bool:
        at, seen = 1, {}
        for word in words:
            if (at, word) not in seen:
                seen[at, word] = self._after_some(at, word)
            at = seen[at, word]
            if not at:
                return False
        return bool(at & self._ends)

    def _after_some(self, at: int, word: str | Words) -> int:
        if isinstance(word, str):
            return self._read(at, "." + word)
        if word is Words.ONE:
            return self._after_some_word(at)
        while (further := at | self._after_some_word(at)) != at:
            at = further
        return at

    def covers(self, words: Sequence[str | Words]) -> bool:
        cases, steps = {1}, 0  # a case for each number of words that `ANY` has stood for
        for word in words:
            if isinstance(word, str):
                cases = {self._read(at, "." + word) for at in cases}
            elif word is Words.ONE:
                cases = {self._after_unknown_word(at) for at in cases}
            else:
                for at in list(cases):
                    while (at := self._after_unknown_word(at)) not in cases:
                        cases.add(at)
            if 0 in cases:
                return False
            steps += len(cases) * (1 + len(word) if isinstance(word, str) else 2)
            if steps > _MAX_STEPS:
                raise Undecided("the wildcard is too intricate to compare")
        return all(at & self._ends for at in cases)


def _atoms(part: GlobPart) -> Sequence[GlobPart]:
    return part if isinstance(part, str) else (part,)
