"""Streams groups, whose internal topics the broker creates with mqgate's account."""

import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.group_requests import Member, joining_streams, topology
from tests.brokers.kafka.harness import FilteredConnection, answer_to, header_of, kafka_harness
from tests.brokers.kafka.wire import GROUP, TOPIC, Wire, frame
from tests.support.gate import gate
from tests.support.processes import eventually

API = "StreamsGroupHeartbeat"
WAIT = 14


def exists(direct, name):
    """Once the controller has dealt with all that the broker has asked of it so far."""
    direct.create(f"after-{name}")
    return direct.metadata(name).topics[0].error_code == 0


def test_an_internal_topic_is_logged_with_the_names_of_its_settings(shared_gate, direct, topics):
    source, name = topics[0], f"{topics[0]}-changelog"
    with Wire(shared_gate.port, "alice") as wire:
        Member(API, wire, joining_streams(source, topology(source, changelog=name)))
    event = shared_gate.wait_for("changed", resource=name)
    assert (event["user"], event["change"]) == ("alice", "create")
    assert event["settings"] == ["retention.ms"]
    assert "424242" not in str(event)
    eventually(lambda: exists(direct, name))


@pytest.fixture(scope="module")
def writers_gate(tmp_path_factory, broker):
    rules = [*RULES, {"users": "reader", "allow": "write", "topic": "ok-*-internal"}]
    with gate(tmp_path_factory.mktemp("gate"), listener(broker), USERS, rules) as running:
        yield running


@pytest.mark.parametrize("kind", ["changelog", "repartition"])
def test_a_user_who_may_not_create_joins_once_the_topic_is_there(
    writers_gate, direct, topics, kind
):
    source, name = topics[0], f"{topics[0]}-internal"
    join = joining_streams(source, topology(source, **{kind: name}))
    with Wire(writers_gate.port, "reader") as wire:
        assert wire.ask(API, 1, **join).error_code == WAIT
        assert direct.ask("StreamsGroupDescribe", 1, group_ids=[source]).groups[0].error_code == 69
        direct.create(name)
        member = Member(API, wire, join)
        assert member.joined.error_code == member.beat().error_code == 0
        direct.ask("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000)
        eventually(lambda: not exists(direct, name))
        assert member.beat().error_code == WAIT
    with Wire(writers_gate.port, "reader") as member.wire:
        assert member.beat().error_code == WAIT
        assert member.beat(member_epoch=-1).error_code == 0
    assert not exists(direct, name)
    assert not writers_gate.events("changed", resource=name)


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
