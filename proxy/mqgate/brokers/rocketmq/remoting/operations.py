"""The table of request codes: what each needs from the rules. A code that is not here is refused.

A `needs` function raises `ValueError` for a request that is malformed. Sends are in `sending`.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from mqgate.brokers.rocketmq import origins, permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import bodies
from mqgate.brokers.rocketmq.remoting.lookups import BrokerLookups, Naming
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.wire.remoting import codes
from mqgate.wire.remoting.frames import Command

RequestReader = Callable[[Command], Required]
RequestLookup = Callable[[BrokerLookups, Command], Awaitable[Required]]
Editor = Callable[[BrokerLookups, Command, Command], Awaitable[Required]]

# These act on a retry topic that they do not name.
POPS = frozenset({codes.POP_MESSAGE, codes.PEEK_MESSAGE, codes.CHANGE_MESSAGE_INVISIBLETIME})
# Besides pops, these can move a group past messages.
ADVANCING = frozenset(
    {
        codes.PULL_MESSAGE,
        codes.LITE_PULL_MESSAGE,
        codes.UPDATE_CONSUMER_OFFSET,
        codes.ACK_MESSAGE,
        codes.BATCH_ACK_MESSAGE,
    }
)
_ALSO_COMMITS = 1  # among a pull's flags
# The broker holds these until a message comes.
POLLS = frozenset(
    {codes.PULL_MESSAGE, codes.LITE_PULL_MESSAGE, codes.POP_MESSAGE, codes.NOTIFICATION}
)
# The replies to these bring messages, so they are withheld from a user who has lost the right.
READS = POLLS | {codes.VIEW_MESSAGE_BY_ID, codes.PEEK_MESSAGE}
# These settle messages that a client already has, so they are served during a drain.
SETTLING = frozenset(
    {
        codes.UPDATE_CONSUMER_OFFSET,
        codes.UNREGISTER_CLIENT,
        codes.CONSUMER_SEND_MSG_BACK,
        codes.END_TRANSACTION,
        codes.UNLOCK_BATCH_MQ,
        codes.ACK_MESSAGE,
        codes.CHANGE_MESSAGE_INVISIBLETIME,
        codes.BATCH_ACK_MESSAGE,
    }
)
# The servers' own settings, users and ACLs. They reveal passwords, or switch the logins off.
OFF_LIMITS = frozenset(
    {
        codes.UPDATE_BROKER_CONFIG,
        codes.GET_BROKER_CONFIG,
        codes.GET_CLIENT_CONFIG,
        codes.UPDATE_NAMESRV_CONFIG,
        codes.GET_NAMESRV_CONFIG,
        codes.EXPORT_ROCKSDB_CONFIG_TO_JSON,
        codes.ADD_BROKER,
        codes.REMOVE_BROKER,
        codes.UPDATE_CONTROLLER_CONFIG,
        codes.GET_CONTROLLER_CONFIG,
        codes.UPDATE_COLD_DATA_FLOW_CTR_CONFIG,
        codes.REMOVE_COLD_DATA_FLOW_CTR_CONFIG,
        codes.SET_COMMITLOG_READ_MODE,
        codes.SWITCH_TIMER_ENGINE,
        *codes.PLAIN_ACL_MANAGEMENT,
        *codes.AUTH_MANAGEMENT,
    }
)
_MESSAGE_ID_LENGTHS = (32, 56)  # with an IPv4 and an IPv6 address
_OFFSET_DIGITS = 16
_MAX_NUMBER_DIGITS = 19


class Operation(NamedTuple):
    needs: tuple[RequestReader, ...] = ()
    lookup: RequestLookup | None = None  # further needs, which only the broker can tell
    edit: Editor | None = None  # applied to a successful reply; returns what that needs besides


def text(source: Mapping[str, Any], key: str) -> str:
    value = source.get(key)
    if not isinstance(value, str):
        raise ValueError(f"the request has no {key}")
    return value


def number(source: Mapping[str, str], key: str) -> int:
    value = text(source, key)
    if not (value.isascii() and value.isdigit() and len(value) <= _MAX_NUMBER_DIGITS):
        raise ValueError(f"{key} is not a number")
    return int(value)


def pop_use(request: Command) -> RetryUse:
    """The group and topic whose retry topic an allowed request of `POPS` acts on."""
    group, topic = request.fields["consumerGroup"], request.fields["topic"]
    return RetryUse(
        group,
        permissions.popped(group, topic)
        if request.code == codes.CHANGE_MESSAGE_INVISIBLETIME
        else topic,
    )


def discarding(request: Command) -> RequestLookup | None:
    """For an allowed request of `ADVANCING`: a look-up, if it can discard another's retries."""
    code, fields = request.code, request.fields
    if code == codes.BATCH_ACK_MESSAGE:
        return _acknowledging if b'"t":"%' in request.body else None
    if not permissions.follows_group(topic := fields["topic"]):
        return None
    if code == codes.ACK_MESSAGE:
        return (
            _acknowledging
            if origins.owner(permissions.popped(fields["consumerGroup"], topic))
            else None
        )
    commits = code == codes.UPDATE_CONSUMER_OFFSET or (
        "sysFlag" in fields and number(fields, "sysFlag") & _ALSO_COMMITS
    )
    return _committing if commits and fields.get("commitOffset", "0") != "0" else None


async def _acknowledging(lookups: BrokerLookups, request: Command) -> Required:
    if request.code == codes.ACK_MESSAGE:
        pairs = [(request.fields["consumerGroup"], request.fields["topic"])]
    else:
        acks = bodies.reshape(request, bodies.ACKNOWLEDGEMENTS)["acks"]
        pairs = [(ack["c"], ack["t"]) for ack in acks]
    return await lookups.retries.discarding_unseen({permissions.popped(*pair) for pair in pairs})


async def _committing(lookups: BrokerLookups, request: Command) -> Required:
    fields = request.fields
    place = number(fields, "queueId"), number(fields, "commitOffset")
    return await lookups.retries.committing(fields["consumerGroup"], fields["topic"], *place)


def _named(naming: Naming, action: str, key: str, optional: bool) -> RequestReader:
    def read(request: Command) -> Required:
        if optional and not request.fields.get(key):
            return ()
        return naming(action, text(request.fields, key))

    return read


def _topic(action: str, key: str = "topic", *, optional: bool = False) -> RequestReader:
    return _named(permissions.topic, action, key, optional)


def _group(action: str, key: str = "consumerGroup", *, optional: bool = False) -> RequestReader:
    return _named(permissions.group, action, key, optional)


def _cluster(action: str) -> RequestReader:
    return lambda request: permissions.cluster(action)


def _needing(
    *needs: RequestReader, lookup: RequestLookup | None = None, edit: Editor | None = None
) -> Operation:
    return Operation(needs, lookup, edit)


def _check_pasted(source: Mapping[str, Any], key: str) -> None:
    """The broker puts this field, unescaped, among the properties of a timer message of its own.

    With the bytes that end a key and a value, it could name that message's topic.
    """
    value = str(source.get(key, ""))
    if "\x01" in value or "\x02" in value:
        raise ValueError(f"{key} holds no control characters")


def _recall(request: Command) -> Required:
    _check_pasted(request.fields, "producerGroup")
    return permissions.recall(text(request.fields, "topic"), text(request.fields, "recallHandle"))


def _pop(request: Command) -> Required:
    group, topic = text(request.fields, "consumerGroup"), text(request.fields, "topic")
    return permissions.consume(group, permissions.poppable(topic))


def _acknowledgement(request: Command) -> Required:
    _check_pasted(request.fields, "extraInfo")
    return permissions.acknowledge(
        text(request.fields, "consumerGroup"), text(request.fields, "topic")
    )


def _acknowledgements(request: Command) -> Required:
    body = bodies.reshape(request, bodies.ACKNOWLEDGEMENTS)
    _check_pasted(body, "brokerName")
    acks = body.get("acks", ())
    pairs = bodies.distinct((text(ack, "c"), text(ack, "t")) for ack in acks)
    return tuple(need for pair in pairs for need in permissions.acknowledge(*pair))


def reading(group: str, entries: list[dict[str, Any]]) -> Required:
    """To read, as a member of `group`, the topic that each entry names."""
    topics = bodies.distinct(text(entry, "topic") for entry in entries)
    needs = (need for topic in topics for need in permissions.topic("read", topic))
    return tuple(dict.fromkeys((*permissions.group("read", group), *needs)))


def _locks(request: Command) -> Required:
    body = bodies.reshape(request, bodies.LOCKS)
    return reading(text(body, "consumerGroup"), body.get("mqSet", []))


def _client_check(request: Command) -> Required:
    body = bodies.reshape(request, bodies.CLIENT_CHECK)
    return reading(text(body, "group"), [body.get("subscriptionData", {})])


def _assignment(request: Command) -> Required:
    body = bodies.reshape(request, bodies.ASSIGNMENT)
    return reading(text(body, "consumerGroup"), [body])


def _request_mode(request: Command) -> Required:
    body = bodies.reshape(request, bodies.REQUEST_MODE)
    group, topic = text(body, "consumerGroup"), text(body, "topic")
    return permissions.group("alter", group) + permissions.topic("describe", topic)


def _topic_list(request: Command) -> Required:
    topics = filter(None, request.fields.get("topicList", "").split(";", bodies.MAX_NAMES))
    return tuple(need for topic in topics for need in permissions.topic("describe", topic))


def _deleting(naming: Naming, shape: bodies.Shape, key: str) -> RequestReader:
    def read(request: Command) -> Required:
        listed = bodies.reshape(request, shape).get(key, ())
        wanted = bodies.distinct(text({key: name}, key) for name in listed)
        return tuple(need for name in wanted for need in naming("delete", name))

    return read


def _key_value(action: str) -> RequestReader:
    """The name server's key-value store holds the queue order of ordered topics."""

    def read(request: Command) -> Required:
        if request.fields.get("namespace") == "ORDER_TOPIC_CONFIG":
            return permissions.topic(action, text(request.fields, "key"))
        return permissions.cluster(action)

    return read


def _whole_table(request: Command) -> Required:
    """Ask for all entries at once: `hide_names` would break the client's count of pages."""
    request.fields.clear()
    return ()


async def _at_offset(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.reading_at(number(request.fields, "offset"))


def offset_in(message_id: str) -> int:
    """A message id is an address and a port, then an offset, in hexadecimal."""
    if len(message_id) not in _MESSAGE_ID_LENGTHS or not set(message_id) <= set("0123456789ABCDEF"):
        raise ValueError("this is not a message id")
    return int(message_id[-_OFFSET_DIGITS:], 16)


async def _consuming_directly(lookups: BrokerLookups, request: Command) -> Required:
    """The consumer treats the message as one of its group's, just as it treats a retry."""
    fields = request.fields
    return await lookups.reading_at(offset_in(text(fields, "msgId")), fields["consumerGroup"])


async def _sending_back(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.reading_at(number(request.fields, "offset"), request.fields["group"])


async def _moving_offsets(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.retries.managing("alter", request.fields["topic"])


async def _deleting_topics(lookups: BrokerLookups, request: Command) -> Required:
    listed = bodies.reshape(request, bodies.TOPIC_NAMES).get("topicList", ())
    each = [await lookups.retries.deleting(topic) for topic in bodies.distinct(listed)]
    return tuple(need for needs in each for need in needs)


async def _deleting_topic(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.retries.deleting(request.fields["topic"])


async def _deleting_group(lookups: BrokerLookups, request: Command) -> Required:
    if request.fields.get("cleanOffset", "false") == "false":
        return ()
    return await lookups.retries.removing_offsets([request.fields["groupName"]])


async def _deleting_groups(lookups: BrokerLookups, request: Command) -> Required:
    body = bodies.reshape(request, bodies.GROUP_NAMES)
    groups = bodies.distinct(body.get("groupNameList", ())) if body.get("cleanOffset") else []
    return await lookups.retries.removing_offsets(groups)


async def _one_topic(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.writing_settings(permissions.topic, [text(request.fields, "topic")])


async def _many_topics(lookups: BrokerLookups, request: Command) -> Required:
    topics = bodies.reshape(request, bodies.TOPICS).get("topicConfigList", ())
    return await lookups.writing_settings(permissions.topic, [text(t, "topicName") for t in topics])


async def _one_group(lookups: BrokerLookups, request: Command) -> Required:
    group = bodies.reshape(request, bodies.GROUP)
    return await lookups.writing_settings(permissions.group, [text(group, "groupName")])


async def _many_groups(lookups: BrokerLookups, request: Command) -> Required:
    groups = bodies.reshape(request, bodies.GROUPS).get("groupConfigList", ())
    return await lookups.writing_settings(permissions.group, [text(g, "groupName") for g in groups])


def _table(rows: dict[tuple[int, ...], Operation]) -> dict[int, Operation]:
    return {code: operation for codes, operation in rows.items() for code in codes}


_LISTING = _needing(edit=BrokerLookups.hide_names)

NAME_SERVER = _table(
    {
        (codes.GET_ROUTEINFO_BY_TOPIC,): _needing(
            _topic("describe"), edit=BrokerLookups.advertise_brokers
        ),
        # Tools cannot find a broker without this.
        (codes.GET_BROKER_CLUSTER_INFO,): _needing(edit=BrokerLookups.advertise_brokers),
        (
            codes.GET_ALL_TOPIC_LIST_FROM_NAMESERVER,
            codes.GET_TOPICS_BY_CLUSTER,
            codes.GET_SYSTEM_TOPIC_LIST_FROM_NS,
            codes.GET_UNIT_TOPIC_LIST,
            codes.GET_HAS_UNIT_SUB_TOPIC_LIST,
            codes.GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST,
        ): _LISTING,
        (codes.DELETE_TOPIC_IN_NAMESRV,): _needing(_topic("delete")),
        (codes.PUT_KV_CONFIG, codes.DELETE_KV_CONFIG): _needing(_key_value("alter")),
        (codes.GET_KV_CONFIG,): _needing(_key_value("describe")),
        (codes.GET_KVLIST_BY_NAMESPACE,): _needing(_cluster("describe")),
        (codes.WIPE_WRITE_PERM_OF_BROKER, codes.ADD_WRITE_PERM_OF_BROKER): _needing(
            _cluster("alter")
        ),
        (
            codes.REGISTER_BROKER,
            codes.UNREGISTER_BROKER,
            codes.REGISTER_TOPIC_IN_NAMESRV,
            codes.QUERY_DATA_VERSION,
            codes.GET_BROKER_MEMBER_GROUP,
            codes.BROKER_HEARTBEAT,
        ): _needing(_cluster("cluster-action")),
    }
)

BROKER = _table(
    {
        (
            codes.PULL_MESSAGE,
            codes.LITE_PULL_MESSAGE,
            codes.PEEK_MESSAGE,
            codes.NOTIFICATION,
            codes.UPDATE_CONSUMER_OFFSET,
        ): _needing(_group("read"), _topic("read")),
        (codes.POP_MESSAGE,): _needing(_pop),
        (codes.ACK_MESSAGE, codes.CHANGE_MESSAGE_INVISIBLETIME): _needing(_acknowledgement),
        (codes.BATCH_ACK_MESSAGE,): _needing(_acknowledgements),
        (codes.CONSUMER_SEND_MSG_BACK,): _needing(_group("read", "group"), lookup=_sending_back),
        (codes.LOCK_BATCH_MQ, codes.UNLOCK_BATCH_MQ): _needing(_locks),
        (codes.CHECK_CLIENT_CONFIG,): _needing(_client_check),
        (codes.QUERY_ASSIGNMENT,): _needing(_assignment),
        (codes.UNREGISTER_CLIENT,): _needing(_group("read", optional=True)),
        (codes.RECALL_MESSAGE,): _needing(_recall, lookup=BrokerLookups.recalling),
        (codes.QUERY_MESSAGE,): _needing(_topic("read"), edit=BrokerLookups.hide_other_topics),
        (codes.VIEW_MESSAGE_BY_ID,): _needing(_topic("read", optional=True), lookup=_at_offset),
        (codes.CONSUME_MESSAGE_DIRECTLY,): _needing(_group("read"), lookup=_consuming_directly),
        (codes.QUERY_CONSUMER_OFFSET, codes.POLLING_INFO): _needing(
            _group("describe"), _topic("describe")
        ),
        (
            codes.SEARCH_OFFSET_BY_TIMESTAMP,
            codes.GET_MAX_OFFSET,
            codes.GET_MIN_OFFSET,
            codes.GET_EARLIEST_MSG_STORETIME,
            codes.GET_TOPIC_STATS_INFO,
            codes.GET_TOPIC_CONFIG,
        ): _needing(_topic("describe")),
        (codes.QUERY_CONSUME_QUEUE,): _needing(
            _topic("describe"), _group("describe", optional=True)
        ),
        (codes.GET_CONSUMER_LIST_BY_GROUP,): _needing(_group("describe")),
        (codes.GET_CONSUMER_CONNECTION_LIST,): _needing(
            _group("describe"), edit=BrokerLookups.hide_names
        ),
        (codes.GET_CONSUMER_RUNNING_INFO,): _needing(
            _group("describe"), lookup=BrokerLookups.seeing_subscriptions
        ),
        (codes.GET_SUBSCRIPTIONGROUP_CONFIG,): _needing(_group("describe", "group")),
        (codes.GET_CONSUME_STATS,): _needing(
            _group("describe"),
            _topic("describe", optional=True),
            _topic_list,
            edit=BrokerLookups.hide_progress,
        ),
        (
            codes.INVOKE_BROKER_TO_GET_CONSUMER_STATUS,
            codes.QUERY_CONSUME_TIME_SPAN,
            codes.QUERY_SUBSCRIPTION_BY_CONSUMER,
        ): _needing(_group("describe", "group"), _topic("describe")),
        (codes.QUERY_TOPIC_CONSUME_BY_WHO,): _needing(
            _topic("describe"), edit=BrokerLookups.hide_names
        ),
        (codes.QUERY_TOPICS_BY_CONSUMER,): _needing(
            _group("describe", "group"), edit=BrokerLookups.hide_names
        ),
        (codes.GET_SYSTEM_TOPIC_LIST_FROM_BROKER,): _LISTING,
        (codes.GET_ALL_TOPIC_CONFIG, codes.GET_ALL_SUBSCRIPTIONGROUP_CONFIG): _needing(
            _whole_table, edit=BrokerLookups.hide_names
        ),
        (codes.UPDATE_AND_CREATE_TOPIC,): _needing(lookup=_one_topic),
        (codes.UPDATE_AND_CREATE_TOPIC_LIST,): _needing(lookup=_many_topics),
        (codes.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,): _needing(lookup=_one_group),
        (codes.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST,): _needing(lookup=_many_groups),
        (codes.DELETE_TOPIC_IN_BROKER,): _needing(_topic("delete"), lookup=_deleting_topic),
        (codes.DELETE_SUBSCRIPTIONGROUP,): _needing(
            _group("delete", "groupName"), lookup=_deleting_group
        ),
        (codes.DELETE_TOPIC_IN_BROKER_LIST,): _needing(
            _deleting(permissions.topic, bodies.TOPIC_NAMES, "topicList"), lookup=_deleting_topics
        ),
        (codes.DELETE_SUBSCRIPTION_GROUP_LIST,): _needing(
            _deleting(permissions.group, bodies.GROUP_NAMES, "groupNameList"),
            lookup=_deleting_groups,
        ),
        (codes.INVOKE_BROKER_TO_RESET_OFFSET, codes.UPDATE_AND_GET_GROUP_FORBIDDEN): _needing(
            _group("alter", "group"), _topic("alter"), lookup=_moving_offsets
        ),
        (codes.CLONE_GROUP_OFFSET,): _needing(
            _group("describe", "srcGroup"),
            _group("alter", "destGroup"),
            _topic("alter"),
            lookup=_moving_offsets,
        ),
        (codes.SET_MESSAGE_REQUEST_MODE,): _needing(_request_mode),
        (
            codes.GET_BROKER_RUNTIME_INFO,
            codes.VIEW_BROKER_STATS_DATA,
            codes.GET_BROKER_CONSUME_STATS,
            codes.GET_PRODUCER_CONNECTION_LIST,
            codes.GET_ALL_PRODUCER_INFO,
            codes.GET_BROKER_HA_STATUS,
            codes.GET_BROKER_EPOCH_CACHE,
            codes.GET_COLD_DATA_FLOW_CTR_INFO,
        ): _needing(_cluster("describe")),
        (
            codes.CLEAN_EXPIRED_CONSUMEQUEUE,
            codes.CLEAN_UNUSED_TOPIC,
            codes.DELETE_EXPIRED_COMMITLOG,
        ): _needing(_cluster("delete")),
        (
            codes.GET_ALL_CONSUMER_OFFSET,
            codes.GET_ALL_DELAY_OFFSET,
            codes.GET_TIMER_CHECK_POINT,
            codes.GET_TIMER_METRICS,
            codes.GET_ALL_MESSAGE_REQUEST_MODE,
            codes.NOTIFY_MIN_BROKER_ID_CHANGE,
            codes.EXCHANGE_BROKER_HA_INFO,
            codes.RESET_MASTER_FLUSH_OFFSET,
        ): _needing(_cluster("cluster-action")),
    }
)
