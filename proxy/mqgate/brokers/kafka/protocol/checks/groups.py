"""Groups in the classic protocol, and what groups of all kinds have in common."""

from collections.abc import Callable, Iterable
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message

JOINING = 0  # as a member's epoch, outside the classic protocol. One below it leaves the group.
_FIRST_JOIN_WITH_NULL_PROTOCOL = 7


async def as_member(call: Call, request: Message) -> Message:
    """For a request that needs only `read` on its group, such as Heartbeat."""
    if call.session.allows(permissions.group("read", request.group_id)):
        return await call.forward(request)
    return call.answer(error_code=codes.GROUP_DENIED)


async def join_group(call: Call, request: Message) -> Message:
    response = await as_member(call, request)
    if response.error_code == codes.GROUP_DENIED and call.version >= _FIRST_JOIN_WITH_NULL_PROTOCOL:
        response.protocol_name = None
    return response


async def describe(
    call: Call, request: Message, array: str, topics_of: Callable[[Message], Iterable[str]]
) -> Message:
    """`array` has the groups' ids. A group is refused if any of `topics_of(group)` is hidden."""
    call.limit_repeats(getattr(request, array))
    response = await call.serve_part(
        request,
        (array, "groups"),
        partial(permissions.group, "describe"),
        lambda name: {"group_id": name, "error_code": codes.GROUP_DENIED},
    )
    shown: list[Message] = []
    hidden: list[Message] = []
    for group in response.groups:
        theirs = group.authorized_operations
        group.authorized_operations = await call.operations(
            theirs, "consumer_group", group.group_id
        )
        _, denied = await call.split(set(topics_of(group)), partial(permissions.topic, "describe"))
        (hidden if denied else shown).append(group)
    response.groups = shown
    refusal = {"error_code": codes.TOPIC_DENIED, "error_message": "The group has hidden topics."}
    return await call.refuse(
        response, "groups", hidden, lambda group: {"group_id": group.group_id, **refusal}
    )


async def describe_groups(call: Call, request: Message) -> Message:
    return await describe(call, request, "groups", lambda _: ())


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
