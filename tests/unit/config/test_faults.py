"""Every fault in a file is reported with file, line and cause."""

import pytest
import trustme

from mqgate.config import load
from mqgate.diagnostics import ConfigError

SETTINGS = """\
users: users.yaml
rules: rules.yaml
listeners:
  - name: rabbit
    protocol: amqp
    listen: 127.0.0.1:5672
    upstream:
      address: 127.0.0.1:5673
      username: mqgate
      password: hunter2
"""
USERS = "users:\n  alice:\n    password: hunter2\n"
RULES = "rules:\n  - {users: alice, allow: read, queue: orders}\n"
KAFKA = "  - {name: k, protocol: kafka, listen: '127.0.0.1:9092', upstream: {address: 'k:1'}%s}\n"


def loaded(folder, settings=SETTINGS, users=USERS, rules=RULES, **others):
    for name, text in {"mqgate": settings, "users": users, "rules": rules, **others}.items():
        path = folder / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "mqgate.yaml")


def faults(folder, **files):
    with pytest.raises(ConfigError) as raised:
        loaded(folder, **files)
    assert "hunter2" not in str(raised.value)
    return [str(fault).removeprefix(f"{folder}/") for fault in raised.value.faults]


def changed(old, new):
    return {"settings": SETTINGS.replace(old, new)}


def added(text):
    return {"settings": SETTINGS + text}


@pytest.mark.parametrize(
    ("files", "place", "cause"),
    [
        (changed("upstream", "upstraem"), "mqgate.yaml:7", "did you mean 'upstream'?"),
        (changed("amqp", "ampq"), "mqgate.yaml:5", "did you mean 'amqp'?"),
        (changed("    protocol: amqp\n", ""), "mqgate.yaml:4", "'protocol' is missing"),
        (changed("127.0.0.1:5672", "0.0.0.0:5672"), "mqgate.yaml:6", "plaintext: true"),
        (changed("127.0.0.1:5672", "127.0.0.1"), "mqgate.yaml:6", "not HOST:PORT"),
        (changed("127.0.0.1:5672", "127.0.0.1:70000"), "mqgate.yaml:6", "between 1 and 65535"),
        (changed("127.0.0.1:5673", "amqp://u:hunter2@mq"), "mqgate.yaml:8", "not a URL"),
        (changed("5673", "5672"), "mqgate.yaml:8", "the listener's own address"),
        (changed("      password: hunter2\n", ""), "mqgate.yaml:7", "both username and password"),
        (changed("hunter2", "{file: gone}"), "mqgate.yaml:10", "No such file"),
        (changed("hunter2", "{env: MQGATE_UNSET}"), "mqgate.yaml:10", "MQGATE_UNSET is not set"),
        (changed("users.yaml", "gone.yaml"), "mqgate.yaml:1", "No such file"),
        (added("    name: again\n"), "mqgate.yaml:11", "already set on line 4"),
        (added("    NAME: again\n"), "mqgate.yaml:11", "set twice"),
        (added("    allow_from: []\n"), "mqgate.yaml:11", "the list is empty"),
        (added("    allow_from:\n"), "mqgate.yaml:11", "a value is missing"),
        (added("    deny_from: 10.1.2.3/8\n"), "mqgate.yaml:11", "write 10.0.0.0/8"),
        (added("    anonymous: alicia\n"), "mqgate.yaml:11", "did you mean 'alice'?"),
        (added("    mechanisms: PLAN\n"), "mqgate.yaml:11", "did you mean 'PLAIN'?"),
        (added("    broker_ports: 1-9\n"), "mqgate.yaml:11", "does not apply to amqp"),
        (added("limits: {login_time: 11s}\n"), "mqgate.yaml:11", "at most 10s"),
        (added("limits: {frame_size: big}\n"), "mqgate.yaml:11", "such as 64KiB"),
        (added("workers: two\n"), "mqgate.yaml:11", "a whole number"),
        (added("admin: {listen: '127.0.0.1:5672'}\n"), "mqgate.yaml:11", "belongs to the listener"),
        (added("admin: {listen: '[::]:1', groups: a}\n"), "mqgate.yaml:11", "plaintext: true"),
        (added(KAFKA % ", broker_ports: 5600-5700"), "mqgate.yaml:11", "port 5672 belongs"),
        (added(KAFKA % ", sidecars: 'kafka:9092'"), "mqgate.yaml:11", "with {id}"),
        (added(KAFKA % ""), "rules.yaml:2", "must name its `brokers`"),
        ({"users": ""}, "users.yaml:1", "the file is empty"),
        ({"rules": "# nothing yet\n"}, "rules.yaml:1", "`rules: []`"),
        ({"rules": "vhost: shop\n"}, "rules.yaml:1", "expected `rules:`"),
        ({"users": USERS + RULES}, "users.yaml:4", "does not name it"),
        ({"users": USERS + "  alice: {}\n"}, "users.yaml:4", "already set on line 2"),
        ({"users": USERS + "    grups: a\n"}, "users.yaml:4", "did you mean 'groups'?"),
        ({"users": USERS + "    super: maybe\n"}, "users.yaml:4", "true or false"),
        ({"users": USERS + "\tgroups: a\n"}, "users.yaml:4", "not tabs"),
        ({"users": USERS + "    groups:\u00a0a\n"}, "users.yaml:4", "no-break space"),
        (changed("users: ", "users:\u00a0"), "mqgate.yaml:1", "no-break space"),
        ({"users": f"```yaml\n{USERS}```\n"}, "users.yaml:1", "Markdown"),
        ({"users": USERS + "    groups: [a\n  bob: {}\n"}, "users.yaml:4", "not valid YAML"),
        ({"users": USERS + "---\nusers: {}\n"}, "users.yaml:5", "one YAML document"),
        ({"users": USERS.replace("password", "password_hash")}, "users.yaml:3", "a whole hash"),
        ({"users": USERS.replace("hunter2", "*hunter2")}, "users.yaml:3", "in quotes"),
        ({"users": USERS.replace("hunter2", "!hunter2")}, "users.yaml:3", "in quotes"),
        ({"users": USERS.replace("hunter2", "&x hunter2")}, "users.yaml:3", "in quotes"),
        ({"users": USERS.replace("hunter2", "#hunter2")}, "users.yaml:3", "in quotes"),
        ({"users": USERS.replace("hunter2", "null")}, "users.yaml:3", "missing or null"),
        ({"users": USERS.replace("hunter2", "''")}, "users.yaml:3", "the secret is empty"),
        ({"users": "users: {a: {password: x,hunter2}}"}, "users.yaml:1", "in quotes"),
        ({"users": USERS.encode() + b"  \xe9: {}\n"}, "users.yaml:4", "not UTF-8"),
        ({"rules": "rules: " + "[" * 30 + "]" * 30}, "rules.yaml:1", "nested more than 20"),
        ({"rules": "rules: " + "[" * 100_000}, "rules.yaml:1", "nest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_has_its_place_and_cause(tmp_path, files, place, cause):
    [fault] = faults(tmp_path, **files)
    assert fault.startswith(f"{place}: ")
    assert cause in fault


def test_all_faults_come_at_once(tmp_path):
    users = "users:\n  a: {pasword: x, super: 2}\n  b: {from: nowhere}\n"
    found = faults(tmp_path, users=users, rules=RULES.replace("read", "raed"))
    places = [fault.partition(": ")[0] for fault in found]
    assert places == ["rules.yaml:2", "users.yaml:2", "users.yaml:2", "users.yaml:3"]


def test_faults_in_the_settings_do_not_hide_those_in_other_files(tmp_path):
    found = faults(tmp_path, **added("workers: 0\n"), rules=RULES.replace("read", "raed"))
    assert [fault.partition(": ")[0] for fault in found] == ["mqgate.yaml:11", "rules.yaml:2"]


def test_a_user_in_two_files_is_a_fault(tmp_path):
    found = faults(tmp_path, **changed("users.yaml", "[users.yaml, more.yaml]"), more=USERS)
    assert found == [f"more.yaml:2: the user 'alice' is already defined at {tmp_path}/users.yaml:2"]


def test_a_key_must_belong_to_its_certificate(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("a").cert_chain_pems[0].write_to_path(tmp_path / "crt")
    authority.issue_cert("a").private_key_pem.write_to_path(tmp_path / "key")
    assert faults(tmp_path, **added("    tls: {cert: crt, key: key}\n")) == [
        "mqgate.yaml:11: tls: the key does not belong to the certificate"
    ]


def test_a_broken_link_in_a_folder_is_not_taken_for_no_rules(tmp_path):
    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "denies").symlink_to("gone")
    [fault] = faults(tmp_path, **changed("rules.yaml", "all"), **{"all/allows": RULES})
    assert "denies: No such file" in fault


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(2**40)
    [fault] = faults(tmp_path, **changed("rules.yaml", "huge.yaml"))
    assert "larger than 64 MiB" in fault
