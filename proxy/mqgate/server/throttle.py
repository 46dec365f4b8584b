"""Slows one connection to its user's quota, by leaving a side unread for a while.

What has been read is always forwarded, and is charged afterwards. A connection that leaves a
bucket in debt waits until the debt of that moment is paid, so connections take turns. Reads get
smaller as credit runs out, which keeps each wait short.
"""

import math

from mqgate.policy.quotas import BYTES_IN, BYTES_OUT, MESSAGES_IN, RATES
from mqgate.runtime.filter import Filter
from mqgate.server.metering import Side
from mqgate.server.quota_buckets import QuotaBuckets
from mqgate.transport.stream import READ_SIZE

_ROUND_SECONDS = 0.05  # with no credit left, one read of each busy connection takes this in all
_MIN_PAUSE_SECONDS = 0.01  # a smaller debt is carried over
_MIN_READ = 64
_SMALL_MESSAGE_BYTES = 64  # assumed until a connection has sent one
_CHARGES_PER_CREDIT = 4  # a connection is charged when it has used this part of its share


class Throttle:
    """The relay calls `charge` when a count reaches its `next_…`, and `wake` at `wake_at`.

    After either, it must look at `Side.paused_until` again.
    """

    def __init__(self, filter: Filter, client: Side, broker: Side, buckets: QuotaBuckets) -> None:
        self.next_in = self.next_out = self.next_messages = math.inf
        self.hurries = False  # no pause begins while the connection has the memory reserve
        self._filter = filter
        self._session = session = filter.session
        self._client = client
        self._broker = broker
        self._buckets = buckets
        self._limits = {key: session.quota[key] for key in RATES if key in session.quota}
        self._draws = {key: buckets.join(it, session.now()) for key, it in self._limits.items()}
        self._charged = dict.fromkeys(RATES, 0)
        self._is_busy = False
        self._is_lifted = False
        self._keep_alive_at = 0.0
        self._message_bytes = _SMALL_MESSAGE_BYTES  # the size of its latest messages
        self._bytes_since_message = 0

    def start(self, is_new_connection: bool) -> None:
        """Wait off an earlier debt first. Otherwise a client could escape it by reconnecting."""
        if not is_new_connection:
            self._charged = self._totals()
        self._record()
        self._pause_for([key for key in self._draws if key != BYTES_OUT])
        self._set_marks()

    def close(self) -> None:
        self._record()
        self._set_busy(False)
        for bucket in self._draws.values():
            self._buckets.leave(bucket)
        self.lift()

    def lift(self) -> None:
        """The connection is ending, so let what is on its way through. It is still charged."""
        self._is_lifted = True
        self._client.max_read = self._broker.max_read = 0
        self._resume(math.inf)

    def hurry(self) -> None:
        """Another user waits for the memory reserve, so finish the frame now and pay later."""
        self.hurries = True
        self._resume(math.inf)

    def charge(self) -> None:
        self._set_busy(True)
        self._pause_for(self._record())
        self._set_marks()

    @property
    def wake_at(self) -> float:
        ends = [side.paused_until for side in (self._client, self._broker) if side.paused_until]
        return min(*ends, self._keep_alive_at) if ends else math.inf

    def wake(self) -> None:
        now, filter = self._session.now(), self._filter
        if self._keep_alive_at <= now:
            self._keep_alive_at = now + filter.keep_alive_seconds
            self._keep_alive(self._client, self._broker)
            self._keep_alive(self._broker, self._client)
        self._resume(now)

    def _keep_alive(self, side: Side, other: Side) -> None:
        """`side` is not being read, so `other` must hear from mqgate that it is alive."""
        if not side.paused_until or other.stream.backlog:
            return
        filter, buffer = self._filter, side.buffer
        if side.stream.has_ended():
            side.paused_until = 0.0  # the relay's next read ends the connection
        elif not buffer.is_forwarding:
            filter.keep_alive(buffer)
        elif not (buffer.blocked or buffer.deferred or side.starved):
            # No heartbeat fits inside a frame, but any byte counts as a sign of life.
            feed = filter.from_client if side is self._client else filter.from_broker
            if data := side.stream.receive_at_most(1):
                feed(data)

    def _resume(self, now: float) -> None:
        for side in (self._client, self._broker):
            if side.paused_until <= now:
                side.paused_until = 0.0

    def _totals(self) -> dict[str, int]:
        stream, messages = self._client.stream, self._session.messages_in
        return {BYTES_IN: stream.consumed, BYTES_OUT: stream.sent, MESSAGES_IN: messages}

    def _record(self) -> list[str]:
        """Take what has been used out of the buckets. Returns the keys of which some was used."""
        totals, now = self._totals(), self._session.now()
        used = {key: total - self._charged[key] for key, total in totals.items()}
        self._charged = totals
        self._bytes_since_message += used[BYTES_IN]
        if used[MESSAGES_IN]:
            self._message_bytes = self._bytes_since_message // used[MESSAGES_IN] + 1
            self._bytes_since_message = 0
        for key, bucket in self._draws.items():
            self._buckets.take(bucket, used[key], now)
        return [key for key in self._draws if used[key]]

    def _pause_for(self, keys: list[str]) -> None:
        session = self._session
        self.hurries = self.hurries and session.memory.has_reserve
        if self._is_lifted or self.hurries:
            return
        debts = [(-self._draws[key].level / self._draws[key].rate, key) for key in keys]
        for seconds, key in sorted(debts, reverse=True):
            side = self._broker if key == BYTES_OUT else self._client
            # A pause is never extended, or the user's other connections could starve this one.
            if seconds >= _MIN_PAUSE_SECONDS and not side.paused_until:
                side.paused_until = session.now() + seconds
                session.throttled_seconds += seconds
                session.log_throttled(key, quota=str(self._limits[key].origin))
                self._filter.throttle(seconds)

    def _set_busy(self, is_busy: bool) -> None:
        if is_busy != self._is_busy:
            self._is_busy = is_busy
            for bucket in self._draws.values():
                bucket.busy += 1 if is_busy else -1
            (self._buckets.call_at_sweep if is_busy else self._buckets.cancel_call)(self._rest)

    def _rest(self) -> None:
        """Charge what is left over, in case the connection now falls idle."""
        self._record()
        self._set_busy(False)
        self._set_marks()

    def _set_marks(self) -> None:
        """Set how much each side may read at once, and how much may pass until the next charge."""
        reads, steps = dict.fromkeys(RATES, math.inf), dict.fromkeys(RATES, math.inf)
        for key, bucket in self._draws.items():
            # Idle connections may all wake at once, and each is charged for its first read.
            sharers = bucket.busy if self._is_busy else bucket.members
            reads[key] = max(bucket.level, bucket.rate * _ROUND_SECONDS) / sharers
            credit = bucket.level if self._is_busy else 0
            steps[key] = max(1, credit / sharers / _CHARGES_PER_CREDIT)
        message_bytes = max(self._message_bytes, self._bytes_since_message)
        read_in = min(reads[BYTES_IN], max(1, reads[MESSAGES_IN]) * message_bytes)
        if not self._is_lifted:
            self._client.max_read = _read_limit(read_in)
            self._broker.max_read = _read_limit(reads[BYTES_OUT])
        stream = self._client.stream
        # A limit that rests on the size of messages must grow while a long one is being read.
        self.next_in = stream.consumed + min(steps[BYTES_IN], self._client.max_read or math.inf)
        self.next_out = stream.sent + steps[BYTES_OUT]
        self.next_messages = self._session.messages_in + steps[MESSAGES_IN]


def _read_limit(size: float) -> int:
    return 0 if size >= READ_SIZE else max(_MIN_READ, int(size))
