"""Finds the parts of a Fetch or ShareFetch response, and passes over its records unread.

A response is a *start*, topics with partitions, and a *tail*. Each function here takes the offset
of a part and returns that of the next, which may lie past the data. It raises `fast_path.OVERRUN`
if a byte that it needs has yet to arrive.
"""

import functools
import re
import struct
from collections.abc import Callable, Container
from dataclasses import dataclass

from mqgate.brokers.kafka.protocol import fast_path
from mqgate.errors import ProtocolError
from mqgate.wire.kafka.framing import (
    INT16,
    INT32,
    NO_TAGS,
    RESPONSE_START,
    UUID_BYTES,
    read_varint,
)

FETCH, SHARE_FETCH = 1, 78  # API keys
_FIRST_FETCH_WITH_THROTTLE_TIME = 1
_FIRST_FETCH_WITH_PREFERRED_REPLICA = 11
_FIRST_FETCH_WITH_ADDRESSES = 16
_ERROR_AND_SESSION = struct.Struct(">hi")
# A flexible Fetch with no tag in its header: those tags, the error, session and count of topics.
_PLAIN_START = struct.Struct(">8xB4xhiB")
_PLAIN_THROTTLE_AT = RESPONSE_START.size + len(NO_TAGS)
_PARTITION_NUMBERS_BYTES = 30  # its index, error code, high watermark, stable offset and log start
# A flexible partition's count of aborted transactions and, if it has none, two bytes of the length
# of its records.
_PLAIN_PARTITION = struct.Struct("30xB4xBB")
_RECORDS_LENGTH_AT = 35
_TAGS_AT_BY_HIGH_BYTE = [_RECORDS_LENGTH_AT + 1 + (high << 7) - 0x80 for high in range(0x80)]
_ABORTED_TRANSACTION_BYTES = 16
_LEADER_BYTES = 8  # its id and epoch
_ACQUIRED_RECORDS_BYTES = 18
# Flexible Fetch partitions with no aborted transaction, record or tag. A consumer that has no
# session gets one for each idle partition.
_IDLE_PARTITIONS = re.compile(rb"(?:.{30}[\0\1].{4}[\0\1]\0)*", re.DOTALL).match
_IDLE_PARTITION_BYTES = 37

Skip = Callable[[bytes, int], int]


@dataclass(slots=True)
class Start:
    """Offsets are from the start of the frame."""

    throttle_at: int | None
    error_code: int
    session_id: int
    count_at: int
    topic_count: int
    size: int


@dataclass(frozen=True, slots=True)
class Layout:
    """Of one version of one response."""

    key: int
    version: int
    flexible: bool
    by_id: bool
    through_records: Skip  # from the start of a partition
    after_records: Skip  # to its end
    empty_tail: bytes | None  # the tail that names no leader. None if no tail can.

    def read_start(self, data: bytes, frame_at: int) -> Start:
        if self.flexible and self.key == FETCH:
            tags, error_code, session_id, count = _PLAIN_START.unpack_from(data, frame_at)
            if not tags and 0 < count < 0x80:
                size = _PLAIN_START.size
                return Start(_PLAIN_THROTTLE_AT, error_code, session_id, size - 1, count - 1, size)
        at = frame_at + RESPONSE_START.size
        at = _after_tags(data, at) if self.flexible else at
        throttle_at, error_code, session_id = None, 0, 0
        if self.key == SHARE_FETCH or self.version >= _FIRST_FETCH_WITH_THROTTLE_TIME:
            throttle_at, at = at - frame_at, at + INT32.size
        if self.key == SHARE_FETCH:
            (error_code,) = INT16.unpack_from(data, at)
            at = _after_bytes(data, at + INT16.size) + INT32.size  # a message and a timeout
        elif self.version >= fast_path.FIRST_FETCH_WITH_SESSIONS:
            error_code, session_id = _ERROR_AND_SESSION.unpack_from(data, at)
            at += _ERROR_AND_SESSION.size
        count, end = _count(data, at, self.flexible)
        return Start(throttle_at, error_code, session_id, at - frame_at, count, end - frame_at)


@functools.cache
def layout_of(key: int, version: int) -> Layout:
    if key == SHARE_FETCH:
        return Layout(key, version, True, True, _share_partition, _share_end, b"\1" + NO_TAGS)
    if version < fast_path.FIRST_FLEXIBLE_FETCH:
        gap = INT32.size * (version >= _FIRST_FETCH_WITH_PREFERRED_REPLICA)
        partition = functools.partial(_classic_partition, gap)
        return Layout(key, version, False, False, partition, lambda _, at: at, None)
    by_id = version >= fast_path.FIRST_BY_TOPIC_ID
    empty_tail = NO_TAGS if version >= _FIRST_FETCH_WITH_ADDRESSES else None
    return Layout(key, version, True, by_id, _flexible_partition, _after_tags, empty_tail)


def _count(data: bytes, at: int, flexible: bool) -> tuple[int, int]:
    """Of an array's entries. Null counts as none."""
    if flexible:
        count, at = read_varint(data, at)
        return count and count - 1, at
    return max(INT32.unpack_from(data, at)[0], 0), at + INT32.size


def _after_bytes(data: bytes, at: int) -> int:
    """Of a flexible string, or records."""
    length, at = read_varint(data, at)
    return at + length - 1 if length else at


def _after_tags(data: bytes, at: int) -> int:
    if not data[at]:
        return at + 1
    count, at = read_varint(data, at)
    for _ in range(count):
        size, at = read_varint(data, read_varint(data, at)[1])
        at += size
    return at


def _after_structs(data: bytes, at: int, size: int) -> int:
    """Of a flexible array, each of whose entries has `size` bytes and then tags."""
    count, at = _count(data, at, True)
    for _ in range(count):
        at = _after_tags(data, at + size)
    return at


def _classic_partition(preferred_replica_bytes: int, data: bytes, at: int) -> int:
    """From version 5 on."""
    aborted, at = _count(data, at + _PARTITION_NUMBERS_BYTES, False)
    at += aborted * _ABORTED_TRANSACTION_BYTES + preferred_replica_bytes
    length, at = _count(data, at, False)
    return at + length


def _flexible_partition(data: bytes, at: int) -> int:
    at += _PARTITION_NUMBERS_BYTES
    at = at + 1 if data[at] <= 1 else _after_structs(data, at, _ABORTED_TRANSACTION_BYTES)
    length, at = read_varint(data, at + INT32.size)  # after the preferred replica
    return at + length - 1 if length else at


def _skip_plain_partitions(data: bytes, at: int, count: int) -> tuple[int, int]:
    """Pass over a run of flexible Fetch partitions that have no aborted transaction or tag.

    Returns its end, and what is left of `count`. Nearly all are such, so this makes few calls.
    """
    read = _PLAIN_PARTITION.unpack_from
    try:
        while count:
            aborted, low, high = read(data, at)
            if aborted > 1 or not low:
                break
            # The length is one more than the records take, so its last byte leads to the tags.
            if low < 0x80:
                if low == 1 and count > 1 and (idle := _count_idle_partitions(data, at, count)):
                    count, at = count - idle, at + idle * _IDLE_PARTITION_BYTES
                    continue
                tags_at = at + (_RECORDS_LENGTH_AT + low)
            elif high < 0x80:
                tags_at = at + _TAGS_AT_BY_HIGH_BYTE[high] + low
            else:
                length, end = read_varint(data, at + _RECORDS_LENGTH_AT)
                tags_at = end + length - 1
            if data[tags_at]:
                break
            count, at = count - 1, tags_at + 1
    except (IndexError, struct.error):
        pass
    return at, count


def _count_idle_partitions(data: bytes, at: int, most: int) -> int:
    idle = _IDLE_PARTITIONS(data, at, at + most * _IDLE_PARTITION_BYTES)
    return (idle.end() - at) // _IDLE_PARTITION_BYTES if idle else 0


def _share_partition(data: bytes, at: int) -> int:
    at = _after_bytes(data, at + INT32.size + INT16.size)  # its index, and an error with a message
    at = _after_bytes(data, at + INT16.size)  # the same for its acknowledgements
    return _after_bytes(data, _after_tags(data, at + _LEADER_BYTES))


def _share_end(data: bytes, at: int) -> int:
    return _after_tags(data, _after_structs(data, at, _ACQUIRED_RECORDS_BYTES))


class TopicsWalk:
    """Goes through the topics of one response, in as many steps as it arrives in."""

    __slots__ = ("_expected", "_in_partition", "_in_topic", "_layout", "_partitions", "topics")

    def __init__(self, layout: Layout, topics: int, expected: Container[bytes] | None) -> None:
        """`expected` has the names or ids that may occur."""
        self.topics = topics  # that have yet to end
        self._layout = layout
        self._expected = expected
        self._partitions = 0  # that have yet to begin, in this topic
        self._in_topic = self._in_partition = False

    def advance(self, data: bytes, at: int) -> int:
        """Returns the offset of the tail, or of the first part that has not arrived whole."""
        layout = self._layout
        through_records, after_records = layout.through_records, layout.after_records
        partitions, in_partition = self._partitions, self._in_partition
        try:
            while self.topics:
                if not self._in_topic:
                    partitions, at = self._begin_topic(data, at)
                if in_partition:
                    at, in_partition = after_records(data, at), False
                while partitions:
                    if through_records is _flexible_partition:
                        at, partitions = _skip_plain_partitions(data, at, partitions)
                        if not partitions:
                            break
                    at = through_records(data, at)
                    partitions, in_partition = partitions - 1, True
                    at, in_partition = after_records(data, at), False
                at = _after_tags(data, at) if layout.flexible else at
                self.topics, self._in_topic = self.topics - 1, False
        except (IndexError, struct.error):
            self._partitions, self._in_partition = partitions, in_partition
        return at

    def _begin_topic(self, data: bytes, at: int) -> tuple[int, int]:
        """Returns its count of partitions, and the offset of the first."""
        layout = self._layout
        if layout.by_id:
            length = UUID_BYTES
        elif layout.flexible:
            length, at = _count(data, at, True)
        else:
            length, at = max(INT16.unpack_from(data, at)[0], 0), at + INT16.size
        end = at + length
        if layout.flexible and 0 < data[end] < 0x80:
            partitions, end = data[end] - 1, end + 1
        else:
            partitions, end = _count(data, end, layout.flexible)
        if self._expected is not None and data[at : at + length] not in self._expected:
            raise ProtocolError("the broker's fetch session has a topic that this client's lacks")
        self._in_topic = True
        return partitions, end
