"""What each frame needs, and what the broker gets of it."""

import pytest

from mqgate.brokers.rabbitmq.stomp import commands
from mqgate.errors import ProtocolError
from tests.brokers.rabbitmq.stomp.open_connection import (
    RULES,
    OpenConnection,
    frame,
    header,
    receipt,
    send,
    stomp_harness,
    subscribe,
)

DEAD_LETTERS = {"x_dead_letter_exchange": "amq.topic"}
ALLOWED = [
    send("/queue/mine"),
    send("mine"),
    send("/queue/mine%2Fa"),
    send("/queue/mine%2fsecret"),
    send("/amq/queue/writable"),
    send("/reply-queue/mine/a/b"),
    send("/topic/ok.1"),
    send("/exchange/mine"),
    send("/exchange/events/ok.1", user_id="alice"),
    send("/topic/ok.1", reply_to="/temp-queue/a"),
    send("/topic/ok.1", reply_to="/queue/theirs"),
    send("/topic/ok.1", x_dead_letter_exchange="theirs"),  # only a declare reads it
    send("/queue/mine", **DEAD_LETTERS, x_dead_letter_routing_key=" ok.1 "),
    send("/queue/mine", b"a\0b", content_length=3),
    subscribe("/queue/mine"),
    subscribe("/amq/queue/readable", x_stream_offset="first", prefetch_count=1),
    subscribe("/amq/queue/amq.rabbitmq.reply-to"),
    subscribe("/topic/ok.#", x_queue_name="mine"),
    frame("NACK", id="T_1@@session@@1", requeue="false"),
]
DENIED = [
    (send("/queue/theirs"), "queue 'theirs'"),
    (send("/queue/writable"), "queue 'writable'"),  # it would declare the queue
    (send("writable"), "queue 'writable'"),
    (send("/queue/mine%2Fsecret"), "queue 'mine/secret'"),
    (send("/reply-queue/mine/secret"), "queue 'mine/secret'"),
    (send("/amq/queue/readable"), "queue 'readable'"),
    (send("/topic/no"), "exchange 'amq.topic'"),
    (send("/topic/ok.1/a"), "not a valid destination"),
    (send("/topic/ok.2", user_id="bob"), "user_id"),
    (send("/exchange/events"), "exchange 'events'"),
    (send("/exchange/amq.rabbitmq.log/a"), "exchange 'amq.rabbitmq.log'"),
    (send("/topic/ok.1", user_id="bob"), "user_id property set to 'bob'"),
    (send("/topic/ok.1", CC="no"), "CC and BCC"),
    (send("/topic/ok.1", BCC="no"), "CC and BCC"),
    (send("/queue/mine", **DEAD_LETTERS), "exchange 'amq.topic'"),
    (
        send("/queue/mine", x_dead_letter_exchange=" ", x_dead_letter_routing_key=" mine.secret"),
        "queue 'mine.secret'",
    ),
    (b"SEND\ndestination:/topic/no\ndestination:/topic/ok.1\n\n\0", "exchange 'amq.topic'"),
    (b"SEND\r\ndestination:/queue/mine.secret\r\n\r\n\0", "queue 'mine.secret'"),
    (subscribe("/queue/readable"), "queue 'readable'"),
    (subscribe("/amq/queue/writable"), "queue 'writable'"),
    (subscribe("/reply-queue/writable"), "queue 'writable'"),
    (subscribe("/amq/queue/stomp-subscription-a"), "queue 'stomp-subscription-a'"),
    (subscribe("/topic/#"), "exchange 'amq.topic'"),
    (subscribe("/exchange/amq.fanout"), "exchange 'amq.fanout'"),
    (subscribe("/exchange/events/ok.1"), "exchange 'events'"),  # nobody can tell its type
    (subscribe("/topic/ok.1", x_queue_name="theirs"), "queue 'theirs'"),
    (subscribe("/topic/ok.1", x_queue_name="readable"), "queue 'readable'"),
    (subscribe("/topic/ok.1", x_queue_name="lasting"), "queue 'lasting'"),  # it could be deleted
    (subscribe("/topic/ok.1", x_queue_name="amq.gen-a", exclusive="true"), "queue 'amq.gen-a'"),
    (subscribe("/topic/ok.1", **DEAD_LETTERS), "exchange 'amq.topic'"),
    (subscribe("/topic/ok.1", x_queue_name=r"mine.\nsecret"), "line break"),
    (send(r"/queue/mine.\rsecret"), "line break"),
    (subscribe(r"/exchange/mine\n/a"), "line break"),
    (send("/topic/ok." + "a" * 253), "longer than 255"),
    (send("/temp-queue/a"), "only be a reply-to"),
    (frame("SEND"), "not a valid destination"),
    *(
        (send(each), "not a valid destination")
        for each in ("/queue/", "/queue/mine/a", "mine/a", "/exchange//a", "/exchange/mine/a/b")
    ),
]


@pytest.mark.parametrize("data", ALLOWED)
def test_an_allowed_frame_is_forwarded_as_it_is(connection, data):
    assert connection.client(data) == data
    assert connection.client(data, data) == data + data
    assert not connection.to_client()


@pytest.mark.parametrize(("data", "cause"), DENIED)
def test_a_denied_frame_ends_the_connection(connection, data, cause):
    cached = send("/queue/mine") + send("/topic/ok.1")
    assert connection.client(cached) == cached
    assert cause in connection.last_error(connection.client(data, cached))


def test_a_new_key_on_an_exchange_in_use_needs_no_decision(harness, connection):
    connection.client(send("/exchange/events/ok.1"))
    before, data = harness.context.decisions["allowed"], send("/exchange/events/ok.2")
    assert connection.client(data) == data
    assert harness.context.decisions["allowed"] == before
    assert "'theirs'" in connection.last_error(connection.client(send("/exchange/theirs/ok.2")))


def test_only_1_0_drops_the_spaces_before_a_value(harness):
    old, new = (OpenConnection(harness.session(), version) for version in (b"1.0", b"1.1"))
    data = send("/topic/ok.1", user_id=" alice")
    assert old.client(data) == data
    assert "user_id" in new.last_error(new.client(data))
    assert "mine.secret" in old.last_error(old.client(send(" /queue/mine.secret")))


def test_an_odd_frame_is_written_anew(connection):
    odd = b"\0\r\nSEND\r\ndestination:mine\r\na\\cb:c:d\r\na\\cb:e\r\ncontent-length: 01\r\n\r\nx\0"
    assert connection.client(odd) == b"SEND\ndestination:mine\na\\cb:c\\cd\ncontent-length:1\n\nx\0"
    hidden = frame("BEGIN", b"\n", transaction="t", content_length=99)
    assert connection.client(hidden) == frame("BEGIN", transaction="t")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (frame("CONNECT", login="bob"), "unknown or repeated"),
        (frame("send", destination="mine"), "unknown or repeated"),
        (send("mine", a=r"\t"), "unknown escape"),
        (send("mine", a="\\"), "unknown escape"),
        (send("mine", a="b\rc"), "carriage return"),
        (send("mine", a="\0"), "NUL"),
        (send("mine", content_length="-1"), "not a number"),
        (send("mine", content_length=2), "does not end"),
        (send("mine", content_length=10**9), "over the limit"),
        (b"SEND\ndestination\n\n\0", "NAME:VALUE"),
        (b"SEND\n" + b"a" * 70_000, "longer than"),
        (b"SEND\n" + b"a:b\n" * 1001 + b"\n\0", "more than 1000 headers"),
        (subscribe("mine", id="a" * 1025), "longer than 1024"),
        (subscribe("mine", id="/temp-queue/a"), "may not start"),
        (frame("SUBSCRIBE", destination="/topic/ok.1", durable="true"), "needs an id"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_frame_is_told_its_cause(connection, data, cause):
    connection.client(send("mine"))
    with pytest.raises(ProtocolError, match=cause):
        connection.client(data)
    assert not connection.to_broker()
    assert cause.encode() in connection.to_client()


@pytest.mark.parametrize("name", ["correlation-id", "reply-to", "content-type", "type", None])
def test_a_property_that_amqp_cannot_hold_is_refused(connection, name):
    def message(size):
        return send("mine", **{name: "x" * size} if name else {"x" * size: "1"}, other="x" * 999)

    assert connection.client(message(255) * 2) == message(255) * 2
    assert "over 255 bytes" in connection.last_error(connection.client(message(256)))


def test_without_a_trial_a_topic_is_on_the_exchange_that_the_options_name():
    harness = stomp_harness(options={"default_topic_exchange": "mine"})
    connection = OpenConnection(harness.session())
    for data in (send("/topic/any"), send("/exchange/amq.topic/any")):
        assert connection.client(data) == data
    harness = stomp_harness(options={"default_topic_exchange": "theirs"})
    for data in (send("/topic/ok.1"), subscribe("/exchange/amq.topic/ok.1")):
        connection = OpenConnection(harness.session())
        assert "exchange 'theirs'" in connection.last_error(connection.client(data))


@pytest.mark.parametrize("data", [send("mine", reply_to="/temp-queue/a"), subscribe("/topic/ok.1")])
def test_a_generated_queue_needs_an_allow(data):
    connection = OpenConnection(stomp_harness([RULES[0], RULES[2]]).session())
    assert "access to queue" in connection.last_error(connection.client(data))


def queue_of(session, destination="/topic/ok.1", **headers):
    return header("x-queue-name", OpenConnection(session).client(subscribe(destination, **headers)))


def test_a_durable_subscription_is_its_users_own(harness):
    alice, bob = harness.session(), harness.session("bob")
    own = queue_of(alice, durable="true")
    assert queue_of(alice, persistent="True") == own
    others = [
        queue_of(bob, durable="true"),
        queue_of(alice, "/exchange/mine/ok.1", durable="true"),
        queue_of(alice, durable="true", id="2"),
        queue_of(alice),
        queue_of(alice, x_queue_name=""),
    ]
    assert len({own, *others}) == 6
    thief = OpenConnection(bob)
    assert own in thief.last_error(thief.client(subscribe("/topic/ok.1", x_queue_name=own)))


def test_a_durable_unsubscribe_deletes_only_what_may_be_deleted(harness, connection):
    own = header("x-queue-name", connection.client(subscribe("/topic/ok.1", durable="true")))
    leaving = {"id": "1", "durable": "true"}
    assert header("x-queue-name", connection.client(frame("UNSUBSCRIBE", **leaving))) == own
    assert harness.events("changed")[-1]["change"] == "delete"

    naming = frame("UNSUBSCRIBE", **leaving, x_queue_name="lasting")
    assert b"durable" not in connection.client(naming)  # it has no such subscription
    connection.client(subscribe("/topic/ok.1"))
    connection.broker(receipt("a"), receipt("b"))
    assert "queue 'lasting'" in connection.last_error(connection.client(naming))


def test_each_declare_and_binding_is_logged_once(harness, connection):
    connection.client(send("/queue/mine", x_expires=5000), send("mine", user_id="alice"))
    connection.client(send("/topic/ok.1", reply_to="/temp-queue/a") * 2)
    connection.client(subscribe("/topic/ok.1", x_queue_name="mine.2"))
    connection.client(subscribe("/topic/no", "2", x_queue_name="mine.3"))
    changes = harness.events("changed")
    assert [(it["change"], it["resource"], it.get("settings")) for it in changes] == [
        ("create", "mine", ["x-expires"]),
        ("create", "amq.gen-*", ["auto-delete", "exclusive"]),
        ("create", "mine.2", None),
        ("bind", "mine.2", None),
    ]
    assert (changes[-1]["source"], changes[-1]["binding_key"]) == ("amq.topic", "ok.1")


@pytest.mark.parametrize("counted", [True, False])
def test_a_long_body_is_streamed_or_dropped(connection, counted):
    body = b"." * 600_000
    headers = {"content_length": len(body)} if counted else {}
    allowed, denied = send("mine", body, **headers), send("theirs", body, **headers)
    assert connection.client(allowed[:300_000]) == allowed[:300_000]
    forwarded = connection.client(allowed[300_000:], denied[:300_000])
    assert forwarded.removesuffix(b"\n") == allowed[300_000:]  # a heart-beat may follow
    assert connection.filter.client_buffer.size == 0
    assert "queue 'theirs'" in connection.last_error(connection.client(denied[300_000:]))


def test_subscriptions_are_limited_in_number_and_by_memory(connection, monkeypatch):
    many = [subscribe("/amq/queue/mine", number) for number in range(2000)]
    tight = OpenConnection(stomp_harness(limits={"frame_size": 2**16, "memory": 2**21}).session())
    with pytest.raises(ProtocolError, match=r"limits\.memory"):
        tight.client(*many)
    monkeypatch.setattr(commands, "MAX_OPEN", 3)
    with pytest.raises(ProtocolError, match="more than 3"):
        connection.client(*many)
    assert connection.to_broker() == b"".join(many[:3])
