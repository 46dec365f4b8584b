"""What holds for any stream of frames, whole or damaged."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.errors import ProtocolError
from tests.brokers.rabbitmq.frames import (
    HEARTBEAT,
    Basic,
    Channel,
    Queue,
    content,
    decode,
    delivery,
    method,
    publish,
    split,
)
from tests.brokers.rabbitmq.open_connection import RULES, OpenConnection
from tests.support.sessions import FilterHarness

HARNESS = FilterHarness("amqp", RULES)
SESSION = HARNESS.session()

keys = st.sampled_from(["ok.1", "ok.2", "ok.CCA", "mine", "mine", "mine.secret", "no", ""])
queues = st.sampled_from(["mine", "mine.2", "mine.secret", "theirs", ""])
properties = st.fixed_dictionaries(
    {},
    optional={
        "content_type": st.just("text/plain"),
        "headers": st.dictionaries(st.sampled_from(["CC", "BCC", "x"]), st.lists(keys, max_size=2)),
        "priority": st.just(3),
        "message_id": st.just("alice"),
        "user_id": st.sampled_from(["alice", "alice", "bob"]),
        "app_id": st.just("app"),
    },
)


@st.composite
def operations(draw, channel):
    kind = draw(st.integers(0, 9))
    if kind < 7:
        exchange = draw(st.sampled_from(["mine", "mine", "topic", "topic", "", "other"]))
        payload = bytes(draw(st.sampled_from([0, 1, 40, 5000])))
        piece = draw(st.sampled_from([4088, 3000]))
        return publish(exchange, draw(keys), channel) + content(
            payload, channel, piece, **draw(properties)
        )
    name = draw(queues)
    choices = [
        Basic.Ack(1),
        Basic.Get(queue=name),
        Queue.Declare(queue=name or "mine", nowait=True),
        Queue.Delete(queue=name),
    ]
    return method(draw(st.sampled_from(choices)), channel)


@st.composite
def streams(draw):
    """Two channels' frames, each in order, mixed in runs."""
    by_channel = [split(b"".join(draw(st.lists(operations(n), max_size=6))))[0] for n in (1, 2)]
    frames = []
    while any(by_channel):
        pending = draw(st.sampled_from([*filter(None, by_channel), [HEARTBEAT]]))
        run = draw(st.sampled_from([1, 2, 9, 9]))
        frames += pending[:run]
        del pending[:run]
    return b"".join(frames)


@st.composite
def damaged(draw):
    data = bytearray(draw(streams()) or HEARTBEAT)
    for _ in range(draw(st.integers(0, 2))):
        data[draw(st.integers(0, 400)) % len(data)] = draw(st.integers(0, 255))
    return bytes(data)


def outcome(pieces, fast_path=True):
    connection = OpenConnection(SESSION)
    if not fast_path:
        connection.filter._client.fast_path = lambda data, start: 0
    with contextlib.suppress(ProtocolError):
        for piece in pieces:
            connection.filter.from_client(piece)
    HARNESS.log.clear()
    return connection.to_broker(), connection.to_client()


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@settings(max_examples=150)
@given(damaged(), st.integers(1, 300))
def test_neither_cuts_nor_the_fast_path_change_the_outcome(data, size):
    assert outcome([data]) == outcome(cut(data, size)) == outcome([data], fast_path=False)


def may_publish(exchange, key):
    if not exchange:
        return key.startswith("mine") and key != "mine.secret"
    return exchange == "mine" or (exchange == "topic" and key.startswith("ok."))


@settings(max_examples=150)
@given(streams())
def test_only_allowed_names_are_forwarded(data):
    forwarded, told = outcome([data])
    assert not told
    exchange = None
    for each in decode(forwarded):
        if each.name == "Basic.Publish":
            exchange = each.exchange
            assert may_publish(exchange, each.routing_key)
        elif each.name == "ContentHeader":
            headers = each.properties.headers or {}
            assert each.properties.user_id in (None, "alice")
            for key in headers.get("CC", []) + headers.get("BCC", []):
                assert may_publish(exchange, key)
        elif each.name.startswith(("Queue.", "Basic.Get")):
            assert each.queue in ("mine", "mine.2")


from_broker = st.lists(
    st.sampled_from(
        [
            delivery("t", 1, b""),
            delivery("t", 2, bytes(300), channel=2),
            method(Basic.Ack(1)),
            method(Basic.Nack(2)),
            method(Queue.DeclareOk("mine", 0, 0)),
            method(Channel.Close(404, "NOT_FOUND", 50, 10), 2),
            HEARTBEAT,
        ]
    )
).map(b"".join)


@given(from_broker, st.integers(1, 100))
def test_the_brokers_frames_arrive_unchanged_however_they_are_cut(data, size):
    connection = OpenConnection(SESSION)
    assert b"".join(connection.broker(piece) for piece in cut(data, size)) == data
