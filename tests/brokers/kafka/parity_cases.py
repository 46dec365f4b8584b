"""For each API, requests that alice is allowed, denied and partly allowed.

Names that begin with `ok` are hers, except `ok-secret`. `seen` she may only describe. The requests
leave the broker as the next one expects it, so that both sides can be asked the same.
"""

import uuid

from tests.brokers.kafka.wire import batch, fetching, producing

TOPIC_SETS = (["ok-t"], ["no-t"], ["no-t", "ok-t", "ok-secret", "seen", "ok-missing", "no-missing"])
GROUP_SETS = (["ok-g"], ["no-g"], ["no-g", "ok-g", "seen", "ok-missing"])
GROUPS = ("ok-g", "no-g", "seen")
TRANSACTIONS = ("ok-x", "no-x", "seen")
UNKNOWN_ID = uuid.UUID(int=77)
FIRST = {"partition_index": 0}


def each(topics, key="name", /, **fields):
    return [{key: name, **fields} for name in topics]


def by_topic(array="topics", key="name", more=None, **fields):
    return lambda *_: [
        {array: each(topics, key, **fields), **(more or {})} for topics in TOPIC_SETS
    ]


def by_group(**fields):
    return lambda *_: [{"group_id": group, **fields} for group in GROUPS]


def only(*cases):
    return lambda *_: cases


def as_named(version, names, topics):
    """Produce and Fetch have ids from version 13. A missing topic's is made up."""
    return [names.ids.get(name, name) for name in topics] if version >= 13 else topics


def produce(version, names):
    records = batch(b"x", magic=2 if version >= 3 else version // 2)
    sets = [*TOPIC_SETS, *[[uuid.UUID(int=0), "ok-t"]] * (version >= 13)]
    return [producing(*as_named(version, names, topics), records=records) for topics in sets]


def fetch(version, names):
    # From the end of `ok-t` there is nothing; `ok-full` has records and never changes.
    sets = [[name.replace("ok-t", "ok-full") for name in topics] for topics in TOPIC_SETS]
    cases = [fetching(*as_named(version, names, topics)) for topics in sets]
    forged = [{"session_id": 77, "session_epoch": epoch} for epoch in (-1, 1)]
    follower = {"replica_id": 9, "replica_state": {"replica_id": 9}}
    return cases + [{**cases[2], **more} for more in (*forged, follower)]


def metadata(version, names):
    plain = {"include_topic_authorized_operations": True}
    cases = [
        {"topics": each(topics), "allow_auto_topic_creation": False, **plain}
        for topics in TOPIC_SETS[: 3 if version >= 4 else 2]
    ]
    cases.append({"topics": None if version else [], "include_cluster_authorized_operations": True})
    cases.append(
        {"topics": each(["no-missing", "seen-missing", "ok-t", "ok-t"][names.is_admin * 2 :])}
    )
    if version >= 12:
        ids = [names.ids["ok-t"], names.ids["no-t"], UNKNOWN_ID]
        cases.append({"topics": each(ids, "topic_id", name=None), **plain})
    return cases


def offset_commit(*_):
    partitions = [{**FIRST, "committed_offset": 1}]
    return [
        {"group_id": group, "topics": each(topics, partitions=partitions)}
        for group in ("ok-g", "no-g")
        for topics in TOPIC_SETS
    ]


def offset_fetch(version, _):
    lists = [each(topics, partition_indexes=[0]) for topics in TOPIC_SETS] + [None] * (version >= 2)
    if version < 8:
        return [{"group_id": group, "topics": topics} for group in GROUPS for topics in lists]
    return [
        {"groups": each(groups, "group_id", topics=topics)}
        for groups in GROUP_SETS
        for topics in lists
    ]


def find_coordinator(version, _):
    kinds = [(0, GROUPS), (1, TRANSACTIONS)][: 1 + (version > 0)]
    if version < 4:
        return [{"key_type": kind, "key": key} for kind, keys in kinds for key in keys]
    return [
        {"key_type": kind, "coordinator_keys": keys}
        for kind, names in kinds
        for keys in (names[:1], names[1:2], names)
    ]


def create_topics(version, names):
    shape = {"num_partitions": 1, "replication_factor": 1}
    sets = (["ok-t"], ["no-t"], ["ok-new", "no-new", "made-new"] if version else ["ok-t", "no-t"])
    return [{"topics": each(topics, **shape), "validate_only": True} for topics in sets]


def delete_topics(version, names):
    # Only the admin may delete those that exist, and she is asked about missing ones instead.
    kept = ["no-missing"] if names.is_admin else ["no-t", "seen", "ok-secret"]
    sets = (["ok-missing"], kept, ["ok-missing", *kept])
    if version < 6:
        return [{"topic_names": topics, "timeout_ms": 30_000} for topics in sets]
    ids = [UNKNOWN_ID] + ([] if names.is_admin else [names.ids["no-t"], names.ids["seen"]])
    cases = [each(topics) for topics in sets] + [each(ids, "topic_id")]
    return [{"topics": topics, "timeout_ms": 30_000} for topics in cases]


def init_producer_id(*_):
    # A timeout that is too long is refused after the ACLs, and changes no epoch.
    timeout = {"transaction_timeout_ms": 2**31 - 1}
    return [{"transactional_id": name, **timeout} for name in (None, *TRANSACTIONS)]


def add_partitions(*_):
    return [
        {
            "v3_and_below_transactional_id": name,
            "v3_and_below_producer_id": 999_999,
            "v3_and_below_topics": each([t for t in topics if "missing" not in t], partitions=[0]),
        }
        for name in TRANSACTIONS[:2]
        for topics in TOPIC_SETS
    ]


def txn_offset_commit(*_):
    stranger = {"producer_id": 999_999}
    return [
        {**case, **stranger, "transactional_id": name}
        for name in ("ok-unknown", "no-x")
        for case in offset_commit()
    ]


def resources(**fields):
    """Settings of topics and of the broker."""
    sets = [each(topics, "resource_name", resource_type=2, **fields) for topics in TOPIC_SETS]
    broker = {"resource_type": 4, "resource_name": "1", **fields}
    group = each(GROUPS, "resource_name", resource_type=32, **fields)
    return lambda version, names: [
        {
            "resources": resources,
            **({} if "configuration_keys" in fields else {"validate_only": True}),
        }
        for resources in [*sets, [broker], [broker, *sets[2]], *[group] * names.is_current]
    ]


def consumer_group_heartbeat(_, names):
    # An unknown member is refused after the ACLs.
    member = {"member_id": "stranger", "member_epoch": 5}
    return [
        {"group_id": group, "subscribed_topic_names": topics, **member}
        for group in ("ok-missing", "no-g")
        for topics in (*TOPIC_SETS, None)
    ]


def describe_topic_partitions(*_):
    cursor = {"topic_name": "ok-secret", "partition_index": 0}
    return [
        *({"topics": each(topics)} for topics in TOPIC_SETS),
        {"topics": []},
        {"topics": [], "cursor": cursor},
        {"topics": each(TOPIC_SETS[2]), "cursor": cursor},
    ]


OPERATIONS = {"include_authorized_operations": True}
CASES = {
    "Produce": produce,
    "Fetch": fetch,
    "ListOffsets": by_topic(partitions=[{**FIRST, "timestamp": -2}], more={"replica_id": -1}),
    "Metadata": metadata,
    "OffsetCommit": offset_commit,
    "OffsetFetch": offset_fetch,
    "FindCoordinator": find_coordinator,
    "JoinGroup": by_group(
        session_timeout_ms=1, protocol_type="consumer", protocols=[{"name": "range"}]
    ),
    "Heartbeat": by_group(member_id="stranger"),
    "LeaveGroup": by_group(member_id="stranger", members=[{"member_id": "stranger"}]),
    "SyncGroup": by_group(member_id="stranger", protocol_type="consumer", protocol_name="range"),
    "DescribeGroups": only(*({"groups": groups, **OPERATIONS} for groups in GROUP_SETS)),
    "ListGroups": only({}),
    "CreateTopics": create_topics,
    "DeleteTopics": delete_topics,
    "DeleteRecords": by_topic(partitions=[{**FIRST, "offset": 0}], more={"timeout_ms": 30_000}),
    "InitProducerId": init_producer_id,
    "OffsetForLeaderEpoch": by_topic(key="topic", partitions=[{"partition": 0, "leader_epoch": 9}]),
    "AddPartitionsToTxn": add_partitions,
    "AddOffsetsToTxn": only(
        *(
            {"transactional_id": name, "group_id": group, "producer_id": 999_999}
            for name in TRANSACTIONS
            for group in GROUPS
        )
    ),
    "EndTxn": only(*({"transactional_id": name, "producer_id": 999_999} for name in TRANSACTIONS)),
    "TxnOffsetCommit": txn_offset_commit,
    "DescribeConfigs": resources(configuration_keys=["retention.ms", "num.io.threads"]),
    "AlterConfigs": resources(configs=[]),
    "IncrementalAlterConfigs": resources(configs=[]),
    "AlterReplicaLogDirs": only(
        {"dirs": [{"path": "/none", "topics": each(["ok-t"], partitions=[0])}]}
    ),
    "DescribeLogDirs": only({"topics": each(["ok-full"], "topic", partitions=[0])}),
    "CreatePartitions": by_topic(
        count=2, assignments=None, more={"validate_only": True, "timeout_ms": 30_000}
    ),
    "DeleteGroups": only(
        *({"groups_names": names} for names in (["ok-gone"], ["no-gone"], ["no-gone", "ok-gone"]))
    ),
    "ElectLeaders": only(
        {"topic_partitions": each(["ok-t"], "topic", partitions=[0])}, {"topic_partitions": None}
    ),
    "AlterPartitionReassignments": by_topic(partitions=[FIRST]),
    "ListPartitionReassignments": only({}, {"topics": each(["ok-t"], partition_indexes=[0])}),
    "OffsetDelete": only(
        *(
            {"group_id": group, "topics": each(topics, partitions=[{"partition_index": 0}])}
            for group in ("ok-spare", "no-spare", "ok-gone")
            for topics in TOPIC_SETS
        )
    ),
    "DescribeQuorum": only(
        {"topics": each(["__cluster_metadata"], "topic_name", partitions=[FIRST])}
    ),
    "DescribeCluster": only({"include_cluster_authorized_operations": True}, {"endpoint_type": 2}),
    "DescribeProducers": by_topic(partition_indexes=[0]),
    "DescribeTransactions": only(
        *({"transactional_ids": names} for names in (["ok-x"], ["no-x"], TRANSACTIONS))
    ),
    "ListTransactions": only({}),
    "ConsumerGroupHeartbeat": consumer_group_heartbeat,
    "ConsumerGroupDescribe": only(
        *({"group_ids": groups, **OPERATIONS} for groups in (*GROUP_SETS, ["ok-new", "ok-mixed"]))
    ),
    "ListConfigResources": only({"resource_types": [2]}),
    "DescribeTopicPartitions": describe_topic_partitions,
}
