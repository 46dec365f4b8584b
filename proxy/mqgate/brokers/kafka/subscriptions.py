r"""Subscriptions by pattern, in the consumer group protocol.

The broker would match a pattern with the rights of mqgate's account. So mqgate matches it, and
subscribes the member to the names. A client gives its pattern only once, and its later heartbeats
may reach another worker or replica. So the member's pattern field at the broker gets a marker,
from which any of them can read what the client asked for:

    \Qmqgate: orders%5C..* audit\E

That stands for the pattern `orders\..*` and the name `audit`. To the broker it is a literal, which
matches no topic because no name has a colon.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

MAX_MARKER_BYTES = 32_000  # the broker stores no string over 32,767
MAX_PATTERN_STEPS = 50_000  # RE2's program size; about one for each character of a list of names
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


def compile_pattern(pattern: str) -> Callable[[list[str]], list[str]]:
    r"""A function that picks the names which match whole, as in the broker's RE2/J.

    RE2 has the same syntax, and also takes `\C` and a group's name twice. Raises `InvalidPattern`.
    """
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise InvalidPattern(error.args[0].decode(errors="replace")) from None
    re2.purge()  # its cache would keep 128 patterns, of up to 8 MiB each
    if compiled.programsize > MAX_PATTERN_STEPS:
        raise InvalidPattern(f"it compiles to over {MAX_PATTERN_STEPS} steps")
    return lambda names: [name for name in names if compiled.fullmatch(name.encode())]
