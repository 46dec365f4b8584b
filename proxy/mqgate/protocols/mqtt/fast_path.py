"""Forwards a run of publishes and acknowledgements in one piece, with no packet decoded.

Verdicts are cached by a topic's raw bytes, with the length before them. Whatever is not certain to
be allowed and well formed ends the run, and is left to the slow path.

Topics that are not cached are collected, and put to the dialect's quick test together before any of
the run is forwarded. After a no, the run is walked again with half as many.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from mqgate.caches import BoundedDict, BoundedSet
from mqgate.protocols.mqtt.ack_order import AckOrder
from mqgate.protocols.mqtt.dialect import Dialect, TopicTest
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.time_slice import TimeSlice
from mqgate.wire.mqtt.codes import Type
from mqgate.wire.mqtt.fields import MAX_VARINT, binary
from mqgate.wire.mqtt.packets import QOS_BITS

_CACHED_TOPICS = 512
_MAX_CACHED_TOPIC_BYTES = 255  # so that the second byte of a length is all of it
_CACHED_PROPERTIES = 32
_MAX_TESTED_AT_ONCE = 128
_MISSES_BETWEEN_REFILLS = 16 * _CACHED_TOPICS
_NOTHING: frozenset[bytes] = frozenset()
_ACK, _OTHER = -1, -2


def _id_size(first_byte: int) -> int:
    if first_byte >> 4 == Type.PUBLISH and first_byte & QOS_BITS != QOS_BITS:
        return 2 if first_byte & QOS_BITS else 0
    return _ACK if first_byte in (Type.PUBACK << 4, Type.PUBREC << 4) else _OTHER


# By a packet's first byte: the size of its packet id if it is a PUBLISH, else `_ACK` or `_OTHER`.
_ID_SIZES = tuple(map(_id_size, range(256)))


class _Run(NamedTuple):
    end: int  # past the data, if the last publish is not all here
    messages: int
    with_ids: int  # how many of the messages will be acknowledged
    acks: int
    new_topics: list[bytes]  # not cached, and not checked at all
    last_key: bytes


class FastPath:
    """For what one side sends. It allocates its caches when that side first publishes."""

    __slots__ = (
        "_action",
        "_at_once",
        "_dialect",
        "_good_properties",
        "_has_reasons",
        "_misses",
        "_tests",
        "_topics",
        "accepts_properties",
        "holds_packets",
        "max_size",
        "streamed_topic",
    )

    def __init__(self, dialect: Dialect, action: str, has_reasons: bool) -> None:
        self.max_size = MAX_VARINT
        self.holds_packets = False  # whether only a packet that is all here may be forwarded
        # Set where the properties of a publish are checked. It is given them with their length.
        self.accepts_properties: Callable[[bytes], bool] | None = None
        self.streamed_topic = b""  # of the last publish that was forwarded before it was all here
        self._dialect = dialect
        self._action = action
        self._at_once = 1  # how many topics the next quick test may get
        self._misses = 0
        self._has_reasons = has_reasons
        self._topics: BoundedSet[bytes] | None = None
        self._tests: BoundedDict[str, TopicTest | None] | None = None  # at most that of `_action`
        self._good_properties: BoundedSet[bytes] | None = None

    def knows(self, topic: bytes) -> bool:
        return self._topics is not None and binary(topic) in self._topics

    def remember(self, topic: bytes) -> None:
        """The dialect has just allowed it."""
        session = self._dialect.session
        if self._topics is None:
            self._topics = session.verdict_cache(_CACHED_TOPICS)
        if not self._topics:  # many devices only ever use one topic, and are then idle
            session.forget_decisions()
        elif not self._tests:
            self._tests = session.verdict_map(1) if self._tests is None else self._tests
            self._tests[self._action] = self._dialect.quick_test(self._action)
            session.forget_decisions()
        if len(topic) <= _MAX_CACHED_TOPIC_BYTES:
            self._topics.remember(binary(topic))

    def forward_run(
        self, buffer: FrameBuffer, publishes: AckOrder, acks: AckOrder, time_slice: TimeSlice
    ) -> int:
        """Returns the number of publishes. `acks` is the order of the other side's publishes."""
        messages = 0
        while True:
            test = self._tests.get(self._action) if self._tests else None
            room = self._at_once if test and not time_slice.is_over() else 0
            run = self._walk(buffer, acks, time_slice, room)
            tested = len(run.new_topics)
            if test and tested and not self._pass(test, run.new_topics):
                self._at_once = tested // 2
                continue
            if tested == self._at_once:
                self._at_once = min(2 * tested + 1, _MAX_TESTED_AT_ONCE)
            if run.end == buffer.at:
                return messages
            if run.end > len(buffer.data):
                self.streamed_topic = run.last_key[2:]
            buffer.forward(run.end - buffer.at)
            messages += run.messages
            publishes.owed += run.with_ids
            if run.acks:
                acks.acknowledged(run.acks)
            if not room or tested < room:
                return messages

    def _walk(self, buffer: FrameBuffer, acks: AckOrder, time_slice: TimeSlice, room: int) -> _Run:
        """The longest run with at most `room` topics that are not cached."""
        data, at = buffer.data, buffer.at
        end, max_size = len(data), self.max_size - 4  # less the longest header here
        id_sizes, topics = _ID_SIZES, self._topics or _NOTHING
        checks_properties = self.accepts_properties is not None
        ack = None if acks.waiting else _ACK  # an answer of mqgate's may have to go between two
        messages = id_bytes = ack_count = 0
        new_topics: list[bytes] = []
        key = b""
        try:
            while at < end:
                id_size, size = id_sizes[data[at]], data[at + 1]
                if id_size < 0:
                    if id_size != ack or not (data[at + 3] or data[at + 2]):  # its packet id
                        break
                    if size != 2 and not self._is_ack_with_reason(data, at + 2, size):
                        break
                    ack_count += 1
                    at += 2 + size
                    continue
                if size < 128:
                    body = at + 2
                elif 0 < (high := data[at + 2]) < 128:
                    body, size = at + 3, size - 128 + high * 128
                elif high and 0 < (top := data[at + 3]) < 128:
                    body, size = at + 4, size - 128 + (high - 128) * 128 + top * 16384
                else:
                    break
                after = body + size
                head_end = body + 2 + data[body + 1]
                if (key := data[body:head_end]) not in topics:
                    if not room or data[body] or head_end > end:
                        break
                    room -= 1
                    new_topics.append(key[2:])
                if id_size:
                    if not (data[head_end + 1] or data[head_end]):
                        break
                    head_end += 2
                if checks_properties:
                    if length := data[head_end]:
                        block = data[head_end : head_end + 1 + length]
                        if length > 127 or not self._are_good(block, time_slice):
                            break
                    head_end += 1 + length
                if head_end > after or size > max_size or (after > end and self.holds_packets):
                    break
                messages += 1
                id_bytes += id_size
                at = after
        except IndexError:
            pass
        return _Run(at, messages, id_bytes // 2, ack_count, new_topics, key)

    def _pass(self, test: TopicTest, topics: list[bytes]) -> bool:
        """Whether all are well formed and allowed."""
        try:
            text = b"\0".join(topics).decode()
        except UnicodeDecodeError:
            return False
        names = text.split("\0")
        if len(names) != len(topics) or not all(names) or "+" in text or "#" in text:
            return False
        if not test(names):
            return False
        self._cache(topics)
        return True

    def _cache(self, topics: list[bytes]) -> None:
        """A full cache is emptied only now and then, since filling it costs more than a miss."""
        if (cache := self._topics) is None:
            return
        self._misses += len(topics)
        if self._misses > _MISSES_BETWEEN_REFILLS:
            self._misses = 0
            cache.clear()
        cache.update(map(binary, topics[: _CACHED_TOPICS - len(cache)]))

    def _is_ack_with_reason(self, data: bytes, body: int, size: int) -> bool:
        """Whether it is all here, with a reason code and no properties."""
        is_here = body + size <= len(data)
        return self._has_reasons and is_here and (size == 3 or (size == 4 and not data[body + 3]))

    def _are_good(self, block: bytes, time_slice: TimeSlice) -> bool:
        good: Container[bytes] = self._good_properties or _NOTHING
        if block in good:
            return True
        if time_slice.is_over() or not (self.accepts_properties and self.accepts_properties(block)):
            return False
        if self._good_properties is None:
            self._good_properties = self._dialect.session.verdict_cache(_CACHED_PROPERTIES)
        self._good_properties.remember(block)
        return True
