"""The broker's responses, matched to requests by their order."""

import math
from collections.abc import Awaitable, Callable, Iterator

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import fast_path, fetch_response
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks.fetch import revoked_answer
from mqgate.brokers.kafka.protocol.connection import ConnectionState, PendingFetch
from mqgate.brokers.kafka.protocol.fetch_response import FetchResponse
from mqgate.brokers.kafka.protocol.response_walk import SHARE_FETCH
from mqgate.errors import ProtocolError
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire import Chunk
from mqgate.wire.kafka.framing import INT32, RESPONSE_START, SIZE_BYTES
from mqgate.wire.kafka.messages import Header

_FIRST_PRODUCE_WITH_ADDRESSES = 10
# A client waits as long as it is told. For a pause that is over, it is told no more than this.
_MAX_PAST_PAUSE_SECONDS = 0.1
_MAX_THROTTLE_TIME_MS = 2**31 - 1
_MIN_RESPONSE_BYTES = INT32.size  # a correlation id
_read_response_start = RESPONSE_START.unpack_from


class BrokerStream:
    def __init__(self, state: ConnectionState, on_answered: Callable[[], None]) -> None:
        """`on_answered` is called when a request has been answered outside `read`."""
        self._state = state
        self._filter = state.filter
        self._pending = state.pending
        self._on_answered = on_answered
        self._streaming: PendingFetch | None = None  # it stays pending until its response ends
        self._unfinished: FetchResponse | None = None  # that response, while it is being read
        self._untold_pause: tuple[float, float] | None = None  # its end and its length

    def tell_of_pause(self, seconds: float) -> None:
        """Have the next response to a Produce or Fetch carry a `throttle_time_ms`."""
        self._untold_pause = self._filter.session.now() + seconds, seconds

    def _take_throttle_time_ms(self) -> int:
        if self._untold_pause is None:
            return 0
        (end, length), self._untold_pause = self._untold_pause, None
        seconds = max(end - self._filter.session.now(), min(length, _MAX_PAST_PAUSE_SECONDS))
        return min(math.ceil(1000 * seconds), _MAX_THROTTLE_TIME_MS)

    def read(self, buffer: FrameBuffer) -> None:
        while True:
            if response := self._unfinished:
                if not response.go_on(buffer):
                    return
                self._unfinished = None
            if self._streaming and not buffer.remaining:
                self._streaming = None
                self._mark_answered()
            if buffer.at == len(buffer.data):
                return
            if (end := self.pass_plain_produce(buffer.data, buffer.at)) > buffer.at:
                buffer.forward(end - buffer.at)
            elif not self._next_response(buffer):
                return

    def recheck(self, fetch: PendingFetch) -> Iterator[None]:
        """After a change of rules, hold back a response that the user may no longer read."""
        revoked = set(fetch.revoked)
        for name in set(fetch.topics) - revoked:
            if not self._filter.session.still_allows(permissions.topic("read", name.decode())):
                revoked.add(name)
            yield None
        fetch.revoked = frozenset(revoked)
        if revoked and fetch is self._streaming:
            self._filter.close("the rules changed in the middle of a Fetch response")
        elif revoked and fetch_response.layout_for(fetch).key == SHARE_FETCH:
            # The broker releases the records that a connection has acquired when it ends.
            self._filter.close("the rules changed during a ShareFetch request")

    def _mark_answered(self) -> None:
        _, waiter = self._pending.popleft()
        if isinstance(waiter, PendingFetch) and waiter.held_bytes:
            self._filter.release(waiter.held_bytes)

    def pass_plain_produce(self, data: bytes, at: int) -> int:
        """Where the run of Produce responses that hold no broker's address ends. Forward it."""
        pending, last = self._pending, len(data)
        try:
            while pending and at < last and not self._untold_pause:
                expected, version = pending[0]
                if type(version) is not int:
                    break
                size, correlation = _read_response_start(data, at)
                end = at + SIZE_BYTES + size
                if correlation != expected or end > last or size < _MIN_RESPONSE_BYTES:
                    break
                if (
                    version >= _FIRST_PRODUCE_WITH_ADDRESSES
                    and not fast_path.plain_produce_response(data, at, end, version)
                ):
                    break
                pending.popleft()
                at = end
        except fast_path.OVERRUN:
            pass
        return at

    def _next_response(self, buffer: FrameBuffer) -> bool:
        """Deal with what is first in the buffer. Returns whether to go on to the next."""
        filter, pending = self._filter, self._pending
        if not buffer.need(RESPONSE_START.size):
            return False
        size, correlation = _read_response_start(buffer.data, buffer.at)
        expected, waiter = pending[0] if pending else (None, None)
        if waiter is None or correlation != expected or size < _MIN_RESPONSE_BYTES:
            raise ProtocolError("the broker answered out of turn")
        frame_size = SIZE_BYTES + size
        if isinstance(waiter, PendingFetch):
            return self._begin_fetch_response(buffer, waiter, frame_size)
        if size > filter.session.limits.frame_size:
            raise ProtocolError(f"the broker's response of {size} bytes is over limits.frame_size")
        if not buffer.need(frame_size):
            return False
        if isinstance(waiter, int):
            call = Call(self._state, Header("Produce", waiter, correlation))
            self._answer_with(self._produce_response(call, buffer.take(frame_size)))
        else:
            pending.popleft()
            waiter.resolve(buffer.take(frame_size))
        return not (buffer.blocked or filter.closing or filter.time_slice.is_over())

    def _begin_fetch_response(self, buffer: FrameBuffer, fetch: PendingFetch, size: int) -> bool:
        """Returns whether to go on reading."""
        layout = fetch_response.layout_for(fetch)
        start = fetch_response.read_start(buffer, layout, size)
        if start is None:
            return False
        if fetch.on_response:
            fetch.on_response(start.error_code, start.session_id)
        if fetch.revoked:
            buffer.drop(size)
            call = Call(self._state, Header.of("Fetch", fetch.frame))
            session_size = fetch.session.size if fetch.session else 0
            call.note_size(2 * (len(fetch.frame) + len(fetch.refusals)) + session_size)
            self._answer_with(
                call.compute(revoked_answer, fetch, start.error_code, start.session_id)
            )
            return not buffer.blocked
        self._streaming = fetch
        response = FetchResponse(self._state, fetch, layout, self._end_streaming)
        if not response.begin(buffer, start, size, self._take_throttle_time_ms()):
            self._unfinished = response
        return True

    def dispose(self) -> None:
        self._unfinished = None  # it refers back to this

    def _end_streaming(self) -> None:
        self._streaming = self._unfinished = None
        self._mark_answered()
        self._on_answered()

    async def _produce_response(self, call: Call, frame: Chunk) -> bytes:
        call.note_size(2 * len(frame))  # it is both decoded and encoded
        response = await call.rewrite_leader_hints(
            await call.decode(call.header.read_response, frame)
        )
        response.throttle_time_ms = max(response.throttle_time_ms, self._take_throttle_time_ms())
        return await call.compute(call.header.write_response, response)

    def _answer_with(self, frame: Awaitable[bytes]) -> None:
        """Answer the oldest request with this, in the place of the broker's response."""
        filter = self._filter

        async def job() -> None:
            filter.broker_buffer.insert(await frame)
            self._mark_answered()
            self._on_answered()

        filter.start_job(job(), blocks=(filter.broker_buffer,))
