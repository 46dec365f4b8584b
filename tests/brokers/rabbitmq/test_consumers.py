"""Following consumers well enough to revoke and drain them, whatever the client does."""

import pytest

from mqgate.brokers.rabbitmq.amqp import channels
from mqgate.brokers.rabbitmq.amqp.revocations import REVOCATION_SECONDS
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from tests.brokers.rabbitmq.frames import (
    Basic,
    Channel,
    Connection,
    Queue,
    Tx,
    content,
    content_header,
    decode,
    delivery,
    message,
    method,
    names,
    publish,
    raw,
)
from tests.brokers.rabbitmq.open_connection import RULES, OpenConnection, is_forced_close
from tests.support.sessions import settle

WITHOUT_READABLE = [rule for rule in RULES if rule.get("queue") != "readable"]
REPLY_TO = "amq.rabbitmq.reply-to"


def consume(queue, tag="t", channel=1, **options):
    return method(Basic.Consume(0, queue, tag, **options), channel)


def cancel(tag="t", **options):
    return method(Basic.Cancel(tag, **options))


def test_a_revoked_consumer_loses_its_channel_and_no_other(harness, connection):
    connection.client(consume("readable"), consume("mine", channel=2))
    assert connection.filter.consuming() == ["mine", "readable"]
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert is_forced_close(connection.to_broker())
    kept = delivery("t", 1, channel=2)
    assert connection.broker(delivery("t", 1), kept, delivery("t", 2)) == kept
    assert "queue 'readable'" in decode(connection.answer_forced_close())[0].reply_text
    connection.wait(harness, 10)
    assert not connection.filter.closing
    assert connection.filter.consuming() == ["mine"]
    assert len(harness.events("revoked")) == 1


@pytest.mark.parametrize("also_reads", [[], ["mine"]])
def test_a_revoked_consumer_that_looks_for_its_queue_learns_nothing(
    harness, connection, also_reads
):
    connection.client(*(consume(queue, queue) for queue in ["readable", *also_reads]))
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    connection.to_broker()
    sent = connection.client(method(Queue.Declare(queue="readable", passive=True), 2))
    assert harness.events("denied")[0]["action"] == "describe"
    if also_reads:
        assert is_forced_close(sent)
    else:
        assert sent == method(Basic.Cancel(""), 2)
        answer = connection.broker(method(Basic.CancelOk(""), 2))
        assert answer == method(Queue.DeclareOk("readable", 0, 0), 2)
        assert is_forced_close(connection.client(consume("", channel=2)))


def test_deliveries_that_cannot_be_requeued_are_not_discarded(harness, connection):
    connection.client(consume("readable", no_ack=True))
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    for number in (1, 2, 3):
        assert connection.broker(delivery("t", number)) == delivery("t", number)
        connection.wait(harness, 5)
    assert not connection.filter.closing
    connection.wait(harness, 15)
    assert connection.filter.closing


def test_a_broker_that_has_stopped_reading_gets_no_time_to_deliver_more(harness, connection):
    connection.client(consume("readable", no_ack=True))
    connection.broker(method(Connection.Blocked("low on memory"), 0))
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    connection.wait(harness, REVOCATION_SECONDS)
    assert connection.filter.closing


@pytest.mark.parametrize("acknowledged", [False, True])
@pytest.mark.parametrize("taken_by", ["get", "consumer"])
def test_unacknowledged_messages_are_taken_back(harness, connection, taken_by, acknowledged):
    if taken_by == "get":
        connection.client(method(Basic.Get(queue="readable")), method(Basic.Get(queue="mine")))
        connection.broker(method(Basic.GetOk(1, False, "", "k", 0)), content(b"x"))
        connection.broker(method(Basic.GetEmpty()))
    else:
        connection.client(consume("readable"), cancel(), consume("mine", "other"))
        connection.broker(delivery("t", 1), method(Basic.CancelOk("t")))
    if acknowledged:
        connection.client(method(Basic.Ack(1)))
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert is_forced_close(connection.to_broker()) != acknowledged


@pytest.mark.parametrize("ending", ["client", "broker"])
def test_a_revocation_waits_for_the_end_of_a_message_or_a_commit(harness, connection, ending):
    begun = publish("mine", "k") + content_header(1) if ending == "client" else method(Tx.Commit())
    connection.client(consume("readable"), begun)
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert not connection.to_broker()
    if ending == "client":
        assert names(connection.client(raw(3, 1, b"x"))) == ["ContentBody", "Exchange.Declare"]
    else:
        connection.broker(method(Tx.CommitOk()))
        assert is_forced_close(connection.to_broker())


@pytest.mark.parametrize(
    "stall",
    [publish("mine", "k") + content_header(1), message("mine", "k", bytes(99), channel=2)[:-9]],
    ids=["in a message", "in a frame of another channel"],
)
def test_a_client_cannot_put_off_its_revocation(harness, connection, stall):
    connection.client(consume("readable"), stall)
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert not connection.broker(delivery("t", 1))
    connection.wait(harness, REVOCATION_SECONDS)
    assert connection.filter.closing
    assert decode(connection.to_client())[0].reply_code == 403


STILL_CONSUMING = {
    "a cancel that the broker has not read": [
        ("client", consume("readable") + cancel(nowait=True))
    ],
    "a close that the broker has not read": [
        ("client", consume("readable") + method(Channel.Close(200, "", 0, 0)))
    ],
    "a tag shared with the reply consumer": [
        ("client", consume(REPLY_TO, no_ack=True) + consume("readable") + cancel()),
        ("broker", method(Basic.CancelOk("t"))),
    ],
    "a tag taken again while the broker cancels it": [
        ("client", consume("mine") + cancel() + consume("readable")),
        ("broker", cancel(nowait=True) + method(Basic.CancelOk("t"))),
    ],
    "a timeout, from which RabbitMQ 4.3 lets it resume": [
        ("client", consume("readable")),
        ("broker", cancel(nowait=True)),
        ("client", method(Basic.Ack(1))),
    ],
    "a timeout in the middle of a message": [
        ("client", consume("readable") + publish("mine", "k") + content_header(1)),
        ("broker", cancel(nowait=True)),
    ],
    "no tag and no answer": [("client", consume("readable", "", nowait=True) + cancel(""))],
}


@pytest.mark.parametrize("case", STILL_CONSUMING)
def test_a_consumer_cannot_hide(harness, connection, case):
    for side, frames in STILL_CONSUMING[case]:
        getattr(connection, side)(frames)
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert harness.events("revoked")[0]["resource"] == "readable"


def test_consumers_that_are_gone_are_not_revoked(harness, connection):
    connection.client(*(consume("readable", tag) for tag in "abc"), cancel("a"))
    assert not decode(connection.client(cancel("b", nowait=True)))[0].nowait
    told = method(Basic.CancelOk("a")) + cancel("c", nowait=True)
    assert connection.broker(method(Basic.CancelOk("b")), told) == told
    assert connection.to_broker() == cancel("c")
    assert not connection.client(method(Basic.CancelOk("c")))
    assert not connection.broker(method(Basic.CancelOk("c")))
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert not connection.to_broker()


def test_consumers_are_bounded(connection, monkeypatch):
    monkeypatch.setattr(channels, "MAX_CONSUMERS", 50)
    connection.client(*(consume("mine", str(tag)) for tag in range(50)))
    assert connection.client(cancel("0")) == cancel("0")
    with pytest.raises(ProtocolError, match="over 50 consumers"):
        connection.client(consume("mine", "last"))


def test_thousands_of_consumers_are_rechecked_and_cancelled_in_time_slices(harness):
    session, count = harness.session(), 6000
    session.now = lambda: setattr(harness, "time", harness.time + 1e-5) or harness.time
    connection = OpenConnection(session)
    consumers = [consume(f"mine.{tag}", str(tag)) for tag in range(count)]
    connection.filter.from_client(b"".join([*consumers, consume("readable", channel=2)]))
    settle(connection.filter)
    connection.to_broker()
    harness.change_rules(WITHOUT_READABLE, connection.filter)
    assert not harness.events("revoked")
    assert not connection.client(message("mine", "k", channel=2))
    assert not connection.broker(delivery("t", 1, channel=2))
    settle(connection.filter)
    assert is_forced_close(connection.to_broker())
    assert not connection.to_client()
    connection.filter.start_drain()
    assert 0 < len(connection.filter.to_broker) < count
    settle(connection.filter)
    assert len(connection.filter.to_broker) == count


def test_a_goodbye_waits_for_the_end_of_a_frame(connection):
    frames = delivery("t", 1, bytes(100))
    begun = connection.broker(frames[:-50])
    connection.filter.end(CloseReason.REVOKED, "the password changed")
    assert not connection.filter.closing
    assert not connection.client(message("mine", "k")).count(b"mine")
    received = decode(begun + connection.broker(frames[-50:], delivery("t", 2)))
    assert received[-1].reply_code == 320
    assert len(received) == 4
    assert connection.filter.closing


def test_a_drain_waits_for_acknowledgements_and_forwards_to_the_last(harness, connection):
    connection.client(consume("mine"))
    connection.broker(*(delivery("t", number) for number in (1, 2, 3)))
    connection.filter.start_drain()
    assert names(connection.to_broker()) == ["Basic.Cancel"]
    assert not connection.broker(method(Basic.CancelOk("t")))
    for settlement in (Basic.Ack(2, multiple=True), Basic.Reject(3)):
        for _ in range(3):
            connection.wait(harness, 1)
        assert not connection.to_client()
        connection.client(method(settlement))
    for _ in range(2):
        connection.wait(harness, 0.1)
    assert decode(connection.to_client())[0].reply_code == 320
    late = message("mine", "k")
    assert connection.client(late, method(Basic.Get(queue="mine"))) == late
    assert names(connection.client(method(Connection.CloseOk(), 0))) == ["Connection.Close"]
    assert connection.filter.closing


def test_a_drain_waits_for_a_message_that_has_left_its_queue(harness, connection):
    connection.client(method(Basic.Get(queue="mine", no_ack=True)))
    connection.filter.start_drain()
    for _ in range(5):
        connection.wait(harness, 1)
    assert not connection.to_client()
    assert connection.to_broker() == cancel("")
    assert not connection.client(method(Basic.Get(queue="mine", no_ack=True)))
    fetched = method(Basic.GetOk(1, False, "", "mine", 0)) + content(b"x")
    assert connection.broker(fetched, method(Basic.CancelOk(""))) == fetched
    for _ in range(2):
        connection.wait(harness, 0.1)
    assert decode(connection.to_client())[0].reply_code == 320
