"""Consumer groups, in the classic protocol and the new one, and their offsets."""

from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks.records import by_partition
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message

_FIRST_JOIN_WITH_NULL_PROTOCOL = 7
_FIRST_FETCH_WITH_GROUP_ERROR, _FIRST_FETCH_WITH_MANY_GROUPS = 2, 8  # of OffsetFetch
_NO_REGEX = "mqgate does not pass patterns to the broker: subscribe by name or match in the client"


async def as_member(call: Call, request: Message) -> Message:
    """Heartbeat, LeaveGroup and SyncGroup."""
    if call.session.allows(permissions.group("read", request.group_id)):
        return await call.forward(request)
    return call.answer(error_code=codes.GROUP_DENIED)


async def join_group(call: Call, request: Message) -> Message:
    response = await as_member(call, request)
    if response.error_code == codes.GROUP_DENIED and call.version >= _FIRST_JOIN_WITH_NULL_PROTOCOL:
        response.protocol_name = None
    return response


async def consumer_group_heartbeat(call: Call, request: Message) -> Message:
    membership = permissions.group("read", request.group_id)
    if not call.session.allows(membership):
        return call.answer(error_code=codes.GROUP_DENIED)
    if request.subscribed_topic_regex:
        # The broker would match it against every topic that the service account can see.
        call.session.forbid("a subscription by pattern is resolved by the broker", membership)
        return call.answer(error_code=codes.INVALID_REGEX, error_message=_NO_REGEX)
    names = request.subscribed_topic_names or ()
    _, denied = await call.split(names, partial(permissions.topic, "describe"))
    return call.answer(error_code=codes.TOPIC_DENIED) if denied else await call.forward(request)


async def _describe(call: Call, request: Message, array: str) -> Message:
    call.limit_repeats(getattr(request, array))
    response = await call.serve_part(
        request,
        (array, "groups"),
        partial(permissions.group, "describe"),
        lambda name: {"group_id": name, "error_code": codes.GROUP_DENIED},
    )
    for group in response.groups:
        theirs = group.authorized_operations
        group.authorized_operations = await call.operations(
            theirs, "consumer_group", group.group_id
        )
    return response


async def describe_groups(call: Call, request: Message) -> Message:
    return await _describe(call, request, "groups")


async def consumer_group_describe(call: Call, request: Message) -> Message:
    response = await _describe(call, request, "group_ids")
    shown: list[Message] = []
    hidden: list[Message] = []
    for group in response.groups:
        assigned = {
            topic.topic_name
            for member in group.members
            for assignment in (member.assignment, member.target_assignment)
            for topic in assignment.topic_partitions
        }
        _, denied = await call.split(assigned, partial(permissions.topic, "describe"))
        (hidden if denied else shown).append(group)
    response.groups = shown
    refusal = {"error_code": codes.TOPIC_DENIED, "error_message": "The group has hidden topics."}
    return await call.refuse(
        response, "groups", hidden, lambda group: {"group_id": group.group_id, **refusal}
    )


async def list_groups(call: Call, request: Message) -> Message:
    response = await call.forward(request)
    response.groups = await call.visible(
        response.groups,
        lambda group: permissions.group("describe", group.group_id)._replace(or_cluster="describe"),
    )
    return response


async def delete_groups(call: Call, request: Message) -> Message:
    return await call.serve_part(
        request,
        ("groups_names", "results"),
        partial(permissions.group, "delete"),
        lambda name: {"group_id": name, "error_code": codes.GROUP_DENIED},
        "delete",
    )


async def refuse_offsets(call: Call, request: Message, code: int) -> Message:
    refusal = partial(by_partition, code=code)
    return await call.refuse(call.answer(), "topics", request.topics, refusal)


def _reads(topic: Message) -> Request:
    return permissions.topic("read", topic.name)


_unreadable = partial(by_partition, code=codes.TOPIC_DENIED)


async def offset_commit(call: Call, request: Message) -> Message:
    if call.session.allows(permissions.group("read", request.group_id)):
        return await call.serve_part(request, ("topics", "topics"), _reads, _unreadable)
    return await refuse_offsets(call, request, codes.GROUP_DENIED)


async def offset_delete(call: Call, request: Message) -> Message:
    deletes = permissions.group("delete", request.group_id)
    if not call.session.allows(deletes):
        return call.answer(error_code=codes.GROUP_DENIED)
    request.topics, denied = await call.split(request.topics, _reads)
    if request.topics:
        call.session.changed(deletes, "purge")
    response = await call.forward(request)  # even with no topic left: the group may not exist
    return await call.refuse(response, "topics", [] if response.error_code else denied, _unreadable)


def _describes(topic: Message) -> Request:
    return permissions.topic("describe", topic.name)


def _no_offsets(code: int, topic: Message) -> Fields:
    partitions = [
        {"partition_index": index, "committed_offset": -1, "error_code": code}
        for index in topic.partition_indexes
    ]
    return {"name": topic.name, "partitions": partitions}


async def offset_fetch(call: Call, request: Message) -> Message:
    # Before batching, a request and its response each have the fields of a single group.
    batched = call.version >= _FIRST_FETCH_WITH_MANY_GROUPS
    call.limit_repeats(group.group_id for group in request.groups)
    groups, denied = await call.split(
        request.groups if batched else [request],
        lambda group: permissions.group("describe", group.group_id),
    )
    if denied and not batched:
        refused = request.topics if call.version < _FIRST_FETCH_WITH_GROUP_ERROR else []
        response = call.answer(error_code=codes.GROUP_DENIED)
        refusal = partial(_no_offsets, codes.GROUP_DENIED)
        return await call.refuse(response, "topics", refused, refusal)
    denied_topics: dict[str, list[Message]] = {}
    for group in groups:
        if group.topics:
            group.topics, refused = await call.split(group.topics, _describes)
            denied_topics.setdefault(group.group_id, []).extend(refused)
    if batched:
        request.groups = groups
    response = await call.forward(request) if groups else call.answer()
    for group in response.groups if batched else [response]:
        # A null list of topics asks for all that the group has committed.
        group.topics = await call.visible(group.topics, _describes)
        refused = denied_topics.pop(group.group_id if batched else request.group_id, [])
        if refused and not group.error_code:
            await call.refuse(group, "topics", refused, partial(_no_offsets, codes.TOPIC_DENIED))
    if not batched:
        return response
    return await call.refuse(
        response,
        "groups",
        denied,
        lambda group: {"group_id": group.group_id, "error_code": codes.GROUP_DENIED},
    )
