"""The state that the parts of one connection's filter share."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from uuid import UUID

from mqgate.brokers.kafka.open_transactions import ReadRules
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.fetch_sessions import FetchSession, FetchSessions
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.brokers.kafka.protocol.share_session import ShareSession
from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.caches import BoundedDict, BoundedSet
from mqgate.runtime.filter import Filter
from mqgate.runtime.jobs import Pending
from mqgate.wire import Chunk

# Decoding or encoding a larger message could outlast a time slice.
MAX_SMALL_MESSAGE_BYTES = 32 * 1024
MAX_CONTROL_REQUEST_BYTES = 8 << 20  # of every API but Produce
_MAX_CACHED_NAMES = 4096
_MAX_CACHED_NAME_BYTES = 255


@dataclass(slots=True)
class PendingFetch:
    """A Fetch or ShareFetch request, whose response is streamed to the client."""

    frame: bytes
    topics: Collection[bytes]  # the names of all that the response may hold
    refusals: bytes = b""  # a response with the topics that were taken out
    # Called with the response's error code and session id.
    on_response: Callable[[int, int], None] | None = None
    # For a Fetch: `topics` by what the request calls them, and the session that it continues.
    names: Mapping[bytes, bytes] = field(default_factory=dict)
    session: FetchSession | None = None
    # The topics that a reload has since forbidden. If there is one, the client gets no records.
    revoked: frozenset[bytes] = frozenset()
    held_bytes: int = 0  # charged to the memory budget until it is answered


# What waits for a response: a Produce request, by its version; a Fetch request; or a job.
Waiter = int | PendingFetch | Pending[Chunk]


class ConnectionState:
    __slots__ = (
        "cluster",
        "failed_look_ups",
        "fetch_sessions",
        "filter",
        "next_look_up_at",
        "own_account",
        "pending",
        "read_rules",
        "readable_ids",
        "readable_topics",
        "sasl",
        "share_session",
        "versions",
        "writable_ids",
        "writable_topics",
        "writable_transactions",
    )

    def __init__(
        self, filter: Filter, cluster: Cluster, sasl: Sasl, versions: BrokerVersions
    ) -> None:
        session = filter.session
        self.filter = filter
        self.cluster = cluster
        self.sasl = sasl
        self.versions = versions
        # Unless it is the service account. The broker may then hide names from mqgate's look-ups.
        name = session.account.username
        self.own_account = name if sasl.relay or name != session.context.account.username else None
        # The requests at the broker, each with its correlation id. It answers them in order.
        self.pending: deque[tuple[int, Waiter]] = deque()
        self.fetch_sessions = FetchSessions(filter, cluster.idle_fetch_sessions)
        self.share_session: ShareSession | None = None
        # What the fast path may pass, as on the wire. Ids are apart, since a name could spell one.
        # The maps give each topic's name.
        self.writable_ids: BoundedDict[bytes, bytes] = session.verdict_map(_MAX_CACHED_NAMES)
        self.readable_ids: BoundedDict[bytes, bytes] = session.verdict_map(_MAX_CACHED_NAMES)
        self.readable_topics: BoundedDict[bytes, bytes] = session.verdict_map(_MAX_CACHED_NAMES)
        self.writable_topics: BoundedSet[bytes] = session.verdict_cache(_MAX_CACHED_NAMES)
        self.writable_transactions: BoundedSet[bytes] = session.verdict_cache(_MAX_CACHED_NAMES)
        # For the table of open transactions, by the session's generation.
        self.read_rules: BoundedDict[int, ReadRules] = session.verdict_map(1)
        # For `topic_ids`: the ids that were last left without a name, and whether each exists.
        self.failed_look_ups: dict[UUID, bool] = {}
        self.next_look_up_at = 0.0


def cache_name(cache: BoundedSet[bytes], name: bytes) -> None:
    if len(name) <= _MAX_CACHED_NAME_BYTES:
        cache.remember(name)


def cache_topic(cache: BoundedDict[bytes, bytes], key: bytes, name: bytes) -> None:
    if len(name) <= _MAX_CACHED_NAME_BYTES:
        cache.remember(key, name)
