"""The one loop for all protocols: read, call the filter, write."""

import contextlib
import math
import time
from collections.abc import Callable

import trio

from mqgate.protocols.errors import Disconnected
from mqgate.protocols.filter import Chunk, Ending, Filter, Question
from mqgate.protocols.link import READ_SIZE, Link

GOODBYE_SECONDS = 0.5


class Relay:
    """A side is not read while the other has yet to take what was read before."""

    def __init__(self, filter: Filter, client: Link, broker: Link) -> None:
        self.filter = filter
        self._client = client
        self._broker = broker
        self._nursery: trio.Nursery
        self._outcome: str | Exception | None = None
        self._flushing: list[Link] = []
        self._held = trio.lowlevel.ParkingLot()
        self._alarm = trio.CancelScope()
        self._goodbye: tuple[float, str] | None = None

    async def run(self) -> str:
        """Returns why the filter closed the connection, or raises what ended it."""
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._pump, self._client, self._broker)
            self._nursery.start_soon(self._pump, self._broker, self._client)
            self.call(lambda: None)  # what the handshake left in the filter
            await self._keep_time()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome or ""

    def call(self, method: Callable[..., None], *arguments: object) -> None:
        """Call the filter and act on its output. Whatever goes wrong ends only this relay."""
        if self._outcome is not None:
            return
        filter = self.filter
        try:
            try:
                method(*arguments)
            finally:
                if filter.to_broker:
                    self._send(self._broker, filter.to_broker)
                if filter.to_client:
                    self._send(self._client, filter.to_client)
        except Exception as error:
            self._stop(error)
        else:
            if filter.changed:
                self._obey()

    def end(self, ending: Ending, reason: str) -> None:
        if self._goodbye is None:
            self._goodbye = (self.filter.session.now() + GOODBYE_SECONDS, reason)
            self._alarm.cancel()
            self.call(self.filter.end, ending, reason)

    def _send(self, link: Link, chunks: list[Chunk]) -> None:
        try:
            link.push(chunks)
        except Disconnected:
            # Its reader ends the relay, after what that side sent before it went.
            self._held.unpark_all()
            self._goodbye = self._goodbye or (
                self.filter.session.now() + GOODBYE_SECONDS,
                f"lost the {link.side}",
            )
            self._alarm.cancel()
        chunks.clear()
        if link.backlog and link not in self._flushing:
            self._flushing.append(link)
            self._nursery.start_soon(self._flush, link)

    async def _flush(self, link: Link) -> None:
        with contextlib.suppress(Disconnected):  # its reader finds out
            await link.flush()
        self._flushing.remove(link)
        self._held.unpark_all()

    def _obey(self) -> None:
        filter = self.filter
        filter.changed = False
        if filter.closing is not None:
            return self._stop(filter.closing)
        for question in filter.questions:
            self._nursery.start_soon(self._answer, question)
        filter.questions.clear()
        self._held.unpark_all()
        return self._set_alarm()

    def _stop(self, outcome: str | Exception) -> None:
        if self._outcome is None:
            hung_up = self._goodbye and isinstance(outcome, Disconnected)
            self._outcome = self._goodbye[1] if self._goodbye and hung_up else outcome
            self._nursery.cancel_scope.cancel()

    async def _pump(self, source: Link, target: Link) -> None:
        filter = self.filter
        from_client = source is self._client
        feed = filter.from_client if from_client else filter.from_broker
        # What the filter has answered to this side itself, since that side last kept up.
        echoed = 0
        try:
            while True:
                data = await source.receive()
                if filter.client_paused if from_client else filter.broker_paused:
                    await self._hold(source, None)
                queued = source.queued
                self.call(feed, data)
                del data  # an idle connection holds no buffer
                echoed = echoed + source.queued - queued if source.backlog else 0
                if echoed > READ_SIZE:
                    await self._hold(source, source)
                if target.backlog or (
                    filter.client_paused if from_client else filter.broker_paused
                ):
                    await self._hold(source, target)
        except Exception as error:
            self._stop(error)

    async def _hold(self, source: Link, slow: Link | None) -> None:
        """Wait until `slow` has caught up and the filter wants to hear from `source`."""
        filter, side = self.filter, source.side
        setattr(filter, f"{side}_held", True)
        while (slow and slow.backlog) or getattr(filter, f"{side}_paused"):
            await self._held.park()
        setattr(filter, f"{side}_held", False)

    async def _answer(self, question: Question) -> None:
        try:
            result = await question.work()
        except Exception as error:
            if question.failure is None:
                return self._stop(error)
            self.call(question.failure, error)
        else:
            self.call(question.answer, result)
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
                self.end(Ending.REVOKED, "the login has expired")
            elif filter.wake_at <= session.now():
                filter.wake_at = math.inf
                self.call(filter.wake)
