"""A logged-in client's requests, in order.

Produce and Fetch requests for names that are already allowed pass without being decoded, many at
a time. Any other request waits for the answers before it, and then has the connection to itself.
"""

import contextlib
from collections.abc import Coroutine
from typing import Any

from mqgate.brokers.kafka.protocol import apis, control, fast_path
from mqgate.brokers.kafka.protocol.broker_stream import BrokerStream
from mqgate.brokers.kafka.protocol.buffers import Inbox
from mqgate.brokers.kafka.protocol.call import Allowed, Call, PendingFetch, Stop, Unanswered
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.session import Session
from mqgate.wire import Chunk
from mqgate.wire.kafka.framing import INT32, REQUEST_START, check_size
from mqgate.wire.kafka.messages import Header

MAX_CONTROL_REQUEST_BYTES = 8 << 20  # of every API but Produce
_MAX_WAITING = 1024  # Produce requests at the broker
_MAX_WAITING_BEFORE_FETCH = 8  # fewer, since a Fetch is kept until it is answered
_LAST_PRODUCE = apis.APIS[apis.PRODUCE].highest
_start = REQUEST_START.unpack_from


class KafkaFilter(Filter):
    def __init__(self, session: Session, cluster: Cluster, sasl: Sasl, renew_in: float) -> None:
        super().__init__(session)
        self._cluster = cluster
        self._sasl = sasl
        self._renew_at = session.now() + renew_in
        self._allowed = Allowed()
        self._inbox = Inbox()
        self._needed = 4  # what the inbox must hold for the next step
        self._broker_stream = BrokerStream(self, self._proceed)
        self._task: Coroutine[Stop, Any, None] | None = None
        self._task_key = -1
        self._resting = False  # the task has given up its turn
        self._draining = False
        self._reading: list[bytes] = []

    def from_client(self, data: bytes) -> None:
        at = 0
        # A steady producer's read is whole requests, which need not go through the inbox.
        if not (self._inbox.size or self._task or self.closing) and self._unhindered():
            at = self._pass_produce(data, 0)
        if at < len(data):
            self._inbox.add(data, at)
            if self._inbox.size >= self._needed:
                self._proceed()

    def from_broker(self, data: bytes) -> None:
        self._broker_stream.feed(data)
        if self._inbox.size >= self._needed or self.client_paused:
            self._proceed()

    def wake(self) -> None:
        if self._resting:
            self._resting = False
            self._resume()
        self._proceed()

    def rules_changed(self) -> None:
        self._allowed = Allowed()
        for _, waiter in self._broker_stream.waiting:
            if isinstance(waiter, PendingFetch):
                self._broker_stream.review(waiter)
                if waiter.revoked:
                    self._reading = []

    def consuming(self) -> list[str]:
        return sorted({name.decode() for name in self._reading})

    def drain(self) -> None:
        # Kafka has no goodbye. A client sends again whatever a closed connection left unanswered.
        self._draining = True
        self._proceed()

    def _proceed(self) -> None:
        """Take up requests until one has to wait."""
        inbox = self._inbox
        self.time_slice.begin()
        while inbox.size >= self._needed and not self._task and not self.closing:
            if not self._next():
                break
            if inbox.size >= self._needed and self.time_slice.is_over():
                self.wake_in(0)
                break
        backed_up = inbox.size >= self._needed
        if self._draining and not (backed_up or self._task or self._broker_stream.waiting):
            self.close(CloseReason.SHUTDOWN.value)
        # A producer with acks=0 may hang up at once, which must not be seen before its records go.
        writing = self._task is not None and self._task_key == apis.PRODUCE
        if self.client_paused != (backed_up or writing or self._draining):
            self.pause_client(not self.client_paused)

    def _unhindered(self) -> bool:
        """Whether neither side is due or busy logging in again."""
        return self.session.now() < self._renew_at and not self._sasl.under_way

    def _next(self) -> bool:
        """Deal with what is at the front of the inbox. False if it must wait for the broker."""
        inbox, waiting = self._inbox, self._broker_stream.waiting
        data, at = inbox.front()
        self._needed = 4
        fast = self._unhindered()
        if fast and (end := self._pass_produce(data, at)) > at:
            inbox.drop(end - at)
            return True
        (size,) = INT32.unpack_from(data, at)
        check_size(size, self.session.limits.frame_size)
        if len(data) - at < REQUEST_START.size:
            self._needed = REQUEST_START.size
            return True
        _, key, version, correlation = _start(data, at)
        too_new = key == apis.API_VERSIONS and version > apis.APIS[key].highest
        api = apis.find(key, 0 if too_new else version)
        if key != apis.PRODUCE:
            check_size(size, MAX_CONTROL_REQUEST_BYTES)
        if self._sasl.under_way and key != apis.SASL_AUTHENTICATE:
            raise ProtocolError(f"{api.name} came in the middle of a login")
        if len(data) - at < 4 + size:
            self._needed = 4 + size
            return True
        if fast and key == apis.FETCH and len(waiting) < _MAX_WAITING_BEFORE_FETCH:
            with contextlib.suppress(*fast_path.OVERRUN):
                if walked := fast_path.fetch(data[at : at + 4 + size], self._allowed.reads):
                    inbox.drop(4 + size)
                    self._poll(correlation, PendingFetch(*walked))
                    return True
        if waiting:
            return False
        frame = inbox.take(4 + size)
        if too_new:
            self.to_client.append(apis.too_new(correlation))
        else:
            self._task, self._task_key = self._serve(api, frame), key
            self._step()
        return True

    def _pass_produce(self, data: bytes, start: int) -> int:
        """Forward the run of Produce requests that the walk accepts, and return its end."""
        waiting, allowed = self._broker_stream.waiting, self._allowed
        at, last, largest = start, len(data), self.session.limits.frame_size
        try:
            while at < last and len(waiting) < _MAX_WAITING:
                size, key, version, correlation = _start(data, at)
                if key != apis.PRODUCE or size > largest or not 0 <= version <= _LAST_PRODUCE:
                    break
                end = at + 4 + size
                if end > last:
                    self._needed = 4 + size
                    break
                acks = fast_path.produce(data, at, end, allowed.writes, allowed.transactions)
                if acks is None:
                    break
                if acks:
                    waiting.append((correlation, version))
                at = end
        except fast_path.OVERRUN:
            pass
        if at > start:
            self.to_broker.append(data if at - start == last else memoryview(data)[start:at])
        return at

    def _poll(self, correlation: int, poll: PendingFetch) -> None:
        self.to_broker.append(poll.frame)
        self._broker_stream.waiting.append((correlation, poll))
        self._reading = poll.topics

    async def _serve(self, api: apis.Api, frame: Chunk) -> None:
        session, header = self.session, Header.of(api.name, frame)
        call = Call(self, self._cluster, self._sasl, self._allowed, header)
        request = await call.read(header.read_request, frame)
        if session.now() >= self._renew_at:
            self._renew_at = session.now() + await control.log_in(call, session.listener)
        outcome = await api.handle(call, request)
        if isinstance(outcome, PendingFetch):
            self._poll(header.correlation, outcome)
            if call.allowed is not self._allowed:  # the rules changed while it was being checked
                self._broker_stream.review(outcome)
        elif isinstance(outcome, Unanswered):
            self.to_broker.append(outcome.frame)
        else:
            self.to_client.append(await call.compute(header.write_response, outcome))
        if call.hang_up:
            self.close(call.hang_up)
        elif api.name == "SaslAuthenticate":
            self.rules_changed()  # a new token can bring other groups

    def _step(self, result: object = None) -> None:
        """Run the task to its next stop."""
        if self._task is None or self.closing:
            return
        try:
            stop = self._task.send(result)
        except StopIteration:
            self._task = None
            return
        if stop is None:
            self._resting = True
            self.wake_in(0)
        elif isinstance(stop, bytes):
            self.to_broker.append(stop)
            self._broker_stream.waiting.append((_start(stop)[3], self._resume))
        else:
            self.start_task(stop, self._answered)

    def _resume(self, result: object = None) -> None:
        self.time_slice.begin()
        self._step(result)

    def _answered(self, result: object) -> None:
        self._resume(result)
        self._proceed()
