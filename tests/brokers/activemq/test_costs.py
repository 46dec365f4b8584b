"""What one client can cost the others, by counts of turns and bytes."""

import itertools
import tracemalloc
import zlib

import pytest

from mqgate.brokers.activemq.destinations import Destination, Kind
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
from tests.support.sessions import FilterHarness, take

SEND = b"SEND\ndestination:open.a\n\n"


@pytest.fixture
def harness():
    return FilterHarness("openwire", RULES, USERS)


@pytest.fixture
def hurried(harness):
    """A session whose clock moves by a millisecond at each look."""
    session, clock = harness.session(), itertools.count()
    session.now = lambda: next(clock) / 1000
    return session


def finish(gate):
    while gate.client_paused:
        gate.wake()


def test_a_flood_is_worked_off_in_turns(hurried):
    gate = openwire_filter(hurried)
    gate.from_client(encode(message("closed")) * 100)
    assert gate.client_paused
    assert 0 < len(gate.to_client) < 100
    finish(gate)
    assert len(gate.to_client) == 100


@pytest.mark.parametrize("make", [openwire_filter, stomp_filter])
def test_many_consumers_are_reviewed_in_turns_with_neither_side_read(harness, hurried, make):
    gate = make(hurried)
    for value in range(100):
        subscribe = b"SUBSCRIBE\nid:%d\ndestination:open.%d\n\n\0" % (value, value)
        declare = encode(consumer(f"open.{value}", value=value))
        gate.from_client(subscribe if make is stomp_filter else declare)
    finish(gate)
    for _ in range(2):  # the second change comes in the middle of the first one's review
        harness.change_rules([], gate)
        assert 0 < len(gate.consuming()) < 100
        assert (gate.client_paused, gate.broker_paused) == (True, True)
    finish(gate)
    assert (gate.consuming(), gate.broker_paused) == ([], False)


def test_the_queues_of_a_wildcard_are_woken_in_turns_and_ahead_of_later_commands(hurried):
    gate = openwire_filter(hurried)
    names = [f"existing.{number}" for number in range(100)]
    for name in ("other", *names):
        gate.access.catalog.note(Destination(Kind.QUEUE, name), exists=True)
    control = command(Type.CONSUMER_CONTROL, consumer=an_id(Type.CONSUMER_ID))
    gate.from_client(b"".join(map(encode, (message(), consumer("existing.*"), control, message()))))
    assert gate.client_paused
    finish(gate)
    forwarded = [each["destination"]["name"].decode() for each in decode_all(take(gate.to_broker))]
    assert forwarded == ["open.a", "existing.*", "other", *names, "open.a"]


def test_a_compressed_text_is_searched_in_turns_and_ahead_of_later_messages(hurried):
    gate, body = openwire_filter(hurried), zlib.compress(bytes(4) + b"x" * 10_000_000)
    compressed = {**message(body=body, compressed=True), "type": Type.TEXT_MESSAGE}
    gate.from_client(encode(compressed) + encode(message()))
    assert (gate.client_paused, gate.to_broker) == (True, [])
    finish(gate)
    assert [each["body"] for each in decode_all(take(gate.to_broker))] == [body, b"body"]


def peak_while(gate, data, size):
    tracemalloc.start()
    try:
        for at in range(0, len(data), size):
            gate.from_client(data[at : at + size])
            if gate.to_broker == [b"\n"]:  # a heart-beat
                gate.to_broker.clear()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [openwire_filter, stomp_filter])
def test_a_frame_that_trickles_in_costs_little_more_than_its_size(harness, make):
    gate, body = make(harness.session()), b"x" * 40_000
    frame = SEND + body + b"\0" if make is stomp_filter else encode(message(body=body))
    assert peak_while(gate, frame[:-1], 2) < 5 * len(body)


def test_a_long_message_is_not_copied_once_it_is_whole(harness):
    gate, body = openwire_filter(harness.session()), bytes(range(256)) * 40_000
    data = encode(message(body=body)) + encode(message())
    assert peak_while(gate, data, 100_000) < 1.5 * len(body)
    forwarded = [(each["body"], each["user"]) for each in decode_all(take(gate.to_broker))]
    assert forwarded == [(body, b"alice"), (b"body", b"alice")]
