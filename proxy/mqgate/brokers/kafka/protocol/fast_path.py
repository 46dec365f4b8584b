"""The fast path: strict walks over Produce and Fetch that leave record batches where they are.

A walk accepts a frame only if it accounts for every byte, meets no tag, and finds no name but
those already allowed. Anything else, valid or not, is left to the codec and the full checks.
A walk may raise `OVERRUN`, which also means that it does not accept the frame.

In a flexible version, a length or count is a varint of one more than its value (0 is null), and
each struct ends with its count of tags. In the others, a string's length takes 2 bytes, and the
length of an array or of records takes 4.
"""

import struct
from collections.abc import Container

from mqgate.wire.kafka.framing import (
    CLIENT_ID_AT,
    INT16,
    INT32,
    MAX_STRING_BYTES,
    NO_TAGS,
    RESPONSE_START,
    read_varint,
)
from mqgate.wire.kafka.records import count_records

OVERRUN = (IndexError, ValueError, struct.error)
FIRST_TRANSACTIONAL_PRODUCE = 3
FIRST_FLEXIBLE_PRODUCE = 9
FIRST_FETCH_WITH_SESSIONS = 7
_FIRST_WALKED_FETCH = 4
_FIRST_FETCH_WITH_LOG_START = 5
_FIRST_FETCH_WITH_LEADER_EPOCH = 9
_FIRST_FETCH_WITH_RACK = 11
_FIRST_FLEXIBLE_FETCH = 12

_MAX_ENTRIES = 5000  # topics and partitions; keeps one walk to a few milliseconds
_VERSION_AT = 7  # the low byte of a request's version
_STRING_LENGTH_BYTES, _COUNT_BYTES = INT16.size, INT32.size
_NULL_STRING = INT16.pack(-1)
_MAX_ONE_BYTE_LENGTH = 126  # in a flexible version

_ACKS_AND_TIMEOUT_BYTES = 6
_INDEX_BYTES = 4  # a partition's number

_NO_SESSION = struct.pack(">ii", 0, -1)  # a session's id and epoch
_NEW_SESSION = struct.pack(">ii", 0, 0)
_CONSUMER = INT32.pack(-1)  # any other replica id can be a follower, whom topic ACLs do not bind
# The replica id, the longest wait, the least and the most bytes, and the isolation level.
_FETCH_SETTINGS_BYTES = 17

# Offsets in a flexible Produce response.
_HEADER_TAGS_AT = RESPONSE_START.size
_TOPIC_COUNT_AT = _HEADER_TAGS_AT + 1
_FIRST_NAME_AT = _TOPIC_COUNT_AT + 1
_COUNT_OF_ONE = 2
_PARTITION_NUMBERS_BYTES = 30  # its index, error code, base offset, append time and log start
_PLAIN_PARTITION_END = b"\1\0\0"  # no record errors, no error message, no tags
_PLAIN_PARTITION_BYTES = _PARTITION_NUMBERS_BYTES + len(_PLAIN_PARTITION_END)
_THROTTLE_AND_TAGS_BYTES = 5
# With one partition, less the topic's name and its length. The 2 are its count and its tags.
_ONE_PARTITION_RESPONSE_BYTES = (
    _FIRST_NAME_AT + 2 + _PLAIN_PARTITION_BYTES + _THROTTLE_AND_TAGS_BYTES
)

_read_int32 = INT32.unpack_from


def _after_client_id(data: bytes, start: int) -> int:
    at = start + CLIENT_ID_AT
    length = data[at] * 256 + data[at + 1]
    if length <= MAX_STRING_BYTES:
        return at + _STRING_LENGTH_BYTES + length
    if not data.startswith(_NULL_STRING, at):
        raise ValueError
    return at + _STRING_LENGTH_BYTES


def _length(data: bytes, at: int, flexible: bool, width: int) -> tuple[int, int]:
    """The length of a string or of an array, which may not be null, and the offset after it."""
    if flexible:
        length, at = read_varint(data, at)
        length -= 1
    else:
        length = int.from_bytes(data[at : at + width], "big", signed=True)
        at += width
    if length < 0 or (width == _STRING_LENGTH_BYTES and length > MAX_STRING_BYTES):
        raise ValueError
    return length, at


def produce(
    data: bytes,
    start: int,
    end: int,
    topics: Container[bytes],
    transactions: Container[bytes],
    counts: list[int] | None = None,
) -> int | None:
    """For an acceptable Produce request of version 0 to 12: 0 if its `acks` is 0, else not 0.

    Each partition's number of messages is appended to `counts`, even if the walk then fails.
    """
    version = data[start + _VERSION_AT]
    at = _after_client_id(data, start)
    if version >= FIRST_FLEXIBLE_PRODUCE:
        return _flexible_produce(data, at, end, topics, transactions, counts)
    if version >= FIRST_TRANSACTIONAL_PRODUCE:
        if data.startswith(_NULL_STRING, at):
            at += _STRING_LENGTH_BYTES
        else:
            length, at = _length(data, at, False, _STRING_LENGTH_BYTES)
            if data[at : (at := at + length)] not in transactions:
                return None
    acks = data[at] | data[at + 1]
    at += _ACKS_AND_TIMEOUT_BYTES
    entries = count = _read_int32(data, at)[0]
    at += _COUNT_BYTES
    if count <= 0:
        return None
    for _ in range(count):
        length = data[at] << 8 | data[at + 1]
        at += _STRING_LENGTH_BYTES
        if data[at : (at := at + length)] not in topics:
            return None
        partitions = _read_int32(data, at)[0]
        entries += partitions
        at += _COUNT_BYTES
        if partitions < 0 or entries > _MAX_ENTRIES:
            return None
        for _ in range(partitions):
            at += _INDEX_BYTES
            size = _read_int32(data, at)[0]
            if size < 0:
                return None
            if counts is not None:
                counts.append(count_records(data, at + _COUNT_BYTES, size))
            at += _COUNT_BYTES + size
    return acks if at == end else None


def _flexible_produce(
    data: bytes,
    at: int,
    end: int,
    topics: Container[bytes],
    transactions: Container[bytes],
    counts: list[int] | None = None,
) -> int | None:
    if data[at]:  # the header's tags
        return None
    if data[at + 1]:  # a transactional id
        length, at = _length(data, at + 1, True, _STRING_LENGTH_BYTES)
        if data[at : (at := at + length)] not in transactions:
            return None
    else:
        at += 2
    acks = data[at] | data[at + 1]
    at += _ACKS_AND_TIMEOUT_BYTES
    # Nearly every count and length takes one byte, so that case is spelled out. Nearly every loop
    # runs once, which takes less time than making a `range`.
    if 0 <= (count := data[at] - 1) <= _MAX_ONE_BYTE_LENGTH:
        at += 1
    else:
        count, at = _length(data, at, True, _COUNT_BYTES)
    if not count:
        return None
    entries = count
    while count:
        count -= 1
        if 0 <= (length := data[at] - 1) <= _MAX_ONE_BYTE_LENGTH:
            at += 1
        else:
            length, at = _length(data, at, True, _STRING_LENGTH_BYTES)
        if data[at : (at := at + length)] not in topics:
            return None
        if 0 <= (partitions := data[at] - 1) <= _MAX_ONE_BYTE_LENGTH:
            at += 1
        else:
            partitions, at = _length(data, at, True, _COUNT_BYTES)
        entries += partitions
        if entries > _MAX_ENTRIES:
            return None
        while partitions:
            partitions -= 1
            size, at = read_varint(data, at + _INDEX_BYTES)
            if counts is not None:
                counts.append(count_records(data, at, size - 1))
            at += size  # one more than the records take, which covers the partition's tags
            if not size or data[at - 1]:
                return None
        if data[at]:  # the topic's tags
            return None
        at += 1
    return acks if at + 1 == end and not data[at] else None


def plain_produce_response(data: bytes, start: int, end: int) -> bool:
    """Whether a flexible Produce response is free of tags, which may hold leaders' addresses."""
    if data[start + _HEADER_TAGS_AT]:
        return False
    # The usual one has one topic with one partition, and no byte to spare for anything else.
    name_bytes = data[start + _FIRST_NAME_AT]  # its varint counts itself, if it takes one byte
    if end - start == _ONE_PARTITION_RESPONSE_BYTES + name_bytes and name_bytes < 0x80:
        partition_count = data[start + _FIRST_NAME_AT + name_bytes]
        return data[start + _TOPIC_COUNT_AT] == partition_count == _COUNT_OF_ONE
    count, at = read_varint(data, start + _TOPIC_COUNT_AT)
    for _ in range(count - 1):
        length, at = read_varint(data, at)
        partitions, at = read_varint(data, at + length - 1)
        for _ in range(partitions - 1):
            if not data.startswith(_PLAIN_PARTITION_END, at + _PARTITION_NUMBERS_BYTES):
                return False
            at += _PLAIN_PARTITION_BYTES
        if data[at]:  # the topic's tags
            return False
        at += 1
    return at + _THROTTLE_AND_TAGS_BYTES == end and not data[end - 1]


def _fetch_partition_bytes(version: int) -> int:
    layout = ">iqi"  # its number, the offset to read from, and the most bytes
    layout += "q" * (version >= _FIRST_FETCH_WITH_LOG_START)
    layout += "i" * (version >= _FIRST_FETCH_WITH_LEADER_EPOCH)
    layout += "ib" * (version >= _FIRST_FLEXIBLE_FETCH)  # the last fetched epoch, and tags
    return struct.calcsize(layout)


_FETCH_PARTITION_BYTES = tuple(map(_fetch_partition_bytes, range(_FIRST_FLEXIBLE_FETCH + 1)))


def fetch(frame: bytes, topics: Container[bytes]) -> tuple[bytes, list[bytes]] | None:
    """An acceptable Fetch request of version 4 to 12, made sessionless, and its topics."""
    version = frame[_VERSION_AT]
    flexible = version >= _FIRST_FLEXIBLE_FETCH
    tags = NO_TAGS if flexible else b""
    at = _after_client_id(frame, 0)
    if version < _FIRST_WALKED_FETCH or not frame.startswith(tags + _CONSUMER, at):
        return None
    at += len(tags) + _FETCH_SETTINGS_BYTES
    if version >= FIRST_FETCH_WITH_SESSIONS:
        if frame.startswith(_NEW_SESSION, at):
            frame = frame[:at] + _NO_SESSION + frame[at + len(_NO_SESSION) :]
        elif not frame.startswith(_NO_SESSION, at):
            return None
        at += len(_NO_SESSION)
    stride = _FETCH_PARTITION_BYTES[version]
    count, at = _length(frame, at, flexible, _COUNT_BYTES)
    if count > _MAX_ENTRIES:
        return None
    names = []
    for _ in range(count):
        length, at = _length(frame, at, flexible, _STRING_LENGTH_BYTES)
        names.append(frame[at : at + length])
        partitions, at = _length(frame, at + length, flexible, _COUNT_BYTES)
        end = at + partitions * stride
        if names[-1] not in topics:
            return None
        # The topic's tags, and each partition's, which are its last byte.
        if flexible and (frame[end] or frame[at + stride - 1 : end : stride].strip(NO_TAGS)):
            return None
        at = end + len(tags)
    if version >= FIRST_FETCH_WITH_SESSIONS:
        forgotten_topics, at = _length(frame, at, flexible, _COUNT_BYTES)
        if forgotten_topics:
            return None
    if version >= _FIRST_FETCH_WITH_RACK:
        rack_length, at = _length(frame, at, flexible, _STRING_LENGTH_BYTES)
        at += rack_length
    if at + len(tags) != len(frame) or not frame.endswith(tags):
        return None
    return frame, names
