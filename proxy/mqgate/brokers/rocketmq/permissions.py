"""What RocketMQ's names mean to the rules, for remoting and gRPC alike.

Each function returns the requests that must all be allowed. It raises `ValueError`, with a cause
that is safe to log and to send, for a name that RocketMQ does not accept.
"""

import base64
import functools
import re
from collections.abc import Iterable

from mqgate.policy.request import Request

Required = tuple[Request, ...]

RETRY = "%RETRY%"
DEAD_LETTERS = "%DLQ%"
# Brokers copy this topic's settings to one that a send creates.
TEMPLATE_TOPIC = "TBW102"

_NAME = re.compile(r"[%|a-zA-Z0-9_-]+")
_MAX_TOPIC_LENGTH = 127
# Brokers from 5.3 stop at 120, earlier ones here.
_MAX_GROUP_LENGTH = 255
MAX_RETRY_TOPIC_LENGTH = 255
_CACHED_NAMES = 1024  # a consumer names the same few in every request

_SYSTEM_TOPIC = re.compile(
    r"(rmq_sys_|RMQ_SYS_).*|.*_REPLY_TOPIC|TBW102|SCHEDULE_TOPIC_XXXX|BenchmarkTest"
    r"|TRANS_CHECK_MAX_TIME_TOPIC|SELF_TEST_TOPIC|OFFSET_MOVED_EVENT|CHECKPOINT_TOPIC"
)
_SYSTEM_GROUP_PREFIX = "CID_RMQ_SYS_"

# With these, a broker acts on a name other than the message's topic: the first three file
# the message under further queues, and the last cancels a delayed message of any topic.
FORBIDDEN_PROPERTIES = frozenset(
    {"INNER_MULTI_DISPATCH", "INNER_MULTI_QUEUE_OFFSET", "__LITE_TOPIC", "TIMER_DEL_UNIQKEY"}
)
_RECALL_HANDLE = re.compile(rb"v1 ([!-~]+) [!-~]+ [0-9]+ [!-~]+")


def _checked(what: str, name: str, longest: int) -> str:
    if len(name) > longest or not _NAME.fullmatch(name):
        raise ValueError(f"a {what} name is 1 to {longest} letters, digits or any of % | _ -")
    return name


@functools.lru_cache(_CACHED_NAMES)
def _plain_topic(action: str, name: str) -> Request:
    _checked("topic", name, _MAX_TOPIC_LENGTH)
    return Request(action, "topic", name, reserved=bool(_SYSTEM_TOPIC.fullmatch(name)))


@functools.lru_cache(_CACHED_NAMES)
def group(action: str, name: str) -> Required:
    _checked("group", name, _MAX_GROUP_LENGTH)
    reserved = name.startswith(_SYSTEM_GROUP_PREFIX)
    return (Request(action, "consumer_group", name, reserved=reserved),)


def transaction(producer_group: str, action: str = "write") -> Required:
    return (Request(action, "transaction", _checked("group", producer_group, _MAX_GROUP_LENGTH)),)


def cluster(action: str) -> Required:
    return (Request(action, "cluster"),)


def follows_group(name: str) -> bool:
    """Whether this is a retry or dead-letter topic."""
    return name.startswith((RETRY, DEAD_LETTERS))


def topic(action: str, name: str) -> Required:
    """`action` on a topic. A retry or dead-letter topic stands for its group."""
    if not follows_group(name):
        return (_plain_topic(action, name),)
    itself = Request(action, "topic", name, unless_denied=True)
    # Handing a message back for another try is a part of consuming.
    action = "read" if action == "write" else action
    if name.startswith(DEAD_LETTERS):
        # Applications name this topic themselves, so a deny may name it too.
        return (*group(action, name.removeprefix(DEAD_LETTERS)), itself)
    owner, popped, origin = name.removeprefix(RETRY).partition("+")
    if not popped or origin == RETRY + owner:
        return group(action, owner)
    seeing = "read" if action == "read" else "describe"
    if origin.startswith(DEAD_LETTERS):
        return group(action, owner) + topic(seeing, origin)
    return (*group(action, owner), _plain_topic(seeing, origin))


def consume(group_name: str, topic_name: str, action: str = "read") -> Required:
    """To receive from a topic as a member of a group, or to see or move its offsets there."""
    return tuple(dict.fromkeys(group(action, group_name) + topic(action, topic_name)))


def poppable(name: str) -> str:
    """`name`, unless it is a retry topic, which a pop draws on without naming it.

    To retry a popped message, the broker cuts `%RETRY%group_` off the name of its topic. If the
    name is too short for that, it fails again and again, and every group's retries wait behind it.
    """
    if name.startswith(RETRY):
        raise ValueError("retried messages come with their own topic")
    return name


def popped(group_name: str, topic_name: str) -> str:
    """The topic that a group popped, given the one that it acknowledges in."""
    return topic_name.removeprefix(f"{RETRY}{group_name}_")


def acknowledge(group_name: str, topic_name: str) -> Required:
    """Like `consume`, for a popped message, which may have come from `%RETRY%group_topic`.

    That is also how the retry topic of a group named `group_topic` is spelled, so `consume` does
    not read it this way.
    """
    if topic_name.startswith(f"{RETRY}{group_name}+"):
        return consume(group_name, topic_name)
    return consume(group_name, poppable(popped(group_name, topic_name)))


def check_properties(keys: Iterable[str]) -> None:
    """Raises `ValueError` if a message with these properties may not be sent by anyone."""
    if found := FORBIDDEN_PROPERTIES.intersection(keys):
        raise ValueError(f"the message property {min(found)} reaches beyond the message's topic")


def recall(topic_name: str, handle: str | bytes) -> Required:
    """The handle's last words become properties of a message that the broker writes."""
    match = _RECALL_HANDLE.fullmatch(base64.b64decode(handle, b"-_", validate=True))
    if not match or match[1].decode() != topic_name:
        raise ValueError("not a recall handle for this topic")
    return topic("write", topic_name)


def required(request: Request) -> tuple[Request, ...]:
    """For `Frontend.required`."""
    name = str(request.name)
    # The settings of a topic or group have no right of their own here.
    action = request.action.removesuffix("-configs")
    if request.kind == "topic":
        return topic(action, name)
    if request.kind == "consumer_group":
        return group(action, name)
    if request.kind == "transaction":
        return transaction(name, request.action)
    # The servers' own settings are closed to clients, and no rule can spell out the cluster.
    return (request._replace(reserved=action != request.action),)
