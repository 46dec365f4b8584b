"""The header of a record batch."""

import struct

from mqgate.wire import Chunk

# From a batch's start: its length, its format ("magic"), and in format 2 its count of records.
_BATCH_HEAD = struct.Struct(">8xI4xB40xi")
BATCH_HEAD_BYTES = _BATCH_HEAD.size
_OFFSET_AND_LENGTH_BYTES = 12
_FIRST_COUNTED_FORMAT = 2


def count_records(data: Chunk, at: int, size: int) -> int:
    """How many messages one partition of a Produce request has, in `size` bytes from `at`.

    Only the first `BATCH_HEAD_BYTES` need be there, since a broker takes one batch for each
    partition. The formats before Kafka 0.11 have no count, so it is estimated from the size of the
    first message. A false count is refused by the broker, and is never taken for more than `size`.
    """
    if size < BATCH_HEAD_BYTES or at + BATCH_HEAD_BYTES > len(data):
        return int(size > 0)
    length, magic, count = _BATCH_HEAD.unpack_from(data, at)
    if magic < _FIRST_COUNTED_FORMAT:
        count = round(size / (_OFFSET_AND_LENGTH_BYTES + length))
    return 1 if count < 1 else count if count < size else size
