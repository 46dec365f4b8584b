"""A large Produce request, read as it arrives so that as little as possible is held.

- If it names one topic and that is allowed, it is streamed. No later byte can name another topic,
  and the broker acts only on a whole request, so closing the connection still calls it off.
  The broker allocates the request's whole length as soon as it reads that. So the length counts
  against the memory budget until the last byte has passed, as if mqgate held the request.
- The records of a denied topic are dropped as they arrive. Only its name and its partition numbers
  are kept, for the answer.
- In a request for several topics, the rest is gathered from the first allowed topic on: a later one
  may be denied, and the request's length must be sent first. It is then forwarded without a copy.

As in smaller requests, tagged fields are left out. A streamed request's length has been sent by
then, so as many zeros follow its last field, where the broker ignores them.
"""

import array
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import fast_path, topic_ids
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.brokers.kafka.protocol.checks import records
from mqgate.brokers.kafka.protocol.connection import (
    MAX_CONTROL_REQUEST_BYTES,
    ConnectionState,
    cache_name,
    cache_topic,
)
from mqgate.brokers.kafka.protocol.request_reader import CUT_SHORT, Reading, RequestReader
from mqgate.caches import BoundedSet
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire import Chunk
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import MAX_REQUEST_ENTRIES
from mqgate.wire.kafka.framing import (
    CLIENT_ID_AT,
    INT16,
    INT32,
    MAX_VARINT_BYTES,
    NO_TAGS,
    REQUEST_START,
    SIZE_BYTES,
    UUID_BYTES,
    read_varint,
    varint,
)
from mqgate.wire.kafka.messages import Header
from mqgate.wire.kafka.records import BATCH_HEAD_BYTES, count_records

_ACKS_AND_TIMEOUT_BYTES = INT16.size + INT32.size
# The last partition's tags, and this one's number and the length of its records.
_MAX_PARTITION_START_BYTES = len(NO_TAGS) + INT32.size + MAX_VARINT_BYTES
_MIN_PARTITION_BYTES = INT32.size + 2  # with null records, in a flexible version
_PARTITIONS_PER_STEP = 1000
_DENIED_TOPIC_OVERHEAD_BYTES = 256  # of the objects that hold its name and partition numbers
# Each look-up of an unknown id is paced, and the request keeps its memory meanwhile. After so many,
# the ids that are new to the connection count as unknown, which clients retry.
MAX_FAILED_LOOK_UPS = 8


class LargeProduce(RequestReader):
    """Run `read` to its end. Then, unless `is_forwarded`, have a job run `answer`."""

    def __init__(
        self,
        state: ConnectionState,
        buffer: FrameBuffer,
        make_client_wait: Callable[[], None],
        serve: Callable[[Call, Callable[[Call], Awaitable[Outcome]]], None],
    ) -> None:
        """`serve` starts a job, and leaves the client unread until that has ended."""
        size, _, version, correlation = REQUEST_START.unpack_from(buffer.data, buffer.at)
        super().__init__(buffer, SIZE_BYTES + size, version >= fast_path.FIRST_FLEXIBLE_PRODUCE)
        self.header = Header("Produce", version, correlation)
        self.size: int = size
        self.is_forwarded = False  # unchanged, so that the broker's response is the whole answer
        self._state = state
        self._make_client_wait = make_client_wait
        self._serve = serve
        self._failed_look_ups = 0
        self._name_bytes = 0
        self.acks = 0
        self._transaction_denied = False
        self._granted: list[Request] = []
        self._denied: list[records.DeniedTopic] = []
        self._reserved_bytes = 0  # for `_denied`. `_streamed_bytes` are reserved too.
        self._allowed_part: list[Chunk] = []  # a request, in pieces
        # The messages in each allowed partition, if the session counts them.
        self._counts: list[int] | None = [] if state.filter.session.counts_messages else None
        self._partition_start_bytes = _MAX_PARTITION_START_BYTES
        if self._counts is not None:
            self._partition_start_bytes += BATCH_HEAD_BYTES

    def read(self) -> Iterator[None]:
        try:
            yield from self._read_request()
        except fast_path.OVERRUN as error:
            cause = str(error) if type(error) is ValueError else CUT_SHORT
            if isinstance(error, UnicodeDecodeError):
                cause = "a string is not UTF-8"
            version = self.header.version
            raise ProtocolError(f"malformed ProduceRequest v{version}: {cause}") from None

    def recheck(self) -> Iterator[None]:
        """The broker discards an unfinished request, and the client sends it again."""
        filter = self._state.filter
        for request in self._granted:
            if not filter.session.still_allows(request):
                filter.close("the rules changed in the middle of a Produce request")
                return
            yield None

    async def answer(self, call: Call) -> Outcome:
        call.held_bytes += self._reserved_bytes
        call.note_size(self._name_bytes, MAX_REQUEST_ENTRIES - self._entries_left)
        pieces, self._allowed_part = self._allowed_part, []
        if pieces and self._tag_bytes:
            pieces = [await call.in_thread(_without_tags, self.header, pieces)]
        return await records.finish_produce(call, self.acks, pieces, self._denied)

    def _read_request(self) -> Reading[None]:
        buffer, state = self._buffer, self._state
        buffer.begin_frame()
        yield from self._read_start()
        start = buffer.data[buffer.at + SIZE_BYTES : buffer.at + self._parsed]
        topic_count = yield from self._read_count()
        if not topic_count:
            yield from self._wait_for_earlier_answers()
        allowed: list[slice] = []  # where those topics are, from `buffer.at`
        for number in range(topic_count):
            if self._consume:
                self._consume_parsed()
                self._consume = None  # the next topic may be allowed
            topic_at = self._parsed
            may_stream = topic_count == 1 and not self._tag_bytes
            if (yield from self._read_topic(may_stream, is_gathered=bool(allowed))):
                allowed.append(slice(topic_at, self._parsed))
                if number == 0 and topic_count > 1 and self._fast_path_accepts():
                    break
            if self._parsed and state.filter.time_slice.is_over():
                yield
        else:
            yield from self._read_tags()
        self._skip(self._unparsed)  # like the broker, ignore what follows the last field
        state.filter.session.messages_in += sum(self._counts or ())

        if not allowed:
            self._consume = buffer.drop
        elif self._denied or (self._tag_bytes and not self._streamed_bytes):
            yield from self._wait_for_earlier_answers()
            self._allowed_part = self._rebuild(start, buffer.take(self._parsed), allowed)
            self._parsed = 0
        else:
            self._consume, self.is_forwarded = buffer.forward, True
            if self.acks:
                state.pending.append((self.header.correlation, self.header.version))
        self._consume_parsed()
        if not (self._streamed_bytes and self._tag_bytes):
            buffer.end_frame()
        while buffer.remaining:
            yield
        if buffer.frame_open:
            buffer.output.append(bytes(self._tag_bytes))
            buffer.end_frame()
        if self._streamed_bytes:
            state.filter.release(self._streamed_bytes)

    def _read_start(self) -> Reading[None]:
        """The header, and the fields before the topics."""
        self._skip(CLIENT_ID_AT)
        (length,) = INT16.unpack((yield from self._read_bytes(INT16.size)))
        if length < -1:
            raise ValueError("the client id has a negative length")
        self._skip(max(length, 0))
        yield from self._read_tags()
        if self.header.version >= fast_path.FIRST_TRANSACTIONAL_PRODUCE:
            # The broker itself refuses a transactional batch that comes without an id.
            name = yield from self._read_string()
            if name is not None:
                request = permissions.transaction("write", name.decode())
                cache = self._state.writable_transactions
                self._transaction_denied = not self._allows(request, name, cache)
        (self.acks,) = INT16.unpack_from((yield from self._read_bytes(_ACKS_AND_TIMEOUT_BYTES)))

    def _read_topic(self, may_stream: bool, is_gathered: bool) -> Reading[bool]:
        """Returns whether it is allowed."""
        by_id = self.header.version >= fast_path.FIRST_BY_TOPIC_ID
        key = yield from (self._read_bytes(UUID_BYTES) if by_id else self._read_string())
        if key is None:
            raise ValueError("name is null")
        self._name_bytes += len(key)
        if self._name_bytes > MAX_CONTROL_REQUEST_BYTES:
            raise ValueError(f"its topics' names are over {MAX_CONTROL_REQUEST_BYTES} bytes")
        count = yield from self._read_count()
        name, indexes = "" if by_id else key.decode(), None
        if self._transaction_denied:
            code = codes.TRANSACTION_DENIED
        elif by_id:
            code = yield from self._check_id(key)
        else:
            allowed = self._allows(
                permissions.topic("write", name), key, self._state.writable_topics
            )
            code = codes.NONE if allowed else codes.TOPIC_DENIED
        if code:
            yield from self._wait_for_earlier_answers()
            size = _DENIED_TOPIC_OVERHEAD_BYTES + len(key) + INT32.size * count
            yield from self._reserve(size, is_gathered)
            topic_id, indexes = topic_ids.from_bytes(key) if by_id else None, array.array("i")
            self._denied.append(records.DeniedTopic(name, topic_id, code, indexes))
            self._consume = None if is_gathered else self._buffer.drop
        elif may_stream:
            yield from self._wait_for_memory(self._parsed + self._unparsed)
            self._streamed_bytes = self._parsed + self._unparsed
            self._consume = self._buffer.forward
        else:
            yield from self._wait_for(self._unparsed)
        walked = 0
        while walked < count:
            if walked:
                yield from self._read_tags()  # of the partition before
            yield from self._wait_for(min(self._unparsed, self._partition_start_bytes))
            walked = self._walk_partitions(walked, count, indexes)
            if self._state.filter.time_slice.is_over():
                yield
        if count:
            yield from self._read_tags()  # of the last partition
        yield from self._read_tags()
        return indexes is None

    def _walk_partitions(self, walked: int, count: int, indexes: "array.array[int] | None") -> int:
        """Pass over the partitions whose starts have arrived. Returns the new `walked`."""
        data, flexible = self._buffer.data, self._flexible
        first = at = self._buffer.at + self._parsed
        end = at + self._unparsed
        last_start = end if end <= len(data) else len(data) - self._partition_start_bytes
        stop = min(count, walked + _PARTITIONS_PER_STEP)
        while walked < stop and at <= last_start:
            if flexible and at > first:
                if data[at]:  # the partition before has tagged fields
                    break
                at += 1
            if indexes is not None:
                indexes.extend(INT32.unpack_from(data, at))
            if flexible:
                length, at = read_varint(data, at + INT32.size)
                length -= 1
            else:
                (length,) = INT32.unpack_from(data, at + INT32.size)
                at += 2 * INT32.size
            if length > 0:
                if self._counts is not None and indexes is None:
                    self._counts.append(count_records(data, at, length))
                at += length
            elif length < -1:
                raise ValueError("records has a negative length")
            walked += 1
            # Found now, so that a malformed request's last byte is never forwarded.
            if at + flexible + (count - walked) * _MIN_PARTITION_BYTES > end:
                raise ValueError(CUT_SHORT)
        self._skip(at - first)
        return walked

    def _fast_path_accepts(self) -> bool:
        """For a request that has been gathered from its start. It is quicker than `_read_topic`."""
        state, data, start = self._state, self._buffer.data, self._buffer.at
        end = start + self._parsed + self._unparsed
        caches = state.writable_topics, state.writable_ids, state.writable_transactions
        counts: list[int] | None = None if self._counts is None else []
        with contextlib.suppress(*fast_path.OVERRUN):
            if fast_path.produce(data, start, end, *caches, counts) is not None:
                self._counts = counts
                return True
        return False

    def _rebuild(self, start: bytes, gathered: memoryview, topics: list[slice]) -> list[Chunk]:
        """A request with only these topics."""
        count = varint(len(topics) + 1) if self._flexible else INT32.pack(len(topics))
        pieces: list[Chunk] = [start + count, *(gathered[topic] for topic in topics)]
        if self._flexible:
            pieces.append(NO_TAGS)
        return [INT32.pack(sum(map(len, pieces))), *pieces]

    def _allows(self, request: Request, name: bytes, cache: BoundedSet[bytes]) -> bool:
        if name not in cache:
            if not self._state.filter.session.allows(request):
                return False
            cache_name(cache, name)
        self._granted.append(request)
        return True

    def _check_id(self, key: bytes) -> Reading[int]:
        """The error code for a topic's id. None of the request has been forwarded so far."""
        state, topic_id = self._state, topic_ids.from_bytes(key)
        if known := state.writable_ids.get(key):
            self._granted.append(permissions.topic("write", known.decode()))
            return codes.NONE
        if self._failed_look_ups == MAX_FAILED_LOOK_UPS:
            return codes.UNKNOWN_TOPIC_ID
        answers: list[topic_ids.TopicNames] = []

        async def look_up(call: Call) -> Outcome:
            answers.append(await topic_ids.look_up(call, [topic_id]))
            return Unanswered([])

        yield from self._wait_for_earlier_answers()
        self._serve(Call(state, self.header), look_up)
        while not answers:
            yield
        name = answers[0].names.get(topic_id)
        if name and state.filter.session.allows(request := permissions.topic("write", name)):
            cache_topic(state.writable_ids, key, name.encode())
            self._granted.append(request)
            return codes.NONE
        self._failed_look_ups += name is None
        return answers[0].refusal_code(topic_id)

    # Waiting. `on_client` is called again after a pause only if the buffer has unread bytes, so
    # these are used straight after a read, when the parsed bytes are still there.

    def _wait_for_earlier_answers(self) -> Reading[None]:
        while self._state.pending:
            self._make_client_wait()
            yield

    def _reserve(self, size: int, is_gathered: bool) -> Reading[None]:
        """The budget's reserve has room for one frame, so waiting for more could last for ever."""
        filter = self._state.filter
        self._reserved_bytes += size
        if self._reserved_bytes > filter.session.limits.frame_size // 2:
            raise ProtocolError(
                "a Produce request has too many denied topics for limits.frame_size"
            )
        if is_gathered:
            filter.hold(size)
        else:
            yield from self._wait_for_memory(size)

    def _wait_for_memory(self, size: int) -> Reading[None]:
        while not self._state.filter.reserve(size):
            self._make_client_wait()
            yield


def _without_tags(header: Header, pieces: list[Chunk]) -> bytes:
    frame = b"".join(pieces)
    header = Header.of(header.api, frame)
    return header.write_request(header.read_request(frame))
