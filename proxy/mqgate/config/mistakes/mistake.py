"""One mistake, and how its correction is worded."""

from collections.abc import Sequence
from typing import NamedTuple

from mqgate.config.spelling import one_or_list, spell
from mqgate.policy import Rule


class Mistake(NamedTuple):
    rule: Rule
    cause: str
    meant: Rule | None = None  # a deny that says what was evidently meant
    # False where it depends on a remote source, or on a users file that must still load.
    fatal: bool = True


def advice(key: str, line: Sequence[object], exact_text: object) -> str:
    hint = f"; did you mean `{key}: {spell(one_or_list(line))}`?" if line else "."
    return f"{hint} For that very text, write `{spell(exact_text)}`"
