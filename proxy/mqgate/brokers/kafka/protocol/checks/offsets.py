"""Groups' committed offsets. The newest versions give each topic by its id."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import topic_ids
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks.records import by_partition
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message

_FIRST_BY_TOPIC_ID = {"OffsetCommit": 10, "OffsetFetch": 10, "TxnOffsetCommit": 6}
_FIRST_FETCH_WITH_GROUP_ERROR, _FIRST_FETCH_WITH_MANY_GROUPS = 2, 8


class _Refused(NamedTuple):
    topic: Message
    code: int


async def _fill_in_names(call: Call, topics: list[Message]) -> topic_ids.TopicNames | None:
    """Where this version has ids, set each topic's `name`, which is not sent. Unknown is empty."""
    if call.version < _FIRST_BY_TOPIC_ID[call.header.api]:
        return None
    found = await topic_ids.look_up(call, (topic.topic_id for topic in topics))
    for topic in topics:
        await call.pace()
        topic.name = found.names.get(topic.topic_id, "")
    return found


def _needs(action: str) -> Callable[[Message], Request]:
    return lambda topic: permissions.topic(action, topic.name)


async def _split(
    call: Call, topics: list[Message], action: str, found: topic_ids.TopicNames | None
) -> tuple[list[Message], list[_Refused]]:
    """`found` is from `_fill_in_names`."""
    allowed, refused = [], []
    for topic in topics:
        await call.pace()
        if found and not topic.name:
            refused.append(_Refused(topic, found.refusal_code(topic.topic_id)))
        elif call.allows(permissions.topic(action, topic.name)):
            allowed.append(topic)
        else:
            refused.append(_Refused(topic, codes.TOPIC_DENIED))
    return allowed, refused


def _not_committed(refused: _Refused) -> Fields:
    return {**by_partition(*refused), "topic_id": refused.topic.topic_id}


async def refuse_all(call: Call, request: Message, code: int) -> Message:
    """The refusal of a whole commit."""
    refused = (_Refused(topic, code) for topic in request.topics)
    return await call.refuse(call.answer(), "topics", refused, _not_committed)


async def commit(
    call: Call, request: Message, note: Callable[[list[Request]], None] = lambda _: None
) -> Message:
    """`note` is given the rights that the offsets have needed, before they are forwarded."""
    membership = permissions.group("read", request.group_id)
    if not call.session.allows(membership):
        return await refuse_all(call, request, codes.GROUP_DENIED)
    found = await _fill_in_names(call, request.topics)
    request.topics, refused = await _split(call, request.topics, "read", found)
    for topic in request.topics:
        await call.pace()
        note([membership, permissions.topic("read", topic.name)])
    response = await call.forward(request) if request.topics or not refused else call.answer()
    merged = await call.compute(_merged, refused)
    return await call.refuse(response, "topics", merged, _not_committed)


def _merged(refused: list[_Refused]) -> list[_Refused]:
    """Kafka answers once for a topic that is given twice."""
    by_topic: dict[object, _Refused] = {}
    for each in refused:
        first = by_topic.setdefault((each.topic.name, each.topic.topic_id), each)
        if first is not each:
            first.topic.partitions += each.topic.partitions
    return list(by_topic.values())


async def delete(call: Call, request: Message) -> Message:
    deletes = permissions.group("delete", request.group_id)
    if not call.session.allows(deletes):
        return call.answer(error_code=codes.GROUP_DENIED)
    request.topics, denied = await call.split(request.topics, _needs("read"))
    if request.topics:
        call.session.changed(deletes, "purge")
    response = await call.forward(request)  # even with no topic left: the group may not exist
    refusal = partial(by_partition, code=codes.TOPIC_DENIED)
    return await call.refuse(response, "topics", [] if response.error_code else denied, refusal)


def _no_offsets(refused: _Refused) -> Fields:
    topic, code = refused
    partitions = [
        {"partition_index": index, "committed_offset": -1, "error_code": code}
        for index in topic.partition_indexes
    ]
    key = {"topic_id": topic.topic_id} if "topic_id" in topic.fields else {}
    return {"name": topic.name, **key, "partitions": partitions}


def _topics_of(groups: list[Message]) -> list[Message]:
    return [topic for group in groups for topic in group.topics or ()]


async def fetch(call: Call, request: Message) -> Message:
    # Before batching, a request and its response each have the fields of a single group.
    batched = call.version >= _FIRST_FETCH_WITH_MANY_GROUPS
    call.limit_repeats(group.group_id for group in request.groups)
    groups, denied = await call.split(
        request.groups if batched else [request],
        lambda group: permissions.group("describe", group.group_id),
    )
    if denied and not batched:
        topics = request.topics if call.version < _FIRST_FETCH_WITH_GROUP_ERROR else []
        response = call.answer(error_code=codes.GROUP_DENIED)
        entries = (_Refused(topic, codes.GROUP_DENIED) for topic in topics)
        return await call.refuse(response, "topics", entries, _no_offsets)
    refused_topics: dict[str, list[_Refused]] = {}
    found = await _fill_in_names(call, _topics_of(groups))
    for group in groups:
        if group.topics:
            group.topics, refused = await _split(call, group.topics, "describe", found)
            refused_topics.setdefault(group.group_id, []).extend(refused)
    if batched:
        request.groups = groups
    response = await call.forward(request) if groups else call.answer()
    answered = response.groups if batched else [response]
    await _hide_topics(call, answered)  # a null list asks for all that a group has committed
    for group in answered:
        refused = refused_topics.pop(group.group_id if batched else request.group_id, [])
        if refused and not group.error_code:
            await call.refuse(group, "topics", refused, _no_offsets)
    if not batched:
        return response
    return await call.refuse(
        response,
        "groups",
        denied,
        lambda group: {"group_id": group.group_id, "error_code": codes.GROUP_DENIED},
    )


async def _hide_topics(call: Call, groups: list[Message]) -> None:
    await _fill_in_names(call, _topics_of(groups))
    for group in groups:
        named = (topic for topic in group.topics if topic.name)
        group.topics = await call.visible(named, _needs("describe"))
