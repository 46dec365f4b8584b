"""Runs of Produce requests whose names are all known to be allowed."""

from mqgate.brokers.kafka.protocol import apis, fast_path
from mqgate.brokers.kafka.protocol.apis import PRODUCE
from mqgate.brokers.kafka.protocol.connection import ConnectionState
from mqgate.brokers.kafka.protocol.renewal import Renewal
from mqgate.wire.kafka.framing import (
    CLIENT_ID_AT,
    INT32,
    NO_TAGS,
    REQUEST_START,
    SIZE_BYTES,
    read_varint,
)
from mqgate.wire.kafka.records import count_records

MAX_PENDING = 1024  # Produce requests at the broker
_END = NO_TAGS * 3  # after the last records: the tags of the partition, the topic and the request
_END_BYTES = len(_END)
_INDEX_BYTES = INT32.size  # a partition's number
_read_request_start = REQUEST_START.unpack_from


class KnownProduce:
    """Most requests are for one partition, and differ from the one before only in their
    correlation id, partition and records. Comparing the rest is quicker than walking it.
    """

    __slots__ = ("_heads", "_newest", "_renewal", "_session", "_state", "max_size")

    def __init__(self, state: ConnectionState, renewal: Renewal) -> None:
        self._state = state
        self._session = session = state.filter.session
        self._renewal = renewal
        self._newest = min(apis.APIS[PRODUCE].highest, state.versions.newest(PRODUCE))
        self._heads: fast_path.Heads = session.verdict_map(1)
        self.max_size = session.limits.frame_size

    def pass_run(self, data: bytes, at: int) -> int:
        """Where the run of requests that the fast path accepts ends. Forward it."""
        pending, last = self._state.pending, len(data)
        try:
            while at < last and len(pending) < MAX_PENDING:
                size, key, version, correlation = _read_request_start(data, at)
                end = at + SIZE_BYTES + size
                if key != PRODUCE or end > last or size > self.max_size:
                    break
                head, acks = self._heads.get(version, (b"", None))
                head_end = at + CLIENT_ID_AT + len(head)
                if head and data[at + CLIENT_ID_AT : head_end] == head:
                    length, records_at = read_varint(data, head_end + _INDEX_BYTES)
                    tags_at = records_at + length - 1  # a length is one more than records take
                    if not length or tags_at + _END_BYTES != end or data[tags_at:end] != _END:
                        break
                    if self._session.counts_messages:
                        self._session.messages_in += count_records(data, records_at, length - 1)
                elif (acks := self._walk(data, at, end, version)) is None:
                    break
                at = end
                if acks:
                    pending.append((correlation, version))
                elif self._renewal.expires and not self._renewal.count_unanswered(size):
                    break
        except fast_path.OVERRUN:
            pass
        return at

    def _walk(self, data: bytes, at: int, end: int, version: int) -> int | None:
        if not 0 <= version <= self._newest:
            return None
        state, session = self._state, self._session
        topics, ids = state.writable_topics, state.writable_ids
        counts: list[int] | None = [] if session.counts_messages else None
        acks = fast_path.produce(
            data, at, end, topics, ids, state.writable_transactions, counts, self._heads
        )
        if counts and acks is not None:
            session.messages_in += sum(counts)
        return acks
