import itertools

import pytest

from mqgate.policy import EVERY_KEY, KINDS, Request
from tests.unit.policy.helpers import policy, who, wild

READ = Request("read", "queue", "q")
ALLOW, DENY = "allow: read, queue: q", "deny: read, queue: q"
SLOW = "{regex: '(a|aa)+'}"
SLOW_NAME = "a" * 80 + "b"


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ([], False),
        ([ALLOW], True),
        (["allow: write, queue: q", "allow: read, topic: q", "allow: read, queue: r"], False),
        ([f"{ALLOW}, priority: 1000", DENY], False),
        ([ALLOW, f"{DENY}, priority: -1"], True),
        ([ALLOW, f"{DENY}, priority: 0"], False),
        ([f"{ALLOW}, priority: 5", f"{DENY}, priority: 5"], False),
        ([f"{ALLOW}, priority: 6", f"{DENY}, priority: 5", ALLOW], True),
        ([f"{ALLOW}, priority: 6", f"{DENY}, priority: 5", f"{DENY}, priority: 7"], False),
        ([f"{ALLOW}, priority: -3"], True),
        ([ALLOW, "users: '*', deny: all, resource: '*'"], False),
    ],
)
def test_which_rule_decides_in_any_order(rules, allowed):
    for order in itertools.permutations(rules):
        assert policy(*order).decide(who(), READ).allowed is allowed


def test_a_decision_names_its_rule():
    rules = policy(ALLOW, f"name: locked, {DENY}")
    assert rules.decide(who(), READ).rule.label == "rules.yaml:3 (locked)"
    assert rules.decide(who("bob"), READ) == (False, None, "no rule allows it")


@pytest.mark.parametrize(
    ("narrowing", "subject", "allowed", "denied"),
    [
        ("users: [bob, alice]", who(), True, True),
        ("users: Alice", who(), False, False),
        ("groups: alice", who(), False, False),
        ("users: ops", who(groups=["ops"]), False, False),
        ("users: bob, groups: ops", who(groups=["dev", "ops"]), True, True),
        ("users: '*'", who("anyone"), True, True),
        ("users: '*'", who("guest", anonymous=True), False, True),
        ("users: guest", who("guest", anonymous=True), True, True),
        ("from: 10.1.0.0/16", who(), True, True),
        ("from: 10.1.0.0/16", who(address="::ffff:10.1.0.9"), True, True),
        ("from: 10.2.0.0/16", who(), False, False),
        ("from: 'fd00::/8'", who(address="fd00::1"), True, True),
        ("from: 0.0.0.0/0", who(address="fd00::1"), False, False),
        ("not_from: 10.1.0.0/16", who(), False, False),
        ("not_from: 10.1.0.0/16", who(address="fd00::1"), True, True),
        ("from: 10.0.0.0/8, not_from: 10.1.2.3", who(), False, False),
        ("from: 10.0.0.0/8", who(address=None), False, True),
        ("not_from: 10.0.0.0/8", who(address=None), False, True),
        ("brokers: [kafka, rabbitmq]", who(), True, True),
        ("brokers: kafka", who(), False, False),
        ("brokers: '*'", who(), True, True),
        ("listeners: main", who(), True, True),
        ("listeners: other", who(), False, False),
    ],
)
def test_whom_a_rule_speaks_of(narrowing, subject, allowed, denied):
    assert policy(f"{ALLOW}, {narrowing}").decide(subject, READ).allowed is allowed
    assert (policy(f"{DENY}, {narrowing}").decide(subject, READ).rule is not None) is denied


AS_RABBITMQ = "topic_permission: true, routing_key:"


def binding(as_written, receives):
    return {"binding_key": as_written, "routing_key": receives}


@pytest.mark.parametrize(
    ("narrowing", "asked", "allowed", "denied"),
    [
        ("", {"vhost": "/"}, True, True),
        ("", {"vhost": "shop"}, False, True),
        ("", {"routing_key": "any"}, True, True),
        ("", {"routing_key": EVERY_KEY}, True, True),
        ("vhost: shop", {"vhost": "shop"}, True, True),
        ("vhost: shop", {"vhost": "/"}, False, False),
        ("vhost: '*'", {"vhost": "shop"}, True, True),
        ("vhost: '*'", {}, False, False),
        ("vhost: /", {}, False, False),
        ("vhost: 'home-${user}'", {"vhost": "home-alice"}, True, True),
        ("routing_key: '*'", {}, False, False),
        ("routing_key: '*'", {"routing_key": ""}, True, True),
        ("routing_key: a.>", {"routing_key": "a.b"}, True, True),
        ("routing_key: a.>", {"routing_key": "b.a"}, False, False),
        ("routing_key: a.>", {"routing_key": wild("a.#")}, True, True),
        ("routing_key: a.>", {"routing_key": wild("*.b")}, False, True),
        ("routing_key: a.>", {"routing_key": wild("b.#")}, False, False),
        ("routing_key: a.>", {"routing_key": EVERY_KEY}, False, True),
        ("routing_key: '>'", {"routing_key": EVERY_KEY}, True, True),
        ("routing_key: {regex: 'a.+'}", {"routing_key": wild("a.#")}, False, True),
        (r"routing_key: {regex: 'public\.[^.]+'}", {"routing_key": wild("public.#")}, False, True),
        (r"routing_key: {regex: 'a\..*'}", {"routing_key": wild("a.*.#")}, True, True),
        (r"routing_key: {regex: 'a\..*'}", {"routing_key": wild("b.#")}, False, False),
        (f"{AS_RABBITMQ} {{regex: 'a.+'}}", binding("a.#", wild("a.#")), True, True),
        (f"{AS_RABBITMQ} a.>", binding("a.b", EVERY_KEY), True, True),
        (f"{AS_RABBITMQ} a.>", binding("#", wild("#")), False, False),
        ("routing_key: a.>", binding("a.b", EVERY_KEY), False, True),
        ("routing_key: {regex: 'a.+'}", {"routing_key": wild("b.#")}, False, True),
        ("routing_key: {regex: '(?!secret).*'}", {"routing_key": "a"}, True, True),
        ("routing_key: {regex: '(?!secret).*'}", {"routing_key": wild("#")}, False, True),
        ("routing_key: {regex: '[^.]*'}", {"routing_key": wild("#")}, False, True),
        ("routing_key: {regex: '[^.]*'}", {"routing_key": EVERY_KEY}, False, True),
        ("routing_key: {regex: '^.*$'}", {"routing_key": EVERY_KEY}, True, True),
        ("routing_key: {regex: '^$.*'}", {"routing_key": EVERY_KEY}, False, True),
    ],
)
def test_vhosts_and_routing_keys(narrowing, asked, allowed, denied):
    request = READ._replace(**asked)
    assert policy(f"{ALLOW}, {narrowing}").decide(who(), request).allowed is allowed
    assert (policy(f"{DENY}, {narrowing}").decide(who(), request).rule is not None) is denied


def granted(*rules):
    loaded = policy(*rules)
    return {
        f"{action} {kind}"
        for kind, actions in KINDS.items()
        for action in actions
        if loaded.decide(who(), Request(action, kind, "" if kind == "cluster" else "q")).allowed
    }


@pytest.mark.parametrize(
    ("rule", "rights"),
    [
        ("allow: read, queue: q", {"read queue", "describe queue"}),
        ("allow: write, transaction: q", {"write transaction", "describe transaction"}),
        ("allow: delete, exchange: q", {"delete exchange", "describe exchange"}),
        ("allow: alter, cluster: '*'", {"alter cluster", "describe cluster"}),
        ("allow: alter-configs, topic: q", {"alter-configs topic", "describe-configs topic"}),
        ("allow: [create, bind, purge], queue: q", {"create queue", "bind queue", "purge queue"}),
        ("allow: alter, queue: q, topic: q", {"alter topic", "describe topic"}),
        ("allow: all, temp: q", {"read temp", "write temp", "create temp", "delete temp"}),
    ],
)
def test_what_an_allow_grants(rule, rights):
    assert granted(rule) == rights


def test_resource_is_every_kind_but_the_cluster_and_ids():
    everything = {f"{action} {kind}" for kind in KINDS for action in KINDS[kind]}
    assert granted("allow: all, resource: '*'") == {
        right for right in everything if not right.endswith((" cluster", " client_id", " xid"))
    }
    assert (
        granted("allow: all, resource: '*', cluster: true, client_id: '*', xid: '*'") == everything
    )


def test_a_deny_implies_nothing():
    assert granted(ALLOW, DENY) == {"describe queue"}


def test_a_super_user_skips_every_rule():
    rules, root = policy("deny: all, resource: '*'", "deny: connect"), who(super=True)
    assert rules.decide(root, READ._replace(reserved=True)).allowed
    assert rules.connect(root, "shop").allowed
    assert rules.allows_any(root, "write", "topic")
    assert rules.key_test(root, READ) is None


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        (["allow: create, cluster: '*'"], True),
        (["allow: create, topic: t"], True),
        (["allow: alter, cluster: '*'"], False),
        (["allow: create, topic: t", "deny: all, cluster: '*'"], True),
        (["allow: all, cluster: '*', priority: 9", "deny: create, topic: t, priority: 1"], False),
    ],
)
def test_a_right_on_the_cluster_never_overrides_a_deny_on_a_name(rules, allowed):
    request = Request("create", "topic", "t", or_cluster="create")
    assert policy(*rules).decide(who(), request).allowed is allowed


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ([ALLOW], True),
        (["allow: read, queue: {literal: q}"], True),
        (["allow: read, queue: ['*', 'q*', q.>, {regex: q}]"], False),
        (["allow: all, cluster: '*'"], False),
        ([ALLOW, "deny: read, queue: '*'"], False),
    ],
)
def test_a_reserved_name_must_be_spelt_out(rules, allowed):
    request = READ._replace(reserved=True, or_cluster="alter")
    assert policy(*rules).decide(who(), request).allowed is allowed


@pytest.mark.parametrize(
    ("pattern", "allowed"), [("'*'", False), ("'D*'", False), ("'DLQ*'", True), ("DLQ.>", True)]
)
def test_a_reserved_family_needs_a_pattern_with_its_start(pattern, allowed):
    request = READ._replace(name="DLQ.orders", reserved_start="DLQ")
    assert policy(f"allow: read, queue: {pattern}").decide(who(), request).allowed is allowed


def test_some_requests_need_only_that_no_rule_denies_them():
    request = READ._replace(unless_denied=True)
    assert policy().decide(who(), request).allowed
    assert not policy(DENY).decide(who(), request).allowed


def test_a_user_named_like_a_reserved_name_does_not_get_it():
    rules = policy("users: '*', allow: read, queue: '${user}'")
    assert not rules.decide(who("q"), READ._replace(reserved=True)).allowed


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        (["allow: read, queue: A.>"], True),
        (["allow: read, queue: 'A*'"], True),
        (["allow: read, queue: 'A.*'"], False),
        (["allow: read, queue: [A, 'A.*']"], False),
        (["allow: read, queue: {regex: '.*'}"], True),
        (["allow: read, queue: {regex: '.+'}"], False),
        (["allow: read, queue: {literal: 'A.#'}"], False),
        (["allow: read, queue: '>'", "deny: read, queue: A.secret"], False),
        (["allow: read, queue: '>'", "deny: read, queue: '*.secret'"], False),
        (["allow: read, queue: '>'", "deny: read, queue: '${user}.*'"], True),
        (["allow: read, queue: '>'", "deny: read, queue: B.secret"], True),
        (["allow: read, queue: '>'", "deny: read, queue: {regex: 'B[.]secret'}"], False),
        (["allow: read, queue: '>', priority: 2", "deny: read, queue: A.x, priority: 1"], True),
    ],
)
def test_a_wildcard_needs_one_allow_that_covers_it_and_no_deny_that_overlaps(rules, allowed):
    assert policy(*rules).decide(who(), READ._replace(name=wild("A.#"))).allowed is allowed


def test_a_wildcard_past_the_limit_is_denied():
    request = READ._replace(name=wild("A." * 300 + "#"))
    decision = policy("allow: read, queue: A.>").decide(who(), request)
    assert not decision.allowed
    assert "longer than 512" in decision.reason


@pytest.mark.parametrize("verdict", ["allow", "deny"])
def test_a_regex_that_runs_out_of_time_denies(verdict):
    fallback = "allow: read, queue: '*', priority: -1"
    rules = policy(f"{verdict}: read, queue: {SLOW}", fallback)
    decision = rules.decide(who(), READ._replace(name=SLOW_NAME))
    assert (decision.allowed, decision.reason) == (False, "the regex ran out of time")
    assert not rules.key_test(who(), READ._replace(name=SLOW_NAME))("key")
    test = policy(f"{verdict}: read, queue: q, routing_key: {SLOW}", fallback).key_test(who(), READ)
    assert (test(SLOW_NAME), test("b")) == (False, True)
    assert not policy(f"{verdict}: connect, vhost: {SLOW}").connect(who(), SLOW_NAME).allowed


@pytest.mark.parametrize(
    ("rules", "vhost", "allowed", "line"),
    [
        ([], None, True, None),
        ([], "/", False, None),
        ([ALLOW], "/", True, 2),
        ([ALLOW], "shop", False, None),
        ([f"{ALLOW}, vhost: shop"], "shop", True, 2),
        ([f"{ALLOW}, vhost: shop, from: 10.9.0.0/16"], "shop", False, None),
        ([f"{ALLOW}, vhost: shop, users: bob"], "shop", False, None),
        ([f"{DENY}, vhost: shop"], "shop", False, None),
        (["allow: connect, vhost: shop"], "shop", True, 2),
        (["deny: all, resource: '*', cluster: '*'"], None, True, None),
        (["deny: connect"], None, False, 2),
        (["deny: connect, not_from: 10.1.0.0/16"], None, True, None),
        (["deny: connect, vhost: shop"], None, True, None),
        ([f"{ALLOW}, vhost: '*'", "deny: connect, vhost: shop"], "shop", False, 3),
        ([f"{ALLOW}, priority: 9", "deny: connect, priority: 1"], "/", False, 3),
        (["allow: connect, priority: 2", "deny: connect, priority: 1"], None, True, 2),
    ],
)
def test_connect(rules, vhost, allowed, line):
    decision = policy(*rules).connect(who(), vhost)
    assert (decision.allowed, decision.rule and decision.rule.origin.line) == (allowed, line)


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        (["allow: read, topic: t", "allow: write, queue: t"], False),
        (["allow: write, topic: t"], True),
        (["allow: all, resource: {regex: 't[0-9]'}"], True),
        (["allow: write, topic: t, users: bob"], False),
        (["allow: write, topic: t, vhost: /"], False),
        (["allow: write, topic: t", "deny: write, topic: 't*'"], False),
        (["allow: write, topic: 't*'", "deny: write, topic: [t, 'ta*']"], True),
        (["allow: write, topic: {regex: 't[0-9]'}", "deny: write, topic: '*'"], False),
        (["allow: write, topic: {regex: 't[0-9]'}", "deny: all, topic: '*', priority: -1"], True),
    ],
)
def test_allows_any(rules, allowed):
    assert policy(*rules).allows_any(who(), "write", "topic") is allowed


def test_no_key_test_is_needed_where_every_key_is_allowed():
    assert policy(ALLOW, f"{ALLOW}, routing_key: a").key_test(who(), READ) is None
    assert policy(f"{ALLOW}, routing_key: '*'").key_test(who(), READ) is None
    test = policy(ALLOW, f"{DENY}, routing_key: secret.>").key_test(who(), READ)
    assert [test(key) for key in ("secret", "secret.a", "secrets")] == [False, False, True]


def test_a_rule_of_many_users_and_many_names():
    users, names = ([f"{letter}{number}" for number in range(3000)] for letter in "uq")
    rules = policy(f"users: {users}, allow: read, queue: {names}")
    assert rules.decide(who("u2999"), READ._replace(name="q17")).allowed
    assert not rules.decide(who("u3000"), READ._replace(name="q17")).allowed
