import pytest

from mqgate.policy.lint import ListenerBroker, review
from mqgate.spec import broker_specs
from tests.unit.policy.helpers import policy

USERS = {"alice": frozenset({"orders"}), "bob-2": frozenset({"ops"})}
LISTENERS = {
    "rabbit": ListenerBroker("rabbitmq", broker_specs()["rabbitmq"]),
    "stream": ListenerBroker("kafka", broker_specs()["kafka"]),
    "own": ListenerBroker("billing-mq", broker_specs()["rabbitmq"]),
}
ALLOW, DENY = "allow: read, queue: q", "deny: read, queue: q"


def warnings(*rules, has_external_users=False):
    found = review(
        policy(*rules).rules,
        users=USERS,
        listeners=LISTENERS,
        has_external_users=has_external_users,
    )
    return [str(fault) for fault in found]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ([f"{ALLOW}, users: alcie"], "unknown user 'alcie'; did you mean 'alice'?"),
        ([f"{DENY}, users: 'bob-*'"], "users are names, not patterns"),
        ([f"{ALLOW}, groups: Orders"], "unknown group 'Orders'; did you mean 'orders'?"),
        ([f"{ALLOW}, listeners: rabit"], "unknown listener 'rabit'; did you mean 'rabbit'?"),
        ([f"{ALLOW}, brokers: kafak"], "unknown broker 'kafak'; did you mean 'kafka'?"),
        ([f"{ALLOW}, brokers: rabbitmq, listeners: stream"], "none of its listeners"),
        ([f"{DENY}, brokers: kafka"], "no request to kafka is about a resource of kind queue"),
        (["deny: read, topic: t, listeners: stream, vhost: /"], "no request to kafka has a vhost"),
        (["allow: read, topic: t, brokers: billing-mq"], "no request to billing-mq is about"),
        ([f"{DENY}, routing_key: k"], "only a request on an exchange has a routing key"),
        ([f"{ALLOW}, from: 10.1.0.0/16, not_from: 10.0.0.0/8"], "takes in all of 'from'"),
        ([ALLOW, DENY], "never decides: the final deny at rules.yaml:3"),
        ([ALLOW, "groups: orders, deny: all, resource: '*', priority: 0"], "the deny at"),
        (["allow: read, queue: 'a.b.*'", "users: '*', deny: read, queue: a.>"], "never decides"),
        ([f"{DENY}, priority: 1, vhost: /", f"{ALLOW}, priority: 2"], "the allow at rules.yaml:3"),
        (["allow: connect, priority: 5", "users: '*', deny: connect"], "never decides"),
        (["groups: ops, allow: read, queue: '${user}-*'"], "separator '-', such as 'bob-2'"),
    ],
)
def test_a_warning(rules, words):
    [warning] = warnings(*rules)
    assert warning.startswith("rules.yaml:2: ")
    assert words in warning


@pytest.mark.parametrize(
    "rules",
    [
        [f"{ALLOW}, users: '*', brokers: '*', listeners: '*'"],
        ["allow: read, topic: t, queue: q, brokers: billing-mq, vhost: a"],
        ["allow: read, queue: [q, r]", DENY],
        ["allow: [read, write], queue: q", DENY],
        ["allow: read, queue: 'q*'", DENY],
        [f"{ALLOW}, groups: orders", DENY],
        [ALLOW, f"{DENY}, from: 10.0.0.0/8"],
        [ALLOW, f"{DENY}, vhost: shop"],
        [ALLOW, f"{DENY}, priority: -1, vhost: '*'"],
        ["groups: orders, allow: read, queue: '${user}-*'"],
        ["allow: all, resource: '*', brokers: kafka"],
    ],
)
def test_no_warning(rules):
    assert warnings(*rules) == []


def test_with_external_users_only_users_and_groups_may_be_unknown():
    rule = f"{ALLOW}, users: carol, groups: auditors, listeners: gone"
    assert warnings(rule, has_external_users=True) == ["rules.yaml:2: unknown listener 'gone'"]
