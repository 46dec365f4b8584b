"""What a binding can receive and do to others, against the real broker."""

import uuid

import pika
import pytest
import trio

from tests.brokers.rabbitmq.conftest import confirming, connect, drained, guard, refused
from tests.brokers.rabbitmq.frames import Basic, Client, Exchange, Queue, message, method
from tests.brokers.rabbitmq.open_connection import OpenConnection
from tests.support.gate import mqgate
from tests.support.processes import ROOT, eventually
from tests.support.sessions import FilterHarness

TRACE = "amq.rabbitmq.trace"
USERS = {
    name: {"password": f"{name}-pw"} for name in ("alice", "wide", "tracer", "patterned", "team")
} | {"rita": {"password": "rita-pw", "groups": ["readers"]}}
OWN = {"users": "*", "allow": "all", "queue": "${user}.*", "exchange": "${user}.*"}
RULES = [
    OWN,
    {"users": "alice", "allow": "read", "exchange": "*", "routing_key": "public.>"},
    {"users": "alice", "allow": ["create", "delete"], "exchange": "shared.*"},
    {"users": "wide", "allow": "all", "queue": "*", "exchange": "*"},
    {"users": "tracer", "allow": "read", "exchange": TRACE},
    {"users": "team", "allow": "read", "exchange": "shared.*"},
    {
        "users": "patterned",
        "allow": "read",
        "exchange": "shared.*",
        "routing_key": {"regex": r"public\.[^.]+"},
    },
]
REJECTING = {"x-max-length": 0, "x-overflow": "reject-publish"}


@pytest.fixture(scope="module")
def gate(tmp_path_factory, node):
    folder = tmp_path_factory.mktemp("bindings")
    (folder / "read-only.yaml").write_text((ROOT / "rules/rabbitmq-read-only.yaml").read_text())
    with guard(folder, node, RULES, USERS) as running:
        running.change(settings={"rules": ["rules.yaml", "read-only.yaml"]})
        yield running


def test_a_wide_pattern_opens_no_route_to_a_reserved_exchange(gate, direct, queue, exchange):
    name, own = queue("wide."), exchange("fanout", "wide.")
    with connect(gate.port, "wide") as connection:
        for reserved in (TRACE, "amq.rabbitmq.log", "amq.rabbitmq.event", "amq.rabbitmq.\ntrace"):
            with refused():
                connection.channel().queue_bind(name, reserved, "#")
        for attempt in (
            lambda it: it.exchange_bind(own, TRACE, "#"),
            lambda it: it.exchange_bind(TRACE, own),
            lambda it: it.exchange_declare("wide.new", arguments={"alternate-exchange": TRACE}),
            lambda it: it.queue_declare("wide.new", arguments={"x-dead-letter-exchange": TRACE}),
            lambda it: it.confirm_delivery() or it.basic_publish(TRACE, "publish.x", b"forged"),
        ):
            with refused() as caught:
                attempt(connection.channel())
            assert f"'{TRACE}' in vhost '/' refused for user 'wide'" in caught.value.reply_text
    # An exchange binding is the one way to put a message into an internal exchange.
    feeder, watched = exchange("fanout"), queue("tracer.")
    direct.exchange_bind(TRACE, feeder)
    direct.queue_bind(name, own)
    with connect(gate.port, "tracer") as tracer:
        tracer.channel().queue_bind(watched, TRACE, "#")
    direct.confirm_delivery()
    direct.basic_publish(feeder, "publish.x", b"traced")
    assert (drained(direct, name), drained(direct, watched)) == ([], [b"traced"])


@pytest.mark.parametrize("kind", ["fanout", "headers", "amq.fanout", "amq.match"])
def test_a_key_confines_no_binding_where_the_exchange_ignores_it(
    gate, direct, queue, exchange, kind
):
    source = kind if kind.startswith("amq.") else exchange(kind)
    name, own = queue(), exchange("fanout", "alice.")
    direct.queue_bind(name, own)
    with connect(gate.port) as connection:
        with refused():
            connection.channel().queue_bind(name, source, "public.a")
        with refused():
            connection.channel().exchange_bind(own, source, "public.a")
        direct.confirm_delivery()
        direct.basic_publish(source, "secret", b"leaked")
        assert drained(direct, name) == []
        direct.queue_bind(name, source, "public.a")
        with refused():
            connection.channel().queue_unbind(name, source, "public.a")
    direct.basic_publish(source, "secret", b"still bound")
    assert drained(direct, name) == [b"still bound"]
    direct.queue_delete(name)


@pytest.mark.parametrize("prefix", ["shared.", "shared." + "x" * 216])
@pytest.mark.parametrize(("kind", "key"), [("topic", "public.#"), ("direct", "public.a")])
def test_a_key_confines_a_binding_on_topic_and_direct_exchanges(
    gate, direct, queue, exchange, kind, key, prefix
):
    source, name = exchange(kind, prefix, durable=kind == "topic"), queue()
    direct.confirm_delivery()
    with connect(gate.port) as connection:
        channel = connection.channel()
        channel.queue_bind(name, source, key)
        direct.basic_publish(source, "secret", b"secret")
        direct.basic_publish(source, "public.a", b"public")
        channel.queue_unbind(name, source, key)
        direct.basic_publish(source, "public.a", b"unbound")
        assert drained(channel, name) == [b"public"]


def test_only_a_direct_exchange_takes_a_wildcard_for_text(gate, direct, queue, exchange):
    name, literal, topic = queue("patterned."), exchange("direct"), exchange("topic")
    with connect(gate.port, "patterned") as connection:
        connection.channel().queue_bind(name, literal, "public.#")
        with refused():
            connection.channel().queue_bind(name, topic, "public.#")
    direct.confirm_delivery()
    for source in (literal, topic):
        direct.basic_publish(source, "public.a.secret", b"secret")
    direct.basic_publish(literal, "public.#", b"text")
    assert drained(direct, name) == [b"text"]


def test_looking_up_a_missing_exchange_creates_none(gate, direct, queue):
    with connect(gate.port) as connection:
        for missing in ("shared.missing", "amq.missing"):
            with refused(404):
                connection.channel().queue_bind(queue(), missing, "public.a")
    with refused(404):
        direct.exchange_declare("shared.missing", passive=True)


def test_a_look_up_keeps_the_order_of_the_clients_methods(gate, direct, queue):
    name, source = queue(), f"shared.{uuid.uuid4().hex}"
    bind = method(Queue.Bind(queue=name, exchange=source, routing_key="public.a", nowait=True))
    with Client(gate.port, "alice") as client:
        client.send(
            method(Exchange.Declare(exchange=source, exchange_type="topic", nowait=True)),
            bind,
            message("", name, b"between"),
            method(Basic.Qos()),
            method(Exchange.Delete(exchange=source, nowait=True)),
            method(Exchange.Declare(exchange=source, exchange_type="fanout", nowait=True)),
            bind,
            message("", name, b"after"),
        )
        client.expect(Basic.QosOk)
        assert client.receive().reply_code == 403
    direct.confirm_delivery()
    direct.basic_publish(source, "secret", b"leaked")
    assert eventually(lambda: drained(direct, name)) == [b"between"]


def test_a_binding_is_removed_if_its_exchange_was_replaced_meanwhile(node, direct, queue, exchange):
    harness = FilterHarness("amqp", RULES, listener={"upstream": node.upstream})
    connection, name, source = OpenConnection(harness.session()), queue(), exchange("topic")

    async def answer(work):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(connection.frontend.look_ups.run)
            await trio.lowlevel.checkpoint()
            result = await work()
            nursery.cancel_scope.cancel()
        return result

    async def answer_after_hang_up(work):
        with trio.move_on_after(0):
            return await work()

    def look_up(wrap=lambda work: work()):
        connection.broker(method(Basic.CancelOk("")))
        task = connection.filter.tasks.pop()
        task.answer(trio.run(answer, lambda: wrap(task.work)))

    bind = method(Queue.Bind(queue=name, exchange=source, routing_key="public.a"))
    assert bind not in connection.client(bind)
    look_up()
    assert bind in connection.to_broker()
    direct.exchange_delete(source)
    direct.exchange_declare(source, "fanout")
    direct.queue_bind(name, source, "public.a")
    look_up(answer_after_hang_up)
    assert connection.filter.closing
    direct.confirm_delivery()
    direct.basic_publish(source, "secret", b"leaked")
    assert drained(direct, name) == []


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_reader_gets_no_queue_that_nacks_publishers(gate, direct, exchange, overflow):
    source = exchange("fanout")
    with connect(gate.port, "rita") as connection:
        with refused():
            arguments = {**REJECTING, "x-overflow": overflow}
            connection.channel().queue_declare("", arguments=arguments)
        channel = connection.channel()
        own = channel.queue_declare("", exclusive=True, arguments={"x-max-length": 1}).method.queue
        channel.queue_bind(own, source)
        direct.confirm_delivery()
        for body in (b"dropped", b"kept"):
            direct.basic_publish(source, "", body)
        assert drained(channel, own) == [b"kept"]


def test_only_who_may_publish_can_have_publishers_nacked(gate, direct, exchange):
    theirs, name = exchange("fanout"), f"team.{uuid.uuid4().hex}"
    fed, feeding = exchange("fanout", "team."), exchange("fanout", "team.")
    with connect(gate.port, "team") as connection:
        connection.channel().queue_declare(name, arguments=REJECTING)
    with connect(gate.port, "team") as connection:
        channel = confirming(connection)
        channel.exchange_bind(fed, theirs)
        channel.queue_bind(name, feeding)
        with pytest.raises(pika.exceptions.NackError):
            channel.basic_publish(feeding, "", b"its own")
        for attempt in (
            lambda it: it.queue_bind(name, theirs),
            lambda it: it.queue_bind(name, fed),
            lambda it: it.exchange_bind(feeding, theirs),
        ):
            with refused():
                attempt(connection.channel())
        direct.confirm_delivery()
        direct.basic_publish(theirs, "", b"confirmed")
        direct.queue_delete(name)
        channel.queue_declare(name)
        channel.queue_bind(name, theirs)


def test_a_declare_that_fails_bars_nobody_else_from_binding(gate, direct, queue, exchange):
    name, source = queue("team."), exchange("fanout")
    with connect(gate.port, "wide") as connection, refused(406):
        connection.channel().queue_declare(name, arguments=REJECTING)
    with connect(gate.port, "team") as connection:
        connection.channel().queue_bind(name, source)
    direct.confirm_delivery()
    direct.basic_publish(source, "", b"bound")
    assert drained(direct, name) == [b"bound"]


def test_a_rejecting_queue_counts_whoever_declared_it(gate, direct, exchange):
    name, source = f"team.{uuid.uuid4().hex}", exchange("fanout")
    with connect(gate.port, "wide") as connection:
        connection.channel().queue_declare(name, arguments=REJECTING)
    with connect(gate.port, "team") as connection, refused():
        connection.channel().queue_bind(name, source)
    direct.confirm_delivery()
    direct.basic_publish(source, "", b"confirmed")


def test_learned_rules_pass_the_recorded_bindings_and_no_more(tmp_path, node, queue, exchange):
    name, topic, fanout = queue(), exchange("topic", "topic."), exchange("fanout", "fanout.")

    def traffic(port):
        with connect(port) as connection:
            channel = confirming(connection)
            own = channel.queue_declare("", exclusive=True, arguments={"x-overflow": "drop-head"})
            channel.queue_bind(name, topic, "orders.*")
            channel.queue_bind(own.method.queue, fanout, "ignored")
            channel.queue_bind(name, "amq.rabbitmq.trace", "deliver.none")
            channel.basic_publish(
                topic, "orders.a", b"1", pika.BasicProperties(headers={"CC": ["c"]})
            )
            channel.basic_publish(fanout, "", b"2")
            assert drained(channel, name) + drained(channel, own.method.queue) == [b"1", b"2"]
            channel.queue_unbind(name, topic, "orders.*")

    rules = [{"users": "alice", "allow": "all", "queue": "*", "exchange": ["*", TRACE]}]
    with guard(tmp_path, node, rules, listener={"mode": "record"}) as gate:
        traffic(gate.port)
        gate.wait_for("closed")
        learned = mqgate("learn", gate.log)
        assert learned.returncode == 0, learned.stderr
        [listener] = gate.settings["listeners"]
        gate.change(rules=learned.stdout, settings={"listeners": [{**listener, "mode": "enforce"}]})
        traffic(gate.port)
        with connect(gate.port) as connection, refused():
            connection.channel().queue_bind(name, topic, "#")
        replayed = mqgate("check", gate.config, "--replay", gate.log)
        assert replayed.returncode == 0, replayed.stdout + replayed.stderr
