"""The broker's responses, matched to requests by their order."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import fast_path
from mqgate.brokers.kafka.protocol.checks import records
from mqgate.brokers.kafka.protocol.connection import (
    MAX_SMALL_MESSAGE_BYTES,
    ConnectionState,
    PendingFetch,
)
from mqgate.errors import ProtocolError
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire import Chunk
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import extend, responses
from mqgate.wire.kafka.framing import INT16, INT32, RESPONSE_START, SIZE_BYTES, read_varint, varint
from mqgate.wire.kafka.messages import Header

_FIRST_PRODUCE_WITH_ADDRESSES = 10
_FIRST_PRODUCE_WITH_THROTTLE_TIME = _FIRST_FETCH_WITH_THROTTLE_TIME = 1
_MAX_FETCH_START_BYTES = 24  # of a Fetch response, up to the end of its count of topics
# A client waits as long as it is told. For a pause that is over, it is told no more than this.
_MAX_PAST_PAUSE_SECONDS = 0.1
_MAX_THROTTLE_TIME_MS = 2**31 - 1
_MIN_RESPONSE_BYTES = INT32.size  # a correlation id
_MAX_INLINE_REWRITE_BYTES = MAX_SMALL_MESSAGE_BYTES // 2  # it is both decoded and encoded
_read_response_start = RESPONSE_START.unpack_from


class BrokerStream:
    def __init__(self, state: ConnectionState, on_answered: Callable[[], None]) -> None:
        """`on_answered` is called when a request has been answered outside `read`."""
        self._state = state
        self._filter = state.filter
        self._pending = state.pending
        self._on_answered = on_answered
        self._streaming: PendingFetch | None = None  # it stays pending until its response ends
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
            if self._streaming and not buffer.remaining:
                self._streaming = None
                self._mark_answered()
            if (end := self.pass_plain_produce(buffer.data, buffer.at)) > buffer.at:
                buffer.forward(end - buffer.at)
            if buffer.at == len(buffer.data) or not self._next_response(buffer):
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

    def _mark_answered(self) -> None:
        _, waiter = self._pending.popleft()
        if isinstance(waiter, PendingFetch) and waiter.held_bytes:
            self._filter.release(waiter.held_bytes)

    def pass_plain_produce(self, data: bytes, at: int) -> int:
        """Where the run of Produce responses that hold no broker's address ends. Forward it."""
        pending, last = self._pending, len(data)
        try:
            while pending and at < last and not self._untold_pause:
                size, correlation = _read_response_start(data, at)
                expected, version = pending[0]
                end = at + SIZE_BYTES + size
                if type(version) is not int or correlation != expected:
                    break
                if end > last or size < _MIN_RESPONSE_BYTES:
                    break
                if (
                    version >= _FIRST_PRODUCE_WITH_ADDRESSES
                    and not fast_path.plain_produce_response(data, at, end)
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
            if not waiter.revoked:
                return self._stream_fetch(buffer, waiter, frame_size)
            buffer.drop(frame_size)
            self._answer_with(partial(_revoked, waiter), len(waiter.frame) + len(waiter.refusals))
        elif size > filter.session.limits.frame_size:
            raise ProtocolError(f"the broker's response of {size} bytes is over limits.frame_size")
        elif not buffer.need(frame_size):
            return False
        elif isinstance(waiter, int):
            header = Header("Produce", waiter, correlation)
            frame, throttle_time_ms = buffer.take(frame_size), self._take_throttle_time_ms()
            self._answer_with(partial(_produce_response, header, frame, throttle_time_ms), size)
        else:
            pending.popleft()
            waiter.resolve(buffer.take(frame_size))
        return not (buffer.blocked or filter.closing or filter.time_slice.is_over())

    def _stream_fetch(self, buffer: FrameBuffer, fetch: PendingFetch, frame_size: int) -> bool:
        is_edited = fetch.refusals or self._untold_pause
        rewritten = min(frame_size, _MAX_FETCH_START_BYTES) if is_edited else 0
        if rewritten:
            if not buffer.need(rewritten):
                return False
            start = bytes(buffer.take(rewritten))
            if throttle_time_ms := self._take_throttle_time_ms():
                start = _with_throttle_time(fetch, start, throttle_time_ms)
            buffer.insert(_with_refusals(fetch, start, frame_size) if fetch.refusals else start)
        buffer.forward(frame_size - rewritten)
        self._streaming = fetch
        return True

    def _answer_with(self, encode: Callable[[], bytes], work_bytes: int) -> None:
        """Answer the oldest request with `encode()`, in the place of the broker's response."""
        filter, broker = self._filter, self._state.cluster.broker

        async def job() -> None:
            if work_bytes <= _MAX_INLINE_REWRITE_BYTES:
                frame = encode()
            else:
                frame = await filter.wait_for(partial(broker.in_thread, encode))
            filter.broker_buffer.insert(frame)
            self._mark_answered()
            self._on_answered()

        filter.start_job(job(), blocks=(filter.broker_buffer,))


def _produce_response(header: Header, frame: Chunk, throttle_time_ms: int) -> bytes:
    response = records.without_leaders(header.read_response(frame))
    if header.version >= _FIRST_PRODUCE_WITH_THROTTLE_TIME:
        response.throttle_time_ms = max(response.throttle_time_ms, throttle_time_ms)
    return header.write_response(response)


def _with_throttle_time(fetch: PendingFetch, start: bytes, throttle_time_ms: int) -> bytes:
    """The start of a Fetch response. A longer time of the broker's own stays."""
    header = Header.of("Fetch", fetch.frame)
    at = RESPONSE_START.size + header.flexible
    if header.version < _FIRST_FETCH_WITH_THROTTLE_TIME or len(start) < at + INT32.size:
        return start
    if header.flexible and start[RESPONSE_START.size]:  # tags in the header, which move the field
        return start
    longest = max(throttle_time_ms, INT32.unpack_from(start, at)[0])
    return start[:at] + INT32.pack(longest) + start[at + INT32.size :]


def _revoked(fetch: PendingFetch) -> bytes:
    """An answer with no records. The topics that are still allowed are told to try again."""
    header = Header.of("Fetch", fetch.frame)
    response = header.read_response(fetch.refusals) if fetch.refusals else responses("Fetch")()
    refusals = [
        records.fetch_refusal(
            codes.TOPIC_DENIED if topic.topic.encode() in fetch.revoked else codes.NOT_LEADER, topic
        )
        for topic in header.read_request(fetch.frame).topics
    ]
    extend(response, "responses", refusals)
    return header.write_response(response)


def _with_refusals(fetch: PendingFetch, start: bytes, frame_size: int) -> bytes:
    """The start of a Fetch response, with the refused topics put in before the broker's own."""
    header, ours = Header.of("Fetch", fetch.frame), fetch.refusals
    at = RESPONSE_START.size + header.flexible  # then at the count of topics, in both responses
    if header.version >= _FIRST_FETCH_WITH_THROTTLE_TIME:
        at += INT32.size
    if header.version >= fast_path.FIRST_FETCH_WITH_SESSIONS:
        at += INT16.size + INT32.size  # an error code and a session id
    try:
        if header.flexible:
            if start[RESPONSE_START.size]:
                raise ValueError("tags in the header")
            theirs_count, theirs_at = read_varint(start, at)
            ours_count, ours_at = read_varint(ours, at)
            # Each varint is one more than its count. Our response's last byte is its tags.
            count, added = varint(theirs_count + ours_count - 1), ours[ours_at:-1]
        else:
            count = INT32.pack(INT32.unpack_from(start, at)[0] + INT32.unpack_from(ours, at)[0])
            theirs_at = at + INT32.size
            added = ours[theirs_at:]
    except fast_path.OVERRUN:
        raise ProtocolError("the broker sent a malformed Fetch response") from None
    head = start[SIZE_BYTES:at] + count + added + start[theirs_at:]
    return INT32.pack(len(head) + frame_size - len(start)) + head
