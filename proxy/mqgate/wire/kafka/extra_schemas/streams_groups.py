"""The streams group protocol of Kafka 4."""

from mqgate.wire.kafka.extra_schemas.notation import (
    AUTHORIZED_OPERATIONS,
    OUTCOME,
    THROTTLE_TIME,
    Json,
    api,
    field,
)

_SUBTOPOLOGY_ID = field("SubtopologyId", "string")
_PARTITIONS = field("Partitions", "[]int32")
_PAIR = (field("Name", "string"), field("Value", "string"))
_ENDPOINT = (field("Host", "string"), field("Port", "uint16"))
_TASK_OFFSET = (_SUBTOPOLOGY_ID, field("Partition", "int32"), field("Offset", "int64"))
_INTERNAL_TOPIC = (
    field("Name", "string"),
    field("Partitions", "int32"),
    field("ReplicationFactor", "int16"),
    field("Configs", "[]Config", *_PAIR),
)
_SOURCES = field("SourceTopics", "[]string")
_CHANGELOGS = field("StateChangelogTopics", "[]Topic", *_INTERNAL_TOPIC)
_REPARTITION_SINKS = field("RepartitionSinkTopics", "[]string")
_REPARTITION_SOURCES = field("RepartitionSourceTopics", "[]Topic", *_INTERNAL_TOPIC)


def _tasks(kind: str) -> list[Json]:
    roles = ("Active", "Standby", "Warmup")
    return [field(f"{role}Tasks", kind, _SUBTOPOLOGY_ID, _PARTITIONS) for role in roles]


_GIVEN_SUBTOPOLOGIES = field(
    "Subtopologies",
    "[]Subtopology",
    _SUBTOPOLOGY_ID,
    _SOURCES,
    field("SourceTopicRegex", "[]string"),
    _CHANGELOGS,
    _REPARTITION_SINKS,
    _REPARTITION_SOURCES,
    field(
        "CopartitionGroups",
        "[]Indexes",
        field("SourceTopics", "[]int16"),
        field("SourceTopicRegex", "[]int16"),
        field("RepartitionSourceTopics", "[]int16"),
    ),
)
_HEARTBEAT = api(
    "StreamsGroupHeartbeat",
    88,
    "0-1",
    request=(
        field("GroupId", "string"),
        field("MemberId", "string"),
        field("MemberEpoch", "int32"),
        field("EndpointInformationEpoch", "int32"),
        field("InstanceId", "string?"),
        field("RackId", "string?"),
        field("RebalanceTimeoutMs", "int32", default="-1"),
        field("Topology", "Topology?", field("Epoch", "int32"), _GIVEN_SUBTOPOLOGIES),
        *_tasks("[]Tasks?"),
        field("ProcessId", "string?"),
        field("UserEndpoint", "Endpoint?", *_ENDPOINT),
        field("ClientTags", "[]Tag?", *_PAIR),
        field("TaskOffsets", "[]Offset?", *_TASK_OFFSET),
        field("TaskEndOffsets", "[]Offset?", *_TASK_OFFSET),
        field("ShutdownApplication", "bool"),
    ),
    response=(
        THROTTLE_TIME,
        *OUTCOME,
        field("MemberId", "string"),
        field("MemberEpoch", "int32"),
        field("HeartbeatIntervalMs", "int32"),
        {**field("ShortRecoveryLag", "int32"), "versions": "0"},
        field("TaskOffsetIntervalMs", "int32"),
        field("AcceptableRecoveryLag", "int64", since=1, default="-1"),
        {
            **field("Status", "[]Status?", field("Code", "int8"), field("Detail", "string")),
            "default": "",  # empty, though it may be null
        },
        *_tasks("[]Tasks?"),
        field("TopologyDescriptionRequired", "bool", since=1),
        field("EndpointInformationEpoch", "int32"),
        field(
            "PartitionsByUserEndpoint",
            "[]Owner?",
            field("UserEndpoint", "Endpoint", *_ENDPOINT),
            field("ActivePartitions", "[]Partitions", field("Topic", "string"), _PARTITIONS),
            field("StandbyPartitions", "[]Partitions", field("Topic", "string"), _PARTITIONS),
        ),
    ),
)

# A topology as its application draws it. The broker stores it, and does not act on it.
_NODE = (
    field("Name", "string"),
    field("NodeType", "int8"),
    _SOURCES,
    field("SinkTopic", "string?"),
    field("Stores", "[]string"),
    field("Successors", "[]string"),
)
_DESCRIPTION = (
    field("Subtopologies", "[]Subtopology", _SUBTOPOLOGY_ID, field("Nodes", "[]Node", *_NODE)),
    field(
        "GlobalStores",
        "[]Store",
        field("Source", "Node", *_NODE),
        field("Processor", "Node", *_NODE),
    ),
)
_UPDATE_DESCRIPTION = api(
    "StreamsGroupTopologyDescriptionUpdate",
    93,
    "0",
    request=(
        field("GroupId", "string"),
        field("MemberId", "string"),
        field("TopologyEpoch", "int32"),
        field("TopologyDescription", "Description", *_DESCRIPTION),
    ),
    response=(THROTTLE_TIME, *OUTCOME),
)

_STORED_SUBTOPOLOGIES = field(
    "Subtopologies",
    "[]Subtopology?",
    _SUBTOPOLOGY_ID,
    _SOURCES,
    _REPARTITION_SINKS,
    _CHANGELOGS,
    _REPARTITION_SOURCES,
)
_MEMBER = (
    field("MemberId", "string"),
    field("MemberEpoch", "int32"),
    field("InstanceId", "string?"),
    field("RackId", "string?"),
    field("ClientId", "string"),
    field("ClientHost", "string"),
    field("TopologyEpoch", "int32"),
    field("ProcessId", "string"),
    field("UserEndpoint", "Endpoint?", *_ENDPOINT),
    field("ClientTags", "[]Tag", *_PAIR),
    field("TaskOffsets", "[]Offset", *_TASK_OFFSET),
    field("TaskEndOffsets", "[]Offset", *_TASK_OFFSET),
    field("Assignment", "Assignment", *_tasks("[]Tasks")),
    field("TargetAssignment", "Assignment", *_tasks("[]Tasks")),
    field("IsClassic", "bool"),
)
_DESCRIBE = api(
    "StreamsGroupDescribe",
    89,
    "0-1",
    request=(
        field("GroupIds", "[]string"),
        field("IncludeAuthorizedOperations", "bool"),
        field("IncludeTopologyDescription", "bool", since=1),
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
            field("Topology", "Topology?", field("Epoch", "int32"), _STORED_SUBTOPOLOGIES),
            field("Members", "[]Member", *_MEMBER),
            AUTHORIZED_OPERATIONS,
            field("TopologyDescription", "Description?", *_DESCRIPTION, since=1),
            field("TopologyDescriptionStatus", "int8", since=1),
            field("AssignorName", "string?", since=1),
        ),
    ),
)
SCHEMAS = {**_HEARTBEAT, **_UPDATE_DESCRIPTION, **_DESCRIBE}
