"""Calls that could reach another's messages under names that are all allowed."""

import pytest

from mqgate.brokers.rocketmq.retries import Use
from mqgate.errors import BrokerUnavailable
from tests.brokers.rocketmq.clients.raw import stored
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.official import HANDLE, OK, SERVER_ERROR, UNAUTHORIZED, api, login
from tests.brokers.rocketmq.grpc.wire import Wire, Witness, memory, rig, settle

# Both keep their retries in %RETRY%shop_eu_orders.
MINE, THEIRS = Use("shop", "eu_orders"), Use("shop_eu", "orders")
POLL = official.receive(MINE.topic, MINE.group)


def reading(*uses):
    return [
        {"users": "alice", "allow": "read", "topic": use.topic, "consumer_group": use.group}
        for use in uses
    ]


@pytest.mark.parametrize("rival", [THEIRS, Use("shop_eu_orders")])
def test_a_namesake_that_exists_bars_the_call(rival):
    wire = Wire(rig(reading(MINE)), memory(Witness(rival)))
    assert wire.call("ReceiveMessage", POLL).statuses == [UNAUTHORIZED]
    postponing = official.postpone(MINE.topic, MINE.group)
    assert wire.call("ChangeInvisibleDuration", postponing).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    assert "%RETRY%shop_eu_orders" in wire.rig.events("denied")[-1]["reason"]


def test_whoever_may_read_both_is_served():
    wire = Wire(rig(reading(MINE, THEIRS)), memory(Witness(THEIRS)))
    wire.call("ReceiveMessage", POLL)
    assert len(wire.forwarded) == 1


def test_a_namesake_that_appears_during_a_poll_is_noticed():
    witness = Witness(stored={4096: stored(MINE.retry_topic)})
    wire = Wire(rig(reading(MINE)), memory(witness))
    seen = wire.call("ReceiveMessage", POLL)
    witness.uses = [THEIRS]
    handle = HANDLE.replace("0 broker-a", "1 broker-a")
    wire.reply(
        api.ReceiveMessageResponse(message=official.message(MINE.topic, receipt_handle=handle))
    )
    assert (seen.statuses, b"hello" in seen.data) == ([UNAUTHORIZED], False)


def test_a_call_is_not_forwarded_if_the_broker_cannot_be_asked():
    class Silent(Witness):
        async def rivals(self, use):
            raise BrokerUnavailable("timed out")

    wire = Wire(rig(reading(MINE)), memory(Silent(MINE)))
    assert wire.call("ReceiveMessage", POLL).statuses == [SERVER_ERROR]
    assert (wire.forwarded, wire.filter.closing) == ([], None)


def test_a_right_that_is_withdrawn_while_the_broker_is_asked_ends_the_call():
    wire = Wire(rig(reading(MINE)), memory(Witness(MINE)))
    wire.call("Heartbeat", api.HeartbeatRequest())
    stream = wire.client.call("ReceiveMessage", POLL, login("alice"))
    wire.filter.from_client(wire.client.output())
    assert wire.filter.tasks
    wire.rig.change_rules([], wire.filter)
    settle(wire.filter)
    wire.pump()
    assert (wire.client.streams[stream].statuses, len(wire.forwarded)) == ([UNAUTHORIZED], 1)


def test_a_recall_passes_only_where_it_cannot_reach_another_topic():
    wire, request = Wire(rig(), memory(Witness(scoped=False))), official.recall("orders")
    assert wire.call("RecallMessage", request).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    seen = wire.call("RecallMessage", request, login("root"))
    wire.reply()
    assert seen.statuses == [OK]
