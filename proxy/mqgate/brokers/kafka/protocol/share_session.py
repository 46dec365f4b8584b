"""What mqgate knows of the share session that one connection has opened.

A broker finds a share session, and the records that it has acquired, by group and member id alone.
Whoever quotes them can read the session's topics, acknowledge its records or close it. So each
session gets a random member id at the broker, which only its own connection can use. Nothing is
lost by that: a broker ends a session with its connection anyway.
"""

import base64
import re
import uuid
from dataclasses import dataclass, field

from mqgate.brokers.kafka import permissions
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import Filter
from mqgate.runtime.jobs import Steps
from mqgate.wire.kafka import codes

OPEN, CLOSE = 0, -1  # the epochs of a session's first and last requests
MAX_PARTITIONS = 50_000
# Why a connection is closed. The broker then releases all the records of its session.
REVOKED = "the rules changed while a share session was busy"
_RELEASE_SECONDS = 0.5  # for which a client that is not reading may hold up a release
_MAX_EPOCH = 2**31 - 1
_TOPIC_BYTES, _PARTITION_BYTES = 800, 100  # of memory, roughly
_RECOGNISABLE_START = re.compile(r"[A-Za-z0-9_-]{6}")


@dataclass(slots=True)
class SessionTopic:
    partitions: set[int] = field(default_factory=set)  # in the session, as the client sees it
    # Set while the user may read the topic. Only then is it in the broker's session.
    name: str | None = None
    # Partitions that have left the session. The member may still hold records of them.
    forgotten: set[int] = field(default_factory=set)


class ShareSession:
    def __init__(self, filter: Filter, group: str, member: str) -> None:
        self.group = group
        self.member = member
        self.member_at_broker = _random_member_id(member)
        self.topics: dict[uuid.UUID | None, SessionTopic] = {}
        # Of the next request. They differ once mqgate has opened the session again to release
        # records. None after an error, which leaves it unknown what the broker's session holds.
        self.epoch: int | None = None
        self.epoch_at_broker = OPEN
        # What a reload has forbidden, until its records have been released.
        self.revoked: set[uuid.UUID | None] = set()
        self.is_group_revoked = False
        self._filter = filter
        self._held_bytes = 0

    def refusal_code(self, epoch: int) -> int:
        """For a request that does not open the session."""
        if epoch in (CLOSE, self.epoch):
            return codes.NONE
        if self.epoch is None:
            return codes.SHARE_SESSION_NOT_FOUND
        return codes.INVALID_SHARE_SESSION_EPOCH

    def advance(self, epoch: int) -> int:
        """Take a request's epoch. Returns the one to send to the broker."""
        if epoch == CLOSE:
            self.epoch = None
            return CLOSE
        at_broker = OPEN if epoch == OPEN else self.epoch_at_broker
        self.epoch, self.epoch_at_broker = epoch % _MAX_EPOCH + 1, at_broker % _MAX_EPOCH + 1
        return at_broker

    def forget(self, topic_id: uuid.UUID | None, partitions: set[int]) -> None:
        if topic := self.topics.get(topic_id):
            if topic.name:
                topic.forgotten |= partitions & topic.partitions
            topic.partitions -= partitions

    def trim(self) -> None:
        """Call after changing `topics`, to keep them bounded and charged to the memory budget."""
        topics = self.topics.values()
        count = sum(len(topic.partitions) for topic in topics)
        if count > MAX_PARTITIONS:
            raise ProtocolError(f"a share session has over {MAX_PARTITIONS} partitions")
        forgotten = sum(len(topic.forgotten) for topic in topics)
        if count + forgotten > MAX_PARTITIONS:
            forgotten = 0
            for topic in topics:
                topic.forgotten = set()
        self.topics = {
            key: each for key, each in self.topics.items() if each.partitions or each.forgotten
        }
        self._charge(len(self.topics) * _TOPIC_BYTES + (count + forgotten) * _PARTITION_BYTES)

    def discard(self) -> None:
        self.topics = {}
        self._charge(0)

    def _charge(self, size: int) -> None:
        if size != self._held_bytes:
            self._filter.hold(size - self._held_bytes)
            self._held_bytes = size

    def recheck(self) -> Steps[bool]:
        """After a change of rules. Returns whether there are records to release."""
        session = self._filter.session
        if not session.still_allows(permissions.group("read", self.group)):
            self.is_group_revoked = True
            return True
        for topic_id, topic in list(self.topics.items()):
            if topic.name and not session.still_allows(permissions.topic("read", topic.name)):
                self.revoked.add(topic_id)
            yield None
        return self.is_group_revoked or bool(self.revoked)

    def watch_release(self) -> None:
        """The broker's answers wait behind a client that is not reading. Hang up on that one."""
        self._filter.after(_RELEASE_SECONDS, self._check_release)

    def _check_release(self) -> None:
        if self.revoked and self._filter.broker_held:
            self._filter.close(REVOKED)
        elif self.revoked:
            self.watch_release()


def _random_member_id(member: str) -> str:
    """A UUID in Kafka's spelling. It begins like `member`, so that a broker's log can be read."""
    random = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    start = match[0] if (match := _RECOGNISABLE_START.match(member)) else ""
    return start + random[len(start) :]
