"""Under whose name a filter signs and logs each request."""

import pytest

from tests.brokers.rocketmq.clients.raw import frame, java_send, signature
from tests.brokers.rocketmq.helpers import RemotingConnection, remoting_harness

RULES = [{"users": "*", "allow": "all", "resource": "ok*", "cluster": "*"}]
OWN_LOGIN = {"address": "127.0.0.1:7001", "login": "client"}


@pytest.fixture
def harness():
    return remoting_harness(RULES, upstream=OWN_LOGIN)


def signer(forwarded):
    """The user who has signed this, with their own secret."""
    user = forwarded.fields["AccessKey"]
    assert forwarded.fields["Signature"] == signature(
        forwarded.fields, forwarded.body, f"{user}-pw"
    )
    return user


def test_no_template_of_a_send_outlasts_its_user(harness):
    connection = RemotingConnection(harness)
    senders = ["alice"] * 3 + ["bob"] * 3 + ["alice"] * 3
    assert [signer(connection.passed(java_send("ok", user=it))) for it in senders] == senders


def test_a_request_that_waits_for_a_look_up_stays_its_senders(harness):
    data = frame(215, {"topic": "ok-1"}) + frame(215, {"topic": "ok-2"}, user="bob")
    _, forwarded = RemotingConnection(harness).from_client(data)
    expected = [("alice", "ok-1"), ("bob", "ok-2")]
    assert [(signer(each), each.fields["topic"]) for each in forwarded] == expected
    assert [(each["user"], each["resource"]) for each in harness.events("changed")] == expected


TOPIC, GROUP = ("alter", "topic", "ok"), ("alter", "consumer_group", "ok-g")


@pytest.mark.parametrize(
    ("code", "fields", "body", "expected"),
    [
        (18, {}, {"topicConfigList": [{"topicName": "ok"}]}, [("create", "topic", "ok")]),
        (215, {"topic": "%RETRY%ok-g"}, b"", [("delete", "topic", "%RETRY%ok-g")]),
        (5002, {}, {"topicList": ["ok", "ok"]}, [("delete", "topic", "ok")]),
        (5003, {}, {"groupNameList": ["ok-g"]}, [("delete", "consumer_group", "ok-g")]),
        (222, {"topic": "ok", "group": "ok-g"}, b"", [GROUP, TOPIC]),
        (314, {"topic": "ok", "srcGroup": "ok-h", "destGroup": "ok-g"}, b"", [GROUP, TOPIC]),
        (353, {"topic": "ok", "group": "ok-g", "readable": "false"}, b"", [GROUP, TOPIC]),
        (353, {"topic": "ok", "group": "ok-g"}, b"", []),
        (401, {}, {"topic": "ok", "consumerGroup": "ok-g", "mode": "POP"}, [GROUP]),
        (100, {"namespace": "ORDER_TOPIC_CONFIG", "key": "ok", "value": "hush"}, b"", [TOPIC]),
        (100, {"namespace": "n", "key": "k", "value": "hush"}, b"", [("alter", "cluster", "")]),
        (329, {}, b"", [("purge", "cluster", "")]),
    ],
)
def test_each_change_is_logged_with_no_value(harness, code, fields, body, expected):
    RemotingConnection(harness).passed(frame(code, fields, body))
    events = harness.events("changed")
    assert [(each["change"], each["kind"], each["resource"]) for each in events] == expected
    assert "hush" not in str(events)


def test_a_refused_change_is_not_logged_as_one(harness):
    RemotingConnection(harness).refused(frame(215, {"topic": "other"}))
    assert not harness.events("changed")
