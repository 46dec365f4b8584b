"""A logged-in client's requests, in order. Each takes one of three ways:

- Produce and Fetch requests for names that are already allowed take the fast path. They pass
  without being decoded, many at a time.
- Any other large Produce request is read by `LargeProduce`: as it arrives, if it is longer than
  one read from the socket.
- The rest wait for the answers before them, and are then decoded and served by a job, one at a
  time.
"""

import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial

from mqgate.brokers.kafka.protocol import apis, share_session
from mqgate.brokers.kafka.protocol.broker_stream import BrokerStream
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.brokers.kafka.protocol.checks import fetch, share_records
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.connection import (
    MAX_CONTROL_REQUEST_BYTES,
    MAX_SMALL_MESSAGE_BYTES,
    ConnectionState,
    PendingFetch,
)
from mqgate.brokers.kafka.protocol.known_produce import MAX_PENDING, KnownProduce
from mqgate.brokers.kafka.protocol.large_produce import LargeProduce
from mqgate.brokers.kafka.protocol.renewal import Renewal
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.errors import ProtocolError
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.jobs import Steps, checkpoint
from mqgate.runtime.memory import UNMETERED_BYTES
from mqgate.runtime.session import Session
from mqgate.transport.stream import READ_SIZE
from mqgate.wire import Chunk
from mqgate.wire.kafka.framing import INT32, REQUEST_START, SIZE_BYTES, check_size
from mqgate.wire.kafka.messages import Header

_MAX_PENDING_BEFORE_FETCH = 8  # few, since a Fetch is kept until it is answered
_MAX_UNMETERED_FETCH_BYTES = UNMETERED_BYTES // _MAX_PENDING_BEFORE_FETCH
# Up to here, gathering a request for the fast path takes less time than reading it in steps.
MAX_GATHERED_PRODUCE_BYTES = READ_SIZE
_read_request_start = REQUEST_START.unpack_from


class KafkaFilter(Filter):
    def __init__(
        self,
        session: Session,
        cluster: Cluster,
        sasl: Sasl,
        versions: BrokerVersions,
        lifetime: float,
    ) -> None:
        """`lifetime` is the seconds for which mqgate's login at the broker holds."""
        super().__init__(session)
        self._state = ConnectionState(self, cluster, sasl, versions)
        self._broker_stream = BrokerStream(self._state, self._resume_client)
        self._renewal = Renewal(self, lifetime)
        self._known_produce = KnownProduce(self._state, self._renewal)
        self._newest_fetch = min(apis.APIS[apis.FETCH].highest, versions.newest(apis.FETCH))
        self._large_produce: tuple[LargeProduce, Iterator[None]] | None = None
        self._serving = False  # a job has the connection to itself
        self._client_waits = False  # its next bytes wait for a job, the broker or memory
        self._draining = False
        self._fetched_topics: Collection[bytes] = []

    def from_client(self, data: bytes) -> None:
        """A steady client's requests go around the buffer, but for those that a read has cut."""
        buffer, at = self.client_buffer, 0
        if buffer.needed:
            if (at := buffer.missing) >= len(data) or self._draining:
                return super().from_client(data)
            super().from_client(data[:at])
        if (
            not (buffer.size or buffer.remaining or buffer.blocked)
            and not (self._large_produce or self._serving or self._draining)
            and not (self._renewal.expires and self.session.now() >= self._renewal.due_at)
            and not self._state.sasl.under_way
        ):
            end = self._known_produce.pass_run(data, at)
            if end - at == len(data):
                return self.to_broker.append(data)
            if end > at:
                self.to_broker.append(memoryview(data)[at:end])
                at = end
            elif not (at or self._state.pending) and self._pass_known_fetch(data):
                return None
        return super().from_client(data[at:]) if at < len(data) else None

    def from_broker(self, data: bytes) -> None:
        """The answers to a steady producer go around the buffer too."""
        buffer = self.broker_buffer
        if not (buffer.size or buffer.remaining or buffer.blocked):
            end = self._broker_stream.pass_plain_produce(data, 0)
            if end == len(data) and not (self._client_waits or self._draining):
                return self.to_client.append(data)
            if end:
                self.to_client.append(memoryview(data)[:end])
                data = data[end:]
        return super().from_broker(data)

    def on_client(self, buffer: FrameBuffer) -> None:
        while not self.closing:
            if self._large_produce:
                went_on = self._continue_large_produce(*self._large_produce)
            else:
                went_on = buffer.at < len(buffer.data) and self._next_request(buffer)
            if not went_on or buffer.at == len(buffer.data) or self.time_slice.is_over():
                break
        if self._draining:
            self._continue_drain()

    def on_broker(self, buffer: FrameBuffer) -> None:
        self._broker_stream.read(buffer)
        if self._client_waits or self._draining:
            self._resume_client()

    def throttle(self, seconds: float) -> None:
        self._broker_stream.tell_of_pause(seconds)

    def on_memory(self) -> None:
        self._resume_client()

    def recheck(self) -> Steps[None]:
        self._known_produce.max_size = self.session.limits.frame_size
        if self._large_produce:
            large_produce, _ = self._large_produce
            yield from large_produce.recheck()
        for _, waiter in list(self._state.pending):
            if isinstance(waiter, PendingFetch):
                yield from self._broker_stream.recheck(waiter)
                if waiter.revoked:
                    self._fetched_topics = []
        share = self._state.share_session
        if share and not self.closing and (yield from share.recheck()):
            self._release_share_records()

    def consuming(self) -> list[str]:
        return sorted({name.decode() for name in self._fetched_topics})

    @property
    def is_long_polling(self) -> bool:
        # The client chooses how long the broker takes over a Fetch, a JoinGroup and their like.
        return any(type(waiter) is not int for _, waiter in self._state.pending)

    def drain(self) -> None:
        # Kafka has no goodbye. A client sends again whatever a closed connection left unanswered.
        self._draining = True
        self._continue_drain()

    def dispose(self) -> None:
        super().dispose()
        self._large_produce = None
        with contextlib.suppress(AttributeError):  # it has been disposed of before
            self._state.fetch_sessions.set_aside()
            self._broker_stream.dispose()
            del self._state, self._broker_stream, self._renewal, self._known_produce

    def _make_client_wait(self) -> None:
        """Leave the client's bytes unread until `_resume_client`."""
        self._client_waits = True
        self.pause_client(True)

    def _resume_client(self) -> None:
        if self._client_waits:
            self._client_waits = False
            self.pause_client(False)
        if self._draining:
            self._continue_drain()

    def _continue_drain(self) -> None:
        """Serve the whole requests that have been read, read no more, and close after that."""
        buffer = self.client_buffer
        if self._large_produce or (buffer.at < len(buffer.data) and not buffer.needed):
            return
        self.pause_client(True)
        if not (self._serving or self._state.pending):
            self.close(CloseReason.SHUTDOWN.value)

    def _next_request(self, buffer: FrameBuffer) -> bool:
        """Deal with what is first in the buffer. False if it is incomplete, or has to wait."""
        if self._serving:
            self._make_client_wait()
            return False
        state, session = self._state, self.session
        must_catch_up = session.now() >= self._renewal.due_at
        fast = not (must_catch_up or state.sasl.under_way)
        if fast and (end := self._known_produce.pass_run(buffer.data, buffer.at)) > buffer.at:
            buffer.forward(end - buffer.at)
            return True
        if not buffer.need(SIZE_BYTES):
            return False
        data, at = buffer.data, buffer.at
        check_size(INT32.unpack_from(data, at)[0], session.limits.frame_size)
        if not buffer.need(REQUEST_START.size):
            return False
        size, key, version, correlation = _read_request_start(data, at)
        too_new = key == apis.API_VERSIONS and version > apis.APIS[key].highest
        api = apis.find(key, 0 if too_new else version)
        if version > state.versions.newest(key) and key not in apis.ANSWERED_BY_MQGATE:
            # Kafka 0.10.0 would read such a Fetch as an older version, and find other names in it.
            raise ProtocolError(f"the broker does not offer {api.name} v{version}")
        if key != apis.PRODUCE:
            check_size(size, MAX_CONTROL_REQUEST_BYTES)
        if key == apis.SASL_AUTHENTICATE:  # a token is parsed on the event loop
            check_size(size, session.limits.login_bytes)
        if state.sasl.under_way and key != apis.SASL_AUTHENTICATE:
            raise ProtocolError(f"{api.name} came in the middle of a login")

        frame_size = SIZE_BYTES + size
        is_large_produce = key == apis.PRODUCE and frame_size > MAX_SMALL_MESSAGE_BYTES
        may_begin = is_large_produce and frame_size > MAX_GATHERED_PRODUCE_BYTES
        # Behind a long poll, a request keeps its memory for as long as the client likes. So it is
        # not begun, nor gathered if that would take the budget's reserve.
        behind_poll = bool(state.pending) and self.is_long_polling
        if behind_poll and (may_begin or frame_size > max(UNMETERED_BYTES, session.memory.room)):
            self._make_client_wait()
            return False
        # A drain waits for a large Produce that has been begun, so it begins no unfinished one.
        must_gather = self._draining or not (may_begin and self._renewal.allows_streaming)
        if must_gather and not buffer.need(frame_size):
            return False
        if fast and is_large_produce and not behind_poll and len(state.pending) < MAX_PENDING:
            serve = partial(self._start_serving, key=key)
            large_produce = LargeProduce(state, buffer, self._make_client_wait, serve)
            self._large_produce = large_produce, large_produce.read()
            return True
        may_pass = fast and key == apis.FETCH and len(state.pending) < _MAX_PENDING_BEFORE_FETCH
        if may_pass and self._pass_known_fetch(data[at : at + frame_size]):
            buffer.drop(frame_size)
            return True

        if state.pending:
            self._make_client_wait()
            return False
        if must_catch_up:
            call = Call(state, Header("SaslHandshake", 1))
            self._start_serving(call, self._renewal.catch_up, key)
        elif too_new:
            buffer.drop(frame_size)
            self.broker_buffer.insert(apis.too_new(correlation))
        else:
            frame = buffer.take(frame_size)
            call = Call(state, Header.of(api.name, frame))
            session.name_client(call.header.client_id_text)
            self._start_serving(call, partial(_decode_and_handle, api, call.keep(frame)), key)
        return True

    def _pass_known_fetch(self, frame: bytes) -> bool:
        """Send this on, if it is one whole Fetch request that the fast path accepts."""
        if len(frame) < REQUEST_START.size:
            return False
        size, key, version, correlation = _read_request_start(frame)
        if key != apis.FETCH or not 0 <= version <= self._newest_fetch:
            return False
        if SIZE_BYTES + size != len(frame) or size > self.session.limits.frame_size:
            return False
        if known := fetch.pass_known(self._state, frame):
            self._send_fetch(correlation, known)
        return known is not None

    def _continue_large_produce(self, request: LargeProduce, steps: Iterator[None]) -> bool:
        """Returns whether all of it has been read."""
        for _ in steps:
            return False
        self._large_produce = None
        if not request.is_forwarded:
            self._start_serving(Call(self._state, request.header), request.answer, apis.PRODUCE)
        elif not request.acks:
            self._renewal.count_unanswered(request.size)
        return True

    def _send_fetch(self, correlation: int, request: PendingFetch) -> None:
        self.to_broker.append(request.frame)
        self._state.pending.append((correlation, request))
        self._fetched_topics = request.topics
        if (size := len(request.frame) + len(request.refusals)) > _MAX_UNMETERED_FETCH_BYTES:
            request.held_bytes = size
            self.hold(size)

    def _start_serving(
        self, call: Call, handle: Callable[[Call], Awaitable[Outcome]], key: int
    ) -> None:
        # The client is still read during a job, so that a hang-up is noticed. But a producer with
        # acks=0 may hang up at once, which must not be seen before its records are forwarded.
        blocks = (self.client_buffer,) if key == apis.PRODUCE else ()
        self._serving = True
        self.start_job(self._serve(call, handle), blocks)

    async def _serve(self, call: Call, handle: Callable[[Call], Awaitable[Outcome]]) -> None:
        outcome, generation = await handle(call), call.generation
        if isinstance(outcome, PendingFetch):
            while generation != self.session.generation:  # the rules changed during its checks
                generation = self.session.generation
                for _ in self._broker_stream.recheck(outcome):
                    await checkpoint()
            self._send_fetch(call.header.correlation, outcome)
        elif isinstance(outcome, Unanswered):
            self.to_broker += outcome.pieces
            if outcome.pieces:
                self._renewal.count_unanswered(sum(map(len, outcome.pieces)))
        else:
            self.broker_buffer.insert(await call.compute(call.header.write_response, outcome))
        self.release(call.held_bytes)
        self._serving = False
        if call.close_reason:
            self.close(call.close_reason)
        self._resume_client()

    def _release_share_records(self) -> None:
        """On a busy connection that could take long, and the broker does it at a hang-up too."""
        state = self._state
        if self._serving or self._large_produce or state.pending or state.sasl.under_way:
            return self.close(share_session.REVOKED)

        async def release(call: Call) -> Outcome:
            if self.session.now() >= self._renewal.due_at:
                await self._renewal.catch_up(call)
            return await share_records.release_revoked(call)

        self._fetched_topics = []
        return self._start_serving(Call(state, Header("ShareFetch", 1)), release, apis.FETCH)


async def _decode_and_handle(api: apis.Api, frame: Chunk, call: Call) -> Outcome:
    return await api.handle(call, await call.decode(call.header.read_request, frame))
