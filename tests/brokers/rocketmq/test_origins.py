"""A retry or a dead letter stays a message of the topic that it came from."""

import pytest

from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.raw import (
    DENIED,
    ONEWAY,
    Client,
    batch_entry,
    frame,
    offset_of,
    properties,
    pull_fields,
    stored,
)
from tests.brokers.rocketmq.helpers import (
    RemotingConnection,
    guarding,
    remoting_harness,
    send_directly,
    users,
)
from tests.brokers.rocketmq.test_filter import reply_to, send
from tests.support.processes import eventually

RULES = [
    {"users": "*", "allow": "all", "topic": "o-*", "consumer_group": "*"},
    {"users": "alice", "deny": "all", "topic": "o-payroll"},
]
HARNESS = remoting_harness(RULES)
RETRIES, DEAD, POP_RETRIES = "%RETRY%o-hr", "%DLQ%o-hr", "%RETRY%o-pop_o-payroll"
POPPED = {"1ST_POP_TIME": 1}


def popping(group, topic, **changes):
    times = {"invisibleTime": 1000, "pollTime": 0, "bornTime": 2**60, "initMode": 0}
    place = {"consumerGroup": group, "topic": topic, "queueId": -1}
    return place | {"maxMsgNums": 9, **times, **changes}


def committing(group, topic, offset):
    return {"consumerGroup": group, "topic": topic, "queueId": 0, "commitOffset": offset}


def handing_back(group, offset, level=1):
    return {"group": group, "offset": offset, "delayLevel": level, "originTopic": "o-news"}


def offset_in(broker, group, topic):
    header, _ = broker.request(14, committing(group, topic, 0))
    return int(header.get("extFields", {}).get("offset", 0))


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    """Bob's group has retried and given up on a message of each topic, payroll's last."""
    with (
        guarding(tmp_path_factory.mktemp("gate"), broker, users("alice", "bob"), RULES) as running,
        Client(running.port, "bob") as bob,
    ):
        for topic in ("o-news", "o-payroll"):
            broker.create_topic(topic)
        for count, (topic, body) in enumerate([("o-news", b"news"), ("o-payroll", b"salary")], 1):
            offset = offset_of(bob.send(topic, body, i=properties(KEYS=body.decode())))
            eventually(lambda topic=topic: bob.read_all("o-hr", topic))
            assert bob.call(15, committing("o-hr", topic, 1)).code == 0
            for level in (1, -1):
                assert bob.call(36, handing_back("o-hr", offset, level)).code == 0
            eventually(lambda count=count: broker.stored(RETRIES) == broker.stored(DEAD) == count)
        assert bob.call(200050, popping("o-pop", "o-payroll")).code == 0
        eventually(lambda: broker.stored(POP_RETRIES), what="the pop's retry")
        yield running


@pytest.mark.parametrize("topic", [RETRIES, DEAD, POP_RETRIES])
def test_no_way_of_reading_gives_a_denied_topics_message(broker, gate, alice, bob, topic):
    group = topic.removeprefix("%RETRY%").removeprefix("%DLQ%")
    pulled = bob.call(11, pull_fields(group, topic, broker.stored(topic) - 1)).body
    key = {"topic": topic, "key": "salary", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": 2**60}
    eventually(lambda: broker.request(12, key)[1], what="the index")
    for code, fields in [
        (11, pull_fields(group, topic)),
        (361, pull_fields(group, topic)),
        (200052, popping("o-other", topic)),
        *([(200050, popping("o-other", topic, invisibleTime=3_600_000))] if topic == DEAD else []),
        (12, key),
        (33, {"offset": int.from_bytes(pulled[28:36])}),
    ]:
        refused = alice.call(code, fields)
        assert (refused.code, refused.body) == (DENIED, b""), code
        assert b"salary" in raw.bodies_in(bob.call(code, fields).body), code
    assert alice.call(36, handing_back("o-hers", int.from_bytes(pulled[28:36]))).code == DENIED
    assert b"%RETRY%o-hers" not in broker.request(21)[1]
    gate.wait_for("denied", user="alice", action="read", resource="o-payroll")


def test_the_other_messages_there_can_be_read(alice):
    first = alice.call(11, pull_fields("o-other", DEAD) | {"maxMsgNums": 1})
    assert raw.bodies_in(first.body) == [b"news"]


@pytest.mark.parametrize(
    ("group", "topic"), [("o-hr", RETRIES), ("o-undertaker", DEAD), ("o-pop", POP_RETRIES)]
)
def test_no_offset_moves_past_a_denied_topics_message(broker, alice, bob, group, topic):
    broker.create_group(group)
    end = broker.stored(topic)
    assert alice.call(15, committing(group, topic, end - 1)).code == 0
    for offset in (end, end + 5, -1):
        assert alice.call(15, committing(group, topic, offset)).code == DENIED
        pull = pull_fields(group, topic, end) | {"sysFlag": 5, "commitOffset": offset}
        assert alice.call(11, pull).code == alice.call(361, pull).code == DENIED
    reset = {"group": group, "topic": topic, "timestamp": 2**60, "isForce": "true"}
    assert alice.call(222, reset).code == DENIED
    assert alice.call(314, {"srcGroup": "o-x", "destGroup": group, "topic": topic}).code == DENIED
    assert offset_in(broker, group, topic) == end - 1
    assert bob.call(15, committing(group, topic, end)).code == 0
    assert alice.call(15, committing(group, topic, end + 5)).code == DENIED  # nor past future ones
    assert offset_in(broker, group, topic) == end


@pytest.mark.parametrize("topic", [RETRIES, DEAD])
def test_nothing_is_planted_acknowledged_or_deleted_there(broker, alice, topic):
    for noted in ({"RETRY_TOPIC": "o-payroll"}, {"RETRY_TOPIC": "o-hers"}, {}):
        assert alice.send(topic, i=properties(**noted)).code == DENIED
    batch = batch_entry(b"x", properties(RETRY_TOPIC="o-payroll"))
    assert alice.call(320, raw.send_fields(topic, m="true"), batch).code == DENIED
    ack = {"consumerGroup": "o-hr", "topic": topic, "queueId": 0, "offset": 1, "invisibleTime": 1}
    for code in (200051, 200053):
        assert alice.call(code, ack | {"extraInfo": "0 0 0 0 0 broker-a 0 1"}).code == DENIED
    assert alice.call(200151, body={"acks": [{"c": "o-hr", "t": topic}]}).code == DENIED
    assert alice.call(17, {"topic": topic, "readQueueNums": 0}).code == DENIED
    assert alice.call(215, {"topic": topic}).code == DENIED
    assert broker.stored(topic) == 2


def test_the_offsets_that_tie_a_group_to_a_denied_topic_cannot_be_removed(broker, alice):
    assert alice.call(207, {"groupName": "o-hr", "cleanOffset": "TRUE"}).code == DENIED
    assert alice.call(5003, body={"groupNameList": ["o-hr"], "cleanOffset": True}).code == DENIED
    assert b"o-payroll" in broker.request(343, {"group": "o-hr"})[1]
    assert alice.call(207, {"groupName": "o-idle", "cleanOffset": "true"}).code == 0


def test_a_message_cannot_be_handed_back_under_anothers_name(broker, alice):
    broker.create_topic("o-hers")
    forged = properties(RETRY_TOPIC="o-payroll", colour="red")
    offsets = [send_directly(broker, "o-hers", b"round mqgate", i=forged)]
    offsets.append(offset_of(alice.send("o-hers", b"single", i=forged)))
    batch = raw.send_fields("o-hers", m="true", i=forged)
    offsets.append(offset_of(alice.call(320, batch, batch_entry(b"batch", forged))))
    eventually(lambda: broker.stored("o-hers") == 3)
    codes = [alice.call(36, handing_back("o-own", offset, -1)).code for offset in offsets]
    assert codes == [DENIED, 0, 0]
    assert alice.call(36, handing_back("o-hr", offsets[1])).code == DENIED  # it reads no o-hers
    eventually(lambda: broker.stored("%DLQ%o-own") == 2)
    dead = alice.call(11, pull_fields("o-own", "%DLQ%o-own")).body
    assert raw.bodies_in(dead) == [b"single", b"batch"]
    assert (dead.count(b"colour\x01red"), b"o-payroll" in dead) == (2, False)


def test_a_last_one_way_commit_is_not_overtaken():
    connection = RemotingConnection(HARNESS)
    leaving = frame(35, {"clientID": "c", "consumerGroup": "o-hr"})
    _, forwarded = connection.from_client(
        frame(15, committing("o-hr", RETRIES, 1), flag=ONEWAY) + leaving
    )
    assert [each.code for each in forwarded] == [15, 35]


def test_a_plain_topics_pull_asks_the_broker_nothing():
    connection = RemotingConnection(HARNESS)
    connection.fake_broker.call = None
    asked = connection.passed(
        frame(11, pull_fields("o-hr", "o-news") | {"sysFlag": 5, "commitOffset": 9})
    )
    body = stored("o-news", written=properties(RETRY_TOPIC="o-payroll"))
    assert connection.from_broker(reply_to(asked, body=body))[0].body == body


@pytest.mark.parametrize(
    ("topic", "noted", "allowed"),
    [
        ("%DLQ%g", {}, True),
        ("%DLQ%g", {"RETRY_TOPIC": "not a name"}, False),
        ("%DLQ%g", {"RETRY_TOPIC": "%RETRY%g+o-payroll"}, False),
        ("%DLQ%g", {"RETRY_TOPIC": "%RETRY%g_o-payroll", **POPPED}, False),
        ("%DLQ%a_b", {"RETRY_TOPIC": "%RETRY%a_b_o-news", **POPPED}, True),
        ("%DLQ%a", {"RETRY_TOPIC": "%RETRY%a_b_o-news", "ORIGIN_GROUP": "a_b", **POPPED}, False),
        ("%RETRY%a_b_o-news", {"ORIGIN_GROUP": "a_b", **POPPED}, True),
        ("%RETRY%g_o-payroll", {"ORIGIN_GROUP": "g_o-payroll", **POPPED}, False),
        ("%RETRY%a_b_o-news", POPPED, False),  # as 5.3 marks it, so maybe of b_o-news
        ("%RETRY%a_dead", {"RETRY_TOPIC": "o-news", "ORIGIN_GROUP": "a", **POPPED}, True),
    ],
)
def test_each_way_in_which_a_broker_notes_an_origin(topic, noted, allowed):
    connection, body = RemotingConnection(HARNESS), stored(topic, written=properties(**noted))
    [answer] = connection.from_broker(
        reply_to(connection.passed(frame(11, pull_fields("g", topic))), body=body)
    )
    assert (answer.code, answer.body) == ((0, body) if allowed else (DENIED, b""))
    pushed = connection.from_broker(frame(309, {"consumerGroup": "g"}, body, None))
    assert len(pushed) == allowed


@pytest.mark.parametrize(("kind", "allowed"), [(1, False), (2, True), (None, True)])
def test_a_pop_gets_no_retry_that_a_deleted_group_left_behind(kind, allowed):
    """The broker gives the message the popped topic's name. Its handle tells where it lay."""
    handle = {} if kind is None else {"POP_CK": f"0 1 1 0 {kind} broker-a 0 0"}
    connection, body = (
        RemotingConnection(HARNESS),
        stored("o-news", written=properties(RETRY_TOPIC="o-payroll", **handle)),
    )
    asked = connection.passed(frame(200050, popping("g", "o-news")))
    assert connection.from_broker(reply_to(asked, body=body))[0].body == (body if allowed else b"")


@pytest.mark.parametrize(
    ("group", "consumed", "noted", "meant"),
    [
        ("o-shop%g", ["o-shop%orders", "retired"], "orders", "o-shop%orders"),
        ("o-shop%g", [], "orders", "o-shop%orders"),
        ("o-shop%g", [], "o-shop%orders", "o-shop%orders"),
        ("o-shop%g", ["o-news"], "o-news", "o-news"),
        ("o-shop", [], "o-news", "o-news"),
    ],
)
def test_a_message_that_is_handed_back_by_a_send_gets_its_namespace(group, consumed, noted, meant):
    connection = RemotingConnection(HARNESS)
    connection.fake_broker.offsets[group] = consumed
    sent = connection.passed(send(f"%RETRY%{group}", i=properties(RETRY_TOPIC=noted)))
    assert sent.fields["i"] == properties(RETRY_TOPIC=meant)


def test_a_deny_that_names_a_dead_letter_topic_holds():
    connection = RemotingConnection(
        remoting_harness([*RULES, {"users": "alice", "deny": "all", "topic": "%DLQ%*"}])
    )
    connection.refused(frame(11, pull_fields("g", "%DLQ%g")))
    connection.refused(send("%DLQ%g"))
    connection.passed(frame(11, pull_fields("g", "%RETRY%g")))
