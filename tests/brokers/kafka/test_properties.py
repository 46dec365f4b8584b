"""What holds for any stream of requests."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kio.index import load_request_schema
from kio.serial import entity_reader

from mqgate.brokers.kafka.protocol import fast_path
from mqgate.wire.kafka.framing import framed
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    decoded,
    frames,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.wire import batch, fetching, frame, producing
from tests.system.fuzz import kafka as fuzz

HARNESS = kafka_harness()
SESSION = HARNESS.session()
NAMES = st.lists(
    st.sampled_from(["ok", "ok2", "no", "o", "ok" + "g" * 200]), min_size=1, max_size=3
)
REQUESTS = st.one_of(
    st.builds(
        lambda version, names, size, owner: frame(
            "Produce",
            version,
            **producing(*names, records=batch(bytes(size)), transactional_id=owner),
        ),
        st.integers(3, 12),
        NAMES,
        st.sampled_from([0, 100, 20_000]),
        st.sampled_from([None, None, "ok", "no"]),
    ),
    st.builds(
        lambda version, names, epoch: frame(
            "Fetch", version, **fetching(*names, session_epoch=epoch)
        ),
        st.integers(4, 12),
        NAMES,
        st.sampled_from([-1, 0, 0, 1]),
    ),
    st.builds(lambda group: frame("Heartbeat", 4, group_id=group), st.sampled_from(["ok", "no"])),
)
STREAMS = st.lists(REQUESTS, min_size=1, max_size=8)


def reply(request):
    api = header_of(request).api
    if api == "Fetch":
        part = [{"records": bytes(3000)}]
        topics = [{"topic": each.topic, "partitions": part} for each in decoded(request).topics]
    elif api == "Produce":
        part = [{"error_message": None}]
        topics = [
            {"name": t.name, "partition_responses": part} for t in decoded(request).topic_data
        ]
    else:
        return answer_to(request)
    return answer_to(request, responses=topics)


def play(requests, step=1 << 30):
    """All that the broker and the client get, with both streams cut every `step` bytes."""
    connection = FilteredConnection(HARNESS, SESSION)

    def feed(side, data):
        for at in range(0, len(data), step):
            side(data[at : at + step])

    feed(connection.filter.from_client, b"".join(requests))
    forwarded = []
    while sent := frames(connection.forwarded()):
        forwarded += sent
        feed(connection.filter.from_broker, b"".join(map(reply, sent)))
    return forwarded, frames(connection.answered())


@settings(max_examples=60)
@given(STREAMS, st.sampled_from([3, 7, 13, 100, 2500, 16_000]))
def test_where_the_streams_are_cut_changes_nothing(requests, step):
    outcome = play(requests)
    assert len(outcome[1]) == len(requests)
    assert play(requests, step) == outcome


@given(STREAMS)
def test_the_fast_path_agrees_with_the_codec(requests):
    fast = play(requests * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast_path, "produce", lambda *_: None)
        patch.setattr(fast_path, "fetch", lambda *_: None)
        assert play(requests * 2) == fast


@settings(max_examples=150)
@given(
    st.sampled_from([9, 12, 13]),
    st.sampled_from([0, 100, 20_000]),
    st.lists(st.tuples(st.integers(-5, 70), st.sampled_from([0, 1, 2, 3, 0x80])), max_size=2),
    st.integers(-3, 3),
)
def test_a_request_that_begins_as_the_one_before_passes_only_if_a_walk_accepts_it(
    version, size, changes, longer
):
    request = frame("Produce", version, **producing("ok", records=bytes(size + 70)))
    changed = bytearray(framed((request + bytes(3))[4 : len(request) + longer]))
    for at, byte in changes:
        changed[at] = byte
    ends = []
    for repeats in (1, 2):  # the first is decoded, and the second is walked and remembered
        connection = FilteredConnection(HARNESS, SESSION, names_ids=True)
        for _ in range(repeats):
            connection.exchange(request)
        ends.append(connection.filter._known_produce.pass_run(bytes(changed), 0))
    assert ends[0] == ends[1]
    assert changed != request or ends[0] == len(request)


@given(STREAMS)
def test_another_library_finds_only_allowed_names_in_what_is_forwarded(requests):
    for sent in play(requests * 2)[0]:
        schema = load_request_schema(sent[5], sent[7])
        _, header_size = entity_reader(schema.__header_schema__)(sent, 4)
        request, size = entity_reader(schema)(sent, 4 + header_size)
        names = [
            *(topic.name for topic in getattr(request, "topic_data", ())),
            *(topic.topic for topic in getattr(request, "topics", ())),
            getattr(request, "transactional_id", None) or getattr(request, "group_id", "ok"),
        ]
        assert all(name.startswith("ok") for name in names)
        assert 4 + header_size + size == len(sent)


@pytest.mark.parametrize("name", fuzz.TARGETS)
@given(data=st.data())
def test_a_damaged_input_is_refused_or_harmless(name, data):
    damaged = bytearray(data.draw(st.sampled_from(fuzz.SEEDS[name])))
    for at, byte in data.draw(
        st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=3)
    ):
        damaged[at % len(damaged)] = byte
    assert fuzz.TARGETS[name](bytes(damaged)) is None
