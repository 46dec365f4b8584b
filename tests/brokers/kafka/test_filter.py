"""What the client is told and what the broker is sent, byte by byte."""

import gc
import struct
import tracemalloc
import uuid
import weakref

import pytest

from mqgate.errors import BrokerUnavailable, ProtocolError
from mqgate.wire.kafka.codec import MAX_REQUEST_ENTRIES
from mqgate.wire.kafka.framing import framed
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    decoded,
    frames,
    header_of,
    kafka_harness,
    name_of,
    ticking_session,
)
from tests.brokers.kafka.wire import batch, fetching, frame, producing

SUPER = {"alice": {"password": "alice-pw", "super": True}}
RECORDS = batch(b"the payload")
BROKER = {"node_id": 1, "host": "broker.internal", "port": 9092}


@pytest.fixture(scope="module")
def shared_harness():
    return kafka_harness()


@pytest.fixture
def connection(shared_harness):
    return FilteredConnection(shared_harness)


@pytest.fixture(params=["super", "observe"])
def unrestricted(request):
    """A connection that no rule holds back."""
    options = {"users": SUPER} if request.param == "super" else {"listener": {"mode": "observe"}}
    return FilteredConnection(kafka_harness([], **options), names_ids=True)


def fetched(*topics):
    partitions = [{"partition_index": 0, "records": RECORDS}]
    return {"responses": [{"topic": name, "partitions": partitions} for name in topics]}


def codes(response):
    return {name_of(topic): topic.partitions[0].error_code for topic in response.responses}


def raw(key, version, body=b""):
    return framed(struct.pack(">hhih", key, version, 1, -1) + body)


@pytest.mark.parametrize("version", range(13))
def test_a_known_topic_passes_untouched_and_a_denied_one_never(connection, version):
    request = frame("Produce", version, **producing("ok"))
    connection.exchange(request)
    assert connection.client(request * 3) == request * 3
    assert connection.broker(answer_to(request) * 3) == answer_to(request) * 3
    sent, back = connection.exchange(frame("Produce", version, **producing("ok", "no", "ok")))
    assert [topic.name for topic in sent.topic_data] == ["ok", "ok"]
    assert [(t.name, t.partition_responses[0].error_code) for t in back.responses] == [("no", 29)]


def test_a_refusal_waits_behind_earlier_answers_though_ids_repeat(connection):
    allowed, denied = (frame("Produce", 9, **producing(name)) for name in ("ok", "no"))
    connection.exchange(allowed)
    assert connection.client(allowed + denied + allowed) == allowed
    assert connection.answered() == b""
    assert connection.filter.client_paused
    first, second = frames(connection.broker(answer_to(allowed)))
    assert first == answer_to(allowed)
    assert header_of(denied).read_response(second).responses[0].name == "no"
    assert connection.forwarded() == allowed
    assert not connection.filter.client_paused


def test_another_users_transactional_id_is_refused_on_a_known_topic(connection):
    connection.exchange(frame("Produce", 9, **producing("ok", transactional_id="ok-mine")))
    sent, back = connection.exchange(
        frame("Produce", 9, **producing("ok", transactional_id="theirs"))
    )
    assert sent is None
    assert back.responses[0].partition_responses[0].error_code == 53


def test_acks_0_expects_no_answer_and_a_denial_closes(connection):
    quiet = frame("Produce", 9, **producing("ok", acks=0))
    assert connection.client(quiet * 2) == quiet * 2
    assert connection.exchange(frame("Heartbeat", 4, group_id="ok"))[1].error_code == 0
    assert connection.client(frame("Produce", 9, **producing("no", "ok", acks=0)) + quiet) == quiet
    assert connection.filter.closing
    assert connection.answered() == b""


@pytest.mark.parametrize("version", range(13))
def test_a_partly_denied_fetch_is_streamed_with_the_refusals_put_in(connection, version):
    request = frame("Fetch", version, **fetching("no", "ok"))
    sent = connection.client(request)
    assert [topic.topic for topic in decoded(sent).topics] == ["ok"]
    answer = answer_to(sent, **fetched("ok"))
    early = connection.broker(answer[:-1])
    assert RECORDS[:-1] in early
    back = header_of(request).read_response(early + connection.broker(answer[-1:]))
    assert codes(back) == {"no": 29, "ok": 0}


@pytest.mark.parametrize("version", [12, 14, 15, 18])
@pytest.mark.parametrize("replica", [0, 1, -2, -3])
def test_nobody_fetches_as_a_follower(unrestricted, replica, version):
    unrestricted.exchange(frame("Fetch", version, **fetching("ok")))
    follower = {"replica_id": replica, "replica_state": {"replica_id": replica}}
    sent, back = unrestricted.exchange(frame("Fetch", version, **fetching("ok", **follower)))
    assert (sent, codes(back)) == (None, {"ok": 29})


def test_nobody_finds_the_share_coordinator(unrestricted):
    sent, back = unrestricted.exchange(
        frame("FindCoordinator", 6, key_type=2, coordinator_keys=["ok"])
    )
    assert (sent, back.coordinators[0].error_code) == (None, 31)


@pytest.mark.parametrize("api", ["AlterConfigs", "IncrementalAlterConfigs"])
@pytest.mark.parametrize("name", ["listeners", "listener.name.a.plain.sasl.jaas.config"])
def test_nobody_opens_another_way_into_a_broker(unrestricted, api, name):
    resource = {"resource_type": 4, "resource_name": "1", "configs": [{"name": name}]}
    sent, back = unrestricted.exchange(frame(api, 1, resources=[resource]))
    assert (sent, back.responses[0].error_code) == (None, 31)


BETWEEN_BROKERS = [4, 5, 6, 7, 27, 52, 53, 54, 56, 58, 59, 62, 63, 67, 70, 73, *range(82, 88)]
BROKER_SECURITY = [38, 39, 40, 41]
UNCHECKED = [57, 64, 71, 72, 80, 81, 999, -1]
TOO_NEW = [(0, 14), (1, 19)]


def test_nobody_reaches_an_api_or_version_that_is_not_checked():
    super_users = kafka_harness([], users=SUPER)
    session = super_users.session()
    unlisted = [(key, 0) for key in BETWEEN_BROKERS + BROKER_SECURITY + UNCHECKED]
    for key, version in [*unlisted, *TOO_NEW, (24, 4), (22, 6), (55, 2), (0, -1), (0, 256)]:
        connection = FilteredConnection(super_users, session)
        with pytest.raises(ProtocolError, match="is not served"):
            connection.client(raw(key, version, bytes(50)))
        assert connection.forwarded() == b""


def test_a_wildcard_does_not_open_the_brokers_own_topics():
    connection = FilteredConnection(
        kafka_harness([{"users": "alice", "allow": "all", "topic": "*", "cluster": "*"}])
    )
    assert connection.exchange(frame("Produce", 9, **producing("__consumer_offsets")))[0] is None
    assert connection.exchange(frame("Fetch", 12, **fetching("__transaction_state")))[0] is None
    sent = connection.client(frame("DeleteTopics", 5, topic_names=["__consumer_offsets"]))
    assert header_of(sent).api == "Metadata"
    assert connection.broker(answer_to(sent))
    assert connection.forwarded() == b""


def test_a_right_on_the_cluster_does_not_reach_a_denied_topic():
    everything = {"users": "alice", "allow": "all", "cluster": "*"}
    connection = FilteredConnection(
        kafka_harness([everything, {"users": "alice", "deny": "all", "topic": "no"}])
    )
    both = [{"name": "any"}, {"name": "no"}]
    sent, back = connection.exchange(frame("AlterPartitionReassignments", 0, topics=both))
    assert (sent, back.error_code) == (None, 31)
    assert connection.exchange(frame("AlterPartitionReassignments", 0, topics=both[:1]))[0]
    sent, _ = connection.exchange(frame("CreateTopics", 5, topics=both))
    assert [topic.name for topic in sent.topics] == ["any"]
    _, back = connection.exchange(
        frame("DescribeLogDirs", 4, topics=None), results=[{"topics": both}]
    )
    assert [topic.name for topic in back.results[0].topics] == ["any"]


def test_an_election_for_all_partitions_passes_over_a_denied_topic():
    everything = {"users": "alice", "allow": "alter", "cluster": "*"}
    connection = FilteredConnection(
        kafka_harness([everything, {"users": "alice", "deny": "alter", "topic": "no"}])
    )
    request = frame("ElectLeaders", 2, election_type=1, topic_partitions=None)
    partitions = [{"partition_index": 0}, {"partition_index": 1}]
    topics = [{"name": name, "partitions": partitions} for name in ("any", "no")]
    connection.broker(answer_to(connection.client(request), topics=topics))
    sent = connection.forwarded()
    assert [(t.topic, t.partitions) for t in decoded(sent).topic_partitions] == [("any", [0, 1])]
    outcomes = [{"partition_id": 0, "error_code": 84}, {"partition_id": 1}]
    results = [{"topic": "any", "partition_result": outcomes}]
    back = connection.broker(answer_to(sent, replica_election_results=results))
    [result] = header_of(request).read_response(back).replica_election_results
    assert [each.partition_id for each in result.partition_result] == [1]


def test_an_id_that_the_broker_fails_to_name_is_not_deleted():
    connection = FilteredConnection(
        kafka_harness([{"users": "alice", "allow": "delete", "topic": "*"}])
    )
    topic = {"topic_id": uuid.UUID(int=1)}
    request = frame("DeleteTopics", 6, topics=[topic])
    _, back = connection.exchange(request, topics=[{**topic, "name": "", "error_code": -1}])
    assert back.responses[0].error_code == 100
    assert connection.forwarded() == b""


def test_a_port_that_a_reload_closed_is_opened_again():
    harness = kafka_harness(listener={"broker_ports": "9100-9199"})
    connection = FilteredConnection(harness)
    for ports in ("9100-9199", "9200-9299", "9100-9199"):
        harness.listener["broker_ports"] = ports
        harness.change_rules(RULES, connection.filter)
        for _ in ("opened", "known"):
            connection.exchange(frame("Metadata", 12, topics=[]), brokers=[BROKER])
    assert harness.opened_ports == [9101, 9201, 9101]


def test_a_name_cannot_ride_along_with_topic_ids(connection):
    asked = [{"name": "no"}, {"name": None, "topic_id": uuid.UUID(int=1)}]
    known = [{"name": "no-too", "topic_id": uuid.UUID(int=1)}]
    sent, back = connection.exchange(frame("Metadata", 12, topics=asked), topics=known)
    assert [topic.name for topic in sent.topics] == [None]
    assert [(topic.name, topic.error_code) for topic in back.topics] == [(None, 29)]


def test_a_reload_leaves_an_allowed_fetch_of_very_many_topics_alone():
    harness = kafka_harness()
    connection = FilteredConnection(harness)
    sent = connection.client(frame("Fetch", 12, **fetching(*(f"ok{n}" for n in range(3000)))))
    assert connection.filter.held_bytes == len(sent)
    harness.change_rules(RULES, connection.filter)
    answer = answer_to(sent, **fetched("ok1"))
    assert connection.broker(answer) == answer
    assert connection.filter.held_bytes == 0


def test_a_reload_during_the_checks_of_a_fetch_counts_for_the_topics_already_checked():
    harness = kafka_harness()
    connection = FilteredConnection(harness, ticking_session(harness))
    connection.filter.from_client(frame("Fetch", 12, **fetching(*(f"ok{n}" for n in range(99)))))
    harness.change_rules(
        [*RULES, {"users": "*", "deny": "read", "topic": "ok0"}], connection.filter
    )
    sent = connection.forwarded()
    back = connection.broker(answer_to(sent, **fetched("ok0")))
    assert RECORDS not in back
    assert codes(header_of(sent).read_response(back))["ok0"] == 29
    assert connection.exchange(frame("Fetch", 12, **fetching("ok0")))[0] is None


def test_the_login_at_the_broker_is_renewed_between_requests():
    account = {"address": "127.0.0.1:7001", "username": "mqgate", "password": "mqgate-pw"}
    harness = kafka_harness(listener={"upstream": account})
    connection, request = (
        FilteredConnection(harness, lifetime=8),
        frame("Produce", 9, **producing("ok")),
    )
    connection.exchange(request)
    harness.time = 6
    sent = connection.client(request)
    for api in ("SaslHandshake", "SaslAuthenticate"):
        assert header_of(sent).api == api
        assert connection.broker(answer_to(sent)) == b""
        sent = connection.forwarded()
    assert sent == request


def test_a_later_login_is_held_to_the_size_of_the_first(connection):
    token = bytes(connection.filter.session.limits.login_bytes)
    with pytest.raises(ProtocolError, match="bytes"):
        connection.client(frame("SaslAuthenticate", 2, auth_bytes=token)[:100])
    assert connection.forwarded() == b""


@pytest.mark.parametrize(
    "unanswered",
    [
        frame("Metadata", 12, topics=None),
        frame("Fetch", 12, **fetching("ok")),
        frame("Produce", 12, **producing("no", "ok", records=bytes(50_000)))[:-1],
    ],
    ids=["job", "fetch", "large produce"],
)
def test_a_disposed_filter_is_freed_without_the_collector(shared_harness, unanswered):
    connection = FilteredConnection(shared_harness)
    connection.client(unanswered)
    reference = weakref.ref(connection.filter)
    gc.disable()
    try:
        connection.filter.dispose()
        del connection
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("version", [0, 3, 4, 12])
def test_metadata_never_lets_the_broker_create_a_topic_unchecked(connection, version):
    request = frame("Metadata", version, topics=[{"name": "no"}])
    sent, back = connection.exchange(request, brokers=[BROKER])
    assert (sent.topics, sent.allow_auto_topic_creation) == ([], False)
    assert [(topic.name, topic.error_code) for topic in back.topics] == [("no", 29)]
    assert [(each.host, each.port) for each in back.brokers] == [("127.0.0.1", 7000)]


@pytest.mark.parametrize(
    ("listener", "addresses"),
    [
        ({"broker_ports": "9100-9199"}, [("127.0.0.1", 9101), ("127.0.0.1", 9102)]),
        ({"broker_ports": {"1002": 9200}, "advertise": "mq.test:1"}, [("mq.test", 9200)]),
        ({"broker_ports": "9100"}, [("127.0.0.1", 9100)]),
        ({"sidecars": "kafka-{id}.mq:9092"}, [("kafka-1.mq", 9092), ("kafka-1002.mq", 9092)]),
    ],
)
def test_each_broker_has_an_address_or_is_left_out(listener, addresses):
    harness = kafka_harness(listener=listener)
    brokers = [BROKER, {**BROKER, "node_id": 1002}]
    _, back = FilteredConnection(harness).exchange(
        frame("Metadata", 12, topics=[]), brokers=brokers
    )
    assert [(each.host, each.port) for each in back.brokers] == addresses
    assert "sidecars" in listener or set(harness.opened_ports) == {port for _, port in addresses}


def test_a_cluster_behind_a_listener_for_one_broker_is_an_error_that_says_what_to_set(connection):
    with pytest.raises(BrokerUnavailable, match="2 brokers: set broker_ports or sidecars"):
        connection.exchange(
            frame("Metadata", 12, topics=[]), brokers=[BROKER, {**BROKER, "node_id": 2}]
        )
    assert connection.answered() == b""


def test_a_revoked_long_poll_gets_no_records():
    harness = kafka_harness()
    connection = FilteredConnection(harness)
    request = frame("Fetch", 12, **fetching("ok", "ok2", "no"))
    sent = connection.client(request)
    assert connection.filter.consuming() == ["ok", "ok2"]
    harness.change_rules([*RULES, {"users": "*", "deny": "read", "topic": "ok"}], connection.filter)
    back = connection.broker(answer_to(sent, **fetched("ok", "ok2")))
    assert RECORDS not in back
    assert codes(header_of(request).read_response(back)) == {"ok": 29, "ok2": 6, "no": 29}
    assert harness.events("revoked")[0]["resource"] == "ok"
    assert connection.exchange(frame("Fetch", 12, **fetching("ok")))[0] is None


def test_a_response_under_way_is_cut_off_only_if_its_topic_is_revoked():
    harness = kafka_harness()
    connection = FilteredConnection(harness)
    answer = answer_to(connection.client(frame("Fetch", 12, **fetching("ok"))), **fetched("ok"))
    connection.broker(answer[:40])
    harness.change_rules(RULES, connection.filter)
    assert not connection.filter.closing
    harness.change_rules([], connection.filter)
    assert connection.filter.closing


def test_a_revoked_producer_loses_the_fast_path():
    harness = kafka_harness()
    connection, request = FilteredConnection(harness), frame("Produce", 9, **producing("ok"))
    for _ in ("decoded", "walked", "compared"):
        assert connection.exchange(request)[0]
    harness.change_rules([], connection.filter)
    assert connection.exchange(request)[0] is None


def test_a_drain_waits_for_acknowledgements(connection):
    sent = connection.client(frame("Produce", 9, **producing("ok")))
    connection.filter.start_drain()
    assert not connection.filter.closing
    assert connection.broker(answer_to(sent))
    assert connection.filter.closing


def test_a_client_cannot_queue_requests_without_bound(connection):
    request = frame("Produce", 9, **producing("ok"))
    connection.exchange(request)
    assert len(frames(connection.client(request * 2000))) == 1024
    assert connection.filter.client_paused
    connection.broker(answer_to(request) * 1000)
    assert len(frames(connection.forwarded())) == 976


def test_a_long_request_is_checked_in_slices():
    harness = kafka_harness()
    connection = FilteredConnection(harness, ticking_session(harness))
    connection.filter.from_client(
        frame("DeleteGroups", 2, groups_names=[f"no{n}" for n in range(900)])
    )
    assert len(harness.events("denied")) < 20
    assert len(frames(connection.answered())) == 1
    assert len(harness.events("denied")) == 900


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (raw(3, 12, b"\0\xff\xff\xff\xff\x0f"), "array count of 4294967294"),
        (raw(3, 1, b"\x7f\xff\xff\xff"), "array count of 2147483647"),
        (raw(3, 1, b"\xff\xff\xff\xfe"), "array count of -2"),
        (
            raw(42, 0, struct.pack(">i", MAX_REQUEST_ENTRIES + 1) + bytes(300_000)),
            "limit of entries",
        ),
        (raw(3, 12, b"\0" + b"\xff" * 300_000), "varint is too long"),
        (raw(12, 4, b"\0\3ok\0\0\0\0\1\0\xff\xff\x7f" + bytes(1000)), "limit of entries"),
        (frame("Heartbeat", 4, group_id="ok" + "é" * 16_383), "a string is too long"),
        (frame("Produce", 9, **producing("x" * (9 << 20))), "a string is too long"),
        (raw(12, 4, b"\x7f"), "malformed tagged fields"),
        (raw(12, 0, b"\xff\xff" + bytes(6)), "group_id is null"),
        (raw(42, 0, b"\0\0\0\1\xff\xff"), "groups_names is null"),
        (raw(12, 0, b"\0\3ok\xff" + bytes(6)), "not UTF-8"),
        (framed(frame("Produce", 7, **producing("ok"))[4:-1]), "cut short"),
        (framed(struct.pack(">hhih", 12, 0, 1, 500)), "client id"),
        (b"\x16\x03\x01\x02\x00\x01", "speaks TLS"),
        (b"\xff\xff\xff\xff", "-1 bytes"),
        (struct.pack(">ihhi", 9 << 20, 3, 1, 1), "9437184 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_little_memory(connection, data, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=cause):
            connection.client(data)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert connection.filter.to_broker == []


def test_an_answer_that_nobody_asked_for_ends_the_connection(connection):
    with pytest.raises(ProtocolError, match="out of turn"):
        connection.broker(framed(bytes(20)))
