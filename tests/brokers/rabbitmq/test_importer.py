"""Definitions in, users and rules out. test_parity.py holds them to the broker."""

import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mqgate.brokers.rabbitmq.amqp.frontend import AmqpFrontend
from mqgate.brokers.rabbitmq.importer import convert, pcre
from mqgate.cli.importing import import_
from mqgate.diagnostics import ConfigError
from mqgate.policy import Request
from mqgate.policy.request import Wildcard
from tests.brokers.rabbitmq.conftest import connect, refused
from tests.support.launchers.rabbitmq import permission, user
from tests.support.sessions import FilterHarness


@pytest.fixture
def imported(tmp_path):
    def run(files=None, **definitions):
        path = tmp_path / "definitions.json"
        path.write_text(json.dumps({"users": [user("alice", "pw")], **definitions}))
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        return convert([path, *(tmp_path / name for name in files or ())])

    return run


def session_under(result):
    return FilterHarness("amqp", result.rules).session()


def matches(source, name, for_keys=False):
    patterns = pcre.translate(source, for_keys=for_keys).patterns
    return any(pattern.covers(name, "") for pattern in patterns)


@pytest.mark.parametrize(
    ("source", "spelt"),
    [
        (".*", ["*"]),
        ("^.*$", ["*"]),
        ("", []),
        (r"^orders\.", ["orders.*"]),
        (r"^(amq\.gen.*|amq\.default)$", ["amq.gen*", "amq.default"]),
        ("log|^audit$", ["*log*", "audit"]),
        (r"^(?!secret\.).*", [r"{regex: ^(?!secret\.).*}"]),
    ],
)
def test_common_patterns_stay_readable(source, spelt):
    assert [str(pattern) for pattern in pcre.translate(source).patterns] == spelt


@pytest.mark.parametrize(
    "source",
    [r"\Qa.b\E", r"a\hb", r"\p{L}", "(?|a)", "(*UTF)a", r"(a)\1", "a(?x)", "a)(b", "[a", "é*"],
)
def test_syntax_that_cannot_be_trusted_is_refused(source):
    with pytest.raises(ValueError, match=r"\w"):
        pcre.translate(source)


atoms = st.sampled_from(["a", "b", "(?:é)", ".", r"\.", r"\*", "[ab]", "[^a]", r"\w", r"\W", r"\d"])
pieces = st.builds(str.__add__, atoms, st.sampled_from(["", "", "*", "+", "?", "{2}"]))
runs = st.lists(pieces | st.sampled_from(["^", "$", ".*", r"\b", "|"]), max_size=4).map("".join)
groups = st.builds("{}{})".format, st.sampled_from(["(", "(?:", "(?!", "(?="]), runs)
sources = st.lists(runs | groups, min_size=1, max_size=3).map("".join).filter(bool)


@settings(max_examples=200)
@example("(?!||)a", ["a", "b"], False)
@example(r"(?:\w+)", ["é", "a"], False)
@given(sources, st.lists(st.text("ab.*é1\n", max_size=4), min_size=10, max_size=10), st.booleans())
def test_a_translation_never_matches_more_and_on_ascii_no_less(source, names, for_keys):
    for name in names if for_keys else [name.replace("\n", "") or "a" for name in names]:
        native = re.search(source.encode(), name.encode()) is not None
        ours = matches(source, name, for_keys)
        assert ours == native if name.isascii() and name.isprintable() else ours <= native


def test_users_keep_their_hashes_and_tags(imported):
    people = [
        user("alice", "pw", ["impersonator", "monitoring"], "sha512"),
        {**user("old", "pw", algorithm="md5"), "tags": "management, policymaker"},
        {"name": "typed", "password": "0123", "tags": ""},
        {"name": "locked", "password_hash": "", "limits": {"max-connections": 1}},
        {"name": "broken", "password_hash": "c2VjcmV0"},
        user("guest", "guest"),
        user("*", "pw"),
    ]
    result = imported(users=people, permissions=[permission("*")])
    assert result.users["alice"] == {
        "password_hash": f"rabbitmq-sha512${people[0]['password_hash']}",
        "groups": ["impersonator", "monitoring"],
        "impersonator": True,
    }
    assert result.users["old"]["groups"] == ["management", "policymaker"]
    assert result.users["typed"] == {"password": "0123"}
    assert result.users["locked"] == result.users["broken"] == {"disabled": True}
    assert result.users["guest"]["from"] == ["127.0.0.0/8", "::1"]
    assert "*" not in result.users
    assert not result.rules
    notes = "\n".join(result.notes)
    assert all(f"'{name}'" in notes for name in ("locked", "broken", "guest", "*"))
    assert "limits" in notes
    assert "c2VjcmV0" not in notes


def test_names_that_look_like_patterns_stay_text(imported):
    session = session_under(imported(permissions=[permission("alice", "a*")]))
    assert session.open_vhost("a*")
    assert not session.open_vhost("ab")


def test_what_cannot_be_translated_grants_nothing_and_is_reported(imported):
    topic = {"user": "alice", "vhost": "/", "exchange": "x", "write": r"\Qa\E", "read": ".*"}
    result = imported(permissions=[permission("alice", configure=r"\h")], topic_permissions=[topic])
    session = session_under(result)
    assert not session.allows(Request("create", "queue", " ", "/"))
    assert not session.allows(Request("write", "exchange", "x", "/", "a"))
    assert session.allows(
        Request("read", "exchange", "x", "/", Wildcard.read("#", one="*", many="#"))
    )
    assert sum("grants nothing" in note for note in result.notes) == 2


def test_a_topic_permission_does_not_open_its_exchange(imported):
    topic = {"user": "alice", "vhost": "/", "exchange": "x", "write": "^a", "read": "^a"}
    result = imported(permissions=[permission("alice", write="^y$")], topic_permissions=[topic])
    session = session_under(result)
    assert not session.allows(Request("write", "exchange", "x", "/", "a"))
    assert session.allows(Request("read", "exchange", "x", "/", "a"))


def test_reserved_exchanges_are_spelt_out_only_where_the_broker_granted_them(imported):
    session = session_under(imported(permissions=[permission("alice", "/", "", "^app", "trace")]))

    def allows(action, name):
        needs = AmqpFrontend.required(Request(action, "exchange", name, "/", "#"))
        assert needs[0].reserved
        return session.allows(needs[0])

    assert allows("read", "amq.rabbitmq.trace")
    assert not allows("read", "amq.rabbitmq.log")
    assert not allows("write", "amq.rabbitmq.trace")


LOOPBACK = {
    "no file": ({}, ["guest"]),
    "no setting": ({"rabbitmq.conf": "# loopback_users = none\nlog.file = false"}, ["guest"]),
    "none": ({"rabbitmq.conf": "loopback_users = none"}, []),
    "a list": (
        {"rabbitmq.conf": "loopback_users.guest = true\n loopback_users.a\\.b=true # ops\n"},
        ["a.b", "guest"],
    ),
    "conf.d over the main file": (
        {
            "10-more.conf": "loopback_users.guest = false",
            "rabbitmq.conf": "loopback_users.guest = true\nloopback_users.alice = true",
        },
        ["alice"],
    ),
    "advanced.config over both": (
        {
            "advanced.config": "% {loopback_users, []}\n"
            '[{other, [{loopback_users, []}, #{a => "%]"}]},'
            ' {rabbit, [{x, m:f(0.5)}, {loopback_users, [<<"alice">>, <<"a.b"/utf8>>]}]}].',
            "rabbitmq.conf": "loopback_users = none",
        },
        ["a.b", "alice"],
    ),
}


@pytest.mark.parametrize("case", LOOPBACK)
def test_loopback_users_stay_on_loopback(imported, case):
    files, confined = LOOPBACK[case]
    result = imported(files, users=[user(name, "pw") for name in ("a.b", "alice", "guest")])
    assert [name for name, entry in result.users.items() if "from" in entry] == confined
    assert any("no rabbitmq.conf" in note for note in result.notes) == (not files)


@pytest.mark.parametrize(
    ("name", "text", "disabled"),
    [
        ("rabbitmq.conf", "auth_backends.1 = ldap\nauth_backends.2 = internal", False),
        ("rabbitmq.conf", "auth_backends.1 = ldap", True),
        ("rabbitmq.conf", "auth_backends.1.authn = internal\nauth_backends.1.authz = http", True),
        ("rabbitmq.conf", "auth_backends.1 = cache\nauth_cache.cached_backend = http", True),
        ("rabbitmq.conf", "auth_mechanisms.1 = EXTERNAL", True),
        ("rabbitmq.config", "[{rabbit, [{auth_mechanisms, ['PLAIN']}]}].", False),
        ("rabbitmq.config", "[{rabbit, [{auth_backends, [rabbit_auth_backend_ldap]}]}].", True),
    ],
)
def test_a_password_that_the_broker_does_not_take_is_not_revived(imported, name, text, disabled):
    result = imported({name: text})
    assert result.users["alice"].get("disabled", False) == disabled
    assert any("every user is disabled" in note for note in result.notes) == disabled


def test_a_user_who_may_open_no_connection_is_disabled(imported):
    result = imported(users=[{**user("alice", "pw"), "limits": {"max-connections": 0}}])
    assert result.users["alice"]["disabled"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "rabbitmq.conf",
            "\nloopback_users.a = $(SECRET)",
            ":2: mqgate cannot read loopback_users",
        ),
        ("rabbitmq.conf", "include SECRET/*.conf", ":1: give the included files"),
        ("rabbitmq.conf", "[{rabbit, [SECRET]}].", "must end in .config"),
        ("rabbitmq.conf", "SECRET" + "\\" * 80, ":1: this is not `key = value`"),
        ("advanced.config", "default_pass = SECRET", "must end in .conf"),
        ("advanced.config", "[{rabbit, [\n{SECRET, []]}].", ":2: this is not a list"),
        ("advanced.config", "[{rabbit, [{loopback_users, SECRET}]}].", "list of plain names"),
    ],
)
def test_settings_that_cannot_be_read_stop_the_import(imported, name, text, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        imported({name: text})
    assert "SECRET" not in caught.value.faults[0].cause


@pytest.mark.parametrize(("version", "open_to_all"), [("3.13.7", True), ("4.3.1", False)])
def test_passive_declares_follow_the_brokers_release(imported, version, open_to_all):
    result = imported(rabbit_version=version, permissions=[permission("alice", "v", "", "", "")])
    session = session_under(result)
    assert session.open_vhost("v")
    assert session.allows(Request("describe", "queue", "q", "v")) == open_to_all


@pytest.mark.parametrize(
    ("version", "described"), [("4.2.6", "c"), ("4.3.0", "c"), ("4.2.7", "cwr"), ("4.3.1", "cwr")]
)
def test_no_other_right_opens_passive_declares(imported, version, described):
    row = permission("alice", "/", "^c$", r"^(w|amq\.default)$", "^r$")
    session = session_under(imported(rabbit_version=version, permissions=[row]))
    for kind in ("queue", "exchange"):
        allowed = [name for name in "cwrx" if session.allows(Request("describe", kind, name, "/"))]
        assert allowed == list(described)
    assert session.allows(Request("write", "queue", "x", "/"))
    assert session.allows(Request("read", "queue", "r", "/"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"users": [,]}', ":2: not JSON"),
        ('{"queues": []}', "no users or permissions"),
        ('{"permissions": [{"user": "a"}]}', "permissions.0.read: Field required"),
        ('{"users": [{"name": "a", "password": 12345}]}', "users.0.password"),
        ("[" * 100_000, "nests too deeply"),
    ],
    ids=range(5),
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(ConfigError, match=cause) as caught:
        convert([tmp_path / "d.json"])
    assert "12345" not in caught.value.faults[0].cause


def test_a_folder_is_read_in_the_order_of_its_names(tmp_path):
    topic = {"user": "alice", "vhost": "/", "exchange": "logs", "write": "^a", "read": "^a"}
    files = {
        "30-narrower": {"permissions": [permission("alice", "/", "", "^logs$", "^jobs$")]},
        "10-users.json": {"users": [user("alice", "pw")], "permissions": [permission("alice")]},
        "15-topics.json": {"topic_permissions": [topic]},
        "20-queues.json": {
            "queues": [{"name": "jobs", "vhost": "/", "durable": True}],
            "exchanges": [{"name": "logs", "vhost": "/", "type": "fanout"}],
        },
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "..data").mkdir()  # as in a mounted ConfigMap
    result = convert([tmp_path])
    assert result == convert([tmp_path / name for name in sorted(files)])
    session = session_under(result)
    assert session.allows(Request("read", "queue", "jobs", "/"))
    assert not session.allows(Request("read", "queue", "other", "/"))
    assert session.allows(Request("write", "exchange", "logs", "/", "any key"))
    with pytest.raises(ConfigError, match="holds no files"):
        convert([tmp_path / "..data"])


HAND_WRITTEN = r"""{
  // the team's account
  "users": [{"name": "hand", "password": "a,] /* // \\, }", "tags": "",},],
  /* "permissions": [],
     is now: */
  "permissions": [
    {"user": "hand", "vhost": "other", "configure": "", "write": "", "read": "^app\.q$"} ,
  ],
}"""


def test_a_hand_written_file_is_read_as_the_broker_reads_it(tmp_path, node):
    (tmp_path / "d.json").write_text(HAND_WRITTEN)
    result = convert([tmp_path / "d.json"])
    node.ctl(
        "eval", f'rabbit_definitions:import_raw(element(2, file:read_file("{tmp_path}/d.json"))).'
    )
    with connect(node.port, "hand", result.users["hand"]["password"], "other") as connection:
        for name, code in (("app.q", 404), ("appXq", 403)):
            with refused(code):
                connection.channel().basic_get(name)
    assert [rule["queue"] for rule in result.rules if "read" in rule["allow"]] == ["app.q"]


@pytest.mark.parametrize(
    ("definitions", "causes"),
    [
        ({"users": []}, ["users were imported: the definitions list none", "rules were"]),
        ({"users": [user("a", "pw")]}, ["rules were imported: the definitions give no user"]),
        (
            {"users": [user("*", "pw")], "permissions": [permission("*")]},
            ["users were imported: the files given define none that can be", "rules were"],
        ),
        ({"users": [user("a", "pw")], "permissions": [permission("a")]}, []),
    ],
)
def test_an_empty_import_says_why(tmp_path, definitions, causes):
    (tmp_path / "d.json").write_text(json.dumps(definitions))
    arguments = ["rabbitmq", str(tmp_path / "d.json"), "--out", str(tmp_path / "out")]
    output = CliRunner().invoke(import_, arguments).output
    assert output.count("were imported") == len(causes)
    assert all(f"note: no {cause}" in output for cause in causes)
