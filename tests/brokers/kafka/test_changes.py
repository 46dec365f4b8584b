"""The audit event `changed`, and a change that names another topic."""

import pytest

from tests.brokers.kafka.wire import Wire

SETTING = [{"name": "retention.ms", "value": "424242"}]
FIRST = [{"partition_index": 0}]


def creating(*names, **more):
    shape = {"num_partitions": 1, "replication_factor": 1, "configs": SETTING}
    return {"topics": [{"name": name, **shape} for name in names], **more}


def altering(*names, **more):
    resources = [{"resource_type": 2, "resource_name": it, "configs": SETTING} for it in names]
    return {"resources": resources, **more}


def naming(*names, **fields):
    return [{"name": name, **fields} for name in names]


# Each request's version, its fields for some names, and the change that is logged.
REQUESTS = {
    "CreateTopics": (5, creating, "create"),
    "Metadata": (9, lambda *names: {"topics": naming(*names)}, "create"),
    "DeleteTopics": (5, lambda *names: {"topic_names": list(names)}, "delete"),
    "DeleteRecords": (2, lambda *names: {"topics": naming(*names, partitions=FIRST)}, "purge"),
    "CreatePartitions": (3, lambda *names: {"topics": naming(*names, count=2)}, "alter"),
    "AlterConfigs": (2, altering, "alter"),
    "IncrementalAlterConfigs": (1, altering, "alter"),
    "DeleteGroups": (2, lambda *names: {"groups_names": list(names)}, "delete"),
}


@pytest.mark.parametrize("api", REQUESTS)
def test_only_the_allowed_part_of_a_request_is_a_change(shared_gate, api):
    version, fields, change = REQUESTS[api]
    allowed, denied = f"ok-changed-{api}", f"no-changed-{api}"
    with Wire(shared_gate.port, "alice") as wire:
        wire.ask(api, version, **fields(denied, allowed))
    event = shared_gate.wait_for("changed", resource=allowed)
    who = {"user": "alice", "account": "mqgate", "client_id": "test", "change": change}
    assert who.items() <= event.items()
    assert event.get("settings") == (["retention.ms"] if fields in (creating, altering) else None)
    assert "424242" not in str(event)
    assert not shared_gate.events("changed", resource=denied)


def test_a_trial_is_no_change_but_deleting_offsets_and_an_election_are(shared_gate):
    with Wire(shared_gate.port, "admin") as wire:
        wire.ask("CreateTopics", 5, **creating("tried", validate_only=True))
        wire.ask("AlterConfigs", 2, **altering("tried", validate_only=True))
        wire.ask("OffsetDelete", 0, group_id="emptied", topics=naming("tried", partitions=FIRST))
        wire.ask("ElectLeaders", 2, topic_partitions=[{"topic": "elected", "partitions": [0]}])
    shared_gate.wait_for("changed", resource="elected", change="alter")
    assert shared_gate.events("changed", resource="emptied", change="purge")
    assert not shared_gate.events("changed", resource="tried")
