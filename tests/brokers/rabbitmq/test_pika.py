"""pika and a bare client, through mqgate to the real broker."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker
from scramp import ScramClient

from tests.brokers.rabbitmq.conftest import (
    RULES,
    USERS,
    confirming,
    connect,
    drained,
    guard,
    refused,
)
from tests.brokers.rabbitmq.frames import (
    HEARTBEAT,
    Basic,
    Channel,
    Client,
    Confirm,
    Connection,
    Queue,
    content,
    message,
    method,
    publish,
    raw_method,
    short,
    sized,
)
from tests.support.processes import HOST, eventually

REPLY_TO = "amq.rabbitmq.reply-to"


@pytest.fixture
def alice(guarded):
    with connect(guarded.port) as connection:
        yield connection


@pytest.mark.parametrize("size", [0, 1, 131064, 131065, 5_000_000])
def test_a_message_of_any_size_comes_back_whole(alice, queue, size):
    name, channel = queue(), confirming(alice)
    body = (bytes(range(256)) * (size // 256 + 1))[:size]
    channel.basic_publish("", name, body, pika.BasicProperties(headers={"a": {"b": [1]}}))
    _, properties, received = next(channel.consume(name))
    assert (received, properties.headers) == (body, {"a": {"b": [1]}})


def test_a_refusal_closes_one_channel_and_reaches_no_queue(alice, guarded, direct, queue):
    theirs, mine, other = queue("bob."), queue(), confirming(alice)
    with refused() as caught:
        confirming(alice).basic_publish("", theirs, b"denied")
    assert caught.value.reply_text == (
        f"ACCESS_REFUSED - access to queue '{theirs}' in vhost '/' refused for user 'alice'"
    )
    other.basic_publish("", mine, b"allowed")
    assert (drained(direct, theirs), drained(direct, mine)) == ([], [b"allowed"])
    guarded.wait_for("denied", user="alice", action="write", kind="queue", resource=theirs)


def test_a_refusal_keeps_order_and_confirms_only_what_came_before(guarded, direct, queue):
    name = queue()
    before = [message("", name, b"%d" % number) for number in range(200)]
    with Client(guarded.port, "alice") as client:
        client.call(Confirm.Select())
        client.send(*before, message("", "bob.q", bytes(300_000)), message("", name, b"after"))
        while isinstance(reply := client.receive(), Basic.Ack):
            assert reply.delivery_tag <= len(before)
        assert (reply.reply_code, reply.class_id, reply.method_id) == (403, 60, 40)
        client.send(method(Channel.CloseOk()))
        client.call(Channel.Open())
    assert drained(direct, name) == [b"%d" % number for number in range(200)]


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_extra_keys_need_their_own_right(alice, direct, queue, header):
    mine, copy, theirs = queue(), queue(), queue("bob.")
    channel = confirming(alice)
    channel.basic_publish("", mine, b"1", pika.BasicProperties(headers={header: [copy]}))
    with refused():
        channel.basic_publish("", mine, b"2", pika.BasicProperties(headers={header: [theirs]}))
    assert [drained(direct, name) for name in (mine, copy, theirs)] == [[b"1"], [b"1"], []]


def test_user_id_is_the_clients_own_unless_it_impersonates(alice, guarded, direct, queue):
    name = queue("alice.rpc")
    confirming(alice).basic_publish("", name, b"own", pika.BasicProperties(user_id="alice"))
    for claimed in ("bob", "mqgate"):
        with refused(406):
            confirming(alice).basic_publish("", name, b"no", pika.BasicProperties(user_id=claimed))
    with connect(guarded.port, "relay") as relay:
        confirming(relay).basic_publish("", name, b"for", pika.BasicProperties(user_id="bob"))
    assert drained(direct, name) == [b"own", b"for"]


def test_dead_letters_go_only_where_the_user_could_publish(alice, direct, queue):
    def declare(name, target):
        route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
        alice.channel().queue_declare(name, arguments={"x-message-ttl": 0, **route})

    dead = queue()
    declare("alice.dying", dead)
    confirming(alice).basic_publish("", "alice.dying", b"late")
    assert eventually(lambda: drained(direct, dead)) == [b"late"]
    with refused():
        declare("alice.smuggler", queue("bob."))
    with refused(404):
        direct.queue_declare("alice.smuggler", passive=True)


def test_a_nameless_queue_works_without_waiting_for_its_name(guarded):
    with Client(guarded.port, "alice") as client:
        client.send(
            method(Queue.Declare(queue="", exclusive=True)),
            method(Queue.Bind(queue="", exchange="amq.topic", routing_key="orders.#")),
            method(Basic.Consume(queue="", no_ack=True)),
            message("amq.topic", "orders.eu", b"hello"),
        )
        assert client.expect(Queue.DeclareOk).queue.startswith("amq.gen-")
        client.expect(Queue.BindOk)
        tag = client.expect(Basic.ConsumeOk).consumer_tag
        assert client.expect(Basic.Deliver).consumer_tag == tag
        assert client.read_body() == b"hello"


def test_messages_interleave_across_channels(guarded, direct, queue):
    first, second = queue(), queue()
    with Client(guarded.port, "alice") as client:
        client.call(Channel.Open(), 2)
        client.send(publish("", first, 1), publish("", second, 2), HEARTBEAT)
        client.send(content(b"two", 2, piece=1), content(b"one", 1))
        client.call(Connection.Close(200, "", 0, 0), 0)
    assert eventually(lambda: drained(direct, first)) == [b"one"]
    assert eventually(lambda: drained(direct, second)) == [b"two"]


def test_a_deleted_queue_cancels_its_consumer_and_frees_the_tag(guarded, direct, queue):
    doomed, other = queue(), queue()
    with Client(guarded.port, "alice") as client:
        client.call(Basic.Consume(0, doomed, "t"))
        direct.queue_delete(doomed)
        assert client.expect(Basic.Cancel).consumer_tag == "t"
        client.send(method(Basic.CancelOk("t")))
        client.call(Basic.Consume(0, other, "t"))
        direct.basic_publish("", other, b"next")
        assert client.expect(Basic.Deliver).consumer_tag == "t"


def test_direct_reply_to(alice, guarded, queue):
    name = queue("alice.rpc")
    with connect(guarded.port, "bob") as bob:
        caller, replies = bob.channel(), []
        caller.basic_consume(REPLY_TO, lambda *reply: replies.append(reply[3]), auto_ack=True)
        caller.basic_publish("", name, b"ping", pika.BasicProperties(reply_to=REPLY_TO))
        server = alice.channel()
        _, request, _ = next(server.consume(name))
        server.basic_publish("", request.reply_to, b"pong")
        assert eventually(lambda: bob.process_data_events(0.1) or replies) == [b"pong"]


def test_a_refusal_abandons_the_transaction(alice, direct, queue):
    name, channel = queue(), alice.channel()
    channel.tx_select()
    channel.basic_publish("", name, b"committed")
    channel.tx_commit()
    channel.basic_publish("", name, b"abandoned")
    with refused():
        channel.basic_publish("amq.fanout", "", b"denied")
        channel.tx_commit()
    assert drained(direct, name) == [b"committed"]


def test_the_broker_lists_the_real_user_and_address(guarded, node):
    with connect(guarded.port, client_properties={"connection_name": "billing", "mqgate": "x"}):
        listed = node.ctl("list_connections", "client_properties")
    assert f'"alice@{HOST}:' in listed
    assert "(billing)" in listed
    assert '{"user","alice"}' in listed


def test_heartbeats_keep_a_quiet_client_and_drop_a_silent_one(guarded):
    with (
        connect(guarded.port, heartbeat=2) as quiet,
        Client(guarded.port, "bob", heartbeat=2) as bob,
        ThreadPoolExecutor() as pool,
    ):
        last = pool.submit(bob.receive)
        eventually(lambda: quiet.sleep(0.1) or last.done())
        assert last.result() is None
        assert bob.heartbeats > 1
        assert quiet.channel().is_open


def test_a_blocked_publisher_is_told_and_loses_nothing(guarded, node, direct, queue):
    name = queue()
    with Client(guarded.port, "alice") as client:
        client.call(Confirm.Select())
        node.ctl("set_vm_memory_high_watermark", "0")
        try:
            client.send(message("", name, b"1"))
            while not isinstance(client.receive(), Connection.Blocked):
                pass
            client.send(message("", name, b"2"))
        finally:
            node.ctl("set_vm_memory_high_watermark", "0.4")
        awaited = {"Connection.Unblocked", 2}
        while awaited:
            reply = client.receive()
            awaited -= {reply.name, getattr(reply, "delivery_tag", None)}
    assert drained(direct, name) == [b"1", b"2"]


def test_update_secret_checks_the_clients_password(guarded):
    with Client(guarded.port, "alice") as client:
        client.call(Connection.UpdateSecret("alice-pw", "routine"), 0)
        client.call(Basic.Qos())
        client.send(method(Connection.UpdateSecret("bob-pw", "routine"), 0))
        assert client.expect(Connection.Close).reply_code == 530


@pytest.mark.parametrize(("password", "answer"), [(b"alice-pw", "Tune"), (b"wrong", "Close")])
def test_amqplain(guarded, password, answer):
    table = short("LOGIN") + b"S" + sized(b"alice") + short("PASSWORD") + b"S" + sized(password)
    claims = short("capabilities") + b"F" + sized(short("authentication_failure_close") + b"t\1")
    with Client(guarded.port) as client:
        client.send(b"AMQP\0\0\x09\x01")
        assert client.receive().mechanisms == "PLAIN AMQPLAIN"
        fields = sized(claims), short("AMQPLAIN"), sized(table), short("en_US")
        client.send(raw_method(0, 10, 11, *fields))
        client.expect(getattr(Connection, answer))


def test_scram_and_anonymous_logins_where_the_listener_offers_them(tmp_path, node):
    listener = {"mechanisms": ["SCRAM-SHA-256"], "anonymous": "visitor"}
    rules = [*RULES, {"users": "visitor", "allow": "read", "queue": "public"}]
    with guard(tmp_path, node, rules, {**USERS, "visitor": {}}, listener) as gate:
        with Client(gate.port) as client:
            scram = ScramClient(["SCRAM-SHA-256"], "alice", "alice-pw")
            client.start("SCRAM-SHA-256", scram.get_client_first())
            scram.set_server_first(client.expect(Connection.Secure).challenge)
            client.send(method(Connection.SecureOk(scram.get_client_final()), 0))
            scram.set_server_final(client.expect(Connection.Secure).challenge)
            client.send(method(Connection.SecureOk(""), 0))
            client.open()
        with Client(gate.port) as client:
            client.start("ANONYMOUS", "")
            client.open()
        gate.wait_for("login", user="visitor")
        with Client(gate.port) as client:
            client.start("PLAIN", "\0alice\0alice-pw")
            assert client.expect(Connection.Close).reply_code == 403


@pytest.mark.parametrize(
    ("vhost", "words"), [("other", "refused for user"), ("missing", "not found")]
)
def test_a_vhost_that_is_closed_or_missing(guarded, vhost, words):
    error = pytest.raises(pika.exceptions.AMQPConnectionError, match=f"530.*{words}")
    with error, connect(guarded.port, vhost=vhost):
        pass


@pytest.mark.parametrize("greeting", [b"AMQP\0\1\0\0", b"GET / HTTP/1.1\r\n\r\n"])
def test_another_protocol_is_told_which_one_is_spoken(guarded, greeting):
    with socket.create_connection((HOST, guarded.port)) as peer:
        peer.sendall(greeting)
        assert peer.makefile("rb").read() == b"AMQP\0\0\x09\x01"


def test_tls_on_both_sides(tmp_path, node, authority, direct, queue):
    ca, cert, key = authority
    upstream = {**node.upstream, "address": f"{HOST}:{node.tls_port}", "tls": {"ca": ca}}
    listener = {"tls": {"cert": cert, "key": key}, "upstream": upstream}
    options = pika.SSLOptions(ssl.create_default_context(cafile=ca), HOST)
    name, body = queue(), bytes(range(256)) * 4000
    with (
        guard(tmp_path, node, listener=listener) as gate,
        connect(gate.port, ssl_options=options) as connection,
    ):
        channel = confirming(connection)
        channel.basic_publish("", name, body)
        assert drained(channel, name) == [body]


def test_an_edit_cuts_off_a_consumer_and_then_a_user(tmp_path, node, direct, queue):
    name, kept = queue(), queue()
    direct.basic_publish("", name, b"unacknowledged")
    with guard(tmp_path, node) as gate, connect(gate.port) as connection:
        deliveries, bystander = connection.channel().consume(name), connection.channel()
        bystander.basic_consume(kept, print)
        next(deliveries)
        gate.change(rules=[*RULES, {"users": "alice", "deny": "read", "queue": name}])
        with refused():
            next(deliveries)
        assert eventually(lambda: drained(direct, name)) == [b"unacknowledged"]
        assert bystander.queue_declare(kept, passive=True).method.consumer_count == 1
        gate.wait_for("revoked", user="alice", resource=name)

        gate.change(users={**USERS, "alice": {"password": "new"}})
        with pytest.raises(ConnectionClosedByBroker, match="320"):
            connection.sleep(30)
