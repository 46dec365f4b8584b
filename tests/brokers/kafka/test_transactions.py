"""A transaction commits only if the rules still allow all that it holds."""

import contextlib

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from mqgate.brokers.kafka import open_transactions, permissions
from mqgate.policy.narrowed import NarrowedPolicy, SubjectChanges
from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    header_of,
    kafka_harness,
    offering,
)
from tests.brokers.kafka.librdkafka import consumer, producer, settings, take
from tests.brokers.kafka.parity_cases import each
from tests.brokers.kafka.wire import Wire, frame
from tests.support.gate import gate
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def gates(tmp_path_factory, broker):
    """Two that share no state, as two workers or sidecars do."""
    with contextlib.ExitStack() as stack:
        folders = tmp_path_factory.mktemp("gate"), tmp_path_factory.mktemp("gate")
        yield [stack.enter_context(gate(it, listener(broker), USERS, RULES)) for it in folders]


BEFORE_KAFKA_3 = offering(DescribeTransactions=-1)


def denying(action, kind, name):
    return [*RULES, {"users": "alice", "deny": action, kind: name}]


def succeeded(answers):
    return [each for each in answers if not each.error_code]


def offset_of(direct, name):
    """What the group `name` has committed on the topic `name`, once no transaction holds it."""

    def settled():
        topics = [{"name": name, "partition_indexes": [0]}]
        answer = direct.ask("OffsetFetch", 7, group_id=name, topics=topics, require_stable=True)
        return succeeded(answer.topics[0].partitions)

    return eventually(settled)[0].committed_offset


@pytest.mark.parametrize(
    ("action", "kind", "commits"),
    [
        ("write", "topic", False),
        ("read", "topic", False),
        ("read", "consumer_group", False),
        ("delete", "topic", True),
    ],
)
def test_a_commit_is_checked_against_the_new_rules(
    gates, broker, direct, topics, action, kind, commits
):
    running, name = gates[0], topics[0]
    writer = producer(running.port, **{"transactional.id": name})
    writer.init_transactions(60)
    writer.begin_transaction()
    writer.produce(name, b"held")
    writer.flush(60)
    outsider = Consumer({**settings(running.port, "alice"), "group.id": name})
    with contextlib.closing(outsider) as reader:
        done = [TopicPartition(name, 0, 1)]
        writer.send_offsets_to_transaction(done, reader.consumer_group_metadata(), 60)
    running.change(rules=denying(action, kind, name))
    if commits:
        writer.commit_transaction(60)
    else:
        with pytest.raises(KafkaException) as refusal:
            writer.commit_transaction(60)
        assert refusal.value.args[0].txn_requires_abort()
        writer.abort_transaction(60)
        running.wait_for("revoked", action=action, kind=kind, resource=name)
    assert offset_of(direct, name) == (1 if commits else -1)
    direct.produce(name, b"later")
    with consumer(broker.port, name, None, **{"group.id": f"other-{name}"}) as reader:
        assert take(reader).value() == (b"held" if commits else b"later")


def begin(wire, name):
    """The fields that name a new producer's transaction."""
    asked = {"transactional_id": name, "transaction_timeout_ms": 60_000}
    [made] = eventually(lambda: succeeded([wire.ask("InitProducerId", 4, **asked)]))
    return {
        "transactional_id": name,
        "producer_id": made.producer_id,
        "producer_epoch": made.producer_epoch,
    }


@pytest.mark.parametrize(("denied", "code"), [("ok-*", 120), ("elsewhere", 0)])
def test_offsets_that_another_process_passed_on_count_too(gates, direct, topics, denied, code):
    name = topics[0]
    gates[0].change(rules=[*RULES, {"users": "nobody", "allow": "read", "topic": name}])
    with Wire(gates[0].port, "alice") as coordinator, Wire(gates[1].port, "alice") as other:
        held = begin(coordinator, name)
        offsets = [{"name": name, "partitions": [{"partition_index": 0, "committed_offset": 1}]}]
        answer = other.ask("TxnOffsetCommit", 5, **held, group_id=name, topics=offsets)
        assert answer.topics[0].partitions[0].error_code == 0
        gates[0].change(rules=denying("read", "consumer_group", denied))
        assert coordinator.ask("EndTxn", 5, **held, committed=True).error_code == code
        if code:
            assert coordinator.ask("EndTxn", 5, **held, committed=False).error_code == 0
    assert offset_of(direct, name) == (-1 if code else 1)


def test_offsets_that_are_given_by_topic_id_are_checked_at_the_commit(gates, direct, topics):
    name = topics[0]
    ids = [it.topic_id for it in direct.ask("Metadata", 12, topics=each(topics)).topics]
    offsets = each(ids, "topic_id", partitions=[{"partition_index": 0, "committed_offset": 1}])
    with Wire(gates[0].port, "alice") as wire:
        held = begin(wire, name)
        answer = wire.ask("TxnOffsetCommit", 6, **held, group_id=name, topics=offsets)
        assert sorted(topic.partitions[0].error_code for topic in answer.topics) == [0, 29]
        gates[0].change(rules=denying("read", "topic", name))
        assert wire.ask("EndTxn", 5, **held, committed=True).error_code == 120
        gates[0].wait_for("revoked", action="read", kind="topic", resource=name)
        gates[0].change(rules=RULES)
        assert wire.ask("EndTxn", 5, **held, committed=True).error_code == 0
    assert offset_of(direct, name) == 1
    assert [it.name for it in direct.ask("OffsetFetch", 7, group_id=name, topics=None).topics] == [
        name
    ]


HELD = {"transactional_id": "ok-x", "producer_id": 7}
COMMIT = frame("EndTxn", 3, **HELD, committed=True)


@pytest.mark.parametrize(
    ("state", "code"),
    [
        ({"transaction_state": "Ongoing"}, 29),
        ({"transaction_state": "CompleteCommit"}, None),  # the answer to a commit was lost
        ({"error_code": 16}, 16),
    ],
)
def test_the_broker_is_asked_what_a_transaction_has_written_to(state, code):
    connection = FilteredConnection(kafka_harness())
    asked = connection.client(COMMIT)
    assert header_of(asked).api == "DescribeTransactions"
    states = [{**HELD, **state, "topics": [{"topic": "no", "partitions": [0]}]}]
    back = connection.broker(answer_to(asked, transaction_states=states))
    assert connection.forwarded() == (b"" if code else COMMIT)
    assert (back and header_of(COMMIT).read_response(back).error_code) == (code or b"")


def test_a_broker_that_describes_no_transaction_is_not_asked_to():
    harness = kafka_harness()
    connection = FilteredConnection(harness)
    connection.filter._state.versions = BEFORE_KAFKA_3
    adding = {"v3_and_below_transactional_id": "ok-x", "v3_and_below_topics": [{"name": "ok"}]}
    assert connection.exchange(frame("AddPartitionsToTxn", 3, **adding))[0]
    harness.change_rules(
        [{"users": "alice", "allow": "write", "transaction": "*"}], connection.filter
    )
    sent, back = connection.exchange(COMMIT)
    assert (sent, back.error_code) == (None, 29)


def test_a_right_that_is_lost_while_a_file_is_broken_counts():
    harness = kafka_harness(RULES)
    subject, good = harness.session().subject, harness.context.snapshot.policy
    before = open_transactions.read_rules(good, subject)
    for rules, lost in (([], True), (RULES, False)):
        narrowed = NarrowedPolicy(
            good, kafka_harness(rules).context.snapshot.policy, SubjectChanges({}, {}, {})
        )
        assert (
            open_transactions.may_have_lost(before, open_transactions.read_rules(narrowed, subject))
            is lost
        )


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ({"topic": "a.x"}, {"topic": "a.*"}, False),
        ({"topic": "a.x"}, {"topic": "a.x", "priority": 1}, False),
        ({"topic": "a.*"}, {"topic": "a.x"}, True),
        ({"topic": "a.x", "priority": 1}, {"topic": "a.*"}, True),
        ({"topic": "a.x"}, {"consumer_group": "*"}, True),
        ({"topic": "__consumer_offsets"}, {"topic": "*"}, True),
    ],
)
def test_an_allow_that_is_widened_is_not_lost(old, new, lost):
    def read_rules(keys):
        harness = kafka_harness([{"users": "alice", "allow": "read", **keys}])
        return open_transactions.read_rules(
            harness.context.snapshot.policy, harness.session().subject
        )

    assert open_transactions.may_have_lost(read_rules(old), read_rules(new)) is lost


def test_the_end_of_a_transaction_does_not_wait_for_the_codecs_thread():
    connection = FilteredConnection(kafka_harness())
    connection.filter.from_broker(answer_to(connection.client(frame("EndTxn", 3, **HELD))))
    assert connection.filter.to_client
    assert not connection.filter.tasks


def holding(name, topics):
    offsets = [{"name": each, "partitions": [{"partition_index": 0}]} for each in topics]
    return frame("TxnOffsetCommit", 3, transactional_id=name, group_id="ok", topics=offsets)


def test_offsets_count_though_their_answer_was_not_awaited():
    harness = kafka_harness()
    hasty, coordinator = FilteredConnection(harness), FilteredConnection(harness)
    coordinator.cluster.broker.transactions = hasty.cluster.broker.transactions
    coordinator.filter._state.versions = BEFORE_KAFKA_3
    assert hasty.client(holding("ok-x", ["ok-t"]))
    harness.change_rules(
        [{"users": "alice", "allow": "write", "transaction": "*"}], coordinator.filter
    )
    sent, back = coordinator.exchange(COMMIT)
    assert (sent, back.error_code) == (None, 29)


def test_no_id_of_the_service_account_reaches_the_entry_of_another_account():
    rules = [
        {**RULES[0], "consumer_group": "*"},
        {"users": "nobody", "allow": "write", "transaction": "team*"},
    ]
    team = {"users": "alice", "username": "team", "password": "x"}
    upstream = {"address": "127.0.0.1:1", "username": "mqgate", "password": "x", "accounts": [team]}
    harness = kafka_harness(rules, users=USERS, listener={"upstream": upstream})
    alice, other = (FilteredConnection(harness, harness.session(it)) for it in ("alice", "nobody"))
    other.cluster.broker.transactions = alice.cluster.broker.transactions
    alice.filter._state.versions = BEFORE_KAFKA_3
    assert alice.exchange(holding("ok-x", ["ok-t"]))[0]
    assert other.exchange(frame("InitProducerId", 4, transactional_id="team\0ok-x"))[0]
    harness.change_rules([*rules, {"users": "alice", "deny": "read", "topic": "*"}], alice.filter)
    sent, back = alice.exchange(COMMIT)
    assert (sent, back.error_code) == (None, 29)


def test_no_user_can_have_anothers_offsets_forgotten(monkeypatch):
    monkeypatch.setattr(open_transactions, "MAX_TABLE_NAMES", 10)
    rules = [{**RULES[0], "users": "*", "topic": "*", "consumer_group": "*"}]
    harness = kafka_harness(rules, users=USERS)
    alice, other = (
        FilteredConnection(harness),
        FilteredConnection(harness, harness.session("nobody")),
    )
    other.cluster.broker.transactions = alice.cluster.broker.transactions
    alice.filter._state.versions = BEFORE_KAFKA_3
    assert alice.exchange(holding("ok-x", ["taken"]))[0]
    assert other.exchange(holding("ok-y", [f"t{number}" for number in range(20)]))[0]
    harness.change_rules([*rules, {"users": "*", "deny": "read", "topic": "taken"}], alice.filter)
    sent, back = alice.exchange(COMMIT)
    assert (sent, back.error_code) == (None, 29)


def test_the_ledger_forgets_the_idlest_transactions_first(monkeypatch):
    monkeypatch.setattr(open_transactions, "MAX_TABLE_NAMES", 10)
    table, need = open_transactions.TransactionTable(), permissions.group("read", "g")
    for number in range(100):
        table.note("alice", "busy", [need])
        table.note("alice", f"idle-{number}", [need])
    assert [bool(table.get(it).needs) for it in ("busy", "idle-99", "idle-0")] == [
        True,
        True,
        False,
    ]
