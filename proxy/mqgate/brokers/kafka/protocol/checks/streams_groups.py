"""The streams group protocol of Kafka 4.

The first member gives the group its topology. At any member's heartbeat, the broker then creates
that topology's missing internal topics, with the rights of the heartbeat's account. So each
heartbeat is checked against the topology that the broker holds, whatever the request has.

A topic can be deleted between that check and the heartbeat. So a member needs `create` or `write`
on those that exist too, as any application has: it can bring back no topic but its own.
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
_TOPOLOGY_SECONDS = 5.0  # a group can be deleted, and made again with another one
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


def _topology_of(group: Message, request: Message) -> Topology:
    """With the request's topics too: the broker takes those only if the group has none."""
    parts = [*_subtopologies(group), *_subtopologies(request)]
    sources = frozenset(name for part in parts for name in part.source_topics)
    internal = (
        InternalTopic(topic.name, tuple(sorted(each.name for each in topic.configs)))
        for part in parts
        for topic in _internal_topics(part)
        # A table's source can be its changelog. The broker waits for that one.
        if topic.name not in part.source_topics
    )
    members = frozenset(member.member_id for member in group.members)
    return Topology(sources, frozenset(internal), members)


def _names(topology: Topology) -> list[str]:
    return list({*topology.sources, *(topic.name for topic in topology.internal)})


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
    if request.member_epoch < groups.JOINING:
        return await call.forward(request)  # leaving creates nothing
    topology = await _find_topology(call, request)
    if not isinstance(topology, Topology):
        return topology
    missing = await metadata.missing_topics(call, _names(topology)) if topology.internal else set()
    if refusal := await _member_refusal(call, topology, missing):
        if request.member_epoch != groups.JOINING and request.member_id not in topology.members:
            return call.answer(error_code=codes.UNKNOWN_MEMBER)
        return refusal
    return await _forward_and_log(call, request, topology, missing)


async def _find_topology(call: Call, request: Message) -> Topology | Message:
    """Or else the answer, if the broker will not tell it."""
    table, key = call.cluster.groups.topologies, (call.state.own_account, request.group_id)
    now = call.session.now()
    if request.topology:
        table.pop(key)
    elif (known := table.get(key)) and now < known[1] and request.member_id in known[0].members:
        return known[0]
    described = await call.ask("StreamsGroupDescribe", 0, group_ids=[request.group_id])
    if len(described.groups) != 1:
        raise ProtocolError("the broker sent a malformed StreamsGroupDescribe response")
    [group] = described.groups
    if group.error_code not in _NO_TOPOLOGY:
        return call.answer(error_code=group.error_code, error_message=group.error_message)
    topology = await call.compute(_topology_of, group, request)
    if not request.topology:
        words = (word for name, settings in topology.internal for word in (name, *settings))
        size = size_of(request.group_id, *topology.sources, *topology.members, *words)
        table.remember(key, (topology, now + _TOPOLOGY_SECONDS), call.session.user, size)
    return topology


def _creates(topic: InternalTopic) -> Request:
    return permissions.topic("create", topic.name)


async def _member_refusal(call: Call, topology: Topology, missing: set[str]) -> Message | None:
    _, denied = await call.split((it for it in topology.internal if it.name in missing), _creates)
    if denied:
        # At Kafka the member would wait in the group until somebody else creates them. With this
        # error it waits outside, and logs the message.
        shown = await call.visible((topic.name for topic in denied), _describes)
        listed = _listed(shown) or "that are hidden"
        message = f"Internal topics are missing. Unauthorized to CREATE on topics {listed}."
        await call.wait(partial(trio.sleep, _RETRY_SECONDS))
        return call.answer(error_code=codes.COORDINATOR_LOADING, error_message=message)
    # The broker's answers name the topics of the group's topology, which may not be the member's.
    _, hidden = await call.split(_names(topology), _describes)
    if hidden:
        return call.answer(error_code=codes.TOPIC_DENIED)
    _, denied = await call.split(topology.internal, partial(_uses, call))
    if denied:
        message = "A member needs the right to write to its group's internal topics."
        return call.answer(error_code=codes.TOPIC_DENIED, error_message=message)
    return None


def _uses(call: Call, topic: InternalTopic) -> Request:
    writes, may = permissions.topic("write", topic.name), call.session.would_allow
    return _creates(topic) if not may(writes) and may(_creates(topic)) else writes


async def _forward_and_log(
    call: Call, request: Message, topology: Topology, missing: set[str]
) -> Message:
    # The broker creates nothing while a source is missing, unless that has come just now.
    logged = missing if missing.isdisjoint(topology.sources) else set()
    await _log_creations(call, topology, logged)
    response = await call.forward(request)
    for status in response.status or ():
        if status.code == _MISSING_INTERNAL_TOPICS:  # also any that has been deleted just now
            named = set(re.split(r"[\s,;]+", status.detail))
            await _log_creations(call, topology, (missing | named) - logged)
    return response


async def _log_creations(call: Call, topology: Topology, names: set[str]) -> None:
    for topic in topology.internal:
        await call.pace()
        if topic.name in names:
            call.session.changed(_creates(topic), "create", topic.settings)


async def describe(call: Call, request: Message) -> Message:
    return await groups.describe(call, request, "group_ids", _all_topics)
