"""Slows password guessing. One `LoginThrottle`, in the supervisor, serves every worker.

An attempt is delayed before its password is checked, so a guesser learns nothing by hanging up
early. Attempts in progress count as if they will fail, so parallel attempts gain nothing either.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import trio

from mqgate.addresses import IPAddress
from mqgate.caches import RecentDict

MAX_WAIT_SECONDS = 3.0
_MAX_TRACKED = 50_000


class ThrottleLimits(NamedTuple):
    free_failures: int  # failures before attempts are slowed
    forgiven_in: float  # seconds, for each failure
    spacing: float  # seconds between slowed attempts
    max_slowed: int  # slowed attempts that may be in progress at once


PAIR_LIMITS = ThrottleLimits(
    free_failures=10, forgiven_in=60, spacing=1.0, max_slowed=32
)  # one name from one address
ADDRESS_OR_NAME_LIMITS = ThrottleLimits(
    free_failures=50, forgiven_in=2, spacing=0.2, max_slowed=128
)  # one address, or one name


# A lane is a queue for the hashing threads, which serve the lanes in turn.
# All slowed attempts share one lane.
Lane = Hashable
ANY_LANE: Lane = None
SLOWED_LANE: Lane = "slowed"


class LoginPermit(NamedTuple):
    """The throttle's answer: how many seconds to wait, and then whether to check the password."""

    wait: float = 0.0
    lane: Lane = ANY_LANE
    refused: bool = False


class Throttle(Protocol):
    def enqueue(self, ticket: str, peer: IPAddress, name: str) -> None:
        """`release_permit` must follow. Neither waits, so the supervisor gets them in order."""

    async def await_permit(self, ticket: str) -> LoginPermit: ...

    def release_permit(self, ticket: str, good: bool | None) -> None:
        """`good` is None if the attempt ended before its secret was checked."""


@dataclass(slots=True, eq=False)
class _FailureCounter:
    """The recent failures, and the attempts in progress, of an address, a name or a pair."""

    key: Hashable
    limits: ThrottleLimits
    holders: int = 0  # attempts that are queued or in progress
    clear_at: float = -math.inf  # when its last failure is forgiven
    next_slot: float = -math.inf
    slowed: int = 0  # attempts in progress
    unslowed: int = 0
    queue: "OrderedDict[str, _PendingLogin] | None" = None

    def failures(self, now: float) -> int:
        return math.ceil(max(0, self.clear_at - now) / self.limits.forgiven_in)

    def fail(self, now: float) -> None:
        limits = self.limits
        most = now + (limits.free_failures + 5) * limits.forgiven_in
        self.clear_at = min(most, max(now, self.clear_at) + limits.forgiven_in)

    def reserve(self, now: float) -> float:
        """Reserve the next free time for an attempt. Returns how long it must wait."""
        slot = min(max(now, self.next_slot), now + MAX_WAIT_SECONDS)
        self.next_slot = slot + self.limits.spacing
        return slot - now


@dataclass(slots=True, eq=False)
class _PendingLogin:
    address: int
    key: Hashable
    pair: _FailureCounter
    address_and_name: tuple[_FailureCounter, _FailureCounter]
    decided: trio.Event = field(default_factory=trio.Event)
    permit: LoginPermit = LoginPermit(refused=True)  # noqa: RUF009
    reserved: tuple[_FailureCounter, ...] = ()


def address_key(peer: IPAddress) -> int:
    """An IPv6 host may use any address of its /64."""
    return int(peer) if peer.version == 4 else ~(int(peer) >> 64)


class LoginThrottle:
    """No account is locked. An attempt is refused only if its address has recently failed with
    that name and has never logged in with it, and too many slowed attempts are in progress.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._counters: RecentDict[Hashable, _FailureCounter] = RecentDict(_MAX_TRACKED)
        # Pairs of address and name that have logged in. Failures cannot evict them from here.
        self._known_good: RecentDict[Hashable, None] = RecentDict(_MAX_TRACKED)
        self._pending: dict[str, _PendingLogin] = {}

    def enqueue(self, ticket: str, peer: IPAddress, name: str) -> None:
        self.release_permit(ticket, None)
        address, user = address_key(peer), hash(name)
        address_and_name = (
            self._counter((address, None), ADDRESS_OR_NAME_LIMITS),
            self._counter((None, user), ADDRESS_OR_NAME_LIMITS),
        )
        pair = self._counter((address, user), PAIR_LIMITS)
        self._pending[ticket] = login = _PendingLogin(
            address, (address, user), pair, address_and_name
        )
        if pair.queue is None:
            pair.queue = OrderedDict()
        pair.queue[ticket] = login
        self._grant_permits(pair)

    async def await_permit(self, ticket: str) -> LoginPermit:
        if (login := self._pending.get(ticket)) is None:
            return LoginPermit()
        if not login.decided.is_set():
            await login.decided.wait()
        return login.permit

    def release_permit(self, ticket: str, good: bool | None) -> None:
        login = self._pending.pop(ticket, None)
        if login is None:
            return
        pair = login.pair
        if pair.queue and pair.queue.pop(ticket, None):
            login.decided.set()
        elif not login.permit.refused:
            self._record_outcome(login, good)
        self._grant_permits(pair)
        for counter in (pair, *login.address_and_name):
            self._let_go(counter)

    def _record_outcome(self, login: _PendingLogin, good: bool | None) -> None:
        for counter in (login.pair, *login.address_and_name):
            if login.pair in login.reserved:
                counter.slowed -= 1
            else:
                counter.unslowed -= 1
            if good is False:
                counter.fail(self._now())
        if good:
            # Failures are not forgiven: a guesser may share its address with the real user.
            for counter in login.reserved:
                counter.next_slot -= counter.limits.spacing
            self._known_good.remember(login.key, None)

    def _grant_permits(self, pair: _FailureCounter) -> None:
        while pair.queue:
            ticket, login = next(iter(pair.queue.items()))
            if (permit := self._permit(login)) is None:
                return
            login.permit = permit
            del pair.queue[ticket]
            login.decided.set()
        pair.queue = None

    def _permit(self, login: _PendingLogin) -> LoginPermit | None:
        """None while the answer depends on the outcome of attempts that are in progress."""
        now, pair = self._now(), login.pair
        counters = (pair, *login.address_and_name)
        known_good = login.key in self._known_good
        over_limit = tuple(
            each
            for each in login.address_and_name
            if not known_good and each.failures(now) >= ADDRESS_OR_NAME_LIMITS.free_failures
        )
        left = (1 if over_limit else PAIR_LIMITS.free_failures) - pair.failures(now)
        if left > 0:
            if pair.unslowed >= left:
                return None
            login.reserved = over_limit
            for counter in counters:
                counter.unslowed += 1
        elif not known_good and any(each.slowed >= each.limits.max_slowed for each in counters):
            return LoginPermit(MAX_WAIT_SECONDS, refused=True)
        else:
            login.reserved = counters
            for counter in counters:
                counter.slowed += 1
        wait = max((each.reserve(now) for each in login.reserved), default=0.0)
        # A pair with a recent failure may be starting a flood, so it gets a separate lane.
        lane = (login.address, known_good, left < PAIR_LIMITS.free_failures)
        return LoginPermit(wait, SLOWED_LANE if left <= 0 else lane)

    def _counter(self, key: Hashable, limits: ThrottleLimits) -> _FailureCounter:
        counter = self._counters.get(key) or _FailureCounter(key, limits)
        counter.holders += 1
        return self._counters.remember(key, counter)

    def _let_go(self, counter: _FailureCounter) -> None:
        """One that a new counter would equal is dropped, so a good login leaves none behind."""
        counter.holders -= 1
        is_blank = not counter.holders and max(counter.clear_at, counter.next_slot) <= self._now()
        if is_blank and self._counters.get(counter.key) is counter:
            del self._counters[counter.key]
