"""Message schemas, in Kafka's JSON form, for the APIs that the kafka-python package lacks."""

from typing import Any

Json = dict[str, Any]


def _field(name: str, kind: str, *fields: Json, since: int = 0, default: str = "") -> Json:
    """A kind that ends in `?` may be null, and is by default."""
    json: Json = {"name": name, "type": kind.rstrip("?"), "versions": f"{since}+"}
    if kind.endswith("?"):
        json["nullableVersions"], default = "0+", "null"
    return {**json, "default": default, **({"fields": fields} if fields else {})}


def _partitions(kind: str, *more: Json) -> Json:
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
_FIELDS = {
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
_API_KEYS = {"ConsumerGroupHeartbeat": 68, "ConsumerGroupDescribe": 69}
EXTRA_SCHEMAS: dict[str, Json] = {
    api + side: {
        "apiKey": key,
        "validVersions": "0-1",
        "flexibleVersions": "0+",
        "fields": _FIELDS[api + side],
    }
    for api, key in _API_KEYS.items()
    for side in ("Request", "Response")
}
