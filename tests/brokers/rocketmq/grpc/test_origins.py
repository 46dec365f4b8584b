"""gRPC shows neither where a retry came from nor what a commit would publish, so mqgate asks."""

import time

import pytest

from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.raw import Client, offset_of, properties
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import (
    FakeClusterInfo,
    GrpcConnection,
    grpc_harness,
    listener_state,
)
from tests.brokers.rocketmq.grpc.official import HANDLE, OK, UNAUTHORIZED, api
from tests.brokers.rocketmq.grpc.real import Stub, guarding, stored
from tests.brokers.rocketmq.helpers import address, send_directly, users
from tests.brokers.rocketmq.test_origins import committing, handing_back
from tests.support.processes import eventually

RULES = [
    {"users": "*", "allow": ["read", "write"], "resource": "g-o-*"},
    {"users": "alice", "deny": "all", "topic": "g-o-payroll"},
]


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    for topic in ("g-o-payroll", "g-o-parcels"):
        broker.create_topic(topic)
    for group in ("g-o-hers", "g-o-his", "g-o-billing"):
        broker.create_group(group)
    with guarding(tmp_path_factory.mktemp("gate"), broker, users("alice", "bob"), RULES) as running:
        yield running


def hand_back(broker, group, level):
    """A message of payroll's, as a remoting consumer that has committed no offset yet."""
    offset = send_directly(broker, "g-o-payroll", b"salary")
    assert broker.request(36, handing_back(group, offset, level))[0]["code"] == 0
    eventually(lambda: broker.stored(f"%RETRY%{group}" if level > 0 else f"%DLQ%{group}"))


def poll_until_refused(stub, topic, group):
    def is_refused():
        replies = list(stub.call("ReceiveMessage", official.receive(topic, group, 1)))
        assert not any(reply.HasField("message") for reply in replies)
        return UNAUTHORIZED in [reply.status.code for reply in replies]

    stub.subscribe(topic, group)
    eventually(is_refused, 120)


def test_a_dead_letter_goes_only_to_a_reader_of_its_topic(broker, gate):
    hand_back(broker, "g-o-hr", -1)
    with Stub(address(gate), "alice") as alice, Stub(address(gate), "bob") as bob:
        poll_until_refused(alice, "%DLQ%g-o-hr", "g-o-hers")
        [message] = bob.read("%DLQ%g-o-hr", "g-o-his", b"salary")
        ack = official.ack("%DLQ%g-o-hr", "g-o-his", message.system_properties.receipt_handle)
        assert broker.request(15, committing("g-o-hr", "g-o-payroll", 1))[0]["code"] == 0
        assert bob.status("AckMessage", ack) == OK
        eventually(lambda: alice.status("AckMessage", ack) == UNAUTHORIZED)
    gate.wait_for("denied", user="alice", resource="g-o-payroll")


def test_a_poll_gets_no_retry_of_a_group_that_is_named_like_its_retry_topic(broker, gate):
    hand_back(broker, "g-o-billing_g-o-parcels", 1)
    assert broker.request(207, {"groupName": "g-o-billing_g-o-parcels"})[0]["code"] == 0
    with Stub(address(gate), "alice") as alice:
        poll_until_refused(alice, "g-o-parcels", "g-o-billing")


def test_a_commit_publishes_to_no_topic_that_has_been_withdrawn(broker, tmp_path):
    """Alice opens it over remoting, in the producer group of a topic that she keeps."""
    broker.create_topic("g-o-kept", kind="TRANSACTION")
    broker.create_topic("g-o-lost")
    half = properties(TRAN_MSG="true", PGROUP="g-o-kept", UNIQ_KEY="0A1B2C")
    commit = api.EndTransactionRequest(
        topic={"name": "g-o-kept"}, transaction_id="0A1B2C", resolution="COMMIT"
    )
    with (
        guarding(tmp_path, broker, users("alice"), RULES) as gate,
        Client(gate.ports["rocketmq"]) as remoting,
        Stub(address(gate), "alice") as alice,
    ):
        stream = alice.call("Telemetry", official.publishing("g-o-kept"))
        assert next(stream).status.code == OK
        sent = remoting.send("g-o-lost", i=half, f=4, g=int(time.time() * 1000))
        assert next(stream).recover_orphaned_transaction_command.transaction_id == "0A1B2C"
        gate.change(rules=[*RULES, {"users": "alice", "deny": "write", "topic": "g-o-lost"}])
        ending = {"producerGroup": "g-o-kept", "commitOrRollback": 8, "topic": "g-o-kept"}
        ending |= {"tranStateTableOffset": sent.fields["queueOffset"], "msgId": "0A1B2C"}
        assert remoting.call(37, ending | {"commitLogOffset": offset_of(sent)}).code == raw.DENIED
        assert alice.status("EndTransaction", commit) == UNAUTHORIZED
        assert stored(broker, "g-o-lost") == 0
        gate.change(rules=RULES)
        assert alice.status("EndTransaction", commit) == OK
        eventually(lambda: broker.stored("g-o-lost"))


@pytest.mark.parametrize(
    ("topic", "kept"), [("g-o-parcels", "none"), ("%RETRY%g-o-hr", ""), ("%DLQ%g-o-hr", "")]
)
def test_no_subscription_filters_a_groups_retries_for_its_other_members(topic, kept):
    connection, command = GrpcConnection(grpc_harness(RULES)), official.subscribing(topic, "g-o-hr")
    command.settings.subscription.subscriptions[0].expression.expression = "none"
    connection.call("Telemetry", command)
    [sent] = connection.forwarded[0].messages(api.TelemetryCommand)
    assert sent.settings.subscription.subscriptions[0].expression.expression == kept


def retry(offset, body):
    handle = HANDLE.replace("0 broker-a", "1 broker-a").replace("4096", str(offset))
    message = official.message("g-o-parcels", body, receipt_handle=handle)
    return api.ReceiveMessageResponse(message=message)


@pytest.mark.parametrize("cut", [None, 7])
@pytest.mark.parametrize(
    ("second", "statuses"),
    [
        (raw.stored("%RETRY%g-o-g_g-o-parcels"), []),
        (raw.stored("%RETRY%g-o-g_g-o-parcels", b"", "RETRY_TOPIC\1g-o-payroll"), [UNAUTHORIZED]),
        (raw.stored("of-another-cluster"), [UNAUTHORIZED]),
    ],
    ids=["own", "denied", "not the delivered one"],
)
def test_deliveries_keep_their_order_and_end_at_the_first_refusal(second, statuses, cut):
    own = raw.stored("%RETRY%g-o-g_g-o-parcels")
    connection = GrpcConnection(
        grpc_harness(RULES), listener_state(FakeClusterInfo(stored=[own, second, own])), cut
    )
    seen = connection.call("ReceiveMessage", official.receive("g-o-parcels", "g-o-g"))
    connection.reply(*(retry(offset, b"%d" % offset) for offset in range(3)))
    given = [each.message.body for each in seen.messages(api.ReceiveMessageResponse)]
    assert given == ([b"0", b""] if statuses else [b"0", b"1", b"2"])
    assert (seen.statuses, seen.ended) == (statuses, True)
