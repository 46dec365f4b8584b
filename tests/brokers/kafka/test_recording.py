"""What record mode logs for `learn`, and what `explain` is told that an operation needs."""

import pytest

from mqgate.policy import Request
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.brokers.kafka.harness import RULES, FilteredConnection, kafka_harness
from tests.brokers.kafka.wire import frame

GROUPS = {"groups": [{"group_id": "ok-g"}, {"group_id": "no-g"}]}
IDS = {"transaction_states": [{"transactional_id": name} for name in ("ok-x", "no-x")]}
TOPICS = {"topics": [{"name": "ok"}, {"name": "no"}]}
CLUSTER = [{"users": "alice", "allow": "all", "cluster": "*"}]


def recorded(rules, request, answer):
    harness = kafka_harness(rules, listener={"mode": "record"})
    FilteredConnection(harness).exchange(request, **answer)
    assert not harness.events("denied")
    lines = [each for each in harness.events("allowed") if each["action"] != "connect"]
    marks = ("listed", "unless_denied", "any_name")
    return {
        (it["action"], it["kind"], it.get("resource"), *(mark for mark in marks if mark in it))
        for it in lines
    }


@pytest.mark.parametrize(
    ("asked", "answer", "line"),
    [
        (frame("Metadata", 9, topics=None), TOPICS, ("describe", "topic", "ok", "listed")),
        (frame("ListGroups", 4), GROUPS, ("describe", "consumer_group", "ok-g", "listed")),
        (frame("ListTransactions", 0), IDS, ("describe", "transaction", "ok-x", "listed")),
        (
            frame("InitProducerId", 4, transactional_id=None),
            {},
            ("write", "topic", None, "any_name"),
        ),
    ],
    ids=["topics", "groups", "transactions", "producer id"],
)
def test_what_a_client_is_shown_or_needs_to_start_is_recorded(asked, answer, line):
    assert recorded(RULES, asked, answer) == {line}


def test_a_right_on_the_cluster_is_not_recorded_as_one_on_a_name():
    listing, deleting = frame("ListGroups", 4), frame("DeleteTopics", 5, topic_names=["t"])
    assert recorded(CLUSTER, listing, GROUPS) == {("describe", "cluster", "", "listed")}
    assert recorded(CLUSTER, deleting, {}) == {("delete", "cluster", "")}
    moving = frame("AlterPartitionReassignments", 0, topics=[{"name": "t"}])
    assert recorded(CLUSTER, moving, {}) == {
        ("alter", "cluster", ""),
        ("alter", "topic", "t", "unless_denied"),
    }


@pytest.mark.parametrize(
    ("rule", "typed", "sent"),
    [
        (
            {"deny": "describe", "topic": "ok"},
            Request("delete", "topic", "ok"),
            frame("DeleteTopics", 5, topic_names=["ok"]),
        ),
        (
            {"allow": "read", "consumer_group": "g", "vhost": "v"},
            Request("read", "consumer_group", "g", "v"),
            frame("Heartbeat", 4, group_id="g"),
        ),
        (
            {"allow": "all", "cluster": "*"},
            Request("cluster-action", "cluster"),
            frame("FindCoordinator", 3, key="x", key_type=2),
        ),
    ],
    ids=["delete", "vhost", "cluster-action"],
)
def test_explain_denies_what_the_filter_denies(rule, typed, sent):
    harness = kafka_harness([*RULES, {"users": "alice", **rule}])
    assert FilteredConnection(harness).exchange(sent)[0] is None
    assert not evaluate(harness.context.snapshot, AccessQuery("alice", typed)).decision.allowed
