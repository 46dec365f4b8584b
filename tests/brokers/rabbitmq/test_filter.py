"""What the filter forwards, rewrites and refuses, with no broker behind it."""

import itertools

import pytest

from mqgate.errors import ProtocolError
from tests.brokers.rabbitmq.frames import (
    HEARTBEAT,
    Basic,
    Channel,
    Connection,
    Exchange,
    Queue,
    content,
    content_header,
    decode,
    message,
    method,
    names,
    publish,
    raw,
    raw_method,
    short,
    sized,
)
from tests.brokers.rabbitmq.open_connection import RULES, OpenConnection, is_forced_close
from tests.support.sessions import FilterHarness, settle

DLX, DLK, ALTERNATE = "x-dead-letter-exchange", "x-dead-letter-routing-key", "alternate-exchange"


def declare(name, arguments=b"", flags=b"\0"):
    return raw_method(1, 50, 10, b"\0\0", short(name), flags, sized(arguments))


def queue_with(name, arguments):
    return method(Queue.Declare(queue=name, arguments=arguments))


def exchange_with(name, arguments):
    return method(Exchange.Declare(exchange=name, arguments=arguments))


def bind(queue, exchange, key=""):
    return method(Queue.Bind(queue=queue, exchange=exchange, routing_key=key))


def bind_exchange(destination, source, key="", kind=Exchange.Bind):
    return method(kind(destination=destination, source=source, routing_key=key))


def with_headers(table):
    payload = b"\0\x3c\0\0" + bytes(8) + b"\x20\0" + sized(table)
    return publish("topic", "ok.1") + raw(2, 1, payload)


def text(key, value):
    return short(key) + b"S" + sized(value)


def array(key, value):
    return short(key) + b"A" + sized(b"S" + sized(value))


ALLOWED = {
    "publish": message("topic", "ok.1"),
    "publish to a queue": message("", "mine"),
    "an empty message": message("mine", "any", b""),
    "a message in pieces": message("mine", "any", bytes(9000), piece=4000),
    "a key that is not UTF-8": message("topic", b"ok.\xff"),
    "CC and BCC": message("topic", "ok.1", headers={"CC": ["ok.2", 7], "BCC": ["ok.3"]}),
    "a nested CC": message("topic", "ok.1", headers={"other": {"CC": ["no"]}}),
    "own user_id": message("mine", "k", user_id="alice", priority=1, message_id="m", app_id="a"),
    "dead letters under a key": queue_with("mine", {DLX: "topic", DLK: "ok.dead"}),
    "dead letters to a queue": queue_with("mine", {DLX: "", DLK: "mine.dead"}),
    "an alternate exchange": exchange_with("mine", {ALTERNATE: "mine.2"}),
    "a wildcard binding": bind("mine", "amq.topic", "ok.*.#"),
    "an exchange binding": bind_exchange("mine", "amq.topic", "ok.#"),
    "unbinding without write": bind_exchange("bindable", "readable", kind=Exchange.Unbind),
    "a passive declare": method(Queue.Declare(queue="readable", passive=True)),
    "a name with a newline": declare("\nmine"),
    "direct reply-to": method(Basic.Consume(0, "amq.rabbitmq.reply-to", "t", no_ack=True)),
    "asking whether a reply consumer exists": declare("amq.rabbitmq.reply-to.abc"),
    "a heartbeat": HEARTBEAT,
}
REFUSED = {
    "publish": (message("other", "k"), "exchange 'other'"),
    "a key": (message("topic", "no"), "exchange 'topic'"),
    "publish to a queue": (message("", "readable"), "queue 'readable'"),
    "CC": (message("topic", "ok.1", headers={"CC": ["ok.2", "no"]}), "exchange 'topic'"),
    "BCC to a queue": (message("", "mine", headers={"BCC": ["theirs"]}), "queue 'theirs'"),
    "two CCs": (with_headers(array("CC", b"no") + array("CC", b"ok.2")), "'CC' is given twice"),
    "BCC after a long CC": (
        with_headers(short("CC") + b"A" + sized((b"S" + sized(b"ok")) * 500) + array("BCC", b"no")),
        "exchange 'topic'",
    ),
    "another's user_id": (message("mine", "k", user_id="bob"), "user_id property set to 'bob'"),
    "an empty user_id": (
        publish("mine", "k") + raw(2, 1, b"\0\x3c\0\0" + bytes(8) + b"\0\x10\0"),
        "user_id property set to ''",
    ),
    "dead letters anywhere": (queue_with("mine", {DLX: "topic"}), "exchange 'topic'"),
    "dead letters' key": (queue_with("mine", {DLX: "topic", DLK: "no"}), "exchange 'topic'"),
    "dead letters to any queue": (queue_with("mine", {DLX: ""}), "queue"),
    "dead letters to a queue": (queue_with("mine", {DLX: "", DLK: "theirs"}), "queue 'theirs'"),
    "dead letters unread": (queue_with("creatable", {DLX: "mine"}), "queue 'creatable'"),
    "a long dead-letter key": (queue_with("mine", {DLX: "mine", DLK: "k" * 256}), "too long"),
    "two dead-letter exchanges": (
        declare("mine", text(DLX, b"other") + text(DLX, b"mine")),
        "is given twice",
    ),
    "a dead-letter exchange of bytes": (
        declare("mine", short(DLX) + b"x" + sized(b"other")),
        "not a string",
    ),
    "an alternate exchange": (exchange_with("mine", {ALTERNATE: "topic"}), "exchange 'topic'"),
    "the default as alternate": (exchange_with("mine", {ALTERNATE: ""}), "queue"),
    "an alternate unread": (exchange_with("creatable", {ALTERNATE: "mine"}), "'creatable'"),
    "a wide binding": (bind("mine", "topic", "#"), "exchange 'topic'"),
    "binding another's queue": (bind("readable", "mine"), "queue 'readable'"),
    "binding without write": (bind_exchange("bindable", "mine"), "exchange 'bindable'"),
    "a name prefix": (queue_with("", {"x-name-prefix": "theirs"}), "queue 'theirs-"),
    "delete behind CR and LF": (
        raw_method(1, 50, 40, b"\0\0", short("mine.\r\nsecret"), b"\0"),
        "queue 'mine.secret'",
    ),
    "purge": (method(Queue.Purge(queue="readable")), "queue 'readable'"),
    "get from reply-to": (method(Basic.Get(queue="amq.rabbitmq.reply-to")), "reply-to'"),
    "a passive declare": (method(Exchange.Declare(exchange="other", passive=True)), "'other'"),
    "delete an exchange": (method(Exchange.Delete(exchange="readable")), "exchange 'readable'"),
    "no last queue": (method(Basic.Get(queue="")), "NOT_FOUND - no previously declared queue"),
}
FATAL = {
    "an unknown method": raw_method(1, 99, 10),
    "a broker's method": method(Basic.ConsumeOk("t")),
    "a second connection.open": method(Connection.Open("other"), 0),
    "a closed channel": message("mine", "k", channel=3),
    "a second channel.open": method(Channel.Open()),
    "a channel over the limit": method(Channel.Open(), 2048),
    "an idle close-ok": method(Channel.CloseOk()),
    "trailing bytes": raw_method(1, 50, 30, b"\0\0", short("mine"), b"\0\0"),
    "trailing bytes in a publish": raw_method(1, 60, 40, b"\0\0", short("mine"), b"\0\0\0"),
    "a name that is not UTF-8": declare(b"mine\xff"),
    "an unknown field type": declare("mine", short("k") + b"U\0\0"),
    "no end marker": declare("mine")[:-1] + b"\0",
    "an oversized frame": b"\x01\0\x01\xff\xff\xff\xff",
    "a header alone": content_header(1),
    "a body alone": raw(3, 1, b"x"),
    "a method amid a message": publish("mine", "k") + declare("mine"),
    "properties cut short": publish("mine", "k") + raw(2, 1, b"\0\x3c\0\0" + bytes(8) + b"\0\x10"),
    "a heartbeat on a channel": raw(8, 1, b""),
}


@pytest.mark.parametrize("case", ALLOWED)
def test_forwards_unchanged(connection, case):
    for _ in ("checked", "cached"):
        assert connection.client(ALLOWED[case]) == ALLOWED[case]


@pytest.mark.parametrize("case", REFUSED)
def test_refuses_on_the_channel_alone(connection, case):
    frames, words = REFUSED[case]
    connection.client(message("topic", "ok.1"), message("mine", "k"), message("", "mine"))
    assert is_forced_close(connection.client(frames, message("mine", "k"), declare("mine")))
    [close] = decode(connection.answer_forced_close())
    assert words in close.reply_text
    assert frames[7:11] == close.class_id.to_bytes(2) + close.method_id.to_bytes(2)
    elsewhere = message("mine", "k", channel=2)
    reopened = method(Channel.CloseOk()) + method(Channel.Open()) + message("mine", "k")
    assert connection.client(elsewhere, reopened) == elsewhere + reopened


@pytest.mark.parametrize("case", FATAL)
def test_ends_the_connection(connection, case):
    connection.client(message("mine", "k"))
    with pytest.raises(ProtocolError):
        connection.client(FATAL[case])
    assert names(connection.to_broker()) == ["Connection.Close"]
    assert decode(connection.to_client())[0].reply_code >= 500


def test_messages_on_two_channels_interleave(connection):
    forwarded = connection.client(
        publish("other", "k", 1),
        publish("mine", "k", 2),
        HEARTBEAT,
        content_header(2, 2),
        raw(3, 2, b"a"),
        content_header(1, 1),
        raw(3, 1, b"!"),
        raw(3, 2, b"b"),
    )
    kinds = ["Basic.Publish", "ContentHeader", "ContentBody", "Exchange.Declare", "ContentBody"]
    assert names(forwarded) == kinds
    assert b"!" not in forwarded
    assert b"other" not in forwarded


def test_a_close_for_an_earlier_error_is_not_reworded(connection):
    connection.client(message("other", "k"))
    earlier = method(Channel.Close(403, "ACCESS_REFUSED - reserved prefix 'amq.*'", 40, 10))
    assert connection.broker(earlier) == earlier


def test_a_long_refusal_is_cut_between_characters(connection):
    connection.client(message("é" * 127, "k"))
    reply = decode(connection.answer_forced_close())[0].reply_text
    assert reply.endswith("é...")
    assert len(reply.encode()) <= 255


def test_closes_that_cross_each_get_their_answer(connection):
    connection.client(message("other", "k"))
    close, close_ok = method(Channel.Close(200, "", 0, 0)), method(Channel.CloseOk())
    assert connection.client(close) == close
    connection.answer_forced_close()
    assert connection.client(close_ok, method(Channel.Open())) == close_ok
    assert connection.broker(close_ok) == close_ok
    assert names(connection.to_broker()) == ["Channel.Open"]


def test_an_empty_name_is_checked_and_spelt_out(connection):
    connection.client(declare("mine.\n1", flags=b"\x10"))
    [binding] = decode(connection.client(bind("", "mine")))
    assert (binding.queue, binding.routing_key) == ("mine.1", "mine.1")
    connection.client(method(Queue.Declare(queue="readable", passive=True)))
    assert is_forced_close(connection.client(method(Queue.Delete(queue=""))))


def test_an_empty_name_waits_for_the_name_that_the_broker_makes(connection):
    sent = connection.client(
        declare("mine"), declare(""), declare("\n"), method(Basic.Get(queue=""))
    )
    assert len(decode(sent.replace(b"\x01\n", b"\x01n"))) == 3
    assert connection.filter.client_paused
    connection.broker(
        method(Queue.DeclareOk("mine", 0, 0)), method(Queue.DeclareOk("amq.gen-1", 0, 0))
    )
    assert not connection.to_broker()
    connection.broker(method(Queue.DeclareOk("amq.gen-2", 0, 0)))
    assert decode(connection.to_broker())[0].queue == "amq.gen-2"
    assert not connection.filter.client_paused


def test_an_empty_name_after_a_nameless_no_wait_declare_is_refused(connection):
    connection.client(declare("mine"), declare("", flags=b"\x10"))
    assert is_forced_close(connection.client(method(Basic.Get(queue=""))))


def test_declares_wait_while_too_many_are_unanswered(connection):
    assert len(decode(connection.client(declare("mine") * 20))) == 16
    connection.broker(method(Queue.DeclareOk("mine", 0, 0)) * 16)
    assert connection.to_broker() == declare("mine") * 4


def test_a_made_up_name_that_is_denied_is_deleted_unseen(connection):
    connection.client(declare(""), method(Basic.Get(queue="")))
    assert not connection.broker(method(Queue.DeclareOk("amq.gen-secret", 0, 0)))
    assert names(connection.to_broker()) == ["Queue.Delete", "Exchange.Declare"]


def test_a_reload_between_publish_and_header_holds(harness, connection):
    connection.client(message("mine", "k"), publish("mine", "k"))
    harness.change_rules(RULES[1:], connection.filter)
    assert is_forced_close(connection.client(content(b"x")))


def test_a_flood_gives_way_to_other_clients_and_loses_nothing(harness):
    session = harness.session()
    ticks = itertools.count()
    session.now = lambda: next(ticks) / 1000
    connection = OpenConnection(session)
    keys = {"CC": [f"mine{number}" for number in range(100)]}
    flood = method(Basic.Qos()) * 100 + message("", "mine", headers=keys)
    slices = [connection.client(flood)]
    while connection.filter.client_paused:
        connection.filter.wake()
        slices.append(connection.to_broker())
    assert len(slices) > 8
    assert b"".join(slices) == flood


def test_headers_that_are_slow_to_read_give_way_too(harness):
    session = harness.session()
    ticks = itertools.count()
    session.now = lambda: next(ticks) / 1000
    connection = OpenConnection(session)
    connection.client(message("topic", "ok.1"))
    flood = with_headers(short("CC") + b"A" + sized(b"V" * 500)) * 50
    assert len(connection.client(flood)) < len(flood)
    assert connection.filter.client_paused


def test_a_new_secret_has_consumers_checked_again(harness, connection):
    def renew():
        connection.client(method(Connection.UpdateSecret("alice-pw", "routine"), 0))
        assert not connection.client(message("mine", "k", channel=2))
        settle(connection.filter)
        assert names(connection.to_client()) == ["Connection.UpdateSecretOk"]
        return connection.to_broker()

    rules = [*RULES, {"groups": "readers", "allow": "read", "queue": "q"}]
    harness.users["alice"]["groups"] = ["readers"]
    harness.change_rules(rules, connection.filter)
    connection.client(method(Basic.Consume(queue="q")))
    assert renew() == message("mine", "k", channel=2)
    del harness.users["alice"]["groups"]
    harness.change_rules(rules)
    assert is_forced_close(renew().removesuffix(message("mine", "k", channel=2)))


def test_a_new_secret_is_no_way_to_a_password_login_that_the_listener_lacks():
    connection = OpenConnection(
        FilterHarness("amqp", RULES, listener={"mechanisms": ["SCRAM-SHA-256"]}).session()
    )
    with pytest.raises(ProtocolError):
        connection.client(method(Connection.UpdateSecret("alice-pw", "routine"), 0))
    assert decode(connection.to_client())[0].reply_code == 530
    assert not connection.filter.tasks


def test_observing_forwards_denials_but_no_forged_user_id():
    harness = FilterHarness("amqp", [], listener={"mode": "observe"})
    connection = OpenConnection(harness.session())
    frames = message("other", "a") + message("other", "b") + declare("theirs")
    assert connection.client(frames) == frames
    assert {"a", "b"} <= {entry.get("routing_key") for entry in harness.events("denied")}
    assert is_forced_close(connection.client(message("other", "a", user_id="bob")))
    assert harness.events("denied")[-1]["enforced"]
