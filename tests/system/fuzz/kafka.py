"""Kafka's filter, walks, codec and importer, fed arbitrary bytes."""

import contextlib
import functools
import tempfile
from pathlib import Path
from unittest import mock

from mqgate.brokers.kafka.importer import convert
from mqgate.brokers.kafka.protocol import fast_path
from mqgate.brokers.kafka.protocol.apis import APIS
from mqgate.diagnostics import ConfigError
from mqgate.errors import BrokerUnavailable, ProtocolError
from mqgate.wire.kafka.framing import framed
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    decoded,
    frames,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.samples import ACLS, JAAS, PROPERTIES
from tests.brokers.kafka.wire import fetching, frame, producing

KNOWN = {b"ok", b"ok2"}
WRITES = [frame("Produce", v, **producing("ok", "ok2")) for v in (2, 7, 9, 12)] + [
    frame("Produce", v, **producing("ok", transactional_id="ok")) for v in (3, 11)
]
PARTLY_DENIED = [
    frame("Produce", v, **producing(*topics))
    for v in (7, 12)
    for topics in (["no", "ok"], ["ok", "no", "ok3"], ["ok3"])
]
READS = [frame("Fetch", v, **fetching("ok", "ok2", session_epoch=0)) for v in (4, 7, 11, 12)]
OTHERS = [frame(api.name, v) for api in APIS.values() for v in {api.lowest, api.highest}]


@functools.cache
def _login():
    harness = kafka_harness()
    return harness, harness.session()


def warmed_connection():
    """A filter that already knows the names in `KNOWN`, and so takes its fast path."""
    harness, session = _login()
    harness.log.clear()
    connection = FilteredConnection(harness, session)
    for request in (WRITES[0], WRITES[-1], READS[0]):
        connection.exchange(request)
    return connection


def requests(data):
    """Only names that begin with `ok` may be written or read."""
    connection = warmed_connection()
    with contextlib.suppress(ProtocolError):
        connection.filter.from_client(framed(data))
        connection.settle()
    for sent in frames(b"".join(connection.filter.to_broker)):
        if len(sent) < 4 or framed(sent[4:]) != sent:
            continue  # the broker does not act on a request that is unfinished
        api = header_of(sent).api
        if api in ("Produce", "Fetch"):
            request = decoded(sent)
            topics = request.topic_data if api == "Produce" else request.topics
            assert all(
                getattr(t, "name" if api == "Produce" else "topic")[:2] == "ok" for t in topics
            )


def large_produce(data):
    """`requests`, with every Produce request read as a large one is."""
    with mock.patch("mqgate.brokers.kafka.protocol.filter.MAX_SMALL_MESSAGE_BYTES", 0):
        requests(data)


def walks(data):
    """What a walk accepts, the codec reads the same way, to the last byte."""
    whole = framed(data)
    with contextlib.suppress(*fast_path.OVERRUN):
        if whole[4:7] == b"\0\0\0" and whole[7] <= 12:
            acks = fast_path.produce(whole, 0, len(whole), KNOWN, KNOWN)
            if acks is not None:
                request = decoded(whole)
                assert bool(acks) == bool(request.acks)
                assert {topic.name.encode() for topic in request.topic_data} <= KNOWN
                assert request.transactional_id in (None, "ok", "ok2")
                assert len(header_of(whole).write_request(request)) <= len(whole)
        elif (
            whole[4:7] == b"\0\1\0" and whole[7] <= 12 and (walked := fast_path.fetch(whole, KNOWN))
        ):
            # The one string that a walk passes unread is the rack, which guards nothing.
            try:
                request = decoded(walked[0])
            except ProtocolError as error:
                if "not UTF-8" in str(error):
                    return
                raise
            assert [topic.topic.encode() for topic in request.topics] == walked[1]
            assert (request.replica_id, request.session_id, request.session_epoch) == (-1, 0, -1)
            assert not request.forgotten_topics_data


ASKED = [
    WRITES[3],
    READS[3],
    frame("Fetch", 12, **fetching("ok", "no")),
    frame("Fetch", 4, **fetching("ok", "no")),
    frame("Metadata", 12, topics=None),
    frame("FindCoordinator", 4, coordinator_keys=["ok"]),
]


def responses(data):
    """The first byte picks the request that the rest answers."""
    connection = warmed_connection()
    connection.client(ASKED[data[0] % len(ASKED) if data else 0])
    with contextlib.suppress(ProtocolError, BrokerUnavailable):
        connection.broker(framed(data[1:]))


def importer(data):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(ConfigError):
        path = Path(folder) / "input"
        path.write_bytes(data)
        convert([path])


TARGETS = {
    "requests": requests,
    "large_produce": large_produce,
    "walks": walks,
    "responses": responses,
    "importer": importer,
}
SEEDS = {
    "requests": [each[4:] for each in (*WRITES, *READS, *OTHERS)],
    "large_produce": [each[4:] for each in (*WRITES, *PARTLY_DENIED)],
    "walks": [each[4:] for each in (*WRITES, *READS)],
    "responses": [bytes([index]) + answer_to(each)[4:] for index, each in enumerate(ASKED)],
    "importer": [text.encode() for text in (ACLS, JAAS, PROPERTIES)],
}
