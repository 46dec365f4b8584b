"""A streams heartbeat is judged by its group's topology, which may change or be another's."""

import pytest

from tests.brokers.kafka.group_requests import Member, joining_streams, topology
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.test_streams_groups import API, WAIT, exists
from tests.brokers.kafka.wire import Wire, frame

MORE_RULES = [
    *RULES,
    {"users": "alice", "allow": "read", "topic": "read"},
    {"users": "alice", "allow": "write", "topic": "written"},
]


class Scripted(FilteredConnection):
    """Its broker has one group, with the topology `stored`, and all topics but the `missing`."""

    def __init__(self, stored):
        self.harness = kafka_harness(MORE_RULES)
        super().__init__(self.harness)
        self.stored, self.missing, self.status = stored, [], []

    def beat(self, **fields):
        """The requests that the broker got, and the error."""
        request = frame(API, 1, **{"group_id": "ok", "member_id": "m", "member_epoch": 1, **fields})
        group = {"topology": self.stored, "members": [{"member_id": "m"}]}
        answers = {
            "StreamsGroupDescribe": {"groups": [group]},
            "Metadata": {"topics": [{"name": name, "error_code": 3} for name in self.missing]},
            API: {"member_epoch": 1, "status": self.status},
        }
        apis, sent, back = [], self.client(request), self.answered()
        while sent:
            apis.append(header_of(sent).api)
            back = self.broker(answer_to(sent, **answers[apis[-1]]))
            sent = self.forwarded()
        return apis, header_of(request).read_response(back).error_code


@pytest.mark.parametrize(
    ("stored", "code"),
    [
        (topology("ok", changelog="written"), 0),
        (topology("ok", changelog="read"), 29),  # it could be brought back with other settings
        (topology("read", changelog="read"), 0),
        (topology("hidden"), 29),  # the broker's answer would name it
    ],
)
@pytest.mark.parametrize("fields", [{}, joining_streams("ok", topology("ok"), member_epoch=0)])
def test_a_member_needs_its_rights_on_the_groups_topics(stored, code, fields):
    apis, answered = Scripted(stored).beat(**fields)
    assert (API in apis, answered) == (not code, code)


def test_a_group_that_is_made_again_is_judged_by_its_new_topology():
    script = Scripted(topology("ok"))
    script.beat()
    assert script.beat() == ([API], 0)
    script.stored, script.missing = topology("ok", changelog="written"), ["written"]
    script.harness.time += 5
    assert script.beat() == (["StreamsGroupDescribe", "Metadata"], WAIT)


def test_a_topic_that_is_deleted_just_after_the_check_is_logged_when_it_comes_back():
    script = Scripted(topology("ok", changelog="written", repartition="ok-stays"))
    script.status = [{"code": 3, "detail": "Internal topics are missing: written"}]
    script.beat()
    assert [each["resource"] for each in script.harness.events("changed")] == ["written"]


def test_the_broker_does_not_create_a_source_that_is_also_a_changelog(shared_gate, direct):
    name = "ok-table"
    with Wire(shared_gate.port, "reader") as wire:
        member = Member(API, wire, joining_streams(name, topology(name, changelog=name)))
        assert member.joined.error_code == member.beat().error_code == 0
    assert not exists(direct, name)
