import json
import re
import shlex
import shutil
import stat
import threading
from pathlib import Path

import jsonschema
import pytest
import yaml

from mqgate.editing.schemas import KINDS
from mqgate.spec import broker_specs
from tests.brokers.kafka import samples
from tests.brokers.rocketmq.clients.raw import DENIED, Client
from tests.support.gate import serve
from tests.support.processes import HOST, ROOT, free_port
from tests.support.stand_ins import ThreadedStandIn
from tests.system.adoption.commands import run


def faults(kind, text):
    schema = json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text())
    found = jsonschema.Draft202012Validator(schema).iter_errors(yaml.safe_load(text))
    return [each.message for each in found]


@pytest.mark.parametrize(
    ("broker", "protocol"),
    [(name, protocol) for name, spec in broker_specs().items() for protocol in spec.protocols],
)
def test_the_starter_set_passes_as_written(tmp_path, broker, protocol):
    printed = run("init", protocol, tmp_path, "--broker-type", broker).stdout
    password = re.search("shown only now: (.+)", printed)[1]
    config = tmp_path / "mqgate.yaml"
    assert "3 of 3 tests passed, 0 warnings" in run("check", config, "--strict").stdout
    run("user", "verify", "app", "--config", config, "--password-stdin", stdin=password)
    assert (password in (tmp_path / "users.yaml").read_text()) == ("rocketmq" in protocol)
    for path in (tmp_path / "users.yaml", *tmp_path.glob("broker-password")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    for kind, name in zip(KINDS, ("mqgate", "users", "rules"), strict=True):
        text = (tmp_path / f"{name}.yaml").read_text()
        assert not faults(kind, text)
        assert (tmp_path / re.search(r"\$schema=(.+)", text)[1]).is_file()


def test_a_grpc_listener_gets_the_remoting_listener_that_it_needs(tmp_path):
    run("init", "rocketmq-grpc", tmp_path, "--name-server", "localhost:19876")
    config = tmp_path / "mqgate.yaml"
    settings = yaml.safe_load(config.read_text())
    grpc, lookups = settings["listeners"]
    assert (lookups["protocol"], lookups["upstream"]["address"]) == ("rocketmq", "localhost:19876")

    def check(*listeners, code):
        config.write_text(yaml.safe_dump({**settings, "listeners": list(listeners)}))
        return run("check", config, code=code).stderr

    # Neither another broker's listener nor a sidecar's can see all of this one's groups.
    check(grpc, {**lookups, "broker": "other"}, code=2)
    check(grpc, {**lookups, "sidecars": "{name}.mq:10911"}, code=2)
    line = re.search("- {name.*", check(grpc, code=2))[0]
    check(grpc, *yaml.safe_load(line), code=0)


def adoption_steps(*arguments):
    """The commands that `init` prints for a broker with ACLs of its own, as lists of words."""
    printed = run("init", *arguments).stdout.partition("ACLs of its own")[2]
    steps = (shlex.split(line, comments=True) for line in printed.splitlines() if line[:2] == "  ")
    return list(filter(None, steps))


@pytest.fixture
def beside_acl_files(tmp_path, monkeypatch):
    """Works in a folder that has each broker's files, under the names that `init` gives."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/brokers/activemq/secured", tmp_path / "work"))
    tables = (ROOT / "tests/brokers/rocketmq/samples/mqadmin.txt").read_text().partition("#Subject")
    for name, text in {
        "definitions.json": '{"users": [], "permissions": []}',
        "rabbitmq.conf": "loopback_users = none\n",
        "kafka_server_jaas.conf": samples.JAAS,
        "server.properties": samples.PROPERTIES,
        "acls.txt": samples.ACLS,
        "users.txt": tables[0],
    }.items():
        (tmp_path / "work" / name).write_text(text)
    return "".join(tables[1:])


@pytest.mark.parametrize("protocol", ["amqp", "kafka", "openwire", "stomp"])
def test_the_printed_import_leaves_a_set_that_records(beside_acl_files, protocol):
    importing = adoption_steps(protocol, "my gate", "--record")[0]
    assert "wrote" in run(*importing[1:]).stdout
    run("check", "my gate/mqgate.yaml")
    assert "mode: record" in Path("my gate/mqgate.yaml").read_text()


def test_the_printed_steps_narrow_a_brokers_acls_to_what_is_used(beside_acl_files):
    def sends(*topics):
        with (
            serve("my gate/mqgate.yaml") as gate,
            Client(gate.port, "alice", "alice secret") as alice,
        ):
            codes = [alice.send(topic).code for topic in topics]
        return codes, gate.log

    Path("acls.txt").write_text(beside_acl_files)
    with ThreadedStandIn("rocketmq", keep=True) as broker:
        threading.Thread(target=broker.serve_forever, args=(0.05,), daemon=True).start()
        upstream, listen = broker.listener["upstream"]["address"], f"{HOST}:{free_port()}"
        options = ["--record", "--listen", listen, "--upstream", upstream]
        importing, running, learning, moving, checking = adoption_steps(
            "rocketmq", "my gate", *options
        )
        run(*importing[1:])
        assert running[:4] == ["mqgate", "run", "my gate/mqgate.yaml", ">"]
        codes, log = sends("used", "orders-us")
        assert codes == [0, DENIED]
        shutil.copy(log, running[4])
        Path(learning[-1]).write_text(run(*learning[1:-2]).stdout)
        shutil.move(*moving[1:])
        assert "0 would be denied" in run(*checking[1:]).stdout
        assert sends("used", "orders-us", "unused")[0] == [0, DENIED, DENIED]
        broker.shutdown()
    assert not any(b"orders-us" in connection.received for connection in broker.connections)


def test_the_commented_settings_are_valid_too(tmp_path):
    run("init", "kafka", tmp_path)
    config = tmp_path / "mqgate.yaml"
    (tmp_path / "broker-password").write_text("pw")
    text, count = re.subn(r"(?m)^( *)# (?!tls)([a-z_]+: )", r"\1\2", config.read_text())
    config.write_text(text)
    assert count == 8
    run("check", config)
    assert not faults("settings", text)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "rules.yaml:1: this file exists"),
        (["--listen", "0.0.0.0:5673"], "--plaintext"),
        (["--upstream", "nowhere"], "HOST:PORT"),
        (["--upstream", "127.0.0.1:5673"], "own address"),
        (["--user", "*"], "user's name"),
        (["--record", "--observe"], "not both"),
        (["--name-server", "127.0.0.1:9876"], "only for rocketmq-grpc"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, cause):
    (tmp_path / "rules.yaml").write_text("mine")
    assert cause in run("init", "amqp", tmp_path, *options, code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_published_schema_is_current(kind):
    published = (ROOT / "schemas" / f"{kind}.schema.json").read_text()
    assert run("schema", kind).stdout == published, f"mqgate schema {kind} > schemas/…"
    jsonschema.Draft202012Validator.check_schema(json.loads(published))


def test_the_schemas_accept_the_shipped_files():
    shipped = [("rules", path) for path in ROOT.glob("rules/*.yaml")]
    for kind, name in zip(KINDS, ("mqgate", "users", "rules"), strict=True):
        shipped += [(kind, path) for path in ROOT.glob(f"deploy/**/{name}.yaml")]
    shipped += [("settings", path) for path in ROOT.glob("deploy/*/config/single.yaml")]
    assert {kind for kind, _ in shipped} >= {"settings", "rules"}
    assert not {path: found for kind, path in shipped if (found := faults(kind, path.read_text()))}


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("rules", "rules: [{users: a, allow: raed, queue: q}]"),
        ("rules", "rules: [{users: a, allow: read, qeueu: q}]"),
        ("users", "users: {a: {pasword: x}}"),
        ("users", "rules: []"),
        ("settings", "{users: u, rules: r, listeners: {name: a, protocol: smtp}}"),
    ],
)
def test_the_schemas_catch_mistakes(kind, text):
    assert faults(kind, text)
