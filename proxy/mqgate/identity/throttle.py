"""Slows the guessing of passwords. One ledger, in the supervisor, serves every worker.

A try waits for its turn before it is checked, right or wrong, so hanging up early tells a
guesser nothing. Tries under way count as failures to come, so parallel ones gain nothing either.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import trio

from mqgate.addresses import IPAddress

MAX_WAIT_SECONDS = 3.0
_REMEMBERED = 50_000


class Terms(NamedTuple):
    free: int  # failures before tries are slowed
    forgiven_in: float  # seconds, for each failure
    spacing: float  # seconds between slowed tries
    room: int  # slowed tries that may be under way at once


PAIR = Terms(free=10, forgiven_in=60, spacing=1.0, room=32)  # one name from one address
WIDE = Terms(free=50, forgiven_in=2, spacing=0.2, room=128)  # one address, or one name


# Slow hashes take turns by lane. Tries that are slowed all share one.
Lane = Hashable
ANY_LANE: Lane = None
SUSPECTS: Lane = "suspects"


class LoginPermit(NamedTuple):
    wait: float = 0.0
    lane: Lane = ANY_LANE
    refused: bool = False


class Throttle(Protocol):
    def enqueue(self, ticket: str, peer: IPAddress, name: str) -> None:
        """`release_permit` must follow. Neither waits, so the supervisor gets them in order."""

    async def await_permit(self, ticket: str) -> LoginPermit: ...

    def release_permit(self, ticket: str, good: bool | None) -> None:
        """`good` is None where nothing was proved either way."""


@dataclass(slots=True, eq=False)
class _Tally:
    terms: Terms
    clear_at: float = -math.inf  # when its last failure is forgiven
    next_turn: float = -math.inf
    slowed: int = 0
    unslowed: int = 0
    line: "OrderedDict[str, _Try] | None" = None

    def failures(self, now: float) -> int:
        return math.ceil(max(0, self.clear_at - now) / self.terms.forgiven_in)

    def fail(self, now: float) -> None:
        terms = self.terms
        most = now + (terms.free + 5) * terms.forgiven_in
        self.clear_at = min(most, max(now, self.clear_at) + terms.forgiven_in)

    def book(self, now: float) -> float:
        """How long one more try must wait."""
        turn = min(max(now, self.next_turn), now + MAX_WAIT_SECONDS)
        self.next_turn = turn + self.terms.spacing
        return turn - now


@dataclass(slots=True, eq=False)
class _Try:
    address: int
    key: Hashable
    pair: _Tally
    wide: tuple[_Tally, _Tally]
    called: trio.Event = field(default_factory=trio.Event)
    turn: LoginPermit = LoginPermit(refused=True)  # noqa: RUF009
    booked: tuple[_Tally, ...] = ()


def _origin(peer: IPAddress) -> int:
    """An IPv6 host may use any address of its /64."""
    return int(peer) if peer.version == 4 else ~(int(peer) >> 64)


class LoginThrottle:
    """Nobody is locked out: a try is turned away only if its own address has been failing with
    that very name, has never logged in with it, and is crowding the door at this moment.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._tallies: OrderedDict[Hashable, _Tally] = OrderedDict()
        # Kept apart from the tallies, so that no flood of failures can push these out.
        self._familiar: OrderedDict[Hashable, None] = OrderedDict()
        self._tries: dict[str, _Try] = {}

    def enqueue(self, ticket: str, peer: IPAddress, name: str) -> None:
        self.release_permit(ticket, None)
        address, user = _origin(peer), hash(name)
        wide = self._tally((address, None), WIDE), self._tally((None, user), WIDE)
        pair = self._tally((address, user), PAIR)
        self._tries[ticket] = this = _Try(address, (address, user), pair, wide)
        if pair.line is None:
            pair.line = OrderedDict()
        pair.line[ticket] = this
        self._call_next(pair)

    async def await_permit(self, ticket: str) -> LoginPermit:
        if (this := self._tries.get(ticket)) is None:
            return LoginPermit()
        if not this.called.is_set():
            await this.called.wait()
        return this.turn

    def release_permit(self, ticket: str, good: bool | None) -> None:
        this = self._tries.pop(ticket, None)
        if this is None:
            return
        pair = this.pair
        if pair.line and pair.line.pop(ticket, None):
            this.called.set()
        elif not this.turn.refused:
            self._settle(this, good)
        self._call_next(pair)

    def _settle(self, this: _Try, good: bool | None) -> None:
        for tally in (this.pair, *this.wide):
            if this.pair in this.booked:
                tally.slowed -= 1
            else:
                tally.unslowed -= 1
            if good is False:
                tally.fail(self._now())
        if good:
            # Failures are not forgiven: a guesser may share its address with the real user.
            for tally in this.booked:
                tally.next_turn -= tally.terms.spacing
            self._familiar[this.key] = None
            _touch(self._familiar, this.key)

    def _call_next(self, pair: _Tally) -> None:
        while pair.line:
            ticket, this = next(iter(pair.line.items()))
            if (turn := self._turn(this)) is None:
                return
            this.turn = turn
            del pair.line[ticket]
            this.called.set()
        pair.line = None

    def _turn(self, this: _Try) -> LoginPermit | None:
        """None while it depends on how the tries under way will end."""
        now, pair = self._now(), this.pair
        tallies = (pair, *this.wide)
        familiar = this.key in self._familiar
        strained = tuple(
            each for each in this.wide if not familiar and each.failures(now) >= WIDE.free
        )
        left = (1 if strained else PAIR.free) - pair.failures(now)
        if left > 0:
            if pair.unslowed >= left:
                return None
            this.booked = strained
            for tally in tallies:
                tally.unslowed += 1
        elif not familiar and any(each.slowed >= each.terms.room for each in tallies):
            return LoginPermit(MAX_WAIT_SECONDS, refused=True)
        else:
            this.booked = tallies
            for tally in tallies:
                tally.slowed += 1
        wait = max((each.book(now) for each in this.booked), default=0.0)
        # A name that has only just failed here may be the start of a flood.
        lane = (this.address, familiar, left < PAIR.free)
        return LoginPermit(wait, SUSPECTS if left <= 0 else lane)

    def _tally(self, key: Hashable, terms: Terms) -> _Tally:
        tally = self._tallies.get(key) or self._tallies.setdefault(key, _Tally(terms))
        _touch(self._tallies, key)
        return tally


def _touch(recent: OrderedDict[Hashable, Any], key: Hashable) -> None:
    recent.move_to_end(key)
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
