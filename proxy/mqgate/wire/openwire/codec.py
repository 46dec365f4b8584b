"""Frames to records and back. A record is a dict of a layout's fields, with its `type`."""

import struct
from collections.abc import Container, Iterator
from typing import Any

from mqgate.errors import ProtocolError
from mqgate.wire import Chunk
from mqgate.wire.openwire.layouts import LAYOUTS, LENGTH_BYTES, MESSAGES, NEWEST, SLOTS, Type

Record = dict[str, Any]

_NUMBERS = {code: struct.Struct(f">{form}") for code, form in zip("byil", "?biq", strict=True)}
_MAX_DEPTH = 8
_MAX_FIELD_BYTES = 4 << 20  # other than a body


class _Reader:
    def __init__(self, frame: Chunk, version: int, from_client: bool) -> None:
        self._data = frame
        self._layouts = LAYOUTS[version]
        self._from_client = from_client
        self.at = LENGTH_BYTES

    def _take(self, size: int) -> Chunk:
        start, self.at = self.at, self.at + size
        if self.at > len(self._data):
            raise ProtocolError("a frame ends before its fields do")
        return self._data[start : self.at]

    def _size(self, width: int) -> int:
        return int.from_bytes(self._take(width))

    def record(self, allowed: Container[int], place: str, depth: int, last: str = "") -> Record:
        """Reads the fields up to the one named `last`, or all of them."""
        number = self._size(1)
        if number not in allowed:
            what = "a nested object" if depth else "an unknown or forbidden command"
            raise ProtocolError(f"{what} of type {number}{place}")
        if depth > _MAX_DEPTH:
            raise ProtocolError(f"objects are nested more than {_MAX_DEPTH} deep")
        record: Record = {"type": number}
        data = self._data
        for name, code, required in self._layouts[number]:
            if form := _NUMBERS.get(code):
                (record[name],) = form.unpack(self._take(form.size))
            elif self.at < len(data) and not data[self.at]:
                if required:
                    raise ProtocolError(f"{Type(number).name.lower()} has no {name}")
                self.at += 1
                record[name] = None
            else:
                record[name] = self.value(name, code, depth)
            if name == last:
                break
        return record

    def value(self, name: str, code: str, depth: int) -> Any:
        if not self._size(1):
            return None
        if code in ("s", "B"):
            value = self._take(self._size(2 if code == "s" else 4))
            if name == "body":
                return value
            if len(value) > _MAX_FIELD_BYTES and self._from_client:
                raise ProtocolError(
                    f"the field {name} is over the limit of {_MAX_FIELD_BYTES} bytes"
                )
            return bytes(value)
        if code == "t":
            return self.value(name, "s", depth), self.value(name, "s", depth)
        if code.startswith("["):
            count = self._size(2)
            if count and self._from_client:
                raise ProtocolError(f"only a network bridge fills in a {name}")
            return [self.value(name, code[1:-1], depth) for _ in range(count)]
        allowed = () if code == "advice" and self._from_client else SLOTS[code]
        return self.record(allowed, f" is not allowed as {name}", depth + 1)


def decode(frame: Chunk, version: int, client_may_send: Container[int] | None = None) -> Record:
    """One whole frame, length included. Without `client_may_send`, it is the broker's.

    From a view, a message's body comes as a view.
    """
    reader = _Reader(frame, version, client_may_send is not None)
    record = reader.record(LAYOUTS[version] if client_may_send is None else client_may_send, "", 0)
    # The broker ignores the length, and would run what is left over as another command.
    if reader.at != len(frame):
        raise ProtocolError(f"a frame has {len(frame) - reader.at} surplus bytes")
    return record


def decode_message_start(start: Chunk, version: int) -> Record:
    """The fields of a client's message up to its transaction, from the front of its frame."""
    return _Reader(start, version, from_client=True).record(MESSAGES, "", 0, last="transaction")


def decode_subscriptions(frame: bytes) -> Iterator[Record]:
    """The entries of a SUBSCRIPTION_LIST, which can be too many to decode in one time slice."""
    reader = _Reader(frame, NEWEST, from_client=False)
    reader.record((Type.SUBSCRIPTION_LIST,), "", 0)
    while reader.at < len(frame):
        yield reader.value("subscription", "declaration", 0)


def _write_record(out: list[Chunk], record: Record, version: int) -> None:
    out.append(record["type"].to_bytes(1))
    for name, code, _ in LAYOUTS[version][record["type"]]:
        if form := _NUMBERS.get(code):
            out.append(form.pack(record.get(name, 0)))
        else:
            _write_value(out, code, record.get(name), version)


def _write_value(out: list[Chunk], code: str, value: Any, version: int) -> None:
    if value is None:
        out.append(b"\0")
        return
    out.append(b"\1")
    if code in ("s", "B"):
        out += len(value).to_bytes(2 if code == "s" else 4), value
    elif code == "t":
        for text in value:
            _write_value(out, "s", text, version)
    elif code.startswith("["):
        out.append(len(value).to_bytes(2))
        for item in value:
            _write_value(out, code[1:-1], item, version)
    else:
        _write_record(out, value, version)


def _pieces(record: Record, version: int) -> list[Chunk]:
    out: list[Chunk] = [b""]
    _write_record(out, record, version)
    out[0] = sum(map(len, out)).to_bytes(LENGTH_BYTES)
    return out


def encode(record: Record, version: int = NEWEST) -> bytes:
    """A whole frame. Fields that `record` lacks are zero or null."""
    return b"".join(_pieces(record, version))


def encode_uncopied(record: Record, version: int) -> list[Chunk]:
    """`encode`, with a body that is a view left as it is."""
    out, body = _pieces(record, version), record.get("body")
    if not isinstance(body, memoryview):
        return [b"".join(out)]
    at = next(index for index, piece in enumerate(out) if piece is body)
    return [b"".join(out[:at]), body, b"".join(out[at + 1 :])]


def nested(record: Record) -> bytes:
    """An id or a destination, as it stands inside a frame."""
    return b"\1" + encode(record)[LENGTH_BYTES:]
