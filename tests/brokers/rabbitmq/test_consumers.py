"""Following consumers well enough to revoke and drain them, whatever the client does."""

import pytest

from mqgate.brokers.rabbitmq.amqp.filter import REVOCATION_SECONDS
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from tests.brokers.rabbitmq.driven import RULES, is_provocation
from tests.brokers.rabbitmq.frames import (
    Basic,
    Channel,
    Connection,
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

WITHOUT_READABLE = [rule for rule in RULES if rule.get("queue") != "readable"]
REPLY_TO = "amq.rabbitmq.reply-to"


def consume(queue, tag="t", channel=1, **options):
    return method(Basic.Consume(0, queue, tag, **options), channel)


def cancel(tag="t", **options):
    return method(Basic.Cancel(tag, **options))


def after(rig, driven, seconds):
    rig.time += seconds
    driven.filter.wake()


def test_a_revoked_consumer_loses_its_channel_and_no_other(rig, driven):
    driven.client(consume("readable"), consume("mine", channel=2))
    assert driven.filter.consuming() == ["mine", "readable"]
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert is_provocation(driven.to_broker())
    kept = delivery("t", 1, channel=2)
    assert driven.broker(delivery("t", 1), kept, delivery("t", 2)) == kept
    assert "queue 'readable'" in decode(driven.provoked_close())[0].reply_text
    after(rig, driven, 10)
    assert not driven.filter.closing
    assert driven.filter.consuming() == ["mine"]
    assert len(rig.events("revoked")) == 1


def test_deliveries_that_cannot_be_requeued_are_not_discarded(rig, driven):
    driven.client(consume("readable", no_ack=True))
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    for number in (1, 2, 3):
        assert driven.broker(delivery("t", number)) == delivery("t", number)
        after(rig, driven, 5)
    assert not driven.filter.closing
    after(rig, driven, 15)
    assert driven.filter.closing


def test_a_broker_that_has_stopped_reading_gets_no_time_to_deliver_more(rig, driven):
    driven.client(consume("readable", no_ack=True))
    driven.broker(method(Connection.Blocked("low on memory"), 0))
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    after(rig, driven, REVOCATION_SECONDS)
    assert driven.filter.closing


@pytest.mark.parametrize("acknowledged", [False, True])
@pytest.mark.parametrize("taken_by", ["get", "consumer"])
def test_unacknowledged_messages_are_taken_back(rig, driven, taken_by, acknowledged):
    if taken_by == "get":
        driven.client(method(Basic.Get(queue="readable")), method(Basic.Get(queue="mine")))
        driven.broker(method(Basic.GetOk(1, False, "", "k", 0)), content(b"x"))
        driven.broker(method(Basic.GetEmpty()))
    else:
        driven.client(consume("readable"), cancel(), consume("mine", "other"))
        driven.broker(delivery("t", 1), method(Basic.CancelOk("t")))
    if acknowledged:
        driven.client(method(Basic.Ack(1)))
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert is_provocation(driven.to_broker()) != acknowledged


@pytest.mark.parametrize("ending", ["client", "broker"])
def test_a_revocation_waits_for_the_end_of_a_message_or_a_commit(rig, driven, ending):
    begun = publish("mine", "k") + content_header(1) if ending == "client" else method(Tx.Commit())
    driven.client(consume("readable"), begun)
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert not driven.to_broker()
    if ending == "client":
        assert names(driven.client(raw(3, 1, b"x"))) == ["ContentBody", "Exchange.Declare"]
    else:
        driven.broker(method(Tx.CommitOk()))
        assert is_provocation(driven.to_broker())


@pytest.mark.parametrize(
    "stall",
    [publish("mine", "k") + content_header(1), message("mine", "k", bytes(99), channel=2)[:-9]],
    ids=["in a message", "in a frame of another channel"],
)
def test_a_client_cannot_put_off_its_revocation(rig, driven, stall):
    driven.client(consume("readable"), stall)
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert not driven.broker(delivery("t", 1))
    after(rig, driven, REVOCATION_SECONDS)
    assert driven.filter.closing
    assert decode(driven.to_client())[0].reply_code == 403


DISGUISES = {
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


@pytest.mark.parametrize("case", DISGUISES)
def test_a_consumer_cannot_hide(rig, driven, case):
    for side, frames in DISGUISES[case]:
        getattr(driven, side)(frames)
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert rig.events("revoked")[0]["resource"] == "readable"


def test_consumers_that_are_gone_are_not_revoked(rig, driven):
    driven.client(*(consume("readable", tag) for tag in "abc"), cancel("a"))
    assert not decode(driven.client(cancel("b", nowait=True)))[0].nowait
    told = method(Basic.CancelOk("a")) + cancel("c", nowait=True)
    assert driven.broker(method(Basic.CancelOk("b")), told) == told
    assert driven.to_broker() == cancel("c")
    assert not driven.client(method(Basic.CancelOk("c")))
    assert not driven.broker(method(Basic.CancelOk("c")))
    rig.change_rules(WITHOUT_READABLE, driven.filter)
    assert not driven.to_broker()


def test_consumers_are_bounded(driven):
    driven.client(*(consume("mine", str(tag)) for tag in range(5000)))
    assert driven.client(cancel("0")) == cancel("0")
    with pytest.raises(ProtocolError, match="over 5000 consumers"):
        driven.client(consume("mine", "last"))


def test_a_goodbye_waits_for_the_end_of_a_frame(driven):
    frames = delivery("t", 1, bytes(100))
    begun = driven.broker(frames[:-50])
    driven.filter.end(CloseReason.REVOKED, "the password changed")
    assert not driven.filter.closing
    assert not driven.client(message("mine", "k")).count(b"mine")
    received = decode(begun + driven.broker(frames[-50:], delivery("t", 2)))
    assert received[-1].reply_code == 320
    assert len(received) == 4
    assert driven.filter.closing


def test_a_drain_waits_for_acknowledgements_and_forwards_to_the_last(rig, driven):
    driven.client(consume("mine"))
    driven.broker(*(delivery("t", number) for number in (1, 2, 3)))
    driven.filter.drain()
    assert names(driven.to_broker()) == ["Basic.Cancel"]
    assert not driven.broker(method(Basic.CancelOk("t")))
    for settlement in (Basic.Ack(2, multiple=True), Basic.Reject(3)):
        for _ in range(3):
            after(rig, driven, 1)
        assert not driven.to_client()
        driven.client(method(settlement))
    for _ in range(2):
        after(rig, driven, 0.1)
    assert decode(driven.to_client())[0].reply_code == 320
    late = message("mine", "k")
    assert driven.client(late, method(Basic.Get(queue="mine"))) == late
    assert names(driven.client(method(Connection.CloseOk(), 0))) == ["Connection.Close"]
    assert driven.filter.closing


def test_a_drain_waits_for_a_message_that_has_left_its_queue(rig, driven):
    driven.client(method(Basic.Get(queue="mine", no_ack=True)))
    driven.filter.drain()
    for _ in range(5):
        after(rig, driven, 1)
    assert not driven.to_client()
    assert driven.to_broker() == cancel("")
    assert not driven.client(method(Basic.Get(queue="mine", no_ack=True)))
    fetched = method(Basic.GetOk(1, False, "", "mine", 0)) + content(b"x")
    assert driven.broker(fetched, method(Basic.CancelOk(""))) == fetched
    for _ in range(2):
        after(rig, driven, 0.1)
    assert decode(driven.to_client())[0].reply_code == 320
