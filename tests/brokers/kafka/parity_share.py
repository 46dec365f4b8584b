"""Share groups. The cases of a session follow each other on one connection.

None has an unknown topic id, on which Kafka's authorizer fails with an unknown server error.
"""

from tests.brokers.kafka.parity_cases import OPERATIONS, TOPIC_SETS, each, only
from tests.brokers.kafka.share_requests import (
    create_group,
    entries,
    in_session,
    joining,
    share_fetching,
)
from tests.support.processes import eventually

GROUPS = ("ok-shared", "no-shared", "seen-shared")
GROUP_SETS = (GROUPS[:1], GROUPS[1:2], [*GROUPS, "ok-missing", "ok-g"])
LIVE = {"ok-sharing": ["ok-t"], "ok-sharing-mixed": ["ok-t", "no-t"]}
TOPICS = ("ok-t", "no-t", "ok-secret", "seen")


def prepare(direct, is_current):
    if not is_current:
        return
    for group in (*GROUPS, *LIVE):
        create_group(direct, group, *TOPICS)
    for group, topics in LIVE.items():

        def is_assigned(group=group, topics=topics):
            answer = direct.ask("ShareGroupHeartbeat", 1, **joining(group, *topics))
            return answer.assignment and len(answer.assignment.topic_partitions) == len(topics)

        eventually(is_assigned, 60)


def normalize(api, answer):
    # Kafka tells the id of a topic that it denies, which mqgate has no reason to look up.
    for topic in answer.responses if api == "AlterShareGroupOffsets" else ():
        if topic.partitions[0].error_code == 29:
            topic.topic_id = None


def heartbeat(*_):
    # An unknown member is refused after the ACLs.
    return [
        joining(group, *topics, member=member, epoch=5)
        for group in GROUPS
        for topics in (*TOPIC_SETS, ())
        for member in ("stranger", "", "x" * 37)[: 1 if topics else None]
    ]


def share_fetch(version, names):
    allowed, *denied = ids = [names.ids[name] for name in TOPICS]
    # Nothing is acquired, so that both sides find the same.
    same = {"max_records": 0, "member": names.user}
    renewal = {**same, "is_renew_ack": True, "min_bytes": 0, "max_bytes": 0}
    return [
        case
        for group in (*GROUPS, None)
        for case in (
            share_fetching(group, 1, **same),
            share_fetching(group, -1, **same),
            share_fetching(group, 0, entries(ids, 0), **same),
            share_fetching(group, 0, entries(ids), **same),
            share_fetching(group, 1, **same),
            share_fetching(group, 7, **same),
            share_fetching(group, 2, **{**same, "member": "stranger"}),
            share_fetching(group, 2, **{**same, "member": ""}),
            share_fetching(group, 2, entries(ids[:2], 0), forgotten=denied[1:], **same),
            share_fetching(group, 3, entries(denied[:1], 0), forgotten=denied[:1], **same),
            share_fetching(group, 4, entries(ids, 0), **(renewal if version >= 2 else same)),
            share_fetching(group, 5, forgotten=[allowed], **same),
            share_fetching(group, -1, entries(ids, 0), **same),
        )
    ] + [share_fetching(GROUPS[0], 0, entries(ids), **same)]  # for ShareAcknowledge


def share_acknowledge(version, names):
    ids = [names.ids[name] for name in TOPICS]
    group, member = GROUPS[0], names.user
    first = 3 * version - 2  # the session that ShareFetch left goes on through both versions
    return [
        *(in_session(other, 1, entries(ids, 0), member) for other in (*GROUPS[1:], None)),
        *(in_session(group, epoch, entries(ids, 0), member) for epoch in (0, 99)),
        *(in_session(group, first, entries(ids, 0), other) for other in ("stranger", None)),
        in_session(group, first, entries(ids, 0), member),
        in_session(group, first + 1, entries(ids[1:2], 0), member),
        in_session(group, first + 2, entries(ids[:1], 0), member),
        *[in_session(group, -1, entries(ids, 0), member)] * 2 * (version == 2),
    ]


def describe_offsets(*_):
    lists = [each(topics, "topic_name", partitions=[0]) for topics in TOPIC_SETS] + [[], None]
    return [
        {"groups": each(groups, "group_id", topics=topics)}
        for groups in GROUP_SETS
        for topics in lists
    ]


def alter_offsets(*_):
    start = [{"partition_index": 0, "start_offset": 0}]
    return [
        {"group_id": group, "topics": each(topics, "topic_name", partitions=start)}
        for group in (*GROUPS, "ok-g")
        for topics in TOPIC_SETS
    ]


def delete_offsets(_, names):
    # Topics that the groups have never read, but for those that this user cannot delete.
    sets = (
        ["ok-full"],
        ["no-missing"],
        ["ok-full", "ok-missing", *["no-t"] * (not names.is_admin)],
    )
    return [
        {"group_id": group, "topics": each(topics, "topic_name")}
        for group in (*GROUPS, "ok-missing")
        for topics in sets
    ]


def find_coordinator(version, names):
    key = f"ok-shared:{'A' * 21}Q:0"
    return [{"key_type": 2, "key": key, "coordinator_keys": [key]}] * (version >= 6)


CASES = {
    "FindCoordinator": find_coordinator,
    "ListGroups": only({"types_filter": ["share"]}),
    "ShareGroupHeartbeat": heartbeat,
    "ShareGroupDescribe": only(
        *({"group_ids": list(groups), **OPERATIONS} for groups in (*GROUP_SETS, LIVE))
    ),
    "ShareFetch": share_fetch,
    "ShareAcknowledge": share_acknowledge,
    "DescribeShareGroupOffsets": describe_offsets,
    "AlterShareGroupOffsets": alter_offsets,
    "DeleteShareGroupOffsets": delete_offsets,
}
