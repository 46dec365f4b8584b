"""With `--config`, learned rules allow nothing that the rules which they replace did not."""

import itertools
import json
import random
import uuid

import pytest
import yaml

from mqgate.addresses import parse_ip
from mqgate.config import load
from mqgate.policy import Request
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.system.adoption.commands import KAFKA, run
from tests.system.adoption.learner import OTHER_UUID, UUID, Learner, seen
from tests.system.logins.web import website


@pytest.fixture
def files(tmp_path):
    return Learner(tmp_path)


def recorded(*words, **fields):
    return seen(*words, **{"event": "allowed", "enforced": None, "rule": "rules.yaml:1", **fields})


def relearn(files, rules, *lines, replays=True):
    files.rules.write_text(json.dumps({"rules": rules}))
    return files.learn(*lines, options=["--config", files.config], replays=replays)


def test_denies_and_address_limits_are_kept(files):
    rules = [
        {"users": "*", "brokers": "kafka", "allow": "all", "topic": "*", "from": "10.0.0.0/8"},
        {"users": "ann", "deny": "read", "topic": OTHER_UUID},
        {"users": "ann", "deny": "connect", "from": "10.9.0.0/16"},
    ]
    learned = relearn(files, rules, recorded("read", "topic", UUID, "kafka"))
    assert learned[1:] == rules[1:]
    files.replay(seen("read", "topic", str(uuid.UUID(int=1)), "kafka", peer="10.1.1.1"), code=0)
    others = [
        seen("read", "topic", OTHER_UUID, "kafka"),
        seen("read", "topic", UUID, "kafka", peer="192.0.2.1"),
        seen("read", "topic", UUID, "kafka", peer="10.9.0.1"),
        seen("read", "topic", "other", "kafka"),
    ]
    assert "of which 4 would be denied" in files.replay(*others, code=1)


@pytest.mark.parametrize(
    ("allowed", "learned"),
    [
        (f"q.{UUID}", f"q.{UUID}"),
        ("q.3f*", "q.3f*"),
        ("q.*", {"regex": r"q\.[0-9a-f-]{36}"}),
        ("+.+", {"regex": r"q\.[0-9a-f-]{36}"}),
    ],
)
def test_no_name_is_widened_past_the_rule_that_allowed_it(files, allowed, learned):
    rule = {"users": "ann", "brokers": "rabbitmq", "allow": "all", "queue": allowed}
    assert relearn(files, [rule], recorded("read", "queue", f"q.{UUID}"))[0]["queue"] == learned


def test_a_rules_routing_keys_are_kept_with_the_way_that_they_are_matched(files):
    keys = {"routing_key": {"regex": r"a\.[^.]+"}, "topic_permission": True}
    rule = {"users": "ann", "brokers": "rabbitmq", "allow": "read", "exchange": "*", **keys}
    binding = {"routing_key": "a.#", "binding_key": "a.#", "wildcard": "routing_key"}
    learned = relearn(files, [rule], recorded("read", "exchange", "e", **binding))
    assert learned == [{**rule, "vhost": "/", "exchange": "e"}]


def test_a_right_that_was_taken_away_since_is_not_learned_again(files):
    files.log.write_text(recorded("read", "queue", "q"))
    result = run("learn", files.log, "--config", files.config)
    assert yaml.safe_load(result.stdout)["rules"] == []
    assert "left out 1 lines" in result.stderr


def test_limits_are_never_lost_for_want_of_the_settings(files):
    files.log.write_text(recorded("read", "queue", "q", limited=True))
    refused = run("learn", files.log, code=2)
    assert "give --config" in refused.stderr
    assert not refused.stdout


def test_an_exception_to_a_deny_is_learned_though_the_request_needs_no_allow(files):
    allow = {"users": "ann", "brokers": "kafka", "allow": "alter", "topic": "*", "priority": 2}
    deny = {"users": "*", "deny": "all", "topic": "closed", "priority": 1}
    lines = [recorded("alter", "topic", it, "kafka", unless_denied=True) for it in ("closed", "t")]
    assert relearn(files, [allow, deny], *lines) == [{**allow, "topic": "closed"}, deny]


def test_what_a_right_on_the_cluster_allowed_is_learned_as_that(files):
    rule = {"users": "ann", "brokers": "kafka", "allow": "create", "cluster": "*"}
    assert relearn(files, [rule], recorded("create", "topic", "t", "kafka")) == [rule]


def test_a_vhost_stays_open_from_an_address_that_only_connected(files):
    rule = {"users": "ann", "brokers": "rabbitmq", "allow": "read"}
    rules = [{**rule, "queue": "near", "from": "10.0.0.0/8"}, {**rule, "queue": "far"}]
    lines = recorded("read", "queue", "near"), recorded("connect", peer="192.0.2.1")
    assert [each["allow"] for each in relearn(files, rules[::-1], *lines)] == ["connect", "read"]


def test_a_kept_deny_is_not_taken_for_a_mistake_beside_the_learned_allows(files):
    files.users.write_text("users: {ann: {groups: admins}}")
    reading = {"brokers": "rabbitmq", "allow": "read", "queue": "*", "vhost": "*"}
    rules = [
        {"groups": ["admin", "admins"], **reading},
        {"groups": "admin", "deny": "write", "queue": "*"},
        {"users": "ann", "deny": "read", "queue": "*", "vhost": "Shop"},
    ]
    _, first, second = relearn(files, rules, recorded("read", "queue", "q", vhost="shop"))
    assert (first["groups"], second["vhost"]) == ({"literal": "admin"}, {"literal": "Shop"})


def test_an_anonymous_client_gains_nothing_from_a_login_of_the_same_name(files):
    files.users.write_text("users: {ann: {password: ann-pw}}")
    files.name_files(listeners=[KAFKA.replace("{name", "{anonymous: ann, name")])
    rule = {"users": "*", "allow": "read", "topic": "*"}
    relearn(files, [rule], recorded("read", "topic", "t", "kafka"))
    files.replay(seen("read", "topic", "t", "kafka", anonymous=True), code=1)


def test_a_token_gains_nothing_from_another_of_the_same_user(files):
    rule = {"groups": "admin", "brokers": "kafka", "allow": "read", "topic": "*"}
    relearn(files, [rule], recorded("read", "topic", "t", "kafka", user="t", groups=["admin"]))
    files.replay(seen("read", "topic", "t", "kafka", user="t", groups=["guest"]), code=1)


def test_a_kept_allow_keeps_the_separator_that_another_gave_it(files):
    rule = {"groups": "staff", "brokers": "kafka", "allow": "read"}
    rules = [{**rule, "topic": "${user}"}, {**rule, "topic": "${user}.*"}]
    relearn(files, rules, recorded("read", "topic", "t", "kafka", user="t", groups=["staff"]))
    files.replay(seen("read", "topic", "t.x", "kafka", user="t.x", groups=["staff"]), code=1)


def test_a_remote_rule_is_neither_copied_nor_contradicted_by_a_test(files):
    rule = {"users": "ann", "brokers": "kafka", "allow": "read"}
    with website() as web:
        url = web.serve("/rules", {"rules": [{**rule, "topic": "n*"}]})
        files.name_files(rules=json.dumps(["rules.yaml", {"url": url}]), listeners=[KAFKA])
        lines = [recorded("read", "topic", name, "kafka") for name in ("local", "news")]
        assert relearn(files, [{**rule, "topic": "l*"}], *lines) == [{**rule, "topic": "local"}]


def test_a_deny_that_holds_as_it_was_meant_goes_on_holding(files):
    reading = {"users": "*", "allow": "read", "queue": "*"}
    rules = [
        {**reading, "vhost": ["shop", "s*"]},
        {"users": "bo", "deny": "read", "queue": "q", "vhost": "Shop"},
    ]
    with website() as web:
        users = json.dumps(["users.yaml", {"url": web.serve("/users", {"users": {}})}])
        files.name_files(users=users)
        learned = relearn(files, rules, recorded("read", "queue", "q", vhost="store"))
    assert learned[1:] == [rules[1], {**rules[1], "vhost": "shop"}]


NAMES = ["a.x", "a.y", "b.x", f"a.{UUID}", f"a.{OTHER_UUID}", f"b.{UUID}"]
PATTERNS = [*NAMES, "*", "a.*", "a.>", "+.x", "a.3*", "${user}.*", {"regex": r"[ab]\.[^y]+"}]
PEERS = ["10.0.0.1", "10.1.0.1", "192.0.2.1"]
ACTIONS = ["read", "write", "describe", "delete"]


def random_rule(dice):
    rule = {"users": dice.choice(["a", "b", "*"]), "brokers": "kafka"}
    effect = dice.choice(["allow", "allow", "deny"])
    if dice.random() < 0.1:
        rule[effect] = "connect"
    elif dice.random() < 0.1:
        rule |= {effect: "delete", "cluster": "*"}
    else:
        rule |= {effect: dice.choice([*ACTIONS, "all"]), "topic": dice.choice(PATTERNS)}
    if dice.random() < 0.4:
        rule[dice.choice(["from", "not_from"])] = dice.choice(["10.0.0.0/8", "10.1.0.0/16"])
    if dice.random() < 0.5:
        rule["priority"] = dice.randint(-1, 2)
    return rule


@pytest.mark.parametrize("seed", range(25))
def test_learned_rules_allow_all_that_was_recorded_and_nothing_new(files, seed):
    def allowed():
        snapshot = load(files.config)
        return {
            (user, peer, action, name)
            for user, peer, action, name in itertools.product("ab", PEERS, ACTIONS, NAMES)
            if evaluate(
                snapshot, AccessQuery(user, Request(action, "topic", name), parse_ip(peer), "kafka")
            ).decision.allowed
        }

    dice, before = random.Random(seed), set()
    files.users.write_text("users: {a: {}, b: {}}")
    while len(before) < 10:
        rules = [random_rule(dice) for _ in range(12)]
        files.rules.write_text(json.dumps({"rules": rules}))
        before = allowed()
    lines = [
        recorded(action, "topic", name, "kafka", user=user, peer=peer)
        for user, peer, action, name in dice.sample(sorted(before), 10)
    ]
    relearn(files, rules, *lines)
    assert allowed() <= before
