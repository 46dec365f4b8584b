"""Creating and deleting topics, and settings."""

import re
from collections.abc import Callable
from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import dead_letters, metadata
from mqgate.policy import Request
from mqgate.wire.kafka import codes, resource_types
from mqgate.wire.kafka.codec import Fields, Message

_ADDRESS_SETTINGS = re.compile(r"(.*\.)?(listeners|voters|servers|connect|host\.name)")
# With these, a user could open a port or make a login that bypasses mqgate.
_SECURITY_SETTINGS = re.compile(
    r"\s*+(listener|advertised\.|ssl\.|sasl\.|security\.|principal\.|config\.providers|metric\.rep)"
)
_FIRST_DELETE_BY_ID = 6
_SET_ON_BROKER, _SET_ON_CLUSTER = 2, 3  # where a setting that was made at run time comes from


def _topic_denied(name: str | None) -> Fields:
    return {"name": name, "error_code": codes.TOPIC_DENIED, "error_message": codes.DENIED_MESSAGE}


async def create_topics(call: Call, request: Message) -> Message:
    response = await call.serve_part(
        request,
        ("topics", "topics"),
        lambda topic: permissions.topic("create", topic.name),
        lambda topic: _topic_denied(topic.name),
        "create",
    )
    for topic in response.topics:
        await call.pace()
        describes = permissions.topic("describe-configs", topic.name)
        if not topic.error_code and not call.session.shows(describes):
            topic.topic_config_error_code = codes.TOPIC_DENIED
            topic.configs, topic.num_partitions, topic.replication_factor = [], -1, -1
    return response


async def create_partitions(call: Call, request: Message) -> Message:
    return await call.serve_part(
        request,
        ("topics", "results"),
        lambda topic: permissions.topic("alter", topic.name),
        lambda topic: _topic_denied(topic.name),
        "alter",
    )


async def delete_topics(call: Call, request: Message) -> Message:
    by_name = call.version < _FIRST_DELETE_BY_ID
    wanted = (
        [(name, None) for name in request.topic_names]
        if by_name
        else [(topic.name, topic.topic_id) for topic in request.topics]
    )
    ids = [key for _, key in wanted if key]
    names = await metadata.names_by_id(call, ids) if ids else {}
    allowed, deleted = [], []
    refusals: list[Fields] = []
    undeletable: list[Fields] = []
    for index, (given, key) in enumerate(wanted):
        await call.pace()
        name = names.get(key) if key else given
        if (given is None) == (key is None):
            refusals.append({"name": given, "topic_id": key, "error_code": codes.INVALID_REQUEST})
        elif name is None:
            # Not forwarded: the controller may know an id that this broker has yet to hear of.
            refusals.append({"name": None, "topic_id": key, "error_code": codes.UNKNOWN_TOPIC_ID})
        elif not call.allows(permissions.topic_to_delete(name)):
            refusals.append({**_topic_denied(given), "topic_id": key})
        elif not call.allows(permissions.topic("delete", name)):
            undeletable.append({**_topic_denied(name), "topic_id": key})
        else:
            allowed.append(given if by_name else request.topics[index])
            deleted.append(name)
    await call.log_changes(deleted, partial(permissions.topic, "delete"), "delete")
    setattr(request, "topic_names" if by_name else "topics", allowed)
    response = await call.forward(request) if allowed else call.answer()
    if undeletable:
        # A user who may describe a topic is told that it is missing, rather than denied.
        missing = await metadata.missing_topics(call, [each["name"] for each in undeletable])
        for each in undeletable:
            if each["name"] in missing:
                each.update(error_code=codes.UNKNOWN_TOPIC, error_message=None)
    return await call.refuse(response, "responses", refusals + undeletable, dict)


def _settings_need(action: str) -> Callable[[Message], Request]:
    def needs(resource: Message) -> Request:
        if resource.resource_type == resource_types.TOPIC:
            return permissions.topic(action, resource.resource_name)
        if resource.resource_type == resource_types.GROUP:
            return permissions.group(action, resource.resource_name)
        return permissions.cluster(action)  # any other type of settings is the cluster's

    return needs


def _settings_denied(resource: Message) -> Fields:
    by_kind = {resource_types.TOPIC: codes.TOPIC_DENIED, resource_types.GROUP: codes.GROUP_DENIED}
    return {
        "resource_type": resource.resource_type,
        "resource_name": resource.resource_name,
        "error_code": by_kind.get(resource.resource_type, codes.CLUSTER_DENIED),
        "error_message": codes.DENIED_MESSAGE,
    }


def _without_address(config: Message) -> Message:
    if _ADDRESS_SETTINGS.fullmatch(config.name):
        config.value, config.is_sensitive, config.synonyms = None, True, []
    return config


async def describe_configs(call: Call, request: Message) -> Message:
    call.limit_repeats((each.resource_type, each.resource_name) for each in request.resources)
    response = await call.serve_part(
        request, ("resources", "results"), _settings_need("describe-configs"), _settings_denied
    )
    for result in response.results:
        await call.pace()
        if result.resource_type == resource_types.BROKER:
            result.configs = [_without_address(config) for config in result.configs]
    return response


async def _changes_security(call: Call, resource: Message) -> bool:
    if resource.resource_type != resource_types.BROKER:
        return False
    for config in resource.configs:
        await call.pace()
        if _SECURITY_SETTINGS.match(config.name):
            return True
    if call.header.api != "AlterConfigs":
        return False
    if not call.session.would_allow(permissions.cluster("alter-configs")):
        return False  # the rules refuse it
    # This form also removes every run-time setting that it leaves out.
    name = resource.resource_name
    asked = {
        "resource_type": resource_types.BROKER,
        "resource_name": name,
        "configuration_keys": None,
    }
    source = _SET_ON_BROKER if name else _SET_ON_CLUSTER
    return any(
        # A broker neither describes nor alters another's settings, and says so itself.
        result.error_code not in (codes.NONE, codes.INVALID_REQUEST)
        or any(
            each.config_source == source and _SECURITY_SETTINGS.match(each.name)
            for each in result.configs
        )
        for result in (await call.ask("DescribeConfigs", 1, resources=[asked])).results
    )


async def alter_configs(call: Call, request: Message) -> Message:
    """AlterConfigs and IncrementalAlterConfigs."""
    harmless: list[Message] = []
    forbidden: list[Message] = []
    with_denied_topic: list[Fields] = []
    for resource in request.resources:
        await call.pace()
        if await _changes_security(call, resource):
            forbidden.append(resource)
        elif cause := await dead_letters.settings_refusal(call, resource):
            error = {"error_code": codes.TOPIC_DENIED, "error_message": cause}
            with_denied_topic.append({**_settings_denied(resource), **error})
        else:
            harmless.append(resource)
    if forbidden:
        reason = "a broker's listeners and logins are not changed through mqgate"
        call.session.forbid(reason, permissions.cluster("alter-configs"))
    request.resources = harmless
    response = call.answer()
    if harmless:
        arrays = ("resources", "responses")
        needs = _settings_need("alter-configs")
        response = await call.serve_part(request, arrays, needs, _settings_denied, "alter")
    await call.refuse(response, "responses", with_denied_topic, dict)
    return await call.refuse(response, "responses", forbidden, _settings_denied)
