r"""Subscriptions by pattern, in the consumer group protocol.

The broker would match a pattern with the rights of mqgate's account. So mqgate matches it, and
subscribes the member to the names. A client gives its pattern only once, and its later heartbeats
may reach another worker or replica. So the member's pattern field at the broker gets a marker,
from which any of them can read what the client asked for:

    \Qmqgate: orders%5C..* audit\E

That stands for the pattern `orders\..*` and the name `audit`. To the broker it is a literal, which
matches no topic because no name has a colon.
"""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

MAX_MARKER_BYTES = 32_000  # the broker stores no string over 32,767
# No other Python code runs while RE2 compiles, so these three keep that short.
MAX_PATTERN_STEPS = 10_000  # RE2's program size; about one for each character of a list of names
MAX_REPETITIONS = 10_000  # the sum of all counts, such as the 3 of `a{1,3}`
MAX_UNICODE_CLASSES = 20  # such as `\pL`
_BYTES_PER_STEP = 12  # of RE2's `max_mem`, at which it gives up
_COUNT = re.compile(r"[{,]([0-9]{1,4}),?\}")
_MARKER_START, _MARKER_END = r"\Qmqgate: ", r"\E"
_UNESCAPED = "^$*+?|()[]{},:"


class InvalidPattern(ValueError):
    pass


class Subscription(NamedTuple):
    """As the client gave it."""

    names: tuple[str, ...] = ()
    pattern: str = ""

    @staticmethod
    def from_broker(names: Iterable[str], regex: str | None) -> "Subscription":
        """From what the broker holds for a member, who may have joined without mqgate."""
        if not regex or not regex.startswith(_MARKER_START):
            return Subscription(tuple(names), regex or "")
        words = regex.removeprefix(_MARKER_START).removesuffix(_MARKER_END).split(" ")
        pattern, *given = map(unquote, words)
        return Subscription(tuple(given), pattern)

    def marker(self) -> str:
        """Raises `InvalidPattern`."""
        words = (quote(word, _UNESCAPED) for word in (self.pattern, *self.names))
        marker = _MARKER_START + " ".join(words) + _MARKER_END
        if len(marker) > MAX_MARKER_BYTES:
            raise InvalidPattern(f"with the names beside it, it is over {MAX_MARKER_BYTES} bytes")
        return marker


def compile_pattern(pattern: str) -> Callable[[str], bool]:
    r"""A test of whether a whole name matches, as in the broker's RE2/J.

    RE2 has the same syntax, and also takes `\C` and a group's name twice. Raises `InvalidPattern`.
    """
    import re2

    if sum(map(int, _COUNT.findall(pattern))) > MAX_REPETITIONS:
        raise InvalidPattern(f"its counts add up to over {MAX_REPETITIONS}")
    if pattern.lower().count(r"\p") > MAX_UNICODE_CLASSES:
        raise InvalidPattern(f"it has over {MAX_UNICODE_CLASSES} Unicode classes")
    options = re2.Options()
    options.max_mem = MAX_PATTERN_STEPS * _BYTES_PER_STEP
    options.log_errors, options.never_capture = False, True
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise InvalidPattern(error.args[0].decode(errors="replace")) from None
    re2.purge()  # its cache would keep 128 patterns
    return lambda name: compiled.fullmatch(name.encode()) is not None
