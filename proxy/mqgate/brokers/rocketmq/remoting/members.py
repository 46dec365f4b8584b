"""Heartbeats: the groups that a connection joins, and the client id under which it does."""

from collections import Counter
from typing import Any, NamedTuple

from pydantic_core import to_json

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import bodies
from mqgate.brokers.rocketmq.remoting.operations import reading, text
from mqgate.runtime.session import Session
from mqgate.wire.remoting import codes, frames
from mqgate.wire.remoting.frames import Command

MAX_SUBSCRIPTIONS = 2000
MAX_PRODUCER_GROUPS = 2000
_MAX_CLIENT_ID_LENGTH = 255
MAX_CLIENT_IDS = 25_000  # for each user, so that none can crowd out another
_SILENT_SECONDS = 120  # after which the broker, too, forgets a client
# Every Java client is in this producer group, so joining it claims nothing.
_COMMON_PRODUCERS = "CLIENT_INNER_PRODUCER"


class ClientIds:
    """Who owns each client id. The broker sends replies to the producer that last claimed one."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, float]] = {}
        self._counts: Counter[str] = Counter()

    def claim(self, client: str, session: Session) -> bool:
        user, until = self._owners.get(client, (None, 0.0))
        if user != session.user:
            if until > session.now() or self._counts[session.user] >= MAX_CLIENT_IDS:
                return False
            self._counts[session.user] += 1
        self._owners[client] = session.user, session.now() + _SILENT_SECONDS
        return True

    def expire(self, now: float) -> None:
        owners = self._owners.items()
        self._owners = {client: (user, until) for client, (user, until) in owners if until > now}
        self._counts = Counter(user for user, _ in self._owners.values())


class Heartbeat(NamedTuple):
    groups: dict[str, Required]  # what it takes to be a member of each
    # The retry and dead-letter topics on which it sets a filter. That holds for all members.
    filtered: set[str]


def _filters_retries(subscription: dict[str, Any]) -> bool:
    everything = subscription.get("subString") == "*"
    by_tag = subscription.get("expressionType", "TAG") in ("TAG", "")
    return permissions.follows_group(text(subscription, "topic")) and not (everything and by_tag)


def _drop_own_retry_filter(group: str, subscriptions: list[dict[str, Any]]) -> None:
    """A filter would stay after its sender lost access, and retries have been filtered once."""
    for each in subscriptions:
        if each["topic"] == permissions.RETRY + group:
            each.update(subString="*", expressionType="TAG", tagsSet=[], codeSet=[])


class GroupMembership:
    """For one connection. Methods that read a request raise `ValueError` if it is malformed."""

    def __init__(self, session: Session, clients: ClientIds) -> None:
        self._session = session
        self._clients = clients
        self.groups: dict[str, Required] = {}
        self.producer_groups: set[str] = set()  # whose transactions the broker may ask about here
        self._client = ""

    def heartbeat(self, request: Command) -> Heartbeat:
        """Make the heartbeat safe to send, and return what it asks for."""
        body = bodies.reshape(request, bodies.HEARTBEAT)
        joining: dict[str, Required] = {}
        filtered: set[str] = set()
        for consumer in body.get("consumerDataSet", ()):
            group = text(consumer, "groupName")
            if group in joining:
                raise ValueError("a heartbeat names a consumer group twice")
            # A short heartbeat leaves the subscriptions as they were.
            subscriptions = consumer.get("subscriptionDataSet", [])
            kept = None if subscriptions else self.groups.get(group)
            joining[group] = kept or reading(group, subscriptions)
            _drop_own_retry_filter(group, subscriptions)
            filtered.update(each["topic"] for each in subscriptions if _filters_retries(each))
        if sum(map(len, (self.groups | joining).values())) > MAX_SUBSCRIPTIONS:
            raise ValueError(f"a connection has at most {MAX_SUBSCRIPTIONS} groups and topics")
        self._client = self._client_in(body, "clientID")
        self._session.name_client(self._client)
        if producers := body.get("producerDataSet"):
            named = bodies.distinct(text(each, "groupName") for each in producers)
            groups = set(map(self._producer_group, named))
            if not self._owns(self._client):
                groups.clear()
            if len(joined := self.producer_groups | groups) > MAX_PRODUCER_GROUPS:
                raise ValueError(f"a connection has at most {MAX_PRODUCER_GROUPS} producer groups")
            self.producer_groups = joined - {_COMMON_PRODUCERS}
            body["producerDataSet"] = [{"groupName": group} for group in sorted(groups)]
        request.body = to_json(body)
        return Heartbeat(joining, filtered)

    def leave(self, request: Command) -> None:
        fields = request.fields
        # First, because the broker keeps a member that names no client id.
        client = self._client_in(fields, "clientID")
        self.groups.pop(fields.get("consumerGroup", ""), None)
        self.producer_groups.discard(fields.get("producerGroup", ""))
        if "producerGroup" in fields and not self._owns(client):
            del fields["producerGroup"]

    def eviction(self, group: str) -> Command | None:
        """If the connection has lost this group, a request that frees its queues there."""
        if all(map(self._session.still_allows, self.groups[group])):
            return None
        del self.groups[group]
        fields = {"clientID": self._client, "consumerGroup": group}
        return Command(codes.UNREGISTER_CLIENT, fields, flag=frames.ONEWAY)

    def producer_eviction(self, group: str) -> Command | None:
        """If the connection has lost this transaction, a request that ends the checks to it."""
        if self._session.still_allows(*permissions.transaction(group)):
            return None
        self.producer_groups.discard(group)
        fields = {"clientID": self._client, "producerGroup": group}
        return Command(codes.UNREGISTER_CLIENT, fields, flag=frames.ONEWAY)

    def _producer_group(self, group: str) -> str:
        """A producer group's members are asked about its open transactions.

        Plain producers name a group too and need no rule for it, but must not draw those checks
        away: the broker discards a message whose checks go unanswered.
        """
        try:
            allowed = self._session.would_allow(*permissions.transaction(group))
        except ValueError:
            allowed = False
        return group if allowed else _COMMON_PRODUCERS

    def _owns(self, client: str) -> bool:
        if self._clients.claim(client, self._session):
            return True
        self._session.forbid("another user has this client id, or this user has too many")
        return False

    @staticmethod
    def _client_in(source: dict[str, Any], key: str) -> str:
        client = text(source, key)
        if len(client) > _MAX_CLIENT_ID_LENGTH:
            raise ValueError(f"a client id is at most {_MAX_CLIENT_ID_LENGTH} characters")
        return client
