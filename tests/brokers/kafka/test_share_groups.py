"""Share groups on a real broker."""

import itertools

import pytest
from confluent_kafka import ShareConsumer

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.librdkafka import settings
from tests.brokers.kafka.share_requests import (
    DEAD_LETTERS,
    REJECT,
    SESSION_NOT_FOUND,
    Member,
    configure,
    create_group,
    entries,
    in_session,
    joining,
    share_fetching,
)
from tests.brokers.kafka.test_clients import CLIENTS, outcomes
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.java import JAVA, compiled
from tests.support.launchers.kafka import PLAIN_MODULE, classpath
from tests.support.processes import HOST, eventually

LOCK_SECONDS = 60  # the longest that the broker allows
UNKNOWN_MEMBER = 25
_numbers = itertools.count()


@pytest.fixture
def queue(direct):
    """A group, and two topics of one record each: the three names, and the topics' ids."""
    names = [f"ok-queue-{next(_numbers)}" for _ in range(3)]
    group, *topics = names
    direct.create(*topics)
    assert configure(direct, group, {"share.record.lock.duration.ms": 1000 * LOCK_SECONDS}) == 0
    for topic in topics:
        assert direct.produce(topic, b"first") == 0
    return names, create_group(direct, group, *topics)


@pytest.fixture(scope="module")
def changing_gate(broker, tmp_path_factory):
    with gate(tmp_path_factory.mktemp("share"), listener(broker), USERS, RULES) as running:
        yield running


def denying(**name):
    return [*RULES, {"users": "alice", "deny": "read", **name}]


def test_java_and_its_tool(shared_gate, direct, tmp_path):
    name = "ok-java-shared"
    for each in (name, "no-java-shared"):
        direct.create(each)
        create_group(direct, each, each)
        for value in (b"a", b"b", b"c" * 900_000):  # the last takes several reads
            assert direct.produce(each, value) == 0
    login = tmp_path / "alice.properties"
    login.write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f'sasl.jaas.config={PLAIN_MODULE} required username=alice password="alice-pw";\n'
    )
    program = compiled(classpath(), CLIENTS / "Sharing.java")
    seen = outcomes([*JAVA, "-cp", program, "Sharing", f"{HOST}:{shared_gate.port}", login])
    listed = seen.pop("list").split()
    assert name in listed
    assert "no-java-shared" not in listed
    assert seen.pop("reset").endswith(f"{name} {name} 0 3")
    assert f"{name} {name} 0 1 " in seen.pop("offsets")
    assert seen.pop("delete offsets").endswith(f"{name} Successful")
    assert seen.pop("delete").endswith("was successful.")
    assert seen == {
        "read": "[a1/1, b1/1, b1/2, c900000/1]",
        "members": f"22 [{name}-0]",
        "denied topic": "TopicAuthorizationException",
        "denied group": "GroupAuthorizationException",
        "alter": "null",
    }
    for change in ("alter", "purge", "delete"):
        shared_gate.wait_for("changed", kind="consumer_group", resource=name, change=change)


def test_librdkafka(shared_gate, direct, queue):
    (group, topic, _), _ = queue
    large = b"x" * 900_000
    assert direct.produce(topic, large) == 0
    seen = []
    with ShareConsumer({**settings(shared_gate.port, "alice"), "group.id": group}) as reader:
        reader.subscribe([topic])
        eventually(lambda: seen.extend(each.value() for each in reader.poll(0.1)) or seen[1:], 60)
        assert not any(reader.commit_sync(60).values())
    assert seen == [b"first", large]


def test_revoking_a_topic_releases_its_records_and_no_others(changing_gate, direct, queue):
    (group, topic, _), (revoked, kept) = queue
    with Wire(changing_gate.port, "alice") as wire:
        alice, other = Member(wire, group), Member(direct, group, "other")
        alice.acquire(revoked, kept)
        changing_gate.change(rules=denying(topic=topic))
        assert other.acquire(revoked, seconds=LOCK_SECONDS / 3) == {revoked: [b"first"]}
        assert alice.acknowledge(kept, 0) == 0
        assert alice.acknowledge(revoked, 0) == 29
        assert direct.produce(topic, b"second") == 0
        refusal = alice.fetch()[revoked]
        assert (refusal.error_code, refusal.records) == (29, b"")
        changing_gate.change(rules=RULES)
        # It is still in her session, so she need not name it again.
        assert eventually(lambda: (again := alice.fetch().get(revoked)) and again.acquired_records)


@pytest.mark.parametrize("state", ["idle", "waiting", "forgotten"])
@pytest.mark.parametrize("kind", ["topic", "consumer_group"])
def test_a_revocation_releases_records(changing_gate, direct, queue, kind, state):
    (group, topic, _), (topic_id, _) = queue
    with Wire(changing_gate.port, "alice") as wire:
        alice = Member(wire, group)
        alice.acquire(topic_id)
        if state == "forgotten":
            alice.fetch(forgotten=[topic_id])
        for _ in range(200 if state == "waiting" else 0):
            alice.send_fetch(max_wait_ms=1000 * LOCK_SECONDS)
        changing_gate.change(rules=denying(**{kind: topic if kind == "topic" else group}))
        other = Member(direct, group, "other")
        assert other.acquire(topic_id, seconds=LOCK_SECONDS / 3) == {topic_id: [b"first"]}
        assert other.acknowledge(topic_id, 0) == 0


def test_nobody_else_can_use_a_session_or_its_records(shared_gate, queue):
    (group, _, _), (topic_id, _) = queue
    with Wire(shared_gate.port, "alice") as wire, Wire(shared_gate.port, "reader") as forged:
        alice = Member(wire, group)
        alice.acquire(topic_id)
        for epoch in (alice.epoch, -1):
            answer = forged.ask("ShareFetch", 2, **share_fetching(group, epoch))
            assert answer.error_code == SESSION_NOT_FOUND
            fields = in_session(group, epoch, entries([topic_id], 0, REJECT))
            assert forged.ask("ShareAcknowledge", 2, **fields).error_code == SESSION_NOT_FOUND
        namesake = Member(forged, group)
        namesake.fetch([topic_id])
        assert namesake.acknowledge(topic_id, 0, REJECT) == 121  # the record is not this member's
        assert forged.ask("ShareAcknowledge", 2, **in_session(group, -1)).error_code == 0
        assert alice.acknowledge(topic_id, 0) == 0


def test_another_user_cannot_speak_for_a_member(shared_gate, direct, queue):
    (group, topic, _), _ = queue

    def members(wire):
        return wire.ask("ShareGroupDescribe", 1, group_ids=[group]).groups[0].members

    with Wire(shared_gate.port, "alice") as alice, Wire(shared_gate.port, "reader") as forged:
        joined = alice.ask("ShareGroupHeartbeat", 1, **joining(group, topic))
        assert (joined.error_code, joined.member_id) == (0, "member")
        assert [each.member_id for each in members(alice)] == ["member"]
        for member in ("member", members(direct)[0].member_id):
            for epoch in (joined.member_epoch, -1):
                fields = joining(group, member=member, epoch=epoch)
                assert forged.ask("ShareGroupHeartbeat", 1, **fields).error_code == UNKNOWN_MEMBER
    with Wire(shared_gate.port, "alice") as alice:
        assert alice.ask("ShareGroupHeartbeat", 1, **joining(group, epoch=-1)).error_code == 0
        assert members(alice) == []


def test_a_rejected_record_goes_only_where_the_rules_allow(changing_gate, direct, queue):
    (group, _, _), (topic_id, _) = queue
    allowed, denied, missing = (f"dlq.{each}-{group}" for each in ("ok", "no", "ok-missing"))
    direct.create(allowed, denied, settings={"errors.deadletterqueue.group.enable": "true"})
    changing_gate.change(rules=[*RULES, {"users": "alice", "allow": "write", "topic": "dlq.ok-*"}])
    with Wire(changing_gate.port, "alice") as wire:
        for name, code in ((allowed, 0), (denied, 29), (missing, 29)):
            assert configure(wire, group, {DEAD_LETTERS: name}) == code
        alice = Member(wire, group)
        alice.acquire(topic_id)
        assert alice.acknowledge(topic_id, 0, REJECT) == 0
    eventually(lambda: direct.read(allowed), 60)
    assert direct.read(denied) == []
    assert direct.metadata(missing).topics[0].error_code == 3
