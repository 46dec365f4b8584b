"""A Fetch or ShareFetch response, streamed to the client. Only its start and its tail are edited.

The tail can hold the addresses of new leaders, which become mqgate's and may get longer. But a
frame's length goes first. So a response whose tail has not yet arrived is announced as a little
longer than it is, and a tagged field that no client knows takes up what is left of that room.

In a session, each topic is compared with mqgate's copy before it is forwarded. The broker evicts
sessions without a word, and could have given the id to another client.
"""

import functools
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

# The leaders that do not fit are left out. A client has their addresses from Metadata.
ROOM_FOR_ADDRESSES = 512
_MAX_TAIL_BYTES = 1 << 20
# Up to here, a response is gathered before it is looked at, so that it needs no room.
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
            is_plain = not self._walk.topics
            if is_plain and (tail := layout.empty_tail):
                ends_there = walked + len(tail) == frame_size
                is_plain = ends_there and data.startswith(tail, frame_at + walked)
            if is_plain:
                walked = frame_size
            elif layout.empty_tail:
                self._room = ROOM_FOR_ADDRESSES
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
            buffer.forward(walked)
            self._left -= walked
            if self._walk.topics:
                _need_more(buffer, self._left)
                return False
        if buffer.remaining and self._left:
            return False
        if not self._room:
            buffer.forward(self._left)
        elif self._left > _MAX_TAIL_BYTES or not self._left:
            raise ProtocolError(_MALFORMED)
        elif not buffer.need(self._left):
            return False
        elif (tail := bytes(buffer.take(self._left))) == self._layout.empty_tail:
            buffer.output.append(self._padded(tail))
        else:
            self._state.filter.start_job(self._rewrite_tail(buffer, tail), blocks=(buffer,))
            return False
        buffer.end_frame()
        return True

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
        most = self._left + self._room - _MIN_PADDING_BYTES
        while len(tail := header.write_response(response)[len(before) :]) > most:
            response.node_endpoints = response.node_endpoints[:-1]
            await call.pace()
        buffer.output.append(self._padded(tail))
        buffer.end_frame()
        self._on_end()

    def _padded(self, tail: bytes) -> bytes:
        """`tail` with one more tagged field, of such a length that the frame ends with it."""
        # A Fetch tail begins with its count of tags. That of ShareFetch ends with it.
        count_at = 0 if self._layout.key == FETCH else len(tail) - 1
        counted = tail[:count_at] + varint(tail[count_at] + 1) + tail[count_at + 1 :]
        return counted + _padding(self._left + self._room - len(tail))


@functools.lru_cache(4)
def _padding(size: int) -> bytes:
    """A tagged field of this many bytes in all."""
    fields = (
        tag + varint(length) + bytes(length)
        for tag in _PADDING_TAGS
        for length in range(max(size - len(tag) - MAX_VARINT_BYTES, 0), size)
    )
    return next(field for field in fields if len(field) == size)
