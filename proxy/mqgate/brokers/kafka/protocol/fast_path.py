"""The fast path: strict walks over Produce and Fetch that leave record batches where they are.

A walk accepts a frame only if it accounts for every byte, meets no tag, and finds no name but
those already allowed. Anything else, valid or not, is left to the codec and the full checks.
A walk may raise `OVERRUN`, which is a no as well.
"""

import struct
from collections.abc import Container

from mqgate.wire.kafka.framing import INT32, MAX_STRING_BYTES, read_varint

OVERRUN = (IndexError, ValueError, struct.error)
NO_SESSION = struct.pack(">ii", 0, -1)
_NEW_SESSION = struct.pack(">ii", 0, 0)
_CONSUMER = INT32.pack(-1)  # any other replica id can be a follower, whom topic ACLs do not bind
_MAX_PARTS = 5000  # keeps one walk to a few milliseconds
_int32 = INT32.unpack_from


def _after_client_id(data: bytes, start: int) -> int:
    length = data[start + 12] * 256 + data[start + 13]
    if length <= MAX_STRING_BYTES:
        return start + 14 + length
    if length != 0xFFFF:
        raise ValueError
    return start + 14


def _length(data: bytes, at: int, flexible: bool, width: int) -> tuple[int, int]:
    """The length of a string (`width` 2) or of an array (4), which may not be null."""
    if flexible:
        length, at = read_varint(data, at)
        length -= 1
    else:
        length = int.from_bytes(data[at : at + width], "big", signed=True)
        at += width
    if length < 0 or (width == 2 and length > MAX_STRING_BYTES):
        raise ValueError
    return length, at


def produce(
    data: bytes, start: int, end: int, topics: Container[bytes], transactions: Container[bytes]
) -> int | None:
    """The `acks` of an acceptable Produce request of version 0 to 12."""
    version = data[start + 7]
    at = _after_client_id(data, start)
    if version >= 9:
        return _flexible_produce(data, at, end, topics, transactions)
    if version >= 3:
        if data.startswith(b"\xff\xff", at):
            at += 2
        else:
            length, at = _length(data, at, False, 2)
            if data[at : (at := at + length)] not in transactions:
                return None
    acks = data[at] | data[at + 1]
    parts = count = _int32(data, at + 6)[0]
    at += 10
    if count <= 0:
        return None
    for _ in range(count):
        length = data[at] << 8 | data[at + 1]
        if data[at + 2 : (at := at + 2 + length)] not in topics:
            return None
        partitions = _int32(data, at)[0]
        parts += partitions
        at += 4
        if partitions < 0 or parts > _MAX_PARTS:
            return None
        for _ in range(partitions):
            size = _int32(data, at + 4)[0]
            if size < 0:
                return None
            at += 8 + size
    return acks if at == end else None


def _flexible_produce(
    data: bytes, at: int, end: int, topics: Container[bytes], transactions: Container[bytes]
) -> int | None:
    if data[at]:
        return None
    if data[at + 1]:
        length, at = _length(data, at + 1, True, 2)
        if data[at : (at := at + length)] not in transactions:
            return None
    else:
        at += 2
    acks = data[at] | data[at + 1]
    # Nearly every count and length takes one byte, so that case is spelled out. Nearly every loop
    # runs once, which takes less time than making a `range`.
    count = data[at + 6] - 1
    count, at = (count, at + 7) if 0 <= count < 127 else _length(data, at + 6, True, 4)
    parts = count
    while count:
        count -= 1
        length = data[at] - 1
        length, at = (length, at + 1) if 0 <= length < 127 else _length(data, at, True, 2)
        if data[at : (at := at + length)] not in topics:
            return None
        inner = data[at] - 1
        inner, at = (inner, at + 1) if 0 <= inner < 127 else _length(data, at, True, 4)
        parts += inner
        if parts > _MAX_PARTS:
            return None
        while inner:
            inner -= 1
            size, at = read_varint(data, at + 4)
            at += size
            if not size or data[at - 1]:
                return None
        if data[at]:
            return None
        at += 1
    return acks if at + 1 == end and not data[at] else None


def plain_produce_response(data: bytes, start: int, end: int) -> bool:
    """Whether a flexible Produce response is free of tags, where leaders' addresses stand."""
    # The usual one has one topic with one partition, and no byte to spare for anything else.
    name = data[start + 10]
    if end - start == 50 + name and name < 0x80:
        return data[start + 9] == 2 == data[start + 10 + name] and not data[start + 8]
    count, at = read_varint(data, start + 9)
    for _ in range(count - 1):
        length, at = read_varint(data, at)
        partitions, at = read_varint(data, at + length - 1)
        for _ in range(partitions - 1):
            # After 30 bytes of numbers: no record errors, no error message, no tags.
            if data[at + 30 : (at := at + 33)] != b"\1\0\0":
                return False
        if data[at]:
            return False
        at += 1
    return at + 5 == end and not data[start + 8] and not data[end - 1]


def fetch(frame: bytes, topics: Container[bytes]) -> tuple[bytes, list[bytes]] | None:
    """An acceptable Fetch request of version 4 to 12, made sessionless, and its topics."""
    version = frame[7]
    flexible = version >= 12
    at = _after_client_id(frame, 0)
    if version < 4 or not frame.startswith(bytes(flexible) + _CONSUMER, at):
        return None
    at += flexible + 17
    if version >= 7:
        if frame.startswith(_NEW_SESSION, at):
            frame = frame[:at] + NO_SESSION + frame[at + 8 :]
        elif not frame.startswith(NO_SESSION, at):
            return None
        at += 8
    stride = 16 + 8 * (version >= 5) + 4 * (version >= 9) + 5 * flexible
    count, at = _length(frame, at, flexible, 4)
    if count > _MAX_PARTS:
        return None
    names = []
    for _ in range(count):
        length, at = _length(frame, at, flexible, 2)
        names.append(frame[at : at + length])
        partitions, at = _length(frame, at + length, flexible, 4)
        end = at + partitions * stride
        if names[-1] not in topics:
            return None
        if flexible and (frame[end] or frame[at + stride - 1 : end : stride].strip(b"\0")):
            return None
        at = end + flexible
    if version >= 7:
        forgotten, at = _length(frame, at, flexible, 4)
        if forgotten:
            return None
    if version >= 11:
        rack, at = _length(frame, at, flexible, 2)
        at += rack
    if at + flexible != len(frame) or (flexible and frame[at]):
        return None
    return frame, names
