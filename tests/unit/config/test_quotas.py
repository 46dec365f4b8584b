"""Quotas in rules files: which holds, what is refused, and what holds while a file is broken."""

import pickle

import pytest

from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.runtime.explain import subjects_of
from tests.support.gate import write_files
from tests.unit.config.test_broken_sets import LISTENER, TYPO, FileSet

TEAM = {name: {"password": "pw", "groups": ["a", "b"]} for name in ("alice", "bob")}


def loaded(folder, text):
    second = {**LISTENER, "name": "second", "listen": "127.0.0.1:5674"}
    return load(write_files(folder, [LISTENER, second], TEAM | {"carl": {"password": "pw"}}, text))


def quota(snapshot, user, listener=0):
    return snapshot.quotas.of(subjects_of(snapshot, user, None)[listener])


def amounts(snapshot, user, listener=0):
    return {key: limit.amount for key, limit in quota(snapshot, user, listener).items()}


def test_for_each_key_a_user_beats_a_group_beats_everyone_and_then_the_lowest_holds(tmp_path):
    snapshot = loaded(
        tmp_path,
        """quotas:
        - {users: "*", bytes_in: 1KB/s, bytes_out: 1KiB/s, connections: 1}
        - {groups: a, bytes_in: 3MB/s, messages_in: 10/s}
        - {groups: b, bytes_in: 2 mb/S, messages_in: 20/s}
        - {users: alice, bytes_in: 9MB/s}
        - {users: alice, listeners: second, connections: 5}
        - {users: alice, brokers: kafka, connections: 7}
        """,
    )
    everyone = {"bytes_in": 1000, "bytes_out": 1024, "connections": 1}
    assert amounts(snapshot, "carl") == everyone
    assert amounts(snapshot, "bob") == everyone | {"bytes_in": 2e6, "messages_in": 10}
    assert amounts(snapshot, "alice") == everyone | {"bytes_in": 9e6, "messages_in": 10}
    assert amounts(snapshot, "alice", listener=1)["connections"] == 5


def test_only_a_shared_quota_is_one_for_all_and_a_reload_keeps_its_bucket(tmp_path):
    text = "quotas: [{groups: a, connections: 1}, {groups: a, shared: true, bytes_in: 1MB/s}]"
    snapshot = loaded(tmp_path, text)
    alice, bob = quota(snapshot, "alice"), quota(snapshot, "bob", listener=1)
    assert alice["bytes_in"].bucket == bob["bytes_in"].bucket
    assert alice["connections"].bucket != bob["connections"].bucket
    changed = pickle.loads(pickle.dumps(loaded(tmp_path, "\n" + text.replace("1MB", "2MB"))))
    assert quota(changed, "bob")["bytes_in"].bucket == bob["bytes_in"].bucket


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("users: alice, bytes_in: 5MB", "such as 500KB/s"),
        ("users: alice, bytes_in: 0/s", "above zero"),
        ("users: alice, messages_in: 5MB/s", "such as 1000/s"),
        ("users: alice, connections: 0", "connections"),
        ("users: alice, byte_in: 5MB/s", "bytes_in"),
        ("users: alice", "a quota needs one of"),
        ("connections: 1", "a quota needs users or groups"),
        ('groups: "*", connections: 1', "groups are names"),
        ("users: alice, listeners: second, connections: 1", "a quota can only narrow"),
    ],
)
def test_a_fault_names_its_line_and_cause(tmp_path, entry, cause):
    with pytest.raises(ConfigError, match=f"rules.yaml:3: .*{cause}"):
        loaded(tmp_path, f"listeners: rabbit\nquotas:\n  - {{{entry}}}\n")


def test_a_misspelt_name_is_a_warning(tmp_path):
    [warning] = loaded(tmp_path, "quotas: [{users: Alice, connections: 1}]").warnings
    assert "did you mean `users: alice`" in warning.cause


def test_quotas_in_a_users_file_are_not_ignored(tmp_path):
    users = "users: {alice: {password: pw}}\nquotas: [{users: alice, connections: 1}]"
    with pytest.raises(ConfigError, match=r"users\.yaml:2: this file holds quotas"):
        load(write_files(tmp_path, LISTENER, users, []))


def test_while_a_file_is_broken_a_quota_can_only_fall(tmp_path):
    files = FileSet(tmp_path)
    own = {"users": "alice", "connections": 9}
    files.write("rules/own.yaml", {"quotas": [own]})
    files.write("rules/all.yaml", {"quotas": [{"users": "*", "connections": 5}]})
    files.write("rules/own.yaml", {"quotas": [own], "rules": [TYPO]})
    for most, in_force in ((7, 5), (2, 2)):
        files.write("rules/all.yaml", {"quotas": [{"users": "*", "connections": most}]})
        assert amounts(files.in_force, "alice") == {"connections": 9}
        assert amounts(files.in_force, "carl") == {"connections": in_force}
    files.write("rules/all.yaml", {"quotas": []})
    assert amounts(files.in_force, "carl") == {"connections": 5}
    files.write("rules/own.yaml", {"quotas": []})
    assert amounts(files.in_force, "alice") == amounts(files.in_force, "carl") == {}
