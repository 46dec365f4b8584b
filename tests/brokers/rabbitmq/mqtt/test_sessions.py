"""Stored sessions and wills on a real broker: across users, protocols, workers and restarts."""

import signal

import pika
import pytest

from mqgate.protocols.mqtt.client_ids import prefix
from tests.brokers.rabbitmq.conftest import confirming, connect, refused
from tests.brokers.rabbitmq.mqtt.conftest import (
    OWN_TOPICS,
    RULES,
    at_broker,
    guard,
)
from tests.support.gate import serve
from tests.support.paho_client import Paho, Refused
from tests.support.processes import eventually

PERSISTENT = pika.BasicProperties(delivery_mode=2)


def queue_of(user, client_id):
    return f"mqtt-subscription-{prefix(user)}{client_id}qos1"


def store(port, tap, client_id, key, user="alice", **options):
    """Leave a session with one message in it."""
    with Paho(port, user, client_id=client_id, clean=False, **options) as client:
        assert client.subscribe(key.replace(".", "/")) == [1]
    queue = queue_of(user, client_id)
    tap.wait_until_unread(queue)
    tap.publish(key, b"stored", properties=PERSISTENT)


def test_another_user_with_the_same_id_gets_another_session(mqtt_gate, tap, unique, level):
    port = mqtt_gate.port
    store(port, tap, unique, f"open.{unique}", level=level)
    for client_id, clean in ((unique, False), (unique, True), (prefix("alice") + unique, True)):
        with Paho(port, "bob", level=level, client_id=client_id, clean=clean) as bob:
            assert not bob.session_present
    with Paho(port, "alice", level=level, client_id=unique, clean=False) as alice:
        assert alice.receive() == (f"open/{unique}", b"stored")
        with Paho(port, "bob", level=level, client_id=unique):
            assert alice.publish("open/still-here") == 0
            with Paho(port, "alice", level=level, client_id=unique):  # on the other worker
                alice.closed()


def test_a_session_is_out_of_reach_of_amqp(mqtt_gate, tap, unique):
    store(mqtt_gate.port, tap, unique, f"open.{unique}")
    queue = queue_of("alice", unique)
    by_key = {"x-dead-letter-exchange": ""}
    attempts = [
        lambda channel: channel.basic_get(queue),
        lambda channel: channel.queue_purge(queue),
        lambda channel: channel.queue_delete(queue),
        lambda channel: channel.queue_bind(queue, "amq.topic", "open.other"),
        lambda channel: channel.basic_publish("", queue, b"forged"),
        lambda channel: channel.queue_declare(f"relay.{unique}", durable=True, arguments=by_key),
        lambda channel: channel.queue_declare(queue_of("alice", "later"), durable=True),
    ]
    with connect(mqtt_gate.ports["amqp"], "bob") as bob:
        for attempt in attempts:
            with refused():
                attempt(confirming(bob))
    assert tap.waiting_in(queue) == 1
    with refused(404):
        tap.waiting_in(queue_of("alice", "later"))


def test_sessions_from_before_mqgate_can_be_kept(mqtt_gate, node_4, tap, unique):
    port, old = mqtt_gate.ports["keep"], f"alice-{unique}"
    with at_broker(node_4, client_id=old, clean=False) as before:
        before.subscribe(f"open/{unique}", "site/1/bob")
    queue = f"mqtt-subscription-{old}qos1"
    tap.wait_until_unread(queue)
    for key in ("site.1.bob", f"open.{unique}"):
        tap.publish(key, properties=PERSISTENT)
    for user, client_id in (("bob", old), ("bob", prefix("alice") + "x"), ("alice", f"{old}\n")):
        with pytest.raises(Refused):
            Paho(port, user, client_id=client_id)
    assert tap.waiting_in(queue) == 2
    with Paho(port, "alice", client_id=old, clean=False) as alice:
        assert alice.session_present
        assert alice.receive()[0] == f"open/{unique}"
    mqtt_gate.wait_for("denied", client_id=old, action="read", routing_key="site.1.bob")


def test_the_longest_client_id_makes_a_queue_that_amqp_can_name(mqtt_gate, tap, unique):
    longest = unique.ljust(192, "x")
    store(mqtt_gate.port, tap, longest, f"open.{unique}")
    assert len(queue_of("alice", longest)) == 255
    with pytest.raises(Refused, match="0x85"):
        Paho(mqtt_gate.port, "alice", client_id=longest + "x")


def test_wills(mqtt_gate, tap, level):
    with pytest.raises(Refused, match="0x87"):
        Paho(mqtt_gate.port, "alice", level=level, client_id="w", will="site/1/bob")
    Paho(mqtt_gate.port, "alice", level=level, client_id="x", will="open/left").close()
    with Paho(mqtt_gate.port, "alice", level=level, client_id="y", will="open/lost") as alice:
        alice.vanish()
    assert eventually(tap.keys) == ["open.lost"]


def test_a_delayed_will_is_not_cancelled_by_another_user(mqtt_gate, tap, unique):
    session = {"level": 5, "client_id": unique, "clean": False}
    with Paho(mqtt_gate.port, "alice", will="open/late", will_delay=1, **session) as alice:
        alice.vanish()
    Paho(mqtt_gate.port, "bob", **session).close()
    assert eventually(tap.keys) == ["open.late"]


def test_revocation_a_drain_and_a_restart(tmp_path, node_4, tap, unique):
    def is_gone(user, client_id):
        """The broker deletes a clean session's queue after it has sent any will."""
        channel = tap.channel.connection.channel()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as caught:
            channel.queue_declare(queue_of(user, client_id), passive=True)
        return caught.value.reply_code == 404

    kept, lost = f"site.1.alice.{unique}", f"open.{unique}"
    only_own = {**OWN_TOPICS, "routing_key": {"mqtt": "site/+/${user}/#"}}
    with guard(tmp_path, node_4, [OWN_TOPICS], workers=2) as gate:
        for key in (lost, kept):
            store(gate.port, tap, unique, key)
        tap.keys()
        with (
            Paho(gate.port, "bob", level=5, client_id="reader", clean=False) as reader,
            Paho(gate.port, "bob", level=5, client_id="testator", will="open/dead") as testator,
        ):
            reader.subscribe(f"open/{unique}")
            testator.subscribe("site/1/bob")
            gate.change(rules=[only_own])
            assert (reader.closed(), testator.closed()) == (0x87, 0x87)
        eventually(lambda: is_gone("bob", "testator"))
        tap.wait_until_unread(queue_of("bob", "reader"))
        tap.publish(lost, properties=PERSISTENT)
        assert tap.waiting_in(queue_of("bob", "reader")) == 0
        assert tap.keys() == [lost]

        fleet = [
            Paho(gate.port, "bob", level=4 + n % 2, client_id=f"d{n}", will=f"site/{n}/bob")
            for n in range(10)
        ]
        for device in fleet:
            device.subscribe("site/0/bob/commands")
        gate.process.send_signal(signal.SIGTERM)
        assert [device.closed() for device in fleet] == [None, 0x8B] * 5
        for n, device in enumerate(fleet):
            device.close()
            eventually(lambda n=n: is_gone("bob", f"d{n}"))
        assert tap.keys() == []

    with serve(gate.config) as gate, Paho(gate.port, "alice", client_id=unique, clean=False) as it:
        assert it.session_present
        assert it.receive() == (kept.replace(".", "/"), b"stored")
        gate.wait_for("denied", action="read", routing_key=lost)


def test_a_deny_on_the_sessions_queue_holds(tmp_path, node_4, tap, unique):
    deny = {"users": "alice", "deny": "read", "queue": "mqtt-subscription-*"}
    with guard(tmp_path, node_4) as gate:
        store(gate.port, tap, unique, f"open.{unique}")
        with Paho(gate.port, "alice", level=5) as subscribed:
            subscribed.subscribe("open/a")
            gate.change(rules=[*RULES, deny])
            assert subscribed.closed() == 0x87
        with Paho(gate.port, "alice", client_id=unique, clean=False) as alice:
            gate.wait_for("denied", client_id=unique, action="read", kind="queue")
            assert alice.subscribe("open/a") == [0x80]
            assert alice.publish("open/a") == 0
            assert not alice.has_message()
