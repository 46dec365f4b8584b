"""Requests that are cheap to send and costly to answer."""

import struct
import threading
import uuid

import pytest

from mqgate.errors import ProtocolError
from mqgate.wire.kafka import codec
from mqgate.wire.kafka.decoder import MIN_LAZY_MESSAGE_BYTES, LazyArray
from mqgate.wire.kafka.framing import framed
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    frames,
    header_of,
    kafka_harness,
    ticking_session,
)
from tests.brokers.kafka.wire import fetching, frame, producing
from tests.support.sessions import take

MANY = 4000
BROKERS = [{"node_id": 1, "host": "broker.internal", "port": 9092}]


@pytest.fixture
def made_on_loop(monkeypatch):
    """Runs a function, and counts the entries that it builds on the event loop's thread."""

    def run(function, *arguments):
        threads, build = [], codec._build

        def noting(*given):
            threads.append(threading.current_thread())
            return build(*given)

        with monkeypatch.context() as patch:
            patch.setattr(codec, "_build", noting)
            function(*arguments)
        return threads.count(threading.current_thread())

    return run


def test_many_partitions_in_a_small_request_are_refused_on_another_thread(made_on_loop):
    connection = FilteredConnection(kafka_harness())
    request = frame(
        "DescribeProducers", 0, topics=[{"name": "no", "partition_indexes": [0] * MANY}]
    )
    assert made_on_loop(connection.client, request) < 10
    assert len(header_of(request).read_response(connection.answered()).topics[0].partitions) == MANY


def test_a_long_request_of_mqgates_own_is_made_on_another_thread(made_on_loop):
    connection = FilteredConnection(kafka_harness())
    ids = [{"topic_id": uuid.UUID(int=1 + number)} for number in range(MANY)]
    assert made_on_loop(connection.client, frame("DeleteTopics", 6, topics=ids)) < 10

    connection = FilteredConnection(kafka_harness())
    missing = [{"name": f"ok{number}", "error_code": 3} for number in range(MANY)]
    sent = connection.client(
        frame("Metadata", 9, topics=[{"name": each["name"]} for each in missing])
    )
    connection.broker(answer_to(sent, brokers=BROKERS, topics=missing))
    assert made_on_loop(connection.broker, answer_to(connection.forwarded())) < 10
    assert b"ok3999" in connection.forwarded()


def test_a_revoked_fetch_with_many_refusals_is_answered_on_another_thread():
    harness = kafka_harness()
    connection = FilteredConnection(harness)
    topics = [{"topic": "ok", "partitions": [{}]}, {"topic": "no", "partitions": [{}] * MANY}]
    sent = connection.client(frame("Fetch", 12, topics=topics))
    harness.change_rules([], connection.filter)
    connection.filter.from_broker(answer_to(sent))
    assert connection.filter.to_client == []
    assert len(header_of(sent).read_response(connection.answered()).responses) == 2


def test_a_read_full_of_produce_errors_is_not_rewritten_in_one_slice():
    harness, request = kafka_harness(), frame("Produce", 10, **producing("ok"))
    connection = FilteredConnection(harness, ticking_session(harness))
    connection.exchange(request)
    connection.client(request * 100)
    failed = [{"error_code": 87, "error_message": "bad"}] * 300
    answer = answer_to(request, responses=[{"name": "ok", "partition_responses": failed}])
    connection.filter.from_broker(answer * 100)
    early = take(connection.filter.to_client)
    assert len(frames(early)) <= 10  # a slice lasts ten ticks
    assert early + connection.answered() == answer * 100


def test_a_reload_does_not_check_the_topics_of_many_fetches_in_one_slice():
    harness = kafka_harness()
    connection = FilteredConnection(harness, ticking_session(harness))
    request = frame("Fetch", 12, **fetching(*(f"ok{number}" for number in range(900))))
    sent = frames(connection.client(request * 8))
    harness.change_rules([], connection.filter)
    assert 0 < len(harness.events("revoked")) < 20
    back = frames(connection.broker(b"".join(map(answer_to, sent))))
    assert [len(header_of(request).read_response(each).responses) for each in back] == [900] * 8


@pytest.mark.parametrize(
    ("api", "version", "array", "entry"),
    [
        ("DescribeConfigs", 4, "resources", {"resource_type": 2, "resource_name": "ok"}),
        ("DescribeGroups", 5, "groups", "ok"),
        ("ConsumerGroupDescribe", 0, "group_ids", "ok"),
        ("DescribeTransactions", 0, "transactional_ids", "ok"),
        ("OffsetFetch", 8, "groups", {"group_id": "ok", "topics": None}),
    ],
)
def test_a_response_is_not_multiplied_by_repeating_a_name(api, version, array, entry):
    connection = FilteredConnection(kafka_harness(RULES))
    assert connection.exchange(frame(api, version, **{array: [entry] * 16}))[0]
    with pytest.raises(ProtocolError, match="one name over 16 times"):
        connection.client(frame(api, version, **{array: [entry] * 17}))
    assert connection.forwarded() == b""


def test_a_huge_response_is_not_decoded():
    connection, count = FilteredConnection(kafka_harness()), codec.MAX_RESPONSE_ENTRIES + 1
    connection.client(frame("DeleteGroups", 0, groups_names=["ok"]))
    with pytest.raises(ProtocolError, match="limit of entries"):
        connection.broker(framed(struct.pack(">iii", 1, 0, count) + bytes(4 * count)))


@pytest.mark.parametrize("version", [1, 12])
def test_a_large_clusters_partitions_are_not_all_held_at_once(version):
    connection, request = (
        FilteredConnection(kafka_harness()),
        frame("Metadata", version, topics=None),
    )
    partitions = [{"partition_index": n, "replica_nodes": [1, 2, 3]} for n in range(100)]
    topics = [{"name": f"ok{number}", "partitions": partitions} for number in range(100)]
    sent = connection.client(request)
    answer = answer_to(sent, topics=[*topics, {"name": "no", "partitions": partitions}])
    assert isinstance(header_of(sent).read_response(answer).topics[0].partitions, LazyArray)
    assert connection.broker(answer) == answer_to(request, topics=topics)


def test_a_brokers_address_is_hidden_in_a_lazily_decoded_response_too():
    connection = FilteredConnection(
        kafka_harness([{"users": "alice", "allow": "all", "cluster": "*"}])
    )
    node = {"resource_type": 4, "resource_name": "1"}
    padding = [{"name": "other", "value": "x" * 1024}] * (MIN_LAZY_MESSAGE_BYTES // 1024)
    configs = [{"name": "listeners", "value": "broker.internal"}, *padding]
    request = frame("DescribeConfigs", 4, resources=[node])
    _, back = connection.exchange(request, results=[{**node, "configs": configs}])
    assert [each.value for each in back.results[0].configs] == [None, *["x" * 1024] * len(padding)]
