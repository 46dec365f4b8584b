"""Committing offsets in a transaction, and deleting groups, up to the versions of Kafka 4.4."""

from mqgate.wire.kafka.extra_schemas.notation import THROTTLE_TIME, Json, api, field


def _flexible_from(version: int, schemas: dict[str, Json]) -> dict[str, Json]:
    return {name: {**each, "flexibleVersions": f"{version}+"} for name, each in schemas.items()}


def _topics(*of_partition: Json) -> Json:
    return field(
        "Topics",
        "[]Topic",
        {**field("Name", "string"), "versions": "0-5"},
        field("TopicId", "uuid", since=6),
        field("Partitions", "[]Partition", field("PartitionIndex", "int32"), *of_partition),
    )


_COMMIT = api(
    "TxnOffsetCommit",
    28,
    "0-6",
    request=(
        field("TransactionalId", "string"),
        field("GroupId", "string"),
        field("ProducerId", "int64"),
        field("ProducerEpoch", "int16"),
        field("GenerationId", "int32", since=3, default="-1"),
        field("MemberId", "string", since=3),
        field("GroupInstanceId", "string?", since=3),
        _topics(
            field("CommittedOffset", "int64"),
            field("CommittedLeaderEpoch", "int32", since=2, default="-1"),
            field("CommittedMetadata", "string?"),
        ),
    ),
    response=(THROTTLE_TIME, _topics(field("ErrorCode", "int16"))),
)
_DELETE = api(
    "DeleteGroups",
    42,
    "0-3",
    request=(field("GroupsNames", "[]string"),),
    response=(
        THROTTLE_TIME,
        field(
            "Results",
            "[]Result",
            field("GroupId", "string"),
            field("ErrorCode", "int16"),
            field("ErrorMessage", "string?", since=3),
        ),
    ),
)
SCHEMAS = {**_flexible_from(3, _COMMIT), **_flexible_from(2, _DELETE)}
