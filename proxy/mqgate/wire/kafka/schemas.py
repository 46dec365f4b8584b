"""The fields of each message: the codec library's descriptions, and two APIs that it lacks."""

import warnings
from typing import Any

from mqgate.wire.kafka.library import load_json

Spec = dict[str, Any]


def _field(name: str, kind: str, *fields: Spec, since: int = 0, default: str = "") -> Spec:
    """A kind that ends in `?` may be null, and is by default."""
    spec: Spec = {"name": name, "type": kind.rstrip("?"), "versions": f"{since}+"}
    if kind.endswith("?"):
        spec["nullableVersions"], default = "0+", "null"
    return {**spec, "default": default, **({"fields": fields} if fields else {})}


def _partitions(kind: str, *more: Spec) -> Spec:
    fields = (_field("TopicId", "uuid"), *more, _field("Partitions", "[]int32"))
    return _field("TopicPartitions", kind, *fields)


_OUTCOME = (_field("ErrorCode", "int16"), _field("ErrorMessage", "string?"))
_NAMED_PARTITIONS = _partitions("[]Partitions", _field("TopicName", "string"))
_MEMBER = (
    _field("MemberId", "string"),
    _field("InstanceId", "string?"),
    _field("RackId", "string?"),
    _field("MemberEpoch", "int32"),
    _field("ClientId", "string"),
    _field("ClientHost", "string"),
    _field("SubscribedTopicNames", "[]string"),
    _field("SubscribedTopicRegex", "string?"),
    _field("Assignment", "Assignment", _NAMED_PARTITIONS),
    _field("TargetAssignment", "Assignment", _NAMED_PARTITIONS),
    _field("MemberType", "int8", since=1),
)
_OWN = {
    "ConsumerGroupHeartbeatRequest": (
        _field("GroupId", "string"),
        _field("MemberId", "string"),
        _field("MemberEpoch", "int32"),
        _field("InstanceId", "string?"),
        _field("RackId", "string?"),
        _field("RebalanceTimeoutMs", "int32", default="-1"),
        _field("SubscribedTopicNames", "[]string?"),
        _field("SubscribedTopicRegex", "string?", since=1),
        _field("ServerAssignor", "string?"),
        _partitions("[]Partitions?"),
    ),
    "ConsumerGroupHeartbeatResponse": (
        _field("ThrottleTimeMs", "int32"),
        *_OUTCOME,
        _field("MemberId", "string?"),
        _field("MemberEpoch", "int32"),
        _field("HeartbeatIntervalMs", "int32"),
        _field("Assignment", "Assignment?", _partitions("[]Partitions")),
    ),
    "ConsumerGroupDescribeRequest": (
        _field("GroupIds", "[]string"),
        _field("IncludeAuthorizedOperations", "bool"),
    ),
    "ConsumerGroupDescribeResponse": (
        _field("ThrottleTimeMs", "int32"),
        _field(
            "Groups",
            "[]Group",
            *_OUTCOME,
            _field("GroupId", "string"),
            _field("GroupState", "string"),
            _field("GroupEpoch", "int32"),
            _field("AssignmentEpoch", "int32"),
            _field("AssignorName", "string"),
            _field("Members", "[]Member", *_MEMBER),
            _field("AuthorizedOperations", "int32", default=str(-(2**31))),
        ),
    ),
}
_OWN_KEYS = {"ConsumerGroupHeartbeat": 68, "ConsumerGroupDescribe": 69}


def describe(api: str, side: str) -> Spec:
    """`side` is "Request" or "Response"."""
    name = api + side
    spec: Spec
    if name in _OWN:
        spec = {"apiKey": _OWN_KEYS[api], "flexibleVersions": "0+", "fields": _OWN[name]}
    else:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            spec = load_json(name)
    # The descriptions still hold the fields of versions that only older brokers speak.
    return {
        "name": name,
        "type": name,
        "versions": "0+",
        **{key: spec[key] for key in ("apiKey", "flexibleVersions", "fields")},
    }
