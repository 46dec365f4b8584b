"""Long frames: which are streamed, gathered or dropped, and what may happen meanwhile."""

import gc
import weakref

import pytest

from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.brokers.activemq.stomp.client_stream import MAX_SHORT_BODY_BYTES
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import CloseReason
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq.commands import (
    consumer,
    decode_all,
    local,
    message,
    openwire_filter,
    stomp_filter,
)
from tests.brokers.activemq.environment import RULES, USERS
from tests.brokers.activemq.test_ids import NO_WRITING, TransactionStep, step
from tests.brokers.activemq.test_stomp_filter import NO_READING, SEND, SUBSCRIBE
from tests.support.sessions import FilterHarness, settle, take

BODY = b"x" * 1_000_000
COUNTED = b"content-length:%d\n" % len(BODY)
STREAMED = SEND + COUNTED + b"\n" + BODY + b"\0"
SHORT = SEND + b"\nshort\0"
READ = 100_000


@pytest.fixture
def harness():
    return FilterHarness("stomp", RULES, USERS)


def feed(filter, data):
    """Returns the most that the filter held, or asked for, between two reads."""
    peak = 0
    for at in range(0, len(data), READ):
        filter.from_client(data[at : at + READ])
        peak = max(peak, filter.client_buffer.size, filter.client_buffer.needed)
    return peak


def wait(harness, filter, seconds):
    harness.time += seconds
    settle(filter)


def test_a_denied_openwire_message_is_dropped_as_it_arrives_and_dooms_its_transaction(harness):
    filter, denied = (
        openwire_filter(harness.session()),
        message("closed", body=BODY, transaction=local()),
    )
    assert feed(filter, encode(denied) + encode(step(local(), TransactionStep.COMMIT))) == 0
    assert [each["operation"] for each in decode_all(take(filter.to_broker))] == [
        TransactionStep.ROLL_BACK
    ]
    refusal, rolled_back = (each["error"][1] for each in decode_all(take(filter.to_client)))
    assert refusal.endswith(b"write to: queue://closed")
    assert b"rolled back" in rolled_back
    assert len(harness.events("denied")) == 1


def test_a_long_openwire_message_is_judged_again_when_it_is_whole(harness):
    filter, frame = openwire_filter(harness.session()), encode(message(body=BODY))
    assert feed(filter, frame[:-1]) == len(frame)
    harness.change_rules(NO_WRITING, filter)
    filter.from_client(frame[-1:])
    assert take(filter.to_broker) == b""
    assert [each["type"] for each in decode_all(take(filter.to_client))] == [Type.EXCEPTION]


@pytest.mark.parametrize("headers", [b"", COUNTED, COUNTED + b"amq-msg-type:text\n"])
def test_a_denied_stomp_body_is_dropped_as_it_arrives(harness, headers):
    filter = stomp_filter(harness.session())
    denied = b"SEND\ndestination:closed\nreceipt:1\n" + headers + b"\n" + BODY + b"\0"
    assert feed(filter, denied + SHORT) == 0
    assert take(filter.to_broker).lstrip(b"\n") == SHORT
    assert take(filter.to_client).count(b"\nreceipt-id:1\n") == 1


def test_a_counted_stomp_body_is_streamed(harness):
    filter = stomp_filter(harness.session())
    assert feed(filter, STREAMED[:-1]) == 0
    assert take(filter.to_broker) == STREAMED[:-1]
    filter.from_client(b"\0" + SHORT)
    assert take(filter.to_broker) == b"\0" + SHORT


@pytest.mark.parametrize("headers", [b"", COUNTED + b"amq-msg-type:text\n", COUNTED + b"a:\\n\n"])
def test_a_stomp_body_that_could_be_a_forgery_is_gathered(harness, headers):
    filter = stomp_filter(harness.session())
    assert feed(filter, SEND + headers + b"\n" + BODY) > len(BODY)
    assert take(filter.to_broker).strip(b"\n") == b""
    filter.from_client(b"\0")
    assert take(filter.to_broker).endswith(b"\n\n" + BODY + b"\0")


def test_an_overlong_nul_is_found_across_two_steps_of_the_search(harness):
    filter = stomp_filter(harness.session())
    feed(filter, SEND + b"\n" + b"x" * (MAX_SHORT_BODY_BYTES - 1) + b"\xc0\x80\0")
    assert take(filter.to_broker).strip(b"\n") == b""
    assert b"overlong" in take(filter.to_client)


def test_a_streamed_frame_with_a_false_length_is_never_finished(harness):
    filter = stomp_filter(harness.session())
    with pytest.raises(ProtocolError, match="does not end"):
        feed(filter, STREAMED[:-1] + b"y\0")
    assert take(filter.to_broker) == STREAMED[:-1]


@pytest.mark.parametrize("change", ["rules", "removal", "goodbye"])
def test_a_streamed_frame_that_is_no_longer_allowed_is_never_finished(harness, change):
    filter, frame = stomp_filter(harness.session()), STREAMED.replace(b"open.a", b"existing.q")
    filter.access.catalog.note(Destination(Kind.QUEUE, "existing.q"), exists=True)
    filter.from_client(frame[:READ])
    if change == "rules":
        harness.change_rules([], filter)
    elif change == "removal":
        filter.access.catalog.forget()
    else:
        filter.end(CloseReason.CLOSED, "closed")
    filter.from_client(frame[READ:])
    assert filter.closing
    assert b"\0" not in take(filter.to_broker)
    assert take(filter.to_client).startswith(b"ERROR\n")


@pytest.mark.parametrize("finished", [True, False])
def test_a_streamed_frame_cannot_shield_a_revoked_subscription(harness, finished):
    filter = stomp_filter(harness.session())
    filter.from_client(SUBSCRIBE + b"\n\0")
    take(filter.to_broker)
    filter.from_client(STREAMED[:READ])
    harness.change_rules(NO_READING, filter)
    if finished:
        filter.from_client(STREAMED[READ:])
        assert take(filter.to_broker).startswith(STREAMED + b"UNSUBSCRIBE\n")
    else:
        wait(harness, filter, 4)
        assert filter.closing
        assert take(filter.to_broker) == STREAMED[:READ]


def test_a_drain_lets_a_streamed_frame_finish_and_takes_no_other(harness):
    filter = stomp_filter(harness.session())
    filter.from_client(STREAMED[:READ])
    filter.start_drain()
    wait(harness, filter, 1)
    filter.from_client(STREAMED[READ:] + SHORT)
    frame, barrier, rest = take(filter.to_broker).split(b"\0")
    assert (frame + b"\0", barrier.split()[0], rest) == (STREAMED, b"DISCONNECT", b"")


@pytest.mark.parametrize("start", [SEND + b"\n", b"SEND\ndestination:closed\n" + COUNTED + b"\n"])
def test_the_broker_gets_heart_beats_only_while_a_withheld_body_keeps_coming(harness, start):
    filter = stomp_filter(harness.session(), heart_beat=1)
    filter.from_client(start)
    take(filter.to_broker)
    for _ in range(3):
        filter.from_client(b"x")
        wait(harness, filter, 0.3)
        assert take(filter.to_broker) == b"\n"
    wait(harness, filter, 0.3)
    assert take(filter.to_broker) == b""


@pytest.mark.parametrize(
    ("make", "sent"),
    [
        (stomp_filter, SUBSCRIBE + b"receipt:1\n\n\0SEND\n\n\0" + SEND + b"\n" + BODY),
        (
            openwire_filter,
            b"".join(map(encode, (consumer(), message("no"), message(body=BODY))))[:-1],
        ),
    ],
    ids=["stomp", "openwire"],
)
def test_a_closed_filter_is_freed_without_the_garbage_collector(harness, make, sent):
    filter = make(harness.session())
    feed(filter, sent)
    harness.change_rules(NO_READING, filter)
    filter.start_drain()
    wait(harness, filter, 1)
    gc.disable()
    try:
        filter.dispose()
        references = [weakref.ref(filter), weakref.ref(filter.access)]
        del filter
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_a_streamed_request_cannot_have_the_broker_answer_to_a_queue_denied_meanwhile(harness):
    rules = [*RULES, {"users": "alice", "allow": "all", "queue": "ActiveMQ.Statistics.>"}]
    filter = stomp_filter(harness.session())
    harness.change_rules(rules, filter)
    head = b"SEND\ndestination:ActiveMQ.Statistics.Broker\nreply-to:open.a\n" + COUNTED + b"\n"
    feed(filter, head + BODY)
    assert take(filter.to_broker).endswith(BODY)
    harness.change_rules([*rules, {"users": "alice", "deny": "write", "queue": "open.a"}], filter)
    filter.from_client(b"\0")
    assert take(filter.to_broker) == b""
    assert b"write to: queue://open.a" in take(filter.to_client)
