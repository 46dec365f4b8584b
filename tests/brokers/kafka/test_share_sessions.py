"""Share sessions, with the filter driven by plain bytes."""

import math
import uuid

import pytest

from mqgate.brokers.kafka.protocol.checks import member_ids
from mqgate.brokers.kafka.protocol.checks.share_records import MAX_WAIT_MS
from mqgate.brokers.kafka.protocol.share_session import MAX_PARTITIONS
from mqgate.errors import ProtocolError
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    decoded,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.share_requests import (
    SESSION_NOT_FOUND,
    WRONG_EPOCH,
    entries,
    in_session,
    joining,
    share_fetching,
)
from tests.brokers.kafka.wire import frame

OK, ALSO_OK, NO, UNKNOWN = (uuid.UUID(int=number) for number in range(1, 5))
NAMES = {OK: "ok", ALSO_OK: "ok-too", NO: "no"}
WITHOUT_OK = [*RULES, {"users": "alice", "deny": "read", "topic": "ok"}]
WITHOUT_GROUP = [*RULES, {"users": "alice", "deny": "read", "consumer_group": "ok"}]


class Consumer(FilteredConnection):
    """Its broker knows `NAMES`. `seen` has all else that the broker was sent."""

    def __init__(self, lifetime=math.inf, **listener):
        self.harness = kafka_harness(listener=listener)
        super().__init__(self.harness, lifetime=lifetime)
        self.seen = []

    def serve(self, sent, **fields):
        back = self.answered()
        while sent:
            if header_of(sent).api == "Metadata":
                known = [{"topic_id": key, "name": name} for key, name in NAMES.items()]
                back += self.broker(answer_to(sent, topics=known))
            elif header_of(sent).api == "DescribeConfigs":
                back += self.broker(answer_to(sent, results=[{}]))
            else:
                self.seen.append(decoded(sent))
                back += self.broker(answer_to(sent, **fields))
            sent = self.forwarded()
        return back

    def ask(self, api, request, **fields):
        request = frame(api, 1 if api == "ShareGroupHeartbeat" else 2, **request)
        return header_of(request).read_response(self.serve(self.client(request), **fields))

    def fetch(self, epoch, *ids, group="ok", answer=None, **more):
        request = share_fetching(group, epoch, entries(ids), **more)
        return self.ask("ShareFetch", request, **(answer or {}))

    def reload(self, rules):
        """Returns what the broker is sent."""
        self.harness.change_rules(rules, self.filter)
        return self.forwarded()

    def summary(self):
        """The epoch and topics of each request since the last call."""
        seen, self.seen = self.seen, []
        return [(each.share_session_epoch, {t.topic_id for t in each.topics}) for each in seen]


def errors(response, field="error_code"):
    return {topic.topic_id: getattr(topic.partitions[0], field) for topic in response.responses}


@pytest.fixture
def consumer():
    opened = Consumer()
    opened.fetch(0, OK, ALSO_OK)
    opened.seen.clear()
    return opened


def test_denied_and_unknown_topics_never_reach_the_broker_and_are_refused_each_time():
    consumer = Consumer()
    assert errors(consumer.fetch(0, OK, NO, UNKNOWN, None)) == {NO: 29, UNKNOWN: 100, None: 100}
    assert errors(consumer.fetch(1, forgotten=[UNKNOWN, None])) == {NO: 29}
    acknowledged = consumer.ask("ShareAcknowledge", in_session("ok", 2, entries([OK, NO], 0)))
    assert errors(acknowledged) == {NO: 29}
    answer = consumer.ask("ShareFetch", share_fetching("ok", 3, entries([NO], 0), forgotten=[NO]))
    assert (errors(answer), errors(answer, "acknowledge_error_code")) == ({NO: 0}, {NO: 29})
    assert not any(getattr(each, "forgotten_topics_data", []) for each in consumer.seen)
    assert consumer.summary() == [(0, {OK}), (1, set()), (2, {OK}), (3, set())]
    assert consumer.filter.consuming() == ["ok"]


def test_a_forged_group_member_or_epoch_reaches_nothing(consumer):
    assert consumer.fetch(1, group="no").error_code == 30
    assert consumer.fetch(1, group="ok-other").error_code == SESSION_NOT_FOUND
    assert consumer.fetch(1, member="other").error_code == SESSION_NOT_FOUND
    for epoch in (2, -2):
        assert consumer.fetch(epoch, forgotten=[OK]).error_code == WRONG_EPOCH
    assert consumer.seen == []
    assert consumer.fetch(1).error_code == 0
    assert consumer.filter.consuming() == ["ok", "ok-too"]


def test_a_session_cannot_be_named_from_another_connection():
    first, second = Consumer(), Consumer()
    for each in (first, second):
        each.fetch(0, OK, member="A" * 22)
    ids = {each.seen[0].member_id for each in (first, second)}
    assert [(each[:6], len(each)) for each in ids] == [("A" * 6, 22)] * 2


def test_a_session_that_the_broker_refused_must_be_opened_again(consumer):
    assert consumer.fetch(1, forgotten=[OK], answer={"error_code": 42}).error_code == 42
    assert consumer.fetch(2).error_code == SESSION_NOT_FOUND
    assert consumer.fetch(0, OK).error_code == 0
    assert consumer.summary() == [(1, set()), (0, {OK})]


def test_a_connection_leaves_the_broker_only_one_session(consumer):
    consumer.fetch(0, OK, group="ok-next")
    assert [each.group_id for each in consumer.seen] == ["ok", "ok-next"]
    assert consumer.summary() == [(-1, set()), (0, {OK})]


def test_a_session_is_bounded_and_gives_its_memory_back(consumer):
    def partitions(start, count):
        indexes = [{"partition_index": each} for each in range(start, start + count)]
        return [{"topic_id": OK, "partitions": indexes}]

    assert consumer.filter.held_bytes > 0
    consumer.ask("ShareAcknowledge", in_session("ok", -1))
    assert consumer.filter.held_bytes == 0
    consumer.ask("ShareFetch", share_fetching("ok", 0, partitions(0, MAX_PARTITIONS)))
    with pytest.raises(ProtocolError, match="a share session has over"):
        consumer.ask("ShareFetch", share_fetching("ok", 1, partitions(MAX_PARTITIONS, 1)))
    assert len(consumer.seen) == 2


def test_a_fetch_waits_briefly_so_that_a_revocation_can(consumer):
    consumer.fetch(1, max_wait_ms=60_000)
    consumer.fetch(2, max_wait_ms=20)
    assert [each.max_wait_ms for each in consumer.seen] == [MAX_WAIT_MS, 20]


def test_a_revoked_topic_is_released_and_the_client_keeps_its_epochs(consumer):
    consumer.fetch(1)
    assert consumer.serve(consumer.reload(WITHOUT_OK)) == b""
    assert {getattr(each, "max_records", 0) for each in consumer.seen[1:]} == {0}
    assert consumer.summary()[1:] == [(0, {OK}), (-1, set()), (0, {ALSO_OK})]
    assert errors(consumer.fetch(2)) == {OK: 29}
    assert consumer.reload(RULES) == b""
    assert errors(consumer.fetch(3)) == {}
    assert consumer.summary() == [(1, set()), (2, {OK})]


def test_a_revoked_group_loses_its_session(consumer):
    consumer.serve(consumer.reload(WITHOUT_GROUP))
    assert consumer.fetch(1).error_code == 30
    assert consumer.summary() == [(0, {OK, ALSO_OK}), (-1, set())]
    assert (consumer.filter.consuming(), consumer.filter.held_bytes) == ([], 0)


@pytest.mark.parametrize("rules", [WITHOUT_OK, WITHOUT_GROUP], ids=["topic", "group"])
@pytest.mark.parametrize("arrived", [0, 50_000])
def test_a_revocation_during_a_fetch_ends_the_connection(consumer, rules, arrived):
    sent = consumer.client(frame("ShareFetch", 2, **share_fetching("ok", 1)))
    topics = [{"topic_id": OK, "partitions": [{"records": bytes(100_000)}]}]
    response = answer_to(sent, responses=topics)
    assert len(consumer.broker(response[:arrived])) == arrived  # so it is streamed
    consumer.reload(rules)
    assert consumer.filter.closing
    assert consumer.answered() == b""


def test_a_client_that_does_not_read_cannot_put_a_release_off(consumer):
    assert consumer.reload(WITHOUT_OK)
    consumer.filter.broker_held = True
    consumer.harness.time += 0.5
    consumer.filter.wake()
    assert consumer.filter.closing


def test_a_release_that_the_broker_refuses_ends_the_connection(consumer):
    consumer.serve(consumer.reload(WITHOUT_OK), error_code=30)
    assert consumer.filter.closing


@pytest.mark.parametrize("api", ["ShareFetch", "ShareAcknowledge"])
def test_a_new_leader_is_given_by_its_address_at_mqgate(consumer, api):
    leader = {"node_id": 1, "host": "inside.example", "port": 9092}
    answer = consumer.ask(api, in_session("ok", 1), node_endpoints=[leader])
    assert [(each.host, each.port) for each in answer.node_endpoints] == [
        tuple(consumer.filter.session.local)
    ]


def test_record_mode_logs_what_a_share_consumer_needs():
    consumer = Consumer(mode="record")
    consumer.fetch(0, OK)
    lines = [each for each in consumer.harness.events("allowed") if each["action"] == "read"]
    assert {(each["kind"], each["resource"]) for each in lines} == {
        ("consumer_group", "ok"),
        ("topic", "ok"),
    }


def test_observe_mode_forwards_what_is_denied_but_no_unknown_id():
    consumer = Consumer(mode="observe")
    assert errors(consumer.fetch(0, NO, UNKNOWN, group="no")) == {UNKNOWN: 100}
    assert consumer.summary() == [(0, {NO})]
    assert [each["enforced"] for each in consumer.harness.events("denied")] == [False, False]
    assert consumer.reload([]) == b""


def test_a_share_consumer_is_told_of_a_pause_for_its_quota(consumer):
    consumer.filter.throttle(2)
    assert consumer.fetch(1).throttle_time_ms == 2000


def test_a_release_renews_a_login_that_has_expired():
    account = {"address": "127.0.0.1:7001", "username": "mqgate", "password": "mqgate-pw"}
    consumer = Consumer(lifetime=5, upstream=account)
    consumer.fetch(0, OK)
    consumer.harness.time += 10
    assert header_of(consumer.reload(WITHOUT_OK)).api == "SaslHandshake"


def test_a_heartbeat_that_names_a_hidden_topic_is_not_forwarded():
    consumer = Consumer()
    assert consumer.ask("ShareGroupHeartbeat", joining("ok", "ok", "no")).error_code == 29
    assert consumer.ask("ShareGroupHeartbeat", joining("no", "ok")).error_code == 30
    assert consumer.seen == []


@pytest.mark.parametrize(
    "member", ["m", "A" * 22, str(uuid.UUID(int=1)), "😀" * 18, "a~" + "b" * 13]
)
def test_a_member_id_at_the_broker_is_valid_and_belongs_to_one_user(member):
    ours = member_ids.at_broker("alice", member)
    assert member_ids.is_valid(ours)
    assert ours not in {member_ids.at_broker("bob", each) for each in (member, ours)}
    assert member_ids.as_given(ours) == (member if len(member.encode()) <= 22 else ours)
