"""The one loop for all protocols: read, call the filter, write."""

import math
import time
from collections.abc import Callable
from select import EPOLLIN, EPOLLOUT

import trio

from mqgate.errors import Disconnected
from mqgate.runtime.filter import Chunk, CloseReason, Filter, Task
from mqgate.server.poller import Poller
from mqgate.transport.stream import READ_SIZE, Stream

GOODBYE_SECONDS = 0.5


class _Side:
    __slots__ = ("descriptor", "echoed", "events", "link")

    def __init__(self, link: Stream) -> None:
        self.link = link
        self.descriptor = link.fileno()
        self.events = 0  # that the poller watches for
        # What the filter has answered to this side itself, since that side last kept up.
        self.echoed = 0


class Relay:
    """A side is not read while the other has yet to take what was read before."""

    def __init__(self, filter: Filter, client: Stream, broker: Stream, poller: Poller) -> None:
        self.filter = filter
        self._client = _Side(client)
        self._broker = _Side(broker)
        self._poller = poller
        self._nursery: trio.Nursery
        self._outcome: str | Exception | None = None
        self._alarm = trio.CancelScope()
        self._goodbye: tuple[float, str] | None = None
        self._told_to_end = False

    async def run(self) -> str:
        """Returns why the filter closed the connection, or raises what ended it."""
        try:
            async with trio.open_nursery() as self._nursery:
                self.call(self._watch)  # which also acts on what the handshake left in the filter
                await self._keep_time()
            if isinstance(self._outcome, Exception):
                raise self._outcome
            return self._outcome or ""
        finally:
            self._stop("")
            self._outcome = ""  # an exception's frames may hold a large read, and this relay

    def release(self) -> None:
        """Free what the filter holds. It is in cycles, which the collector is slow to find."""
        vars(self.filter).clear()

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
                self._obey()
        except Exception as error:
            self._stop(error)

    def end(self, ending: CloseReason, reason: str) -> None:
        if not self._told_to_end:
            self._told_to_end = True
            self._leave_soon(reason)
            self.call(self.filter.end, ending, reason)

    def _ready(self, descriptor: int) -> None:
        """Every message comes this way, so it spells out `call`."""
        filter, side = self.filter, self._client
        if descriptor == side.descriptor:
            feed, most = filter.from_client, filter.max_read
        else:
            side, feed, most = self._broker, filter.from_broker, READ_SIZE
        link = side.link
        try:
            if side.events != EPOLLIN:
                self._catch_up(side)
                if not side.events & EPOLLIN:
                    return
            queued = link.queued
            try:
                if data := link.receive_now(most):
                    feed(data)
            finally:
                self._send()
            if filter.changed:
                self._obey()
            if link.queued != queued:
                self._count_echo(side, queued)
        except Exception as error:
            self._stop(error)

    def _call_for_client(self, method: Callable[..., None], *arguments: object) -> None:
        queued = self._client.link.queued
        self.call(method, *arguments)
        self._count_echo(self._client, queued)

    def _count_echo(self, side: _Side, queued_before: int) -> None:
        """After a call for `side`, whatever now waits for that side is the filter's own answer."""
        if side.link.backlog:
            side.echoed += side.link.queued - queued_before
            self._watch()

    def _catch_up(self, side: _Side) -> None:
        try:
            side.link.send_backlog()
        except Disconnected as error:
            self._leave_soon(str(error))
        if not side.link.backlog:
            side.echoed = 0
            self._watch()

    def _send(self) -> None:
        if chunks := self.filter.to_broker:
            self._push(self._broker.link, chunks)
        if chunks := self.filter.to_client:
            self._push(self._client.link, chunks)

    def _push(self, link: Stream, chunks: list[Chunk]) -> None:
        try:
            if not link.push(chunks):
                self._watch()
        except Disconnected as error:
            # Not at once: what that side sent before it went is still to be read.
            self._leave_soon(str(error))
            self._watch()
        chunks.clear()

    def _watch(self) -> None:
        """Tell the poller what each side now waits for."""
        if self._outcome is not None:
            return
        filter, client, broker = self.filter, self._client, self._broker
        filter.client_held = self._watch_side(client, broker, filter.client_paused)
        filter.broker_held = self._watch_side(broker, client, filter.broker_paused)

    def _watch_side(self, side: _Side, other: _Side, paused: bool) -> bool:
        """Returns whether the side is held, so not read."""
        link = side.link
        held = paused or bool(other.link.backlog) or side.echoed > READ_SIZE
        # What a handshake has put back makes no socket readable, but the socket is writable.
        writing = link.backlog or (link.has_unread and not held)
        events = (0 if held else EPOLLIN) | (EPOLLOUT if writing else 0)
        if events != side.events:
            side.events = events
            if events:
                self._poller.watch(side.descriptor, events, self._ready)
            else:  # epoll would go on reporting a hang-up
                self._poller.forget(side.descriptor)
        return held

    def _obey(self) -> None:
        filter = self.filter
        filter.changed = False
        if filter.closing is not None:
            return self._stop(filter.closing)
        while filter.tasks:
            self._nursery.start_soon(self._answer, filter.tasks.pop(0))
            self._poller.end_turn()
        self._watch()
        return self._set_alarm()

    def _leave_soon(self, reason: str) -> None:
        self._goodbye = self._goodbye or (self.filter.session.now() + GOODBYE_SECONDS, reason)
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

    async def _answer(self, question: Task) -> None:
        try:
            result = await question.work()
        except Exception as error:
            if question.failure is None:
                return self._stop(error)
            self._call_for_client(question.failure, error)
        else:
            self._call_for_client(question.answer, result)
        return self._set_alarm()  # a new login may expire at another time

    def _expires_in(self) -> float:
        login = self.filter.session.login
        if self._goodbye or login is None or login.expires is None:
            return math.inf
        return login.expires - time.time()

    def _set_alarm(self) -> None:
        due = min(self.filter.wake_at, self._goodbye[0] if self._goodbye else math.inf)
        wait = min(due - self.filter.session.now(), self._expires_in())
        self._alarm.deadline = trio.current_time() + wait
        if wait <= 0:
            self._poller.end_turn()

    async def _keep_time(self) -> None:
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
            elif filter.wake_at <= session.now():
                filter.wake_at = math.inf
                self._call_for_client(filter.wake)
