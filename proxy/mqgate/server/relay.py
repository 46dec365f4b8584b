"""The one loop for all protocols: read, call the filter, write."""

import math
import time
from collections.abc import Callable
from select import EPOLLIN, EPOLLOUT

import trio

from mqgate.errors import Disconnected, ProtocolError
from mqgate.policy.quotas import RATES, Quota
from mqgate.runtime.filter import CloseReason, Filter, Task
from mqgate.runtime.memory import UNMETERED_BYTES
from mqgate.server import metering
from mqgate.server.metering import Side, StallWatch
from mqgate.server.poller import Poller
from mqgate.server.quota_buckets import QuotaBuckets
from mqgate.server.throttle import Throttle
from mqgate.transport.stream import READ_SIZE, Stream
from mqgate.wire import Chunk

GOODBYE_SECONDS = 0.5


class Relay:
    """A side is not read while the other has yet to take what was read before.

    Nor is it read while the memory budget has no room for the frame that it has begun, or while
    its user is over a quota.
    """

    def __init__(
        self, filter: Filter, client: Stream, broker: Stream, poller: Poller, buckets: QuotaBuckets
    ) -> None:
        self.filter = filter
        self._client = Side(client, filter.client_buffer)
        self._broker = Side(broker, filter.broker_buffer)
        self._poller = poller
        self._nursery: trio.Nursery
        self._outcome: str | Exception | None = None
        self._alarm = trio.CancelScope()
        self._goodbye: tuple[float, str] | None = None
        self._told_to_end = False
        self._budget = filter.session.context.memory
        self._metered = False  # something was held when the budget was last charged
        self._waiting_for_memory = False
        self._stall_watch = StallWatch(filter, self._client)
        self._check_stall_at = math.inf
        self._buckets = buckets
        self._quota: Quota | None = None  # that `_throttle` was made for
        self._throttle: Throttle | None = None  # None while the user has no limit on a rate
        self._is_ending = False

    async def run(self) -> str:
        """Returns why the filter closed the connection, or raises what ended it."""
        try:
            async with trio.open_nursery() as self._nursery:
                self.follow_quota()
                self.call(self.filter.resume)  # also sends what the handshake left in the filter
                await self._run_timers()
            if isinstance(self._outcome, Exception):
                raise self._outcome
            return self._outcome or ""
        finally:
            self._stop("")
            if self._throttle:
                self._throttle.close()
                self._throttle = None
            self._outcome = ""  # an exception's frames may hold a large read, and this relay

    def call(self, method: Callable[..., None], *arguments: object) -> None:
        """Call the filter and act on its output. Whatever goes wrong ends only this relay."""
        if self._outcome is not None:
            return
        try:
            try:
                method(*arguments)
            finally:
                self._send()
            if self.filter.changed:
                self._apply_changes()
            else:
                self._meter()
        except Exception as error:
            self._stop(error)

    def end(self, reason: CloseReason, detail: str) -> None:
        if not self._told_to_end:
            self._told_to_end = True
            self._hang_up_soon(detail)
            self.call(self.filter.end, reason, detail)

    def drain(self) -> None:
        self._lift_quota()
        self.call(self.filter.start_drain)

    def stop_after(self, seconds: float, reason: str) -> None:
        async def stop() -> None:
            await trio.sleep(seconds)
            self._stop(reason)

        if self._outcome is None:
            self._nursery.start_soon(stop)

    def follow_quota(self) -> None:
        """Take up the session's quota, which a reload or a new login may have changed."""
        before, quota = self._quota, self.filter.session.quota
        if quota == before or self._is_ending or self._outcome is not None:
            return
        self._quota = quota
        if self._throttle:
            self._throttle.close()
        elif quota.keys().isdisjoint(RATES):
            return
        self._throttle = None
        self._client.events = self._broker.events = -1  # so that the poller's callback is replaced
        if not quota.keys().isdisjoint(RATES):
            self._throttle = Throttle(self.filter, self._client, self._broker, self._buckets)
            self.call(self._throttle.start, before is None)
        self._follow_pauses()

    def _lift_quota(self) -> None:
        self._is_ending = True
        if self._throttle:
            self._throttle.lift()
            self._follow_pauses()

    def _follow_pauses(self) -> None:
        self._watch()
        self._set_alarm()

    def _ready_with_quota(self, descriptor: int) -> None:
        """Takes the place of `_ready`, so that a user with no quota pays nothing for it."""
        client, throttle = self._client, self._throttle
        side = client if descriptor == client.descriptor else self._broker
        self._ready(descriptor, side.max_read)
        if throttle and (
            client.stream.received >= throttle.next_in
            or client.stream.sent >= throttle.next_out
            or self.filter.session.messages_in >= throttle.next_messages
        ):
            self.call(throttle.charge)
            if client.paused_until or self._broker.paused_until:
                self._follow_pauses()

    def _ready(self, descriptor: int, max_read: int = 0) -> None:
        """Read one side. Every message comes this way, so `call` and `_send` are inlined here."""
        filter, side = self.filter, self._client
        if is_client := descriptor == side.descriptor:
            most = filter.max_read
        else:
            side, most = self._broker, READ_SIZE
        stream, buffer = side.stream, side.buffer
        try:
            if side.events != EPOLLIN:
                self._send_backlog(side)
                if not side.events & EPOLLIN:
                    return
            if self._budget.is_tight:
                most = min(most, metering.affordable_read(filter, side))
            queued = stream.queued
            try:
                if max_read:
                    data = self._receive_part(stream, min(most, max_read))
                else:
                    data = stream.receive_now(most)
                if is_client and data:
                    filter.from_client(data)
                elif data:
                    filter.from_broker(data)
            finally:
                if filter.to_broker:
                    self._push(self._broker.stream, filter.to_broker)
                if filter.to_client:
                    self._push(self._client.stream, filter.to_client)
            if filter.changed:
                self._apply_changes()
            elif self._metered or buffer.needed > UNMETERED_BYTES:
                self._meter()
            elif is_client and (buffer.needed or buffer.remaining or buffer.frame_open):
                self._watch_for_stall()
            if stream.queued != queued:
                self._count_echo(side, queued)
            if stream.is_behind:
                self._watch()
        except Exception as error:
            self._stop(error)

    def _receive_part(self, stream: Stream, most: int) -> bytes:
        data = stream.receive_at_most(most)
        if stream.has_unread:
            self._watch()
        return data

    def _call_for_client(self, method: Callable[..., None], *arguments: object) -> None:
        queued = self._client.stream.queued
        self.call(method, *arguments)
        self._count_echo(self._client, queued)

    def _count_echo(self, side: Side, queued_before: int) -> None:
        """After a call for `side`, whatever now waits for that side is the filter's own answer."""
        if side.stream.backlog:
            side.echoed += side.stream.queued - queued_before
            self._watch()

    def _send_backlog(self, side: Side) -> None:
        try:
            side.stream.send_backlog()
        except Disconnected as error:
            self._hang_up_soon(str(error))
        if not side.stream.backlog:
            side.echoed = 0
            self._meter()
            self._watch()

    def _send(self) -> None:
        if chunks := self.filter.to_broker:
            self._push(self._broker.stream, chunks)
        if chunks := self.filter.to_client:
            self._push(self._client.stream, chunks)

    def _push(self, stream: Stream, chunks: list[Chunk]) -> None:
        try:
            if not stream.push(chunks):
                self._metered = True
                self._watch()
        except Disconnected as error:
            # Do not stop at once: what that side sent before it left is still to be read.
            self._hang_up_soon(str(error))
            self._watch()
        chunks.clear()

    def _watch(self) -> None:
        """Tell the poller what each side now waits for."""
        if self._outcome is not None:
            return
        filter, client, broker = self.filter, self._client, self._broker
        filter.client_held = self._watch_side(client, broker, filter.client_paused)
        filter.broker_held = self._watch_side(broker, client, filter.broker_paused)
        if filter.client_held:
            self._stall_watch.restart()

    def _watch_side(self, side: Side, other: Side, paused: bool) -> bool:
        """Returns whether the side is held, so not read."""
        stream = side.stream
        held = paused or side.starved or bool(side.paused_until or other.stream.backlog)
        held = held or metering.ignores_answers(self.filter, side)
        # Bytes that a handshake has put back do not make the socket readable. Watching for it to
        # be writable gets `_ready` called all the same.
        writing = stream.backlog or (stream.has_unread and not held)
        events = (0 if held else EPOLLIN) | (EPOLLOUT if writing else 0)
        if events != side.events:
            side.events = events
            if events:
                ready = self._ready_with_quota if self._throttle else self._ready
                self._poller.watch(side.descriptor, events, ready)
            else:  # epoll would go on reporting a hang-up
                self._poller.forget(side.descriptor)
        return held

    def _apply_changes(self) -> None:
        filter = self.filter
        filter.changed = False
        if filter.closing is not None:
            return self._stop(filter.closing)
        while filter.tasks:
            self._nursery.start_soon(self._run_task, filter.tasks.pop(0))
            self._poller.end_turn()
        self._meter()
        self._watch()
        return self._set_alarm()

    def _meter(self) -> None:
        """Bring the memory budget up to date, and start the watches that what is held needs."""
        if self._outcome is not None:
            return
        memory = self.filter.session.memory
        if metering.charge(self.filter, self._client, self._broker):
            self._watch()
        starved = self._client.starved or self._broker.starved
        self._metered = starved or memory.held > UNMETERED_BYTES
        if memory.refused and not self._waiting_for_memory:
            self._waiting_for_memory = True
            self._nursery.start_soon(self._wait_for_memory)
            self._poller.end_turn()
        self._watch_for_stall()

    def _watch_for_stall(self) -> None:
        if self._check_stall_at == math.inf and self._stall_watch.is_needed:
            self._check_stall_at = self.filter.session.now() + self._stall_watch.interval
            self._set_alarm()

    async def _wait_for_memory(self) -> None:
        memory = self.filter.session.memory
        self.filter.session.log_throttled("limits.memory")
        try:
            while memory.refused and self._outcome is None:
                await memory.wait()
                self.call(self.filter.retry_reservations)
                memory.end_retry()
        except Disconnected as error:  # the supervisor has gone
            self._stop(error)
        self._waiting_for_memory = False

    async def _check_stall(self) -> None:
        watch, session = self._stall_watch, self.filter.session
        self._check_stall_at = session.now() + watch.interval if watch.is_needed else math.inf
        if watch.has_stalled():
            seconds = self._budget.MAX_STALL_SECONDS
            self._stop(ProtocolError(f"the client left a frame unfinished for {seconds:g} s"))
        elif watch.is_slow_with_reserve() and await self._budget.reserve.reserve_is_contended(
            session.id
        ):
            self._stop(ProtocolError("the client was too slow with a large frame: limits.memory"))
        elif self._throttle and session.memory.has_reserve:
            is_contended = await self._budget.reserve.reserve_is_contended(session.id)
            if is_contended and self._throttle:
                self._throttle.hurry()
                self._watch()

    def _hang_up_soon(self, reason: str) -> None:
        self._goodbye = self._goodbye or (self.filter.session.now() + GOODBYE_SECONDS, reason)
        self._lift_quota()
        self._set_alarm()

    def _stop(self, outcome: str | Exception) -> None:
        if self._outcome is None:
            hung_up = isinstance(outcome, Disconnected)
            self._outcome = self._goodbye[1] if self._goodbye and hung_up else outcome
            for side in (self._client, self._broker):
                side.events = 0
                self._poller.forget(side.descriptor)
            self._nursery.cancel_scope.cancel()
            self._poller.end_turn()

    async def _run_task(self, task: Task) -> None:
        try:
            result = await task.work()
        except Exception as error:
            if task.failure is None:
                return self._stop(error)
            self._call_for_client(task.failure, error)
        else:
            self.follow_quota()
            self._call_for_client(task.answer, result)
        return self._set_alarm()  # a new login may expire at another time

    def _expires_in(self) -> float:
        login = self.filter.session.login
        if self._goodbye or login is None or login.expires is None:
            return math.inf
        return login.expires - time.time()

    def _set_alarm(self) -> None:
        goodbye_at = self._goodbye[0] if self._goodbye else math.inf
        throttle_at = self._throttle.wake_at if self._throttle else math.inf
        due = min(self.filter.wake_at, goodbye_at, self._check_stall_at, throttle_at)
        wait = min(due - self.filter.session.now(), self._expires_in())
        self._alarm.deadline = trio.current_time() + wait
        if wait <= 0:
            self._poller.end_turn()

    async def _run_timers(self) -> None:
        filter, session = self.filter, self.filter.session
        while True:
            with trio.CancelScope() as self._alarm:
                self._set_alarm()
                await trio.sleep_forever()
            if self._goodbye and self._goodbye[0] <= session.now():
                self._stop(self._goodbye[1])
            elif self._expires_in() <= 0:
                session.log("revoked", reason="the login has expired")
                self.end(CloseReason.REVOKED, "the login has expired")
            elif self._check_stall_at <= session.now():
                await self._check_stall()
            elif self._throttle and self._throttle.wake_at <= session.now():
                self.call(self._throttle.wake)
                self._watch()
            elif filter.wake_at <= session.now():
                self._call_for_client(filter.wake)
