"""The consumer group protocol of Kafka 4."""

from mqgate.wire.kafka.extra_schemas.notation import (
    AUTHORIZED_OPERATIONS,
    OUTCOME,
    THROTTLE_TIME,
    Json,
    api,
    field,
)


def _partitions(kind: str, *more: Json) -> Json:
    fields = (field("TopicId", "uuid"), *more, field("Partitions", "[]int32"))
    return field("TopicPartitions", kind, *fields)


_NAMED_PARTITIONS = _partitions("[]Partitions", field("TopicName", "string"))
_MEMBER = (
    field("MemberId", "string"),
    field("InstanceId", "string?"),
    field("RackId", "string?"),
    field("MemberEpoch", "int32"),
    field("ClientId", "string"),
    field("ClientHost", "string"),
    field("SubscribedTopicNames", "[]string"),
    field("SubscribedTopicRegex", "string?"),
    field("Assignment", "Assignment", _NAMED_PARTITIONS),
    field("TargetAssignment", "Assignment", _NAMED_PARTITIONS),
    field("MemberType", "int8", since=1),
)
SCHEMAS = api(
    "ConsumerGroupHeartbeat",
    68,
    "0-1",
    request=(
        field("GroupId", "string"),
        field("MemberId", "string"),
        field("MemberEpoch", "int32"),
        field("InstanceId", "string?"),
        field("RackId", "string?"),
        field("RebalanceTimeoutMs", "int32", default="-1"),
        field("SubscribedTopicNames", "[]string?"),
        field("SubscribedTopicRegex", "string?", since=1),
        field("ServerAssignor", "string?"),
        _partitions("[]Partitions?"),
    ),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("MemberId", "string?"),
        field("MemberEpoch", "int32"),
        field("HeartbeatIntervalMs", "int32"),
        field("Assignment", "Assignment?", _partitions("[]Partitions")),
    ),
) | api(
    "ConsumerGroupDescribe",
    69,
    "0-1",
    request=(
        field("GroupIds", "[]string"),
        field("IncludeAuthorizedOperations", "bool"),
    ),
    response=(
        THROTTLE_TIME,
        field(
            "Groups",
            "[]Group",
            *OUTCOME,
            field("GroupId", "string"),
            field("GroupState", "string"),
            field("GroupEpoch", "int32"),
            field("AssignmentEpoch", "int32"),
            field("AssignorName", "string"),
            field("Members", "[]Member", *_MEMBER),
            AUTHORIZED_OPERATIONS,
        ),
    ),
)
