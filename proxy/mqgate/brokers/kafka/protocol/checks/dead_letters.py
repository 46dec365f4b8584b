"""A share group's dead-letter topic. No other setting of a group or a topic names a topic.

The broker makes that topic and writes to it with no check of any ACL. It gets an entry for each
record that a member rejects or fails too often, with a copy of the record if the group says so.
"""

from functools import partial
from typing import NamedTuple

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.group_tables import size_of
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import metadata
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request, Wildcard, Words
from mqgate.wire.kafka import codes, resource_types
from mqgate.wire.kafka.codec import Message

_TOPIC = "errors.deadletterqueue.topic.name"
_COPIES = "errors.deadletterqueue.copy.record.enable"
_JAVA_BLANKS = "".join(map(chr, range(33)))  # which the broker trims from a setting
_REMOVE_SETTING = 1  # as an operation of IncrementalAlterConfigs
_SETTING_SECONDS = 1.0  # for which members are judged by one look-up
_EVERY_TOPIC = Wildcard("*", (Words.ANY,))

_CANNOT_WRITE = "A dead-letter topic needs the right to write to it, and to create it if missing."
_CANNOT_READ = "Copying dead letters needs the right to read all of the group's topics."
_TOPICS_UNKNOWN = "mqgate cannot list the group's topics here, so copying needs read on all topics."
_NOT_SHOWN = "mqgate cannot check the group's dead-letter topic: the broker hides its settings."


class _Settings(NamedTuple):
    topic: str
    copies: bool


async def _ask_settings(call: Call, group: str) -> _Settings | None:
    """None if the broker will not say."""
    asked = {
        "resource_type": resource_types.GROUP,
        "resource_name": group,
        "configuration_keys": [_TOPIC, _COPIES],
    }
    results = (await call.ask("DescribeConfigs", 1, resources=[asked])).results
    if len(results) != 1 or results[0].error_code:
        return None
    values = {each.name: (each.value or "").strip(_JAVA_BLANKS) for each in results[0].configs}
    return _Settings(values.get(_TOPIC, ""), _is_on(values.get(_COPIES, "")))


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "false")


def _forbid(call: Call, cause: str, group: str, action: str = "alter-configs") -> str:
    call.session.forbid(cause, permissions.group(action, group))
    return cause


async def member_refusal(call: Call, group: str) -> str | None:
    """Why the user may not consume in this group. As at Kafka, it needs no allow to write there."""
    session = call.session
    if not session.observing and _holds_for_all(call, "write", unless_denied=True):
        return None
    table, key = call.cluster.groups.dead_letter_topics, (call.state.own_account, group)
    topic, until = table.get(key) or ("", session.now())
    if session.now() >= until:
        if (settings := await _ask_settings(call, group)) is None:
            return None if session.observing else _forbid(call, _NOT_SHOWN, group, "read")
        topic, until = settings.topic, session.now() + _SETTING_SECONDS
        table.remember(key, (topic, until), session.user, size_of(group, topic))
    if topic and not session.allows(Request("write", "topic", topic, unless_denied=True)):
        return "A rule forbids this user to write to the group's dead-letter topic."
    return None


def _holds_for_all(call: Call, action: str, unless_denied: bool = False) -> bool:
    """Whether this is open to the user on every topic, whatever its name."""
    session = call.session
    if session.context.snapshot.plugins.check_requests:  # a plug-in judges only names
        return session.observing
    return session.would_allow(Request(action, "topic", _EVERY_TOPIC, unless_denied=unless_denied))


async def settings_refusal(call: Call, resource: Message) -> str | None:
    """Why a change of settings is refused, if it would send dead letters against the rules."""
    group = resource.resource_name
    if resource.resource_type != resource_types.GROUP:
        return None
    if not call.session.would_allow(permissions.group("alter-configs", group)):
        return None  # the rules refuse it, with the group's error
    given: dict[str, str] = {}  # the broker refuses a setting that is given twice
    for config in resource.configs:
        await call.pace()
        if (name := config.name.strip(_JAVA_BLANKS)) in (_TOPIC, _COPIES):
            is_removed = getattr(config, "config_operation", None) == _REMOVE_SETTING
            value = "" if is_removed else (config.value or "").strip(_JAVA_BLANKS)
            given[name] = value or given.get(name, "")
    topic, copies = given.get(_TOPIC, ""), _is_on(given.get(_COPIES, ""))
    if not (topic or copies):
        return None
    if len(given) == 1 and call.header.api == "IncrementalAlterConfigs":  # it keeps the other one
        if (kept := await _ask_settings(call, group)) is None:
            return _forbid(call, _NOT_SHOWN, group)
        topic, copies = topic or kept.topic, copies or kept.copies
    if topic and not await _may_write(call, topic):
        return _CANNOT_WRITE
    return await _copying_refusal(call, group) if copies else None


async def _may_write(call: Call, topic: str) -> bool:
    if not call.allows(permissions.topic("write", topic)):
        return False
    is_missing = await metadata.missing_topics(call, [topic])
    return not is_missing or call.allows(permissions.topic("create", topic))


async def _copying_refusal(call: Call, group: str) -> str | None:
    """Otherwise a user could have the records of a denied topic sent to one of their own."""
    # The broker leaves out the topics that it hides from another account.
    topics = await _topics_of(call, group) if call.state.own_account is None else None
    if topics is None:
        return None if _holds_for_all(call, "read") else _forbid(call, _TOPICS_UNKNOWN, group)
    _, denied = await call.split(topics, partial(permissions.topic, "read"))
    return _CANNOT_READ if denied else None


async def _topics_of(call: Call, group: str) -> list[str] | None:
    """All that a share group has been assigned. Only its coordinator knows."""
    if not call.versions.offers("DescribeShareGroupOffsets"):
        return None
    ask = {"groups": [{"group_id": group, "topics": None}]}
    found = (await call.ask("DescribeShareGroupOffsets", 0, **ask)).groups

    async def ask_at(address: Endpoint) -> list[Message]:
        try:
            async with call.cluster.connect(address) as connection:
                return list((await connection.ask("DescribeShareGroupOffsets", 0, **ask)).groups)
        except BrokerUnavailable:
            return []

    is_elsewhere = any(each.error_code == codes.NOT_COORDINATOR for each in found)
    if is_elsewhere and call.session.listener.broker_ports:  # a sidecar reaches no other broker
        coordinator = await call.ask("FindCoordinator", 3, key=group)
        if not coordinator.error_code:
            found = await call.wait(partial(ask_at, Endpoint(coordinator.host, coordinator.port)))
    if len(found) != 1 or found[0].error_code:
        return None
    return [topic.topic_name for topic in found[0].topics]
