"""The addresses of new leaders, in responses that are whole or streamed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.brokers.kafka.protocol.fetch_response import _padding
from mqgate.errors import ProtocolError
from mqgate.wire.kafka.framing import after_tags, framed
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    frames,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.share_requests import entries, share_fetching
from tests.brokers.kafka.wire import fetching, frame, made_up_id, naming, producing

HARNESS = kafka_harness(listener={"sidecars": "kafka-{id}.mq.example.com:9092"})
SESSION = HARNESS.session()
LONG = "broker.internal" * 9
MOVED = {"error_code": 6, "current_leader": {"leader_id": 2, "leader_epoch": 3}}


def leaders(*nodes, host="broker.internal"):
    return [{"node_id": node, "host": host, "port": 19092, "rack": "a"} for node in nodes]


def addresses(response):
    return [(each.node_id, each.host, each.port, each.rack) for each in response.node_endpoints]


def sidecars(*nodes):
    return [(node, f"kafka-{node}.mq.example.com", 9092, "a") for node in nodes]


@pytest.fixture
def connection():
    return FilteredConnection(HARNESS, SESSION, names_ids=True)


@pytest.mark.parametrize("partitions", [1, 3000])
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("version", [10, 12, 13])
def test_a_produce_response_names_mqgate_for_the_new_leader(connection, version, known, partitions):
    request = frame("Produce", version, **producing("ok"))
    if known:
        connection.exchange(request)
    topics = [{**naming("ok", "name"), "partition_responses": [MOVED] * partitions}]
    _, back = connection.exchange(request, responses=topics, node_endpoints=leaders(2))
    assert addresses(back) == sidecars(2)
    assert back.responses[0].partition_responses[-1].current_leader.leader_id == 2
    assert connection.client(request) == request


@pytest.mark.parametrize(("api", "version"), [("Produce", 13), ("Fetch", 16)])
def test_a_leaders_port_is_opened_first_and_one_without_a_port_is_left_out(api, version):
    harness = kafka_harness(listener={"broker_ports": {"2": 9200}})
    request = frame(api, version, **(producing if api == "Produce" else fetching)("ok"))
    connection = FilteredConnection(harness, names_ids=True)
    _, back = connection.exchange(request, node_endpoints=leaders(2, 3))
    assert (addresses(back), harness.opened_ports) == ([(2, "127.0.0.1", 9200, "a")], [9200])


PARTITIONS = st.sampled_from(
    [
        {},
        {"records": None, "aborted_transactions": None},
        MOVED,
        *({"records": b"\1" * size} for size in (1, 126, 127, 16_382, 16_383)),
        {"records": b"\0" * 5, "aborted_transactions": [{"producer_id": 1}] * 2},
        {"records": b"\1\0" * 3000, "diverging_epoch": {"epoch": 1}},
    ]
)


@settings(max_examples=120)
@given(
    version=st.sampled_from([7, 11, 12, 15, 16, 18]),
    topics=st.lists(st.lists(PARTITIONS, max_size=5), max_size=3),
    nodes=st.sampled_from([(), (2,), (2, 3)]),
    host=st.sampled_from(["b", LONG]),
    denied=st.booleans(),
    step=st.sampled_from([5, 37, 1000, 10**6]),
)
def test_only_the_addresses_change_wherever_a_fetch_response_is_cut(
    version, topics, nodes, host, denied, step
):
    connection = FilteredConnection(HARNESS, SESSION, names_ids=True)
    wanted = fetching("ok", *["no"] * denied, session_epoch=0)
    connection.exchange(frame("Fetch", version, **wanted), session_id=7)
    request = frame("Fetch", version, session_id=7, session_epoch=1)
    after = frame("Heartbeat", 4, group_id="no")
    sent = connection.client(request + after)
    fetched = [{**naming("ok", "topic"), "partitions": each} for each in topics]
    hints = leaders(*nodes, host=host)
    answer = answer_to(sent, session_id=7, responses=fetched, node_endpoints=hints)
    pieces = (answer[at : at + step] for at in range(0, len(answer), step))
    first, second = frames(b"".join(map(connection.broker, pieces)))
    back, theirs = map(header_of(request).read_response, (first, answer))
    back.responses, back.node_endpoints, ours = (
        back.responses[denied:],
        theirs.node_endpoints,
        addresses(back),
    )
    assert header_of(request).write_response(back) == answer
    expected = sidecars(*nodes) if version >= 16 else []
    all_fit = host != "b" or len(answer) <= max(step, 4096)
    assert ours == (expected if all_fit else expected[: len(ours)])
    assert header_of(after).read_response(second).error_code == 30
    if not denied and not expected:
        assert first == answer


@pytest.mark.parametrize("step", [7, 1000, 10**6])
@pytest.mark.parametrize("nodes", [(), (2, 3)])
def test_a_share_fetch_response_is_streamed_and_rewritten_too(connection, nodes, step):
    ids = [made_up_id("ok"), made_up_id("no")]
    sent = connection.client(frame("ShareFetch", 2, **share_fetching("ok", 0, entries(ids))))
    partitions = [
        {"records": b"\1" * 6000, "acquired_records": [{"last_offset": 5}] * 2},
        {**MOVED, "error_message": "moved", "acknowledge_error_message": "moved too"},
    ]
    topics = [{"topic_id": ids[0], "partitions": partitions}]
    answer = answer_to(sent, responses=topics, node_endpoints=leaders(*nodes, host=LONG))
    pieces = (answer[at : at + step] for at in range(0, len(answer), step))
    (whole,) = frames(b"".join(map(connection.broker, pieces)))
    back, theirs = map(header_of(sent).read_response, (whole, answer))
    assert addresses(back) == sidecars(*nodes)
    assert (back.responses[0].topic_id, back.responses[0].partitions[0].error_code) == (ids[1], 29)
    back.responses, back.node_endpoints = back.responses[1:], theirs.node_endpoints
    assert header_of(sent).write_response(back) == answer


def streamed(connection, node_endpoints):
    """The response, of which the client gets the records as they arrive."""
    sent = connection.client(frame("Fetch", 18, **fetching("ok")))
    topics = [{**naming("ok", "topic"), "partitions": [MOVED, {"records": b"x" * 100_000}]}]
    answer = answer_to(sent, responses=topics, node_endpoints=node_endpoints)
    cut = answer.rindex(b"xxx")
    early = connection.broker(answer[:cut])
    assert len(early) == cut
    whole = early + connection.broker(answer[cut:])
    assert whole == framed(whole[4:])
    assert len(whole) == len(answer)
    assert after_tags(whole, whole.rindex(b"xxx") + 5) == len(whole)
    return header_of(sent).read_response(whole)


def test_records_are_streamed_though_addresses_follow(connection):
    assert addresses(streamed(connection, leaders(2, host=LONG))) == sidecars(2)
    assert addresses(streamed(connection, [])) == []


@pytest.mark.parametrize("longer", range(-2, 4))
def test_an_address_fits_exactly_or_with_room_for_padding(connection, longer):
    host = "b" * (len("kafka-2.mq.example.com") + longer)
    back = streamed(connection, leaders(2, host=host))
    assert addresses(back) == (sidecars(2) if longer in (0, 2, 3) else [])
    assert back.responses[0].partitions[0].current_leader.leader_id == 2


def test_the_leaders_that_do_not_fit_are_left_out(connection):
    kept = addresses(streamed(connection, leaders(*range(100), host="b")))
    assert 20 < len(kept) < 100
    assert kept == sidecars(*range(len(kept)))


def test_padding_of_any_length_is_one_tagged_field():
    for size in (*range(2, 300), *range(16_380, 16_395)):
        assert after_tags(b"\1" + _padding(size), 0) == 1 + size


@pytest.mark.parametrize("missing", [1, 2, 3, 50, 120])
def test_a_fetch_response_that_is_cut_short_ends_the_connection(connection, missing):
    sent = connection.client(frame("Fetch", 18, **fetching("ok")))
    topics = [{**naming("ok", "topic"), "partitions": [{"records": bytes(60)}]}]
    with pytest.raises(ProtocolError, match="malformed Fetch"):
        connection.broker(framed(answer_to(sent, responses=topics)[4:-missing]))
