"""The queues of MQTT sessions are out of reach of broad allows over AMQP."""

import pytest

from mqgate.config import load
from mqgate.policy import Request
from mqgate.protocols.mqtt.client_ids import prefix
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.brokers.rabbitmq.frames import Basic, Queue, message, method, raw_method, short
from tests.brokers.rabbitmq.open_connection import OpenConnection, is_forced_close
from tests.support.gate import write_files
from tests.support.sessions import FilterHarness

EVERYTHING = {"users": "alice", "allow": "all", "queue": ["*", "mqtt-*"], "exchange": "*"}
SPELT_OUT = {"users": "alice", "allow": "all", "queue": ["mqtt-subscription-*", "mqtt-will-*"]}
UNPREFIXED = ("mqtt-subscription-bobqos1", "mqtt-will-bob")
QUEUES = (f"mqtt-subscription-{prefix('bob')}idqos1", f"mqtt-will-{prefix('bob')}id")


def dead_letters_to(name):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    return method(Queue.Declare(queue="mine", arguments=arguments))


WAYS = {
    "get": lambda name: method(Basic.Get(queue=name)),
    "consume": lambda name: method(Basic.Consume(queue=name, consumer_tag="t")),
    "declare": lambda name: method(Queue.Declare(queue=name)),
    "declare as its own": lambda name: method(Queue.Declare(queue=name, exclusive=True)),
    "declare passively": lambda name: method(Queue.Declare(queue=name, passive=True)),
    "declare by a prefix": lambda name: method(Queue.Declare(arguments={"x-name-prefix": name})),
    "bind": lambda name: method(Queue.Bind(queue=name, exchange="amq.topic", routing_key="#")),
    "unbind": lambda name: method(Queue.Unbind(queue=name, exchange="amq.topic", routing_key="a")),
    "purge": lambda name: method(Queue.Purge(queue=name)),
    "delete": lambda name: method(Queue.Delete(queue=name)),
    "delete behind a newline": lambda name: raw_method(
        1, 50, 40, b"\0\0", short(f"m\n{name[1:]}"), b"\0"
    ),
    "publish": lambda name: message("", name),
    "CC": lambda name: message("", "mine", headers={"CC": [name]}),
    "BCC": lambda name: message("", "mine", headers={"BCC": [name]}),
    "dead-letter": dead_letters_to,
}


@pytest.fixture(scope="module")
def harnesses():
    return FilterHarness("amqp", [EVERYTHING]), FilterHarness("amqp", [EVERYTHING, SPELT_OUT])


@pytest.mark.parametrize("name", QUEUES)
@pytest.mark.parametrize("way", WAYS)
def test_only_an_allow_that_spells_out_the_start_reaches_a_session(harnesses, way, name):
    broad, spelt_out = (OpenConnection(harness.session()) for harness in harnesses)
    frames = WAYS[way](name)
    assert is_forced_close(broad.client(frames))
    assert name[1:].encode() in spelt_out.client(frames)


@pytest.mark.parametrize("name", UNPREFIXED)
@pytest.mark.parametrize("has_mqtt", [False, True])
def test_a_name_with_no_prefix_is_reserved_only_beside_an_mqtt_listener(tmp_path, has_mqtt, name):
    harness = FilterHarness("amqp", [EVERYTHING])
    mqtt = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": {"address": "127.0.0.1:1"}}
    listeners = [harness.listener, *[mqtt] * has_mqtt]
    snapshot = load(write_files(tmp_path, listeners, harness.users, [EVERYTHING]))
    harness.context.snapshot = snapshot
    for way in WAYS.values():
        assert is_forced_close(OpenConnection(harness.session()).client(way(name))) == has_mqtt
    query = AccessQuery("alice", Request("read", "queue", name), listener="amqp")
    assert evaluate(snapshot, query).decision.allowed != has_mqtt
