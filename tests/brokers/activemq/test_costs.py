"""What one client can cost the others, by counts of time slices and bytes."""

import itertools
import tracemalloc
import zlib

import pytest

from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.policy.budget import BUDGET_EXHAUSTED
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq.commands import (
    an_id,
    command,
    consumer,
    decode_all,
    message,
    openwire_filter,
    stomp_filter,
)
from tests.brokers.activemq.environment import RULES, USERS
from tests.support.sessions import FilterHarness, settle, take

SEND = b"SEND\ndestination:open.a\n\n"


@pytest.fixture
def harness():
    return FilterHarness("openwire", RULES, USERS)


@pytest.fixture
def ticking_session(harness):
    """A session whose clock moves by a millisecond at each look."""
    session, clock = harness.session(), itertools.count()
    session.now = lambda: next(clock) / 1000
    return session


def finish(filter):
    settle(filter)
    assert not filter.client_paused


def test_a_flood_is_handled_in_time_slices(ticking_session):
    filter = openwire_filter(ticking_session)
    filter.from_client(encode(message("closed")) * 100)
    assert filter.client_paused
    assert 0 < len(filter.to_client) < 100
    finish(filter)
    assert len(filter.to_client) == 100


@pytest.mark.parametrize("make", [openwire_filter, stomp_filter])
def test_many_consumers_are_rechecked_in_time_slices_with_neither_side_read(
    harness, ticking_session, make
):
    filter = make(ticking_session)
    for value in range(100):
        subscribe = b"SUBSCRIBE\nid:%d\ndestination:open.%d\n\n\0" % (value, value)
        declare = encode(consumer(f"open.{value}", value=value))
        filter.from_client(subscribe if make is stomp_filter else declare)
        finish(filter)
    for _ in range(2):  # the second change comes in the middle of the first one's recheck
        harness.change_rules([], filter)
        assert 0 < len(filter.consuming()) < 100
        assert (filter.client_paused, filter.broker_paused) == (True, True)
    finish(filter)
    assert (filter.consuming(), filter.broker_paused) == ([], False)


def test_the_queues_of_a_wildcard_are_woken_in_time_slices_and_ahead_of_later_commands(
    ticking_session,
):
    filter = openwire_filter(ticking_session)
    names = [f"existing.{number}" for number in range(100)]
    for name in ("other", *names):
        filter.access.catalog.note(Destination(Kind.QUEUE, name), exists=True)
    control = command(Type.CONSUMER_CONTROL, consumer=an_id(Type.CONSUMER_ID))
    filter.from_client(
        b"".join(map(encode, (message(), consumer("existing.*"), control, message())))
    )
    assert filter.client_paused
    finish(filter)
    forwarded = [
        each["destination"]["name"].decode() for each in decode_all(take(filter.to_broker))
    ]
    assert forwarded == ["open.a", "existing.*", "other", *names, "open.a"]


def test_a_compressed_text_is_searched_in_time_slices_and_ahead_of_later_messages(ticking_session):
    filter, body = openwire_filter(ticking_session), zlib.compress(bytes(4) + b"x" * 10_000_000)
    compressed = {**message(body=body, compressed=True), "type": Type.TEXT_MESSAGE}
    filter.from_client(encode(compressed) + encode(message()))
    assert (filter.client_paused, filter.to_broker) == (True, [])
    finish(filter)
    assert [each["body"] for each in decode_all(take(filter.to_broker))] == [body, b"body"]


def peak_while(filter, data, size):
    tracemalloc.start()
    try:
        for at in range(0, len(data), size):
            filter.from_client(data[at : at + size])
            if filter.to_broker == [b"\n"]:  # a heart-beat
                filter.to_broker.clear()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [openwire_filter, stomp_filter])
def test_a_frame_that_trickles_in_costs_little_more_than_its_size(harness, make):
    filter, body = make(harness.session()), b"x" * 40_000
    frame = SEND + body + b"\0" if make is stomp_filter else encode(message(body=body))
    assert peak_while(filter, frame[:-1], 2) < 5 * len(body)


def test_a_long_message_is_not_copied_once_it_is_whole(harness):
    filter, body = openwire_filter(harness.session()), bytes(range(256)) * 40_000
    data = encode(message(body=body)) + encode(message())
    assert peak_while(filter, data, 100_000) < 1.5 * len(body)
    forwarded = [(each["body"], each["user"]) for each in decode_all(take(filter.to_broker))]
    assert forwarded == [(body, b"alice"), (b"body", b"alice")]


def test_the_virtual_topic_of_a_consumer_queue_is_checked_within_the_regex_budget():
    rules = [*RULES, {"users": "alice", "deny": "read", "topic": {"regex": "Virtual.*(a|aa)+b"}}]
    harness = FilterHarness("openwire", rules, USERS)
    session = harness.session()
    filter = openwire_filter(session)
    filter.from_client(encode(consumer("Consumer.A.VirtualTopic.a", wants_answer=False)))
    assert len(decode_all(take(filter.to_broker))) == 1
    session._budget.charge(1)
    filter.from_client(encode(consumer("Consumer.A.VirtualTopic.aa", value=2)))
    assert take(filter.to_broker) == b""
    (denied,) = harness.events("denied")
    assert (denied["resource"], denied["reason"]) == ("VirtualTopic.aa", BUDGET_EXHAUSTED)
