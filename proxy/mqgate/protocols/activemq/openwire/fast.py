"""The fast path: messages and acknowledgements that begin like one that was allowed.

A frame's head is its leading ids and destination. Each head in a cache went through the full
decoder, and the fields after it are stepped over here. Whatever is unusual is left to that
decoder.
"""

import re
import struct

from mqgate.protocols.activemq.filter import CACHED_VERDICTS, LONGEST_CACHED
from mqgate.protocols.activemq.openwire import maps
from mqgate.protocols.activemq.openwire.codec import Record, nested
from mqgate.protocols.activemq.openwire.layouts import OLDEST, Type
from mqgate.protocols.filter import Chunk

USER_PROPERTY = b"JMSXUserID"
HEADER = 10  # length, type, command id, and whether an answer is wanted

_u32 = struct.Struct(">I").unpack_from
_length = struct.Struct(">I").pack
# From the properties to the user: no advice, target or path.
_BEFORE_USER = re.compile(rb"\0\0[\0\1].{4}\0.{8}", re.DOTALL).match
_USUAL_MIDDLE = re.compile(rb".{16}\0\0.{4}\0[\0\1].{9}\0.{8}\0", re.DOTALL).match
_LONGEST_PROPERTIES = 4096  # longer ones take time, which only the full path keeps track of
_COPIED_UP_TO = 4096


def _past_string(data: bytes, at: int) -> int:
    """Here and below, a flag that is not 0 or 1 leads past the end of any frame."""
    flag = data[at]
    if not flag:
        return at + 1
    return at + 3 + (data[at + 1] << 8 | data[at + 2]) if flag == 1 else len(data)


class FastPath:
    def __init__(self, version: int, connection: bytes, user: bytes) -> None:
        self._texts = version > OLDEST
        self._stamp = b"\1" + len(user).to_bytes(2) + user
        producer = nested({"type": Type.PRODUCER_ID, "connection": connection})
        self._id_size = len(producer)
        self._producer_mark = producer[:-16]
        self._consumer_mark = nested({"type": Type.CONSUMER_ID, "connection": connection})[:-16]
        self._id_start = b"\1\x6e" + b"\0" * self._texts + b"\1\x7b\1"
        self._after_user = re.compile(rb"\0[\0\1]\0.{16}" + rb"[\0\1]" * self._texts, re.DOTALL)
        self._sends: set[bytes] = set()
        self._acks: set[bytes] = set()
        self._properties = b""  # the last that were found sound

    def forget(self) -> None:
        self._sends.clear()
        self._acks.clear()

    def allow_send(self, message: Record) -> None:
        slots = ("producer", "destination", "transaction", "original_destination")
        last = b"\1\x6e" + b"\0" * self._texts + nested(message["id"]["producer"])
        self._remember(self._sends, message, slots, last)

    def allow_ack(self, ack: Record) -> None:
        self._remember(self._acks, ack, ("destination", "transaction", "consumer"), b"")

    @staticmethod
    def _remember(heads: set[bytes], command: Record, slots: tuple[str, ...], last: bytes) -> None:
        head = b"".join(nested(command[slot]) if command[slot] else b"\0" for slot in slots) + last
        if len(head) <= LONGEST_CACHED:
            if len(heads) >= CACHED_VERDICTS:
                heads.clear()
            heads.add(head)

    def run(self, data: bytes, at: int, most: int, out: list[Chunk]) -> int:
        """Forward frames from `at` for as long as they qualify. Returns where that ended."""
        size = len(data)
        try:
            while at + HEADER <= size:
                length = _u32(data, at)[0]
                end = at + 4 + length
                if end > size or length > most or data[at + 9] > 1:
                    break
                number = data[at + 4]
                if 23 <= number <= 28:
                    if not self._send(data, at, end, out):
                        break
                elif number == 22 and self._ack_ends(data, at, end) == end:
                    out.append(data[at:end])
                else:
                    break
                at = end
        except (IndexError, struct.error):
            pass
        return at

    def _send(self, data: bytes, start: int, end: int, out: list[Chunk]) -> bool:
        head = start + HEADER
        at = data.find(self._producer_mark, head + self._id_size, head + LONGEST_CACHED)
        at += self._id_size
        if data[head:at] not in self._sends:
            return False
        usual = _USUAL_MIDDLE(data, at)
        at = usual.end() if usual else self._past_middle(data, at)

        if data[at] > 1:
            return False
        at += 5 + _u32(data, at + 1)[0] if data[at] else 1  # the body
        if data[at]:
            first = at + 5
            last = first + _u32(data, at + 1)[0]
            if data[at] > 1 or last > min(end, first + _LONGEST_PROPERTIES):
                return False
            properties = data[first:last]
            if properties != self._properties:
                if USER_PROPERTY in properties:
                    return False
                maps.read(properties)
                self._properties = properties
            at = last
        else:
            at += 1

        if not _BEFORE_USER(data, at):
            return False
        user = at + 16
        at = _past_string(data, user) if data[user] else user + 1
        if not self._after_user.fullmatch(data, at, end):
            return False
        length = _length(user - start - 4 + len(self._stamp) + end - at)
        source = data if end - start <= _COPIED_UP_TO else memoryview(data)
        out += length, source[start + 4 : user], self._stamp, data[at:end]
        return True

    @staticmethod
    def _past_middle(data: bytes, at: int) -> int:
        """From a message id's two numbers to the body."""
        if data[at + 16]:  # the original transaction
            return len(data)
        at = _past_string(data, at + 17) + 4  # the group
        at = _past_string(data, at)  # the correlation id
        if data[at] > 1:
            return len(data)
        at += 10
        if not data[at]:
            at += 1
        elif data[at] == 1 and 100 <= data[at + 1] <= 103 and data[at + 2]:
            at = _past_string(data, at + 2)  # the reply-to
        else:
            return len(data)
        return _past_string(data, at + 8)  # the JMS type

    def _ack_ends(self, data: bytes, start: int, end: int) -> int:
        head = start + HEADER
        at = data.find(self._consumer_mark, head, end) + self._id_size
        if data[head:at] not in self._acks:
            return -1
        at += 1
        for _ in "fl":  # the first and the last message id
            if data.startswith(self._id_start, at):
                at += len(self._id_start)
                at += 34 + (data[at] << 8 | data[at + 1])
            elif data[at]:
                return -1
            else:
                at += 1
        return -1 if data[at + 4] else at + 5
