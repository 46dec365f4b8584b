"""Keeping mqgate's login on one connection to a broker from expiring.

A broker compares the login's expiry with the time at which it reads a request, and hangs up if that
is too late. It reads one request at a time, so a renewal waits in the socket behind all that was
sent before it. Requests with acks=0 get no response to hold their sender back: sockets take
thousands of them, and nobody sends them again.

So they go in windows. After each, a request of mqgate's own waits for the broker to catch up. A
window doubles while that is quick, up to what even a slow broker reads between the time to renew
and the expiry. It falls back to one request when the broker is slow, as under one of its quotas.
"""

import math

from mqgate.brokers.kafka.protocol import control
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.filter import Filter

# As long as clients wait for an answer, since a broker that enforces a quota delays this one too.
MAX_RENEWAL_SECONDS = 30.0
# Early enough that requests queued behind a long poll are still served under the old login.
_RENEW_AFTER = 0.6  # of the login's lifetime
_MIN_RENEWAL_SECONDS = 1.1  # a broker takes at most one renewal a second
# Windows are measured in the seconds that a slow broker needs for them.
_SECONDS_PER_REQUEST = 1 / 16
_SECONDS_PER_BYTE = 1 / (32 * 1024)
_QUICK = 1 / 8  # of the spare time
_MIN_SPARE_SECONDS_TO_STREAM = 60.0


class Renewal:
    """From `due_at` on, the filter forwards nothing until a job has run `catch_up`."""

    __slots__ = (
        "_filter",
        "_is_renewing",
        "_renew_at",
        "_sent",
        "_spare",
        "_window",
        "due_at",
        "expires",
    )

    def __init__(self, filter: Filter, lifetime: float) -> None:
        """`lifetime` is the seconds for which the login holds."""
        self._filter = filter
        self._is_renewing = False
        self._window = self._sent = 0.0
        self._note_login(lifetime)

    def _note_login(self, lifetime: float) -> None:
        renew_in = max(_MIN_RENEWAL_SECONDS, _RENEW_AFTER * lifetime)
        self.expires = lifetime < math.inf
        self.due_at = self._renew_at = self._filter.session.now() + renew_in
        # The least time that the broker has for a request which is sent before the renewal.
        self._spare = lifetime - renew_in if self.expires else math.inf

    @property
    def allows_streaming(self) -> bool:
        """Whether the login outlasts a request that is forwarded at the pace of its client."""
        return self._spare >= _MIN_SPARE_SECONDS_TO_STREAM

    def count_unanswered(self, size: int) -> bool:
        """Call for each request with acks=0 that is forwarded. Returns whether more may follow."""
        self._sent += _SECONDS_PER_REQUEST + size * _SECONDS_PER_BYTE
        if self.expires and self._sent >= self._window:
            self.due_at = -math.inf
            return False
        return True

    async def catch_up(self, call: Call) -> Outcome:
        """Wait until the broker has read all that it was sent. Renew the login if it is time."""
        session = self._filter.session
        began = session.now()
        if began < self._renew_at:
            await call.ask("ApiVersions", 0)
            self.due_at = self._renew_at
        else:
            self._is_renewing = True
            self._filter.after(MAX_RENEWAL_SECONDS, self._check_progress)
            self._note_login(await control.log_in(call, session.account))
            self._is_renewing = False
        was_quick = session.now() - began < _QUICK * self._spare
        self._window = min(max(self._window, 2 * self._sent), self._spare) if was_quick else 0.0
        self._sent = 0.0
        return Unanswered([])

    def _check_progress(self) -> None:
        if self._is_renewing and self._filter.broker_held:  # its answer waits behind a slow client
            self._filter.after(MAX_RENEWAL_SECONDS, self._check_progress)
        elif self._is_renewing:
            raise BrokerUnavailable("the broker did not renew the service account's login in time")
