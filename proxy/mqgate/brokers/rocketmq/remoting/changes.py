"""What each request creates, alters or deletes, for the log's `changed` events."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting.lookups import Naming
from mqgate.policy import Request
from mqgate.runtime.session import Session
from mqgate.wire.remoting import codes
from mqgate.wire.remoting.frames import Command

_TOPIC_SETTINGS = frozenset(
    {"readQueueNums", "writeQueueNums", "perm", "topicFilterType", "topicSysFlag", "order"}
)
_NAMINGS: dict[str, Naming] = {"topic": permissions.topic, "consumer_group": permissions.group}


class _Change(NamedTuple):
    request: Request
    change: str | None = None  # where the action does not say it
    settings: Iterable[str] = ()


# Given an allowed request, and the set of what it needed.
_Reader = Callable[[Command, set[Request]], Iterator[_Change]]


def log(session: Session, request: Command, needs: Required) -> None:
    """Call as `request` is forwarded. Its fields and body have been checked by then."""
    if read := _READERS.get(request.code):
        for change in read(request, set(needs)):
            session.changed(*change)


def _written(kind: str, name: str, settings: Iterable[str], needs: set[Request]) -> _Change:
    """One request both creates and alters. The right that it needed says which."""
    action = "alter" if needs.issuperset(_NAMINGS[kind]("alter", name)) else "create"
    return _Change(Request(action, kind, name), settings=settings)


def _attribute_names(attributes: Iterable[str]) -> list[str]:
    """Each is `+name=value` to set it, or `-name` to remove it."""
    return [each[1:].partition("=")[0] for each in attributes if each.startswith(("+", "-"))]


def _configured(kind: str, name_key: str, config: dict[str, Any], needs: set[Request]) -> _Change:
    settings = config.keys() - {name_key, "attributes"}
    settings.update(_attribute_names(config.get("attributes", ())))
    return _written(kind, config[name_key], settings, needs)


def _topic(request: Command, needs: set[Request]) -> Iterator[_Change]:
    fields = request.fields
    attributes = _attribute_names(fields.get("attributes", "").split(","))
    yield _written("topic", fields["topic"], [*fields.keys() & _TOPIC_SETTINGS, *attributes], needs)


def _group(request: Command, needs: set[Request]) -> Iterator[_Change]:
    yield _configured("consumer_group", "groupName", from_json(request.body), needs)


def _configuring_all(kind: str, list_key: str, name_key: str) -> _Reader:
    def read(request: Command, needs: set[Request]) -> Iterator[_Change]:
        last = {each[name_key]: each for each in from_json(request.body).get(list_key, ())}
        return (_configured(kind, name_key, config, needs) for config in last.values())

    return read


def _deleting(kind: str, key: str) -> _Reader:
    def read(request: Command, needs: set[Request]) -> Iterator[_Change]:
        yield _Change(Request("delete", kind, request.fields[key]))

    return read


def _deleting_all(kind: str, key: str) -> _Reader:
    def read(request: Command, needs: set[Request]) -> Iterator[_Change]:
        names = dict.fromkeys(from_json(request.body).get(key, ()))
        return (_Change(Request("delete", kind, name)) for name in names)

    return read


def _altering_group_in_topic(group_key: str, setting: str) -> _Reader:
    def read(request: Command, needs: set[Request]) -> Iterator[_Change]:
        for kind, key in (("consumer_group", group_key), ("topic", "topic")):
            yield _Change(Request("alter", kind, request.fields[key]), settings=[setting])

    return read


def _barring_group(request: Command, needs: set[Request]) -> Iterator[_Change]:
    if "readable" in request.fields:  # without it, the request only asks
        yield from _altering_group_in_topic("group", "readable")(request, needs)


def _request_mode(request: Command, needs: set[Request]) -> Iterator[_Change]:
    body = from_json(request.body)
    settings = body.keys() - {"topic", "consumerGroup"}
    yield _Change(Request("alter", "consumer_group", body["consumerGroup"]), settings=settings)


def _key_value(request: Command, needs: set[Request]) -> Iterator[_Change]:
    namespace, key = request.fields.get("namespace", ""), request.fields.get("key", "")
    if namespace == "ORDER_TOPIC_CONFIG":
        yield _Change(Request("alter", "topic", key), settings=[namespace])
    else:
        yield _Change(Request("alter", "cluster"), settings=[f"{namespace}/{key}"])


def _on_cluster(action: str, change: str, *settings: str) -> _Reader:
    return lambda request, needs: iter([_Change(Request(action, "cluster"), change, settings)])


_READERS: dict[int, _Reader] = {
    codes.UPDATE_AND_CREATE_TOPIC: _topic,
    codes.UPDATE_AND_CREATE_TOPIC_LIST: _configuring_all("topic", "topicConfigList", "topicName"),
    codes.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: _group,
    codes.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: _configuring_all(
        "consumer_group", "groupConfigList", "groupName"
    ),
    codes.DELETE_TOPIC_IN_BROKER: _deleting("topic", "topic"),
    codes.DELETE_TOPIC_IN_NAMESRV: _deleting("topic", "topic"),
    codes.DELETE_TOPIC_IN_BROKER_LIST: _deleting_all("topic", "topicList"),
    codes.DELETE_SUBSCRIPTIONGROUP: _deleting("consumer_group", "groupName"),
    codes.DELETE_SUBSCRIPTION_GROUP_LIST: _deleting_all("consumer_group", "groupNameList"),
    codes.INVOKE_BROKER_TO_RESET_OFFSET: _altering_group_in_topic("group", "offsets"),
    codes.CLONE_GROUP_OFFSET: _altering_group_in_topic("destGroup", "offsets"),
    codes.UPDATE_AND_GET_GROUP_FORBIDDEN: _barring_group,
    codes.SET_MESSAGE_REQUEST_MODE: _request_mode,
    codes.PUT_KV_CONFIG: _key_value,
    codes.DELETE_KV_CONFIG: _key_value,
    codes.WIPE_WRITE_PERM_OF_BROKER: _on_cluster("alter", "alter", "perm"),
    codes.ADD_WRITE_PERM_OF_BROKER: _on_cluster("alter", "alter", "perm"),
    codes.RESET_MASTER_FLUSH_OFFSET: _on_cluster("cluster-action", "alter", "masterFlushOffset"),
    codes.CLEAN_UNUSED_TOPIC: _on_cluster("delete", "delete"),
    codes.CLEAN_EXPIRED_CONSUMEQUEUE: _on_cluster("delete", "purge"),
    codes.DELETE_EXPIRED_COMMITLOG: _on_cluster("delete", "purge"),
}
