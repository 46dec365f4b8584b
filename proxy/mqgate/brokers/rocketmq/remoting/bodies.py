"""The JSON bodies of requests and replies.

The broker would take `Topic` or `to_pic` for `topic`, and follows `$ref`. So a request's body is
copied into a known shape, and the copy is both what is checked and what is sent.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from mqgate.wire.remoting.frames import Command

T = TypeVar("T")

MAX_BODY_BYTES = 1 << 20
MAX_VALUES = 50_000
MAX_ENTRIES = 4000
_MAX_LISTS = 2 * MAX_ENTRIES  # a subscription has two
MAX_NAMES = 1000  # in one list; each costs a decision or two
TOO_LARGE = f"the body is over {MAX_BODY_BYTES} bytes or {MAX_VALUES} values"

# A shape is a plain value, a list of one shape, or an object with a shape for each known key.
Shape = str | list["Shape"] | dict[str, "Shape"]
_PLAIN = "a string, a number or a boolean"
_ATTRIBUTES = "an object of strings"


def _object(plain_keys: str, **others: Shape) -> Shape:
    return {**dict.fromkeys(plain_keys.split(), _PLAIN), **others}


_SUBSCRIPTION = _object(
    "topic classFilterMode subString subVersion expressionType", tagsSet=[_PLAIN], codeSet=[_PLAIN]
)
_CONSUMER = _object(
    "groupName consumeType messageModel consumeFromWhere unitMode",
    subscriptionDataSet=[_SUBSCRIPTION],
)
HEARTBEAT = _object(
    "clientID heartbeatFingerprint withoutSub",
    producerDataSet=[_object("groupName")],
    consumerDataSet=[_CONSUMER],
)
LOCKS = _object(
    "consumerGroup clientId onlyThisBroker", mqSet=[_object("topic brokerName queueId")]
)
CLIENT_CHECK = _object("clientId group namespace", subscriptionData=_SUBSCRIPTION)
ACKNOWLEDGEMENTS = _object("brokerName", acks=[_object("c t r so q rq pt it b")])
ASSIGNMENT = _object("topic consumerGroup clientId strategyName messageModel")
REQUEST_MODE = _object("topic consumerGroup mode popShareQueueNum")
_TOPIC = _object(
    "topicName readQueueNums writeQueueNums perm topicFilterType topicSysFlag order",
    attributes=_ATTRIBUTES,
)
TOPICS = _object("", topicConfigList=[_TOPIC])
GROUP = _object(
    "groupName consumeEnable consumeFromMinEnable consumeBroadcastEnable consumeMessageOrderly"
    " retryQueueNums retryMaxTimes brokerId whichBrokerWhenConsumeSlowly groupSysFlag"
    " notifyConsumerIdsChangedEnable consumeTimeoutMinute",
    groupRetryPolicy=_object(
        "type",
        exponentialRetryPolicy=_object("initial max multiplier"),
        customizedRetryPolicy=_object("", next=[_PLAIN]),
    ),
    subscriptionDataSet=[_object("topic expressionType expression version")],
    attributes=_ATTRIBUTES,
)
GROUPS = _object("", groupConfigList=[GROUP])
TOPIC_NAMES = _object("", topicList=[_PLAIN])
GROUP_NAMES = _object("cleanOffset", groupNameList=[_PLAIN])


def reshape(request: Command, shape: Shape) -> dict[str, Any]:
    """Cut the body down to `shape`, and return it as data. Raises `ValueError`."""
    body = request.body
    if len(body) > MAX_BODY_BYTES or body.count(b",") > MAX_VALUES:
        raise ValueError(TOO_LARGE)
    if body.count(b"{") > MAX_ENTRIES or body.count(b"[") > _MAX_LISTS:
        raise ValueError(f"the body has over {MAX_ENTRIES} entries or {_MAX_LISTS} lists")
    try:
        document = from_json(body, allow_inf_nan=False)
    except ValueError:
        raise ValueError("the body is not JSON") from None
    copy: dict[str, Any] = _copy(document, shape)
    request.body = to_json(copy)
    return copy


def distinct(listed: Iterable[T]) -> list[T]:
    """The different names in a list. Raises `ValueError` if they are too many to decide at once."""
    if len(different := dict.fromkeys(listed)) > MAX_NAMES:
        raise ValueError(f"the body lists over {MAX_NAMES} names")
    return list(different)


def _copy(value: Any, shape: Shape) -> Any:
    if isinstance(shape, dict) and isinstance(value, dict):
        known = (key for key in value if key in shape and value[key] is not None)
        return {key: _copy(value[key], shape[key]) for key in known}
    if isinstance(shape, list) and isinstance(value, list):
        return [_copy(each, shape[0]) for each in value]
    if shape is _PLAIN and isinstance(value, str | int):
        return value
    if shape is _ATTRIBUTES and isinstance(value, dict):
        return {key: _copy(value[key], _PLAIN) for key in value if key[:1] not in ("$", "@")}
    raise ValueError("the body has a value of the wrong type")


_STRING_OR_BARE_KEY = re.compile(rb'("(?>(?:[^"\\]+|\\.)*)"?)|(?<=[{,])(-?\d+)(?=:)')


def read_reply(body: bytes) -> dict[str, Any]:
    """A server's JSON, in which numbers may stand as keys without quotes. Raises `ValueError`."""
    try:
        document = from_json(body)
    except ValueError:
        document = from_json(_STRING_OR_BARE_KEY.sub(lambda m: m[1] or b'"%s"' % m[2], body))
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    return document
