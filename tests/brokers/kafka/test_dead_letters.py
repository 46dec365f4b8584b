"""A share group's dead-letter topic, which the broker writes to with no check of its own."""

import uuid

import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.harness import FilteredConnection, answer_to, header_of, kafka_harness
from tests.brokers.kafka.share_requests import (
    COPIES,
    DEAD_LETTERS,
    REJECT,
    Member,
    configure,
    create_group,
    entries,
    in_session,
    joining,
    share_fetching,
)
from tests.brokers.kafka.wire import GROUP, Wire, frame
from tests.support.gate import gate
from tests.support.processes import eventually

WITH_DENIES = [
    *RULES,
    {"users": "alice", "deny": "create", "topic": "ok-not-made"},
    {"users": "alice", "allow": "all", "topic": "dlq.ok-*"},
    {"users": "*", "deny": "write", "topic": "dlq.closed"},
]


@pytest.fixture(scope="module")
def guard(broker, tmp_path_factory):
    relayed = {"address": broker.nodes[0].sasl_address, "login": "client"}
    listeners = [listener(broker), listener(broker, name="relayed", upstream=relayed)]
    with gate(tmp_path_factory.mktemp("gate"), listeners, USERS, WITH_DENIES) as running:
        yield running


def settings_of(direct, group):
    """Once the broker has heard of all changes so far."""
    direct.create(f"after-{uuid.uuid4()}")
    asked = {"resource_type": 32, "resource_name": group, "configuration_keys": None}
    [result] = direct.ask("DescribeConfigs", 4, resources=[asked]).results
    values = {each.name: each.value for each in result.configs}
    return values[DEAD_LETTERS], values[COPIES]


@pytest.mark.parametrize(("api", "version"), [("AlterConfigs", 2), ("IncrementalAlterConfigs", 1)])
def test_naming_the_topic_needs_the_right_to_write_to_it(guard, direct, topics, api, version):
    allowed, denied = topics

    def code(group, value, **more):
        configs = [{"name": DEAD_LETTERS, "value": value, **more}]
        resource = {"resource_type": 32, "resource_name": group, "configs": configs}
        return wire.ask(api, version, resources=[resource]).responses[0].error_code

    with Wire(guard.port, "alice") as wire:
        assert code(allowed, f" {allowed}\n") == 0
        assert code(denied, allowed) == code(denied, denied) == 30
        for name in denied, f"\0{denied}", "ok-not-made", "ok-not-made\t":
            assert code(allowed, name) == 29
        guard.wait_for("denied", action="write", resource=denied)
        assert settings_of(direct, allowed)[0].strip() == allowed
        assert code(allowed, "ok-made-later") == code(allowed, "") == 0
        if api == "IncrementalAlterConfigs":
            assert code(allowed, denied, config_operation=1) == 0  # which removes the setting


def test_nobody_has_records_copied_that_they_may_not_read(guard, direct, topics):
    group = topics[0]
    create_group(direct, group, *topics)
    with Wire(guard.port, "alice") as wire:
        assert configure(wire, group, {DEAD_LETTERS: "dlq.ok-mine", COPIES: True}) == 29
        assert configure(wire, group, {DEAD_LETTERS: "dlq.ok-mine"}) == 0
        assert configure(wire, group, {COPIES: " TRUE "}) == 29
        assert settings_of(direct, group) == ("dlq.ok-mine", "false")
        assert configure(direct, group, {DEAD_LETTERS: "dlq.theirs", COPIES: "true"}) == 0
        assert settings_of(direct, group) == ("dlq.theirs", "true")
        assert configure(wire, group, {DEAD_LETTERS: "dlq.ok-mine"}) == 29
        assert settings_of(direct, group) == ("dlq.theirs", "true")
        assert configure(wire, group, {COPIES: False}) == 0
    guard.wait_for("denied", action="read", resource=topics[1])


def test_copying_needs_the_right_to_write_to_the_topic_that_is_set(guard, direct, topics):
    group = topics[0]
    with Wire(guard.port, "alice") as wire:
        assert configure(wire, f"{group}-new", {DEAD_LETTERS: "dlq.ok-mine", COPIES: True}) == 0
        create_group(direct, group, topics[0])
        assert configure(direct, group, {DEAD_LETTERS: "dlq.theirs"}) == 0
        assert settings_of(direct, group) == ("dlq.theirs", "false")
        assert configure(wire, group, {COPIES: True}) == 29
        assert settings_of(direct, group) == ("dlq.theirs", "false")
        assert configure(wire, group, {DEAD_LETTERS: "dlq.ok-mine", COPIES: True}) == 0


def test_with_its_own_login_a_user_who_copies_must_read_every_topic(guard, direct, topics):
    group = topics[0]
    create_group(direct, group, *topics)  # the broker hides both from these users
    direct.add_acls([(user, "allow", "all", GROUP, group) for user in ("alice", "admin")])
    settings_of(direct, group)
    for user, code in ("alice", 29), ("admin", 0):
        assert settings_of(direct, group)[1] == "false"
        with Wire(guard.ports["relayed"], user) as wire:
            assert configure(wire, group, {COPIES: True}) == code


def test_a_deny_on_the_topic_holds_for_a_consumer(guard, direct, topics):
    group = topics[0]
    direct.create(
        "dlq.open", "dlq.closed", settings={"errors.deadletterqueue.group.enable": "true"}
    )
    [topic_id] = create_group(direct, group, group)
    assert configure(direct, group, {DEAD_LETTERS: "dlq.open", COPIES: True}) == 0
    settings_of(direct, group)
    with Wire(guard.port, "reader") as wire:
        reader = Member(wire, group)
        assert direct.produce(group, b"first") == 0
        reader.acquire(topic_id)
        assert reader.acknowledge(topic_id, 0, REJECT) == 0  # no allow is needed
        assert eventually(lambda: direct.read("dlq.open"), 60) == [b"first"]
        assert direct.produce(group, b"second") == 0
        reader.acquire(topic_id)
        assert configure(direct, group, {DEAD_LETTERS: "dlq.closed"}) == 0
        with Wire(guard.port, "reader") as other:
            beat = joining(group, group)
            eventually(lambda: other.ask("ShareGroupHeartbeat", 1, **beat).error_code == 30)
        assert reader.acknowledge(topic_id, 1, REJECT) == 30
        assert b"second" in Member(direct, group, "other").acquire(topic_id, seconds=20)[topic_id]
    assert direct.read("dlq.closed") == []
    guard.wait_for("denied", user="reader", action="write", resource="dlq.closed")


MEMBER_REQUESTS = [
    frame("ShareGroupHeartbeat", 1, **joining("ok-g")),
    frame("ShareFetch", 2, **share_fetching("ok-g", 0)),
    frame("ShareAcknowledge", 2, **in_session("ok-g", 1, entries([None], 0, REJECT))),
]
CLOSED = {"configs": [{"name": DEAD_LETTERS, "value": " dlq.closed"}]}


@pytest.mark.parametrize("result", [CLOSED, {"error_code": 30}])
@pytest.mark.parametrize("sent", MEMBER_REQUESTS, ids=lambda it: header_of(it).api)
def test_no_request_of_a_member_passes_a_denied_or_hidden_topic(sent, result):
    connection = FilteredConnection(kafka_harness(WITH_DENIES, users=USERS))
    asked = connection.client(sent)
    assert header_of(asked).api == "DescribeConfigs"
    back = connection.broker(answer_to(asked, results=[result]))
    assert header_of(sent).read_response(back).error_code == 30
    assert not connection.forwarded()


def test_a_user_who_is_denied_no_write_costs_no_look_up():
    connection = FilteredConnection(kafka_harness(RULES, users=USERS))
    assert header_of(connection.client(MEMBER_REQUESTS[0])).api == "ShareGroupHeartbeat"
