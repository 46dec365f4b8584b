"""Spares a decision for each new topic, on a connection that uses many.

Now and then it widens a topic into a wildcard that the rules allow as a whole, as they would a
subscription: `site/7/alice/heat` may become `site/+/alice/#`. Topics that fit one then pass.
"""

import re
from itertools import filterfalse

from mqgate.brokers.activemq import permissions
from mqgate.brokers.activemq.destinations import BadName, Destination, Kind
from mqgate.brokers.activemq.mqtt import names
from mqgate.runtime.session import Session

_FIRST_WIDENING = 32  # after this many misses, and again each time that they have doubled
_MAX_WILDCARDS = 8
_MAX_LEVELS = 16
# Not empty, and with nothing that `names.read` refuses.
_LEVEL = r"[^/,?\x00-\x1f]++"
# Some of these need more than a right on the topic itself, and others are refused.
_SPECIAL_STARTS = "|".join(re.escape(names.swap(it)) for it in (*permissions.FIRST_WORDS, "$", " "))


class QuickTest:
    """For `Dialect.quick_test`. It says nothing of whether a topic exists."""

    __slots__ = ("_action", "_fits", "_misses", "_session", "_wildcards")

    def __init__(self, session: Session, action: str) -> None:
        self._session = session
        self._action = action
        self._misses = 0
        self._wildcards: tuple[str, ...] = ()  # as regexes
        self._fits: re.Pattern[str] | None = None

    def allows(self, topics: list[str]) -> bool:
        unfit = filterfalse(self._fits.fullmatch, topics) if self._fits else iter(topics)
        if (topic := next(unfit, None)) is None:
            return True
        self._misses += 1
        is_due = self._misses >= _FIRST_WIDENING and self._misses.bit_count() == 1
        if is_due and len(self._wildcards) < _MAX_WILDCARDS:
            self._add(self._widen(topic))
        return False

    def _widen(self, topic: str) -> list[str]:
        """The words of a wildcard, in the broker's spelling. Empty if there is none."""
        try:
            words = names.read(topic).name.split(".")
        except BadName:
            return []
        if len(words) > _MAX_LEVELS:
            return []
        for at in range(len(words)):
            if self._is_allowed(wider := [*words[:at], "*", *words[at + 1 :]]):
                words = wider
        for length in range(1, len(words) + 1):
            if self._is_allowed(wider := [*words[:length], ">"]):
                return wider
        return words if "*" in words else []

    def _is_allowed(self, words: list[str]) -> bool:
        request = Destination(Kind.TOPIC, ".".join(words)).request("read")
        return self._session.would_allow(request._replace(action=self._action))

    def _add(self, words: list[str]) -> None:
        levels = (_LEVEL if it == "*" else re.escape(names.swap(it)) for it in words if it != ">")
        regex = "/".join(levels) + (f"(?:/{_LEVEL})*+" if ">" in words else "")
        if words and regex not in self._wildcards:
            self._wildcards += (regex,)
            self._fits = re.compile(
                f"(?!(?i:{_SPECIAL_STARTS}))(?:{'|'.join(self._wildcards)})(?<! )"
            )
