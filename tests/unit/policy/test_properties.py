"""Seeded random rules and requests, drawn from so few names that they often match."""

import itertools
import pickle
import random
import re

import pytest

from mqgate.addresses import parse_ip, parse_network
from mqgate.diagnostics import Origin
from mqgate.policy import EVERY_KEY, KINDS, Pattern, Policy, Request, Rule, Subject, Wildcard, index
from mqgate.policy.shadows import Shadows
from tests.unit.policy import naive

USERS = {"a": frozenset(), "b": frozenset({"g"}), "a.b": frozenset({"g", "h"})}
NAMES = [".".join(each) for size in (1, 2, 3) for each in itertools.product("ab", repeat=size)]
NAMES += ["", "a.", ".a", "ab", "a\n", "a.z"]
REGEXES = [".*", r"a\..*", "a|b", r"^a\.b$", r"a\.?b?", "(?!a).*", r"${user}\..*", "[ab]+", "(?i)A"]
REGEXES += [r"^a\..*$", r"(?:^b\.).*", "a?.*"]
NETWORKS = [parse_network(each) for each in ("10.0.0.0/8", "10.1.0.0/16", "::/0")]
ADDRESSES = [None, *map(parse_ip, ("10.1.0.1", "10.2.0.1", "::1"))]
VHOSTS = [None, "/", "a", "a.b"]


def some(rng, items, chance=1.0):
    return tuple(rng.sample(items, rng.randint(1, 2))) if rng.random() < chance else ()


def a_glob(rng, words=("a", "b", "+", "*", "a*", "*b", "${user}")):
    chosen = rng.choices(words, k=rng.randint(1, 2 if "${user}" in words else 3))
    return Pattern(".".join(chosen) + rng.choice(["", "", ".>"]))


def patterns(rng, chance=1.0):
    others = [Pattern(rng.choice(REGEXES), "regex"), Pattern(rng.choice(NAMES), "literal")]
    return some(rng, [a_glob(rng), a_glob(rng), Pattern(rng.choice("*>")), *others], chance)


def a_rule(rng, line):
    connect = rng.random() < 0.1
    keys = () if connect else some(rng, ["exchange", "topic", "resource", "cluster"])
    users = some(rng, ["*", "*", *USERS], 0.8)
    return Rule(
        origin=Origin("rules.yaml", line),
        allow=(allow := rng.random() < 0.65),
        actions=("connect",) if connect else some(rng, ["read", "create", "alter", "all"]),
        resources={key: (Pattern("*"),) if key == "cluster" else patterns(rng) for key in keys},
        users=users,
        groups=some(rng, ["g", "h"], 0.2 if users else 1),
        priority=rng.choice([None, None, -1, 0, 1]),
        from_=some(rng, NETWORKS, 0.1),
        not_from=some(rng, NETWORKS, 0.1),
        brokers=some(rng, ["one", "two", "*"], 0.1),
        listeners=some(rng, ["one", "two", "*"], 0.1),
        vhosts=patterns(rng, 0.25),
        routing_keys=() if connect else patterns(rng, 0.3),
        topic_permission=rng.random() < 0.2,
        declarer_only=allow and not connect and rng.random() < 0.05,
    )


def a_subject(rng):
    user = rng.choice(list(USERS))
    listener, broker = rng.choices(["one", "two"], k=2)
    return Subject(user, USERS[user], rng.choice(ADDRESSES), listener, broker, rng.random() < 0.1)


def a_name(rng):
    if rng.random() < 0.8:
        return rng.choice(NAMES)
    return Wildcard.read(rng.choice(["#", "a.#", "#.b", "b.#", "a.b.#"]), one="*", many="#")


def a_request(rng):
    kind = rng.choice(["exchange", "topic"])
    return Request(
        rng.choice(["read", "create", "describe"]),
        kind,
        a_name(rng),
        rng.choice(VHOSTS),
        rng.choice([None, EVERY_KEY, a_name(rng), a_name(rng)]),
        or_cluster="create" if rng.random() < 0.1 else None,
        reserved=rng.random() < 0.05,
        reserved_start="a." if rng.random() < 0.05 else "",
        unless_denied=rng.random() < 0.05,
        binding_key=rng.choice(NAMES) if rng.random() < 0.2 else None,
        by_declarer=rng.random() < 0.5,
    )


def random_policies(count):
    for seed in range(count):
        rng = random.Random(seed)
        yield rng, [a_rule(rng, line) for line in range(rng.randint(1, 12))]


@pytest.mark.parametrize("entries_an_item", [16, 0], ids=["filed by user", "filed under everyone"])
def test_the_index_agrees_with_a_naive_reading(entries_an_item, monkeypatch):
    monkeypatch.setattr(index, "_MAX_ENTRIES_PER_ITEM", entries_an_item)
    verdicts = []
    for rng, rules in random_policies(300):
        policy = Policy(rules)
        for _ in range(40):
            subject, request = a_subject(rng), a_request(rng)
            verdicts.append(policy.decide(subject, request).allowed)
            assert verdicts[-1] == naive.decide(rules, subject, request), (rules, subject, request)
            assert policy.connect(subject, request.vhost).allowed == naive.connect(
                rules, subject, request.vhost
            )
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9


def test_neither_order_nor_pickling_changes_the_deciding_rule():
    for rng, rules in random_policies(100):
        policy = Policy(rules)
        questions = [(a_subject(rng), a_request(rng)) for _ in range(30)]
        decisions = [policy.decide(*question) for question in questions]
        other = pickle.loads(pickle.dumps(Policy(rng.sample(rules, len(rules)))))
        assert [other.decide(*question) for question in questions] == decisions


def test_the_key_test_agrees_with_the_decision():
    mixed = 0
    for rng, rules in random_policies(300):
        policy = Policy(rules)
        for _ in range(10):
            subject, request = a_subject(rng), a_request(rng)._replace(binding_key=None)
            test = policy.key_test(subject, request) or (lambda key: True)
            wanted = [policy.decide(subject, request._replace(routing_key=key)) for key in NAMES]
            assert [test(key) for key in NAMES] == [each.allowed for each in wanted]
            mixed += len({each.allowed for each in wanted}) == 2
    assert mixed > 50


def test_explain_names_the_rules_that_match_and_no_others():
    for rng, rules in random_policies(200):
        policy = Policy(rules)
        for _ in range(10):
            subject, request = a_subject(rng), a_request(rng)._replace(or_cluster=None)
            text = "\n".join(policy.explain(subject, request))
            named = {int(line) for line in re.findall(r":(\d+) also matches", text)}
            matching = {each for each in rules if naive.rule_matches(each, subject, request)}
            losers = matching - {policy.decide(subject, request).rule}
            assert named == {rule.origin.line for rule in losers}


def test_allows_any_is_true_wherever_some_name_is_allowed():
    for rng, rules in random_policies(300):
        policy, subject = Policy(rules), a_subject(rng)
        # A regex deny can match an allow's sample name and still spare others.
        denied = [each for rule in rules if not rule.allow for each in rule.patterns]
        if all(each.form != "regex" for each in denied):
            decisions = [policy.decide(subject, Request("read", "topic", name)) for name in NAMES]
            if any(decision.allowed for decision in decisions):
                assert policy.allows_any(subject, "read", "topic")


def test_a_rule_reported_as_shadowed_never_decides():
    reported = 0
    for rng, rules in random_policies(300):
        policy, shadows = Policy(rules), Shadows(rules, USERS)
        shadowed = [rule for rule in rules if shadows.over_rule(rule)]
        reported += len(shadowed)
        for _ in range(100 if shadowed else 0):
            subject = a_subject(rng)._replace(anonymous=False)
            kind = rng.choice(["exchange", "topic"])
            action = rng.choice([each for each in KINDS[kind] if "describe" not in each])
            name, key = rng.choices(NAMES, k=2)
            request = Request(action, kind, name, rng.choice(VHOSTS), key)
            assert policy.decide(subject, request).rule not in shadowed
    assert reported > 20


def test_globs_match_as_a_backtracking_regex_would():
    rng = random.Random(0)
    names = ["".join(each) for size in range(7) for each in itertools.product("ab.", repeat=size)]
    for _ in range(300):
        glob = a_glob(rng, ("a", "b", "", "+", "*", "a*", "*b", "a*b", "*a*", "**", "a+", "a>"))
        for name in names:
            assert glob.covers(name, "") == naive.matches(glob, name), (glob, name)


def test_cover_and_overlap_agree_with_brute_force():
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1500):
        glob = a_glob(rng, ("a", "b", "", "+", "+", "*", "a*", "*b"))
        words = [*rng.choices(["a", "b", "", "*"], k=rng.randint(0, 2)), rng.choice("*##")]
        wildcard = Wildcard.read(".".join(rng.sample(words, len(words))), one="*", many="#")
        names = naive.names_of(wildcard, ("a", "b", "", naive.UNKNOWN_WORD), 4)
        matched = {naive.matches(glob, name) for name in names}
        outcome = glob.covers(wildcard, ""), glob.overlaps(wildcard, "")
        assert outcome == (False not in matched, True in matched), (glob, wildcard)
        outcomes.add(outcome)
    assert outcomes == {(True, True), (False, True), (False, False)}


def test_every_match_of_a_regex_starts_with_its_anchor():
    rng = random.Random(0)
    atoms = ["a", "b", r"\.", ".", "*", "?", "+", "{0}", "|", "(", ")", "[|(]", r"\(", "^", "(?#)"]
    names = ["".join(each) for size in range(4) for each in itertools.product("ab.(", repeat=size)]
    anchored = 0
    for _ in range(3000):
        pattern = Pattern("".join(rng.choices(atoms, k=rng.randint(1, 6))), "regex")
        try:
            pattern.check()
        except ValueError:
            continue
        anchored += bool(pattern.anchor.start)
        for name in names:
            assert name.startswith(pattern.anchor.start) or not pattern.covers(name, ""), pattern
    assert anchored > 200
