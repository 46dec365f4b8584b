"""The members and offsets of share groups. They are listed and deleted like any other group."""

from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import dead_letters, groups, member_ids
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message

_GROUP_DENIED = {"error_code": codes.GROUP_DENIED, "error_message": codes.DENIED_MESSAGE}
_TOPIC_DENIED = {"error_code": codes.TOPIC_DENIED, "error_message": codes.DENIED_MESSAGE}


async def refuse_member(call: Call, request: Message) -> Message | None:
    """The answer to a member's request, if its group or its id rules it out."""
    if request.group_id is None:
        return call.answer(error_code=codes.INVALID_REQUEST, error_message="There is no group id.")
    membership = permissions.group("read", request.group_id)
    # This may wait, so the group's own check comes after it.
    if call.session.would_allow(membership) and (
        cause := await dead_letters.member_refusal(call, request.group_id)
    ):
        if (share := call.state.share_session) and share.group == request.group_id:
            call.close_reason = cause  # and so the broker releases the session's records
        return call.answer(error_code=codes.GROUP_DENIED, error_message=cause)
    if not call.session.allows(membership):
        return call.answer(**_GROUP_DENIED)
    if not member_ids.is_valid(request.member_id):
        cause = f"A member id has 1 to {member_ids.MAX_LENGTH} characters."
        return call.answer(error_code=codes.INVALID_REQUEST, error_message=cause)
    return None


async def heartbeat(call: Call, request: Message) -> Message:
    if refusal := await refuse_member(call, request):
        return refusal
    names = request.subscribed_topic_names or ()
    _, denied = await call.split(names, partial(permissions.topic, "describe"))
    if denied:
        return call.answer(**_TOPIC_DENIED)
    member = request.member_id
    request.member_id = member_ids.at_broker(call.session.subject.user, member)
    response = await call.forward(request)
    if response.member_id:
        response.member_id = member
    return response


def _assigned_topics(group: Message) -> set[str]:
    return {
        topic.topic_name for member in group.members for topic in member.assignment.topic_partitions
    }


async def describe(call: Call, request: Message) -> Message:
    response = await groups.describe(call, request, "group_ids", _assigned_topics)
    for member in (member for group in response.groups for member in group.members):
        await call.pace()
        member.member_id = member_ids.as_given(member.member_id)
    return response


def _describes(topic: Message) -> Request:
    return permissions.topic("describe", topic.topic_name)


def _no_offsets(topic: Message) -> Fields:
    partitions = [
        {"partition_index": index, "start_offset": -1, **_TOPIC_DENIED}
        for index in topic.partitions
    ]
    return {"topic_name": topic.topic_name, "partitions": partitions}


async def describe_offsets(call: Call, request: Message) -> Message:
    call.limit_repeats(group.group_id for group in request.groups)
    request.groups, denied = await call.split(
        request.groups, lambda group: permissions.group("describe", group.group_id)
    )
    denied_topics: dict[str, list[Message]] = {}
    for group in request.groups:
        if group.topics:
            group.topics, refused = await call.split(group.topics, _describes)
            denied_topics.setdefault(group.group_id, []).extend(refused)
    response = await call.forward(request) if request.groups else call.answer()
    for group in response.groups:
        # A null list of topics asks for all that the group has read.
        group.topics = await call.visible(group.topics, _describes)
        if (refused := denied_topics.pop(group.group_id, [])) and not group.error_code:
            await call.refuse(group, "topics", refused, _no_offsets)
    return await call.refuse(
        response, "groups", denied, lambda group: {"group_id": group.group_id, **_GROUP_DENIED}
    )


async def _change_offsets(
    call: Call, request: Message, action: str, change: str
) -> tuple[Message, list[Message]]:
    """The response, and the topics that are yet to be refused in it."""
    needed = permissions.group(action, request.group_id)
    if not call.session.allows(needed):
        return call.answer(**_GROUP_DENIED), []
    request.topics, denied = await call.split(
        request.topics, lambda topic: permissions.topic("read", topic.topic_name)
    )
    if request.topics:
        call.session.changed(needed, change)
    response = await call.forward(request)  # even with no topic left: the group may be in use
    return response, [] if response.error_code else denied


async def alter_offsets(call: Call, request: Message) -> Message:
    def refusal(topic: Message) -> Fields:
        partitions = [
            {"partition_index": each.partition_index, **_TOPIC_DENIED} for each in topic.partitions
        ]
        return {"topic_name": topic.topic_name, "partitions": partitions}

    response, denied = await _change_offsets(call, request, "read", "alter")
    return await call.refuse(response, "responses", denied, refusal)


async def delete_offsets(call: Call, request: Message) -> Message:
    response, denied = await _change_offsets(call, request, "delete", "purge")
    return await call.refuse(
        response,
        "responses",
        denied,
        lambda topic: {"topic_name": topic.topic_name, **_TOPIC_DENIED},
    )
