"""A user who may use every group, but not payroll, adds to and takes from no retries of payroll's.

On the real broker. Each test has groups of its own, which bob uses to read payroll.
"""

import pytest

from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.raw import DENIED, heartbeat, properties, pull_fields
from tests.brokers.rocketmq.helpers import guarding, send_directly, users
from tests.brokers.rocketmq.test_origins import committing, handing_back, popping
from tests.support.processes import eventually

PAYROLL, HERS = "x-payroll", "x-hers"
RULES = [
    {"users": "*", "allow": "all", "topic": "x-*", "consumer_group": "*", "transaction": "*"},
    {"users": "alice", "deny": "all", "topic": PAYROLL},
]


@pytest.fixture
def gate(broker, tmp_path):
    """One for each test, since mqgate goes by the broker's list of groups for a second."""
    with guarding(tmp_path, broker, users("alice", "bob"), RULES) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def offsets(broker):
    """Where the one message of each topic lies."""
    found = {}
    for topic in (PAYROLL, HERS):
        broker.create_topic(topic)
        found[topic] = send_directly(broker, topic, topic.encode())
    eventually(lambda: all(map(broker.stored, found)))
    return found


def consuming(broker, group, *topics):
    broker.create_group(group)
    for topic in topics:
        assert broker.request(15, committing(group, topic, 0))[0]["code"] == 0


def settling(group, topic):
    place = {"consumerGroup": group, "topic": topic, "queueId": 0, "offset": 0}
    return place | {"invisibleTime": 1, "extraInfo": "0 0 0 0 0 broker-a 0 0"}


def exists(broker, topic):
    return broker.request(351, {"topic": topic})[0]["code"] == 0


def test_an_offset_in_her_own_topic_lets_her_plant_nothing(broker, alice, bob, offsets):
    consuming(broker, "x-hr", PAYROLL)
    assert alice.call(15, committing("x-hr", HERS, 0)).code == 0
    for level in (1, -1):
        assert alice.call(36, handing_back("x-hr", offsets[HERS], level)).code == DENIED
    assert alice.send("%RETRY%x-hr", i=properties(RETRY_TOPIC=HERS)).code == DENIED
    assert not exists(broker, "%RETRY%x-hr")
    assert bob.call(36, handing_back("x-hr", offsets[PAYROLL])).code == 0


def test_an_old_offset_in_a_topic_that_no_rule_names_stops_no_retry(broker, alice, offsets):
    broker.create_topic("retired")
    consuming(broker, "x-moved", "retired", HERS)
    assert alice.call(36, handing_back("x-moved", offsets[HERS])).code == 0


def test_nothing_is_planted_before_a_pops_first_retry(broker, alice, offsets):
    """Group `x-pop` would take it for a message of payroll."""
    colliding = f"x-pop_{PAYROLL}"
    consuming(broker, "x-pop", PAYROLL)
    assert alice.send(f"%RETRY%{colliding}", b"forged").code == DENIED
    assert alice.call(36, handing_back(colliding, offsets[HERS])).code == DENIED
    assert not exists(broker, f"%RETRY%{colliding}")


def test_no_pop_is_retried_among_a_namesakes_retries(broker, alice, offsets):
    """What she left unacknowledged would go to the retry topic of the group that reads payroll."""
    consuming(broker, f"x-app_{HERS}", PAYROLL)
    assert alice.call(200050, popping("x-app", HERS)).code == DENIED
    assert alice.call(200053, settling("x-app", HERS)).code == DENIED
    assert HERS.encode() not in broker.request(343, {"group": "x-app"})[1]


def filtering(client, group, topic):
    """The broker filters every member's pulls by the subscription with the highest version."""
    body = heartbeat(client, group, topic)
    [subscription] = body["consumerDataSet"][0]["subscriptionDataSet"]
    subscription |= {"subString": "none", "codeSet": [1], "subVersion": 2**62}
    return body


def pulled_as_member(client, group, topic):
    return raw.bodies_in(client.call(11, pull_fields(group, topic) | {"sysFlag": 0}).body)


def test_no_filter_of_hers_makes_a_group_skip_dead_letters(broker, alice, bob, offsets):
    group, dead = "x-filtered", "%DLQ%x-filtered"
    consuming(broker, group, PAYROLL)
    assert bob.call(36, handing_back(group, offsets[PAYROLL], -1)).code == 0
    eventually(lambda: broker.stored(dead))
    assert bob.call(34, body=heartbeat("his", group, dead)).code == 0
    assert alice.call(34, body=filtering("hers", group, dead)).code == DENIED
    assert pulled_as_member(bob, group, dead) == [PAYROLL.encode()]
    assert bob.call(34, body=filtering("his", group, dead)).code == 0
    assert pulled_as_member(bob, group, dead) == []


def test_a_filter_set_before_the_group_has_offsets_skips_no_retry(broker, alice, bob, offsets):
    group, retries = "x-early", "%RETRY%x-early"
    assert alice.call(34, body=filtering("hers", group, retries)).code == 0
    assert bob.call(34, body=heartbeat("his", group, PAYROLL, retries)).code == 0
    consuming(broker, group, PAYROLL)
    assert bob.call(36, handing_back(group, offsets[PAYROLL])).code == 0
    eventually(lambda: broker.stored(retries))
    assert pulled_as_member(bob, group, retries) == [PAYROLL.encode()]


def test_no_member_is_made_to_consume_a_message_of_hers(broker, alice, bob, offsets):
    """The Java client gives it to the group's listener, whatever the group subscribes to."""

    def directly(topic):
        message_id = f"7F00000100002A9F{offsets[topic]:016X}"
        return {"consumerGroup": "x-direct", "clientId": "his", "msgId": message_id}

    consuming(broker, "x-direct", PAYROLL)
    assert bob.call(34, body=heartbeat("his", "x-direct", PAYROLL)).code == 0
    assert alice.call(309, directly(HERS)).code == DENIED
    bob.start(309, directly(PAYROLL))
    while not any(each.code == 309 for each in bob.pushed):
        bob.pushed.append(raw.read_frame(bob.stream))
    [pushed] = (each for each in bob.pushed if each.code == 309)
    assert raw.bodies_in(pushed.body) == [PAYROLL.encode()]


def test_no_send_reaches_dead_letters_by_a_pops_retry_topic(broker, alice):
    """The broker dead-letters a send to a retry topic that has had too many tries.

    mqgate does not check that for this spelling, and relies on the broker's refusing the `+`.
    """
    consuming(broker, "x-plus", PAYROLL)
    assert alice.send(f"%RETRY%x-plus+{HERS}", j=99).code != 0
    assert not exists(broker, "%DLQ%x-plus")


def test_a_transaction_holds_no_retry_for_later(broker, bob):
    """Its commit could come after the right on the origin has gone."""
    half = properties(RETRY_TOPIC=PAYROLL, TRAN_MSG="true", PGROUP="x-late")
    assert bob.send("%RETRY%x-late", i=half, f=4).code == DENIED
    assert not exists(broker, "%RETRY%x-late")


def test_a_deleted_groups_pop_retries_pass_to_no_namesake(broker, bob, offsets):
    group, retries = "x-gone_x-eu", f"%RETRY%x-gone_x-eu_{PAYROLL}"
    assert broker.request(200050, popping(group, PAYROLL))[0]["code"] == 0
    eventually(lambda: broker.stored(retries), what="the pop's retry")
    removing = {"groupName": group, "cleanOffset": "true"}
    assert f"delete the topic {retries} first" in bob.call(207, removing).remark
    assert bob.call(5003, body={"groupNameList": [group], "cleanOffset": True}).code == DENIED
    assert retries.encode() in broker.request(343, {"group": group})[1]
    assert bob.call(215, {"topic": retries}).code == 0
    eventually(lambda: bob.call(207, removing).code == 0)


def test_no_pop_names_a_retry_topic(broker, bob, offsets):
    """The broker would fail to retry the message for ever, and hold up every group's retries."""
    consuming(broker, "x-own", PAYROLL)
    assert bob.call(36, handing_back("x-own", offsets[PAYROLL])).code == 0
    eventually(lambda: broker.stored("%RETRY%x-own"))
    for group in ("x-own", "x-another"):
        assert bob.call(200050, popping(group, "%RETRY%x-own")).code == DENIED
        for code in (200051, 200053):
            assert bob.call(code, settling(group, "%RETRY%x-own")).code == DENIED
    assert b"x-another" not in broker.request(201)[1]
    assert b"x-own" not in broker.request(300, {"topic": "%RETRY%x-own"})[1]
