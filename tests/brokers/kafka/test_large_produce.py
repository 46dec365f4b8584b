"""A large Produce request is streamed, dropped or gathered as it arrives."""

import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.errors import ProtocolError
from mqgate.transport.stream import READ_SIZE
from mqgate.wire.kafka.framing import framed, varint
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    decoded,
    header_of,
    kafka_harness,
    ticking_session,
)
from tests.brokers.kafka.wire import Wire, batch, fetching, frame, producing
from tests.support.sessions import take

HARNESS = kafka_harness()
SESSION = HARNESS.session()
RECORDS = bytes(range(256)) * 1100
CUT = 40_000


def large(*topics, version=12, **fields):
    return frame("Produce", version, **producing(*topics, records=RECORDS, **fields))


def refusals(request, answer):
    return [
        (topic.name, [(each.index, each.error_code) for each in topic.partition_responses])
        for topic in header_of(request).read_response(answer).responses
    ]


@pytest.fixture
def connection():
    return FilteredConnection(HARNESS, SESSION)


@pytest.mark.parametrize("version", [0, 3, 8, 9, 12])
def test_one_allowed_topic_is_streamed_behind_unanswered_requests(connection, version):
    request = large("ok", version=version)
    for _ in range(3):
        assert connection.client(request[:CUT]) == request[:CUT]
        assert connection.client(request[CUT:]) == request[CUT:]
    assert connection.broker(answer_to(request) * 3) == answer_to(request) * 3


@pytest.mark.parametrize(
    ("topics", "copies"),
    [(["ok"], 0), (["no"], 0), (["no", "no2"], 0), (["no", "ok"], 0.5), (["ok", "no"], 1)],
)
def test_only_what_follows_an_allowed_topic_among_several_is_held(connection, topics, copies):
    request = frame("Produce", 12, **producing(*topics, records=bytes(10_000_000 // len(topics))))
    connection.exchange(large("no"))  # the codec is loaded
    tracemalloc.start()
    try:
        for at in range(0, len(request), READ_SIZE):
            connection.filter.from_client(request[at : at + READ_SIZE])
            connection.filter.to_broker.clear()
        assert tracemalloc.get_traced_memory()[1] < (copies + 0.2) * len(request)
    finally:
        tracemalloc.stop()


PARTITIONS = st.lists(
    st.fixed_dictionaries(
        {"index": st.integers(-1, 300), "records": st.sampled_from([None, b"", b"x", bytes(200)])}
    ),
    max_size=3,
)
TOPICS = st.lists(
    st.fixed_dictionaries(
        {"name": st.sampled_from(["ok", "ok" + "é" * 90, "no", ""]), "partition_data": PARTITIONS}
    ),
    max_size=4,
)


@settings(max_examples=150)
@given(
    version=st.integers(0, 12),
    topics=TOPICS,
    owner=st.sampled_from([None, None, "ok", "no"]),
    acks=st.sampled_from([-1, -1, 0]),
    step=st.sampled_from([1, 2, 7, 50, 10_000]),
)
def test_it_gives_what_the_codec_gives_wherever_it_is_cut(version, topics, owner, acks, step):
    request = frame("Produce", version, transactional_id=owner, acks=acks, topic_data=topics)
    stream = request + frame("Heartbeat", 4, group_id="no")

    def play():
        connection = FilteredConnection(HARNESS, SESSION)
        SESSION.forget_verdicts()
        sent = b"".join(
            connection.client(stream[at : at + step]) for at in range(0, len(stream), step)
        )
        back = connection.broker(answer_to(sent)) if sent and acks else connection.answered()
        assert connection.filter.held_bytes == 0
        return sent, back, connection.filter.closing

    by_codec = play()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mqgate.brokers.kafka.protocol.filter.MAX_SMALL_MESSAGE_BYTES", 0)
        patch.setattr("mqgate.brokers.kafka.protocol.filter.MAX_GATHERED_PRODUCE_BYTES", 0)
        patch.setattr("mqgate.brokers.kafka.protocol.fast_path.produce", lambda *_: None)
        assert play() == by_codec


def test_a_refusal_waits_for_earlier_answers_and_for_the_end_of_its_request(connection):
    allowed, denied = large("ok"), large("no")
    assert connection.client(allowed + denied[:CUT]) == allowed
    assert connection.broker(answer_to(allowed)) == answer_to(allowed)
    assert connection.client(denied[CUT:]) == b""
    assert refusals(denied, connection.answered()) == [("no", [(0, 29)])]


def test_a_later_denied_topic_is_taken_out(connection):
    known = large("ok", "ok2")
    for _ in ("checked", "cached"):
        assert connection.client(known[:CUT]) + connection.client(known[CUT:]) == known
        assert connection.broker(answer_to(known)) == answer_to(known)
    request = large("ok", "no", "ok2")
    assert connection.client(request[:-1]) == b""
    sent = connection.client(request[-1:])
    assert sent == known
    assert refusals(request, connection.broker(answer_to(sent))) == [("no", [(0, 29)])]


@pytest.mark.parametrize("topics", [["ok"], ["ok", "ok2"]])
@pytest.mark.parametrize("kind", ["topic", "transaction"])
def test_a_revocation_in_mid_request_leaves_it_unfinished_at_the_broker(topics, kind):
    harness = kafka_harness()
    connection, request = FilteredConnection(harness), large(*topics, transactional_id="ok")
    sent = connection.client(request[:CUT])
    harness.change_rules(RULES, connection.filter)
    assert not connection.filter.closing
    harness.change_rules([*RULES, {"users": "*", "deny": "write", kind: "ok"}], connection.filter)
    assert connection.filter.closing
    assert connection.filter.client_paused
    assert len(sent + connection.forwarded()) <= CUT
    assert [each["kind"] for each in harness.events("revoked")] == [kind]


@pytest.mark.parametrize("topics", [["ok"], ["ok", "ok2"]])
def test_a_drain_finishes_the_request_under_way_and_begins_no_other(connection, topics):
    request = large(*topics)
    sent = connection.client(request[:CUT])
    connection.filter.start_drain()
    assert not connection.filter.client_paused
    assert sent + connection.client(request[CUT:] + request[:CUT]) == request
    assert not connection.filter.closing
    assert connection.broker(answer_to(request)) == answer_to(request)
    assert connection.filter.closing


def test_the_names_of_denied_topics_wait_for_the_memory_budget(connection, monkeypatch):
    request = large("no")
    with monkeypatch.context() as patch:
        patch.setattr(connection.filter, "reserve", lambda size: False)
        connection.client(request)
        assert (connection.answered(), connection.filter.client_paused) == (b"", True)
    connection.filter.retry_reservations()
    assert refusals(request, connection.answered()) == [("no", [(0, 29)])]
    assert connection.filter.held_bytes == 0


def test_denied_topics_cannot_take_more_memory_than_a_frame():
    connection = FilteredConnection(kafka_harness(limits={"frame_size": 1 << 20}))
    with pytest.raises(ProtocolError, match="too many denied topics"):
        connection.client(frame("Produce", 12, topic_data=[{"name": "no"}] * 10_000))
    assert connection.forwarded() == b""


def test_many_topics_are_checked_in_slices():
    harness = kafka_harness()
    connection = FilteredConnection(harness, ticking_session(harness))
    request = frame("Produce", 12, **producing(*["no", "ok"] * 400))
    connection.filter.from_client(request)
    assert len(harness.events("denied")) < 20
    assert len(decoded(connection.forwarded()).topic_data) == len(harness.events("denied")) == 400


def test_a_streamed_request_counts_in_full_since_the_broker_allocates_it(connection, monkeypatch):
    request = large("ok")
    with monkeypatch.context() as patch:
        patch.setattr(connection.filter, "reserve", lambda size: False)
        assert (connection.client(request[:CUT]), connection.filter.client_paused) == (b"", True)
    connection.filter.retry_reservations()
    assert connection.forwarded() + connection.client(request[CUT:-1]) == request[:-1]
    assert connection.filter.held_bytes == len(request)
    assert (connection.client(request[-1:]), connection.filter.held_bytes) == (request[-1:], 0)


def test_it_takes_no_memory_while_a_fetch_keeps_the_broker_from_reading(connection):
    poll, request = connection.client(frame("Fetch", 12, **fetching("ok"))), large("ok")
    assert (connection.client(request[:CUT]), connection.filter.held_bytes) == (b"", 0)
    connection.broker(answer_to(poll))
    assert connection.forwarded() == request[:CUT]


TAG = b"\1\5\3tag"
PLACES = ("header", "partition", "topic", "request")


def tagged(topics, places, records=RECORDS):
    """A Produce request with two partitions of each topic, and a tagged field at these places."""
    tags = {place: TAG if place in places else b"\0" for place in PLACES}
    partition = bytes(4) + varint(len(records) + 1) + records + tags["partition"]
    body = b"".join(
        varint(len(name) + 1) + name.encode() + b"\3" + partition * 2 + tags["topic"]
        for name in topics
    )
    start = struct.pack(">hhih4s", 0, 12, 1, 4, b"test") + tags["header"]
    settings = b"\0" + struct.pack(">hi", -1, 30_000) + varint(len(topics) + 1)
    return framed(start + settings + body + tags["request"])


@pytest.mark.parametrize("step", [999, 10**7])
@pytest.mark.parametrize("topics", [["ok"], ["no"], ["ok", "ok2"], ["no", "ok"], ["ok", "no"]])
@pytest.mark.parametrize("places", [*((place,) for place in PLACES), PLACES[1:], PLACES])
def test_tagged_fields_are_left_out(connection, places, topics, step):
    request, allowed = tagged(topics, places), [name for name in topics if name != "no"]
    sent = b"".join(
        connection.client(request[at : at + step]) for at in range(0, len(request), step)
    )
    assert sent[4:].rstrip(b"\0") == (tagged(allowed, ())[4:].rstrip(b"\0") if allowed else b"")
    if allowed:
        assert sent == framed(sent[4:])
        assert len(decoded(sent).topic_data) == len(allowed)
    back = connection.broker(answer_to(sent)) if sent else connection.answered()
    assert refusals(request, back) == [("no", [(0, 29)] * 2)] * topics.count("no")
    assert connection.filter.held_bytes == 0


def test_the_broker_takes_a_streamed_request_whose_tags_were_left_out(shared_gate, direct, topics):
    with Wire(shared_gate.port, "alice") as wire:
        wire.socket.sendall(tagged(topics[:1], PLACES[1:], batch(RECORDS)))
        assert wire.receive("Produce", 12).responses[0].partition_responses[0].error_code == 0
        assert wire.produce(topics[0], b"next") == 0
    stored = direct.read(topics[0])
    assert (stored[0], stored[-1]) == (RECORDS, b"next")


ONE_PARTITION = struct.pack(">ii", 1, 0)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (framed(large("ok")[4:-1] + b"\1\5" + varint(40_000) + bytes(40_000)), "tagged fields"),
        (framed(large("ok")[4:-1] + b"\1\5\2x"), "cut short"),
        (framed(large("ok")[4:-1]), "cut short"),
        (framed(large("ok", version=8)[4:-1]), "cut short"),
        (large("ok", version=8).replace(b"ok" + ONE_PARTITION, b"ok\0\0\0\2\0\0\0\0"), "cut short"),
        (large("ok", version=8).replace(b"ok" + ONE_PARTITION, b"ok\0\x10" + bytes(6)), "entries"),
        (large("ok").replace(b"\3ok", b"\3o\xff"), "not UTF-8"),
        (large(None), "name is null"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_never_reaches_the_broker_whole(connection, request_, cause):
    def send():
        for at in range(0, len(request_), 1000):
            connection.filter.from_client(request_[at : at + 1000])

    with pytest.raises(ProtocolError, match=f"malformed ProduceRequest v.*{cause}"):
        send()
    assert len(take(connection.filter.to_broker)) < len(request_)
