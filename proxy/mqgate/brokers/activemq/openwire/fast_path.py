"""The fast path: messages and acknowledgements that begin like one that was allowed.

A frame's head is its leading ids and destination. Each head in a cache went through the full
decoder, and the fields after it are stepped over here. Whatever is unusual is left to that
decoder. A message's tail is all that follows its body, and is mostly that of the one before.
"""

import functools
import re
import struct

from mqgate.brokers.activemq import forgery
from mqgate.brokers.activemq.filter import MAX_CACHED_LENGTH, MAX_CACHED_VERDICTS, ActiveMqFilter
from mqgate.caches import BoundedSet
from mqgate.wire import Chunk
from mqgate.wire.openwire import maps
from mqgate.wire.openwire.codec import Record, nested
from mqgate.wire.openwire.layouts import HEADER_BYTES, LENGTH_BYTES, OLDEST, Type

# Plain integers, which compare faster than members of an enum.
_ACK, _TEXT_MESSAGE = int(Type.ACK), int(Type.TEXT_MESSAGE)  # the other messages lie between
_FIRST_DESTINATION, _LAST_DESTINATION = int(Type.QUEUE), int(Type.TEMP_TOPIC)
_MESSAGE_ID_START = bytes((1, Type.MESSAGE_ID))  # 1 is the flag for "not null"

# The sizes of runs of fields.
_ID_NUMBERS = 16  # the two int64 that end a message's, producer's or consumer's id
_STRING_START = 3  # a flag and a length
_BYTES_START = 5
_GROUP_SEQUENCE = 4
_PERSISTENT_TO_PRIORITY = 10
_TIMESTAMP = 8
_TEXT_LENGTH = 4  # at the front of a text message's body
_ADVICE_TO_ARRIVAL = 16
_COMPRESSED_AT = 2  # from the end of the properties

_header = struct.Struct(">IB4xB").unpack_from
_flag_and_size = struct.Struct(">BI").unpack_from
_length = struct.Struct(">I").pack
# From the properties to the user: no advice, target or path.
_BEFORE_USER = re.compile(rb"\0\0[\0\1].{4}\0.{8}", re.DOTALL).match
# From a message id's two numbers to the body, where every optional field is null.
_USUAL_MIDDLE = re.compile(rb".{16}\0\0.{4}\0[\0\1].{9}\0.{8}\0", re.DOTALL).match
_MAX_TAIL_BYTES = 4096  # a longer one is slow to check, and this path never checks the time
_MAX_COPIED_BYTES = 4096
_ID_SIZES = range(1, 128)  # of the connection id in an acknowledged message's id
_is_plain_name = functools.lru_cache(maxsize=1024)(forgery.is_plain_name)


@functools.cache
def _rest_of_ack(has_text: bool) -> re.Pattern[bytes]:
    """The kind, the first and the last message id, the count, and no poison."""
    name = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in _ID_SIZES)
    # A message id (type 0x6e) that holds a producer id (type 0x7b), and their four int64.
    an_id = rb"\x01\x6e%b\x01\x7b\x01\x00(?:%b).{32}" % (rb"\x00" * has_text, name)
    return re.compile(rb".(?:%b|\x00){2}.{4}\x00" % an_id, re.DOTALL)


def _past_string(data: bytes, at: int) -> int:
    """Where a string ends. Here and below, anything unusual returns the end of `data`.

    The caller then fails to read the next field, and leaves the frame to the full decoder.
    """
    flag = data[at]
    if not flag:
        return at + 1
    end = at + _STRING_START + (data[at + 1] << 8 | data[at + 2])
    return end if flag == 1 and not forgery.is_odd(data[at + _STRING_START : end]) else len(data)


def _past_middle(data: bytes, at: int) -> int:
    """From a message id's two numbers to the body."""
    if data[at + _ID_NUMBERS]:  # the original transaction
        return len(data)
    at = _past_string(data, at + _ID_NUMBERS + 1) + _GROUP_SEQUENCE  # the group
    at = _past_string(data, at)  # the correlation id
    if data[at] > 1:
        return len(data)
    at += _PERSISTENT_TO_PRIORITY
    if not data[at]:
        at += 1
    elif data[at] == 1 and _FIRST_DESTINATION <= data[at + 1] <= _LAST_DESTINATION and data[at + 2]:
        at = _past_string(data, at + 2)  # the reply-to
    else:
        return len(data)
    return _past_string(data, at + _TIMESTAMP)  # the JMS type


class _Heads:
    """The heads of one kind of frame. Each ends with an id of this connection's."""

    __slots__ = ("_id_size", "_id_start", "_skip", "known", "latest")

    def __init__(self, known: BoundedSet[bytes], last_id: Record, also_first: bool) -> None:
        """With `also_first`, a head begins with an id like `last_id` as well."""
        encoded = nested(last_id)
        self._id_start, self._id_size = encoded[:-_ID_NUMBERS], len(encoded)
        self._skip = self._id_size if also_first else 0
        self.known = known
        self.latest = b""  # the head that matched last; it counts only while it is in `known`

    def forget(self) -> None:
        self.known.clear()
        self.latest = b""

    def add(self, command: Record, slots: tuple[str, ...], last: bytes = b"") -> None:
        head = b"".join(nested(command[slot]) if command[slot] else b"\0" for slot in slots) + last
        if len(head) <= MAX_CACHED_LENGTH:
            self.known.remember(head)

    def find(self, data: bytes, at: int) -> bytes:
        """The head that starts at `at`, or nothing if it is not known."""
        end = data.find(self._id_start, at + self._skip, at + MAX_CACHED_LENGTH) + self._id_size
        if (head := data[at:end]) not in self.known:
            return b""
        self.latest = head
        return head


class FastPath:
    def __init__(
        self, filter: ActiveMqFilter, version: int, connection: bytes, user: bytes
    ) -> None:
        new_cache = functools.partial(filter.session.verdict_cache, MAX_CACHED_VERDICTS)
        self._answers = filter.answers
        self._session = filter.session
        self._ids_have_text = version > OLDEST
        self._user = b"\1" + len(user).to_bytes(2) + user
        self._after_user = re.compile(
            rb"\0[\0\1]\0.{16}" + rb"[\0\1]" * self._ids_have_text, re.DOTALL
        )
        self._rest_of_ack = _rest_of_ack(self._ids_have_text)
        self._sends = _Heads(
            new_cache(), {"type": Type.PRODUCER_ID, "connection": connection}, True
        )
        self._acks = _Heads(
            new_cache(), {"type": Type.CONSUMER_ID, "connection": connection}, False
        )
        self._tail: bytes | None = None  # the last that passed `_check_tail`
        self._stamped = b""  # the same, with the real user
        self._compressed = False  # what it says of the body

    def forget_sends(self) -> None:
        self._sends.forget()

    def forget(self) -> None:
        self._sends.forget()
        self._acks.forget()

    def allow_send(self, message: Record) -> None:
        slots = ("producer", "destination", "transaction", "original_destination")
        last = _MESSAGE_ID_START + b"\0" * self._ids_have_text + nested(message["id"]["producer"])
        self._sends.add(message, slots, last)

    def allow_ack(self, ack: Record) -> None:
        self._acks.add(ack, ("destination", "transaction", "consumer"))

    def run(self, data: bytes, start: int, limit: int, out: list[Chunk]) -> int:
        """Forward frames from `start` for as long as they qualify. Returns where that ended."""
        size, asked, messages = len(data), 0, 0
        sends, acks = self._sends, self._acks
        # The session empties the caches after a reload.
        if sends.latest not in sends.known:
            sends.latest = b""
        if acks.latest not in acks.known:
            acks.latest = b""
        try:
            while (at := start + HEADER_BYTES) <= size:
                length, number, wants_answer = _header(data, start)
                end = start + LENGTH_BYTES + length
                if (
                    end > size
                    or length > limit
                    or wants_answer > 1
                    or not _ACK <= number <= _TEXT_MESSAGE
                ):
                    break
                heads = acks if number == _ACK else sends
                head = heads.latest
                if not (head and data.startswith(head, at)) and not (head := heads.find(data, at)):
                    break
                at += len(head)
                if number == _ACK:
                    if not self._rest_of_ack.fullmatch(data, at, end):
                        break
                    out.append(data[start:end])
                else:
                    usual = _USUAL_MIDDLE(data, at)
                    at = usual.end() if usual else _past_middle(data, at)
                    has_body, body = _flag_and_size(data, at)
                    at += _BYTES_START + body if has_body else 1
                    tail = data[at:end]
                    if has_body > 1 or (tail != self._tail and not self._check_tail(tail)):
                        break
                    # A text, after its length, must hold no NUL however it is spelt.
                    if number == _TEXT_MESSAGE and has_body:
                        text = at - body + _TEXT_LENGTH
                        if self._compressed or data.find(0, text, at) >= 0:
                            break
                        is_odd = data.find(0xC0, text, at) >= 0 or data.find(0xE0, text, at) >= 0
                        if is_odd and forgery.spells_nul(data, text, at):
                            break
                    source = data if length <= _MAX_COPIED_BYTES else memoryview(data)
                    length = at - start - LENGTH_BYTES + len(self._stamped)
                    out += _length(length), source[start + LENGTH_BYTES : at], self._stamped
                    messages += 1
                asked += wants_answer
                start = end
        except (IndexError, struct.error):
            pass
        self._answers.asked += asked
        self._session.messages_in += messages
        return start

    def _check_tail(self, tail: bytes) -> bool:
        """Whether this tail needs no edit but the user. If so, it is kept for the next message."""
        has_properties, size = _flag_and_size(tail)
        at = _BYTES_START + size if has_properties else 1
        if has_properties > 1 or len(tail) > _MAX_TAIL_BYTES or not _BEFORE_USER(tail, at):
            return False
        user = at + _ADVICE_TO_ARRIVAL
        rest = _past_string(tail, user)
        if not self._after_user.fullmatch(tail, rest):
            return False
        if at > _BYTES_START:
            properties: dict[bytes, bytes] = {}
            texts = b" ".join(maps.texts_in(tail[_BYTES_START:at], properties))
            if forgery.is_odd(texts) or not all(map(_is_plain_name, properties)):
                return False
        self._compressed = bool(tail[at + _COMPRESSED_AT])
        self._tail, self._stamped = tail, tail[:user] + self._user + tail[rest:]
        return True
