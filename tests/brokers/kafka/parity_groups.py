"""Parity cases for offsets by topic id, patterns and streams groups."""

from tests.brokers.kafka.group_requests import joining, joining_streams, topology
from tests.brokers.kafka.parity_cases import (
    FIRST,
    GROUP_SETS,
    GROUPS,
    OPERATIONS,
    TOPIC_SETS,
    UNKNOWN_ID,
    by_group,
    each,
    only,
)

STRANGER = {"member_id": "stranger", "member_epoch": 5}
STREAMS = {
    "ok-streams": topology("ok-t", changelog="ok-full"),
    "ok-streams-source": topology("no-t"),
    "ok-streams-changelog": topology("ok-t", changelog="ok-secret"),
    "ok-streams-repartition": topology("ok-t", repartition="no-t"),
}


def prepare(direct, is_current):
    for group, shape in STREAMS.items() if is_current else ():
        fields = {**joining_streams(group, shape), "user_endpoint": {"host": "app", "port": 80}}
        assert direct.ask("StreamsGroupHeartbeat", 1, **fields).error_code == 0


def id_lists(names, **fields):
    ids = [[names.ids.get(name, UNKNOWN_ID) for name in topics[:5]] for topics in TOPIC_SETS]
    return [each(topics, "topic_id", **fields) for topics in ids]


def commits(first_version, **more):
    partitions = [{**FIRST, "committed_offset": 1}]
    return lambda version, names: [
        {"group_id": group, "topics": topics, **more}
        for group in ("ok-g", "no-g")
        for topics in id_lists(names, partitions=partitions)
        if version >= first_version
    ]


def txn_offset_commit(version, names):
    return [
        case
        for name in ("ok-unknown", "no-x")
        for case in commits(6, transactional_id=name, producer_id=999_999)(version, names)
    ]


def offset_fetch(version, names):
    return [
        {"groups": each(groups, "group_id", topics=topics)}
        for groups in GROUP_SETS
        for topics in id_lists(names, partition_indexes=[0])
        if version >= 10
    ]


def consumer_group_heartbeat(version, _):
    strangers = [
        {"group_id": group, "subscribed_topic_names": names, "subscribed_topic_regex": pattern}
        for group in ("ok-new", "ok-mixed", "ok-g", "ok-missing", "no-g")
        for names in (None, ["ok-t"], ["no-t"])
        for pattern in (None, "", ".*")
    ]
    invalid = [joining(group, "(") for group in ("ok-invalid", "no-g")] * (version >= 1)
    return [*({**case, **STRANGER} for case in strangers), *invalid]


def streams_group_heartbeat(_, names):
    # Unlike Kafka, mqgate refuses a user who can see an internal topic but not write to it.
    with_changelog = ("ok-streams", "ok-streams-changelog") if names.user == "reader" else ()
    shapes = [
        *(shape for group, shape in STREAMS.items() if group not in with_changelog),
        *(topology(name) for name in ("seen", "__consumer_offsets", "no such name", "..", "")),
        topology("ok-t", source_topic_regex=[".*"]),
        topology("no-t", source_topic_regex=[".*"]),
        topology("ok-t", repartition_sink_topics=["no-t"]),
    ]
    # A join with no timeout is refused after the ACLs.
    joins = [
        {**joining_streams(group, shape), "rebalance_timeout_ms": -1}
        for group in ("ok-missing", "no-g")
        for shape in shapes
    ]
    return joins + [
        {"group_id": group, **STRANGER, "member_epoch": epoch}
        for group in (*STREAMS, *GROUPS, "ok-missing", "")
        for epoch in (5, -1)
    ]


CASES = {
    "OffsetCommit": commits(10),
    "OffsetFetch": offset_fetch,
    "TxnOffsetCommit": txn_offset_commit,
    "ConsumerGroupHeartbeat": consumer_group_heartbeat,
    "StreamsGroupHeartbeat": streams_group_heartbeat,
    "StreamsGroupDescribe": only(
        *(
            {"group_ids": groups, "include_topology_description": True, **OPERATIONS}
            for groups in (*GROUP_SETS, list(STREAMS))
        )
    ),
    "StreamsGroupTopologyDescriptionUpdate": by_group(member_id="stranger"),
}
