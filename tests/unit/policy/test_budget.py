"""One connection's slow matches are bounded in all, and what they leave undecided is denied."""

import itertools
from types import SimpleNamespace

import pytest

from mqgate.policy import Request, Wildcard, budget
from tests.support.sessions import FilterHarness

SLOW = {"regex": "(a|aa)+"}
RULES = [
    {"users": "alice", "allow": "write", "queue": "*"},
    {"users": "alice", "deny": "write", "queue": SLOW},
    {"users": "alice", "allow": "read", "queue": "plain"},
    {"users": "alice", "allow": "write", "exchange": "keyed", "routing_key": SLOW},
    {"users": "alice", "allow": "read", "exchange": "keyed", "routing_key": "a.*.z"},
]
HOSTILE = [f"{'a' * 80}b{number}" for number in range(100)]


def write(name):
    return Request("write", "queue", name, "/")


def each_match_takes(monkeypatch, seconds):
    wall, cpu = itertools.count(0, seconds), itertools.count(0, seconds)
    clocks = SimpleNamespace(perf_counter=wall.__next__, thread_time=cpu.__next__)
    monkeypatch.setattr(budget, "time", clocks)


def test_many_hostile_names_cost_only_their_own_connection_and_only_for_a_while():
    harness = FilterHarness("amqp", RULES)
    hostile, other = harness.session(), harness.session()
    assert not any(hostile.allows(write(name)) for name in HOSTILE)
    assert (
        sum(each.get("reason") == budget.BUDGET_EXHAUSTED for each in harness.events("denied")) > 50
    )
    assert not hostile.allows(write("fine"))  # the deny might have matched
    assert hostile.allows(Request("read", "queue", "plain", "/"))
    assert other.allows(write("fine"))
    harness.time += 2
    assert hostile.allows(write("fine"))


def test_the_quick_test_of_routing_keys_draws_on_the_same_budget():
    session = FilterHarness("amqp", RULES).session()
    test = session.key_test(Request("write", "exchange", "keyed", "/"))
    assert test("aaa")
    assert not any(map(test, HOSTILE))
    assert not test("aaa")


@pytest.mark.parametrize(("seconds", "allowed"), [(40e-6, 2000), (0.0101, 4)])
def test_only_slow_matches_count_though_they_end_in_time(monkeypatch, seconds, allowed):
    session = FilterHarness("amqp", RULES).session()
    each_match_takes(monkeypatch, seconds)
    assert sum(session.would_allow(write(f"q{number}")) for number in range(2000)) == allowed


def test_slow_comparisons_of_wildcards_count_too(monkeypatch):
    session = FilterHarness("amqp", RULES).session()
    each_match_takes(monkeypatch, 0.011)
    keys = (Wildcard.read(f"a.{number}.#.z", one="*", many="#") for number in range(100))
    binds = (Request("read", "exchange", "keyed", "/", key) for key in keys)
    assert sum(map(session.would_allow, binds)) == 4
