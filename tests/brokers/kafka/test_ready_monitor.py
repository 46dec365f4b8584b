"""rules/kafka-monitor.yaml, under Kafka's own command-line tools."""

import re
from pathlib import Path

import pytest

from tests.brokers.kafka import group_requests, share_requests
from tests.brokers.kafka.conftest import listener
from tests.brokers.kafka.group_requests import Member, joining_streams, topology
from tests.brokers.kafka.parity_security import UNUSED_ACL, acl_filter
from tests.brokers.kafka.ready_rules import (
    CLUSTER_DENIED,
    GROUP_DENIED,
    TOPIC_DENIED,
    client_settings,
    commit,
    committed,
    denials,
    members,
    properties,
    ready_rules,
    retention,
    set_retention,
)
from tests.brokers.kafka.wire import Wire, fetching
from tests.support.gate import gate
from tests.support.java import JAVA, compiled, run_tool
from tests.support.launchers.kafka import classpath
from tests.support.processes import HOST, eventually

WATCHED = "watched"
GROUPS = "consumer.group.ConsumerGroupCommand"
LAG = rf"\s+{WATCHED}\s+0\s+1\s+3\s+2\s"  # after the group: partition, offset, end and lag
# Each tool and its arguments, with what it must print.
REPORTS = {
    "GroupsCommand --list": [
        rf"watched-{kind}\s+{kind.title()}" for kind in ("classic", "consumer", "share", "streams")
    ],
    f"{GROUPS} --describe --group watched-classic --group watched-consumer": [
        f"watched-classic{LAG}",
        f"watched-consumer{LAG}",
    ],
    "consumer.group.ShareGroupCommand --describe --group watched-share": [
        rf"watched-share\s+{WATCHED}\s+0\s+0\s+3\s"
    ],
    "streams.StreamsGroupCommand --describe --group watched-streams": [
        rf"watched-streams\s+{WATCHED}\s+0\s.*2"
    ],
    f"TopicCommand --describe --topic {WATCHED}": ["retention.bytes=1000000"],
    "ConfigCommand --describe --all --broker 1": ["num.io.threads=2"],
    "ConfigCommand --describe --all --group watched-share": ["share.auto.offset.reset="],
    f"LogDirsCommand --describe --topic-list {WATCHED}": [f'"{WATCHED}-0"'],
    "AclCommand --list": ["principal=User:mona, host=., operation=DESCRIBE_CONFIGS"],
    "TransactionsCommand list": ["watched-transaction"],
    "MetadataQuorumCommand describe --status": [r"LeaderId:\s+1"],
}


@pytest.fixture(scope="module")
def guard(tmp_path_factory, broker):
    """In front of a topic of three records, and a group of each kind that has some left to read."""
    with Wire(broker.port) as direct:
        direct.create(WATCHED, settings={"retention.bytes": 1_000_000})
        assert direct.produce(WATCHED, b"one", b"two", b"three") == 0
        share_requests.create_group(direct, "watched-share", WATCHED)
        assert commit(direct, "watched-classic", WATCHED, 1) == 0
        joins = {
            "ConsumerGroupHeartbeat": group_requests.joining("watched-consumer", None, [WATCHED]),
            "StreamsGroupHeartbeat": joining_streams("watched-streams", topology(WATCHED)),
        }
        for api, join in joins.items():
            assert commit(direct, join["group_id"], WATCHED, 1) == 0
            assert Member(api, direct, join).joined.error_code == 0
        starting = {"transactional_id": "watched-transaction", "transaction_timeout_ms": 60_000}
        eventually(lambda: direct.ask("InitProducerId", 4, **starting).error_code == 0)
    folder, users = tmp_path_factory.mktemp("gate"), members(mona=["monitors"])
    with gate(folder, listener(broker), users, ready_rules("monitor")) as running:
        yield running


def test_kafkas_tools_report_lag_settings_and_acls(guard, tmp_path):
    tools = compiled(classpath(), Path(__file__).with_name("clients") / "Tools.java")
    settings = properties(tmp_path / "client.properties", client_settings(guard, "mona"))
    where = ["--bootstrap-server", f"{HOST}:{guard.port}", "--command-config", str(settings)]
    commands = ["\n".join([tool, *where, *rest]) for tool, *rest in map(str.split, REPORTS)]
    before = denials(guard)
    printed = run_tool([*JAVA, "-Xmx192m", "-cp", tools, "Tools", *commands], timeout=300)
    reports = re.split(r"^== ", printed, flags=re.MULTILINE)[1:]
    for report, patterns in zip(reports, REPORTS.values(), strict=True):
        assert all(re.search(pattern, report) for pattern in patterns), report
    assert denials(guard) == before


def test_a_monitor_reads_no_record_and_changes_nothing(guard, direct):
    scratch = {"name": "scratch", "num_partitions": 1, "replication_factor": 1}
    topic_id = direct.ask("Metadata", 12, topics=[{"name": WATCHED}]).topics[0].topic_id
    sharing = share_requests.share_fetching("watched-share", 0, share_requests.entries([topic_id]))
    with Wire(guard.port, "mona") as wire:
        fetched = wire.ask("Fetch", 12, **fetching(WATCHED)).responses[0].partitions[0]
        assert not fetched.records
        assert {
            fetched.error_code,
            wire.produce(WATCHED, b"forged"),
            wire.ask("CreateTopics", 5, topics=[scratch], timeout_ms=30_000).topics[0].error_code,
            wire.ask("DeleteTopics", 5, topic_names=[WATCHED], timeout_ms=30_000)
            .responses[0]
            .error_code,
            set_retention(wire, WATCHED, 1),
        } == {TOPIC_DENIED}
        assert {
            wire.ask("ShareFetch", 2, **sharing).error_code,
            commit(wire, "watched-classic", WATCHED, 3),
            wire.ask("DeleteGroups", 2, groups_names=["watched-classic"]).results[0].error_code,
        } == {GROUP_DENIED}
        granting = wire.ask("CreateAcls", 3, creations=[UNUSED_ACL])
        assert granting.results[0].error_code == CLUSTER_DENIED

    assert not guard.events("changed")
    assert direct.read(WATCHED) == [b"one", b"two", b"three"]
    assert direct.metadata("scratch").topics[0].error_code == 3
    assert committed(direct, "watched-classic", WATCHED) == 1
    assert retention(direct, WATCHED) == 1_000_000
    assert not direct.ask("DescribeAcls", 3, **acl_filter(user="unused")).resources
