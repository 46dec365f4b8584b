"""Share groups. Version 0 of the first four APIs was a preview, which Kafka 4.1 dropped."""

from mqgate.wire.kafka.extra_schemas.notation import (
    AUTHORIZED_OPERATIONS,
    OUTCOME,
    THROTTLE_TIME,
    Json,
    api,
    field,
)

_GROUP_ID = field("GroupId", "string")
_TOPIC_ID, _TOPIC_NAME = field("TopicId", "uuid"), field("TopicName", "string")
_INDEX, _INDEXES = field("PartitionIndex", "int32"), field("Partitions", "[]int32")
_OFFSET_RANGE = (field("FirstOffset", "int64"), field("LastOffset", "int64"))


def _partitions(*fields: Json) -> Json:
    return field("Partitions", "[]Partition", _INDEX, *fields)


def _assignment(kind: str, *more: Json) -> Json:
    topics = field("TopicPartitions", "[]Topic", _TOPIC_ID, *more, _INDEXES)
    return field("Assignment", kind, topics)


_HEARTBEAT = api(
    "ShareGroupHeartbeat",
    76,
    "1",
    request=(
        _GROUP_ID,
        field("MemberId", "string"),
        field("MemberEpoch", "int32"),
        field("RackId", "string?"),
        field("SubscribedTopicNames", "[]string?"),
    ),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("MemberId", "string?"),
        field("MemberEpoch", "int32"),
        field("HeartbeatIntervalMs", "int32"),
        _assignment("Assignment?"),
    ),
)
_MEMBER = (
    field("MemberId", "string"),
    field("RackId", "string?"),
    field("MemberEpoch", "int32"),
    field("ClientId", "string"),
    field("ClientHost", "string"),
    field("SubscribedTopicNames", "[]string"),
    _assignment("Assignment", _TOPIC_NAME),
)
_DESCRIBE = api(
    "ShareGroupDescribe",
    77,
    "1",
    request=(field("GroupIds", "[]string"), field("IncludeAuthorizedOperations", "bool")),
    response=(
        THROTTLE_TIME,
        field(
            "Groups",
            "[]Group",
            *OUTCOME,
            _GROUP_ID,
            field("GroupState", "string"),
            field("GroupEpoch", "int32"),
            field("AssignmentEpoch", "int32"),
            field("AssignorName", "string"),
            field("Members", "[]Member", *_MEMBER),
            AUTHORIZED_OPERATIONS,
        ),
    ),
)

_SESSION = (
    field("GroupId", "string?"),
    field("MemberId", "string?"),
    field("ShareSessionEpoch", "int32"),
)
_IS_RENEWAL = field("IsRenewAck", "bool", since=2)
_BATCHES = field(
    "AcknowledgementBatches", "[]Batch", *_OFFSET_RANGE, field("AcknowledgeTypes", "[]int8")
)
_ACKNOWLEDGED = field("Topics", "[]Topic", _TOPIC_ID, _partitions(_BATCHES))
_LEADER = field(
    "CurrentLeader", "Leader", field("LeaderId", "int32"), field("LeaderEpoch", "int32")
)
_ENDPOINTS = field(
    "NodeEndpoints",
    "[]Endpoint",
    field("NodeId", "int32"),
    field("Host", "string"),
    field("Port", "int32"),
    field("Rack", "string?"),
)
_FETCHED = _partitions(
    *OUTCOME,
    field("AcknowledgeErrorCode", "int16"),
    field("AcknowledgeErrorMessage", "string?"),
    _LEADER,
    field("Records", "records"),
    field("AcquiredRecords", "[]Acquired", *_OFFSET_RANGE, field("DeliveryCount", "int16")),
)
_FETCH = api(
    "ShareFetch",
    78,
    "1-2",
    request=(
        *_SESSION,
        field("MaxWaitMs", "int32"),
        field("MinBytes", "int32"),
        field("MaxBytes", "int32", default=str(2**31 - 1)),
        field("MaxRecords", "int32"),
        field("BatchSize", "int32"),
        field("ShareAcquireMode", "int8", since=2),
        _IS_RENEWAL,
        _ACKNOWLEDGED,
        field("ForgottenTopicsData", "[]Forgotten", _TOPIC_ID, _INDEXES),
    ),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("AcquisitionLockTimeoutMs", "int32"),
        field("Responses", "[]Topic", _TOPIC_ID, _FETCHED),
        _ENDPOINTS,
    ),
)
_ACKNOWLEDGE = api(
    "ShareAcknowledge",
    79,
    "1-2",
    request=(*_SESSION, _IS_RENEWAL, _ACKNOWLEDGED),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("AcquisitionLockTimeoutMs", "int32", since=2),
        field("Responses", "[]Topic", _TOPIC_ID, _partitions(*OUTCOME, _LEADER)),
        _ENDPOINTS,
    ),
)

_START_OFFSET = field("StartOffset", "int64")
_PROGRESS = _partitions(
    _START_OFFSET,
    field("LeaderEpoch", "int32"),
    field("Lag", "int64", since=1, default="-1"),
    *OUTCOME,
)
_DESCRIBE_OFFSETS = api(
    "DescribeShareGroupOffsets",
    90,
    "0-1",
    request=(
        field("Groups", "[]Group", _GROUP_ID, field("Topics", "[]Topic?", _TOPIC_NAME, _INDEXES)),
    ),
    response=(
        THROTTLE_TIME,
        field(
            "Groups",
            "[]Group",
            _GROUP_ID,
            field("Topics", "[]Topic", _TOPIC_NAME, _TOPIC_ID, _PROGRESS),
            *OUTCOME,
        ),
    ),
)
_ALTER_OFFSETS = api(
    "AlterShareGroupOffsets",
    91,
    "0",
    request=(_GROUP_ID, field("Topics", "[]Topic", _TOPIC_NAME, _partitions(_START_OFFSET))),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("Responses", "[]Topic", _TOPIC_NAME, _TOPIC_ID, _partitions(*OUTCOME)),
    ),
)
_DELETE_OFFSETS = api(
    "DeleteShareGroupOffsets",
    92,
    "0",
    request=(_GROUP_ID, field("Topics", "[]Topic", _TOPIC_NAME)),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("Responses", "[]Topic", _TOPIC_NAME, _TOPIC_ID, *OUTCOME),
    ),
)
SCHEMAS = (
    _HEARTBEAT
    | _DESCRIBE
    | _FETCH
    | _ACKNOWLEDGE
    | _DESCRIBE_OFFSETS
    | _ALTER_OFFSETS
    | _DELETE_OFFSETS
)
