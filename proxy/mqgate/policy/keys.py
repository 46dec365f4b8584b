"""The test of routing keys on one resource, which runs for each message."""

import itertools
from collections.abc import Callable, Sequence

from mqgate.policy.budget import Undecided
from mqgate.policy.globs import Glob
from mqgate.policy.regexes import Regex

KeyTest = Callable[[str], bool]
# A verdict, and the matcher of the keys that get it.
KeyVerdict = tuple[bool, Glob | Regex]


def build(steps: Sequence[KeyVerdict], otherwise: bool) -> KeyTest | None:
    """The first step that matches decides. None if every key is allowed."""
    kept: list[KeyVerdict] = []
    for verdict, matcher in steps:
        if matcher.start == "":
            otherwise = verdict
            break
        kept.append((verdict, matcher))
    # A last step that agrees with `otherwise` changes nothing, unless by running out of time.
    while kept and kept[-1][0] == otherwise and not (otherwise and isinstance(kept[-1][1], Regex)):
        kept.pop()
    if not kept:
        return None if otherwise else lambda key: False
    stages: list[tuple[bool, KeyTest]] = [
        (verdict, _any_of([matcher for _, matcher in run]))
        for (verdict, _), run in itertools.groupby(kept, lambda step: (step[0], type(step[1])))
    ]
    if len(stages) == 1 and not otherwise and isinstance(kept[0][1], Glob):
        return stages[0][1]

    def test(key: str) -> bool:
        try:
            for verdict, matches in stages:
                if matches(key):
                    return verdict
        except Undecided:
            return False
        return otherwise

    return test


def _any_of(matchers: Sequence[Glob | Regex]) -> KeyTest:
    if len(matchers) == 1:
        return matchers[0].matches
    names = frozenset(each.name for each in matchers if each.name is not None)
    starts = tuple(each.start for each in matchers if each.start is not None)
    others = [each.matches for each in matchers if each.name is None and each.start is None]

    def test(key: str) -> bool:
        if key in names or key.startswith(starts):
            return True
        for matches in others:  # noqa: SIM110 - a generator would double the cost
            if matches(key):
                return True
        return False

    return test
