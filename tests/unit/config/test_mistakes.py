"""A deny that cannot mean what it says is an error, whose advice mends it."""

import re

import pytest

from mqgate.config.sources import HttpSource
from mqgate.plugins import Fetched
from mqgate.policy import Pattern, Request
from mqgate.runtime import rule_tests
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.unit.config.test_faults import SETTINGS, faults, loaded

USERS = """\
users:
  ext-carl: {groups: [contractors, team-a, companies]}
  alice: {groups: [staff]}
"""
ALLOW = "  - {users: '*', allow: all, resource: 't.*'}\n"
DENY = {"groups": "contractors", "deny": "read", "queue": "t.secret"}


def rules(**changes):
    """The deny is in block style, where YAML takes `a, b` for one value. It starts on line 3."""
    keys = {key: value for key, value in (DENY | changes).items() if value is not None}
    return f"rules:\n{ALLOW}  - " + "    ".join(f"{key}: {value}\n" for key, value in keys.items())


def may(snapshot, user="ext-carl", name="t.secret", action="read", kind="queue", key=None):
    question = AccessQuery(user, Request(action, kind, name, routing_key=key))
    return evaluate(snapshot, question).decision.allowed


MISSPELT = [
    ("brokers", "RabbitMQ"),
    ("brokers", "rabbit-mq"),
    ("brokers", "rabbit*"),
    ("listeners", "Rabbit"),
    ("groups", "Contractors"),
    ("groups", "contractor"),
    ("groups", "company"),
    ("groups", "team_a"),
    ("groups", "team a"),
    ("groups", "contractors, emea"),
    ("groups", "contractors\u00a0"),
    ("groups", "contrac\u200btors"),
    ("groups", "contractors;emea"),
    ("groups", "contractors staff"),
    ("groups", "contractors|staff"),
    ("groups", "\u201ccontractors\u201d"),
    ("brokers", "amqp"),
    ("listeners", "AMQP"),
    ("users", "ext-*"),
    ("queue", "[t.secret, t.other]"),
    ("queue", "t.sec?et"),
    ("queue", "queue://t.other, queue://t.secret"),
    ("queue", "t.[a-z]{5,6}"),
    ("users", "Ext-Carl"),
    ("users", "bob, ext-carl"),
    ("queue", "t.secret, t.other"),
    ("queue", "t.other;t.secret"),
    ("queue", "t.other t.secret"),
    ("queue", "t.{secret,other}"),
    ("queue", "t.secret\u00a0"),
    ("queue", "\u200bt.secret"),
    ("queue", "\u201ct.secret\u201d"),
    ("queue", r"^t\.secret$"),
    ("queue", ".*secret"),
    ("queue", "t.(secret|other)"),
    ("queue", "queue://t.secret"),
    ("vhost", "%2F"),
]


@pytest.mark.parametrize(("key", "typed"), MISSPELT)
def test_a_mistake_is_refused_with_the_line_that_mends_it(tmp_path, key, typed):
    others = {"groups": None} if key == "users" else {}
    [fault] = faults(tmp_path, users=USERS, rules=rules(**others, **{key: f"'{typed}'"}))
    assert fault.startswith("rules.yaml:3: this deny") or "names, not patterns" in fault
    meant = re.search(rf"did you mean `{key}: (.*?)`\?", fault)[1]
    assert not may(loaded(tmp_path, users=USERS, rules=rules(**others, **{key: meant})))

    as_typed = re.search(r"For that very text, write `(.*)`", fault)[1]
    assert may(loaded(tmp_path, users=USERS, rules=rules(**others, **{key: as_typed})))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"routing_key": "k"}, "never holds on the queue: take `routing_key` out"),
        ({"routing_key": "k", "exchange": "e"}, "never holds on the queue"),
        ({"queue": None, "exchange": "e", "routing_key": "k", "deny": "bind"}, "`deny: read`"),
        ({"queue": None, "topic": "t", "vhost": "/"}, "with no `vhost`"),
        ({"queue": None, "topic": "t", "brokers": "rabbitmq"}, "no request to rabbitmq"),
        ({"queue": None, "exchange": "amq.default", "deny": "all"}, '`queue: "*"`'),
        ({"queue": None, "topic": "'%RETRY%billing'"}, "`consumer_group: billing`"),
        ({"from": "10.1.0.0/16", "not_from": "10.0.0.0/8"}, "takes in all of 'from'"),
    ],
)
def test_a_deny_whose_parts_no_request_has_together_is_refused(tmp_path, changes, words):
    [fault] = faults(tmp_path, users=USERS, rules=rules(**changes))
    assert words in fault


def test_a_deny_of_a_client_id_in_a_vhost_must_not_reach_a_broker_without_vhosts(tmp_path):
    deny = {"queue": None, "client_id": "admin", "vhost": "/", "deny": "own"}
    loaded(tmp_path, users=USERS, rules=rules(**deny))
    openwire = "{name: o, protocol: openwire, listen: '127.0.0.1:1', upstream: {address: 'o:2'}}"
    files = {"users": USERS, "settings": f"{SETTINGS}  - {openwire}\n"}
    [fault] = faults(tmp_path, rules=rules(**deny).replace(ALLOW, ""), **files)
    assert "never holds" in fault
    loaded(tmp_path, rules=rules(**deny, brokers="rabbitmq").replace(ALLOW, ""), **files)


def test_a_regex_with_an_invisible_character(tmp_path):
    [fault] = faults(tmp_path, users=USERS, rules=rules(queue="{regex: 't.secret\u00a0'}"))
    meant, as_typed = re.search("`queue: (.*?)`.*`(.*?)`", fault).groups()
    assert not may(loaded(tmp_path, users=USERS, rules=rules(queue=meant)))
    assert not may(
        loaded(tmp_path, users=USERS, rules=rules(queue=as_typed)), name="t.secret\u00a0"
    )


def test_a_group_in_place_of_a_user(tmp_path):
    [fault] = faults(tmp_path, users=USERS, rules=rules(groups=None, users="contractors"))
    assert "did you mean `groups: contractors`?" in fault


def test_a_long_list_of_names_is_never_advised_in_part(tmp_path):
    users = USERS + "".join(f"  ext-{number}: {{}}\n" for number in range(60))
    [fault] = faults(tmp_path, users=users, rules=rules(users="ext-*"))
    assert "put the 61 that it matches in a group" in fault
    assert "did you mean" not in fault


@pytest.mark.parametrize("typed", ["Shop", "/shop"])
def test_a_vhost_is_spelt_as_the_allows_spell_it(tmp_path, typed):
    text = rules(vhost=typed) + "  - {users: alice, allow: read, queue: q, vhost: shop}\n"
    [fault] = faults(tmp_path, users=USERS, rules=text)
    assert "did you mean `vhost: shop`?" in fault


def test_a_mistake_at_the_top_of_the_file_counts(tmp_path):
    [fault] = faults(tmp_path, users=USERS, rules="brokers: RabbitMQ\n" + rules())
    assert "did you mean `brokers: rabbitmq`?" in fault


@pytest.mark.parametrize(
    "changes",
    [
        {"groups": "team-b"},
        {"groups": "team-s"},
        {"groups": "nobody-yet"},
        {"groups": "'cn=ops,dc=example'"},
        {"users": "alices"},
        {"brokers": "kafka", "queue": None, "topic": "t"},
        {"queue": None, "topic": "t"},
        {"listeners": "rabbits"},
        {"queue": "order events"},
        {"queue": r'{regex: "(?x) a\n b\n"}'},
        {"queue": "'${user}*'"},
        {"queue": "'%DLQ%billing'"},
        {"queue": None, "resource": "'*'", "routing_key": "k"},
    ],
)
def test_what_is_no_mistake(tmp_path, changes):
    assert not loaded(tmp_path, users=USERS, rules=rules(**changes)).warnings


def test_a_name_that_exists_is_never_a_mistake(tmp_path):
    users = USERS + "  ext-*: {groups: [contractor, Contractors]}\n"
    for changes in (
        {"groups": "contractor"},
        {"groups": "Contractors"},
        {"groups": None, "users": "ext-*"},
    ):
        assert may(loaded(tmp_path, users=users, rules=rules(**changes)))


def test_an_empty_group_that_an_allow_names_is_no_mistake_for_its_plural(tmp_path):
    text = rules(groups="contractor") + "  - {groups: contractor, allow: read, queue: q}\n"
    assert may(loaded(tmp_path, users=USERS, rules=text))


def test_with_tokens_the_allows_tell_which_groups_exist(tmp_path):
    (tmp_path / "keys.json").write_text('{"keys": []}')
    settings = SETTINGS + "tokens: {issuer: i, audience: a, jwks: keys.json}\n"
    text = rules(groups="Auditors") + "  - {groups: auditors, allow: read, queue: q}\n"
    [fault] = faults(tmp_path, settings=settings, users=USERS, rules=text)
    assert "did you mean `groups: auditors`?" in fault


def test_groups_typed_as_one_value_in_a_users_file(tmp_path):
    users = "users:\n  ext-carl:\n    groups: contractors, emea\n"
    [fault] = faults(tmp_path, users=users, rules=rules())
    assert fault.startswith("users.yaml:3: ")
    assert "did you mean `groups: [contractors, emea]`?" in fault


def test_a_listed_group_that_holds_a_comma_still_opens_and_meets_its_denies(tmp_path):
    users = "users:\n  ext-carl:\n    groups: ['contractors, emea']\n"
    text = rules() + "  - {groups: emea, allow: read, queue: emea}\n"
    snapshot = loaded(tmp_path, users=users, rules=text)
    assert [may(snapshot, name=name) for name in ("t.open", "t.secret", "emea")] == [
        True,
        False,
        False,
    ]
    assert "write `groups: [contractors, emea]`" in snapshot.warnings[0].cause


@pytest.fixture
def with_remote(tmp_path, monkeypatch):
    """Loads with a remote source of `role`, beside the local file."""

    def load_with(role, reply, settings=SETTINGS, **files):
        async def fetch(source, version):
            return Fetched(reply.encode(), None)

        monkeypatch.setattr(HttpSource, "fetch", fetch)
        sources = f"[{role}.yaml, {{url: 'http://127.0.0.1:1/'}}]"
        return loaded(tmp_path, settings.replace(f"{role}.yaml", sources), **files)

    return load_with


PLURALS = [("groups", "contractor"), ("groups", "company")]


@pytest.mark.parametrize(("key", "typed"), [each for each in MISSPELT if each not in PLURALS])
def test_a_mistake_in_remote_rules_stops_nothing_and_holds_as_meant(with_remote, key, typed):
    others = {"groups": None} if key == "users" else {}
    reply = rules(**others, **{key: f"'{typed}'"})
    snapshot = with_remote("rules", reply, users=USERS, rules="rules: []")
    assert snapshot.warnings
    assert (may(snapshot, name="t.open"), may(snapshot)) == (True, False)


def test_a_remote_directory_cannot_turn_a_local_deny_into_an_error(with_remote):
    reply = "users: {dora: {groups: [Visitors]}}"
    snapshot = with_remote("users", reply, users=USERS, rules=rules(groups="visitors"))
    assert not may(snapshot, "dora")


def test_a_group_that_a_directory_empties_passes_its_deny_to_no_other(with_remote):
    snapshot = with_remote("users", "users: {}", users=USERS, rules=rules(groups="contractor"))
    assert snapshot.warnings
    assert may(snapshot)


def test_no_change_in_a_remote_directory_stops_a_start(with_remote):
    reply = "users: {alice: {super: true, disabled: true}}"
    snapshot = with_remote("users", reply, SETTINGS + "    anonymous: gone\n", users=USERS)
    alice = snapshot.users.users["alice"]
    assert (alice.super, alice.disabled, alice.groups) == (False, False, {"staff"})
    assert len(snapshot.warnings) == 2


def test_a_deny_test_is_fatal_if_any_listener_allows(tmp_path):
    second = "  - {name: b, protocol: amqp, listen: '127.0.0.1:1', upstream: {address: 'a:1'}}\n"
    test = "tests: [{user: ext-carl, action: read, queue: t.secret, expect: deny}]"
    snapshot = loaded(tmp_path, SETTINGS + second, USERS, rules(listeners="b") + test)
    assert [each.fatal for each in rule_tests.failures(snapshot)] == [True]


def test_only_local_files_make_a_failed_test_fatal(with_remote):
    tests = "tests:\n" + "".join(
        f"  - {{user: {user}, action: read, queue: t.secret, expect: {expect}}}\n"
        for user, expect in (("dora", "deny"), ("alice", "deny"), ("ext-carl", "allow"))
    )
    snapshot = with_remote("users", "users: {dora: {}}", users=USERS, rules=rules() + tests)
    assert [each.fatal for each in rule_tests.failures(snapshot)] == [False, True, False]
    snapshot = with_remote("rules", "rules: []", users=USERS, rules=rules() + tests)
    assert not any(each.fatal for each in rule_tests.failures(snapshot))


def personal(*patterns):
    lines = (f"  - {{users: '*', allow: all, brokers: '*', {each}}}\n" for each in patterns)
    return "rules:\n" + "".join(lines)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("'${user}*'", '"${user}.*"'), ("'*${user}'", '"*.${user}"'), ("{regex: '${user}.*'}", None)],
)
def test_user_must_not_touch_a_wildcard_in_an_allow(tmp_path, with_remote, typed, meant):
    users = "users: {al: {}, alice: {}}"
    [fault] = faults(tmp_path, users=users, rules=personal(f"queue: {typed}"))
    advised = re.search("`(.*?)`", fault)[1]
    assert meant in (None, advised)
    mended = loaded(tmp_path, users=users, rules=personal(f"queue: {advised}"))
    assert may(mended, "al", "al.al")
    assert not may(mended, "al", "alice.alice")
    remote = with_remote("rules", personal(f"queue: {typed}"), users=users, rules="rules: []")
    assert not any(may(remote, "al", name) for name in ("alice", "sal"))


@pytest.mark.parametrize(
    ("own", "wider", "longer"),
    [
        ("'${user}'", "'${user}.*'", "alice.smith"),
        ("'${user}'", "'${user}.dlq'", "alice.dlq"),
        ("'${user}'", "'tmp-${user}'", "tmp-alice"),
        ("'${user}-*'", "'${user}.*'", "alice.smith"),
        ("'${user}'", r"{regex: '${user}\..+'}", "alice.smith"),
    ],
)
def test_two_rules_give_no_two_users_one_name(tmp_path, own, wider, longer):
    text = personal(f"queue: {own}", f"queue: {wider}")
    [fault] = faults(tmp_path, users=f"users: {{alice: {{}}, {longer}: {{}}}}", rules=text)
    assert f"gives {longer!r} a name that another rule gives to 'alice'" in fault
    # Where `alice` may come later, or from a token, the longer name gets nothing.
    snapshot = loaded(tmp_path, users=f"users: {{{longer}: {{}}}}", rules=text)
    assert not may(snapshot, longer, own.strip("'").replace("${user}", longer).replace("*", "1"))


@pytest.mark.parametrize(
    "other",
    [
        "queue: 'tmp.${user}.*'",
        "exchange: 'inbox.${user}.*'",
        "queue: 'inbox.${user}.*', vhost: shop",
        "queue: 'inbox.${user}.dlq'",
        "queue: 'inbox.${user}/*'",
        "queue: 'inbox.reply.${user}.*'",
    ],
)
def test_a_rule_that_cannot_collide_shuts_nobody_out(tmp_path, other):
    text = personal("queue: 'inbox.${user}'", other)
    snapshot = loaded(tmp_path, users="users: {alice: {}, alice.smith: {}}", rules=text)
    assert may(snapshot, "alice.smith", "inbox.alice.smith")


def test_a_rule_for_one_user_shuts_out_only_the_names_below_theirs(tmp_path):
    text = (
        personal("queue: 'inbox.${user}'")
        + "  - {users: svc, allow: all, queue: 'inbox.${user}.*'}"
    )
    snapshot = loaded(tmp_path, users="users: {john: {}, john.doe: {}, svc.a: {}}", rules=text)
    assert may(snapshot, "john.doe", "inbox.john.doe")
    assert not may(snapshot, "svc.a", "inbox.svc.a")


@pytest.mark.parametrize(
    ("regex", "borders"),
    [
        (r"^(amq\.gen.*|${user}-.*)$", ["-"]),
        ("${user}|shared-.*", []),
        (r"(?:a.*|in\.${user}|b.*)", []),
        (r"${user}(-.*|\..*)", ["-", "."]),
        (r"${user}(\..*)?", ["."]),
        (r"${user}(\.x)?.*", [".", ""]),
        ("${user}-?.*", [""]),
        ("(a|b.*)${user}", [""]),
        ("(a.*|${user})+", ["", ""]),
    ],
)
def test_each_branch_of_a_regex_is_judged_by_itself(regex, borders):
    assert Pattern(regex, "regex").user_borders() == borders
