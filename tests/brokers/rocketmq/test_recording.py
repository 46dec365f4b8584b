"""What record mode logs, and what `explain` says, beside what the filter does."""

import pytest

from mqgate.policy import Request
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.brokers.rocketmq.clients.raw import frame, heartbeat, pull_fields
from tests.brokers.rocketmq.grpc.connection import grpc_harness
from tests.brokers.rocketmq.helpers import RemotingConnection, remoting_harness
from tests.brokers.rocketmq.test_filter import reply_to, send

EVERYTHING = {"users": "alice", "allow": "all", "resource": "*"}


def recorded(harness):
    return {
        (each["action"], each["resource"]) for each in harness.events("allowed") if "kind" in each
    }


@pytest.mark.parametrize("more", [{}, {"cluster": "*"}], ids=["a user", "a replica"])
def test_each_name_in_a_list_is_recorded(more):
    harness = remoting_harness([EVERYTHING | more], mode="record")
    connection = RemotingConnection(harness)
    for code, body in [
        (206, b'{"topicList":["t"]}'),
        (201, b'{"subscriptionGroupTable":{"g":{}}}'),
    ]:
        assert (
            connection.from_broker(reply_to(connection.passed(frame(code)), body=body))[0].body
            == body
        )
    assert recorded(harness) == {("describe", "t"), ("describe", "g")}
    assert all(each["listed"] for each in harness.events("allowed") if "kind" in each)


def test_create_is_recorded_only_for_a_send_that_creates_its_topic():
    harness = remoting_harness([EVERYTHING], mode="record")
    connection = RemotingConnection(harness)
    connection.fake_broker.topics.append("old")
    _, forwarded = connection.from_client(send("new", b"1") + send("new", b"2") + send("old", b"3"))
    assert [each.body for each in forwarded] == [b"1", b"2", b"3"]
    assert recorded(harness) == {("write", "new"), ("create", "new"), ("write", "old")}


def test_a_producer_that_looks_for_a_way_to_create_its_topic_is_recorded():
    harness = remoting_harness([EVERYTHING], mode="record")
    connection, template = RemotingConnection(harness), frame(105, {"topic": "TBW102"})
    connection.passed(template)
    assert not any("any_name" in each for each in harness.events("allowed"))
    connection.from_broker(reply_to(connection.passed(frame(105, {"topic": "new"})), code=17))
    connection.passed(template)
    last = harness.events("allowed")[-1]
    assert (last["action"], last["kind"], last["any_name"]) == ("create", "topic", True)


def test_the_right_on_a_colliding_group_that_lets_a_pop_through_is_recorded():
    harness = remoting_harness([EVERYTHING], mode="record")
    connection = RemotingConnection(harness)
    connection.fake_broker.offsets["g_t"] = []
    connection.passed(frame(200050, pull_fields("g", "t")))
    assert recorded(harness) == {("read", "g"), ("read", "t"), ("read", "g_t")}


def test_a_producer_that_loses_its_transaction_is_taken_out_of_the_group():
    """Or the broker would go on spending a transaction's checks on it."""
    harness = remoting_harness([EVERYTHING])
    connection = RemotingConnection(harness)
    connection.passed(frame(34, body=heartbeat("c", producers=["kept", "lost"])))
    denying = {"users": "alice", "deny": "write", "transaction": "lost"}
    harness.change_rules([EVERYTHING, denying], connection.filter)
    [leaving] = connection.output()[1]
    assert (leaving.code, leaving.fields["producerGroup"]) == (35, "lost")


@pytest.mark.parametrize(
    ("action", "topic", "data"),
    [
        ("read", "%RETRY%g+secret", frame(11, pull_fields("g", "%RETRY%g+secret"))),
        ("write", "%RETRY%g+secret", send("%RETRY%g+secret")),
        ("describe", "%RETRY%g+secret", frame(105, {"topic": "%RETRY%g+secret"})),
        ("read", "%DLQ%secret", frame(11, pull_fields("g", "%DLQ%secret"))),
        ("describe-configs", "secret", frame(351, {"topic": "secret"})),
        ("alter-configs", "secret", frame(17, {"topic": "secret"})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_explain_denies_what_the_filter_refuses(action, topic, data):
    denied = {"deny": ["read", "describe", "create", "alter"], "topic": ["secret", "%DLQ%secret"]}
    harness = remoting_harness([EVERYTHING, {"users": "alice", **denied}])
    RemotingConnection(harness).refused(data)
    for name, allowed in ((topic, False), (topic.replace("secret", "open"), True)):
        answer = evaluate(
            harness.context.snapshot, AccessQuery("alice", Request(action, "topic", name))
        )
        assert answer.decision.allowed == allowed


@pytest.mark.parametrize(("action", "topic"), [("write", "%DLQ%g"), ("read", "%RETRY%g")])
def test_explain_knows_what_only_remoting_can_do(action, topic):
    snapshot = grpc_harness([EVERYTHING]).context.snapshot
    asked = AccessQuery("alice", Request(action, "topic", topic))
    assert evaluate(snapshot, asked).listener == "rocketmq"
    with pytest.raises(ValueError, match="retr"):
        evaluate(snapshot, asked._replace(listener="rocketmq-grpc"))


def test_explain_knows_that_the_brokers_settings_are_closed():
    snapshot = remoting_harness([EVERYTHING | {"cluster": "*"}]).context.snapshot
    for action, allowed in (("alter", True), ("alter-configs", False)):
        answer = evaluate(snapshot, AccessQuery("alice", Request(action, "cluster")))
        assert answer.decision.allowed is allowed


def test_a_name_that_only_the_cluster_permission_shows_is_recorded_as_that():
    rules = [{"users": "alice", "allow": "describe", "cluster": "*"}]
    harness = remoting_harness(rules, mode="record")
    connection, body = RemotingConnection(harness), b'{"topicList":["t"]}'
    [reply] = connection.from_broker(reply_to(connection.passed(frame(206)), body=body))
    assert reply.body == body
    assert {each["kind"] for each in harness.events("allowed") if "kind" in each} == {"cluster"}
