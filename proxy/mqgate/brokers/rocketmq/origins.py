"""Which topic a retried or dead-lettered message first came from. Reading it needs that topic.

The broker notes this in the message's properties:

    RETRY_TOPIC     the topic in which the message lay when a consumer first handed it back
    1ST_POP_TIME    present once it was popped, not acknowledged, and copied to %RETRY%group_topic
    ORIGIN_GROUP    the group of that pop, which says where to cut the name; 5.3 does not set it
"""

from collections.abc import Iterable, Mapping

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.permissions import DEAD_LETTERS, RETRY, Required
from mqgate.policy.request import Request

HANDED_BACK_FROM, POPPED_AT, POPPED_BY = "RETRY_TOPIC", "1ST_POP_TIME", "ORIGIN_GROUP"
_TOPIC_KIND = 4  # among the words of a receipt handle
_UNSHARED_KINDS = ([b"0"], [b"2"])  # the topic itself, and %RETRY%group+topic


def is_from_shared_topic(handle: bytes) -> bool:
    """Whether a popped message came from %RETRY%group_topic, which others can spell too."""
    return handle.split(b" ")[_TOPIC_KIND : _TOPIC_KIND + 1] not in _UNSHARED_KINDS


def owner(topic: str) -> str | None:
    """The group whose retries or dead letters `topic` holds, unless its name gives their origin."""
    topic = topic.partition("+")[2] or topic
    if not permissions.follows_group(topic):
        return None
    return topic.partition(DEAD_LETTERS)[2] or topic.removeprefix(RETRY)


def of(topic: str, properties: Mapping[str, str], popping: str | None = None) -> list[str]:
    """The origin of a message that lies in `topic`, or each possible one if that is in doubt.

    Empty for a message that was first sent to `topic`. `popping` is a group that pops it now.
    """
    if not owner(topic):
        return []
    source = properties.get(HANDED_BACK_FROM, topic)
    if not source.startswith(RETRY):
        return [] if source == topic else [source]
    name, plus, origin = source.removeprefix(RETRY).partition("+")
    if plus:
        return [origin]
    if POPPED_AT not in properties:
        return []
    popper = properties.get(POPPED_BY)
    # A dead letter's own group comes first, since each later pop overwrites ORIGIN_GROUP.
    for group in (topic.partition(DEAD_LETTERS)[2], popper, popping, owner(topic)):
        if group and name.startswith(f"{group}_"):
            return [name.removeprefix(f"{group}_")]
    name = name[: permissions.MAX_RETRY_TOPIC_LENGTH]
    return [name[at + 1 :] for at in range(1, len(name) - 1) if name[at] == "_"]


def reading(topics: Iterable[str]) -> Required:
    """To read these topics, whose names come from the broker and may be anything."""
    needs: list[Request] = []
    for topic in sorted(set(topics)):
        try:
            needs += permissions.topic("read", topic)
        except ValueError:
            needs.append(Request("read", "topic", topic))
    return tuple(needs)
