"""Requests that are cheap to send and dear to answer."""

import struct
import threading
import tracemalloc
import uuid

import pytest

from mqgate.brokers.kafka import codec
from mqgate.brokers.kafka.framing import framed
from mqgate.errors import ProtocolError
from mqgate.transport.stream import READ_SIZE
from tests.brokers.kafka.driven import RULES, Driven, answer_to, frames, header_of, rig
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


def test_many_partitions_in_a_small_request_are_refused_aside(made_on_loop):
    gate = Driven(rig())
    request = frame(
        "DescribeProducers", 0, topics=[{"name": "no", "partition_indexes": [0] * MANY}]
    )
    assert made_on_loop(gate.client, request) < 10
    assert len(header_of(request).read_response(gate.answered()).topics[0].partitions) == MANY


def test_a_long_question_of_mqgates_own_is_made_aside(made_on_loop):
    gate = Driven(rig())
    ids = [{"topic_id": uuid.UUID(int=1 + number)} for number in range(MANY)]
    assert made_on_loop(gate.client, frame("DeleteTopics", 6, topics=ids)) < 10

    gate = Driven(rig())
    missing = [{"name": f"ok{number}", "error_code": 3} for number in range(MANY)]
    sent = gate.client(frame("Metadata", 9, topics=[{"name": each["name"]} for each in missing]))
    gate.broker(answer_to(sent, brokers=BROKERS, topics=missing))
    assert made_on_loop(gate.broker, answer_to(gate.forwarded())) < 10
    assert b"ok3999" in gate.forwarded()


def test_a_revoked_fetch_with_many_refusals_is_answered_aside():
    context = rig()
    gate = Driven(context)
    topics = [{"topic": "ok", "partitions": [{}]}, {"topic": "no", "partitions": [{}] * MANY}]
    sent = gate.client(frame("Fetch", 12, topics=topics))
    context.change_rules([], gate.filter)
    gate.filter.from_broker(answer_to(sent))
    assert gate.filter.to_client == []
    assert len(header_of(sent).read_response(gate.answered()).responses) == 2


def test_a_read_full_of_produce_errors_is_not_remade_in_one_turn():
    gate, request = Driven(rig()), frame("Produce", 10, **producing("ok"))
    gate.exchange(request)
    gate.client(request * 20)
    failed = [{"error_code": 87, "error_message": "bad"}] * 300
    answer = answer_to(request, responses=[{"name": "ok", "partition_responses": failed}])
    gate.filter.from_broker(answer * 20)
    early = take(gate.filter.to_client)
    assert len(frames(early)) < 5
    assert early + gate.answered() == answer * 20


def test_a_reload_does_not_check_the_topics_of_many_fetches_in_one_turn():
    context = rig()
    gate = Driven(context)
    request = frame("Fetch", 12, **fetching(*(f"ok{number}" for number in range(900))))
    sent = frames(gate.client(request * 8))
    context.change_rules([], gate.filter)
    assert context.events("revoked") == []
    back = frames(gate.broker(b"".join(map(answer_to, sent))))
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
    gate = Driven(rig(RULES))
    assert gate.exchange(frame(api, version, **{array: [entry] * 16}))[0]
    with pytest.raises(ProtocolError, match="one name over 16 times"):
        gate.client(frame(api, version, **{array: [entry] * 17}))
    assert gate.forwarded() == b""


def test_a_vast_response_is_not_unpacked():
    gate, count = Driven(rig()), codec.MAX_ANSWER_ENTRIES + 1
    gate.client(frame("DeleteGroups", 0, groups_names=["ok"]))
    with pytest.raises(ProtocolError, match="limit of entries"):
        gate.broker(framed(struct.pack(">iii", 1, 0, count) + bytes(4 * count)))


@pytest.mark.parametrize(("topic", "copies"), [("ok", 1), ("ok-new", 2), ("no", 1)])
def test_a_large_produce_is_copied_only_as_it_comes_and_once_if_encoded_again(topic, copies):
    gate = Driven(rig())
    gate.exchange(frame("Produce", 12, **producing("ok")))
    request = frame("Produce", 12, **producing(topic, records=bytes(range(256)) * 40_000))
    tracemalloc.start()
    try:
        for at in range(0, len(request), READ_SIZE):
            gate.filter.from_client(request[at : at + READ_SIZE])
        gate.settle()
        assert tracemalloc.get_traced_memory()[1] < (copies + 0.5) * len(request)
    finally:
        tracemalloc.stop()
    assert gate.forwarded() == (b"" if topic == "no" else request)


@pytest.mark.parametrize("version", [1, 12])
def test_a_large_clusters_partitions_are_not_all_held_at_once(version):
    gate, request = Driven(rig()), frame("Metadata", version, topics=None)
    partitions = [{"partition_index": n, "replica_nodes": [1, 2, 3]} for n in range(100)]
    topics = [{"name": f"ok{number}", "partitions": partitions} for number in range(100)]
    sent = gate.client(request)
    answer = answer_to(sent, topics=[*topics, {"name": "no", "partitions": partitions}])
    assert isinstance(header_of(sent).read_response(answer).topics[0].partitions, codec.Packed)
    assert gate.broker(answer) == answer_to(request, topics=topics)


def test_a_brokers_address_is_hidden_in_a_packed_response_too():
    gate = Driven(rig([{"users": "alice", "allow": "all", "cluster": "*"}]))
    node = {"resource_type": 4, "resource_name": "1"}
    padding = [{"name": "other", "value": "x" * 1024}] * (codec.PACKED_FROM // 1024)
    configs = [{"name": "listeners", "value": "broker.internal"}, *padding]
    request = frame("DescribeConfigs", 4, resources=[node])
    _, back = gate.exchange(request, results=[{**node, "configs": configs}])
    assert [each.value for each in back.results[0].configs] == [None, *["x" * 1024] * len(padding)]
