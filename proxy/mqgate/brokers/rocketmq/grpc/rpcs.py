"""What each call needs. A call that is not in `RPCS` is refused.

A resource's `namespace` field is not read, because the broker acts on its `name` alone.
"""

import re
from collections.abc import Callable, Sized
from functools import lru_cache
from typing import NamedTuple

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.grpc.framing import MAX_REQUEST, MAX_SEND
from mqgate.brokers.rocketmq.grpc.schema import Message, text
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.policy import Request

SERVICE = b"/apache.rocketmq.v2.MessagingService/"
MAX_ENTRIES = 1024
_MAX_PROPERTIES = 16384
_MAX_ENDPOINTS = 2048
_TRANSACTIONAL = 4
_CLIENT_TYPES = range(4)  # up to the simple consumer: a lite consumer subscribes by other calls
# The broker stores properties as one text, and these two end a key and a value.
_SEPARATORS = re.compile(rb"[\x01\x02]")


class Rpc(NamedTuple):
    """`needs` raises `ValueError` for a request that nobody may make."""

    name: str
    request: str  # its type in `schema`
    needs: Callable[[Message], Required]
    reply: str = "Reply"
    max_size: int = MAX_REQUEST


def _check_count(entries: Sized) -> None:
    if len(entries) > MAX_ENTRIES:
        raise ValueError(f"a request has at most {MAX_ENTRIES} entries")


@lru_cache(1024)  # a name that is too long raises, so is not kept
def publishing(name: bytes, transactional: bool) -> Required:
    topic = text(name)
    if permissions.follows_group(topic):
        # Only remoting consumers need this, to hand a message back.
        raise ValueError("gRPC clients do not send to retry and dead-letter topics")
    # The RocketMQ proxy gives a producer its topic's name as the producer group.
    return permissions.topic("write", topic) + (
        permissions.transaction(topic) if transactional else ()
    )


def _send(request: Message) -> Required:
    messages = request.messages
    if not (count := len(messages)):
        raise ValueError("no message to send")
    if count > 1:
        _check_count(messages)
    topics = set()
    transactional, properties = False, 0
    for index in range(count):  # protobuf has no iterator, and ends a loop by raising
        message = messages[index]
        system, entries = message.system, message.properties
        # The RocketMQ proxy checks a message's other texts for separators, but not these.
        texts = system.message_id + system.born_host + system.trace_context + system.group
        if _SEPARATORS.search(texts):
            raise ValueError("a message's system properties hold no control characters")
        if system.lite_topic:
            raise ValueError("mqgate does not serve lite topics")
        if entries:
            properties += len(entries)
            if properties > _MAX_PROPERTIES:
                raise ValueError(f"a send has at most {_MAX_PROPERTIES} properties")
            permissions.check_properties(text(entry.key) for entry in entries)
        topics.add(message.topic.name)
        transactional |= system.type == _TRANSACTIONAL
    if len(topics) > 1:
        raise ValueError("the messages of a send have one topic")  # RocketMQ's own rule
    return publishing(topics.pop(), transactional)


def _check_endpoints(request: Message) -> None:
    # The reply repeats them for every queue.
    if request.endpoints.ByteSize() > _MAX_ENDPOINTS:
        raise ValueError(f"a client's endpoints take at most {_MAX_ENDPOINTS} bytes")


def _route(request: Message) -> Required:
    _check_endpoints(request)
    return permissions.topic("describe", text(request.topic.name))


def _consuming(group: Message, topic: Message) -> Required:
    return permissions.consume(text(group.name), permissions.poppable(text(topic.name)))


def _check_handle(handle: bytes) -> None:
    # A word of it becomes a property of a delayed message that the broker writes to itself.
    if _SEPARATORS.search(handle):
        raise ValueError("a receipt handle holds no control characters")


def _assign(request: Message) -> Required:
    _check_endpoints(request)
    return _consuming(request.group, request.topic)


def _ack(request: Message) -> Required:
    _check_count(request.entries)
    for entry in request.entries:
        _check_handle(entry.handle)
    return _consuming(request.group, request.topic)


def _hand_back(request: Message) -> Required:
    _check_handle(request.handle)
    return _consuming(request.group, request.topic)


def _receive(request: Message) -> Required:
    return _consuming(request.group, request.queue.topic)


def _presence(request: Message) -> Required:
    """A producer names no group. The broker refuses a consumer that names none."""
    return permissions.group("read", text(request.group.name)) if request.group.name else ()


def _end(request: Message) -> Required:
    return publishing(request.topic.name, True)


def _recall(request: Message) -> Required:
    return permissions.recall(text(request.topic.name), request.handle)


def _command(request: Message) -> Required:
    settings = request.settings
    if settings.client_type not in _CLIENT_TYPES:
        raise ValueError("mqgate serves producers, push consumers and simple consumers")
    if settings.HasField("subscription"):
        group, entries = text(settings.subscription.group.name), settings.subscription.entries
        _check_count(entries)
        reads = (
            need for entry in entries for need in permissions.topic("read", text(entry.topic.name))
        )
        return (*permissions.group("read", group), *reads)
    topics = settings.publishing.topics
    _check_count(topics)
    return tuple(need for topic in topics for need in permissions.topic("write", text(topic.name)))


def drop_shared_filters(settings: Message) -> None:
    """Take the filters off subscriptions to retry and dead-letter topics.

    A proxy in local mode would apply them to the group's remoting consumers, which would then skip
    messages that this user may not read. The client's own polls carry their filter with them.
    """
    for entry in settings.subscription.entries:
        if permissions.follows_group(text(entry.topic.name)):
            entry.ClearField("filter")


def pushed(command: Message) -> Required:
    """What a client needs to be handed the stored message in a command of the broker's."""
    choice = command.WhichOneof("choice")
    if choice not in ("orphan", "verify"):
        return ()
    resource = getattr(command, choice).message.topic
    # Here the RocketMQ proxy has split the stored name.
    topic = b"%".join(filter(None, (resource.namespace, resource.name)))
    if choice == "orphan":
        return publishing(topic, True)
    if permissions.follows_group(text(topic)):
        raise ValueError("gRPC does not tell which topic a retried message came from")
    return permissions.topic("read", text(topic))


def required(request: Request) -> Required:
    """For `Frontend.required`."""
    if request.kind == "topic" and request.action == "write":
        return publishing(str(request.name).encode(), False)
    if request.kind == "topic" and request.action == "read":
        permissions.poppable(str(request.name))
    return permissions.required(request)


ROUTE = Rpc("QueryRoute", "Route", _route, "Routes")
ASSIGN = Rpc("QueryAssignment", "Assign", _assign, "Assignments")
SEND = Rpc("SendMessage", "Send", _send, max_size=MAX_SEND)
RECEIVE = Rpc("ReceiveMessage", "Receive", _receive, "Delivery")
ACK = Rpc("AckMessage", "Ack", _ack)
DEAD_LETTER = Rpc("ForwardMessageToDeadLetterQueue", "DeadLetter", _hand_back)
POSTPONE = Rpc("ChangeInvisibleDuration", "Postpone", _hand_back)
END = Rpc("EndTransaction", "End", _end)
RECALL = Rpc("RecallMessage", "Recall", _recall)
TELEMETRY = Rpc("Telemetry", "Command", _command, "Command")

RPCS = {
    SERVICE + rpc.name.encode(): rpc
    for rpc in (
        *(ROUTE, ASSIGN, SEND, RECEIVE, ACK, DEAD_LETTER, POSTPONE, END, RECALL, TELEMETRY),
        Rpc("Heartbeat", "Presence", _presence),
        Rpc("NotifyClientTermination", "Presence", _presence),
    )
}
