"""Frames and methods. Names stay bytes."""

import enum
import struct

from mqgate.errors import ProtocolError

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
# AMQP 0-9, which RabbitMQ serves as 0-9-1. Celery sends it up to version 4.
OLD_PROTOCOL_HEADER = b"AMQP\x01\x01\x00\x09"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_HEAD = struct.Struct(">BHI")  # type, channel, size of the payload
METHOD_HEAD = struct.Struct(">BHII")  # and the id of the method
END_MARKER = 0xCE
FRAME_END = bytes([END_MARKER])
OVERHEAD = FRAME_HEAD.size + 1  # the bytes of a frame that are not payload
MAX_SHORT_BYTES = 255
TICKET = b"\0\0"  # a reserved field that most methods begin with
NO_FLAGS = b"\0"
PASSIVE_ONLY = b"\1"  # as the flags of queue.declare or exchange.declare

_CLOSE = struct.Struct(">HB")  # the reply code, and the length of the reply text


def _id(class_id: int, method_id: int) -> int:
    return class_id << 16 | method_id


class Method(enum.IntEnum):
    """The class and method ids, as the first four bytes of a method frame's payload."""

    START = _id(10, 10)
    START_OK = _id(10, 11)
    SECURE = _id(10, 20)
    SECURE_OK = _id(10, 21)
    TUNE = _id(10, 30)
    TUNE_OK = _id(10, 31)
    OPEN = _id(10, 40)
    OPEN_OK = _id(10, 41)
    CLOSE = _id(10, 50)
    CLOSE_OK = _id(10, 51)
    BLOCKED = _id(10, 60)
    UNBLOCKED = _id(10, 61)
    UPDATE_SECRET = _id(10, 70)
    UPDATE_SECRET_OK = _id(10, 71)
    CHANNEL_OPEN = _id(20, 10)
    CHANNEL_OPEN_OK = _id(20, 11)
    CHANNEL_FLOW = _id(20, 20)
    CHANNEL_FLOW_OK = _id(20, 21)
    CHANNEL_CLOSE = _id(20, 40)
    CHANNEL_CLOSE_OK = _id(20, 41)
    ACCESS_REQUEST = _id(30, 10)
    EXCHANGE_DECLARE = _id(40, 10)
    EXCHANGE_DECLARE_OK = _id(40, 11)
    EXCHANGE_DELETE = _id(40, 20)
    EXCHANGE_DELETE_OK = _id(40, 21)
    EXCHANGE_BIND = _id(40, 30)
    EXCHANGE_UNBIND = _id(40, 40)
    EXCHANGE_UNBIND_OK = _id(40, 51)
    QUEUE_DECLARE = _id(50, 10)
    QUEUE_DECLARE_OK = _id(50, 11)
    QUEUE_BIND = _id(50, 20)
    QUEUE_PURGE = _id(50, 30)
    QUEUE_DELETE = _id(50, 40)
    QUEUE_DELETE_OK = _id(50, 41)
    QUEUE_UNBIND = _id(50, 50)
    QUEUE_UNBIND_OK = _id(50, 51)
    QOS = _id(60, 10)
    CONSUME = _id(60, 20)
    CANCEL = _id(60, 30)
    CANCEL_OK = _id(60, 31)
    PUBLISH = _id(60, 40)
    DELIVER = _id(60, 60)
    GET = _id(60, 70)
    GET_OK = _id(60, 71)
    GET_EMPTY = _id(60, 72)
    ACK = _id(60, 80)
    REJECT = _id(60, 90)
    RECOVER_ASYNC = _id(60, 100)
    RECOVER = _id(60, 110)
    NACK = _id(60, 120)
    CONFIRM_SELECT = _id(85, 10)
    TX_SELECT = _id(90, 10)
    TX_SELECT_OK = _id(90, 11)
    TX_COMMIT = _id(90, 20)
    TX_COMMIT_OK = _id(90, 21)
    TX_ROLLBACK = _id(90, 30)


# The replies to the methods that change mqgate's record of the topology only if they succeed.
REPLIES = {
    Method.QUEUE_DECLARE: Method.QUEUE_DECLARE_OK,
    Method.QUEUE_DELETE: Method.QUEUE_DELETE_OK,
    Method.QUEUE_UNBIND: Method.QUEUE_UNBIND_OK,
    Method.EXCHANGE_DELETE: Method.EXCHANGE_DELETE_OK,
    Method.EXCHANGE_UNBIND: Method.EXCHANGE_UNBIND_OK,
}


class ReplyCode(enum.IntEnum):
    """Reply codes. RabbitMQ begins each reply text with the name."""

    REPLY_SUCCESS = 200
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540


class ConnectionException(ProtocolError):
    """AMQP's term for an error that ends the whole connection. `code` is for the client."""

    def __init__(self, cause: str, code: ReplyCode = ReplyCode.FRAME_ERROR) -> None:
        super().__init__(cause)
        self.code = code


class Reader:
    """Reads the fields of a payload in turn. `short` and `long` are the two kinds of string."""

    __slots__ = ("_at", "_data", "_end")

    def __init__(self, data: bytes, start: int = 0, end: int | None = None) -> None:
        self._data = data
        self._at = start
        self._end = len(data) if end is None else end

    def take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if self._at > self._end:
            raise ConnectionException("a frame is shorter than its fields")
        return self._data[start : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def short(self) -> bytes:
        return self.take(self.take(1)[0])

    def long(self) -> bytes:
        return self.take(self.number(4))

    def name(self) -> bytes:
        """A short string, which the broker wants in UTF-8 in every method but basic.publish."""
        value = self.short()
        try:
            value.decode()
        except UnicodeDecodeError:
            raise ConnectionException("a name is not valid UTF-8") from None
        return value

    def finish(self) -> None:
        if self._at != self._end:
            raise ConnectionException("a frame is longer than its fields")


def check_end(data: bytes, end: int) -> None:
    """Of the frame that ends at `data[end]`."""
    if data[end - 1] != END_MARKER:
        raise ConnectionException("a frame lacks its end marker")


def read_method(frame: bytes) -> tuple[int, Reader]:
    """The id of a whole method frame, and a reader of its fields."""
    fields = Reader(frame, FRAME_HEAD.size, len(frame) - 1)
    return fields.number(4), fields


def short(value: bytes) -> bytes:
    return bytes([len(value)]) + value


def long(value: bytes) -> bytes:
    return len(value).to_bytes(4) + value


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_HEAD.pack(kind, channel, len(payload)) + payload + FRAME_END


def method(channel: int, method_id: int, *fields: bytes) -> bytes:
    return frame(METHOD, channel, method_id.to_bytes(4) + b"".join(fields))


def close(channel: int, code: ReplyCode, cause: str, failed_method: int = 0) -> bytes:
    """channel.close, or connection.close on channel 0."""
    text = f"{code.name} - {cause}".encode(errors="replace")
    if len(text) > MAX_SHORT_BYTES:
        text = text[: MAX_SHORT_BYTES - 3].decode(errors="ignore").encode() + b"..."
    method_id = Method.CHANNEL_CLOSE if channel else Method.CLOSE
    return method(channel, method_id, _CLOSE.pack(code, len(text)), text, failed_method.to_bytes(4))


HEARTBEAT_FRAME = frame(HEARTBEAT, 0, b"")
NORMAL_CLOSE = close(0, ReplyCode.REPLY_SUCCESS, "closed by mqgate")
