"""Frames, methods and field tables, read as RabbitMQ reads them. Names stay bytes."""

import enum
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mqgate.errors import ProtocolError

GREETING = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_HEAD = struct.Struct(">BHI")  # type, channel, size of the payload
METHOD_HEAD = struct.Struct(">BHII")  # and the id of the method
FRAME_END = b"\xce"
OVERHEAD = FRAME_HEAD.size + 1
MAX_TABLE_ENTRIES = 10_000

_CLOSE = struct.Struct(">HB")
# RabbitMQ's types, which are not the specification's: `s` is an integer and `U` is unknown.
_FIXED_SIZES = {
    kind: size
    for kinds, size in {b"V": 0, b"tbB": 1, b"su": 2, b"Iif": 4, b"D": 5, b"lLdT": 8}.items()
    for kind in kinds
}
_SIZED = frozenset(b"SxAF")
STRING, ARRAY, TABLE, BOOLEAN = b"SAFt"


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


# Of the methods that change what mqgate remembers only if they succeed.
REPLIES = {
    Method.QUEUE_DECLARE: Method.QUEUE_DECLARE_OK,
    Method.QUEUE_DELETE: Method.QUEUE_DELETE_OK,
    Method.QUEUE_UNBIND: Method.QUEUE_UNBIND_OK,
    Method.EXCHANGE_DELETE: Method.EXCHANGE_DELETE_OK,
    Method.EXCHANGE_UNBIND: Method.EXCHANGE_UNBIND_OK,
}


class Code(enum.IntEnum):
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
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540


class Violation(ProtocolError):
    """A fault that ends the whole connection, with the code to tell the client."""

    def __init__(self, cause: str, code: Code = Code.FRAME_ERROR) -> None:
        super().__init__(cause)
        self.code = code


class Refusal(Exception):
    """A reason to close one channel."""

    def __init__(self, code: Code, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class Field(NamedTuple):
    """A value in a table or array, undecoded. Nothing descends into one unasked."""

    kind: int
    raw: bytes


class Reader:
    """Takes the fields of a payload in turn."""

    __slots__ = ("_at", "_data", "_end")

    def __init__(self, data: bytes, start: int = 0, end: int | None = None) -> None:
        self._data = data
        self._at = start
        self._end = len(data) if end is None else end

    def take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if self._at > self._end:
            raise Violation("a frame is shorter than its fields")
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
            raise Violation("a name is not valid UTF-8") from None
        return value

    def finish(self) -> None:
        if self._at != self._end:
            raise Violation("a frame is longer than its fields")


def read_method(frame: bytes) -> tuple[int, Reader]:
    """The id of a whole method frame, and a reader of its fields."""
    fields = Reader(frame, FRAME_HEAD.size, len(frame) - 1)
    return fields.number(4), fields


def _entries(data: bytes, keyed: bool) -> Iterator[tuple[bytes, int, int, int]]:
    """The key, kind, start and end of each value in a table or array without its length."""
    at, size, key = 0, len(data), b""
    try:
        for _ in range(MAX_TABLE_ENTRIES):
            if at == size:
                return
            if keyed:
                start = at + 1
                at = start + data[at]
                key = data[start:at]
            kind = data[at]
            if kind in _FIXED_SIZES:
                start = at + 1
                at = start + _FIXED_SIZES[kind]
            elif kind in _SIZED:
                start = at + 5
                at = start + int.from_bytes(data[at + 1 : start])
            else:
                raise Violation(f"a table holds a value of the unknown type {kind}")
            if at > size:
                raise IndexError
            yield key, kind, start, at
    except IndexError:
        raise Violation("a frame is shorter than its fields") from None
    if at < size:
        raise Violation(f"a table or array has over {MAX_TABLE_ENTRIES} entries")


def pick(table: bytes, *keys: bytes) -> dict[bytes, Field]:
    """These keys' values in a table without its length. Readers differ on which repeat wins."""
    found: dict[bytes, Field] = {}
    for key, kind, start, end in _entries(table, keyed=True):
        if key in found:
            raise Refusal(Code.PRECONDITION_FAILED, f"'{key.decode()}' is given twice")
        if key in keys:
            found[key] = Field(kind, table[start:end])
    return found


def items(array: bytes) -> list[Field]:
    return [Field(kind, array[start:end]) for _, kind, start, end in _entries(array, keyed=False)]


def as_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def short(value: bytes) -> bytes:
    return bytes([len(value)]) + value


def long(value: bytes) -> bytes:
    return len(value).to_bytes(4) + value


def table(entries: Mapping[str, object]) -> bytes:
    """Of booleans, tables and text."""

    def encode(value: object) -> bytes:
        if isinstance(value, bool):
            return bytes([BOOLEAN, value])
        if isinstance(value, Mapping):
            return b"F" + table(value)
        return b"S" + long(str(value).encode(errors="replace"))

    return long(b"".join(short(key.encode()) + encode(value) for key, value in entries.items()))


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_HEAD.pack(kind, channel, len(payload)) + payload + FRAME_END


def method(channel: int, method_id: int, *fields: bytes) -> bytes:
    return frame(METHOD, channel, method_id.to_bytes(4) + b"".join(fields))


def close(channel: int, code: Code, cause: str, offender: int = 0) -> bytes:
    """channel.close, or connection.close on channel 0."""
    text = f"{code.name} - {cause}".encode(errors="replace")
    if len(text) > 255:
        text = text[:252].decode(errors="ignore").encode() + b"..."
    method_id = Method.CHANNEL_CLOSE if channel else Method.CLOSE
    return method(channel, method_id, _CLOSE.pack(code, len(text)), text, offender.to_bytes(4))


HEARTBEAT_FRAME = frame(HEARTBEAT, 0, b"")
GOODBYE = close(0, Code.REPLY_SUCCESS, "closed by mqgate")
