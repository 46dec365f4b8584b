"""Destination names, read as the broker reads them, and refused where it would alter them."""

import enum
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from mqgate.policy import Request
from mqgate.policy.request import Wildcard

MAX_NAME_LENGTH = 4096
MAX_PARTS = 100
# What Java's `trim` removes. Python's `strip` has another idea of space.
PADDING = "".join(map(chr, range(0x21)))

_CONTROL = re.compile(r"[\x00-\x1f]")
# The broker matches both by prefix, ignoring case, and answers to the message's reply-to.
_SCHEDULER = re.compile(r"ActiveMQ\.Scheduler\.Management", re.IGNORECASE)
_STATISTICS = re.compile(r"ActiveMQ\.Statistics\.", re.IGNORECASE)


class BadName(ValueError):
    """A destination that no rule can allow."""


class Kind(enum.Enum):
    """Each value is the prefix of a qualified name."""

    QUEUE = "queue://"
    TOPIC = "topic://"
    TEMP_QUEUE = "temp-queue://"
    TEMP_TOPIC = "temp-topic://"

    __hash__ = object.__hash__  # Enum's own is Python code, and each look-up of a name calls it


_TEMPORARY = (Kind.TEMP_QUEUE, Kind.TEMP_TOPIC)


class Destination(NamedTuple):
    """One destination. A composite name stands for several, which the code calls its parts."""

    kind: Kind
    name: str
    # A STOMP client's own name for a temporary destination, which the broker makes at first use.
    alias: bool = False

    @property
    def temporary(self) -> bool:
        return self.kind in _TEMPORARY

    @property
    def wildcard(self) -> bool:
        return not self.alias and not {"*", ">"}.isdisjoint(self.name.split("."))

    @property
    def manages_scheduler(self) -> bool:
        return bool(_SCHEDULER.match(self.name))

    @property
    def answered_by_broker(self) -> bool:
        return self.manages_scheduler or bool(_STATISTICS.match(self.name))

    def request(self, action: str) -> Request:
        """Raises `BadName` if this cannot be the object of `action`."""
        # A destination named `*.x` would match other people's subscriptions.
        if self.wildcard and (self.temporary or action in ("write", "delete")):
            raise BadName("a wildcard can only be used to consume from queues or topics")
        return Request(
            action,
            "temp" if self.temporary else self.kind.name.lower(),
            self.name if self.alias else Wildcard.read(self.name, one="*", many=">"),
            reserved=action == "write" and self.manages_scheduler,
        )

    def matcher(self) -> "Callable[[Destination], bool]":
        """A test of whether this wildcard matches a destination."""
        words = self.name.split(".")
        below = words[-1] == ">"
        if below:
            words.pop()

        def matches(other: Destination) -> bool:
            theirs = other.name.split(".")
            fits = len(theirs) >= len(words) if below else len(theirs) == len(words)
            pairs = zip(words, theirs, strict=False)
            return other.kind is self.kind and fits and all(a in ("*", b) for a, b in pairs)

        return matches

    def overlap(self, pattern: str) -> "Destination | None":
        """The names that both this and `pattern` stand for, as one name or wildcard."""
        ours, theirs = self.name.split("."), pattern.split(".")
        shared: list[str] = []
        for at, (our, their) in enumerate(itertools.zip_longest(ours, theirs)):
            if ">" in (our, their):
                shared += theirs[at:] if our == ">" else ours[at:]
                break
            if our is None or their is None or (our != their and "*" not in (our, their)):
                return None
            shared.append(their if our == "*" else our)
        return Destination(self.kind, ".".join(shared))

    def after(self, prefix: str) -> str | None:
        """What follows `prefix` in the names that this stands for, as one name or wildcard."""
        shared = self.overlap(f"{prefix}.*.>")
        if shared is None:
            return None
        rest = shared.name.split(".", prefix.count(".") + 1)[-1]
        return ">" if rest == "*.>" else rest

    @property
    def named_like_consumer_queue(self) -> bool:
        """The broker copies a virtual topic's messages only to a queue whose name starts so."""
        return self.kind is Kind.QUEUE and self.name.startswith("Consumer")

    def __str__(self) -> str:
        return self.kind.value + self.name


def qualified(name: str) -> Kind | None:
    return next((kind for kind in Kind if name.startswith(kind.value)), None)


def split(name: str) -> list[str]:
    """The pieces between commas, untrimmed."""
    if len(name) > MAX_NAME_LENGTH:
        raise BadName(f"a destination is longer than {MAX_NAME_LENGTH} characters")
    pieces = name.split(",")
    if len(pieces) > MAX_PARTS:
        raise BadName(f"a composite destination has more than {MAX_PARTS} parts")
    return pieces


def single(kind: Kind, name: str) -> Destination:
    """A name with no comma in it."""
    if not name:
        raise BadName("a destination has no name")
    if name != name.strip(PADDING) or "?" in name or _CONTROL.search(name):
        raise BadName("a destination has padding, options or control characters in its name")
    if ">" in name.split(".")[:-1]:
        raise BadName("'>' can only end a destination")
    return Destination(kind, name)


def read(kind: Kind, name: str) -> tuple[Destination, ...]:
    """Each destination that a name stands for. Only within a composite can a prefix set a kind."""
    pieces = split(name)
    if len(pieces) == 1:
        return (single(kind, name),)
    parts = []
    # The Java client sends `a, b` as it was typed.
    for piece in (piece.strip(PADDING) for piece in pieces):
        own = qualified(piece)
        parts.append(single(own, piece.removeprefix(own.value)) if own else single(kind, piece))
    return tuple(parts)
