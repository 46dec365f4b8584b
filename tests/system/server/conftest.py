"""The server's tests run over AMQP, against a real RabbitMQ."""

import itertools
import re
import socket

import pytest

from tests.brokers.rabbitmq.conftest import authority, direct, node, queue
from tests.brokers.rabbitmq.frames import Client, Connection, Exchange
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.processes import HOST, eventually

__all__ = ["authority", "direct", "node", "queue"]
ACCEPTED = "accepting AMQP connection"


@pytest.fixture
def broker_logins(node):
    """Counts the connections that mqgate has made to the broker for its clients."""

    marks = itertools.count()

    def total():
        """The broker's log lags, so it is read once it shows one more connection, of our own."""
        start = len(node.log.read_text())
        with Client(node.port, ACCOUNT, PASSWORD) as mark:
            line = re.compile(rf"{ACCEPTED}.*:{mark.socket.getsockname()[1]} ->")
            eventually(lambda: line.search(node.log.read_text(), start))
        return node.log.read_text().count(ACCEPTED) - next(marks)

    def for_clients(gate):
        """Each worker also connects once when it starts, to learn the broker's version."""
        own = gate.wait_for("ready")["workers"]
        eventually(lambda: total() - before >= own)
        return total() - before - own

    before = total()
    return for_clients


def is_served(client):
    """Whether a request still makes the round trip to the broker."""
    reply = client.call(Exchange.Declare(exchange="alice.alive"))
    return isinstance(reply, Exchange.DeclareOk)


def is_told_to_leave(client):
    return client.expect(Connection.Close).reply_code == 320


def is_told_to_retry(port):
    with Client(port) as client, pytest.raises(AssertionError) as closed:
        client.log_in("alice", "alice-pw")
    return "CONNECTION_FORCED" in str(closed.value)


def hangs_up(port, first_bytes=b"AMQP\0\0\x09\x01", source=HOST):
    """Whether the port closes a connection without sending a byte."""
    with socket.create_connection((HOST, port), 30, (source, 0)) as sock:
        try:
            sock.sendall(first_bytes)
            return sock.recv(1) == b""
        except ConnectionError:
            return True
