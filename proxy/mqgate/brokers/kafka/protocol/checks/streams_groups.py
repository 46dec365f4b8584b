"""The streams group protocol of Kafka 4.

The first member gives the group its topology. At any member's heartbeat, the broker then creates
that topology's missing internal topics, with the rights of the heartbeat's account. So each
heartbeat is checked against the topology that the broker holds, whatever the request has.
"""

import re
from collections.abc import Iterator
from functools import partial

import trio

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.group_tables import InternalTopic, Topology, size_of
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import groups, metadata
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message

_VALID_NAME = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")
_MISSING_INTERNAL_TOPICS = 3  # as a status in a heartbeat's response
_NO_TOPOLOGY = (codes.NONE, codes.INVALID_GROUP_ID, codes.UNKNOWN_GROUP)
_MAX_NAMES_IN_ERROR = 10
_RETRY_SECONDS = 0.5  # a client that is joining asks again at once, so the answer is delayed
_describes = partial(permissions.topic, "describe")


def _subtopologies(message: Message) -> list[Message]:
    """Of a heartbeat, or of a described group."""
    return (message.topology and message.topology.subtopologies) or []


def _internal_topics(part: Message) -> list[Message]:
    return [*part.repartition_source_topics, *part.state_changelog_topics]


def _all_topics(message: Message) -> Iterator[str]:
    for part in _subtopologies(message):
        yield from part.source_topics
        yield from part.repartition_sink_topics
        yield from (topic.name for topic in _internal_topics(part))


def _topology_of(*messages: Message) -> Topology:
    parts = [part for message in messages for part in _subtopologies(message)]
    internal = (
        InternalTopic(topic.name, tuple(sorted(each.name for each in topic.configs)))
        for part in parts
        for topic in _internal_topics(part)
    )
    sources = (name for part in parts for name in part.source_topics)
    return Topology(frozenset(sources), frozenset(internal))


def _listed(names: list[str]) -> str:
    more = ", ..." if len(names) > _MAX_NAMES_IN_ERROR else ""
    return ", ".join(name[:249] for name in sorted(names)[:_MAX_NAMES_IN_ERROR]) + more


async def _topology_refusal(call: Call, request: Message) -> Message | None:
    """Kafka's checks of the topology in a request, in Kafka's order."""
    names = await call.compute(lambda: set(_all_topics(request)))
    if unusable := await call.compute(_unusable, names):
        message = f"A topology cannot use these internal or invalid names: {_listed(unusable)}."
        return call.answer(error_code=codes.INVALID_TOPOLOGY, error_message=message)
    _, denied = await call.split(names, _describes)
    if denied:
        return call.answer(error_code=codes.TOPIC_DENIED)
    if any(part.source_topic_regex for part in _subtopologies(request)):
        # Kafka 4.4 refuses these too. A later one would match them with the account's rights.
        message = "A streams group's source topics cannot be given by a pattern."
        call.session.forbid(message, permissions.group("read", request.group_id))
        return call.answer(error_code=codes.INVALID_REQUEST, error_message=message)
    return None


def _unusable(names: set[str]) -> list[str]:
    return [
        name
        for name in names
        if name in permissions.INTERNAL_TOPICS or not _VALID_NAME.fullmatch(name)
    ]


async def heartbeat(call: Call, request: Message) -> Message:
    if not call.session.allows(permissions.group("read", request.group_id)):
        return call.answer(error_code=codes.GROUP_DENIED)
    if refusal := await _topology_refusal(call, request):
        return refusal
    key, table = groups.member_key(call, request), call.cluster.groups.topologies
    topology = table.take(key, request.member_epoch)
    if request.member_epoch < groups.JOINING:
        return await call.forward(request)  # leaving creates nothing
    if topology is None or request.topology:
        described = await call.ask("StreamsGroupDescribe", 0, group_ids=[request.group_id])
        if len(described.groups) != 1:
            raise ProtocolError("the broker sent a malformed StreamsGroupDescribe response")
        [group] = described.groups
        if group.error_code not in _NO_TOPOLOGY:
            return call.answer(error_code=group.error_code, error_message=group.error_message)
        topology = await call.compute(_topology_of, group, request)
    response = await _forward_if_may_create(call, request, topology)
    if not (response.error_code or request.topology):  # the broker may have ignored the request's
        words = (word for name, settings in topology.internal for word in (name, *settings))
        size = size_of(*topology.sources, *words)
        table.remember(key, response.member_epoch, topology, call.session.user, size)
    return response


def _creates(topic: InternalTopic) -> Request:
    return permissions.topic("create", topic.name)


async def _forward_if_may_create(call: Call, request: Message, topology: Topology) -> Message:
    if not topology.internal:
        return await call.forward(request)
    names = {*topology.sources, *(topic.name for topic in topology.internal)}
    missing = await metadata.missing_topics(call, list(names))
    new, denied = await call.split((it for it in topology.internal if it.name in missing), _creates)
    if denied:
        # At Kafka the member would wait in the group until somebody else creates them. With this
        # error it waits outside, and logs the message.
        shown = await call.visible((topic.name for topic in denied), _describes)
        listed = _listed(shown) or "that are hidden"
        message = f"Internal topics are missing. Unauthorized to CREATE on topics {listed}."
        await call.wait(partial(trio.sleep, _RETRY_SECONDS))
        return call.answer(error_code=codes.COORDINATOR_LOADING, error_message=message)
    # The broker creates nothing while a source is missing, unless that has come just now.
    if has_sources := missing.isdisjoint(topology.sources):
        await _log_creations(call, new)
    response = await call.forward(request)
    statuses = {status.code for status in response.status or ()}
    if not has_sources and _MISSING_INTERNAL_TOPICS in statuses:
        await _log_creations(call, new)
    return response


async def _log_creations(call: Call, topics: list[InternalTopic]) -> None:
    for topic in topics:
        await call.pace()
        call.session.changed(_creates(topic), "create", topic.settings)


async def describe(call: Call, request: Message) -> Message:
    return await groups.describe(call, request, "group_ids", _all_topics)
