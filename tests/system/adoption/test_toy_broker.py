"""A broker that is installed as a package works with every command."""

import json
import re

import pytest
import yaml

from tests.support.gate import gate, mqgate, serve, write_files
from tests.support.processes import HOST, free_port
from tests.support.toy.broker import ToyClient, toy_broker
from tests.support.toy.install import installed

USERS = {"ann": {"password": "ann-pw"}}
RULES = [
    {"users": "ann", "allow": ["read", "write"], "queue": ["app.*", "toy.reply.*"]},
    {"users": "*", "deny": "all", "queue": "app.secret"},
]
LOGIN = "LOGIN ann ann-pw"


@pytest.fixture
def broker():
    with installed(), toy_broker() as running:
        yield running


def listener(broker, **keys):
    return {"protocol": "line", "broker_type": "toy", "upstream": broker.upstream, **keys}


def test_run_forwards_what_is_allowed_and_answers_in_order(broker, tmp_path):
    with gate(tmp_path, listener(broker), USERS, RULES, workers=2) as running:
        with ToyClient(running.port) as client:
            assert client.send("LOGIN ann wrong") == ["ERR invalid user name or password"]
        assert broker.connections == 0
        with ToyClient(running.port) as client:
            answers = client.send(LOGIN, "PUT app.a one", "PUT APP.Secret two", "PUT app.b three")
        assert answers == ["OK", "OK", "ERR denied: write on app.secret", "OK"]
        assert broker.commands == ["PUT app.a one", "PUT app.b three"]
        running.wait_for("denied", user="ann", resource="app.secret")


def test_a_reload_stops_a_subscriber_and_a_drain_says_goodbye(broker, tmp_path):
    with (
        gate(tmp_path, listener(broker), USERS, RULES) as running,
        ToyClient(running.port) as reader,
        ToyClient(running.port) as writer,
    ):
        assert reader.send(LOGIN, "SUB app.a") == ["OK", "OK"]
        assert writer.send(LOGIN, "PUT app.a hello") == ["OK", "OK"]
        assert reader.read() == "MSG app.a hello"
        running.change(rules=[{**RULES[0], "allow": "write"}])
        assert [reader.read(), reader.read()] == ["ERR revoked", ""]
        running.process.terminate()
        assert [writer.read(), writer.read()] == ["ERR shutting down", ""]


def test_init_writes_files_that_check_doctor_and_run_accept(broker, tmp_path):
    port, config = free_port(), tmp_path / "mqgate.yaml"
    addresses = ["--listen", f"{HOST}:{port}", "--upstream", broker.address]
    printed = mqgate("init", "line", tmp_path, *addresses, check=True).stdout
    assert "toyctl add-user mqgate <" in printed
    assert "3 of 3 tests passed, 0 warnings" in mqgate("check", config, check=True).stdout

    refused = mqgate("doctor", config)
    assert refused.returncode == 1
    assert "the broker refused the service account" in refused.stdout
    (tmp_path / "broker-password").write_text(broker.upstream["password"])
    findings = json.loads(mqgate("doctor", config, "--json", check=True).stdout)
    assert findings[0]["text"] == "the toy broker accepts the service account"

    password = re.search(r"shown only now: (\w+)", printed)[1]
    with serve(config), ToyClient(port) as client:
        assert client.send(f"LOGIN app {password}", "PUT app.orders one") == ["OK", "OK"]


def test_explain_and_check_read_names_and_kinds_as_the_broker_does(broker, tmp_path):
    rules = [*RULES, {"users": "ann", "allow": "read", "topic": "news"}]
    config = write_files(tmp_path, listener(broker), USERS, rules)
    for name, verdict in (("APP.Orders", "allow"), ("APP.Secret", "deny")):
        explained = mqgate("explain", config, "--user", "ann", "write", "queue", name)
        assert explained.stdout.startswith(f"{verdict}:")
    assert "no request to toy is about a resource of kind topic" in mqgate("check", config).stdout


def test_learn_writes_rules_for_the_recorded_traffic(broker, tmp_path):
    with gate(tmp_path, listener(broker, mode="record"), USERS, RULES) as running:
        with ToyClient(running.port) as client:
            assert client.send(LOGIN, "PUT app.a one", "SUB toy.reply.x7") == ["OK"] * 3
        running.wait_for("allowed", action="read")
    learned = mqgate("learn", running.log, "--config", running.config, check=True).stdout
    assert yaml.safe_load(learned)["rules"] == [
        {"users": "ann", "brokers": "toy", "allow": "write", "queue": "app.a"},
        {"users": "ann", "brokers": "toy", "allow": "read", "queue": "toy.reply.*"},
        RULES[1],
    ]
    (tmp_path / "rules.yaml").write_text(learned)
    mqgate("check", running.config, "--replay", running.log, check=True)
