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
    name_of,
)
from tests.brokers.kafka.samples import EVERY_KIND_OF_FILE
from tests.brokers.kafka.wire import fetching, frame, made_up_id, naming, producing

KNOWN = {b"ok": b"ok", b"ok2": b"ok2"}
KNOWN_IDS = {made_up_id(name.decode()).bytes: name for name in KNOWN}
WRITES = [frame("Produce", v, **producing("ok", "ok2")) for v in (2, 7, 9, 12, 13)] + [
    frame("Produce", v, **producing("ok", transactional_id="ok")) for v in (3, 11)
]
PARTLY_DENIED = [
    frame("Produce", v, **producing(*topics))
    for v in (7, 12, 13)
    for topics in (["no", "ok"], ["ok", "no", "ok3"], ["ok3"])
]
SESSION_ID = 77
FORGOTTEN = [{**naming("ok2", "topic"), "partitions": [0]}]
IN_SESSION = {"session_id": SESSION_ID, "session_epoch": 1, "forgotten_topics_data": FORGOTTEN}
READS = [frame("Fetch", v, **fetching("ok", "ok2", session_epoch=0)) for v in (4, 7, 12, 13, 18)]
READS += [frame("Fetch", v, **fetching("ok", **IN_SESSION)) for v in (11, 18)]
OTHERS = [frame(api.name, v) for api in APIS.values() for v in {api.lowest, api.highest}]


@functools.cache
def _login():
    harness = kafka_harness()
    return harness, harness.session()


def warmed_connection():
    """A filter that already knows the topics in `KNOWN`, and has a fetch session with them."""
    harness, session = _login()
    harness.log.clear()
    connection = FilteredConnection(harness, session, names_ids=True)
    for request in (WRITES[0], WRITES[4], WRITES[-1], READS[0]):
        connection.exchange(request)
    connection.exchange(READS[4], session_id=SESSION_ID)
    return connection


def requests(data):
    """Only names that begin with `ok` may be written or read, and only in the user's session."""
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
            assert all(name_of(topic).startswith("ok") for topic in topics)
            assert api == "Produce" or request.session_id in (0, SESSION_ID)


def large_produce(data):
    """`requests`, with every Produce request read as a large one is."""
    with mock.patch("mqgate.brokers.kafka.protocol.filter.MAX_SMALL_MESSAGE_BYTES", 0):
        requests(data)


def walks(data):
    """What a walk accepts, the codec reads the same way, to the last byte."""
    whole = framed(data)
    with contextlib.suppress(*fast_path.OVERRUN):
        if whole[4:7] == b"\0\0\0" and whole[7] <= 13:
            acks = fast_path.produce(whole, 0, len(whole), KNOWN, KNOWN_IDS, KNOWN)
            if acks is not None:
                request = decoded(whole)
                assert bool(acks) == bool(request.acks)
                assert {name_of(topic).encode() for topic in request.topic_data} <= KNOWN.keys()
                assert request.transactional_id in (None, "ok", "ok2")
                assert len(header_of(whole).write_request(request)) <= len(whole)
        elif whole[4:7] == b"\0\1\0" and whole[7] <= 18:
            _compare_fetch(whole)


def _compare_fetch(whole):
    if not (walked := fast_path.fetch(whole, KNOWN, KNOWN_IDS)):
        return
    # The one string that a walk passes unread is the rack, which guards nothing.
    try:
        request = decoded(whole)
    except ProtocolError as error:
        if "not UTF-8" in str(error):
            return
        raise
    assert (request.replica_id, request.replica_state) == (-1, None)
    assert (request.session_id, request.session_epoch) == (walked.session_id, walked.epoch)
    names = KNOWN_IDS if walked.version >= 13 else KNOWN
    for topics, found in (
        (request.topics, walked.partitions),
        (request.forgotten_topics_data, walked.forgotten),
    ):
        assert [name_of(topic).encode() for topic in topics] == [names[key] for key, _ in found]


ASKED = [
    WRITES[3],
    WRITES[4],
    READS[2],
    READS[-1],
    *(frame("Fetch", version, **fetching("ok", "no")) for version in (4, 12, 18)),
    frame("Metadata", 12, topics=None),
    frame("FindCoordinator", 4, coordinator_keys=["ok"]),
]
LEADER = {"node_id": 1, "host": "broker.internal", "port": 9092}


def _answer(request):
    if header_of(request).api != "Fetch":
        return answer_to(request)
    partitions = [{"records": b"records", "aborted_transactions": [{}]}, {}, {}]
    topics = [{**naming("ok", "topic"), "partitions": partitions}]
    return answer_to(request, session_id=SESSION_ID, responses=topics, node_endpoints=[LEADER])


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
    "responses": [bytes([index]) + _answer(each)[4:] for index, each in enumerate(ASKED)],
    "importer": [text.encode() for text in EVERY_KIND_OF_FILE],
}
