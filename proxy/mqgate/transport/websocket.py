"""The server's side of WebSocket, as a layer between TLS and a protocol's own bytes."""

import codecs
import contextlib
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from http import HTTPStatus

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import Connection, ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from mqgate.errors import Disconnected, ProtocolError
from mqgate.transport.stream import READ_SIZE, Stream
from mqgate.transport.tls import RECORD

MAX_REQUEST_BYTES = 32 * 1024  # of the HTTP request, which carries all of a site's cookies
MAX_EMPTY_FRAMES = 1000  # in a second, beyond one for each frame with data. Pings count.
_MAX_READ = RECORD
# A read may hold thousands of frames. Decoding this many takes a few milliseconds.
_FRAMES_AT_ONCE = 256
# wsproto decodes the host as IDNA, which is slow. A header can go on in an indented line.
_LONG_HOST = re.compile(rb"\nhost:(?:[^\n]|\n[ \t]){300}", re.IGNORECASE)

# Cuts the next bytes for the client into pieces, each with whether it ends a message.
Splitter = Callable[[bytes], Iterable[tuple[bytes, bool]]]


class WebSocketStream(Stream):
    """A plain `Stream` until `accept`. Then `received` counts the data inside the frames.

    With a `splitter`, messages are text wherever they are UTF-8, and clients may send either kind.
    Without one, all are binary, and they may end anywhere.
    """

    def __init__(self, sock: socket.socket, splitter: Splitter | None) -> None:
        super().__init__(sock, "client")
        self._splitter = splitter
        self._handshake: WSConnection | None = None
        self._frames: Connection | None = None
        self._ending: Disconnected | ProtocolError | None = None  # raised by the next read
        self._close_code: int = CloseReason.NORMAL_CLOSURE
        self._empty_frames = self._empty_second = 0
        self._pong: events.Pong | None = None  # for the latest ping, while there is a backlog
        self._sending: type[str] | type[bytes] | None = None  # the kind of an unfinished message
        self._half_character = b""

    async def read_request(self) -> events.Request:
        """Call `accept` or `reject` next. Raises `ProtocolError`."""
        if (start := await self.read_exactly(4)) != b"GET ":
            raise ProtocolError("this listener speaks WebSocket, and got no HTTP GET")
        head = start + await self.read_until(b"\r\n\r\n", MAX_REQUEST_BYTES)
        if _LONG_HOST.search(head):
            raise ProtocolError("the HTTP request's Host is too long")
        self._handshake = handshake = WSConnection(ConnectionType.SERVER)
        try:
            handshake.receive_data(head)
            request = next(handshake.events(), None)
        except (RemoteProtocolError, ValueError):
            request = None  # its text may quote a header, and so a secret
        if not isinstance(request, events.Request):
            self.reject(HTTPStatus.UPGRADE_REQUIRED, (b"sec-websocket-version", b"13"))
            raise ProtocolError("the HTTP request is no valid WebSocket upgrade")
        return request

    def reject(self, status: HTTPStatus, *headers: tuple[bytes, bytes]) -> None:
        assert self._handshake
        answer = events.RejectConnection(status, [(b"connection", b"close"), *headers])
        self.push((self._handshake.send(answer),))

    def accept(self, subprotocol: str | None) -> None:
        """No extension is agreed to, so there is no compression."""
        assert self._handshake
        self.push((self._handshake.send(events.AcceptConnection(subprotocol)),))
        self._frames, self._handshake = self._handshake.connection, None
        self._unread[:] = self._data_in(bytes(self._unread))
        self.received, self.sent = len(self._unread), 0

    def receive_now(self, most: int = READ_SIZE, fresh: bool = False) -> bytes:
        if self._frames is None or (self._unread and not fresh):
            return super().receive_now(most, fresh)
        if self._ending:
            raise type(self._ending)(*self._ending.args)  # a new one, which refers to no stream
        received = b"" if self.is_behind else super().receive_now(min(most, _MAX_READ), fresh=True)
        data = self._data_in(received)
        self.received += len(data) - len(received)
        return data

    def _data_in(self, received: bytes) -> bytes:
        """What comes before a close or a bad frame is still returned."""
        frames, pieces = self._frames, []
        assert frames
        frames.receive_data(received)
        self.is_behind = False
        for count, event in enumerate(frames.events(), start=1):
            if isinstance(event, events.CloseConnection):
                if frames.state is ConnectionState.OPEN:  # so it is wsproto's own
                    self._refuse(event.code, event.reason or "it cannot be read")
                else:
                    self._end(Disconnected("the client closed the connection"))
            elif isinstance(event, events.TextMessage) and not self._splitter:
                self._refuse(CloseReason.UNSUPPORTED_DATA, "it is text, but must be binary")
            elif isinstance(event, events.Message) and event.data:
                data = event.data
                pieces.append(data.encode() if isinstance(data, str) else data)
                self._empty_frames -= self._empty_frames > 0
            else:
                self._take_empty_frame(event)
            if self._ending:
                break
            if count == _FRAMES_AT_ONCE:
                self.is_behind = True
                break
        return b"".join(pieces)

    def _take_empty_frame(self, event: events.Event) -> None:
        """Such frames cost time, but count against no quota."""
        if (second := int(time.monotonic())) != self._empty_second:
            self._empty_frames, self._empty_second = 0, second
        self._empty_frames += 1
        if self._empty_frames > MAX_EMPTY_FRAMES:
            cause = f"over {MAX_EMPTY_FRAMES} in a second hold no data"
            self._refuse(CloseReason.POLICY_VIOLATION, cause)
        elif isinstance(event, events.Ping):
            self._pong = event.response()
            self._send_pong()

    def _send_pong(self) -> None:
        """A client that pings and does not read must not make the backlog grow."""
        frames = self._frames
        if self._pong and not self.backlog and frames and frames.state is ConnectionState.OPEN:
            pong, self._pong = self._pong, None
            super().push((frames.send(pong),))

    def send_backlog(self) -> None:
        super().send_backlog()
        self._send_pong()

    def _refuse(self, code: int, cause: str) -> None:
        self._close_code = code
        self._end(ProtocolError(f"bad WebSocket frame: {cause}"))

    def _end(self, ending: Disconnected | ProtocolError) -> None:
        self._ending = ending
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)  # makes it readable, so that a read follows

    def push(self, chunks: Sequence[bytes | memoryview]) -> bool:
        if (frames := self._frames) is None:
            return super().push(chunks)
        if frames.state is not ConnectionState.OPEN:
            raise Disconnected("the client closed the connection")
        if self._splitter is None:
            data = b"".join(chunks)
            return super().push((frames.send(events.BytesMessage(data)) if data else b"",))
        pieces = self._splitter(b"".join(chunks))
        messages = (each for piece in pieces for each in self._text_if_possible(*piece))
        return super().push([frames.send(each) for each in messages])

    def _text_if_possible(self, piece: bytes, is_last: bool) -> Iterator[events.Event]:
        """A long message is streamed, and its start may be UTF-8 where its rest is not.

        It is then cut in two. The client gets the very same bytes.
        """
        piece, self._half_character = self._half_character + piece, b""
        kind, self._sending = self._sending, None
        if kind is not bytes:
            try:
                text, used = codecs.utf_8_decode(piece, "strict", is_last)
            except UnicodeDecodeError:
                if kind is str:
                    yield events.TextMessage("")
            else:
                self._sending, self._half_character = None if is_last else str, piece[used:]
                yield events.TextMessage(text, message_finished=is_last)
                return
        self._sending = None if is_last else bytes
        yield events.BytesMessage(piece, message_finished=is_last)

    async def finish(self) -> None:
        frames, self._frames, self.is_behind = self._frames, None, False
        if frames and frames.state is not ConnectionState.CLOSED:
            with contextlib.suppress(Disconnected):
                self.push((frames.send(events.CloseConnection(self._close_code)),))
        await super().finish()
