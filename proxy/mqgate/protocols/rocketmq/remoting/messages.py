"""Message properties, batches, and messages as the broker stores them. Bodies are skipped over.

Everything here raises `ValueError` for what it cannot read.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.protocols.rocketmq import names

MOST_IN_BATCH = 50_000

_NOTABLE = "|".join(sorted({"TRAN_MSG", *names.FORBIDDEN_PROPERTIES}))
# Properties that hold none of these words need not be parsed.
notable = re.compile(_NOTABLE).search
_notable_bytes = re.compile(_NOTABLE.encode()).search

# With these flags set, a stored message's addresses take 20 bytes and not 8.
BORN_ON_IPV6, STORED_ON_IPV6 = 0x10, 0x20
_LONG_TOPIC_MAGIC = 0xDAA320AB
_RECORD_START = struct.Struct(">II4xi4xq8xI")


def read_properties(text: str) -> dict[str, str]:
    """As the broker reads them: the last of a key counts, and one with no value does not."""
    pairs = (pair.partition("\x01") for pair in text.split("\x02"))
    return {key: value for key, _, value in pairs if key and value}


def check_batch(body: bytes) -> None:
    """Each message of a batch has properties of its own, which the broker stores unread."""
    at = 0
    try:
        for _ in range(MOST_IN_BATCH + 1):
            if at == len(body):
                return
            at += 20 + struct.unpack_from(">I", body, at + 16)[0]
            end = at + 2 + struct.unpack_from(">H", body, at)[0]
            if _notable_bytes(body, at + 2, end):
                names.check_properties(read_properties(body[at + 2 : end].decode("latin-1")))
            at = end
    except struct.error:
        raise ValueError("the batch is malformed") from None
    raise ValueError(f"a batch holds at most {MOST_IN_BATCH} messages")


class Stored(NamedTuple):
    topic: str
    queue: int
    position: int  # in that queue
    properties: str
    end: int


def read_stored(data: bytes, start: int = 0) -> Stored:
    try:
        _, magic, queue, position, flags = _RECORD_START.unpack_from(data, start)
        at = start + 84 + 12 * (bool(flags & BORN_ON_IPV6) + bool(flags & STORED_ON_IPV6))
        at += 4 + struct.unpack_from(">I", data, at)[0]
        width = 2 if magic == _LONG_TOPIC_MAGIC else 1
        topic_end = at + width + int.from_bytes(data[at : at + width])
        end = topic_end + 2 + struct.unpack_from(">H", data, topic_end)[0]
    except struct.error:
        raise ValueError("this is not a stored message") from None
    topic = data[at + width : topic_end].decode(errors="replace")
    return Stored(topic, queue, position, data[topic_end + 2 : end].decode(errors="replace"), end)


def each_stored(data: bytes) -> Iterator[tuple[Stored, bytes]]:
    start = 0
    while start < len(data):
        message = read_stored(data, start)
        yield message, data[start : message.end]
        start = message.end
