"""A connection whose requests are signed by one user, and then by another."""

from tests.brokers.rocketmq.clients.raw import frame
from tests.brokers.rocketmq.helpers import RemotingConnection, remoting_harness


def test_a_request_that_waits_for_a_look_up_is_judged_as_its_senders():
    rules = [{"users": user, "allow": "all", "resource": f"{user}-*"} for user in ("alice", "bob")]
    data = frame(215, {"topic": "alice-1"}) + frame(215, {"topic": "bob-1"}, user="bob")
    connection = RemotingConnection(remoting_harness(rules))
    connection.filter.from_client(data)
    connection.filter.tasks.reverse()  # a login that has begun ends before the look-up does
    _, forwarded = connection.output()
    assert [each.fields["topic"] for each in forwarded] == ["alice-1", "bob-1"]
