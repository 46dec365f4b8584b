"""The STOMP filter, driven with plain bytes."""

import itertools
import re

import pytest

from mqgate.errors import ProtocolError
from tests.brokers.activemq.commands import stomp_filter
from tests.brokers.activemq.environment import RULES, USERS
from tests.support.sessions import FilterHarness, take

SEND = b"SEND\ndestination:/queue/open.a\n"
SUBSCRIBE = b"SUBSCRIBE\nid:1\ndestination:/queue/open.a\n"
NO_READING = [*RULES, {"users": "alice", "deny": "read", "queue": "open.a"}]


@pytest.fixture
def harness():
    return FilterHarness("stomp", RULES, USERS, limits={"frame_size": 100_000})


@pytest.fixture
def filter(harness):
    return stomp_filter(harness.session())


def say(filter, data):
    """What the broker and the client then get, with no wait for receipts from the broker."""
    filter.from_client(data)
    filter.answers.flush()
    return take(filter.to_broker).lstrip(b"\n"), take(filter.to_client)


FATAL = {
    "prefix of a command": (b"SUB\nid:1\ndestination:closed\n\n\0", "unknown"),
    "second login": (b"CONNECT\nlogin:x\n\n\0", "repeated"),
    "one-letter line": (b"SEND\nx\ndestination:open.a\n\n\0", "NAME:VALUE"),
    "NUL in a header": (SEND + b"a:\0SEND\n\n\0", "NUL"),
    "negative length": (SEND + b"content-length:-1\n\n\0", "not a number"),
    "signed length": (SEND + b"content-length:+1\n\nx\0", "not a number"),
    "surplus bytes": (SEND + b"content-length:1\n\nxy\0", "does not end"),
    "frame in a body": (b"BEGIN\ntransaction:1\ncontent-length:7\n\n\0SEND\n\n\0", "only SEND"),
    "oversized by length": (SEND + b"content-length:100001\n\n", "over the limit"),
    "oversized by body": (SEND + b"\n" + b"x" * 100_001, "over the limit"),
    "long header": (SEND + b"a:" + b"\\x" * 4000 + b"\n\n\0", "longer than"),
    "endless headers": (SEND + b"a:b\n" * 20_000, "longer than"),
    "many headers": (SEND + b"a:b\n" * 1001 + b"\n\0", "more than 1000"),
    "id with a return": (b"SUBSCRIBE\nid:a\\rb\ndestination:open.a\n\n\0", "carriage return"),
    "id that is not text": (b"SUBSCRIBE\nid:\xff\ndestination:open.a\n\n\0", "not UTF-8"),
}


@pytest.mark.parametrize(("frame", "cause"), FATAL.values(), ids=FATAL)
def test_bad_input_ends_the_connection_and_reaches_nobody(filter, frame, cause):
    say(filter, SEND + b"\n\0")
    with pytest.raises(ProtocolError, match=cause):
        filter.from_client(frame)
    assert take(filter.to_broker) == b""


@pytest.mark.parametrize(
    "frame",
    [
        b"SEND\ndestination:closed\ndestination:open.a\n",
        b"SEND\ndestination:/queue/open.a?x=y,/queue/open.b\n",
        b"SEND\ndestination:/queue/open.but.not.this?x=y\n",
        b"SEND\ndestination:/queue/open.but.not.this ?x=y\n",
        b"SEND\ndestination:/queue/ open.a\n",
        b"SEND\ndestination:/queue/open.a, /queue/open.b\n",
        b"SEND\ndestination:/queue/topic\\c//open.a,/queue/open.a\n",
        b"SEND\ndestination:/queue/open.\xff\n",
        b"SEND\ndestination:/queue/open.*\n",
        b"SEND\n",
        SEND + b"transformation:jms-object-xml\n",
        SEND + b"a:b\\nJMSXUserID\\croot\n",
        SUBSCRIBE + b"transformation:jms-xml\n",
        SUBSCRIBE + b"activemq.networkSubscription:true\n",
        SUBSCRIBE + b"activemq.SubscriptionName:x\n",
        b"SUBSCRIBE\nid:1\ndestination:/remote-temp-queue/ID\\cx\\c1\n",
        b"SUBSCRIBE\nid:1\ndestination:/topic/ActiveMQ.Advisory.Queue\n",
    ],
)
def test_a_refusal_is_an_error_with_the_receipt_id(filter, frame):
    forwarded, answer = say(filter, frame + b"receipt:a\\cb\n\n\0")
    assert forwarded == b""
    assert answer.startswith(b"ERROR\n")
    assert b"\nreceipt-id:a\\cb\n" in answer


@pytest.mark.parametrize(
    ("version", "given", "forwarded"),
    [
        (b"1.2", b"destination: open.a \r\nx:1\r\nx:2\r\n\r\n", b"x:1\n\n"),
        (b"1.2", b"destination:open.a\nx: \\t\\c\\r\\n\n\n", b"x: \\\\t:\\r\\n\n\n"),
        (b"1.2", b"destination:open.a\n JMSXUserID:root\n\n", b"\n"),
        (b"1.1", b"destination:open.a\nx:\\r\n\n", b"x:\\\\r\n\n"),
        (b"1.0", b"destination:open.a\nx: a\\nb \n\n", b"x:a\\nb\n\n"),
        (b"1.0", b"destination:open.a\ncontent-length: 00\n\n", b"content-length:0\n\n"),
    ],
)
def test_the_broker_gets_one_spelling_of_each_frame(harness, version, given, forwarded):
    filter = stomp_filter(harness.session(), version)
    assert say(filter, b"SEND\n" + given + b"\0") == (SEND + forwarded + b"\0", b"")


@pytest.mark.parametrize("data", [b"\n", b"\r\n", SEND, b"SEND\ndestination:closed\n\n\0"])
def test_the_broker_hears_a_heart_beat_whenever_it_gets_nothing_else(filter, data):
    filter.from_client(data)
    assert take(filter.to_broker) == b"\n"


def test_unsubscribe_cannot_create_a_temporary_destination(filter):
    forwarded, _ = say(filter, b"UNSUBSCRIBE\nid:1\ndestination:/temp-queue/a\n\n\0")
    assert forwarded == b"UNSUBSCRIBE\nid:1\n\n\0"


def test_a_frame_is_judged_by_the_rules_in_force_when_it_ends(harness, filter):
    say(filter, SEND + b"\nfirst\0" + SEND + b"\nsec")
    harness.change_rules([], filter)
    forwarded, answer = say(filter, b"ond\0")
    assert (forwarded, answer[:5]) == (b"", b"ERROR")


def test_an_error_never_lands_inside_a_message(filter):
    filter.from_broker(b"MESSAGE\ncontent-length:4\n\na\0")
    filter.from_client(b"SEND\ndestination:closed\n\n\0")
    filter.from_broker(b"cd\0\n")
    assert take(filter.to_client).startswith(b"MESSAGE\ncontent-length:4\n\na\0cd\0ERROR\n")


@pytest.mark.parametrize("answered", [True, False])
def test_a_revoked_subscription_ends_the_connection_unless_the_broker_cancels(
    harness, filter, answered
):
    say(filter, SUBSCRIBE + b"\n\0")
    harness.change_rules(NO_READING, filter)
    receipt = re.fullmatch(rb"UNSUBSCRIBE\nid:1\nreceipt:(.+)\n\n\0", take(filter.to_broker))[1]
    if answered:
        filter.from_broker(b"RECEIPT\nreceipt-id:%s\n\n\0\n" % receipt)
    harness.time += 4
    filter.wake()
    assert receipt not in take(filter.to_client)
    assert (filter.closing is None) == answered


def test_a_subscription_cannot_hide_from_revocation_behind_a_reused_id(harness, filter):
    say(filter, SUBSCRIBE + b"\n\0SUBSCRIBE\nid:1\ndestination:open.b\n\n\0")
    assert filter.consuming() == ["queue://open.a", "queue://open.b"]
    harness.change_rules(NO_READING, filter)
    assert filter.closing


def test_revocation_dooms_an_open_transaction(harness, filter):
    say(filter, SUBSCRIBE + b"\n\0BEGIN\ntransaction:t\n\n\0ACK\nid:9\ntransaction:t\n\n\0")
    harness.change_rules(NO_READING, filter)
    assert say(filter, b"COMMIT\ntransaction:t\n\n\0")[0].endswith(b"\0ABORT\ntransaction:t\n\n\0")


@pytest.mark.parametrize("version", [b"1.0", b"1.1", b"1.2"])
@pytest.mark.parametrize(
    "ids",
    [
        b"id:ID\\ca-1\\c2\n",
        b"message-id:ID:a\nsubscription:1\n",
        b"subscription:1\nmessage-id:m\n",
        b"id:a\\\\c\n",
        b"id: a \n",
        b"id:a\nid:b\n",
        b"id:a\r\n",
        b"id:a\ntransformation:x\n",
    ],
)
def test_an_ack_is_the_same_by_either_path(harness, version, ids):
    data = (b"ACK\n" + ids + b"\n\0\n") * 2 + b"SEND\ndestination:closed\n\n\0"
    whole, cut = (stomp_filter(harness.session(), version) for _ in range(2))
    for piece in re.split(rb"(?=\0)", data):  # the fast path takes only whole frames
        cut.from_client(piece)
    forwarded, answers = say(cut, b"")
    assert say(whole, data) == (forwarded.replace(b"\0\n", b"\0").rstrip(b"\n"), answers)


def test_what_the_broker_would_ignore_is_not_forwarded(filter):
    options = SUBSCRIBE.replace(b"open.a", b"open.a?consumer.exclusive=true&consumer.priority=9")
    ignored = b"activemq.subcriptionName:old\nactivemq.prefetchsize:1\n"
    assert say(filter, options + ignored + b"\n\0") == (SUBSCRIBE + b"\n\0", b"")


@pytest.mark.parametrize(
    ("server", "passes"),
    [(b"ActiveMQ/5.11.4", False), (b"", False), (b"ActiveMQ/5.13.0", True), (b"ActiveMQ", True)],
)
def test_a_composite_is_refused_where_the_broker_would_read_other_names(harness, server, passes):
    filter = stomp_filter(harness.session())
    filter.access.broker_release = server.decode()
    frame = b"SEND\ndestination:/topic/open.a,/queue/open.b\n\n\0"
    forwarded, answer = say(filter, frame)
    assert (forwarded, b"5.12.3" in answer) == ((frame, False) if passes else (b"", True))


def test_a_run_of_short_messages_yields_when_its_time_is_up(harness):
    session, ticks, frame = harness.session(), itertools.count(), SEND + b"\n\0"
    session.now = lambda: next(ticks) * 0.004
    filter = stomp_filter(session)
    say(filter, frame)
    filter.from_client(frame * 7000)
    first = take(filter.to_broker)
    assert 0 < len(first) < len(frame) * 7000
    while filter.client_paused:
        filter.wake()
    assert first + take(filter.to_broker) == frame * 7000
