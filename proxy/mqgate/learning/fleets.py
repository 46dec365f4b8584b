"""One rule for many users whose rules differ only in their own names, as devices' do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mqgate.learning.patterns import LearnedPattern, exactly
from mqgate.policy import Pattern
from mqgate.policy.regexes import USER

if TYPE_CHECKING:
    from mqgate.learning.usage import Grant

MIN_FLEET = 10  # fewer users are easier to read with a rule each


def with_user_variable(grants: Sequence[tuple[str, "Grant"]]) -> list[tuple[str, "Grant"]]:
    """Each user's grants, with `${user}` for their name where a fleet then shares the grant.

    The rule still lists its users, so it allows nothing more.
    """
    general = [_generalized(user, grant) for user, grant in grants]
    counts = Counter(general)
    return [
        (user, shared if counts[shared] >= MIN_FLEET else grant)
        for (user, grant), shared in zip(grants, general, strict=True)
    ]


def _generalized(user: str, grant: "Grant") -> "Grant":
    """Only a whole word is replaced, so a dot is the one separator that a name must not hold."""

    def general(learned: LearnedPattern) -> LearnedPattern:
        if learned.pattern.form != "glob":
            return learned
        words = (USER if word == user else word for word in learned.pattern.text.split("."))
        return learned._replace(pattern=Pattern(".".join(words)))

    def each_of(patterns: Sequence[LearnedPattern]) -> tuple[LearnedPattern, ...]:
        return tuple(sorted(map(general, patterns), key=LearnedPattern.sort_key))

    if exactly(user).form != "glob":
        return grant
    return replace(grant, names=each_of(grant.names), keys=each_of(grant.keys))
