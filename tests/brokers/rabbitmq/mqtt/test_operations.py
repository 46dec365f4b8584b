"""`init`, `doctor`, readiness and `learn` on a real broker, and options that differ from usual."""

import contextlib
import json
import re
import urllib.request

import pytest
import trio
import yaml

from mqgate.brokers.rabbitmq.mqtt.frontend import RabbitMqMqttFrontend
from mqgate.config import load
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.broker import Brokers
from mqgate.runtime.listener_context import ListenerContext
from tests.brokers.rabbitmq.mqtt.conftest import (
    ON_TOPICS,
    RULES,
    USERS,
    at_broker,
    guard,
    listener,
    tapping,
)
from tests.brokers.rabbitmq.parity_cases import NATIVE
from tests.support.gate import gate as running_gate
from tests.support.gate import serve, write_files
from tests.support.launchers.rabbitmq import PASSWORD
from tests.support.paho_client import Paho, Refused
from tests.support.processes import HOST, free_port
from tests.system.adoption.commands import run

UNUSUAL = {"exchange": "devices", "vhost": "other", "sparkplug": True}
ANYWHERE = [{"users": "*", "allow": "all", "exchange": "*", "vhost": ["/", "other"]}]


def frontend_of(config):
    return RabbitMqMqttFrontend(ListenerContext(load(config), "mqtt"), Brokers())


def findings(folder, node, rules=ANYWHERE, amqp=True, **keys):
    """By level, the texts of what `doctor` learns from the broker."""
    listeners = [listener(node, **keys), *[listener(node, "amqp")] * amqp]
    found = trio.run(frontend_of(write_files(folder, listeners, USERS, rules)).examine)
    levels = {each.level for each in found}
    return {level: "\n".join(it.text for it in found if it.level == level) for level in levels}


def account(node, name):
    return {**node.upstream_for("mqtt"), "username": name, "password": f"{name}-pw"}


def test_what_init_writes_passes_doctor_and_serves_a_client(tmp_path, node_4, tap):
    port, admin = free_port(), f"{HOST}:{free_port()}"
    addresses = "--listen", f"{HOST}:{port}", "--upstream", node_4.upstream_for("mqtt")["address"]
    printed = run("init", "mqtt", tmp_path, "--broker-type", "rabbitmq", *addresses).stdout
    (tmp_path / "broker-password").write_text(PASSWORD)
    config = tmp_path / "mqgate.yaml"
    config.write_text(f"{config.read_text()}admin: {{listen: '{admin}', groups: [ops]}}\n")
    assert "logs in to RabbitMQ and subscribes" in run("doctor", config).stdout
    password = re.search("shown only now: (.+)", printed)[1]
    with serve(config) as gate, Paho(port, "app", password, level=5) as app:
        assert app.subscribe("app/#") == [1]
        assert (app.publish("app/orders"), app.publish("config/secret")) == (0, 0x87)
        gate.wait_for("broker_up")
        assert urllib.request.urlopen(f"http://{admin}/readyz").status == 200
    assert tap.keys() == ["app.orders"]


def test_doctor_confirms_the_options_and_publishes_nothing(tmp_path, node_4, tap):
    found = findings(tmp_path, node_4)
    assert found.keys() == {"ok"}
    assert "mqtt.exchange is 'amq.topic'" in found["ok"]
    assert "on trust: only an AMQP listener" in findings(tmp_path, node_4, amqp=False)["warning"]
    assert tap.keys() == []
    assert not re.search(r"mqgate/check-.*false", node_4.ctl("list_queues", "name", "exclusive"))


def test_doctor_on_rabbitmq_3(tmp_path, node):
    found = findings(tmp_path, node)
    assert "problem" not in found
    assert "on trust: the broker has no MQTT 5" in found["warning"]


def test_an_account_that_lacks_permissions(tmp_path, node_4):
    upstream = account(node_4, "reader")
    in_native = [{**ANYWHERE[0], "vhost": NATIVE}]
    found = findings(tmp_path, node_4, in_native, upstream=upstream)
    assert "cannot subscribe" in found["problem"]
    assert "taken on trust" in found["problem"]
    config = write_files(tmp_path, listener(node_4, upstream=upstream), USERS, RULES[:1])
    frontend = frontend_of(config)

    async def is_not_ready():
        with pytest.raises(BrokerUnavailable, match="refused the service account in vhost '/'"):
            await frontend.probe()

    async def both():  # at once, since the broker takes 3 s over a refusal
        async with trio.open_nursery() as nursery:
            nursery.start_soon(is_not_ready)
            assert "no permissions in vhost '/'" in (await frontend.examine())[0].text

    trio.run(both)


@contextlib.contextmanager
def unusual_settings(node):
    """As if rabbitmq.conf had them, which would take a node of its own."""
    node.ctl(
        "eval",
        'persistent_term:put(mqtt_exchange, <<"devices">>),'
        ' application:set_env([{rabbitmq_mqtt, [{vhost, <<"other">>}, {sparkplug, true},'
        " {ignore_colons_in_username, true}]}]), rabbit_mqtt_util:init_sparkplug().",
    )
    try:
        yield
    finally:
        node.ctl(
            "eval",
            'persistent_term:put(mqtt_exchange, <<"amq.topic">>),'
            ' application:set_env([{rabbitmq_mqtt, [{vhost, <<"/">>}, {sparkplug, false},'
            " {ignore_colons_in_username, false}]}]),"
            " persistent_term:erase(sparkplug_mp_mqtt_to_amqp),"
            " persistent_term:erase(sparkplug_mp_amqp_to_mqtt).",
        )


def test_a_broker_with_unusual_settings(tmp_path, node_4, unique):
    options = {**UNUSUAL, "ignore_colons_in_username": True}
    own = {"exchange": "devices", "routing_key": {"mqtt": "spBv1.0/${user}/#"}}
    rules = [{"users": "*", "allow": ["read", "write"], "vhost": "other", **own}]
    users = {**USERS, "a:b": {"password": "pw"}}

    def problems(**wrong):
        return findings(tmp_path / "doctor", node_4, options=options | wrong).get("problem", "")

    with tapping(node_4, "other") as tap:
        tap.channel.exchange_declare("devices", "topic", durable=True)
    with unusual_settings(node_4), tapping(node_4, "other", "devices") as tap:
        assert problems() == ""
        assert "mqtt.exchange is not 'amq.topic'" in problems(exchange="amq.topic")
        assert "mqtt.sparkplug is true" in problems(sparkplug=False)
        assert "is not in vhost '/'" in problems(vhost="/")

        wrong = listener(node_4, name="wrong", options=options | {"exchange": "amq.topic"})
        every = [listener(node_4, options=options), wrong, listener(node_4, "amqp")]
        topic = f"spBv1.0/alice/{unique}"
        with running_gate(tmp_path, every, users, rules) as gate:
            with pytest.raises(Refused, match="0x88"):
                Paho(gate.ports["wrong"], "alice", level=5)
            assert "mqtt.exchange is not" in gate.wait_for("broker_unavailable")["reason"]
            with Paho(gate.port, "alice", level=5) as alice:
                assert alice.publish(topic, b"kept", retain=True) == 0
                assert alice.publish("spBv1.0/bob/a") == 0x87
                assert alice.publish(topic.replace(".", "/"), b"", retain=True) == 0x87
                alice.subscribe(topic)
                assert alice.message().payload == b"kept"
            with Paho(gate.port, "a:b", "pw", level=5) as with_colon:
                assert with_colon.publish("spBv1.0/a:b") == 0
            with pytest.raises(Refused):
                Paho(gate.port, "/:alice")
        assert tap.keys() == [f"spBv1___0.alice.{unique}", "spBv1___0.a:b"]


def test_a_session_from_before_mqgate_loses_nothing_to_learned_rules(tmp_path, node_4, tap, unique):
    client = {"client_id": f"alice-{unique}", "clean": False}
    with at_broker(node_4, **client) as before:
        before.subscribe("site/1/alice/#")
    rules = [{**ANYWHERE[0], "allow": "read"}, RULES[-1]]
    keys = {"mode": "record", "options": {"client_ids": "keep"}}
    with guard(tmp_path, node_4, rules, USERS, keys) as gate:
        with Paho(gate.port, "alice", **client) as alice:
            tap.publish("site.1.alice.seen")
            assert alice.receive()[0] == "site/1/alice/seen"
        gate.wait_for("closed", user="alice")
    (tmp_path / "rules.yaml").write_text(run("learn", gate.log, "--config", gate.config).stdout)
    with serve(gate.config) as gate, Paho(gate.port, "alice", **client) as alice:
        tap.publish("site.1.alice.new")
        while alice.receive()[0] != "site/1/alice/new":
            pass  # the first may come again, if its acknowledgement was late


def test_a_fleets_traffic_becomes_a_few_rules(tmp_path, node_4):
    devices = [f"pump-{number}" for number in range(12)]
    users = {name: {"password": f"{name}-pw"} for name in (*devices, "console")}
    observing = {"mode": "observe", "observe_users": "*"}
    with (
        guard(tmp_path, node_4, [], users, observing) as gate,
        Paho(gate.port, "console") as console,
    ):
        console.subscribe("fleet/+/state")
        for name in devices:
            with Paho(gate.port, name, will=f"fleet/{name}/lost") as device:
                device.subscribe(f"fleet/{name}/commands/#")
                device.publish(f"fleet/{name}/state")
                assert console.receive()[0] == f"fleet/{name}/state"
    learned = run("learn", gate.log, "--config", gate.config).stdout
    shared = {"brokers": "rabbitmq", "vhost": "/", **ON_TOPICS}
    rules = yaml.safe_load(learned)["rules"]
    assert all(shared.items() <= rule.items() for rule in rules), json.dumps(rules)
    assert [(rule["users"], rule["allow"], rule["routing_key"]) for rule in rules] == [
        ("console", "read", "fleet.+.state"),
        (sorted(devices), "read", "fleet.${user}.commands.>"),
        (sorted(devices), "write", ["fleet.${user}.lost", "fleet.${user}.state"]),
    ]
    (tmp_path / "rules.yaml").write_text(learned)
    assert "0 would be denied" in run("check", gate.config, "--replay", gate.log).stdout
