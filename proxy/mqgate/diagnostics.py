"""What is wrong with a file, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Origin(NamedTuple):
    """A place in a file. Line 1 stands for the file as a whole."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    """One error or warning. The cause is shown and logged, so it never quotes a secret."""

    origin: Origin
    cause: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.cause}"


class ConfigError(Exception):
    """Input that cannot be used, with every fault found in it."""

    def __init__(self, *faults: Diagnostic) -> None:
        super().__init__(*faults)
        self.faults = sorted(set(faults))

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A clause to append to a cause, or nothing when no choice is close."""
    by_folded = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""
