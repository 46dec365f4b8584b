"""Whose stored MQTT sessions are whose, across users, protocols and replicas.

`gate` and `replica` share nothing but the broker, as replicas do, or one mqgate and its restart.
"""

import pytest

from mqgate.protocols.mqtt.client_ids import prefix
from tests.brokers.activemq.environment import RULES, SERVICE, USERS, with_mqtt
from tests.brokers.activemq.jms import JavaError
from tests.brokers.activemq.stomp_client import StompError
from tests.brokers.activemq.test_ownership import first_in_subscription, leave_subscription
from tests.support import gate as harness
from tests.support.paho_client import Paho, Refused

TESTS_FOR_5_17 = ()
OWNERS = [
    *RULES,
    {"users": "alice", "allow": "own", "client_id": "old-*"},
    {"users": "alice", "allow": "own", "client_id": "exact"},
    {"users": "bob", "allow": "own", "client_id": "exact:*"},
]


def serving(broker, folder, **settings):
    keep = {**broker.listener("mqtt", **SERVICE), "name": "keep", "options": {"client_ids": "keep"}}
    observing = {"name": "observing", "mode": "observe", "observe_users": "*"}
    every = [*with_mqtt(broker), keep, broker.listener("mqtt", **SERVICE) | observing]
    return harness.gate(folder, every, USERS, OWNERS, **settings)


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    with serving(broker, tmp_path_factory.mktemp("gate"), workers=2) as running:
        yield running


@pytest.fixture(scope="module")
def replica(broker, tmp_path_factory):
    with serving(broker, tmp_path_factory.mktemp("replica")) as running:
        yield running


@pytest.fixture
def topic(name):
    return name.replace(".", "/")


@pytest.fixture
def publish(paho, broker):
    return paho(broker.mqtt_port, "direct").publish


@pytest.fixture
def store(publish, topic):
    """Leave a session that holds one message."""

    def store(port, user, client_id):
        with Paho(port, user, client_id=client_id, clean=False) as device:
            assert device.subscribe(f"{topic}/#") == [1]
        publish(topic, "kept")

    return store


@pytest.fixture
def stored(publish, topic):
    """The payloads that a login finds waiting.

    It does not subscribe to them: the broker gives a new subscription what the topic has stored.
    """

    def stored(port, user, client_id, clean=False):
        with Paho(port, user, client_id=client_id, clean=clean) as device:
            device.subscribe(f"{topic}-end", qos=0)
            publish(f"{topic}-end", "end")
            return list(iter(lambda: device.receive()[1], b"end"))

    return stored


def test_another_user_neither_reads_nor_clears_a_session(gate, replica, name, store, stored):
    store(gate.ports["mqtt"], "alice", name)
    for port in (gate.ports["mqtt"], replica.ports["mqtt"], gate.ports["observing"]):
        for client_id in (name, prefix("alice") + name):
            for clean in (False, True):
                assert stored(port, "bob", client_id, clean) == []
    with pytest.raises(Refused, match="0x85"):
        stored(gate.ports["keep"], "bob", prefix("alice") + name)
    assert stored(replica.ports["mqtt"], "alice", name) == [b"kept"]


def test_only_the_same_user_takes_a_connection_over(paho, gate, replica, name, topic):
    first = paho(gate.ports["mqtt"], "alice", client_id=name)
    paho(replica.ports["mqtt"], "bob", client_id=name)
    first.publish(topic)
    paho(replica.ports["mqtt"], "alice", client_id=name)
    first.closed()


def test_a_clean_start_clears_the_users_own_session(gate, replica, name, store, stored):
    store(gate.ports["mqtt"], "alice", name)
    assert stored(replica.ports["mqtt"], "alice", name, clean=True) == []
    assert stored(gate.ports["mqtt"], "alice", name) == []


def test_openwire_and_stomp_do_not_reach_a_session(java, stomper, gate, name, store, stored):
    store(gate.ports["mqtt"], "alice", name)
    with pytest.raises(JavaError, match="is another user's"):
        java.connect(gate.port, "bob", client_id=prefix("alice") + name)
    with pytest.raises(StompError, match="is another user's"):
        stomper(gate.ports["stomp"], "bob", headers={"client-id": prefix("alice") + name})
    # The session keeps nobody from using the same id there.
    app = java.connect(gate.port, "bob", client_id=name)
    with pytest.raises(JavaError, match="No durable subscription"):
        app.session.unsubscribe(f"AT_LEAST_ONCE:{name.replace('.', '/')}/#")
    assert stored(gate.ports["mqtt"], "alice", name) == [b"kept"]


@pytest.mark.parametrize("is_marked", [True, False])
def test_mqtt_neither_ends_a_jms_client_nor_clears_its_subscriptions(
    java, paho, gate, name, is_marked
):
    client_id = name if is_marked else f"old-{name}"
    leave_subscription(java, gate.port, "alice", name, client_id=client_id)
    app = java.connect(gate.port, "alice", client_id=client_id)
    for given in (client_id, f"mqgate/alice/{client_id}"):
        for user in ("alice", "bob"):
            paho(gate.ports["mqtt"], user, client_id=given).subscribe("open/after-the-clean-start")
        with pytest.raises(Refused):
            paho(gate.ports["keep"], "bob", client_id=given)
    app.send(name)
    app.close()
    assert first_in_subscription(java, gate.port, "alice", name, client_id) == "kept"


@pytest.mark.parametrize("listener", ["mqtt", "keep"])
def test_a_session_from_before_mqgate_goes_to_its_owner(
    broker, gate, name, store, stored, listener
):
    port, client_id = gate.ports[listener], f"old-{name}"
    store(broker.mqtt_port, "direct", client_id)
    with pytest.raises(Refused, match="0x87"):
        stored(port, "bob", client_id)
    gate.wait_for("denied", user="bob", action="own", resource=client_id)
    if listener == "mqtt":
        assert "allow: own" in gate.wait_for("refused", client_id=client_id)["reason"]
        assert stored(port, "bob", client_id, clean=True) == []
        assert "have no prefix" in harness.mqgate("doctor", gate.config).stdout
    assert stored(port, "alice", client_id) == [b"kept"]


def test_its_owner_can_clear_a_session_from_before_mqgate(broker, gate, name, store, stored):
    store(broker.mqtt_port, "direct", f"old-{name}")
    assert stored(gate.ports["mqtt"], "alice", f"old-{name}", clean=True) == []
    assert stored(broker.mqtt_port, "direct", f"old-{name}") == []


def test_a_jms_subscription_cannot_make_a_session_subscribe_elsewhere(java, gate, name, topic):
    app = java.connect(gate.port, "alice", client_id=f"old-{name}")
    with pytest.raises(JavaError, match="would open another topic"):
        app.durable(f"topic://{name}", "AT_LEAST_ONCE:closed/#")
    app.durable(f"topic://{name}", f"AT_LEAST_ONCE:{topic}").close()


def test_a_longer_id_cannot_take_the_store_key_of_a_session(java, gate, name, topic, store, stored):
    app = java.connect(gate.port, "bob", client_id="exact:AT_LEAST_ONCE")
    with pytest.raises(JavaError, match="for an MQTT client's"):
        app.durable(f"topic://{name}", f"{topic}/#")
    store(gate.ports["keep"], "alice", "exact")
    assert stored(gate.ports["keep"], "alice", "exact") == [b"kept"]


def test_a_stored_subscription_does_not_outlive_its_right(paho, replica, name, topic, publish):
    port, session = replica.ports["mqtt"], {"client_id": name, "clean": False}
    with Paho(port, "alice", **session) as device:
        device.subscribe(f"{topic}/#", qos=2)
    for level, qos in (("closed", 1), ("closed", 2), ("open", 1)):
        publish(f"{topic}/{level}", qos=qos)
    deny = {"users": "alice", "deny": "read", "topic": f"{name}.closed"}
    replica.change(rules=[*OWNERS, deny])
    device = paho(port, "alice", **session)
    publish(f"{topic}/closed")
    publish(f"{topic}/end")
    assert [device.receive()[0] for _ in range(2)] == [f"{topic}/open", f"{topic}/end"]
    replica.wait_for("denied", action="read", resource=f"{name}.closed")


@pytest.mark.parametrize("listener", ["mqtt", "keep"])
def test_losing_own_ends_the_connection(paho, broker, replica, name, store, listener):
    store(broker.mqtt_port, "direct", f"old-{name}")
    device = paho(replica.ports[listener], "alice", client_id=f"old-{name}", clean=False)
    replica.change(rules=RULES)
    device.closed()
    replica.wait_for("revoked", action="own", resource=f"old-{name}")
    replica.change(rules=OWNERS)
