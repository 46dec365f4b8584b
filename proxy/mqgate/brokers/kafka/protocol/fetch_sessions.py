"""Fetch sessions, in which a request names only what has changed since the one before.

At the broker a session has no owner: whoever quotes its id reads its topics, or ends it. So mqgate
keeps a copy of each session that it let a user open, and forwards no other id. Any other gets
Kafka's "session not found", after which a client opens a new one.

A session is with one connection at a time. When that ends, the same user can take it up again on
the same port and worker.

A partition that is denied, or whose topic id is unknown, is *withheld*: it is in the copy, but not
in the broker's session. Each response refuses it, and it joins the broker's session once allowed.
"""

import functools
import struct
from typing import NamedTuple

from mqgate.caches import FairTable
from mqgate.runtime.filter import Filter
from mqgate.wire.kafka.codec import requests
from mqgate.wire.kafka.framing import INT32

NO_SESSION = 0  # as an id
OPENING, SESSIONLESS = 0, -1  # the epochs of a full fetch, which ends the session that it quotes
_MAX_EPOCH = 2**31 - 1
# A session that would take more is ended, and its client goes on with full fetches.
MAX_SESSION_BYTES = 8 << 20
MAX_IDLE_SESSIONS_BYTES = 16 << 20  # of those that no connection has, for each listener
# What Python's objects take, roughly.
_SESSION_BYTES, _TOPIC_BYTES, _PARTITION_BYTES = 1024, 512, 160
_MAX_SMALL_SESSION_BYTES = 4096
_INDEX_BYTES = INT32.size


class PartitionLayout(NamedTuple):
    """A partition's entry in a Fetch request. It begins with the partition's number."""

    fields: tuple[str, ...]
    entry: struct.Struct


@functools.cache
def partition_layout(version: int) -> PartitionLayout:
    schema = requests("Fetch").schema
    topic = schema.record.fields["topics"].record
    assert topic is not None
    partition = topic.fields["partitions"].record
    assert partition is not None
    fields, _ = partition.fields_in(version)
    no_tags = "x" * (version in schema.flexible_versions)
    entry = struct.Struct(">" + "".join(field.fixed_format for field in fields) + no_tags)
    return PartitionLayout(tuple(field.name for field in fields), entry)


class FetchSession:
    """A topic's *key* is what requests call it: the bytes of its name, or of its id."""

    __slots__ = ("_stride", "epoch", "generation", "id", "names", "partitions", "size", "version")

    def __init__(self, version: int, generation: int) -> None:
        self.version = version
        self.generation = generation  # of the rules that allow `names`
        self.id = NO_SESSION  # until the broker has answered
        self.epoch: int | None = 1  # of the next request. None if it can only be closed.
        # Each partition's latest entry, by key and then by the bytes of its number.
        self.partitions: dict[bytes, dict[bytes, bytes]] = {}
        self.names: dict[bytes, bytes] = {}  # by key, of the topics that are not withheld
        self.size = _SESSION_BYTES
        self._stride = partition_layout(version).entry.size

    def add(self, key: bytes, entries: bytes) -> None:
        """Add or update the partitions that have these entries, of which there is at least one."""
        partitions, stride = self.partitions.get(key), self._stride
        if partitions is None:
            partitions = self.partitions[key] = {}
            self.size += _TOPIC_BYTES + len(key)
        before = len(partitions)
        for at in range(0, len(entries), stride):
            partitions[entries[at : at + _INDEX_BYTES]] = entries[at : at + stride]
        self.size += (len(partitions) - before) * _PARTITION_BYTES

    def forget(self, key: bytes, indexes: bytes) -> None:
        """Remove the partitions that have these numbers."""
        if (partitions := self.partitions.get(key)) is None:
            return
        before = len(partitions)
        for at in range(0, len(indexes), _INDEX_BYTES):
            partitions.pop(indexes[at : at + _INDEX_BYTES], None)
        self.size -= (before - len(partitions)) * _PARTITION_BYTES
        if not partitions:
            del self.partitions[key]
            self.names.pop(key, None)
            self.size -= _TOPIC_BYTES + len(key)

    def indexes(self, key: bytes) -> list[int]:
        return [INT32.unpack(index)[0] for index in self.partitions[key]]

    def advance(self, epoch: int) -> None:
        """The request of this epoch is being forwarded."""
        self.epoch = epoch % _MAX_EPOCH + 1


IdleSessions = FairTable[tuple[str, int, int], FetchSession]  # by user, port and id


class FetchSessions:
    """One connection's session. Change it only while no request is at the broker."""

    __slots__ = ("_filter", "_held_bytes", "_idle", "current")

    def __init__(self, filter: Filter, idle: IdleSessions) -> None:
        self.current: FetchSession | None = None
        self._filter = filter
        self._idle = idle
        self._held_bytes = 0  # the most that `current` has taken, so that the charge seldom changes

    def find(self, session_id: int) -> FetchSession | None:
        """This user's session of that id, which becomes `current`."""
        if session_id == NO_SESSION:
            return None
        if self.current and self.current.id == session_id:
            return self.current
        if (session := self._idle.pop(self._idle_key(session_id))) is None:
            return None
        self.set_aside()
        session.generation = -1  # another connection's verdicts say nothing about this one
        self.current = session
        self.charge()
        return self.current

    def close(self, session_id: int, epoch: int) -> int:
        """The id to forward in a full fetch that quotes `session_id`. The broker ends that session.

        Opening a session ends the connection's earlier one, so it has one place in the broker's
        cache at most.
        """
        session = self.find(session_id) or (self.current if epoch == OPENING else None)
        if session is None:
            return NO_SESSION
        self.drop()
        return session.id

    def open(self, session: FetchSession) -> bool:
        """After `close`. False if there is no room for it."""
        self.current = session
        if not self.charge():
            self.drop()
        return self.current is not None

    def charge(self) -> bool:
        """Call when `current` has changed. If it has outgrown its room, it can only be closed."""
        session = self.current
        assert session is not None
        if (more := session.size - self._held_bytes) <= 0:
            return True
        if session.size > _MAX_SMALL_SESSION_BYTES and not self._has_room(session.size, more):
            self.retire()
            return False
        self._held_bytes = session.size
        self._filter.hold(more)
        return True

    def _has_room(self, size: int, more: int) -> bool:
        """Sessions last, and clients can do without. So they leave most of the pool to frames."""
        client = self._filter.session
        spare = client.context.memory.room_for(client.user) - client.context.memory.size // 4
        return size <= MAX_SESSION_BYTES and more <= spare

    def retire(self) -> None:
        """Keep only the id of `current`, by which the next full fetch closes it at the broker."""
        assert self.current is not None
        retired = FetchSession(self.current.version, -1)
        retired.id, retired.epoch = self.current.id, None
        self.drop()
        self.current = retired

    def on_response(self, error_code: int, session_id: int) -> None:
        """The broker has answered a request that opens or continues `current`.

        After an error, it has evicted the session, and may have given the id to somebody else.
        """
        if error_code or session_id == NO_SESSION:
            self.drop()
        elif self.current:
            self.current.id = session_id

    def drop(self) -> None:
        self.current = None
        if self._held_bytes:
            self._filter.release(self._held_bytes)
            self._held_bytes = 0

    def set_aside(self) -> None:
        """Leave `current` for another connection of this user."""
        if (session := self.current) and session.id != NO_SESSION:
            user = self._filter.session.user
            self._idle.remember(self._idle_key(session.id), session, user, session.size)
        self.drop()

    def _idle_key(self, session_id: int) -> tuple[str, int, int]:
        client = self._filter.session
        return client.user, client.local.port, session_id
