"""Work on the cluster as a whole. The right to it does not reach a topic that a rule denies."""

from collections.abc import Callable, Iterable
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.policy import Request
from mqgate.wire.kafka import codes, resource_types
from mqgate.wire.kafka.codec import Fields, Message, extend

_DENIED = {"error_code": codes.CLUSTER_DENIED}
_NAMED_SETTINGS = {resource_types.TOPIC: "topic", resource_types.GROUP: "consumer_group"}


def _on_topic(action: str, name: str) -> Request:
    """For a user who has the right on the cluster: allowed unless a rule denies the topic."""
    return Request(action, "topic", name, unless_denied=True)


async def _serve(
    call: Call,
    request: Message,
    action: str,
    refusal: Callable[[Message], Fields] = lambda request: _DENIED,
    topics: Iterable[str] = (),
) -> Message:
    if call.session.allows(permissions.cluster(action)):
        allowed, denied = await call.split(topics, partial(_on_topic, action))
        if not denied:
            if action == "alter":
                await call.log_changes(dict.fromkeys(allowed), partial(_on_topic, action), action)
            return await call.forward(request)
    return await call.compute(lambda: call.answer(**refusal(request)))


async def _shown(call: Call, topics: list[Message], name: str) -> list[Message]:
    return await call.visible(topics, lambda topic: _on_topic("describe", getattr(topic, name)))


def _no_election(request: Message) -> Fields:
    results = [
        {
            "topic": topic.topic,
            "partition_result": [{"partition_id": each, **_DENIED} for each in topic.partitions],
        }
        for topic in request.topic_partitions or ()
    ]
    return {"replica_election_results": results, **_DENIED}


def _each_partition(indexes: list[int]) -> list[Fields]:
    return [{"partition_index": index, **_DENIED} for index in indexes]


def _no_reassignment(request: Message) -> Fields:
    results = [
        {
            "name": topic.name,
            "partitions": _each_partition([each.partition_index for each in topic.partitions]),
        }
        for topic in request.topics
    ]
    return {"responses": results, "error_message": codes.DENIED_MESSAGE, **_DENIED}


def _no_reassignments_listed(request: Message) -> Fields:
    topics = [
        {
            "name": topic.name,
            "partitions": [{"partition_index": index} for index in topic.partition_indexes],
        }
        for topic in request.topics or ()
    ]
    return {"topics": topics, "error_message": codes.DENIED_MESSAGE, **_DENIED}


def _no_move(request: Message) -> Fields:
    results = [
        {"topic_name": topic.name, "partitions": _each_partition(topic.partitions)}
        for folder in request.dirs
        for topic in folder.topics
    ]
    return {"results": results}


async def elect_leaders(call: Call, request: Message) -> Message:
    if request.topic_partitions is not None:
        names = (topic.topic for topic in request.topic_partitions)
        return await _serve(call, request, "alter", _no_election, names)
    if not call.session.allows(permissions.cluster("alter")):
        return call.answer(**_no_election(request))
    # Null is every partition, and an unclean election loses records: leave out denied topics.
    every = (await call.ask("Metadata", 4, topics=None)).topics
    allowed = await call.visible(every, lambda topic: _on_topic("alter", topic.name))
    if len(allowed) < len(every) or _may_deny_unlisted_topic(call):
        await call.compute(_name_all_partitions, request, allowed)
    call.session.changed(permissions.cluster("alter"))
    response = await call.forward(request)
    if request.topic_partitions is not None:
        await call.compute(_drop_needless_elections, response)
    results = response.replica_election_results
    response.replica_election_results = await _shown(call, results, "topic")
    return response


def _may_deny_unlisted_topic(call: Call) -> bool:
    """The broker lists only the topics that the account may describe, but elects for all."""
    session, snapshot = call.session, call.session.context.snapshot
    if call.state.own_account is None or session.observing:
        return False
    return bool(snapshot.plugins.check_requests) or any(
        not rule.allow and "alter" in rule.actions_on("topic") and rule.patterns_on("topic")
        for rules in snapshot.policy.rule_sets(session.subject)
        for rule in rules
    )


def _name_all_partitions(request: Message, topics: list[Message]) -> None:
    request.topic_partitions = []
    named = [
        {"topic": topic.name, "partitions": [each.partition_index for each in topic.partitions]}
        for topic in topics
    ]
    extend(request, "topic_partitions", named)


def _drop_needless_elections(response: Message) -> None:
    """Leave out the partitions that needed no election, as the broker does when none is named."""
    for topic in response.replica_election_results:
        topic.partition_result = [
            each for each in topic.partition_result if each.error_code != codes.ELECTION_NOT_NEEDED
        ]


async def alter_reassignments(call: Call, request: Message) -> Message:
    names = (topic.name for topic in request.topics)
    return await _serve(call, request, "alter", _no_reassignment, names)


async def alter_log_dirs(call: Call, request: Message) -> Message:
    names = (topic.name for folder in request.dirs for topic in folder.topics)
    return await _serve(call, request, "alter", _no_move, names)


async def list_reassignments(call: Call, request: Message) -> Message:
    response = await _serve(call, request, "describe", _no_reassignments_listed)
    if not response.error_code:
        response.topics = await _shown(call, response.topics, "name")
    return response


async def describe_log_dirs(call: Call, request: Message) -> Message:
    response = await _serve(call, request, "describe")
    for folder in response.results:
        folder.topics = await _shown(call, folder.topics, "name")
    return response


async def describe_quorum(call: Call, request: Message) -> Message:
    return await _serve(call, request, "describe")


async def list_config_resources(call: Call, request: Message) -> Message:
    action = "describe-configs"

    def needs(resource: Message) -> Request:
        kind = _NAMED_SETTINGS.get(resource.resource_type)
        named = kind and Request(action, kind, resource.resource_name, unless_denied=True)
        return named or permissions.cluster(action)

    response = await _serve(call, request, action)
    response.config_resources = await call.visible(response.config_resources, needs)
    return response
