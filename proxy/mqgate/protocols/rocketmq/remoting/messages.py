"""Message properties, batches, and messages as the broker stores them. Bodies are skipped over.

Everything here raises `ValueError` for what it cannot read.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.protocols.rocketmq import names
from mqgate.protocols.rocketmq.retries import Use

MOST_IN_BATCH = 20_000

LONGEST_PROPERTIES = 32767
_BATCH_PROPERTIES = 4 << 20  # by default a broker takes no more for a whole batch

# Properties that hold none of these words need not be parsed.
NOTABLE = "|".join(sorted({"TRAN_MSG", *names.FORBIDDEN_PROPERTIES}))
notable = re.compile(NOTABLE).search
# The broker weeds these out of a plain send only. POP_CK would be the receipt handle of whoever
# pops the message. The others are read when the log that all topics share is indexed.
_BROKERS_OWN = ("POP_CK", "INNER_NUM", "INNER_BASE")

# With these flags set, a stored message's addresses take 20 bytes and not 8.
BORN_ON_IPV6, STORED_ON_IPV6 = 0x10, 0x20
_LONG_TOPIC_MAGIC = 0xDAA320AB
_RECORD_START = struct.Struct(">II4xi4xq8xI")
_INT, _SHORT = struct.Struct(">I"), struct.Struct(">H")


def read_properties(text: str) -> dict[str, str]:
    """As the broker reads them: the last of a key counts, and one with no value does not."""
    pairs = (pair.partition("\x01") for pair in text.split("\x02"))
    return {key: value for key, _, value in pairs if key and value}


def may_stray(stored: bytes, use: Use) -> bool:
    """Whether these messages, which `use` has read, may be a namesake's.

    The broker marks each message that it retries for a pop, and each that a group hands back.
    A group's own retry topic has no other namesakes than pops.
    """
    return b"1ST_POP_TIME\x01" in stored or bool(use.topic and b"RETRY_TOPIC\x01" in stored)


def check_verbatim(properties: bytes) -> None:
    """For properties that the broker stores as they came."""
    properties = b"\x02" + properties
    for key in (*_BROKERS_OWN, *names.FORBIDDEN_PROPERTIES):
        if b"\x02%s\x01" % key.encode() in properties:
            raise ValueError(f"only the broker may set the message property {key} here")


def check_batch(body: bytes) -> None:
    """Each message of a batch has properties of its own, which the broker stores unread."""
    at, written = 0, list[bytes]()
    try:
        while at != len(body):
            if len(written) == MOST_IN_BATCH:
                raise ValueError(f"a batch holds at most {MOST_IN_BATCH} messages")
            at += 22 + _INT.unpack_from(body, at + 16)[0]
            (size,) = _SHORT.unpack_from(body, at - 2)
            if size > LONGEST_PROPERTIES:
                # To the broker this is negative: it would step back, and find messages in the body.
                raise ValueError(f"a message's properties are over {LONGEST_PROPERTIES} bytes")
            written.append(body[at : at + size])
            at += size
    except struct.error:
        raise ValueError("the batch is malformed") from None
    if sum(map(len, written)) > _BATCH_PROPERTIES:
        raise ValueError(f"a batch's properties are over {_BATCH_PROPERTIES} bytes")
    check_verbatim(b"\x02".join(written))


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
