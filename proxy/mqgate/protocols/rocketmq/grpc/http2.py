"""One side's HTTP/2 connection, with no I/O.

h2 writes the preface, and reads and acknowledges settings. None of its connections is kept: one
takes 16 KB, and 800 bytes more for each setting that a peer makes up. The other frames are walked
here, because h2's objects for them cost more than a call costs the client and the broker together.
"""

import struct
from collections import deque
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import NamedTuple

import h2.exceptions
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import RemoteSettingsChanged
from h2.settings import SettingCodes, Settings

from mqgate.protocols.errors import ProtocolError
from mqgate.protocols.filter import Chunk
from mqgate.protocols.rocketmq.grpc.headers import MAX_HEADER_BYTES, Decoder, Headers

MAX_STREAMS = 1024
STREAM_WINDOW = 65535  # HTTP/2's default, with which every stream and connection starts
CONNECTION_WINDOW = 4 << 20
MAX_WINDOW = 2**31 - 1
_MAX_FRAME = 16384
_MAX_SETTINGS = 32  # in one frame, of 6 bytes each; HTTP/2 defines six
_TURN_SECONDS = 0.01

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _PRIORITY, _RESET, _SETTINGS, _PUSH, _PING, _GOAWAY, _WINDOW, _MORE = range(10)
_END_STREAM, _END_HEADERS, _PADDED, _WEIGHTED = 0x1, 0x4, 0x8, 0x20
_ACK = 0x1
_FRAME = struct.Struct(">IBI")  # length and type, flags, stream
_NO_TABLE = b"\x20"  # HPACK: our table has size 0, which suits any setting of the peer's


@cache
def _greeting(server: bool) -> bytes:
    settings = {SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES}
    if server:
        settings[SettingCodes.MAX_CONCURRENT_STREAMS] = MAX_STREAMS
    else:
        settings[SettingCodes.ENABLE_PUSH] = 0
    control = H2Connection(H2Configuration(client_side=not server))
    control.local_settings = Settings(not server, settings)
    control.initiate_connection()
    return control.data_to_send()


class Stream:
    __slots__ = ("credit", "id", "peer_ended", "waiting", "we_ended", "window")

    def __init__(self, stream_id: int, window: int) -> None:
        self.id = stream_id
        self.window = window  # what we may send
        self.credit = STREAM_WINDOW  # what the peer may send
        self.peer_ended = False
        self.we_ended = False
        # Frames, as type, flags and payload, that stand behind flow control.
        self.waiting: deque[tuple[int, int, Chunk]] | None = None


class Handler(NamedTuple):
    on_headers: Callable[[Stream, Headers], None]
    on_data: Callable[[Stream, bytes], None]
    on_reset: Callable[[Stream, int], None]
    on_goaway: Callable[[int], None]


class Connection:
    """A stream is over when its server has ended it. Later frames for it are dropped."""

    def __init__(self, handler: Handler, out: list[Chunk], *, server: bool) -> None:
        self.streams: dict[int, Stream] = {}
        self.held = False  # set by the handler to stop `receive` after the current frame
        self.greeted = False  # whether the peer's settings have come
        self.waiting_bytes = 0
        self.upsets = 0  # frames that cost the peer nothing and make work: resets and settings
        self._handler = handler
        self._send = out.append
        self._server = server
        self._side = "client" if server else "broker"
        self._unread = b""
        self._preface = _PREFACE if server else b""
        self._decoder = Decoder()
        self._table_notice = _NO_TABLE
        self._unfinished: tuple[int, int, bytearray] | None = None  # a header block
        self._last_stream = 0 if server else -1
        self._window = self._first_window = STREAM_WINDOW
        self._credit = STREAM_WINDOW
        self._blocked: dict[int, Stream] = {}
        self._window_grew = False
        self._send(_greeting(server))
        self.replenish()

    # Receiving

    def receive(self, data: bytes) -> bool:
        """Returns whether its turn ran out, so that it needs calling again with no more data."""
        data = self._skip_preface(data) if self._preface else self._unread + data
        at, size, stop, late = 0, len(data), perf_counter() + _TURN_SECONDS, False
        while size - at >= 9 and not self.held and not late:
            word, flags, stream_id = _FRAME.unpack_from(data, at)
            if word >> 8 > _MAX_FRAME:
                raise self._fault(f"an HTTP/2 frame of over {_MAX_FRAME} bytes")
            end = at + 9 + (word >> 8)
            if end > size:
                break
            self._frame(word & 0xFF, flags, stream_id & MAX_WINDOW, data[at + 9 : end])
            at, late = end, perf_counter() > stop
        self._unread = data[at:]
        if self._window_grew:
            self._window_grew = False
            for stream in list(self._blocked.values()):
                self._flush(stream)
        return late

    def _skip_preface(self, data: bytes) -> bytes:
        size = min(len(data), len(self._preface))
        if data[:size] != self._preface[:size]:
            hint = ": it speaks TLS, and this listener has none" if data[:1] == b"\x16" else ""
            raise self._fault(f"no HTTP/2 preface{hint}")
        self._preface = self._preface[size:]
        return data[size:]

    def _frame(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if self._unfinished:
            self._continuation(kind, flags, stream_id, payload)
        elif not self.greeted and kind != _SETTINGS:
            raise self._fault("an HTTP/2 frame before its settings")
        elif kind == _DATA:
            self._data(flags, stream_id, payload)
        elif kind == _HEADERS:
            if flags & (_PADDED | _WEIGHTED):
                payload = self._unpadded(flags, payload, 5 if flags & _WEIGHTED else 0)
            if flags & _END_HEADERS:
                self._headers(flags, stream_id, payload)
            else:
                self._unfinished = stream_id, flags, bytearray(payload)
        elif kind == _WINDOW and len(payload) == 4:
            self._window_update(stream_id, int.from_bytes(payload) & MAX_WINDOW)
        elif kind == _RESET and len(payload) == 4:
            if stream := self._find(stream_id):
                self.upsets += 1
                self._forget(stream)
                self._handler.on_reset(stream, int.from_bytes(payload))
        elif kind == _GOAWAY and len(payload) >= 8 and not stream_id:
            self._handler.on_goaway(int.from_bytes(payload[:4]) & MAX_WINDOW)
        elif kind == _PING and len(payload) == 8 and not stream_id:
            if not flags & _ACK:
                self._write(_PING, _ACK, 0, payload)
        elif kind == _SETTINGS and not stream_id:
            if payload or not flags & _ACK:
                self._settings(flags, payload)
        elif kind != _PRIORITY and kind <= _MORE:  # HTTP/2 has unknown types dropped
            raise self._fault(f"a malformed or unexpected HTTP/2 frame of type {kind}")

    def _settings(self, flags: int, payload: bytes) -> None:
        if len(payload) > 6 * _MAX_SETTINGS:
            raise self._fault(f"over {_MAX_SETTINGS} HTTP/2 settings in one frame")
        control = H2Connection(H2Configuration(client_side=not self._server))
        frame = _FRAME.pack(len(payload) << 8 | _SETTINGS, flags, 0) + payload
        try:
            [event] = control.receive_data(_PREFACE + frame if self._server else frame)
        except h2.exceptions.H2Error:
            raise self._fault("malformed HTTP/2 settings") from None
        assert isinstance(event, RemoteSettingsChanged)
        self._send(control.data_to_send())
        self.greeted = True
        self.upsets += 1
        if window := event.changed_settings.get(SettingCodes.INITIAL_WINDOW_SIZE):
            change = window.new_value - self._first_window
            self._first_window, self._window_grew = window.new_value, True
            for stream in self.streams.values():
                stream.window += change

    def _unpadded(self, flags: int, payload: bytes, skip: int = 0) -> bytes:
        start, end = skip, len(payload)
        if flags & _PADDED:
            start, end = start + 1, end - int.from_bytes(payload[:1])
        if start > end:
            raise self._fault("an HTTP/2 frame shorter than its padding")
        return payload[start:end]

    def _find(self, stream_id: int) -> Stream | None:
        stream = self.streams.get(stream_id)
        if stream is None and (stream_id > self._last_stream or not stream_id & 1):
            raise self._fault("a frame for an HTTP/2 stream that was never opened")
        return stream

    def _data(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._credit -= len(payload)
        stream = self._find(stream_id)
        if self._credit < 0 or (stream and len(payload) > stream.credit):
            raise self._fault("more than HTTP/2 flow control allows")
        if stream:
            stream.credit -= len(payload)
            self._note_end(stream, flags)
            data = self._unpadded(flags, payload) if flags & _PADDED else payload
            self._handler.on_data(stream, data)

    def _continuation(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        assert self._unfinished
        wanted, first_flags, block = self._unfinished
        if kind != _MORE or stream_id != wanted or not (payload or flags & _END_HEADERS):
            raise self._fault("an unfinished HTTP/2 header block")
        block += payload
        if len(block) > _MAX_FRAME:
            raise self._fault(f"headers of over {MAX_HEADER_BYTES} bytes")
        if flags & _END_HEADERS:
            self._unfinished = None
            self._headers(first_flags, stream_id, bytes(block))

    def _headers(self, flags: int, stream_id: int, block: bytes) -> None:
        try:
            headers = self._decoder.decode(block)  # even for a closed stream: it feeds the table
        except ValueError as error:
            raise self._fault(str(error)) from None
        if self._server and stream_id > self._last_stream and stream_id & 1:
            if len(self.streams) >= MAX_STREAMS:
                raise self._fault(f"over {MAX_STREAMS} HTTP/2 streams at once")
            stream = self._add(stream_id)
        elif (found := self._find(stream_id)) is None:
            return
        elif self._server:
            raise self._fault("a second header block in one call")
        else:
            stream = found
        self._note_end(stream, flags)
        self._handler.on_headers(stream, headers)

    def _note_end(self, stream: Stream, flags: int) -> None:
        if stream.peer_ended:
            raise self._fault("a frame after the end of its HTTP/2 stream")
        if flags & _END_STREAM:
            stream.peer_ended = True
            if not self._server:
                self._conclude(stream, stream.we_ended)

    def _window_update(self, stream_id: int, size: int) -> None:
        if not stream_id:
            self._window = window = self._window + size
        elif stream := self._find(stream_id):
            stream.window = window = stream.window + size
        else:
            return
        if not size or window > MAX_WINDOW:
            raise self._fault("an impossible HTTP/2 window")
        self._window_grew = True

    def _fault(self, what: str) -> ProtocolError:
        return ProtocolError(f"the {self._side} sent {what}")

    # Sending

    def open(self, block: bytes) -> Stream:
        stream = self._add(self._last_stream + 2)
        self.send_headers(stream, block)
        return stream

    def send_headers(self, stream: Stream, block: bytes, end: bool = False) -> None:
        if stream.waiting:
            stream.waiting.append((_HEADERS, end, block))
        else:
            self._write_headers(stream, block, end)

    def send_data(self, stream: Stream, data: bytes, end: bool = False) -> None:
        size = len(data)
        if not stream.waiting and size <= min(stream.window, self._window, _MAX_FRAME):
            self._write_data(stream, data, end)
            return
        if stream.waiting is None:
            stream.waiting = deque()
        stream.waiting.append((_DATA, end, memoryview(data)))
        self.waiting_bytes += size
        self._blocked[stream.id] = stream
        self._flush(stream)

    def reset(self, stream: Stream, code: int) -> None:
        if stream.id in self.streams:
            self._forget(stream)
            self._write(_RESET, 0, stream.id, code.to_bytes(4))

    def go_away(self, reason: str) -> None:
        """Ask for no more streams. Those that are open go on."""
        last = self._last_stream.to_bytes(4)
        self._write(_GOAWAY, 0, 0, last + ErrorCodes.NO_ERROR.to_bytes(4) + reason.encode()[:256])

    def widen(self, stream: Stream, credit: int) -> None:
        """Let the peer send this much more on a stream."""
        if credit > stream.credit and not stream.peer_ended:
            self._write(_WINDOW, 0, stream.id, (credit - stream.credit).to_bytes(4))
            stream.credit = credit

    def replenish(self) -> None:
        """Let the peer go on sending. Leaving this out is what slows it down."""
        if self._credit <= CONNECTION_WINDOW // 2:
            self._write(_WINDOW, 0, 0, (CONNECTION_WINDOW - self._credit).to_bytes(4))
            self._credit = CONNECTION_WINDOW

    def _flush(self, stream: Stream) -> None:
        waiting = stream.waiting
        while waiting:
            kind, end, payload = waiting.popleft()
            if kind == _HEADERS:
                self._write_headers(stream, bytes(payload), end)
                continue
            room = max(0, min(stream.window, self._window, _MAX_FRAME))
            if len(payload) > room:
                waiting.appendleft((kind, end, payload[room:]))
                if not room:
                    return
                payload, end = payload[:room], 0
            self.waiting_bytes -= len(payload)
            self._write_data(stream, payload, end)
        self._blocked.pop(stream.id, None)

    def _write_data(self, stream: Stream, data: Chunk, end: int) -> None:
        stream.window -= len(data)
        self._window -= len(data)
        self._write(_DATA, end, stream.id, data)
        if end:
            stream.we_ended = True

    def _write_headers(self, stream: Stream, block: bytes, end: int) -> None:
        if self._table_notice:
            block, self._table_notice = self._table_notice + block, b""
        kind, flags = _HEADERS, end
        while len(block) > _MAX_FRAME:
            self._write(kind, flags, stream.id, block[:_MAX_FRAME])
            kind, flags, block = _MORE, 0, block[_MAX_FRAME:]
        self._write(kind, flags | _END_HEADERS, stream.id, block)
        if end:
            self._conclude(stream, stream.peer_ended)

    def _write(self, kind: int, flags: int, stream_id: int, payload: Chunk) -> None:
        self._send(_FRAME.pack(len(payload) << 8 | kind, flags, stream_id) + payload)

    def _add(self, stream_id: int) -> Stream:
        self._last_stream = stream_id
        stream = self.streams[stream_id] = Stream(stream_id, self._first_window)
        return stream

    def _conclude(self, stream: Stream, both_ended: bool) -> None:
        if both_ended:
            self._forget(stream)
        else:
            self.reset(stream, ErrorCodes.NO_ERROR if self._server else ErrorCodes.CANCEL)

    def _forget(self, stream: Stream) -> None:
        del self.streams[stream.id]
        if stream.waiting:
            self.waiting_bytes -= sum(len(item[2]) for item in stream.waiting if item[0] == _DATA)
            stream.waiting = None
            del self._blocked[stream.id]
