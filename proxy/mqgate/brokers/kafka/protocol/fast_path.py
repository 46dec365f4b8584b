"""The fast path: strict walks over Produce and Fetch that leave record batches where they are.

A walk accepts a frame only if it accounts for every byte, meets no tag, and finds no name but
those already allowed. Anything else, valid or not, is left to the codec and the full checks.
A walk may raise `OVERRUN`, which also means that it does not accept the frame.

In a flexible version, a length or count is a varint of one more than its value (0 is null), and
each struct ends with its count of tags. In the others, a string's length takes 2 bytes, and the
length of an array or of records takes 4.
"""

import struct
from collections.abc import Container, Mapping
from dataclasses import dataclass

from mqgate.brokers.kafka.protocol.fetch_sessions import NO_SESSION, SESSIONLESS, partition_layout
from mqgate.caches import BoundedDict
from mqgate.wire.kafka.framing import (
    CLIENT_ID_AT,
    INT16,
    INT32,
    MAX_STRING_BYTES,
    NO_TAGS,
    RESPONSE_START,
    UUID_BYTES,
    read_varint,
)
from mqgate.wire.kafka.records import count_records

OVERRUN = (IndexError, ValueError, struct.error)
FIRST_TRANSACTIONAL_PRODUCE = 3
FIRST_FLEXIBLE_PRODUCE = 9
FIRST_FETCH_WITH_SESSIONS = 7
_FIRST_WALKED_FETCH = 4
_FIRST_FETCH_WITH_RACK = 11
FIRST_FLEXIBLE_FETCH = 12
FIRST_BY_TOPIC_ID = 13  # of both Produce and Fetch
_FIRST_FETCH_WITHOUT_REPLICA_ID = 15  # a follower has a tagged field instead

_MAX_ENTRIES = 5000  # topics and partitions; keeps one walk to a few milliseconds
# In a Fetch, a topic takes as long as several partitions.
_FETCH_TOPIC_WEIGHT, _MAX_FETCH_WEIGHT = 4, 25_000
_VERSION_AT = 7  # the low byte of a request's version
_STRING_LENGTH_BYTES, _COUNT_BYTES = INT16.size, INT32.size
_NULL_STRING = INT16.pack(-1)
_MAX_ONE_BYTE_LENGTH = 126  # in a flexible version

_ACKS_AND_TIMEOUT_BYTES = 6
_INDEX_BYTES = 4  # a partition's number
_ONE_PARTITION_ENTRIES = 2  # with its topic
_MAX_HEAD_BYTES = 1024
# A Produce request's *head* is its bytes from the client id to the count of partitions. By version,
# each with its `acks`.
Heads = BoundedDict[int, tuple[bytes, int]]

SESSION = struct.Struct(">ii")  # a session's id and epoch
_CONSUMER = INT32.pack(-1)  # any other replica id can be a follower, whom topic ACLs do not bind
# The longest wait, the least and the most bytes, and the isolation level.
_FETCH_SETTINGS_BYTES = 13
_PLAIN_FETCH_END = b"\1\1\0"  # no forgotten topic, no rack, no tags

# Offsets in a flexible Produce response.
_HEADER_TAGS_AT = RESPONSE_START.size
_TOPIC_COUNT_AT = _HEADER_TAGS_AT + 1
_FIRST_NAME_AT = _TOPIC_COUNT_AT + 1
_PARTITION_NUMBERS_BYTES = 30  # its index, error code, base offset, append time and log start
_PLAIN_PARTITION_END = b"\1\0\0"  # no record errors, no error message, no tags
_PLAIN_PARTITION_BYTES = _PARTITION_NUMBERS_BYTES + len(_PLAIN_PARTITION_END)
_THROTTLE_AND_TAGS_BYTES = 5
# With one partition, less the topic's name and its length. The 2 are its count and its tags.
_ONE_PARTITION_RESPONSE_BYTES = (
    _FIRST_NAME_AT + 2 + _PLAIN_PARTITION_BYTES + _THROTTLE_AND_TAGS_BYTES
)
_ONE_PARTITION_BY_ID_BYTES = _ONE_PARTITION_RESPONSE_BYTES + UUID_BYTES
# The header's tags, the count of topics and, after an id, that of its partitions.
_read_tags_and_counts = struct.Struct("8xBB16xB").unpack_from
_NO_TAGS_AND_ONE_OF_EACH = (0, 2, 2)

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
        if 0 <= (length := data[at] - 1) <= _MAX_ONE_BYTE_LENGTH:
            return length, at + 1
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
    ids: Container[bytes],
    transactions: Container[bytes],
    counts: list[int] | None = None,
    heads: Heads | None = None,
) -> int | None:
    """For an acceptable Produce request of version 0 to 13: 0 if its `acks` is 0, else not 0.

    Each partition's number of messages is appended to `counts`, even if the walk then fails.
    If a flexible request for one partition is accepted, its head is put in `heads`.
    """
    version = data[start + _VERSION_AT]
    if version >= FIRST_FLEXIBLE_PRODUCE:
        keys = ids if version >= FIRST_BY_TOPIC_ID else topics
        return _flexible_produce(data, start, end, version, keys, transactions, counts, heads)
    at = _after_client_id(data, start)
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
    start: int,
    end: int,
    version: int,
    topics: Container[bytes],
    transactions: Container[bytes],
    counts: list[int] | None,
    heads: Heads | None,
) -> int | None:
    at = _after_client_id(data, start)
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
    entries = topic_count = count
    while count:
        count -= 1
        if version >= FIRST_BY_TOPIC_ID:
            length = UUID_BYTES
        elif 0 <= (length := data[at] - 1) <= _MAX_ONE_BYTE_LENGTH:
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
        head_end = at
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
    if at + 1 != end or data[at]:
        return None
    has_one_partition = entries == _ONE_PARTITION_ENTRIES and topic_count == 1
    if has_one_partition and heads is not None and head_end - start <= _MAX_HEAD_BYTES:
        heads.remember(version, (data[start + CLIENT_ID_AT : head_end], acks))
    return acks


def plain_produce_response(data: bytes, start: int, end: int, version: int) -> bool:
    """Whether a flexible Produce response is free of tags, which may hold leaders' addresses."""
    # The usual one has one topic with one partition, and no byte to spare for anything else.
    if by_id := version >= FIRST_BY_TOPIC_ID:
        if end - start == _ONE_PARTITION_BY_ID_BYTES:
            return _read_tags_and_counts(data, start) == _NO_TAGS_AND_ONE_OF_EACH
    elif end - start == _ONE_PARTITION_RESPONSE_BYTES + (name := data[start + _FIRST_NAME_AT]):
        # A name's varint counts itself, if it takes one byte.
        counts = data[start + _TOPIC_COUNT_AT], data[start + _FIRST_NAME_AT + name]
        if name < 0x80:
            return (data[start + _HEADER_TAGS_AT], *counts) == _NO_TAGS_AND_ONE_OF_EACH
    if data[start + _HEADER_TAGS_AT]:
        return False
    count, at = read_varint(data, start + _TOPIC_COUNT_AT)
    for _ in range(count - 1):
        if by_id:
            at += UUID_BYTES
        else:
            length, at = read_varint(data, at)
            at += length - 1
        partitions, at = read_varint(data, at)
        for _ in range(partitions - 1):
            if not data.startswith(_PLAIN_PARTITION_END, at + _PARTITION_NUMBERS_BYTES):
                return False
            at += _PLAIN_PARTITION_BYTES
        if data[at]:  # the topic's tags
            return False
        at += 1
    return at + _THROTTLE_AND_TAGS_BYTES == end and not data[end - 1]


@dataclass(slots=True)
class WalkedFetch:
    """A topic's key is the bytes of its name or id."""

    version: int
    session_at: int  # the offset of the next two, if the version has them
    session_id: int
    epoch: int
    names: dict[bytes, bytes]  # by key
    partitions: list[tuple[bytes, bytes]]  # each topic's key, and its partitions' entries
    forgotten: list[tuple[bytes, bytes]]  # each topic's key, and its partitions' numbers


def fetch(
    frame: bytes, topics: Mapping[bytes, bytes], ids: Mapping[bytes, bytes]
) -> WalkedFetch | None:
    """An acceptable Fetch request of version 4 to 18. Both maps give topics' names."""
    version = frame[_VERSION_AT]
    flexible, by_id = version >= FIRST_FLEXIBLE_FETCH, version >= FIRST_BY_TOPIC_ID
    tags = NO_TAGS if flexible else b""
    start = tags + _CONSUMER if version < _FIRST_FETCH_WITHOUT_REPLICA_ID else tags
    at = _after_client_id(frame, 0)
    if version < _FIRST_WALKED_FETCH or not frame.startswith(start, at):
        return None
    at = session_at = at + len(start) + _FETCH_SETTINGS_BYTES
    session_id, epoch = NO_SESSION, SESSIONLESS
    if version >= FIRST_FETCH_WITH_SESSIONS:
        session_id, epoch = SESSION.unpack_from(frame, at)
        at += SESSION.size
    allowed, stride = ids if by_id else topics, partition_layout(version).entry.size
    partitions, at = _fetch_topics(frame, at, flexible, by_id, stride)
    names = {}
    for key, entries in partitions:
        # A partition's tags are its last byte.
        if key not in allowed or (flexible and entries[stride - 1 :: stride].strip(NO_TAGS)):
            return None
        names[key] = allowed[key]
    walked = WalkedFetch(version, session_at, session_id, epoch, names, partitions, [])
    if flexible and frame[at:] == _PLAIN_FETCH_END:
        return walked
    if version >= FIRST_FETCH_WITH_SESSIONS:
        forgotten, at = _fetch_topics(frame, at, flexible, by_id, _INDEX_BYTES)
        walked.forgotten = forgotten
        if forgotten and (epoch <= 0 or any(key not in allowed for key, _ in forgotten)):
            return None
    if version >= _FIRST_FETCH_WITH_RACK:
        rack_length, at = _length(frame, at, flexible, _STRING_LENGTH_BYTES)
        at += rack_length
    return walked if frame[at:] == tags and at <= len(frame) else None


def _fetch_topics(
    frame: bytes, at: int, flexible: bool, by_id: bool, stride: int
) -> tuple[list[tuple[bytes, bytes]], int]:
    """Each topic's key with the bytes of its array of partitions, and the offset after them."""
    count, at = _length(frame, at, flexible, _COUNT_BYTES)
    topics, entries = [], 0
    for _ in range(count):
        length = UUID_BYTES
        if not by_id:
            length, at = _length(frame, at, flexible, _STRING_LENGTH_BYTES)
        first = at + length + 1
        if not (flexible and 0 <= (partitions := frame[first - 1] - 1) <= _MAX_ONE_BYTE_LENGTH):
            partitions, first = _length(frame, at + length, flexible, _COUNT_BYTES)
        end = first + partitions * stride
        entries += _FETCH_TOPIC_WEIGHT + partitions
        if entries > _MAX_FETCH_WEIGHT or end > len(frame) or (flexible and frame[end]):
            raise ValueError  # it is too long for one walk, is cut short, or has a tag
        topics.append((frame[at : at + length], frame[first:end]))
        at = end + flexible
    return topics, at
