"""The fast path: messages and acknowledgements that begin like one that was allowed.

A frame's head is its leading ids and destination. Each head in a cache went through the full
decoder, and the fields after it are stepped over here. Whatever is unusual is left to that
decoder. A message's tail is all that follows its body, and is mostly that of the one before.
"""

import functools
import re
import struct

from mqgate.brokers.activemq import forgery
from mqgate.brokers.activemq.filter import CACHED_VERDICTS, MAX_CACHED_LENGTH
from mqgate.wire import Chunk
from mqgate.wire.openwire import maps
from mqgate.wire.openwire.codec import Record, nested
from mqgate.wire.openwire.layouts import OLDEST, Type

HEADER = 10  # length, type, command id, and whether an answer is wanted

_header = struct.Struct(">IB4xB").unpack_from
_flag_and_size = struct.Struct(">BI").unpack_from
_length = struct.Struct(">I").pack
# From the properties to the user: no advice, target or path.
_BEFORE_USER = re.compile(rb"\0\0[\0\1].{4}\0.{8}", re.DOTALL).match
_USUAL_MIDDLE = re.compile(rb".{16}\0\0.{4}\0[\0\1].{9}\0.{8}\0", re.DOTALL).match
_MAX_TAIL_BYTES = 4096  # longer ones take time, which only the full path keeps track of
_COPIED_UP_TO = 4096
_ID_SIZES = range(1, 128)  # of the connection id in an acknowledged message's id
_is_plain_name = functools.lru_cache(maxsize=1024)(forgery.is_plain_name)


@functools.cache
def _rest_of_ack(has_text: bool) -> re.Pattern[bytes]:
    """The kind, the first and the last message id, the count, and no poison."""
    name = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in _ID_SIZES)
    an_id = rb"\x01\x6e%b\x01\x7b\x01\x00(?:%b).{32}" % (rb"\x00" * has_text, name)
    return re.compile(rb".(?:%b|\x00){2}.{4}\x00" % an_id, re.DOTALL)


def _past_string(data: bytes, at: int) -> int:
    """Here and below, whatever is unusual leads past the end of any frame."""
    flag = data[at]
    if not flag:
        return at + 1
    end = at + 3 + (data[at + 1] << 8 | data[at + 2])
    return end if flag == 1 and not forgery.is_odd(data[at + 3 : end]) else len(data)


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


class _Heads:
    """The heads of one kind of frame. Each ends with an id of this connection's."""

    __slots__ = ("_id_size", "_known", "_mark", "_skip", "latest")

    def __init__(self, last_id: Record, also_first: bool) -> None:
        encoded = nested(last_id)
        self._mark, self._id_size = encoded[:-16], len(encoded)
        self._skip = self._id_size if also_first else 0
        self._known: set[bytes] = set()
        self.latest = b""

    def forget(self) -> None:
        self._known.clear()
        self.latest = b""

    def add(self, command: Record, slots: tuple[str, ...], last: bytes = b"") -> None:
        head = b"".join(nested(command[slot]) if command[slot] else b"\0" for slot in slots) + last
        if len(head) <= MAX_CACHED_LENGTH:
            if len(self._known) >= CACHED_VERDICTS:
                self._known.clear()
            self._known.add(head)

    def find(self, data: bytes, at: int) -> bytes:
        """The head that starts at `at`, or nothing if it is not known."""
        end = data.find(self._mark, at + self._skip, at + MAX_CACHED_LENGTH) + self._id_size
        if (head := data[at:end]) not in self._known:
            return b""
        self.latest = head
        return head


class FastPath:
    def __init__(self, version: int, connection: bytes, user: bytes) -> None:
        self._texts = version > OLDEST
        self._user = b"\1" + len(user).to_bytes(2) + user
        self._after_user = re.compile(rb"\0[\0\1]\0.{16}" + rb"[\0\1]" * self._texts, re.DOTALL)
        self._rest_of_ack = _rest_of_ack(self._texts)
        self._sends = _Heads({"type": Type.PRODUCER_ID, "connection": connection}, True)
        self._acks = _Heads({"type": Type.CONSUMER_ID, "connection": connection}, False)
        self._tail: bytes | None = None  # the last that was found sound
        self._stamped = b""  # the same, with the real user
        self._compressed = False  # what it says of the body

    def forget_sends(self) -> None:
        self._sends.forget()

    def forget(self) -> None:
        self._sends.forget()
        self._acks.forget()

    def allow_send(self, message: Record) -> None:
        slots = ("producer", "destination", "transaction", "original_destination")
        last = b"\1\x6e" + b"\0" * self._texts + nested(message["id"]["producer"])
        self._sends.add(message, slots, last)

    def allow_ack(self, ack: Record) -> None:
        self._acks.add(ack, ("destination", "transaction", "consumer"))

    def run(self, data: bytes, start: int, limit: int, out: list[Chunk]) -> int:
        """Forward frames from `start` for as long as they qualify. Returns where that ended."""
        size = len(data)
        try:
            while (at := start + HEADER) <= size:
                length, number, wants_answer = _header(data, start)
                end = start + 4 + length
                if end > size or length > limit or wants_answer > 1 or not 22 <= number <= 28:
                    break
                heads = self._acks if number == 22 else self._sends
                head = heads.latest
                if not (head and data.startswith(head, at)) and not (head := heads.find(data, at)):
                    break
                at += len(head)
                if number == 22:
                    if not self._rest_of_ack.fullmatch(data, at, end):
                        break
                    out.append(data[start:end])
                else:
                    usual = _USUAL_MIDDLE(data, at)
                    at = usual.end() if usual else _past_middle(data, at)
                    has_body, body = _flag_and_size(data, at)
                    at += 5 + body if has_body else 1
                    tail = data[at:end]
                    if has_body > 1 or (tail != self._tail and not self._learn(tail)):
                        break
                    # A text, after its length, must hold no NUL however it is spelt.
                    if number == 28 and has_body:
                        text = at - body + 4
                        if self._compressed or data.find(0, text, at) >= 0:
                            break
                        is_odd = data.find(0xC0, text, at) >= 0 or data.find(0xE0, text, at) >= 0
                        if is_odd and forgery.spells_nul(data, text, at):
                            break
                    source = data if length <= _COPIED_UP_TO else memoryview(data)
                    length = at - start - 4 + len(self._stamped)
                    out += _length(length), source[start + 4 : at], self._stamped
                start = end
        except (IndexError, struct.error):
            pass
        return start

    def _learn(self, tail: bytes) -> bool:
        has_properties, size = _flag_and_size(tail)
        at = 5 + size if has_properties else 1
        if has_properties > 1 or len(tail) > _MAX_TAIL_BYTES or not _BEFORE_USER(tail, at):
            return False
        user = at + 16
        rest = _past_string(tail, user)
        if not self._after_user.fullmatch(tail, rest):
            return False
        if at > 5:
            properties: dict[bytes, bytes] = {}
            texts = b" ".join(maps.texts_in(tail[5:at], properties))
            if forgery.is_odd(texts) or not all(map(_is_plain_name, properties)):
                return False
        self._compressed = bool(tail[at + 2])
        self._tail, self._stamped = tail, tail[:user] + self._user + tail[rest:]
        return True
