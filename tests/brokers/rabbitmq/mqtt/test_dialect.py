"""What is asked of the rules for each topic and filter, with no broker."""

import json
import threading

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from mqgate.brokers.rabbitmq.importer import convert
from mqgate.brokers.rabbitmq.mqtt.dialect import RabbitMqDialect
from mqgate.brokers.rabbitmq.mqtt.frontend import RabbitMqMqttFrontend
from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.errors import WrongBroker
from mqgate.policy import Request
from mqgate.protocols.mqtt import client_ids
from mqgate.runtime.broker import Brokers
from mqgate.runtime.explain import AccessQuery, evaluate
from mqgate.runtime.listener_context import ListenerContext
from tests.brokers.rabbitmq.mqtt.conftest import ON_TOPICS, RULES, USERS
from tests.support.gate import gate, write_files
from tests.support.launchers.rabbitmq import permission, user
from tests.support.mqtt import MqttSocket
from tests.support.mqtt_stand_ins import serve_activemq, serve_rabbitmq
from tests.support.sessions import FilterHarness
from tests.support.stand_ins import stand_in


def harness_of(rules=RULES, **options):
    return FilterHarness("mqtt", rules, listener={"broker_type": "rabbitmq", "options": options})


def dialect_of(harness):
    session = harness.session()
    return RabbitMqDialect(session, client_ids.choose(session, "id", "/"), "/")


def explained(harness, action, key):
    query = AccessQuery("alice", Request(action, "exchange", "amq.topic", routing_key=key))
    return evaluate(harness.context.snapshot, query).decision.allowed


@pytest.fixture(scope="module")
def harness():
    return harness_of(sparkplug=True)


levels = st.sampled_from(["site", "open", "secret", "alice", "1", "*", "", "spBv1", "0", "é" * 99])
topics = st.lists(st.tuples(levels, st.sampled_from("//.")), min_size=1, max_size=5).map(
    lambda pairs: "".join(map("".join, pairs))[:-1] or "a"
)


@given(topics)
def test_the_quick_tests_and_explain_agree_with_the_full_checks(harness, topic):
    dialect, key = dialect_of(harness), topic.replace("/", ".")
    fits = len(key.encode()) <= 255
    allowed = dialect.allows_publish(topic)
    assert dialect.quick_test("write")([topic]) == allowed
    assert dialect.quick_test("write")(["open/a", topic, "open/b"]) == allowed
    assert (fits and explained(harness, "write", key)) == allowed
    assert dialect.quick_test("read")([topic]) <= dialect.allows_delivery(topic)
    assert (fits and explained(harness, "read", key)) == dialect.allows_subscription(topic, 1)


@pytest.mark.parametrize("joiner", "\u0301\u0903\u0e33\u0ece\u200d\ufe0f\uff9e\U0001f3fb\U000e0020")
def test_no_level_starts_with_what_the_broker_joins_to_a_separator(harness, joiner):
    dialect = dialect_of(harness)
    for topic in (f"site/{joiner}/alice/bob", f"open/a.{joiner}"):
        assert not dialect.allows_publish(topic)
        assert not dialect.quick_test("write")([topic])
        assert not dialect.allows_subscription(topic, 0)
    assert dialect.allows_publish(f"open/e{joiner}/温度/\U0001fae8")


@pytest.mark.parametrize("action", ["create", "bind", "read"])
def test_a_deny_that_covers_the_sessions_queue_stops_subscriptions(action):
    harness = harness_of([*RULES, {"users": "alice", "deny": action, "queue": "*qos1"}])
    dialect = dialect_of(harness)
    assert [dialect.allows_subscription("open/a", qos) for qos in range(3)] == [True, False, False]
    assert not explained(harness, "read", "open.a")
    assert dialect.allows_delivery("open/a") == (action != "read")
    assert dialect.allows_publish("open/a")


def test_an_exchange_that_routes_every_key_needs_the_right_to_all():
    rule = {"users": "alice", "allow": "read", "exchange": "amq.*", "routing_key": "a.b"}
    for exchange, allowed in (("amq.direct", True), ("amq.fanout", False)):
        dialect = dialect_of(harness_of([rule], exchange=exchange))
        assert dialect.allows_subscription("a/b", 0) == allowed


def test_a_binding_that_a_topic_permission_allows_brings_its_messages():
    as_text = {"routing_key": {"regex": r"a\.\*"}, "topic_permission": True}
    harness = harness_of([{"users": "alice", "allow": "read", **ON_TOPICS, **as_text}])
    dialect = dialect_of(harness)
    assert not dialect.allows_delivery("a/b")
    assert dialect.allows_subscription("a/+", 1)
    assert [dialect.allows_delivery(topic) for topic in ("a/b", "a/b/c")] == [True, False]
    harness.change_rules([])
    dialect.session.review()
    assert not dialect.allows_delivery("a/b")


@pytest.mark.parametrize("options", [{"exchange": "amq.default"}, {"vhost": "a\nb"}])
def test_options_that_the_broker_would_read_differently_are_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        harness_of(**options)


@pytest.mark.parametrize("key", ["site.1/bob.alice", "site.\u0301.alice.bob"])
def test_a_key_that_subscribers_see_otherwise_needs_more_beside_an_mqtt_listener(tmp_path, key):
    amqp = {"protocol": "amqp", "upstream": {"address": "127.0.0.1:1"}}
    mqtt = {**amqp, "protocol": "mqtt", "broker_type": "rabbitmq"}
    typed = Request("write", "exchange", "amq.topic", routing_key=key)
    for listeners, allowed in (([amqp], True), ([amqp, mqtt], False)):
        snapshot = load(write_files(tmp_path, listeners, USERS, RULES[:1]))
        answer = evaluate(snapshot, AccessQuery("alice", typed, listener="amqp"))
        assert answer.decision.allowed == allowed


def test_another_broker_gets_no_client_and_is_not_ready(tmp_path):
    with stand_in("mqtt", serve_activemq) as broker:
        keys = {**broker.listener, "broker_type": "rabbitmq"}
        with gate(tmp_path, keys, USERS, RULES) as running, MqttSocket(running.port) as alice:
            assert alice.connect("alice", client_id="hers").reason == 0x88
        context = ListenerContext(load(running.config), "mqtt")
        frontend = RabbitMqMqttFrontend(context, Brokers())
        with pytest.raises(WrongBroker):
            trio.run(frontend.probe)
        assert "is not RabbitMQ" in trio.run(frontend.examine)[-1].text
    assert not any(b"hers" in each.received for each in broker.connections)


def test_a_slow_refusal_of_one_vhost_delays_no_other(tmp_path):
    asked, answered = threading.Event(), threading.Event()

    def serve(connection):
        def accepts(user, password):
            if b"other:" in connection.received:
                asked.set()
                answered.wait(60)
            return True

        connection.accepts = accepts
        return serve_rabbitmq(connection)

    with stand_in("mqtt", serve) as broker:
        upstream = {**broker.listener["upstream"], "username": "mqgate", "password": "pw"}
        keys = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": upstream}
        with (
            gate(tmp_path, keys, USERS, RULES) as running,
            MqttSocket(running.port) as slow,
            MqttSocket(running.port) as bob,
        ):
            slow.send_connect("other:alice", "alice-pw")
            assert asked.wait(60)
            assert bob.connect("bob").reason == 0
            answered.set()
            assert slow.receive().body == b"\0\0"


def imported(folder, conf="", **definitions):
    (folder / "definitions.json").write_text(
        json.dumps({"users": [user("alice", "x")], **definitions})
    )
    (folder / "rabbitmq.conf").write_text(conf)
    return convert([folder / "definitions.json", folder / "rabbitmq.conf"])


def test_an_imported_device_subscribes_but_reaches_no_session_over_amqp(tmp_path):
    usual = r"^(mqtt-subscription-.*|amq\.topic)$"
    result = imported(tmp_path, permissions=[permission("alice", "/", usual, usual, usual)])
    dialect = dialect_of(harness_of(result.rules))
    assert dialect.allows_subscription("a/#", 1)
    (read,) = RabbitMqMqttFrontend.required(Request("read", "queue", "mqtt-subscription-bqos1"))
    assert not dialect.session.allows(read)
    assert any("mqtt-subscription-*" in note for note in result.notes)


def test_the_import_spells_out_the_options(tmp_path):
    conf = "mqtt.exchange = iot\nmqtt.vhost = v\nmqtt.sparkplug = true\nmqtt.allow_anonymous = true"
    parameters = [
        {"name": "mqtt_default_vhosts", "value": {"O=client,CN=a": "one"}},
        {"name": "mqtt_port_to_vhost_mapping", "value": {"1885": "two"}},
    ]
    notes = "\n".join(imported(tmp_path, conf, global_parameters=parameters).notes)
    assert "exchange: iot, vhost: v, sparkplug: true, user_vhosts: " in notes
    assert "port 1885 `options: {vhost: two}`" in notes
    assert "`anonymous: USER`" in notes
    assert not any("MQTT" in note for note in imported(tmp_path).notes)
