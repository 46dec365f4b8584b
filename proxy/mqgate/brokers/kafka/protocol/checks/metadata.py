"""Which topics and brokers there are. Every address in these responses is replaced."""

import math
from uuid import UUID

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import topic_ids
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.wire.kafka import codes, resource_types
from mqgate.wire.kafka.codec import Fields, Message, extend

_GROUP_KEY, _TRANSACTION_KEY = 0, 1
# Versions of Metadata. Version 10 has the field for topic ids, but brokers use it only from 12.
_FIRST_WITH_CREATION_FLAG, _FIRST_WITH_TOPIC_IDS, _FIRST_BY_TOPIC_ID = 4, 10, 12
_FIRST_WITH_MANY_KEYS = 4  # of FindCoordinator
_AUTO_CREATE = "auto.create.topics.enable"
_SETTING_SECONDS = 60.0
_NO_NODE = {"node_id": -1, "host": "", "port": -1}


def _describe_request(topic: Message) -> Request:
    return permissions.topic("describe", topic.name or "")


def _create_request(topic: Message) -> Request:
    return permissions.topic("create", topic.name)


def _topic_denied(topic: Message) -> Fields:
    return {"name": topic.name, "error_code": codes.TOPIC_DENIED}


async def _ask_metadata(call: Call, request: Message) -> Message:
    """Naming a missing topic creates it with the account's rights, unless told not to."""
    version = call.versions.nearest("Metadata", max(call.version, _FIRST_WITH_CREATION_FLAG))
    header = call.header._replace(version=version)
    may_name = version >= _FIRST_WITH_CREATION_FLAG or request.allow_auto_topic_creation
    if may_name or not request.topics:
        return await call.forward(request, header)
    return await _pick_from_all(call, [topic.name for topic in request.topics])


async def _pick_from_all(call: Call, names: list[str]) -> Message:
    """A broker before 0.11 cannot be told not to create topics, so it is given no name."""
    response = await call.ask("Metadata", _FIRST_WITH_CREATION_FLAG, topics=None)

    def pick() -> None:
        known = {topic.name: topic for topic in response.topics}
        response.topics = [known[name] for name in names if name in known]
        missing = (name for name in names if name not in known)
        unknown = ({"name": name, "error_code": codes.UNKNOWN_TOPIC} for name in missing)
        extend(response, "topics", unknown)

    await call.compute(pick)
    return response


async def missing_topics(call: Call, names: list[str]) -> set[str]:
    """Which of these topics do not exist. None is created."""
    if call.versions.offers("Metadata", _FIRST_WITH_CREATION_FLAG):
        fields = {"topics": [{"name": name} for name in names], "allow_auto_topic_creation": False}
        response = await call.ask("Metadata", _FIRST_WITH_CREATION_FLAG, **fields)
    else:
        response = await _pick_from_all(call, names)
    return {topic.name for topic in response.topics if topic.error_code == codes.UNKNOWN_TOPIC}


async def names_by_id(call: Call, ids: list[UUID]) -> dict[UUID, str]:
    """The names of these topics, and perhaps of others. None of them has been deleted."""
    known = await topic_ids.describe(call, ids)
    # A broker that fails to answer gives each id the empty name.
    return await call.compute(lambda: {t.topic_id: t.name for t in known.topics if t.name})


async def metadata(call: Call, request: Message) -> Message:
    creating, request.allow_auto_topic_creation = request.allow_auto_topic_creation, False
    if request.topics is None or (call.version == 0 and not request.topics):
        request.topics = None
        response = await _ask_metadata(call, request)
        response.topics = await call.visible(response.topics, _describe_request)
    elif call.version >= _FIRST_BY_TOPIC_ID and any(topic.topic_id for topic in request.topics):
        request.topics = [topic for topic in request.topics if topic.topic_id]  # as the broker does
        response = await _ask_metadata(call, request)
        await _hide_by_id(call, response)
    elif call.version >= _FIRST_WITH_TOPIC_IDS and any(
        each.topic_id or each.name is None for each in request.topics
    ):
        raise ProtocolError(f"a topic in Metadata v{call.version} has no name, or has an id")
    else:
        distinct = {topic.name: topic for topic in request.topics}.values()
        request.topics, denied = await call.split(distinct, _describe_request)
        response = await _ask_metadata(call, request)
        if creating:
            denied += await _create_missing(call, request, response)
        await call.refuse(response, "topics", denied, _topic_denied)
    for topic in response.topics:
        if topic.error_code != codes.TOPIC_DENIED and topic.name:
            theirs = topic.topic_authorized_operations
            topic.topic_authorized_operations = await call.operations(theirs, "topic", topic.name)
    theirs = response.cluster_authorized_operations
    response.cluster_authorized_operations = await call.operations(theirs, "cluster")
    call.cluster.learn(response.brokers)
    response.brokers = await call.with_advertised_addresses(response.brokers)
    return response


async def _hide_by_id(call: Call, response: Message) -> None:
    """Ids create nothing, so the broker resolves them and its answer is checked."""
    unknown = [topic for topic in response.topics if not topic.name]
    allowed, denied = await call.split(
        (each for each in response.topics if each.name), _describe_request
    )
    response.topics = unknown + allowed
    refusal = {"name": None, "error_code": codes.TOPIC_DENIED}
    await call.refuse(
        response, "topics", denied, lambda topic: {"topic_id": topic.topic_id, **refusal}
    )


async def _create_missing(call: Call, request: Message, response: Message) -> list[Message]:
    """Ask again for the missing topics that the user may create. Returns those to deny."""
    missing = [topic for topic in response.topics if topic.error_code == codes.UNKNOWN_TOPIC]
    if not missing or (enabled := await _creates_topics(call, response.brokers)) is False:
        return []
    allowed, denied = await call.split(missing, _create_request)
    # Where the setting is not known, "no such topic" is true, and lets a consumer wait for it.
    denied = denied if enabled else []
    answered = {topic.name for topic in allowed + denied}
    await call.pace()
    response.topics = [topic for topic in response.topics if topic.name not in answered]
    if allowed:
        request.topics, request.allow_auto_topic_creation = [], True
        named = ({"name": topic.name} for topic in allowed)
        await call.compute(extend, request, "topics", named)
        await call.log_changes(allowed, _create_request, "create")
        response.topics += (await _ask_metadata(call, request)).topics
    return denied


async def _creates_topics(call: Call, brokers: list[Message]) -> bool | None:
    if not call.versions.offers("DescribeConfigs"):
        return None
    cache, account = call.cluster.creates_topics, call.state.own_account
    enabled, until = cache.get(account, (None, -math.inf))
    if call.session.now() >= until:
        # A broker describes only itself, and nothing says which one this connection leads to.
        each = {"resource_type": resource_types.BROKER, "configuration_keys": [_AUTO_CREATE]}
        resources = [{**each, "resource_name": str(broker.node_id)} for broker in brokers]
        answer = await call.ask("DescribeConfigs", 1, resources=resources)
        values = [config.value for result in answer.results for config in result.configs]
        enabled = values[0] == "true" if values else None
        cache.remember(account, (enabled, call.session.now() + _SETTING_SECONDS))
    return enabled


async def describe_topic_partitions(call: Call, request: Message) -> Message:
    # The broker always gets a list of visible names, so its next cursor cannot name another.
    start = request.cursor.topic_name if request.cursor else ""
    denied: list[Message] = []
    if request.topics:
        wanted = {topic.name: topic for topic in request.topics if topic.name >= start}
        allowed, denied = await call.split(wanted.values(), _describe_request)
    else:
        every = (await call.ask("Metadata", 4, topics=None)).topics
        allowed = await call.visible(
            (each for each in every if each.name >= start), _describe_request
        )
    request.topics = allowed  # of each entry, only its name is encoded
    if all(topic.name != start for topic in allowed):
        request.cursor = None
    response = await call.forward(request) if allowed else call.answer()
    for topic in response.topics:
        theirs = topic.topic_authorized_operations
        topic.topic_authorized_operations = await call.operations(theirs, "topic", topic.name)
    return await call.refuse(response, "topics", denied, _topic_denied)


async def describe_cluster(call: Call, request: Message) -> Message:
    response = await call.forward(request)
    theirs = response.cluster_authorized_operations
    response.cluster_authorized_operations = await call.operations(theirs, "cluster")
    response.brokers = await call.with_advertised_addresses(response.brokers, "broker_id")
    return response


async def find_coordinator(call: Call, request: Message) -> Message:
    batched = call.version >= _FIRST_WITH_MANY_KEYS
    keys = request.coordinator_keys if batched else [request.key]
    if request.key_type == _GROUP_KEY:
        code = codes.GROUP_DENIED
        allowed, denied = await call.split(keys, lambda key: permissions.group("describe", key))
    elif request.key_type == _TRANSACTION_KEY:
        code = codes.TRANSACTION_DENIED
        allowed, denied = await call.split(
            keys, lambda key: permissions.transaction("describe", key)
        )
    else:
        call.session.forbid(
            "only brokers use this coordinator", permissions.cluster("cluster-action")
        )
        code, allowed, denied = codes.CLUSTER_DENIED, [], keys
    refusal = {**_NO_NODE, "error_code": code, "error_message": codes.DENIED_MESSAGE}
    if denied and not batched:
        return call.answer(**refusal)
    request.coordinator_keys = allowed
    response = await call.forward(request) if allowed else call.answer()
    found = response.coordinators if batched else [response]
    addresses = await call.advertised_addresses(
        [each.node_id for each in found if not each.error_code]
    )
    for each in found:
        if not each.error_code and each.node_id in addresses:
            each.host, each.port = addresses[each.node_id]
        else:
            each.error_code = each.error_code or codes.COORDINATOR_NOT_AVAILABLE
            each.node_id, each.host, each.port = _NO_NODE.values()
    return await call.refuse(response, "coordinators", denied, lambda key: {"key": key, **refusal})
