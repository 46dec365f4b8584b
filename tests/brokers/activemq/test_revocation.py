"""Ways in which a consumer could outlive its right to read, with the filters fed plain bytes."""

import re

import pytest

from mqgate.errors import ProtocolError
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import test_stomp_filter as stomp
from tests.brokers.activemq.commands import (
    an_id,
    command,
    consumer,
    dispatch,
    openwire_filter,
    stomp_filter,
)
from tests.brokers.activemq.environment import RULES, USERS
from tests.brokers.activemq.test_openwire_filter import NO_READING, refusal, say
from tests.support.sessions import FilterHarness, take

UNSUBSCRIBE = b"UNSUBSCRIBE\nid:1\n\n\0"
MANY = ",".join(f"open.{number}" for number in range(100))


@pytest.fixture
def harness():
    return FilterHarness("openwire", RULES, USERS)


def removal(kind=Type.CONSUMER_ID, value=1):
    return command(Type.REMOVE, id=an_id(kind, value=value))


def answer(filter, forwarded, kind=b"RECEIPT"):
    for receipt in re.findall(rb"\nreceipt:(.+)\n", forwarded):
        filter.from_broker(b"%s\nreceipt-id:%s\n\n\0\n" % (kind, receipt))


def closes(harness, filter):
    harness.time += 4
    filter.wake()
    return filter.closing is not None


@pytest.mark.parametrize("kind", [Type.CONSUMER_ID, Type.SESSION_ID, Type.CONNECTION_ID])
def test_a_removal_that_the_broker_has_not_read_hides_no_consumer(harness, kind):
    filter = openwire_filter(harness.session())
    say(filter, consumer(), removal(kind))
    harness.change_rules(NO_READING, filter)
    filter.from_broker(encode(dispatch()))
    assert take(filter.to_client) == b""
    with pytest.raises(ProtocolError, match="used twice"):
        say(filter, consumer("open.b"))


@pytest.mark.parametrize("answered", [True, False])
def test_removed_ids_are_forgotten_only_when_the_broker_confirms(harness, answered):
    filter = openwire_filter(harness.session())
    for value in range(300):
        forwarded, answers = say(filter, consumer(value=value), removal(value=value))
        assert answers == []
        for flush in forwarded[2:]:
            if answered:
                filter.from_broker(encode({"type": Type.RESPONSE, "answers": flush["command"]}))
    if answered:
        assert len(say(filter, consumer("open.b"))[0]) == 1
    else:
        with pytest.raises(ProtocolError, match="used twice"):
            say(filter, consumer("open.b"))


@pytest.mark.parametrize("answered", [True, False])
def test_an_unsubscribe_that_the_broker_has_not_read_hides_no_subscription(harness, answered):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"\n\0" + UNSUBSCRIBE)
    harness.change_rules(NO_READING, filter)
    if answered:
        answer(filter, take(filter.to_broker))
        assert take(filter.to_client).strip() == b""
    assert closes(harness, filter) != answered


def test_a_stomp_client_may_subscribe_and_unsubscribe_for_ever(harness):
    filter = stomp_filter(harness.session())
    subscribe = b"SUBSCRIBE\nid:1\ndestination:%s\n\n\0" % MANY.encode()
    for _ in range(150):
        answer(filter, stomp.say(filter, subscribe + UNSUBSCRIBE)[0])
    harness.change_rules(RULES, filter)
    assert not closes(harness, filter)


def test_an_error_is_no_proof_that_a_subscription_was_cancelled(harness):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"\n\0")
    harness.change_rules(NO_READING, filter)
    answer(filter, take(filter.to_broker), b"ERROR")
    assert closes(harness, filter)


@pytest.mark.parametrize("history", ["revoked", "restored by failover", "session closed"])
def test_the_error_for_a_stopped_consumer_comes_once_when_it_may_read_again(harness, history):
    filter = openwire_filter(harness.session(), reconnect=history == "restored by failover")
    if history != "restored by failover":
        say(filter, consumer())
    harness.change_rules(NO_READING, filter)
    again = [consumer(wants_answer=False)] if history == "restored by failover" else []
    forwarded, told = say(filter, *again)
    assert Type.CONSUMER not in [each["type"] for each in forwarded]
    assert [each["type"] for each in told] == [Type.CONSUMER_CONTROL]
    if history == "session closed":
        say(filter, removal(Type.SESSION_ID))
    for rules, errors in ((NO_READING, 0), (RULES, history != "session closed"), (RULES, 0)):
        harness.change_rules(rules, filter)
        assert [each["type"] for each in say(filter)[1]] == [Type.CONNECTION_ERROR] * errors


def test_a_topic_cannot_be_browsed(harness):
    browser = consumer(kind=Type.TOPIC, browser=True)
    assert "browsed" in refusal(openwire_filter(harness.session()), browser)
    frame = b"SUBSCRIBE\nid:1\nbrowser:true\ndestination:/topic/open.a,/queue/open.a\n\n\0"
    forwarded, error = stomp.say(stomp_filter(harness.session()), frame)
    assert (forwarded, b"browsed" in error) == (b"", True)


def test_a_later_transaction_cannot_commit_with_a_revoked_subscriptions_message(harness):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"ack:client\n\n\0")
    harness.change_rules(NO_READING, filter)
    stomp.say(filter, b"BEGIN\ntransaction:t\n\n\0")
    with pytest.raises(ProtocolError, match="stopped"):
        filter.from_client(b"ACK\nid:9\ntransaction:t\n\n\0COMMIT\ntransaction:t\n\n\0")
    assert take(filter.to_broker) == b""


@pytest.mark.parametrize("answer", [b"RECEIPT", b"ERROR"], ids=["allowed", "no advisory rights"])
def test_a_receipt_waits_for_the_broker_since_it_covers_earlier_frames(harness, answer):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"\n\0")
    harness.change_rules(NO_READING, filter)
    take(filter.to_client)
    take(filter.to_broker)
    forwarded, answered = stomp.say(filter, b"UNSUBSCRIBE\nid:1\nreceipt:mine\n\n\0")
    first, last = re.findall(rb"\nreceipt:(.*)", forwarded)
    filter.from_broker(b"%b\nreceipt-id:%b\n\n\0\n" % (answer, first))
    assert answered + take(filter.to_client) == b""
    filter.from_broker(b"%b\nreceipt-id:%b\n\n\0\n" % (answer, last))
    assert take(filter.to_client) == b"RECEIPT\nreceipt-id:mine\n\n\0\n"


def test_the_line_feed_behind_a_hidden_answer_is_hidden_wherever_a_read_ends(harness):
    filter = stomp_filter(harness.session())
    stomp.say(filter, stomp.SUBSCRIBE + b"\n\0")
    harness.change_rules(NO_READING, filter)
    take(filter.to_client)
    receipt = re.findall(rb"\nreceipt:(.*)", take(filter.to_broker))[-1]
    answer = b"ERROR\nreceipt-id:%b\n\nwhy\0\n" % receipt
    for cut in range(1, len(answer)):
        filter.from_broker(answer[:cut])
        filter.from_broker(answer[cut:])
        assert take(filter.to_client) == b""
    filter.from_broker(b"\n")
    assert take(filter.to_client) == b"\n"  # a heart-beat


def test_the_work_of_a_reload_is_bounded_by_counting_each_part_of_a_composite(harness):
    filter = openwire_filter(harness.session())
    say(filter, *(consumer(MANY, value=value) for value in range(100)), removal())
    say(filter, consumer(MANY, value=100))
    with pytest.raises(ProtocolError, match="more than 10000"):
        say(filter, consumer(MANY, value=101))
    frames = (b"SUBSCRIBE\nid:%d\ndestination:%s\n\n\0" % (n, MANY.encode()) for n in range(101))
    with pytest.raises(ProtocolError, match="more than 10000"):
        stomp_filter(harness.session()).from_client(b"".join(frames))
