"""Brokers that lack a request or a version, or are slow to renew a login."""

import pytest

from mqgate.brokers.kafka.protocol.renewal import MAX_RENEWAL_SECONDS
from mqgate.errors import BrokerUnavailable, ProtocolError
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    header_of,
    kafka_harness,
    offering,
)
from tests.brokers.kafka.wire import fetching, frame, producing


@pytest.mark.parametrize(
    ("api", "fields"), [("Fetch", fetching("ok")), ("Produce", producing("ok"))]
)
def test_a_version_that_the_broker_lacks_is_not_forwarded(api, fields):
    connection = FilteredConnection(kafka_harness(), versions=offering(Fetch=2, Produce=2))
    assert connection.exchange(frame(api, 2, **fields))[0]  # the fast path now knows the topic
    with pytest.raises(ProtocolError, match=f"the broker does not offer {api} v4"):
        connection.client(frame(api, 4, **fields))
    assert connection.forwarded() == b""


def test_what_mqgate_needs_and_the_broker_lacks_is_named():
    connection = FilteredConnection(kafka_harness(), versions=offering(Metadata=0))
    with pytest.raises(BrokerUnavailable, match="the broker lacks Metadata v1 to"):
        connection.client(frame("Metadata", 0, topics=[{"name": "ok"}]))
    assert connection.forwarded() == b""


@pytest.mark.parametrize("answers", [True, False])
def test_a_renewal_that_the_broker_leaves_unanswered_ends_the_connection(answers):
    account = {"address": "127.0.0.1:7001", "username": "mqgate", "password": "mqgate-pw"}
    harness = kafka_harness(listener={"upstream": account})
    connection = FilteredConnection(harness, lifetime=2)
    harness.time += 2
    sent = connection.client(frame("Heartbeat", 4, group_id="ok"))
    while answers and header_of(sent).api != "Heartbeat":
        connection.broker(answer_to(sent))
        sent = connection.forwarded()
    harness.time += MAX_RENEWAL_SECONDS
    if answers:
        assert connection.broker(answer_to(sent)) == answer_to(sent)
    else:
        with pytest.raises(BrokerUnavailable, match="did not renew"):
            connection.settle()
