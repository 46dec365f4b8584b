"""Calls that could reach another's messages under names that are all allowed."""

import pytest

from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.errors import BrokerUnavailable
from tests.brokers.rocketmq.clients.raw import stored
from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import (
    FakeClusterInfo,
    GrpcConnection,
    grpc_harness,
    listener_state,
)
from tests.brokers.rocketmq.grpc.official import HANDLE, OK, SERVER_ERROR, UNAUTHORIZED, api, login
from tests.brokers.rocketmq.helpers import run_task
from tests.support.sessions import settle

# Both keep their retries in %RETRY%shop_eu_orders.
MINE, THEIRS = RetryUse("shop", "eu_orders"), RetryUse("shop_eu", "orders")
POLL = official.receive(MINE.topic, MINE.group)


def reading(*uses):
    return [
        {"users": "alice", "allow": "read", "topic": use.topic, "consumer_group": use.group}
        for use in uses
    ]


@pytest.mark.parametrize("collision", [THEIRS, RetryUse("shop_eu_orders")])
def test_a_colliding_group_that_exists_bars_the_call(collision):
    connection = GrpcConnection(
        grpc_harness(reading(MINE)), listener_state(FakeClusterInfo(collision))
    )
    assert connection.call("ReceiveMessage", POLL).statuses == [UNAUTHORIZED]
    postponing = official.postpone(MINE.topic, MINE.group)
    assert connection.call("ChangeInvisibleDuration", postponing).statuses == [UNAUTHORIZED]
    assert connection.forwarded == []
    assert "%RETRY%shop_eu_orders" in connection.harness.events("denied")[-1]["reason"]


def test_whoever_may_read_both_is_served():
    connection = GrpcConnection(
        grpc_harness(reading(MINE, THEIRS)), listener_state(FakeClusterInfo(THEIRS))
    )
    connection.call("ReceiveMessage", POLL)
    assert len(connection.forwarded) == 1


def test_a_colliding_group_that_appears_during_a_poll_is_noticed():
    info = FakeClusterInfo(stored={4096: stored(MINE.retry_topic)})
    connection = GrpcConnection(grpc_harness(reading(MINE)), listener_state(info))
    seen = connection.call("ReceiveMessage", POLL)
    info.uses = [THEIRS]
    handle = HANDLE.replace("0 broker-a", "1 broker-a")
    connection.reply(
        api.ReceiveMessageResponse(message=official.message(MINE.topic, receipt_handle=handle))
    )
    assert (seen.statuses, b"hello" in seen.data) == ([UNAUTHORIZED], False)


def test_a_call_is_not_forwarded_if_the_broker_cannot_be_asked():
    class Silent(FakeClusterInfo):
        async def retry_topic_collisions(self, use):
            raise BrokerUnavailable("timed out")

    connection = GrpcConnection(grpc_harness(reading(MINE)), listener_state(Silent(MINE)))
    assert connection.call("ReceiveMessage", POLL).statuses == [SERVER_ERROR]
    assert (connection.forwarded, connection.filter.closing) == ([], None)


def test_a_right_that_is_withdrawn_while_the_broker_is_asked_ends_the_call():
    connection = GrpcConnection(grpc_harness(reading(MINE)), listener_state(FakeClusterInfo(MINE)))
    connection.call("Heartbeat", api.HeartbeatRequest())
    stream = connection.client.call("ReceiveMessage", POLL, login("alice"))
    connection.filter.from_client(connection.client.output())
    assert connection.filter.tasks
    connection.harness.change_rules([], connection.filter)
    settle(connection.filter, run_task)
    connection.pump()
    assert (connection.client.streams[stream].statuses, len(connection.forwarded)) == (
        [UNAUTHORIZED],
        1,
    )


def test_a_recall_passes_only_where_it_cannot_reach_another_topic():
    connection, request = (
        GrpcConnection(grpc_harness(), listener_state(FakeClusterInfo(scoped=False))),
        official.recall("orders"),
    )
    assert connection.call("RecallMessage", request).statuses == [UNAUTHORIZED]
    assert connection.forwarded == []
    seen = connection.call("RecallMessage", request, login("root"))
    connection.reply()
    assert seen.statuses == [OK]
