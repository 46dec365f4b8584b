"""Calls that could reach another's messages under names that are all allowed."""

import pytest

from mqgate.protocols.errors import BrokerUnavailable
from mqgate.protocols.rocketmq.retries import Use
from tests.rocketmq.grpc import official
from tests.rocketmq.grpc.official import HANDLE, OK, SERVER_ERROR, UNAUTHORIZED, api, login
from tests.rocketmq.grpc.wire import Wire, Witness, memory, rig, settle

# Both keep their retries in %RETRY%shop_eu_orders.
MINE, THEIRS = Use("shop", "eu_orders"), Use("shop_eu", "orders")
POLL = official.receive(MINE.topic, MINE.group)


def reading(*uses):
    return [
        {"users": "alice", "allow": "read", "topic": use.topic, "consumer_group": use.group}
        for use in uses
    ]


def handle(origin):
    return HANDLE.replace("0 broker-a", f"{origin} broker-a")


def delivery(origin):
    message = official.message(MINE.topic, receipt_handle=handle(origin))
    return api.ReceiveMessageResponse(message=message)


def postponing(origin):
    return official.postpone(MINE.topic, MINE.group, handle(origin))


@pytest.mark.parametrize("rival", [THEIRS, Use("shop_eu_orders")])
def test_a_namesake_that_a_witness_finds_bars_the_call(rival):
    wire = Wire(rig(reading(MINE)))
    with Witness(rival).beside(wire):
        assert wire.call("ReceiveMessage", POLL).statuses == [UNAUTHORIZED]
        assert wire.call("ChangeInvisibleDuration", postponing(0)).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    assert "%RETRY%shop_eu_orders" in wire.rig.events("denied")[0]["reason"]
    with Witness().beside(wire):
        wire.call("ReceiveMessage", POLL)
    assert len(wire.forwarded) == 1


def test_without_a_witness_a_retry_under_a_shared_name_is_withheld_and_ends_the_polling():
    wire = Wire(rig(reading(MINE)), memory(THEIRS.topic))
    assert wire.call("ChangeInvisibleDuration", postponing(1)).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    seen = wire.call("ReceiveMessage", POLL)
    wire.reply(delivery(1))
    assert (seen.statuses, b"hello" in seen.data) == ([UNAUTHORIZED], False)
    assert wire.call("ReceiveMessage", POLL).statuses == [UNAUTHORIZED]
    assert len(wire.forwarded) == 1


@pytest.mark.parametrize(
    ("origin", "topics", "readable"),
    [(0, ["orders"], []), (2, ["orders"], []), (1, [], []), (1, ["orders"], [THEIRS])],
    ids=["no retry", "the newer spelling", "no such topic", "may read both"],
)
def test_without_a_witness_other_deliveries_pass(origin, topics, readable):
    wire = Wire(rig(reading(MINE, *readable)), memory(*topics))
    for _ in range(2):
        seen = wire.call("ReceiveMessage", POLL)
        wire.reply(delivery(origin))
        assert (seen.statuses, b"hello" in seen.data) == ([], True)
    wire.call("ChangeInvisibleDuration", postponing(origin))
    assert len(wire.forwarded) == 3


def test_a_call_is_not_forwarded_if_the_broker_cannot_be_asked():
    class Silent(Witness):
        async def rivals(self, use):
            raise BrokerUnavailable("timed out")

    wire = Wire(rig(reading(MINE)))
    with Silent().beside(wire):
        assert wire.call("ReceiveMessage", POLL).statuses == [SERVER_ERROR]
    assert (wire.forwarded, wire.filter.closing) == ([], None)


def test_a_right_that_is_withdrawn_while_the_broker_is_asked_ends_the_call():
    wire = Wire(rig(reading(MINE)))
    wire.call("Heartbeat", api.HeartbeatRequest())
    stream = wire.client.call("ReceiveMessage", POLL, login("alice"))
    wire.filter.from_client(wire.client.output())
    assert wire.filter.questions
    wire.rig.change_rules([], wire.filter)
    settle(wire.filter)
    wire.pump()
    assert (wire.client.streams[stream].statuses, len(wire.forwarded)) == ([UNAUTHORIZED], 1)


def test_a_recall_passes_only_where_it_cannot_reach_another_topic():
    wire, request = Wire(rig()), official.recall("orders")
    assert wire.call("RecallMessage", request).statuses == [UNAUTHORIZED]
    with Witness(scoped=False).beside(wire):
        assert wire.call("RecallMessage", request).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    seen = wire.call("RecallMessage", request, login("root"))
    wire.reply()
    assert seen.statuses == [OK]
