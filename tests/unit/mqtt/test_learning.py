"""From a recording of a resumed session to rules under which it loses no message."""

import json

import pytest
import yaml

from mqgate.wire.mqtt.codes import V3_1_1, V5
from tests.system.adoption.commands import run
from tests.system.adoption.learner import Learner, seen

RESUMED = {"event": "allowed", "enforced": None, "stored_kind": "topic"}


def learn_from(site, folder):
    (log := folder / "log").write_text("\n".join(map(json.dumps, site.server.events("allowed"))))
    result = run("learn", log, "--config", site.server.config)
    (folder / "rules.yaml").write_text(result.stdout)
    run("check", site.server.config, "--replay", log)
    return result


def expect(site, action, key, is_allowed):
    query = "--user", "alice", action, "exchange", "amq.topic", "--routing-key", key
    run("explain", site.server.config, *query, code=0 if is_allowed else 1)


@pytest.mark.parametrize(
    ("version", "clean", "keeps"),
    [(V3_1_1, False, True), (V3_1_1, True, False), (V5, False, False)],
)
def test_a_session_that_may_be_resumed_keeps_its_reads(start, tmp_path, version, clean, keeps):
    """The stand-in never says that it had the session, which only MQTT 5 can be trusted on."""
    site = start(mode="record")
    site.connect("alice", version=version, clean=clean)
    assert not learn_from(site, tmp_path).stderr
    expect(site, "read", "ok.never-delivered", keeps)
    expect(site, "write", "ok.never-delivered", False)
    expect(site, "read", "other", False)


def test_client_ids_stay_open_to_devices_that_were_not_seen(start, tmp_path):
    own = {"users": "*", "allow": "own", "client_id": "${user}"}
    site = start([own], mode="record", options={"client_ids": "keep"})
    site.connect("alice", client_id="alice").publish("ok/seen")
    rules = yaml.safe_load(learn_from(site, tmp_path).stdout)["rules"]
    assert [rule for rule in rules if "client_id" in rule] == [own]


def resumed(**fields):
    return seen("connect", listener="openwire", **RESUMED, **fields)


def learn(tmp_path, rules, *lines):
    files = Learner(tmp_path)
    files.rules.write_text(json.dumps({"brokers": "*", "rules": rules}))
    files.log.write_text("\n".join(lines))
    result = run("learn", files.log, "--config", files.config)
    files.rules.write_text(result.stdout)
    run("check", files.config)
    return files, result


@pytest.mark.parametrize(
    ("topics", "delivered", "is_learned"),
    [([], [], False), ([], ["a.x"], False), (["a.>"], [], True), (["a.>"], ["b.x"], False)],
)
def test_what_is_unknown_of_an_observed_session_is_said(tmp_path, topics, delivered, is_learned):
    rules = [{"users": "ann", "allow": "read", "topic": each} for each in topics]
    reads = [seen("read", "topic", each, "openwire") for each in delivered]
    files, result = learn(tmp_path, rules, resumed(observed=True), *reads)
    for text in result.stdout, result.stderr:
        assert ("NOT LEARNED" in text) != is_learned
    assert is_learned or ("#   ann\n" in result.stdout and "of ann." in result.stderr)
    files.replay(seen("read", "topic", "c", "openwire"), code=1)


def test_only_the_reads_of_the_resumed_client_are_kept(tmp_path):
    rules = [
        {"users": "ann", "allow": "all", "resource": "a.*", "from": "10.0.0.0/8"},
        {"users": "ann", "allow": "read", "topic": "b", "listeners": "kafka"},
        {"users": "bo", "allow": "read", "topic": "c"},
    ]
    _, result = learn(tmp_path, rules, resumed())
    kept = {"users": "ann", "allow": "read", "topic": "a.*", "from": "10.0.0.0/8"}
    assert yaml.safe_load(result.stdout)["rules"] == [{**kept, "brokers": "*"}]


def test_a_kept_read_keeps_the_separator_that_the_rest_of_its_rule_gave_it(tmp_path):
    rule = {"users": "*", "allow": "read", "topic": "${user}", "queue": "${user}.*"}
    files, _ = learn(tmp_path, [rule], resumed())
    files.replay(seen("read", "topic", "ann", "openwire"), code=0)
    files.replay(seen("read", "topic", "t.x", "openwire", user="t.x", groups=[]), code=1)
