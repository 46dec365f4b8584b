"""`login: client` and `accounts`, in front of the real broker with its ACLs on."""

import pytest

from mqgate.errors import BrokerUnavailable
from tests.brokers.rocketmq.clients.raw import DENIED, Client, heartbeat
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.real import Stub, stored
from tests.brokers.rocketmq.helpers import address, probe, users
from tests.support.gate import gate, mqgate
from tests.support.processes import HOST, eventually

RULES = [
    {"name": "apps", "users": "*", "allow": ["read", "write"], "resource": "u-*"},
    {"users": "*", "deny": "all", "topic": "u-ann-secret"},
    {"users": "u-root", "allow": "all", "resource": "u-*"},
]
# The broker has no u-stranger.
USERS = users("u-ann", "u-ben", "u-root", "u-stranger")


@pytest.fixture(scope="module", autouse=True)
def acls(broker):
    broker.create_user("u-root", "u-root-pw", "Super")
    actions = ["Pub", "Sub", "Get"]
    for name in ("u-ann", "u-ben"):
        broker.create_user(name, f"{name}-pw")
        entries = [
            {"resource": f"{kind}:{name}*", "actions": actions, "decision": "Allow"}
            for kind in ("Topic", "Group")
        ]
        far = {"resource": "Topic:far", "actions": ["Pub"], "sourceIps": ["192.0.2.0/24"]}
        broker.create_acl(name, [*entries, far | {"decision": "Allow"}])
    for topic in ("u-ann", "u-ann-secret", "u-ann-java", "u-ben", "u-nobody"):
        broker.create_topic(topic)


def serving(folder, broker, people, **upstream):
    listeners = [
        {"protocol": protocol, "upstream": broker.upstream(server) | upstream}
        for protocol, server in (("rocketmq", broker.namesrv), ("rocketmq-grpc", broker.grpc))
    ]
    return gate(folder, listeners, people, RULES)


@pytest.fixture(scope="module")
def own(broker, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("own"), broker, USERS, login="client") as running:
        yield running


@pytest.fixture(scope="module")
def teams(broker, tmp_path_factory):
    accounts = [
        {"users": "alice", "username": "u-ann", "password": "u-ann-pw"},
        {"users": "bob", "username": "u-ben", "password": "stale"},
        {"users": "u-root", "username": "u-root", "password": "u-root-pw"},
    ]
    people = users("alice", "bob", "u-root")
    with serving(tmp_path_factory.mktemp("teams"), broker, people, accounts=accounts) as running:
        yield running


def send(running, protocol, user, topic):
    """The code and the words of the answer."""
    if protocol == "rocketmq":
        with Client(running.port, user) as client:
            reply = client.send(topic)
        return reply.code, reply.remark
    with Stub(f"{HOST}:{running.ports[protocol]}", user) as stub:
        status = stub.call("SendMessage", official.send(topic)).status
    return status.code, status.message


both_protocols = pytest.mark.parametrize(
    ("protocol", "ok", "denied", "unavailable"),
    [
        ("rocketmq", 0, DENIED, 14),
        ("rocketmq-grpc", official.OK, official.UNAUTHORIZED, official.SERVER_ERROR),
    ],
)


@both_protocols
def test_a_request_must_pass_both_sides(broker, own, protocol, ok, denied, unavailable):
    before = stored(broker, "u-ann")
    assert send(own, protocol, "u-ann", "u-ann")[0] == ok
    assert send(own, protocol, "u-ann", "u-ann-secret")[0] == denied
    code, words = send(own, protocol, "u-ann", "u-nobody")
    assert code == denied
    assert (
        f"User:u-ann has no permission to access Topic:u-nobody from {broker.client_host}" in words
    )
    assert send(own, protocol, "u-stranger", "u-nobody")[0] == denied
    topics = "u-ann", "u-ann-secret", "u-nobody"
    assert [stored(broker, topic) for topic in topics] == [before + 1, 0, 0]
    assert not own.events("broker_unavailable")


@both_protocols
def test_an_account_is_held_to_its_own_acl(broker, teams, protocol, ok, denied, unavailable):
    assert send(teams, protocol, "alice", "u-ann")[0] == ok
    code, words = send(teams, protocol, "alice", "u-nobody")
    assert (code, words.split()[0]) == (denied, "User:u-ann")
    assert send(teams, protocol, "bob", "u-nobody")[0] == unavailable
    event = teams.wait_for("broker_unavailable", user="bob", listener=protocol)
    assert event["reason"] == "the broker refuses the account u-ben"
    assert stored(broker, "u-nobody") == 0


@pytest.mark.parametrize("protocol", ["rocketmq", "rocketmq-grpc"])
def test_a_broker_that_refuses_a_made_up_login_is_ready(own, protocol):
    assert probe(own.config, protocol) is None


def test_without_a_service_account_only_look_ups_fail(broker, tmp_path):
    listeners = [
        {"protocol": protocol, "upstream": {"address": upstream["address"], "login": "client"}}
        for protocol, upstream in (
            ("rocketmq", broker.upstream(broker.namesrv)),
            ("rocketmq-grpc", broker.upstream(broker.grpc)),
        )
    ]
    before = stored(broker, "u-ben")
    with gate(tmp_path, listeners, USERS, RULES) as running:
        assert send(running, "rocketmq", "u-ben", "u-ben")[0] == 0
        assert send(running, "rocketmq-grpc", "u-ben", "u-ben")[0] == official.OK
        assert send(running, "rocketmq", "u-ann", "u-ben")[0] == DENIED
        with Client(running.port, "u-root") as client:
            assert client.call(33, {"offset": 0}).code == 14
        with pytest.raises(BrokerUnavailable, match="needs a service account"):
            probe(running.config, "rocketmq")
    assert stored(broker, "u-ben") == before + 2


def test_the_account_follows_the_user_of_each_request(own):
    fields = {"queueId": 0, "topic": "u-ben"}
    with Client(own.port, "u-ann") as client:
        asked = [client.start(30, fields, user=user) for user in ("u-ann", "u-ben") * 2]
        assert [client.reply(each).code for each in asked] == [DENIED, 0] * 2


def test_a_member_is_evicted_though_the_next_user_has_no_right_to_its_group(broker, tmp_path):
    def is_member():
        return b"the-id" in broker.request(203, {"consumerGroup": "u-ann-left"})[1]

    with serving(tmp_path, broker, USERS, login="client") as running:
        running.change(rules=[{"users": it, "allow": "read", "resource": f"{it}*"} for it in USERS])
        with Client(running.port, "u-ann") as client:
            assert client.call(34, {}, heartbeat("the-id", "u-ann-left", "u-ann")).code == 0
            assert is_member()
            assert client.call(30, {"queueId": 0, "topic": "u-ben"}, user="u-ben").code == 0
            eventually(lambda: not is_member())
        assert running.wait_for("closed", client_id="the-id")


def test_the_java_client_needs_only_its_own_rights(broker, java, own):
    server = address(own)
    for body in ("one", "two", "three"):  # enough for the fast path to take over
        java.send(server, "u-ann", "u-ann-java", body)
    java.send(server, "u-ann", "u-ann-java", "commit", "commit", group="u-ann-payments")
    java.consume(server, "u-ann", "u-ann-failing", "u-ann-java", "failing")
    eventually(lambda: broker.stored("%DLQ%u-ann-failing") >= 4, 60)
    java.stop_all()
    assert not own.events("broker_unavailable")


def test_the_log_says_who_changed_what(java, own):
    def operate(command):
        assert "success" in java.mqadmin(address(own), "u-root", f"{command} -c DefaultCluster")

    operate("updateTopic -t u-made -r 1 -w 1 -a +message.type=FIFO")
    operate("updateTopic -t u-made -r 2 -w 2")
    operate("updateSubGroup -g u-makers")
    operate("updateSubGroup -g u-makers -r 3")
    operate("deleteSubGroup -g u-makers")
    operate("deleteTopic -t u-made")
    with Client(own.port, "u-root") as client:
        assert [client.send(topic).code for topic in ("u-ben", "u-sent", "u-sent")] == [0] * 3
    own.wait_for("changed", resource="u-sent")
    events = own.events("changed", user="u-root", account="u-root")
    assert {(each["change"], each["resource"]) for each in events} >= {
        (change, name)
        for change in ("create", "alter", "delete")
        for name in ("u-made", "u-makers")
    }
    assert not own.events("changed", resource="u-ben")
    assert {"message.type", "readQueueNums"} <= set(events[0]["settings"])
    assert "FIFO" not in str(events)


def test_doctor_compares_the_users_file_with_the_broker(own):
    report = mqgate("doctor", own.config).stdout
    assert "broker-a accepts 3 of the 4 users" in report
    assert "broker-a refuses u-stranger" in report
    assert "sourceIps in the ACLs of" in report
    assert "the RocketMQ proxy requires a login" in report


def test_doctor_examines_each_account(teams):
    report = mqgate("doctor", teams.config).stdout
    assert "account u-ann: broker-a does not grant it Sub on Topic:u-*" in report
    assert "Create on" not in report  # only u-root's rule allows that
    assert "account u-ben: broker-a refuses it" in report
    assert "account u-root: it is a Super user" in report
    assert "account u-ann: the RocketMQ proxy accepts it" in report
    assert "account u-ben: the RocketMQ proxy refuses it" in report
