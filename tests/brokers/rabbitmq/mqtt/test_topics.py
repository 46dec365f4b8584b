"""Topics through a real broker, with paho: what is judged is the key that RabbitMQ acts on."""

import pika
import pytest

from tests.brokers.rabbitmq.conftest import confirming, connect, refused
from tests.brokers.rabbitmq.mqtt.conftest import at_broker, guard, tapping
from tests.support.mqtt import MqttSocket
from tests.support.paho_client import Closed, Paho, Refused
from tests.support.processes import eventually

NOT_AUTHORIZED, FAILURE = 0x87, 0x80


def test_a_denied_publish_is_never_acknowledged_as_delivered(mqtt_gate, tap, level):
    with Paho(mqtt_gate.port, "alice", level=level, client_id="a") as alice:
        assert alice.subscribe("site/+/alice/#") == [1]
        assert alice.publish("site/1/alice/t", b"mine") == 0
        assert alice.receive() == ("site/1/alice/t", b"mine")
        if level == 5:
            assert alice.publish("site/1/bob/t") == NOT_AUTHORIZED
            assert alice.publish("site/1/alice/t") == 0
        else:
            with pytest.raises(Closed):
                alice.publish("site/1/bob/t")
    assert set(tap.keys()) == {"site.1.alice.t"}
    mqtt_gate.wait_for("denied", user="alice", resource="amq.topic", routing_key="site.1.bob.t")


@pytest.mark.parametrize(
    "topic", ["open.secret", "open/secret.x", "site/1.bob/alice", "open/" + "é" * 126]
)
def test_another_spelling_or_a_long_key_does_not_reach_the_broker(mqtt_gate, tap, topic):
    with Paho(mqtt_gate.port, "alice", level=5) as alice:
        assert alice.publish("open/" + "x" * 250) != NOT_AUTHORIZED
        assert alice.publish(topic, retain=True) == NOT_AUTHORIZED
    assert tap.keys() == ["open." + "x" * 250]


def test_a_topic_whose_separator_the_broker_would_keep_is_refused(mqtt_gate, node_4, tap):
    topic = "site/\u0301/alice/bob"
    with Paho(mqtt_gate.port, "alice", level=5) as alice:
        assert alice.publish(topic) == NOT_AUTHORIZED
    with connect(mqtt_gate.ports["amqp"], "alice") as connection, refused():
        confirming(connection).basic_publish("amq.topic", topic.replace("/", "."), b"x")
    assert tap.keys() == []
    with at_broker(node_4) as direct:
        direct.publish(topic)
    assert tap.keys() == ["site/\u0301.alice.bob"]


def test_filters_are_judged_as_bindings(mqtt_gate, tap, unique):
    denied = ["#", "open/#", "open/+", "open/*", "open.*", "site/1/*/t", "site/1/+/t", "$share/g/a"]
    with Paho(mqtt_gate.port, "alice", level=5, client_id=unique) as alice:
        codes = alice.subscribe("site/*/alice", *denied, "open.a")
        assert [code < FAILURE for code in codes] == [True, *[False] * len(denied), True]
        for key in ("open.secret", "site.1.bob.t", "site.9.alice", "open.a"):
            tap.publish(key)
        assert [alice.receive()[0] for _ in range(2)] == ["site/9/alice", "open/a"]
    # No delivery had to be held back, so no denied filter was bound.
    assert not mqtt_gate.events("denied", client_id=unique, routing_key="open.secret")


def test_a_retained_message_needs_the_right_of_its_topic(mqtt_gate, node_4, unique):
    secret, mine = f"open/secret/{unique}", f"open/{unique}/a"
    with at_broker(node_4) as direct:
        direct.publish(secret, b"secret", retain=True)
    with Paho(mqtt_gate.port, "alice", level=5) as alice:
        alice.publish(mine.replace("/", "."), b"kept", retain=True)
        assert alice.publish(secret.replace("/", "."), b"", retain=True) == NOT_AUTHORIZED
        assert alice.subscribe(secret, secret.replace("/", "."), mine) == [0x87, 0x87, 1]
        assert alice.receive() == (mine, b"kept")
    with at_broker(node_4) as direct:
        direct.subscribe(secret)
        assert direct.receive() == (secret, b"secret")


def test_qos_2_is_what_the_broker_makes_of_it(mqtt_gate, tap):
    with Paho(mqtt_gate.port, "alice") as alice:
        assert alice.subscribe("open/q", qos=2) == [1]
        assert alice.publish("open/q", qos=2) == 0
        assert alice.message().qos == 1
    with Paho(mqtt_gate.port, "alice", level=5) as alice:
        assert alice.connack.MaximumQoS == 1
        with pytest.raises(Closed):
            alice.publish("open/q5", qos=2)
    assert tap.keys() == ["open.q"]


def test_neither_side_gets_topic_aliases(mqtt_gate, tap):
    with Paho(mqtt_gate.port, "alice", level=5, TopicAliasMaximum=10) as alice:
        assert not hasattr(alice.connack, "TopicAliasMaximum")
        alice.subscribe("open/alias")
        for _ in range(2):
            alice.publish("open/alias")
            assert alice.receive()[0] == "open/alias"
        with pytest.raises(Closed):
            alice.publish("open/other", TopicAlias=1)
    assert tap.keys() == ["open.alias"] * 2


def test_answers_keep_their_order_around_a_refusal(mqtt_gate, tap):
    topics = ["open/a", "open/secret", "open/b"] * 20
    with MqttSocket(mqtt_gate.port, 5) as alice:
        alice.connect("alice")
        alice.send(b"".join(map(alice.publishing, topics)))
        answers = [alice.answer() for _ in topics]
    assert [each.packet_id for each in answers] == list(range(1, len(topics) + 1))
    assert [each.reason for each in answers] == [0, NOT_AUTHORIZED, 0] * 20
    assert tap.keys() == ["open.a", "open.b"] * 20


def test_user_properties_do_not_route(mqtt_gate, tap):
    channel = tap.channel
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "amq.topic", "open.secret")
    with Paho(mqtt_gate.port, "alice", level=5) as alice:
        alice.publish("open/a", UserProperty=[("CC", "open.secret"), ("BCC", "open.secret")])
    assert (tap.keys(), tap.waiting_in(queue)) == (["open.a"], 0)


def test_an_amqp_publisher_cannot_show_a_subscriber_another_users_topic(mqtt_gate, tap):
    with Paho(mqtt_gate.port, "carol") as carol, connect(mqtt_gate.ports["amqp"]) as alice:
        carol.subscribe("site/#")
        channel = confirming(alice)
        channel.basic_publish("amq.topic", "site.1.alice.a/b", b"x")
        with refused():
            channel.basic_publish("amq.topic", "site.1/bob.alice", b"x")
        with refused():
            confirming(alice).basic_publish("amq.topic", "open.secret/x", b"x")
        assert carol.receive()[0] == "site/1/alice/a/b"
    assert tap.keys() == ["site.1.alice.a/b"]


def test_no_key_from_amqp_ends_a_subscriber_or_slips_past_its_rules(mqtt_gate, tap):
    odd = [b"site.#", b"site.+", b"site.*", b"site.\0", b"site.\xff", b"site..", b"site"]
    with MqttSocket(mqtt_gate.port) as carol:
        carol.connect("carol")
        carol.subscribe("site/#")
        # A message shows its first key, whichever key brought it.
        tap.publish("private", properties=pika.BasicProperties(headers={"BCC": ["site.a"]}))
        tap.publish("", properties=pika.BasicProperties(headers={"BCC": ["site.a"]}))
        for key in odd:
            tap.publish(key, key)
        assert [carol.delivery().payload for _ in odd] == odd


def test_a_subscription_is_logged_as_a_binding(mqtt_gate, unique):
    with Paho(mqtt_gate.port, "alice", client_id=unique) as alice:
        alice.subscribe("site/+/alice")
        alice.unsubscribe("site/+/alice")
    about = {"client_id": unique, "source": "amq.topic", "binding_key": "site.*.alice"}
    assert mqtt_gate.wait_for("changed", change="bind", **about)["resource"].endswith(
        f"/{unique}qos1"
    )
    mqtt_gate.wait_for("changed", change="unbind", **about)


def test_rabbitmq_3(tmp_path, node, unique):
    with guard(tmp_path, node) as gate, tapping(node) as tap:
        with Paho(gate.port, "alice", client_id=unique, clean=False) as alice:
            assert alice.subscribe("open/old", "open/secret") == [1, FAILURE]
            with pytest.raises(Closed):
                alice.publish("open/secret")
        with Paho(gate.port, "bob", client_id=unique, will="open/old") as bob:
            bob.vanish()
        assert eventually(tap.keys) == ["open.old"]
        with Paho(gate.port, "alice", client_id=unique, clean=False) as alice:
            assert alice.receive() == ("open/old", b"gone")
        with pytest.raises(Refused, match="0x88"):  # the broker hangs up
            Paho(gate.port, "alice", level=5)
