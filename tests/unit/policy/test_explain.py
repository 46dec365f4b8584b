import pytest

from mqgate.policy import EVERY_KEY, Request
from tests.unit.policy.helpers import policy, who, wild

READ = Request("read", "queue", "q")
ALLOW, DENY = "allow: read, queue: q", "deny: read, queue: q"


@pytest.mark.parametrize(
    ("rules", "why"),
    [
        ([ALLOW, DENY], "a deny with no priority is final"),
        ([ALLOW, f"{DENY}, priority: 0"], "a deny wins a tie"),
        ([ALLOW, f"{DENY}, priority: 4"], "its priority of 0 is below 4"),
    ],
)
def test_why_a_matching_rule_lost(rules, why):
    lines = policy(*rules).explain(who(), READ)
    assert lines == [f"the allow at rules.yaml:2 also matches, but {why}"]


@pytest.mark.parametrize(
    ("rule", "subject", "asked", "words"),
    [
        (ALLOW, who(), {"vhost": "shop"}, "holds in '/' only, not in 'shop'"),
        (f"{ALLOW}, vhost: a", who(), {"vhost": "b"}, "vhost a, not 'b'"),
        (f"{ALLOW}, vhost: a", who(), {}, "the request has none"),
        (f"{ALLOW}, from: 10.9.0.0/16", who(), {}, "10.9.0.0/16, and the address is 10.1.2.3"),
        (f"{ALLOW}, not_from: 10.9.0.0/16", who(address=None), {}, "no address was given"),
        (f"{DENY}, not_from: 10.9.0.0/16", who(address=None), {}, "none was given"),
        (f"{ALLOW}, brokers: kafka", who(), {}, "broker kafka, not rabbitmq"),
        (f"{ALLOW}, listeners: inner", who(), {}, "listener inner, not main"),
        (f"{ALLOW}, routing_key: a.>", who(), {"routing_key": "b"}, "routing key a.>, not 'b'"),
        (f"{ALLOW}, routing_key: a.>", who(), {"routing_key": wild("#")}, "does not cover '#'"),
        (f"{ALLOW}, routing_key: a.>", who(), {"routing_key": EVERY_KEY}, "every key is needed"),
        (f"{ALLOW}, groups: ops", who(), {}, "it is for group ops"),
        (f"{ALLOW}, users: '*'", who(anonymous=True), {}, "leaves out anonymous users"),
        (ALLOW, who(), {"action": "purge"}, "it allows read, not purge"),
        (ALLOW, who(), {"name": "Q"}, "case matters"),
        (ALLOW, who(), {"name": wild("q.#")}, "covers only part of 'q.#'"),
        ("allow: read, queue: {regex: q}", who(), {"name": wild("#")}, "a regex never covers"),
        ("deny: read, queue: {regex: q}", who(), {"name": wild("a.#")}, "overlap any wildcard"),
        ("allow: read, queue: '*'", who(), {"reserved": True}, "the broker reserves"),
        (
            "users: '*', allow: read, queue: 'inbox.${user}.*'",
            who("alice.smith"),
            {"name": "inbox.alice.smith.x"},
            "holds the separator '.'",
        ),
        (f"{ALLOW}, vhost: a", who(), {"action": "connect", "vhost": "b"}, "vhost a, not 'b'"),
    ],
)
def test_a_near_miss_is_explained(rule, subject, asked, words):
    [line] = policy(rule).explain(subject, READ._replace(**asked))
    assert "rules.yaml:2" in line
    assert words in line


def test_rules_that_are_not_close_are_left_out():
    rules = policy(
        "allow: read, queue: other", "users: bob, allow: purge, queue: q", "deny: connect"
    )
    assert rules.explain(who(), READ) == []


def test_a_long_explanation_is_cut():
    lines = policy(*(f"users: u{number}, {ALLOW}" for number in range(50))).explain(who(), READ)
    assert lines[20:] == ["and 30 more"]
