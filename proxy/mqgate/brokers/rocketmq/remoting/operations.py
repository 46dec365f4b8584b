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
from mqgate.wire.remoting.frames import Command

RequestReader = Callable[[Command], Required]
Lookup = Callable[[BrokerLookups, Command], Awaitable[Required]]
Editor = Callable[[BrokerLookups, Command, Command], Awaitable[Required]]

HEARTBEAT, UNREGISTER, END_TRANSACTION, REGISTER_BROKER, ROUTE = 34, 35, 37, 103, 105
# Pop, peek and change the invisible time: these draw on a retry topic that they do not name.
POPS = frozenset({200050, 200052, 200053})
_COMMIT, _ACKNOWLEDGE, _POSTPONE, _ACKNOWLEDGE_MANY = 15, 200051, 200053, 200151
# Besides pops, these can move a group past messages: pulls and commits, and acknowledgements.
ADVANCING = frozenset({11, 361, _COMMIT, _ACKNOWLEDGE, _ACKNOWLEDGE_MANY})
_ALSO_COMMITS = 1  # among a pull's flags
# The broker holds these until a message comes.
POLLS = frozenset({11, 361, 200050, 200054})
# The replies to these bring messages, so they are withheld from a user who has lost the right.
READS = POLLS | {33, 200052}
# These settle messages that a client already has, so they are served during a drain.
SETTLING = frozenset({15, UNREGISTER, 36, END_TRANSACTION, 42, 200051, 200053, 200151})
# The servers' own settings, users and ACLs. They reveal passwords, or switch the logins off.
OFF_LIMITS = frozenset(
    {25, 26, 47, *range(50, 55), 318, 319, 355, 902, 903, 1009, 1010, 2001, 2002, 2004, 5001}
    | set(range(3001, 3011))
)


class Operation(NamedTuple):
    needs: tuple[RequestReader, ...] = ()
    lookup: Lookup | None = None  # further needs, which only the broker can tell
    edit: Editor | None = None  # applied to a successful reply; returns what that needs besides


def text(source: Mapping[str, Any], key: str) -> str:
    value = source.get(key)
    if not isinstance(value, str):
        raise ValueError(f"the request has no {key}")
    return value


def number(source: Mapping[str, str], key: str) -> int:
    value = text(source, key)
    if not (value.isascii() and value.isdigit() and len(value) < 20):
        raise ValueError(f"{key} is not a number")
    return int(value)


def pop_use(request: Command) -> RetryUse:
    """As whom an allowed request of `POPS` draws on a retry topic."""
    group, topic = request.fields["consumerGroup"], request.fields["topic"]
    return RetryUse(group, permissions.popped(group, topic) if request.code == _POSTPONE else topic)


def discarding(request: Command) -> Lookup | None:
    """For an allowed request of `ADVANCING`: a look-up, if it can discard another's retries."""
    code, fields = request.code, request.fields
    if code == _ACKNOWLEDGE_MANY:
        return _acknowledging if b'"t":"%' in request.body else None
    if not permissions.follows_group(topic := fields["topic"]):
        return None
    if code == _ACKNOWLEDGE:
        return (
            _acknowledging
            if origins.owner(permissions.popped(fields["consumerGroup"], topic))
            else None
        )
    commits = code == _COMMIT or ("sysFlag" in fields and number(fields, "sysFlag") & _ALSO_COMMITS)
    return _committing if commits and fields.get("commitOffset", "0") != "0" else None


async def _acknowledging(lookups: BrokerLookups, request: Command) -> Required:
    if request.code == _ACKNOWLEDGE:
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
    *needs: RequestReader, lookup: Lookup | None = None, edit: Editor | None = None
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
    pairs = bodies.few((text(ack, "c"), text(ack, "t")) for ack in acks)
    return tuple(need for pair in pairs for need in permissions.acknowledge(*pair))


def reading(group: str, entries: list[dict[str, Any]]) -> Required:
    """To read, as a member of `group`, the topic that each entry names."""
    topics = bodies.few(text(entry, "topic") for entry in entries)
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
    topics = filter(None, request.fields.get("topicList", "").split(";", 1000))
    return tuple(need for topic in topics for need in permissions.topic("describe", topic))


def _deleting(naming: Naming, shape: bodies.Shape, key: str) -> RequestReader:
    def read(request: Command) -> Required:
        listed = bodies.reshape(request, shape).get(key, ())
        wanted = bodies.few(text({key: name}, key) for name in listed)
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
    """Pages are counted in entries, which `hide_names` would upset, so all come at once."""
    request.fields.clear()
    return ()


async def _at_offset(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.reading_at(number(request.fields, "offset"))


def offset_in(message_id: str) -> int:
    """A message id is an address and a port, then an offset, in hexadecimal."""
    if len(message_id) not in (32, 56) or not set(message_id) <= set("0123456789ABCDEF"):
        raise ValueError("this is not a message id")
    return int(message_id[-16:], 16)


async def _consuming_directly(lookups: BrokerLookups, request: Command) -> Required:
    """The member's listener takes the message for one of its group's, as it does a retry."""
    fields = request.fields
    return await lookups.reading_at(offset_in(text(fields, "msgId")), fields["consumerGroup"])


async def _sending_back(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.reading_at(number(request.fields, "offset"), request.fields["group"])


async def _moving_offsets(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.retries.managing("alter", request.fields["topic"])


async def _deleting_topics(lookups: BrokerLookups, request: Command) -> Required:
    listed = bodies.reshape(request, bodies.TOPIC_NAMES).get("topicList", ())
    each = [await lookups.retries.deleting(topic) for topic in bodies.few(listed)]
    return tuple(need for needs in each for need in needs)


async def _deleting_topic(lookups: BrokerLookups, request: Command) -> Required:
    return await lookups.retries.deleting(request.fields["topic"])


async def _deleting_group(lookups: BrokerLookups, request: Command) -> Required:
    if request.fields.get("cleanOffset", "false") == "false":
        return ()
    return await lookups.retries.removing_offsets([request.fields["groupName"]])


async def _deleting_groups(lookups: BrokerLookups, request: Command) -> Required:
    body = bodies.reshape(request, bodies.GROUP_NAMES)
    groups = bodies.few(body.get("groupNameList", ())) if body.get("cleanOffset") else []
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
        (ROUTE,): _needing(_topic("describe"), edit=BrokerLookups.advertise_brokers),
        # Cluster listing. Tools cannot find a broker without it.
        (106,): _needing(edit=BrokerLookups.advertise_brokers),
        # Topics: all, by cluster, the system's, by unit.
        (206, 224, 304, 311, 312, 313): _LISTING,
        (216,): _needing(_topic("delete")),
        # Key-value store: put, delete; get; list.
        (100, 102): _needing(_key_value("alter")),
        (101,): _needing(_key_value("describe")),
        (219,): _needing(_cluster("describe")),
        # Take away and give back a broker's leave to accept messages.
        (205, 327): _needing(_cluster("alter")),
        # A broker registers, leaves, adds a topic, compares versions, finds its replicas, beats.
        (REGISTER_BROKER, 104, 217, 322, 901, 904): _needing(_cluster("cluster-action")),
    }
)

BROKER = _table(
    {
        # Pull, lite pull, peek, wait for messages, commit an offset; pop.
        (11, 361, 200052, 200054, 15): _needing(_group("read"), _topic("read")),
        (200050,): _needing(_pop),
        # Acknowledge, change the invisible time; acknowledge many.
        (200051, 200053): _needing(_acknowledgement),
        (200151,): _needing(_acknowledgements),
        # Send back for another try.
        (36,): _needing(_group("read", "group"), lookup=_sending_back),
        (41, 42): _needing(_locks),
        (46,): _needing(_client_check),
        (400,): _needing(_assignment),
        (UNREGISTER,): _needing(_group("read", optional=True)),
        # Recall a delayed message.
        (370,): _needing(_recall, lookup=BrokerLookups.recalling),
        # Find messages by key; by offset; have a consumer take one again.
        (12,): _needing(_topic("read"), edit=BrokerLookups.hide_other_topics),
        (33,): _needing(_topic("read", optional=True), lookup=_at_offset),
        (309,): _needing(_group("read"), lookup=_consuming_directly),
        # A group's offset, its polls.
        (14, 200055): _needing(_group("describe"), _topic("describe")),
        # Offsets by time, last and first; the first message's time; statistics; settings.
        (29, 30, 31, 32, 202, 351): _needing(_topic("describe")),
        (321,): _needing(_topic("describe"), _group("describe", optional=True)),
        # A group's members, connections, a member's state; its settings; its progress.
        (38,): _needing(_group("describe")),
        (203,): _needing(_group("describe"), edit=BrokerLookups.hide_names),
        (307,): _needing(_group("describe"), lookup=BrokerLookups.seeing_subscriptions),
        (352,): _needing(_group("describe", "group")),
        (208,): _needing(
            _group("describe"),
            _topic("describe", optional=True),
            _topic_list,
            edit=BrokerLookups.hide_progress,
        ),
        # Members' offsets, time span, subscription.
        (223, 303, 345): _needing(_group("describe", "group"), _topic("describe")),
        # Who reads a topic, what a group reads, the system's topics, all topics, all groups.
        (300,): _needing(_topic("describe"), edit=BrokerLookups.hide_names),
        (343,): _needing(_group("describe", "group"), edit=BrokerLookups.hide_names),
        (305,): _LISTING,
        (21, 201): _needing(_whole_table, edit=BrokerLookups.hide_names),
        (17,): _needing(lookup=_one_topic),
        (18,): _needing(lookup=_many_topics),
        (200,): _needing(lookup=_one_group),
        (225,): _needing(lookup=_many_groups),
        (215,): _needing(_topic("delete"), lookup=_deleting_topic),
        (207,): _needing(_group("delete", "groupName"), lookup=_deleting_group),
        (5002,): _needing(
            _deleting(permissions.topic, bodies.TOPIC_NAMES, "topicList"), lookup=_deleting_topics
        ),
        (5003,): _needing(
            _deleting(permissions.group, bodies.GROUP_NAMES, "groupNameList"),
            lookup=_deleting_groups,
        ),
        # Reset offsets, bar a group from a topic; copy offsets; choose pull or pop.
        (222, 353): _needing(_group("alter", "group"), _topic("alter"), lookup=_moving_offsets),
        (314,): _needing(
            _group("describe", "srcGroup"),
            _group("alter", "destGroup"),
            _topic("alter"),
            lookup=_moving_offsets,
        ),
        (401,): _needing(_request_mode),
        # Statistics, producers, the state of replication and of cold reads.
        (28, 315, 317, 204, 328, 907, 1007, 2003): _needing(_cluster("describe")),
        # Clear out expired queues, unused topics, expired messages.
        (306, 316, 329): _needing(_cluster("delete")),
        # What replicas of a broker copy from and tell each other.
        (43, 45, 60, 61, 402, 905, 906, 908): _needing(_cluster("cluster-action")),
    }
)
