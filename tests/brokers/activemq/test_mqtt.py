"""MQTT clients in front of the real broker: logins, names, wills, and the broker's set-up."""

import signal
from types import SimpleNamespace

import pytest
import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq.mqtt import proofs
from mqgate.brokers.activemq.mqtt.frontend import ActiveMqMqttFrontend
from mqgate.brokers.activemq.mqtt.proofs import Proofs
from mqgate.config import load
from mqgate.doctor.run import examine
from mqgate.errors import WrongBroker
from mqgate.protocols.mqtt import upstream
from mqgate.transport.stream import connect
from tests.brokers.activemq.environment import (
    RULES,
    SERVICE,
    USERS,
    contents,
    listeners,
    with_mqtt,
)
from tests.brokers.activemq.jms import JavaError, receive
from tests.brokers.activemq.stomp_client import StompError
from tests.support import gate as harness
from tests.support.hivemq import HiveMqError, hivemq
from tests.support.paho_client import Closed, Refused
from tests.support.processes import HOST, eventually, free_port

TESTS_FOR_5_17 = (
    "test_a_message_makes_the_round_trip",
    "test_one_deny_holds_over_openwire_stomp_and_mqtt",
    "test_a_name_that_the_broker_would_alter_is_refused",
    "test_a_proof_of_the_strategy_lasts_while_its_connection_does",
)
MORE = [
    {"groups": "staff", "deny": "all", "topic": {"mqtt": "open/+/secret"}},
    {"groups": "staff", "allow": ["read", "write"], "topic": "existing.>"},
    {"groups": "staff", "allow": "all", "topic": "$open.>"},
    {"users": "visitor", "allow": ["write", "create"], "topic": {"mqtt": "open/+/public"}},
]
REFUSED = 0x80


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    folder, every = tmp_path_factory.mktemp("gate"), with_mqtt(broker, anonymous="visitor")
    with harness.gate(folder, every, USERS, [*RULES, *MORE]) as running:
        yield running


@pytest.fixture
def port(gate):
    return gate.ports["mqtt"]


@pytest.fixture
def topic(name):
    """`name`, as MQTT spells it."""
    return name.replace(".", "/")


@pytest.fixture
def arrived(paho, broker, topic):
    """What the broker has had below `topic` since the last call, seen without mqgate."""
    watcher, sender = (paho(broker.mqtt_port, "direct") for _ in range(2))
    watcher.subscribe(f"{topic}/#")

    def arrived():
        sender.publish(f"{topic}/end")
        return list(iter(watcher.receive, (f"{topic}/end", b"x")))

    arrived.next = watcher.receive
    return arrived


@pytest.mark.parametrize("level", [3, 4])
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_message_makes_the_round_trip(paho, port, topic, level, qos):
    reader = paho(port, "jörg😀", "pä:ss😀", level=level, client_id="lesér😀")
    assert reader.subscribe(f"{topic}/v1.2/+", qos=qos) == [qos]
    payload = bytes(range(256)) * 2000
    paho(port, "alice", level=level, client_id="writer").publish(f"{topic}/v1.2/*é😀", payload, qos)
    assert reader.receive() == (f"{topic}/v1.2/*é😀", payload)


def test_logins(paho, gate, port, topic, arrived):
    for user, password, code in (("alice", "wrong", "0x86"), ("remote", None, "0x8[67]")):
        with pytest.raises(Refused, match=code):
            paho(port, user, password)
    visitor = paho(port, None)
    visitor.publish(f"{topic}/public")
    assert visitor.subscribe(f"{topic}/public") == [REFUSED]
    assert arrived() == [(f"{topic}/public", b"x")]


def test_an_mqtt_5_client_is_told_to_fall_back(paho, port):
    with pytest.raises(Refused, match="0x84"):
        paho(port, "alice", level=5)


def test_hivemq(port, topic, arrived):
    with hivemq() as jvm:
        with pytest.raises(HiveMqError, match="UNSUPPORTED_PROTOCOL_VERSION"):
            jvm.connect(port, "alice", level=5)
        with pytest.raises(HiveMqError, match="BAD_USER_NAME_OR_PASSWORD"):
            jvm.connect(port, "alice", "wrong")
        session = {"client_id": topic, "clean": False}
        reader, writer = jvm.connect(port, "alice", **session), jvm.connect(port, "bob")
        assert reader.subscribe(f"{topic}/news", qos=2) == 2
        with pytest.raises(HiveMqError, match="SUBACK FAILURE"):
            reader.subscribe(f"{topic}/+")
        reader.disconnect()
        writer.publish(f"{topic}/news", "kept", qos=2)
        assert jvm.connect(port, "alice", **session).receive() == (f"{topic}/news", "kept")
        with pytest.raises(HiveMqError):
            writer.publish(f"{topic}/secret", "no")
    assert arrived() == [(f"{topic}/news", b"kept")]


def test_one_deny_holds_over_openwire_stomp_and_mqtt(
    java, stomper, paho, gate, port, name, topic, arrived
):
    app, client = java.connect(gate.port, "alice"), stomper(gate.ports["stomp"], "alice")
    for use in (app.send, app.consumer):
        with pytest.raises(JavaError, match="not authorized"):
            use(f"topic://{name}.secret")
    for use in (client.send, client.subscribe):
        with pytest.raises(StompError, match="not authorized"):
            use(f"/topic/{name}.secret")
    device = paho(port, "alice")
    filters = (f"{topic}/{each}" for each in ("secret", "open", "+", "#"))
    assert device.subscribe(*filters) == [REFUSED, 1, REFUSED, REFUSED]
    with pytest.raises(Closed):
        device.publish(f"{topic}/secret")
    with pytest.raises(Refused, match="0x87"):
        paho(port, "alice", will=f"{topic}/secret")
    assert arrived() == []
    for listener in ("openwire", "stomp", "mqtt"):
        for action in ("read", "write"):
            gate.wait_for("denied", listener=listener, action=action, resource=f"{name}.secret")


@pytest.mark.parametrize(
    "form",
    ["{0}/a,{0}/secret", "{0}/a,queue:..{0}", "{0}/secret?a=b", "{0}/secret ", "{0}/secret\t"],
)
def test_a_name_that_the_broker_would_alter_is_refused(
    paho, broker, direct, port, name, topic, arrived, form
):
    device = paho(port, "alice")
    assert device.subscribe(form.format(topic)) == [REFUSED]
    with pytest.raises(Closed):
        device.publish(form.format(topic))
    assert (arrived(), contents(direct, name)) == ([], [])

    paho(broker.mqtt_port, "direct").publish(form.format(topic))
    if "queue" in form:
        receive(direct.consumer(name))
    else:
        assert (f"{topic}/secret", b"x") in arrived()


def test_a_publish_that_the_broker_would_drop_is_not_acknowledged(paho, gate, port):
    device = paho(port, "alice")
    assert device.subscribe("$open/a") == [1]
    with pytest.raises(Closed):
        device.publish("$open/a")
    assert "publish_dollar_topics" in gate.wait_for("denied", resource="$open.a")["reason"]


def test_a_virtual_topic_feeds_its_consumer_queues(java, paho, gate, port, name, topic):
    consumer = java.connect(gate.port, "bob").consumer(f"Consumer.A.VirtualTopic.{name}")
    paho(port, "alice").publish(f"VirtualTopic/{topic}", b"four")
    assert receive(consumer).getBodyLength() == 4


def test_a_retained_message_goes_only_to_those_who_may_read_it(paho, port, topic):
    paho(port, "alice").publish(f"{topic}/public", "kept", retain=True)
    assert paho(port, None).subscribe(f"{topic}/public") == [REFUSED]
    reader = paho(port, "bob")
    reader.subscribe(f"{topic}/public/#")
    message = reader.message()
    assert (message.payload, message.retain) == (b"kept", True)


def test_a_new_topic_needs_create_and_so_does_a_removed_one(paho, gate, port, direct, name):
    name = f"existing.{name}"
    topic = name.replace(".", "/")

    def can_publish(device, topic=topic):
        try:
            device.publish(topic)
        except Closed:
            return False
        return True

    def catch_up(marker):
        direct.send(f"topic://{name}-{marker}")
        eventually(lambda: can_publish(paho(port, "alice"), f"{topic}-{marker}"))

    assert paho(port, "alice").subscribe(topic, f"{topic}/+") == [REFUSED, 1]
    assert not can_publish(paho(port, "alice"))
    gate.wait_for("denied", action="create", resource=name)

    direct.send(f"topic://{name}")
    catch_up("created")
    device = paho(port, "alice")
    assert can_publish(device)
    direct.connection.destroyDestination(direct.to(f"topic://{name}"))
    catch_up("removed")
    assert not can_publish(device)
    assert not gate.events("changed", resource=name)


def test_the_first_use_of_a_topic_is_logged_once(paho, gate, port, name, topic):
    device = paho(port, "alice", client_id=name, clean=False, will=f"{topic}/will")
    for _ in range(3):
        device.publish(topic)
    device.subscribe(f"{topic}/a/#")
    device.unsubscribe(f"{topic}/a/#")
    gate.wait_for("changed", client_id=name, change="unbind")
    changes = gate.events("changed", client_id=name)
    assert [(each["change"], each["resource"], each.get("subscription")) for each in changes] == [
        ("create", name, None),
        ("bind", f"{name}.a.>", f"AT_LEAST_ONCE:{topic}/a/#"),
        ("unbind", name, f"{topic}/a/#"),
    ]


def test_a_will_fires_for_a_lost_client_and_not_at_a_revocation_or_a_drain(
    paho, broker, tmp_path, topic, arrived
):
    with harness.gate(tmp_path, with_mqtt(broker), USERS, RULES) as gate:
        lost, revoked, drained = (
            paho(gate.ports["mqtt"], "alice", will=f"{topic}/{each}")
            for each in ("lost", "revoked", "drained")
        )
        lost.vanish()
        assert arrived.next() == (f"{topic}/lost", b"gone")
        deny = {"users": "alice", "deny": "write", "topic": {"mqtt": f"{topic}/revoked"}}
        gate.change(rules=[*RULES, deny])
        revoked.closed()
        drained.publish(f"{topic}/alive")
        gate.process.send_signal(signal.SIGTERM)
        drained.closed()
        assert gate.process.wait(30) == 0
    assert arrived() == [(f"{topic}/alive", b"x")]


def problems(folder, every):
    snapshot = load(harness.write_files(folder, every, USERS, RULES))
    found = trio.run(examine, snapshot)
    return [
        it.text for name, it in found if name == "mqtt" and "reach" not in it.text and it.remedy
    ]


def test_the_virtual_topic_strategy_gets_no_client(paho, broker, tmp_path):
    listener = broker.listener("mqtt", **SERVICE)
    listener["upstream"]["address"] = f"{HOST}:{broker.virtual_mqtt_port}"
    admin = {"listen": f"{HOST}:{free_port()}"}
    with harness.gate(tmp_path, listener, USERS, RULES, admin=admin) as gate:
        with pytest.raises(Refused, match="0x88"):
            paho(gate.port, "alice")
        for event in ("broker_unavailable", "broker_down"):
            assert "virtual-topic subscription strategy" in gate.wait_for(event)["reason"]
    assert "virtual-topic subscription strategy" in problems(tmp_path, listener)[0]


def test_doctor_finds_that_the_broker_drops_dollar_topics(broker, tmp_path, monkeypatch):
    async def prove_once(_):
        monkeypatch.setattr(proofs, "_ECHO_SECONDS", 0.2)

    monkeypatch.setattr(ActiveMqMqttFrontend, "_prove_once", prove_once)
    listener = broker.listener("mqtt", **SERVICE) | {"options": {"publish_dollar_topics": True}}
    assert "publishDollarTopics" in " ".join(problems(tmp_path, listener))


async def test_a_proof_of_the_strategy_lasts_while_its_connection_does(broker):
    ports, witnesses = [broker.mqtt_port, broker.virtual_mqtt_port], []

    async def log_in_at(address, account):
        witnesses.append(stream := await connect(Endpoint(HOST, ports.pop(0)), None, None))
        await upstream.connect(stream, upstream.own_connect(b"direct", b"direct-pw"))
        return stream

    async def cover_new_client():
        client = SimpleNamespace(dialled=("the address", trio.current_time()))
        await kept.cover(client, None, keeps_witness=True)

    kept = Proofs(log_in_at)
    for _ in range(3):
        await cover_new_client()
    assert len(witnesses) == 1
    await upstream.leave(witnesses[0])  # as if the broker had restarted with the other strategy
    with pytest.raises(WrongBroker, match="virtual-topic"):
        await cover_new_client()


def test_explain_reads_a_topic_as_the_filter_does(gate):
    def explain(topic):
        query = "read", "topic", topic, "--user", "alice", "--listener", "mqtt"
        done = harness.mqgate("explain", gate.config, *query)
        return done.returncode, done.stdout + done.stderr

    assert explain("{mqtt: open/a/b/#}")[0] == 0
    assert explain("{mqtt: open/a/#}")[0] == 1
    assert "comma" in explain("{mqtt: 'open/a,open/b'}")[1]


def test_doctor_asks_through_the_openwire_sibling(broker, tmp_path):
    alone = " ".join(problems(tmp_path, broker.listener("mqtt", **SERVICE)))
    assert "needs `create`" in alone
    assert "client_ids: keep" in alone
    assert not any("cannot learn" in text for text in problems(tmp_path, with_mqtt(broker)))


def test_rules_that_are_learned_allow_what_was_done_and_no_more(paho, broker, tmp_path, topic):
    every = [*listeners(broker)[:1], broker.listener("mqtt", **SERVICE)]
    every[1] |= {"mode": "observe", "observe_users": "*"}

    def work(port):
        device = paho(port, "carol", client_id=topic, clean=False, will=f"{topic}/will")
        assert device.subscribe(f"{topic}/in/+") == [1]
        device.publish(f"{topic}/in/a")
        assert device.receive() == (f"{topic}/in/a", b"x")
        return device

    with harness.gate(tmp_path, every, USERS, []) as gate:
        work(gate.ports["mqtt"]).close()
        learned = harness.mqgate("learn", gate.log, "--config", gate.config)
        assert learned.returncode == 0, learned.stderr
        enforcing = gate.settings["listeners"]
        del enforcing[1]["mode"], enforcing[1]["observe_users"]
        gate.change(rules=learned.stdout, settings={"listeners": enforcing})
        assert work(gate.ports["mqtt"]).subscribe(f"{topic}/other") == [REFUSED]
