import contextlib

import pytest

from tests.brokers.activemq.stomp_client import StompClient
from tests.brokers.rabbitmq.conftest import connect
from tests.brokers.rabbitmq.stomp.open_connection import OpenConnection, stomp_harness
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD


@pytest.fixture
def harness():
    return stomp_harness()


@pytest.fixture
def connection(harness):
    return OpenConnection(harness.session())


def listener(node, protocol="stomp", **keys):
    upstream = node.upstream_for(protocol)
    return {"protocol": protocol, "broker_type": "rabbitmq", "upstream": upstream, **keys}


@pytest.fixture
def direct(each_node):
    """An AMQP channel to the broker itself, for seeing what reached it."""
    with connect(each_node.port, ACCOUNT, PASSWORD, heartbeat=0) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def stomper():
    """Makes stomp.py clients, and hangs them up at the end."""
    with contextlib.ExitStack() as stack:

        def stomper(port, user="alice", password=None, version="1.2", vhost="/", **options):
            options |= {"headers": {"host": vhost}} if version == "1.0" else {"vhost": vhost}
            client = StompClient(port, user, password, version, **options)
            stack.callback(client.connection.transport.disconnect_socket)
            return client

        yield stomper
