"""A Fetch or ShareFetch response, streamed to the client. Only its start and its tail are edited.

The tail can hold the addresses of new leaders, which become mqgate's. But a frame's length goes
first. So those that do not fit are left out, and a tagged field that no client knows takes up any
room that is left. A client still gets each new leader's id, and has its address from Metadata.

A response is announced as longer than it is only if it is already known to hold addresses. Others
must keep their length: librdkafka can be set to hang up on 512 bytes more than it asked for.

In a session, each topic is compared with mqgate's copy before it is forwarded. The broker evicts
sessions without a word, and could have given the id to another client.
"""

from collections.abc import Callable

from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.connection import ConnectionState, PendingFetch
from mqgate.brokers.kafka.protocol.fast_path import OVERRUN
from mqgate.brokers.kafka.protocol.response_walk import (
    FETCH,
    Layout,
    Start,
    TopicsWalk,
    layout_of,
)
from mqgate.errors import ProtocolError
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire.kafka.framing import (
    INT32,
    MAX_VARINT_BYTES,
    NO_TAGS,
    REQUEST_START,
    SIZE_BYTES,
    varint,
)
from mqgate.wire.kafka.messages import Header

ROOM_FOR_ADDRESSES = 512
_MAX_TAIL_BYTES = 1 << 20
# Up to here, a response is gathered before it is looked at, so that its tail is known.
_MAX_GATHERED_BYTES = 4096
# Two lengths of tag, since with one some lengths of padding could not be made.
_PADDING_TAGS = (varint(100), varint(10_000))
_MIN_PADDING_BYTES = 2
_MALFORMED = "the broker sent a malformed Fetch response"


def layout_for(fetch: PendingFetch) -> Layout:
    _, key, version, _ = REQUEST_START.unpack_from(fetch.frame)
    return layout_of(key, version)


def read_start(buffer: FrameBuffer, layout: Layout, frame_size: int) -> Start | None:
    """None if more bytes must arrive first."""
    if frame_size <= _MAX_GATHERED_BYTES and layout.empty_tail and not buffer.need(frame_size):
        return None
    try:
        start = layout.read_start(buffer.data, buffer.at)
    except ValueError:
        raise ProtocolError(_MALFORMED) from None
    except OVERRUN:
        _need_more(buffer, frame_size)
        return None
    if start.size > frame_size:
        raise ProtocolError(_MALFORMED)
    return start


def _need_more(buffer: FrameBuffer, left_in_frame: int) -> None:
    unread = len(buffer.data) - buffer.at
    if unread >= left_in_frame:
        raise ProtocolError(_MALFORMED)
    if unread:
        buffer.need(unread + 1)


class FetchResponse:
    """Call `begin`, and then `go_on` whenever bytes arrive, until one of them returns True."""

    __slots__ = ("_fetch", "_layout", "_left", "_on_end", "_room", "_state", "_walk")

    def __init__(
        self,
        state: ConnectionState,
        fetch: PendingFetch,
        layout: Layout,
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called if a job forwards the end, in the place of `go_on`."""
        self._state = state
        self._fetch = fetch
        self._layout = layout
        self._on_end = on_end
        self._left = 0  # of the broker's frame
        self._room = 0

    def begin(self, buffer: FrameBuffer, start: Start, frame_size: int, throttle_ms: int) -> bool:
        """Returns whether all of the response has been given to `buffer`."""
        fetch, layout, data, frame_at = self._fetch, self._layout, buffer.data, buffer.at
        walked, is_plain = frame_size, True
        if layout.empty_tail or fetch.session:
            expected = fetch.names if fetch.session else None
            self._walk = TopicsWalk(layout, start.topic_count, expected)
            walked = self._advance(data, frame_at + start.size, frame_at + frame_size) - frame_at
            if self._walk.topics:
                is_plain = False
            elif self._is_plain_tail(frame_size - walked):
                walked = frame_size
            else:
                is_plain, self._room = False, ROOM_FOR_ADDRESSES
        self._left = frame_size - walked
        if self._room or throttle_ms or fetch.refusals:
            buffer.drop(start.size)
            edited = self._edit(data[frame_at : frame_at + start.size], start, throttle_ms)
            size = len(edited) + frame_size - start.size + self._room
            buffer.insert(INT32.pack(size) + edited)
            walked -= start.size
        if not is_plain:
            buffer.begin_frame()
        buffer.forward(walked)
        return is_plain

    def go_on(self, buffer: FrameBuffer) -> bool:
        if self._walk.topics:
            if buffer.at == len(buffer.data) and self._left:
                return False
            walked = self._advance(buffer.data, buffer.at, buffer.at + self._left) - buffer.at
            if not self._walk.topics and self._is_plain_tail(self._left - walked):
                buffer.forward(self._left)
                buffer.end_frame()
                return True
            buffer.forward(walked)
            self._left -= walked
            if self._walk.topics:
                _need_more(buffer, self._left)
                return False
        if not buffer.remaining and buffer.need(self._left):
            tail = bytes(buffer.take(self._left))
            self._state.filter.start_job(self._rewrite_tail(buffer, tail), blocks=(buffer,))
        return False

    def _is_plain_tail(self, size: int) -> bool:
        """Whether a tail of this size has no room for an address."""
        empty = self._layout.empty_tail
        if empty is None or size == len(empty):
            return True
        if not len(empty) < size <= _MAX_TAIL_BYTES:
            raise ProtocolError(_MALFORMED)
        return False

    def _advance(self, data: bytes, at: int, frame_end: int) -> int:
        try:
            at = self._walk.advance(data, at)
        except ValueError:
            raise ProtocolError(_MALFORMED) from None
        if at > frame_end:
            raise ProtocolError(_MALFORMED)
        return at

    def _edit(self, raw: bytes, start: Start, throttle_ms: int) -> bytes:
        """The start without the frame's length, and with the refused topics after it."""
        layout, refusals = self._layout, self._fetch.refusals
        if throttle_ms and (at := start.throttle_at):  # a longer time of the broker's own stays
            longest = max(throttle_ms, INT32.unpack_from(raw, at)[0])
            raw = raw[:at] + INT32.pack(longest) + raw[at + INT32.size :]
        if not refusals or start.error_code:
            return raw[SIZE_BYTES:]
        ours = layout.read_start(refusals, 0)
        tail = layout.empty_tail or (NO_TAGS if layout.flexible else b"")
        total = start.topic_count + ours.topic_count
        count = varint(total + 1) if layout.flexible else INT32.pack(total)
        return raw[SIZE_BYTES : start.count_at] + count + refusals[ours.size :].removesuffix(tail)

    async def _rewrite_tail(self, buffer: FrameBuffer, tail: bytes) -> None:
        """The codec gets the tail as the end of a response that has no topics."""
        layout = self._layout
        header = Header.of("Fetch" if layout.key == FETCH else "ShareFetch", self._fetch.frame)
        call = Call(self._state, header)
        before = header.write_response(call.answer()).removesuffix(layout.empty_tail or b"")
        response = await call.rewrite_leader_hints(
            await call.decode(header.read_response, before + tail)
        )
        while True:
            tail = header.write_response(response)[len(before) :]
            spare = self._left + self._room - len(tail)
            if spare == 0 or spare >= _MIN_PADDING_BYTES:
                break
            if not response.node_endpoints:
                raise ProtocolError(_MALFORMED)
            response.node_endpoints = response.node_endpoints[:-1]
            await call.pace()
        buffer.output.append(self._padded(tail, spare) if spare else tail)
        buffer.end_frame()
        self._on_end()

    def _padded(self, tail: bytes, size: int) -> bytes:
        """`tail` with one more tagged field, of this many bytes in all."""
        # A Fetch tail begins with its count of tags. That of ShareFetch ends with it.
        count_at = 0 if self._layout.key == FETCH else len(tail) - 1
        counted = tail[:count_at] + varint(tail[count_at] + 1) + tail[count_at + 1 :]
        return counted + _padding(size)


def _padding(size: int) -> bytes:
    """A tagged field of this many bytes in all."""
    fields = (
        tag + varint(length) + bytes(length)
        for tag in _PADDING_TAGS
        for length in range(max(size - len(tag) - MAX_VARINT_BYTES, 0), size)
    )
    return next(field for field in fields if len(field) == size)
