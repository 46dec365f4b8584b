import contextlib

import pytest

from mqgate.wire.mqtt.codes import V5, Type
from mqgate.wire.mqtt.connect import read_connect
from tests.conformance.server import InProcessServer, wait_until
from tests.support.gate import write_files
from tests.support.mqtt import MqttSocket, body_of, split
from tests.support.mqtt_stand_ins import serve_rabbitmq
from tests.support.stand_ins import stand_in

USERS = {name: {"password": f"{name}-pw"} for name in ("alice", "bob", "guest")}
EVERYONE = {"users": ["*", "guest"], "allow": "all", "exchange": "amq.topic", "routing_key": "ok.>"}


class Site:
    """A whole mqgate in front of a stand-in."""

    def __init__(self, stack, server, broker):
        self.server, self.broker, self._stack = server, broker, stack

    def dial(self, version=V5, tls=None):
        return self._stack.enter_context(MqttSocket(self.server.port, version, tls))

    def connect(self, *arguments, version=V5, **fields):
        client = self.dial(version)
        assert client.connect(*arguments, **fields).reason == 0
        return client

    def _of_clients(self):
        started = (each for each in self.broker.connections if each.received)
        return [each for each in started if b"mqgate/check-" not in each.received]

    def connects(self):
        """Each client's CONNECT, as the broker got it."""
        return [read_connect(body_of(split(bytes(it.received))[0])) for it in self._of_clients()]

    def fired_wills(self):
        """Waits for every connection to end. Gives the topics."""
        wait_until(lambda: all(each.ended for each in self._of_clients()))
        last = [split(bytes(each.received))[-1][0] >> 4 for each in self._of_clients()]
        ends = zip(self.connects(), last, strict=True)
        return [it.will.topic for it, kind in ends if it.will and kind != Type.DISCONNECT]


@pytest.fixture
def start(tmp_path):
    """`keys` are the listener's."""
    with contextlib.ExitStack() as stack:

        def start(rules=(), serve=serve_rabbitmq, upstream=(), settings=(), **keys):
            broker = stack.enter_context(stand_in("mqtt", serve))
            account = {"username": "service", "password": "service-pw", **dict(upstream)}
            listener = {**broker.listener, "broker_type": "rabbitmq", **keys}
            listener["upstream"] |= account
            config = write_files(tmp_path, listener, USERS, [EVERYONE, *rules], **dict(settings))
            return Site(stack, stack.enter_context(InProcessServer(config, None)), broker)

        yield start
