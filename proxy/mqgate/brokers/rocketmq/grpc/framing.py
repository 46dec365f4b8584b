"""gRPC's messages inside an HTTP/2 stream, and the bounds on what is held of them."""

from itertools import islice

from mqgate.wire.http2.frames import MAX_WINDOW, STREAM_WINDOW
from mqgate.wire.http2.streams import Http2Sender, Http2Stream

MAX_SEND = 16 << 20  # RocketMQ's own limit on a frame between proxy and broker
MAX_REQUEST = 1 << 20  # any other request, and all of a send but its bodies
LARGE = 256 << 10  # from here, a send is walked before it is parsed
_MAX_FIELDS = 24576  # above what the most messages with the most properties have
_LARGE_AT_ONCE = 2 * MAX_SEND
_LONG_REPLIES_AT_ONCE = 8
_PREFIX = 5
_BODY = 4 << 3 | 2  # the tag of a message's body


def frame(message: bytes) -> bytes:
    return len(message).to_bytes(_PREFIX) + message


class MessageReader:
    """Puts one stream's messages together again."""

    __slots__ = ("_held", "_limit", "size")

    def __init__(self, limit: int) -> None:
        self.size = 0  # of the message under way, with its prefix, once that is known
        self._limit = limit
        self._held = bytearray()

    @property
    def missing(self) -> int:
        return self.size and self.size - len(self._held)

    def read(self, data: bytes) -> list[bytes]:
        """The messages that `data` completes. Raises `ValueError`."""
        held = self._held
        if not held and int.from_bytes(data[:_PREFIX]) == len(data) - _PREFIX <= self._limit:
            return [data[_PREFIX:]]
        held += data
        messages = []
        while len(held) >= _PREFIX:
            if held[0]:
                raise ValueError("a compressed gRPC message, which mqgate does not accept")
            self.size = _PREFIX + int.from_bytes(held[1:_PREFIX])
            if self.size - _PREFIX > self._limit:
                raise ValueError(f"a gRPC message of over {self._limit} bytes")
            if len(held) < self.size:
                break
            messages.append(bytes(memoryview(held)[_PREFIX : self.size]))
            del held[: self.size]
            self.size = 0
        return messages


class Intake:
    """Gives streams the credit to finish their messages, and large ones only a few at a time.

    Clients interleave their streams, so with equal credit all would be half received at once.
    """

    def __init__(self, connection: Http2Sender) -> None:
        self._connection = connection
        self._admitted: dict[Http2Stream, int] = {}  # with the size of its message
        self._line: dict[Http2Stream, MessageReader] = {}
        self._room = _LARGE_AT_ONCE

    def feed(self, stream: Http2Stream, reader: MessageReader) -> None:
        if reader.size != self._admitted.get(stream, reader.size):
            self.forget(stream)  # that message is complete
        if reader.size <= STREAM_WINDOW:
            if stream.credit < max(reader.missing, STREAM_WINDOW // 2):
                self._connection.grant_credit(stream, STREAM_WINDOW)
        elif stream in self._admitted:
            self._connection.grant_credit(stream, reader.missing)  # padding uses up credit
        elif stream.credit < reader.missing:
            self._line[stream] = reader
            self._admit()

    def forget(self, stream: Http2Stream) -> None:
        if stream in self._admitted or stream in self._line:
            self._room += self._admitted.pop(stream, 0)
            self._line.pop(stream, None)
            self._admit()

    def _admit(self) -> None:
        while self._line:
            stream, reader = next(iter(self._line.items()))
            if reader.size > self._room:
                return
            del self._line[stream]
            self._admitted[stream] = reader.size
            self._room -= reader.size
            self._connection.grant_credit(stream, reader.missing)


class LongReplies:
    """Lets a few replies at a time run past their first window, and those without a pause.

    The broker interleaves its streams too, so every poll could hold a large message half received.
    """

    def __init__(self, connection: Http2Sender) -> None:
        self._connection = connection
        self._line: dict[Http2Stream, bool] = {}

    def join(self, stream: Http2Stream) -> None:
        self._line[stream] = True
        self._admit()

    def forget(self, stream: Http2Stream) -> None:
        if self._line.pop(stream, False):
            self._admit()

    def _admit(self) -> None:
        for stream in islice(self._line, _LONG_REPLIES_AT_ONCE):
            if stream.credit < STREAM_WINDOW:
                self._connection.grant_credit(stream, MAX_WINDOW)


def check_large_send(data: bytes) -> None:
    """Raises `ValueError` unless the bulk of this request is message bodies.

    Parsed, an empty inner message takes 30 times its size, so this comes before parsing.
    """
    at = fields = bodies = 0
    message_end = 0
    while at < len(data):
        fields += 1
        size, start = _varint(data, at + 1)
        if fields > _MAX_FIELDS or data[at] & 0x87 != 2:
            raise ValueError("a large send with too many fields, or malformed ones")
        if at >= message_end:
            at, message_end = start, start + size
        else:
            bodies += size if data[at] == _BODY and start + size <= message_end else 0
            at = start + size
    if len(data) - bodies > MAX_REQUEST:
        raise ValueError(f"a send with over {MAX_REQUEST} bytes besides its bodies")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 5]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a malformed protobuf message")
