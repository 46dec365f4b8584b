"""The stock Java client and mqadmin, through mqgate to the real broker."""

import json
from pathlib import Path

import pytest
import trustme

from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.java import JavaError
from tests.brokers.rocketmq.helpers import address, guarding, users
from tests.support.gate import mqgate
from tests.support.launchers.rocketmq import NAMESRV_PORT
from tests.support.processes import HOST, eventually

RULES = [
    {"users": "alice", "allow": ["read", "write"], "topic": "j-*"},
    {"users": "alice", "allow": "read", "consumer_group": "j-*"},
    {"users": "alice", "allow": "write", "transaction": ["j-payments", "j-asking"]},
    {"users": "alice", "allow": "write", "topic": "DefaultCluster_REPLY_TOPIC"},
    {"users": "alice", "allow": "create", "topic": "j-new-*"},
    {"users": "*", "deny": "all", "topic": "j-secret"},
    {"users": "ops", "allow": "all", "topic": "j-*", "consumer_group": "j-*"},
    {"users": "ops", "allow": "describe", "cluster": "*"},
]


@pytest.fixture(scope="module")
def gate(broker, java, tmp_path_factory):
    broker.create_topic("j-secret")
    people = users("alice", "ops", root={"super": True})
    with guarding(tmp_path_factory.mktemp("gate"), broker, people, RULES) as running:
        yield running
        java.stop_all()


@pytest.fixture
def server(gate):
    return address(gate)


def test_every_kind_of_send_reaches_every_kind_of_consumer(broker, java, gate, server):
    broker.create_topic("j-all")
    assert "success" in java.mqadmin(
        server, "ops", "setConsumeMode -c DefaultCluster -t j-all -g j-pop -m POP"
    )
    kinds = ("push", "orderly", "lite", "pop")
    for how in kinds:
        java.consume(server, "alice", f"j-{how}", "j-all", how)
    sends = ["plain", "oneway", "batch", "ordered", "delayed", "timed"]
    for how in [*sends, "recalled"]:
        java.send(server, "alice", "j-all", how, how)
    for how in ("rollback", "commit", "commit-when-checked"):
        java.send(server, "alice", "j-all", how, how, group="j-payments")
    expected = {*sends, "batch-2", "commit", "commit-when-checked"}
    for how in kinds:
        eventually(lambda how=how: set(java.received(f"j-{how}")) == expected, 90, how)
    assert not gate.events("denied")
    java.stop_all()


def test_retries_and_dead_letters_need_no_rule_of_their_own(broker, java, gate, server):
    broker.create_topic("j-retried")
    java.send(server, "alice", "j-retried", "hard")
    java.consume(server, "alice", "j-failing", "j-retried", "failing")
    # A client that is kept waiting hands the message back a second way, so there may be more.
    assert set(java.received("j-failing", 2)) == {"hard"}
    eventually(lambda: broker.stored("%DLQ%j-failing"))
    java.consume(server, "alice", "j-undertaker", "%DLQ%j-failing")
    assert set(java.received("j-undertaker", 1)) == {"hard"}
    assert not gate.events("denied")
    java.stop_all()


def test_each_kind_of_consumer_retries_under_the_ready_rules(broker, java, tmp_path):
    """Billing's topic and groups are in its namespace. Analytics may only read."""
    rules = (Path(__file__).parents[3] / "rules/rocketmq-teams.yaml").read_text()
    people = users(anna={"groups": ["analytics"]}, bill={"groups": ["billing"]})
    for topic in ("orders-failed", "billing%failed"):
        broker.create_topic(topic)
        broker.request(310, raw.send_fields(topic), b"hard")
    popping = {"topic": "orders-failed", "consumerGroup": "analytics-failing-pop", "mode": "POP"}
    assert broker.request(401, body=json.dumps(popping).encode())[0]["code"] == 0
    with guarding(tmp_path, broker, people, rules) as gate:
        for how in ("failing-pop", "failing-orderly", "broadcast"):
            java.consume(address(gate), "anna", f"analytics-{how}", "orders-failed", how)
        for how in ("failing", "failing-orderly"):
            java.consume(address(gate), "bill", how, "failed", how, namespace="billing")
        for group in ("analytics-failing-orderly", "billing%failing", "billing%failing-orderly"):
            eventually(lambda group=group: broker.stored(f"%DLQ%{group}"), what=group)
        java.consume(address(gate), "bill", "billing%undertaker", "%DLQ%billing%failing-orderly")
        assert set(java.received("billing%undertaker", 1)) == {"hard"}
        assert set(java.received("analytics-broadcast", 1)) == {"hard"}
        assert set(java.received("analytics-failing-pop", 2)) == {"hard"}
        java.stop_all()
        assert not gate.events("denied")


def test_request_and_reply(broker, java, server):
    for topic in ("j-questions", "j-hello"):
        broker.create_topic(topic)
    # The broker can pass on a reply only once it has had the asker's heartbeat.
    java.send(server, "alice", "j-hello", "x", group="j-asking")
    eventually(lambda: broker.request(204, {"producerGroup": "j-asking"})[0]["code"] == 0)
    java.consume(server, "alice", "j-answers", "j-questions", "replying")
    assert java.send(server, "alice", "j-questions", "why", "request", "j-asking") == "re: why"
    java.stop_all()


def test_a_large_first_message(broker, java, server):
    broker.create_topic("j-large")
    java.send(server, "alice", "j-large", "x" * 3_000_000, group="j-large")
    eventually(lambda: broker.stored("j-large") == 1)
    java.stop_all()


def test_tls(broker, java, tmp_path):
    broker.create_topic("j-private")
    trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    tls = {"cert": "tls.pem", "key": "tls.pem"}
    with guarding(tmp_path, broker, users("alice"), RULES, tls=tls) as running:
        java.send(f"tls:{address(running)}", "alice", "j-private", "hush")
        java.consume(f"tls:{address(running)}", "alice", "j-private", "j-private")
        assert java.received("j-private", 1) == ["hush"]
        java.stop_all()


def test_refusals_reach_the_application(broker, java, gate, server):
    broker.create_topic("j-refused")
    with pytest.raises(JavaError):
        java.send(server, "alice", "j-secret", "x")
    gate.wait_for("denied", user="alice", resource="j-secret")
    with pytest.raises(JavaError):
        java.send(server, "alice", "j-refused", "x", secret="wrong")
    java.stop_all()  # or it would go on failing to log in
    gate.wait_for("login_failed", user="alice")
    with pytest.raises(JavaError, match="no permission to access Transaction:j-other"):
        java.send(server, "alice", "j-refused", "x", "commit", group="j-other")
    assert broker.stored("j-secret") == broker.stored("j-refused") == 0
    java.stop_all()


def test_a_send_creates_only_what_its_user_may_create(broker, java, gate, server):
    java.send(server, "alice", "j-new-1", "x")
    assert broker.request(351, {"topic": "j-new-1"})[0]["code"] == 0
    with pytest.raises(JavaError, match="not exist"):
        java.send(server, "alice", "j-unborn", "x")
    assert broker.request(351, {"topic": "j-unborn"})[0]["code"] != 0
    gate.wait_for("denied", action="create", resource="j-unborn")
    java.stop_all()


def test_mqadmin(broker, java, server):
    def ops(command):
        printed = java.mqadmin(server, "ops", command)
        assert "Exception" not in printed, printed
        return printed

    assert "success" in ops("updateTopic -c DefaultCluster -t j-admin -r 1 -w 1")
    assert "success" in ops("updateSubGroup -c DefaultCluster -g j-admins --retryMaxTimes 3")
    assert b'"retryMaxTimes":3' in broker.request(352, {"group": "j-admins"})[1]
    eventually(lambda: server in java.mqadmin(server, "ops", "topicRoute -t j-admin"))
    listing = ops("clusterList")
    assert server in listing
    assert broker.host not in listing
    assert "j-admin" in ops("topicList")
    assert "j-secret" not in ops("topicList")
    message_id = java.send(server, "alice", "j-admin", "a")
    java.consume(server, "alice", "j-admins", "j-admin")
    java.received("j-admins", 1)
    assert "broker-a" in ops("topicStatus -t j-admin")
    assert "j-admin" in ops("consumerProgress -g j-admins -t j-admin")
    # With no topic named, the broker reports only once the consumer has committed an offset.
    eventually(lambda: "Diff Total" in java.mqadmin(server, "ops", "consumerProgress -g j-admins"))
    assert "JAVA" in ops("consumerConnection -g j-admins")
    assert "putTps" in ops("brokerStatus -c DefaultCluster")
    eventually(
        lambda: message_id in java.mqadmin(server, "ops", "queryMsgByKey -t j-admin -k key-97")
    )
    assert "broker-a" in ops("resetOffsetByTime -g j-admins -t j-admin -s 0")
    java.stop_all()
    assert "success" in ops("deleteSubGroup -c DefaultCluster -g j-admins")
    assert "success" in ops("deleteTopic -c DefaultCluster -t j-admin")
    assert broker.request(351, {"topic": "j-admin"})[0]["code"] != 0


def test_rules_learned_in_record_mode_keep_clients_and_mqadmin_working(broker, java, tmp_path):
    def work():
        java.send(server, "alice", "j-learned", "x")  # which creates the topic
        printed = [java.mqadmin(server, "ops", command) for command in commands]
        java.stop_all()
        assert "Exception" not in "".join(printed)
        assert "j-listed" in printed[0]

    broker.create_topic("j-listed")
    broker.create_topic("j-tuned")
    commands = ["topicList", "updateTopic -c DefaultCluster -t j-tuned -r 1 -w 1"]
    everything = [{"users": "*", "allow": "all", "resource": "*", "cluster": "*"}]
    with guarding(tmp_path, broker, users("alice", "ops"), everything, mode="record") as gate:
        server = address(gate)
        work()
        gate.change(rules=everything)  # the log is in order, so all before this is in it too
        gate.change(rules=mqgate("learn", gate.log).stdout)
        assert broker.request(215, {"topic": "j-learned"})[0]["code"] == 0
        assert broker.request(216, {"topic": "j-learned"}, port=NAMESRV_PORT)[0]["code"] == 0
        work()
        assert not gate.events("denied")


@pytest.mark.parametrize(
    ("user", "command"),
    [
        ("alice", "deleteTopic -c DefaultCluster -t j-secret"),
        ("ops", "updateTopic -c DefaultCluster -t j-secret -r 2 -w 2"),
        ("root", "listUser -c DefaultCluster"),
        ("root", "createUser -c DefaultCluster -u intruder -p x"),
        ("root", "updateBrokerConfig -c DefaultCluster -k traceOn -v false"),
    ],
)
def test_mqadmin_is_refused(broker, java, server, user, command):
    printed = java.mqadmin(server, user, command)
    assert "CODE: 16" in printed
    assert b'"readQueueNums":1' in broker.request(351, {"topic": "j-secret"})[1]
    assert b"intruder" not in broker.request(3005)[1]
    assert b"traceOn=true" in broker.request(26)[1]
