"""rules/kafka-mirror-maker.yaml, in front of both clusters of a real MirrorMaker 2."""

import pytest

from mqgate.wire.kafka import acls
from tests.brokers.kafka.conftest import listener
from tests.brokers.kafka.parity_security import acl_filter
from tests.brokers.kafka.ready_rules import (
    TOPIC_DENIED,
    client_settings,
    commit,
    committed,
    connect_classpath,
    java_program,
    members,
    prefixed,
    properties,
    ready_rules,
    retention,
    set_retention,
)
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate

MIRROR_MAKER = "org.apache.kafka.connect.mirror.MirrorMaker"
ORDERS, COPY = "mirrored.orders", "primary.mirrored.orders"
SOURCE_USERS = members(mirror=["mirror-source"], ann=[], bob=[], cat=[], dan=[], eve=[])
# The target's listener passes each login on to the broker, whose ACLs let `mqgate` do everything.
TARGET_USERS = {"mqgate": {"groups": ["mirror-target", "mirror-offsets", "mirror-acls"]}}
SOURCE_RULES = [
    {"users": "ann", "allow": ["read", "write"], "topic": ORDERS},
    {"users": "bob", "allow": "read", "topic": ORDERS, "from": "10.1.2.3"},
    {"users": "cat", "allow": "read", "topic": ORDERS, "not_from": "10.0.0.0/8"},
    {"users": "dan", "allow": "read", "topic": ORDERS},
    {"users": "dan", "deny": "all", "topic": "*.orders"},
    {"users": "eve", "deny": "read", "topic": ORDERS},
]
# MirrorMaker drops the right to write. Kafka's ACLs cannot say what narrows cat's and dan's.
COPIED_ACLS = {
    f"allow User:ann read on literal topic {COPY} from *",
    f"allow User:bob read on literal topic {COPY} from 10.1.2.3",
    f"deny User:eve read on literal topic {COPY} from *",
}


@pytest.fixture
def target(old_broker):
    """The broker itself, as a super user. Other tests share it, so the copied ACLs are removed."""
    with Wire(old_broker.port) as wire:
        yield wire
        wire.ask("DeleteAcls", 3, filters=[acl_filter(user=name) for name in SOURCE_USERS])


def mirror_settings(source_gate, target_gate):
    settings = {
        "clusters": "primary, backup",
        "primary->backup.enabled": "true",
        "topics": "mirrored[.].*",
        "groups": "mirrored[.].*",
        "sync.group.offsets.enabled": "true",
        "offset.lag.max": 0,
        "replication.factor": 1,
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
        "plugin.discovery": "service_load",
    }
    for topic in ("checkpoints.topic", "heartbeats.topic", "offset-syncs.topic"):
        settings[f"{topic}.replication.factor"] = 1
    for store in ("config", "offset", "status"):
        settings[f"{store}.storage.replication.factor"] = 1
    cycles = ("refresh.topics", "refresh.groups", "emit.checkpoints", "sync.group.offsets")
    for cycle in (*cycles, "sync.topic.configs", "sync.topic.acls"):
        settings[f"{cycle}.interval.seconds"] = 1
    worker = {"plugin.discovery": "service_load", "offset.flush.interval.ms": 500}
    settings |= prefixed("primary", client_settings(source_gate, "mirror") | worker)
    return settings | prefixed("backup", client_settings(target_gate, "mqgate") | worker)


def acls_on(wire, topic):
    return {
        acls.describe(
            acls.Binding(
                *(resource.resource_type, resource.resource_name, resource.pattern_type),
                *(acl.principal, acl.host, acl.operation, acl.permission_type),
            )
        )
        for resource in wire.ask("DescribeAcls", 3, **acl_filter(user=None)).resources
        for acl in resource.acls
        if resource.resource_name == topic
    }


def holds(wire, topic):
    """Its records, or none if it is not there yet."""
    wanted = [{"name": topic, "partitions": [{"timestamp": -1}]}]
    end = wire.ask("ListOffsets", 5, replica_id=-1, topics=wanted).topics[0].partitions[0]
    return wire.read(topic) if end.offset > 0 else []


def test_mirror_maker_copies_records_offsets_settings_and_acls(
    broker, old_broker, direct, target, tmp_path
):
    library = connect_classpath()
    direct.create(ORDERS, settings={"retention.bytes": 1_000_000})
    assert direct.produce(ORDERS, b"one", b"two") == 0
    assert commit(direct, "mirrored.billing", ORDERS, 2) == 0
    source_rules = ready_rules("mirror-maker", more=SOURCE_RULES)
    own_logins = {
        "protocol": "kafka",
        "upstream": {"address": old_broker.nodes[0].sasl_address, "login": "client"},
    }
    with (
        gate(tmp_path / "primary", listener(broker), SOURCE_USERS, source_rules) as primary,
        gate(tmp_path / "backup", own_logins, TARGET_USERS, ready_rules("mirror-maker")) as backup,
    ):
        settings = properties(tmp_path / "mm2.properties", mirror_settings(primary, backup))
        with java_program(tmp_path, [primary, backup], library, MIRROR_MAKER, settings) as mirror:
            mirror.wait_for(lambda: holds(target, COPY) == [b"one", b"two"])
            assert retention(target, COPY) == 1_000_000

            assert set_retention(direct, ORDERS, 2_000_000) == 0
            wider = {"name": ORDERS, "count": 2, "assignments": None}
            added = direct.ask("CreatePartitions", 3, topics=[wider], timeout_ms=30_000)
            assert added.results[0].error_code == 0
            mirror.wait_for(lambda: retention(target, COPY) == 2_000_000)
            mirror.wait_for(lambda: len(target.metadata(COPY).topics[0].partitions) == 2)
            mirror.wait_for(lambda: holds(target, "primary.heartbeats"))
            mirror.wait_for(lambda: holds(target, "primary.checkpoints.internal"))
            mirror.wait_for(lambda: committed(target, "mirrored.billing", COPY) == 2)
            mirror.wait_for(lambda: acls_on(target, COPY) >= COPIED_ACLS)
        assert acls_on(target, COPY) == COPIED_ACLS
        assert not [line for line in mirror.logged("WARN") if "Could not sync ACL" in line]

        with Wire(primary.port, "mirror") as wire:
            assert wire.produce(ORDERS, b"forged") == TOPIC_DENIED
        target.create("local")
        with Wire(backup.port, "mqgate") as wire:
            assert wire.produce("local", b"forged") == TOPIC_DENIED
    assert not target.read("local")
    assert direct.read(ORDERS) == [b"one", b"two"]
