"""mqgate's own answers take their place among the broker's."""

import pytest

from mqgate.brokers.activemq.answers import MAX_WAIT_SECONDS
from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq.commands import decode_all, message, openwire_filter, stomp_filter
from tests.brokers.activemq.environment import RULES, USERS
from tests.support.sessions import FilterHarness, settle, take


class OpenWire:
    make = staticmethod(openwire_filter)

    def send(name, number):
        return encode(message(name, command=number))

    def answer(number):
        return encode({"type": Type.RESPONSE, "answers": number})

    def answered(data):
        return [each["answers"] for each in decode_all(data)]


class Stomp:
    make = staticmethod(stomp_filter)

    def send(name, number):
        return b"SEND\ndestination:%s\nreceipt:%d\n\n\0" % (name.encode(), number)

    def answer(number):
        return b"RECEIPT\nreceipt-id:%d\n\n\0\n" % number

    def answered(data):
        return [int(each.partition(b"\n")[0]) for each in data.split(b"\nreceipt-id:")[1:]]


pytestmark = pytest.mark.parametrize("protocol", [OpenWire, Stomp])


@pytest.fixture
def harness():
    return FilterHarness("openwire", RULES, USERS)


@pytest.mark.parametrize("read_size", [1, 7, 1000])
def test_a_denial_follows_earlier_answers_and_precedes_later_ones(harness, protocol, read_size):
    filter = protocol.make(harness.session())
    # The second request repeats the first, so it takes the fast path.
    sends = [("open.a", 1), ("open.a", 1), ("closed", 2), ("open.a", 3), ("closed", 4)]
    filter.from_client(b"".join(protocol.send(*each) for each in sends))
    assert filter.to_client == []
    answers = b"".join(map(protocol.answer, (1, 1, 3)))
    for at in range(0, len(answers), read_size):
        filter.from_broker(answers[at : at + read_size])
    assert protocol.answered(take(filter.to_client)) == [1, 1, 2, 3, 4]
    assert filter.held_bytes == 0


def test_a_producer_that_the_broker_holds_back_delays_a_denial_only_briefly(harness, protocol):
    filter = protocol.make(harness.session())
    filter.from_client(protocol.send("open.a", 1) + protocol.send("closed", 2))
    harness.time += MAX_WAIT_SECONDS
    settle(filter)
    filter.from_broker(protocol.answer(1))
    filter.from_client(protocol.send("open.a", 3) + protocol.send("closed", 4))
    filter.from_broker(protocol.answer(3))
    assert protocol.answered(take(filter.to_client)) == [2, 1, 3, 4]


def test_a_client_is_not_read_while_many_denials_wait(harness, protocol):
    filter = protocol.make(harness.session())
    filter.from_client(protocol.send("open.a", 1) + protocol.send("closed", 2) * 1000)
    assert filter.client_paused
    assert 0 < filter.held_bytes < 20_000
    filter.from_broker(protocol.answer(1))
    assert protocol.answered(take(filter.to_client)) == [1] + [2] * 1000
    assert not filter.client_paused
