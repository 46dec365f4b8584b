"""`login: client` where the broker has `anonymousAccessAllowed`, and a quota in front of it."""

import json

import pytest

from tests.brokers.activemq import commands
from tests.brokers.activemq.stomp_client import StompError
from tests.support import gate as harness
from tests.support.launchers.activemq import activemq

PLUGINS = """
<plugins><simpleAuthenticationPlugin anonymousAccessAllowed="true"><users>
  <authenticationUser username="alice" password="alice-pw" groups="all"/>
</users></simpleAuthenticationPlugin></plugins>
"""
RULES = {
    "rules": [{"users": "*", "allow": "all", "queue": "open.>"}],
    "quotas": [{"users": "alice", "bytes_in": "20KB/s"}],
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with activemq(tmp_path_factory.mktemp("anonymous"), "5.17", inside=PLUGINS) as running:
        yield running


@pytest.fixture(scope="module")
def gate(broker, tmp_path_factory):
    listeners = [broker.listener(each, login="client") for each in ("openwire", "stomp")]
    with harness.gate(tmp_path_factory.mktemp("gate"), listeners, {}, json.dumps(RULES)) as running:
        yield running


def test_anonymous_access_lets_nobody_choose_a_name(broker, gate, raw, stomper):
    stomper(broker.stomp_port)  # the broker itself takes a client with no login
    for password in (None, b"", b"wrong"):
        login = {**commands.login("alice"), "password": password}
        assert raw(gate.port).call(login) == "invalid user name or password"
    for headers in ({}, {"login": "alice"}, {"login": "alice", "passcode": "wrong"}):
        with pytest.raises(StompError, match="invalid user name or password"):
            stomper(gate.ports["stomp"], headers=headers)
    stomper(gate.ports["stomp"], "alice").send("/queue/open.named")


def test_a_slowed_client_with_short_heart_beats_stays_and_loses_nothing(broker, gate, stomper):
    reader = stomper(broker.stomp_port, "alice")
    reader.subscribe("/queue/open.slowed")
    writer = stomper(gate.ports["stomp"], "alice", heartbeats=(1000, 1000))
    bodies = [b"%010000d" % number for number in range(12)]  # six seconds of the quota
    for body in bodies:
        writer.connection.send("/queue/open.slowed", body)
    writer.send("/queue/open.slowed", "end")
    assert [reader.receive().body for _ in bodies] == bodies
    writer.send("/queue/open.slowed", "still connected")
