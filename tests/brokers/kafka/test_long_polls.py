"""A client chooses how long its Fetch waits, which must not keep memory from other users."""

from types import SimpleNamespace

import pytest

from mqgate.server.metering import StallWatch
from tests.brokers.kafka.harness import FilteredConnection, answer_to, kafka_harness
from tests.brokers.kafka.wire import fetching, frame, producing

POLL = frame("Fetch", 12, **fetching("ok", wait=600_000))
WRITE = frame("Produce", 12, **producing("ok"))
BEHIND = {
    "produce": frame("Produce", 12, **producing("ok", records=bytes(200_000))),
    "join": frame("JoinGroup", 9, group_id="ok", protocols=[{"metadata": bytes(200_000)}]),
}


@pytest.mark.parametrize("request_", BEHIND.values(), ids=list(BEHIND))
def test_a_request_that_needs_the_reserve_is_not_gathered_behind_one(request_):
    harness = kafka_harness()
    harness.context.memory.charge("alice", harness.context.memory.size // 2)
    connection = FilteredConnection(harness)
    assert connection.client(POLL + request_[:1000]) == POLL
    buffer = connection.filter.client_buffer
    assert (buffer.needed, connection.filter.client_paused) == (0, True)
    connection.broker(answer_to(POLL))
    assert buffer.needed == len(request_)
    harness.context.memory.charge("alice", -harness.context.memory.size // 2)
    assert connection.client(request_[1000:]) == request_


@pytest.mark.parametrize(
    ("first", "at_fault"), [(POLL, True), (WRITE, False)], ids=["poll", "write"]
)
def test_a_holder_of_the_reserve_is_excused_only_while_the_broker_is_slow(first, at_fault):
    connection = FilteredConnection(kafka_harness())
    filter = connection.filter
    connection.exchange(first)
    connection.client(first + frame("Heartbeat", 4, group_id="ok"))
    filter.client_held = filter.client_paused
    filter.session.memory.hold(1 << 20)
    filter.session.memory.has_reserve = True
    stream = SimpleNamespace(received=0, sent=0, backlog=())
    watch = StallWatch(filter, SimpleNamespace(stream=stream, buffer=filter.client_buffer))
    assert any(watch.is_slow_with_reserve() for _ in range(10)) == at_fault
