"""Produce and Fetch by topic id, byte by byte."""

import uuid

import pytest

from mqgate.brokers.kafka.protocol import topic_ids
from mqgate.brokers.kafka.protocol.large_produce import MAX_FAILED_LOOK_UPS
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    header_of,
    kafka_harness,
    name_of,
)
from tests.brokers.kafka.wire import fetching, frame, made_up_id, producing

LARGE = bytes(300_000)
ZEROS = uuid.UUID(int=0)
REQUESTS = {
    "produce": lambda *topics: frame("Produce", 13, **producing(*topics)),
    "large produce": lambda *topics: frame("Produce", 13, **producing(*topics, records=LARGE)),
    "fetch": lambda *topics: frame("Fetch", 13, **fetching(*topics)),
    "newest fetch": lambda *topics: frame("Fetch", 18, **fetching(*topics)),
}
requests = pytest.mark.parametrize("request_for", REQUESTS.values(), ids=list(REQUESTS))


@pytest.fixture
def harness():
    return kafka_harness()


@pytest.fixture
def connection(harness):
    return FilteredConnection(harness, names_ids=True)


@pytest.fixture
def pauses(monkeypatch):
    """How long each look-up was put off."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(topic_ids.trio, "sleep", sleep)
    return taken


def outcome(connection, request):
    """The topics that the broker gets, and the error of each that mqgate refuses."""
    sent, back = connection.exchange(request)
    writes = header_of(request).api == "Produce"
    forwarded = (sent.topic_data if writes else sent.topics) if sent else []
    refused = {
        name_of(topic): (topic.partition_responses if writes else topic.partitions)[0].error_code
        for topic in back.responses
    }
    return list(map(name_of, forwarded)), refused


@requests
def test_an_id_is_judged_by_its_name(connection, request_for, pauses):
    request = request_for("no", "ok", "ok-gone", ZEROS, "ok-hidden", "ok2")
    refused = {"no": 29, "ok-gone": 100, "": 100, "ok-hidden": 29}
    for _ in ("looked up", "known"):
        assert outcome(connection, request) == (["ok", "ok2"], refused)


@requests
def test_a_known_id_passes_untouched_until_a_reload(harness, connection, request_for):
    request = request_for("ok")
    connection.exchange(request)
    assert connection.client(request * 3) == request * 3
    assert connection.broker(answer_to(request) * 3) == answer_to(request) * 3
    harness.change_rules([], connection.filter)
    assert outcome(connection, request) == ([], {"ok": 29})
    assert connection.look_ups == [["ok"]]


@requests
def test_a_name_that_spells_an_id_does_not_open_it(connection, request_for):
    name = "ok-gone-16-bytes"
    assert made_up_id(name).bytes == name.encode()
    for by_name in (frame("Produce", 12, **producing(name)), frame("Fetch", 12, **fetching(name))):
        assert connection.exchange(by_name)[0]
    assert outcome(connection, request_for(name)) == ([], {name: 100})


def test_names_are_shared_within_an_account_only():
    accounts = [{"users": "bob", "username": "team", "password": "team-pw"}]
    upstream = {"address": "127.0.0.1:7001", "username": "mqgate", "password": "mqgate-pw"}
    harness = kafka_harness(
        [{"users": "*", "allow": "read", "topic": "ok"}],
        users={name: {"password": f"{name}-pw"} for name in ("alice", "bob")},
        listener={"upstream": {**upstream, "accounts": accounts}},
    )
    cluster = FilteredConnection(harness).cluster
    for user, look_ups in (("alice", [["ok"]]), ("alice", []), ("bob", [["ok"]])):
        session = harness.session(user)
        connection = FilteredConnection(harness, session, names_ids=True, cluster=cluster)
        assert outcome(connection, REQUESTS["fetch"]("ok")) == (["ok"], {})
        assert connection.look_ups == look_ups


def test_unknown_ids_do_not_flood_the_broker(harness, connection, pauses):
    fetch = REQUESTS["fetch"]
    for _ in range(50):
        assert outcome(connection, fetch("ok", "gone")) == (["ok"], {"gone": 100})
    assert (len(connection.look_ups), pauses) == (1, [])
    for number in range(5):
        connection.exchange(fetch(*(f"gone{number}-{each}" for each in range(100))))
    assert len(connection.look_ups) == 6
    assert pauses == [pytest.approx(topic_ids.RETRY_SECONDS)] * 5
    assert len(connection.cluster.topic_names) == 1


def test_an_id_that_the_broker_learns_of_later_is_then_allowed(harness):
    connection, request = FilteredConnection(harness), REQUESTS["produce"]("ok")
    topic = {"topic_id": made_up_id("ok")}
    connection.exchange(request, topics=[{**topic, "name": None, "error_code": 100}])
    assert connection.forwarded() == b""
    harness.time += topic_ids.RETRY_SECONDS
    connection.broker(answer_to(connection.client(request), topics=[{**topic, "name": "ok"}]))
    assert connection.forwarded() == request


def test_a_large_produce_of_unknown_ids_takes_few_look_ups(connection, pauses):
    topics = [f"gone{number}" for number in range(100)]
    request = frame("Produce", 13, **producing(*topics, records=bytes(1000)))
    assert outcome(connection, request) == ([], dict.fromkeys(topics, 100))
    assert len(connection.look_ups) == MAX_FAILED_LOOK_UPS


def test_a_large_produce_is_looked_up_between_requests_and_then_streamed(connection):
    first, second = (REQUESTS["large produce"](name) for name in ("ok", "ok2"))
    assert connection.client(first + second[:40_000]) == first
    assert connection.look_ups == [["ok"]]
    assert connection.broker(answer_to(first)) == answer_to(first)
    assert connection.forwarded() == second[:40_000]
    assert connection.client(second[40_000:]) == second[40_000:]


@pytest.mark.parametrize("known", [False, True])
def test_a_revocation_in_a_large_produce_leaves_it_unfinished(harness, connection, known):
    request = REQUESTS["large produce"]("ok")
    if known:
        connection.exchange(request)
    connection.client(request[:40_000])
    harness.change_rules(
        [*RULES, {"users": "*", "deny": "write", "topic": "ok"}], connection.filter
    )
    assert connection.filter.closing


def test_the_tagged_fields_of_a_fetch_are_left_out(connection):
    fields = fetching("ok", cluster_id="cluster", replica_state={"replica_epoch": 5})
    plain = frame("Fetch", 18, **fetching("ok"))
    fields["topics"][0]["partitions"][0] |= {"high_watermark": 5, "replica_directory_id": ZEROS}
    for _ in ("checked", "known"):
        assert connection.client(frame("Fetch", 18, **fields)) == plain
        connection.broker(answer_to(plain))
