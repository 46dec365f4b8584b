"""Nothing comes to exist on the real broker without `create`, and nothing is wrongly missed."""

import pytest

from mqgate.wire.openwire.layouts import Type
from mqgate.wire.openwire.text import from_java
from tests.brokers.activemq.commands import OpenWireSocket, an_id, command, consumer, login, to
from tests.brokers.activemq.environment import RULES, USERS, listeners
from tests.brokers.activemq.stomp_client import StompError
from tests.support import gate as harness
from tests.support.launchers.activemq import activemq
from tests.support.processes import eventually

MORE = [
    {"users": "carol", "allow": "read", "queue": ["open.>", "Consumer.+"]},
    {"users": "carol", "allow": "delete", "queue": "existing.q"},
]


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    with harness.gate(folder, listeners(broker), USERS, [*RULES, *MORE]) as running:
        yield running


@pytest.fixture
def connect(name):
    opened = []

    def connect(port, user):
        raw, own = OpenWireSocket(port), f"ID:{name}-{len(opened)}".encode()
        opened.append(raw)
        assert raw.call(login(user, own)) is None
        assert raw.call(command(Type.SESSION, id=an_id(Type.SESSION_ID, own))) is None
        return raw, own

    yield connect
    for each in opened:
        each.close()


@pytest.fixture
def queues(broker, connect):
    def queues():
        raw, own = connect(broker.openwire_port, "direct")
        about = {"id": an_id(Type.CONSUMER_ID, own), "prefetch": 30_000}
        raw.call(consumer("ActiveMQ.Advisory.Queue", Type.TOPIC, **about))
        advice = [each["message"]["advice"] for each in raw.seen if each["type"] == Type.DISPATCH]
        return {from_java(each["destination"]["name"]) for each in advice}

    return queues


@pytest.mark.parametrize("form", ["{0}.*", "{0}.a,{0}.b"])
def test_a_stomp_receipt_creates_nothing(stomper, gate, queues, name, form):
    alice, carol = (stomper(gate.ports["stomp"], user) for user in ("alice", "carol"))
    alice.send(f"{name}.a")
    carol.subscribe(form.format(name))
    assert carol.receive().body == b"hello"
    with pytest.raises(StompError):
        carol.subscribe(form.format(name), selector="not ( valid")
    assert {each for each in queues() if each.startswith(f"{name}.")} == {f"{name}.a"}


@pytest.mark.parametrize("form", ["{0}.*", "{0}.a,{0}.b"])
def test_a_change_of_prefetch_creates_nothing(stomper, connect, gate, queues, name, form):
    carol, own = connect(gate.port, "carol")
    reader = an_id(Type.CONSUMER_ID, own)
    assert carol.call(consumer(form.format(name), id=reader)) is None
    assert carol.call(command(Type.CONSUMER_CONTROL, consumer=reader, prefetch=10)) is None
    stomper(gate.ports["stomp"], "alice").send(f"{name}.a")
    carol.wait_for(Type.DISPATCH)
    assert {each for each in queues() if each.startswith(f"{name}.")} == {f"{name}.a"}


def test_a_prefetch_is_restored_where_no_queue_exists(stomper, connect, version, tmp_path):
    with activemq(tmp_path / "broker", version) as empty:
        plain = [empty.listener(protocol) for protocol in ("openwire", "stomp")]
        with harness.gate(tmp_path, plain, USERS, [*RULES, *MORE]) as gate:
            carol, own = connect(gate.port, "carol")
            reader = an_id(Type.CONSUMER_ID, own)
            assert carol.call(consumer("open.*", id=reader)) is None
            assert carol.call(command(Type.CONSUMER_CONTROL, consumer=reader, prefetch=9)) is None
            stomper(gate.ports["stomp"], "alice").send("open.a")
            assert carol.wait_for(Type.DISPATCH)["destination"] == to("open.a")


def test_a_pattern_that_the_broker_takes_for_a_consumer_queue_needs_create(connect, gate):
    carol, own = connect(gate.port, "carol")
    assert "create" in carol.call(consumer("Consumer.*", id=an_id(Type.CONSUMER_ID, own)))


def test_a_removal_that_the_broker_refuses_locks_nobody_out(connect, gate):
    (alice, hers), (carol, own) = connect(gate.port, "alice"), connect(gate.port, "carol")
    reader = consumer("existing.q", id=an_id(Type.CONSUMER_ID, hers))
    eventually(lambda: alice.call(reader) is None)  # when the listener knows the queue
    about = {"connection": an_id(Type.CONNECTION_ID, own), "destination": to("existing.q")}
    assert "active subscription" in carol.call(command(Type.DESTINATION, operation=1, **about))
    producer = {"id": an_id(Type.PRODUCER_ID, hers), "destination": to("existing.q")}
    assert alice.call(command(Type.PRODUCER, **producer)) is None
