import json
import re
import stat

import jsonschema
import pytest
import yaml

from mqgate.config.protocols import PROTOCOLS
from mqgate.editing.schemas import KINDS
from tests.adoption.commands import run
from tests.harness.processes import ROOT


def faults(kind, text):
    schema = json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text())
    found = jsonschema.Draft202012Validator(schema).iter_errors(yaml.safe_load(text))
    return [each.message for each in found]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_starter_set_passes_as_written(tmp_path, protocol):
    password = re.search("shown only now: (.+)", run("init", protocol, tmp_path).stdout)[1]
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


def test_the_commented_settings_are_valid_too(tmp_path):
    run("init", "kafka", tmp_path)
    config = tmp_path / "mqgate.yaml"
    (tmp_path / "broker-password").write_text("pw")
    text, count = re.subn(r"(?m)^( *)# (?!tls)([a-z_]+: )", r"\1\2", config.read_text())
    config.write_text(text)
    assert count == 7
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
def test_the_schemas_catch_slips(kind, text):
    assert faults(kind, text)
