"""Bindings, routes and transactions after the right that they needed has gone."""

import contextlib
import uuid

import pytest

from tests.brokers.rabbitmq.conftest import USERS, confirming, connect, drained, guard, refused
from tests.brokers.rabbitmq.frames import Basic, Channel, Client, Queue, Tx, message, method
from tests.support.processes import eventually

RULES = [{"users": "*", "allow": "all", "queue": "*", "exchange": "*"}]


@pytest.fixture(scope="module")
def gate(tmp_path_factory, node):
    with guard(tmp_path_factory.mktemp("revocation"), node, RULES) as running:
        yield running


@pytest.fixture(scope="module")
def deny(gate):
    """Adds a deny for alice. Each test has names of its own, so the denies can pile up."""
    rules = list(RULES)

    def add(action, **names):
        rules.append({"users": "alice", "deny": action, **names})
        gate.change(rules=rules)

    return add


@pytest.mark.parametrize("auto_ack", [False, True])
def test_a_consumer_loses_what_it_has_bound_to(gate, deny, direct, queue, exchange, auto_ack):
    name, source = queue(durable=True), exchange("fanout")
    with Client(gate.port, "alice") as client:
        client.call(Channel.Open(), 2)
        client.call(Queue.Bind(queue=name, exchange=source), 2)
        client.call(Basic.Consume(0, name, "t", no_ack=auto_ack))
        deny("read", exchange=source)
        gate.wait_for("revoked", resource=source)
        assert source in client.expect(Channel.Close).reply_text
        client.call(Basic.Qos(), 2)
    direct.confirm_delivery()
    direct.basic_publish(source, "", b"for the others")
    with connect(gate.port) as again, connect(gate.port, "bob") as bob:
        with refused():
            again.channel().basic_consume(name, print, auto_ack=auto_ack)
        with refused():
            again.channel().basic_get(name, auto_ack=auto_ack)
        assert drained(bob.channel(), name) == [b"for the others"]
        # An unbind that removes nothing, or a delete that fails, changes nothing.
        with refused():
            again.channel().queue_unbind(name, source, "", {"other": "arguments"})
        direct.basic_publish("", name, b"hers")
        with refused(406):
            again.channel().queue_delete(name, if_empty=True)
        with refused():
            again.channel().basic_get(name)
        channel = again.channel()
        channel.queue_unbind(name, source, "")
        assert drained(channel, name) == [b"hers"]


def test_an_auto_delete_queue_is_closed_on_whichever_connection_reads_it(gate, deny, exchange):
    name, source = f"alice.{uuid.uuid4().hex}", exchange("fanout")
    with connect(gate.port) as set_up:
        channel = set_up.channel()
        channel.queue_declare(name, auto_delete=True)
        channel.queue_bind(name, source)
    with Client(gate.port, "alice") as client:
        client.call(Basic.Consume(0, name, "t"))
        deny("read", exchange=source)
        gate.wait_for("revoked", resource=source)
        assert source in client.expect(Channel.Close).reply_text


@pytest.mark.parametrize("options", [{}, {"auto_delete": True}])
def test_a_queue_that_has_gone_takes_its_bindings_with_it(gate, deny, direct, exchange, options):
    name, source = f"alice.{uuid.uuid4().hex}", exchange("fanout")
    direct.confirm_delivery()
    with connect(gate.port) as connection:
        channel = connection.channel()
        channel.queue_declare(name, **options)
        channel.queue_bind(name, source)
        deny("read", exchange=source)
        channel.queue_declare(name, **options)
        with refused():
            channel.basic_get(name)
        direct.queue_delete(name)
        channel = connection.channel()
        channel.queue_declare(name, **options)
        direct.basic_publish(source, "", b"denied")
        direct.basic_publish("", name, b"hers")
        assert drained(channel, name) == [b"hers"]


def test_a_temporary_queue_inherits_no_bindings_from_its_namesake(gate, deny, direct, exchange):
    name, source = f"alice.{uuid.uuid4().hex}", exchange("fanout")
    with connect(gate.port) as earlier:
        channel = earlier.channel()
        channel.queue_declare(name, auto_delete=True)
        channel.queue_bind(name, source)
    direct.queue_delete(name)
    with connect(gate.port) as connection:
        channel = confirming(connection)
        channel.queue_declare(name, exclusive=True)
        deny("read", exchange=source)
        channel.basic_publish("", name, b"hers")
        assert drained(channel, name) == [b"hers"]


def test_an_exclusive_queue_behind_an_exchange_binding_is_closed_too(gate, deny, exchange):
    source, own = exchange("topic"), exchange("fanout", "alice.")
    with connect(gate.port) as connection:
        channel = connection.channel()
        name = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(name, own)
        channel.exchange_bind(own, source, "#")
        assert drained(channel, name) == []
        deny("read", exchange=source, routing_key="secret")
        with refused():
            channel.basic_get(name, auto_ack=True)
        channel = connection.channel()
        channel.queue_unbind(name, own)
        assert drained(channel, name) == []


def test_a_deny_on_a_key_closes_only_the_channels_that_can_receive_it(
    gate, deny, direct, queue, exchange
):
    topic, fanout, spared, closed = exchange("topic"), exchange("fanout"), queue(), queue()
    with Client(gate.port, "alice") as client:
        client.call(Channel.Open(), 2)
        for number, name, source in ((1, spared, topic), (2, closed, fanout)):
            client.call(Queue.Bind(queue=name, exchange=source, routing_key="public.#"), number)
            client.call(Basic.Consume(0, name, name), number)
        deny("read", exchange=[topic, fanout], routing_key="secret.>")
        gate.wait_for("revoked", resource=fanout)
        assert fanout in client.expect(Channel.Close).reply_text
        direct.basic_publish(topic, "public.a", b"public")
        assert client.expect(Basic.Deliver).consumer_tag == spared


@pytest.mark.parametrize("lost", ["exchange", "CC key", "user_id"])
def test_a_transaction_with_a_forbidden_publish_is_not_committed(
    gate, deny, direct, queue, exchange, lost
):
    name, target = queue(), exchange("fanout")
    direct.queue_bind(name, target)
    user, claimed = ("relay", "bob") if lost == "user_id" else ("alice", None)
    with Client(gate.port, user) as client, contextlib.ExitStack() as stack:
        client.call(Channel.Open(), 2)
        held = message(target, "k", b"held", user_id=claimed)
        client.send(held)  # so that the route is known to be allowed
        for number in (1, 2):
            client.call(Tx.Select(), number)
        client.send(message(target, "k", b"committed", 2))
        client.call(Tx.Commit(), 2)
        client.send(message("", name, b"allowed", 2))
        client.send(message(target, "k", headers={"CC": ["cc"]}) if lost == "CC key" else held)
        client.call(Basic.Qos())
        if lost == "user_id":
            stack.callback(gate.change, users=USERS)
            gate.change(users={**USERS, "relay": {"password": "relay-pw"}})
        else:
            deny("write", exchange=target, **({"routing_key": "cc"} if lost == "CC key" else {}))
        client.send(method(Tx.Commit()))
        assert client.expect(Channel.Close).reply_code == (406 if claimed else 403)
        client.call(Tx.Commit(), 2)
    assert sorted(drained(direct, name)) == [b"allowed", b"committed", b"held"]


def test_a_dead_letter_route_is_no_way_round_a_later_deny(gate, deny, direct, queue, exchange):
    target, watched, dying = exchange("fanout"), queue(), f"alice.{uuid.uuid4().hex}"
    direct.queue_bind(watched, target)
    with connect(gate.port) as connection:
        channel = confirming(connection)
        channel.queue_declare(
            dying, arguments={"x-message-ttl": 0, "x-dead-letter-exchange": target}
        )
        channel.basic_publish("", dying, b"before")
        deny("write", exchange=target)
        with refused():
            channel.basic_publish("", dying, b"smuggled")
    direct.basic_publish("", dying, b"another's")
    eventually(lambda: direct.queue_declare(watched, passive=True).method.message_count == 2)
    assert drained(direct, watched) == [b"before", b"another's"]


@pytest.mark.parametrize("trick", ["another connection", "a failed declare", "a transaction"])
def test_a_dead_letter_route_is_not_lost_sight_of(gate, deny, direct, queue, exchange, trick):
    target, watched, dying = exchange("fanout"), queue(), f"alice.{uuid.uuid4().hex}"
    direct.queue_bind(watched, target)

    def declare(key):
        route = {"x-dead-letter-exchange": target, "x-dead-letter-routing-key": key}
        exclusive = trick == "another connection"
        first.channel().queue_declare(
            dying, exclusive=exclusive, arguments={"x-message-ttl": 0, **route}
        )

    with connect(gate.port) as first, connect(gate.port) as second:
        declare("secret")
        if trick == "a failed declare":
            with refused(406):
                declare("harmless")
        channel = second.channel()
        channel.tx_select()
        if trick == "a transaction":
            channel.basic_publish("", dying, b"held")
            channel.basic_qos()
        deny("write", exchange=target, routing_key="secret")
        with refused():
            if trick != "a transaction":
                channel.basic_publish("", dying, b"smuggled")
            channel.tx_commit()
        direct.basic_publish("", dying, b"another's")
        assert eventually(lambda: drained(direct, watched)) == [b"another's"]


def test_a_dead_letter_route_that_the_broker_refused_is_forgotten(gate, deny, direct, queue):
    name, target = queue(), f"shared.{uuid.uuid4().hex}"
    with connect(gate.port) as connection:
        with refused(406):
            connection.channel().queue_declare(name, arguments={"x-dead-letter-exchange": target})
        deny("write", exchange=target)
        channel = confirming(connection)
        channel.queue_declare(name)
        channel.basic_publish("", name, b"allowed")
    assert drained(direct, name) == [b"allowed"]


def test_a_fetched_message_goes_back_when_its_queue_is_denied(gate, deny, direct, queue):
    name = queue()
    direct.confirm_delivery()
    direct.basic_publish("", name, b"held")
    with connect(gate.port) as connection:
        channel = connection.channel()
        assert channel.basic_get(name)[2] == b"held"
        deny("read", queue=name)
        with refused():
            channel.basic_qos()
        assert eventually(lambda: drained(direct, name)) == [b"held"]
