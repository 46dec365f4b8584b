"""Streams groups, whose internal topics the broker creates with mqgate's account."""

from pathlib import Path

import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.group_requests import Member, joining_streams, topology
from tests.brokers.kafka.harness import FilteredConnection, answer_to, header_of, kafka_harness
from tests.brokers.kafka.wire import GROUP, TOPIC, Wire, frame
from tests.support.gate import gate
from tests.support.java import JAVA, compiled, jars
from tests.support.launchers.kafka import CURRENT, LOGGER
from tests.support.processes import HOST, eventually, running

API = "StreamsGroupHeartbeat"
WAIT = 14


def exists(direct, name):
    """Once the controller has dealt with all that the broker has asked of it so far."""
    direct.create(f"after-{name}")
    return direct.metadata(name).topics[0].error_code == 0


def test_kafka_streams_waits_for_the_right_to_create_and_then_runs(broker, direct, tmp_path):
    library = jars(f"org.apache.kafka:kafka-streams:{CURRENT}", LOGGER)
    program = compiled(library, Path(__file__).with_name("clients") / "Counting.java")
    direct.create("ok-words", "ok-counts")
    assert direct.produce("ok-words", b"word") == 0
    internal = {"ok-counting-words-repartition", "ok-counting-counts-changelog"}
    rules = [*RULES, {"users": "alice", "deny": "create", "topic": "*-changelog"}]
    log = tmp_path / "streams.log"
    with gate(tmp_path / "gate", listener(broker), USERS, rules) as guard:
        argv = [*JAVA, "-Xmx192m", "-cp", program, "Counting", f"{HOST}:{guard.port}", tmp_path]
        with running(argv, log, lambda: True, kill_after=0) as application:
            told = "Unauthorized to CREATE on topics ok-counting-counts-changelog"
            eventually(lambda: told in log.read_text())
            assert not any(exists(direct, name) for name in internal)
            guard.change(rules=RULES)
            assert application.wait(180) == 0, log.read_text()[-4000:]
        assert {it["resource"] for it in guard.events("changed", change="create")} == internal
        assert {it["action"] for it in guard.events("denied")} == {"create"}
    printed = set(log.read_text().splitlines())
    assert {"members=1", "subtopologies=2", "listed=true", "deleted=true"} <= printed
    assert b"word 1" in direct.read("ok-counts")


def test_an_internal_topic_is_logged_with_the_names_of_its_settings(shared_gate, direct, topics):
    source, name = topics[0], f"{topics[0]}-changelog"
    with Wire(shared_gate.port, "alice") as wire:
        Member(API, wire, joining_streams(source, topology(source, changelog=name)))
    event = shared_gate.wait_for("changed", resource=name)
    assert (event["user"], event["change"]) == ("alice", "create")
    assert event["settings"] == ["retention.ms"]
    assert "424242" not in str(event)
    eventually(lambda: exists(direct, name))


@pytest.mark.parametrize("kind", ["changelog", "repartition"])
def test_a_user_who_may_not_create_joins_once_the_topic_is_there(shared_gate, direct, topics, kind):
    source, name = topics[0], f"{topics[0]}-internal"
    join = joining_streams(source, topology(source, **{kind: name}))
    with Wire(shared_gate.port, "reader") as wire:
        assert wire.ask(API, 1, **join).error_code == WAIT
        assert direct.ask("StreamsGroupDescribe", 1, group_ids=[source]).groups[0].error_code == 69
        direct.create(name)
        member = Member(API, wire, join)
        assert member.joined.error_code == member.beat().error_code == 0
        direct.ask("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000)
        eventually(lambda: not exists(direct, name))
        assert member.beat().error_code == WAIT
    with Wire(shared_gate.port, "reader") as member.wire:
        assert member.beat().error_code == WAIT
        assert member.beat(member_epoch=-1).error_code == 0
    assert not exists(direct, name)
    assert not shared_gate.events("changed", resource=name)


def test_an_older_topology_does_not_stand_in_for_the_groups_own(shared_gate, direct):
    stored = topology("ok-late", changelog="no-late-changelog", epoch=2)
    with Wire(shared_gate.port, "admin") as wire:
        assert wire.ask(API, 1, **joining_streams("ok-late", stored)).error_code == 0
    assert not shared_gate.events("changed", resource="no-late-changelog")  # it has no source yet
    direct.create("ok-late")
    with Wire(shared_gate.port, "alice") as wire:
        answer = wire.ask(API, 1, **joining_streams("ok-late", topology("ok-late"), member_id="a"))
    assert answer.error_code == WAIT
    assert "no-late" not in answer.error_message
    assert not exists(direct, "no-late-changelog")


def test_with_its_own_login_a_client_has_the_brokers_acls_too(broker, direct, topics, tmp_path):
    source, name = topics[0], f"{topics[0]}-changelog"
    direct.add_acls([("reader", "allow", "read", kind, f"{source}*") for kind in (TOPIC, GROUP)])
    direct.create(f"{source}-acls-are-there")
    relayed = {"address": broker.nodes[0].sasl_address, "login": "client"}
    rules = [{**RULES[0], "users": "reader"}]
    with (
        gate(tmp_path, listener(broker, upstream=relayed), USERS, rules) as guard,
        Wire(guard.port, "reader") as wire,
    ):
        member = Member(API, wire, joining_streams(source, topology(source, changelog=name)))
        assert any("Unauthorized to CREATE" in it.detail for it in member.beat().status)
    assert not exists(direct, name)


def test_nobody_gives_source_topics_by_a_pattern():
    harness = kafka_harness([], users={"alice": {"password": "alice-pw", "super": True}})
    join = joining_streams("ok", topology("ok", source_topic_regex=[".*"]))
    sent, back = FilteredConnection(harness).exchange(frame(API, 1, **join))
    assert (sent, back.error_code) == (None, 42)


@pytest.mark.parametrize("code", [16, 29, -1])
def test_no_heartbeat_is_forwarded_while_the_topology_is_not_known(code):
    connection = FilteredConnection(kafka_harness())
    request = frame(API, 1, group_id="ok", member_id="m", member_epoch=1)
    asked = connection.client(request)
    assert header_of(asked).api == "StreamsGroupDescribe"
    back = connection.broker(answer_to(asked, groups=[{"error_code": code}]))
    assert header_of(request).read_response(back).error_code == code
    assert not connection.forwarded()
