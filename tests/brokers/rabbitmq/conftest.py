import contextlib
import uuid

import pika
import pytest
import trustme
from pika.exceptions import ChannelClosedByBroker

from tests.brokers.rabbitmq import parity_cases
from tests.brokers.rabbitmq.open_connection import RULES as FILTER_RULES
from tests.brokers.rabbitmq.open_connection import OpenConnection
from tests.support.gate import gate
from tests.support.launchers.rabbitmq import (
    ACCOUNT,
    PASSWORD,
    PLUGIN_PROTOCOLS,
    RELEASE_4,
    rabbitmq,
    with_service_account,
)
from tests.support.processes import HOST
from tests.support.sessions import FilterHarness

USERS = {
    "alice": {"password": "alice-pw"},
    "bob": {"password": "bob-pw"},
    "relay": {"password": "relay-pw", "impersonator": True},
}
RULES = [
    {"users": "*", "allow": "all", "queue": ["${user}.*", "amq.gen-*"], "exchange": "${user}.*"},
    {"users": "*", "allow": "write", "queue": ["alice.rpc*", "amq.rabbitmq.reply-to.*"]},
    {
        "users": "alice",
        "allow": ["read", "write"],
        "exchange": "amq.topic",
        "routing_key": "orders.>",
    },
    {"users": "alice", "allow": "all", "queue": "*", "vhost": "missing"},
]


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    """Paths of a CA, and of a certificate for loopback with its key."""
    folder, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = ca.issue_cert(HOST)
    parts = {"ca": ca.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, part in parts.items():
        part.write_to_path(folder / name)
    return tuple(str(folder / name) for name in parts)


@pytest.fixture(scope="package")
def node(tmp_path_factory, authority):
    definitions = with_service_account(parity_cases.definitions())
    folder = tmp_path_factory.mktemp("node")
    with rabbitmq(folder, definitions, tls=authority, protocols=PLUGIN_PROTOCOLS) as running:
        yield running


@pytest.fixture(scope="package")
def node_4(tmp_path_factory):
    definitions = with_service_account(parity_cases.definitions())
    folder = tmp_path_factory.mktemp("node")
    with rabbitmq(folder, definitions, release=RELEASE_4, protocols=PLUGIN_PROTOCOLS) as running:
        yield running


@pytest.fixture(scope="module", params=["node", "node_4"])
def each_node(request):
    """Debian's RabbitMQ 3, and then RabbitMQ 4."""
    return request.getfixturevalue(request.param)


def guard(folder, node, rules=RULES, users=USERS, listener=None, **settings):
    listener = {"protocol": "amqp", "upstream": node.upstream, **(listener or {})}
    return gate(folder, listener, users, rules, **settings)


@pytest.fixture(scope="package")
def guarded(tmp_path_factory, node):
    """Shared by the tests that change no files."""
    with guard(tmp_path_factory.mktemp("gate"), node) as running:
        yield running


@contextlib.contextmanager
def connect(port, user="alice", password=None, vhost="/", **options):
    credentials = pika.PlainCredentials(user, password or f"{user}-pw")
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(HOST, port, vhost, credentials, **options)
    )
    try:
        yield connection
    finally:
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


@pytest.fixture
def direct(node):
    """A channel to the broker itself, for seeing what reached it."""
    with connect(node.port, ACCOUNT, PASSWORD, heartbeat=0) as connection:
        yield connection.channel()


@pytest.fixture
def queue(direct):
    """Makes an empty queue whose name begins as asked."""

    def make(prefix="alice.", **options):
        return direct.queue_declare(prefix + uuid.uuid4().hex, **options).method.queue

    return make


@pytest.fixture
def exchange(direct):
    """Makes an exchange of a type, whose name begins as asked."""

    def make(kind, prefix="shared.", **options):
        name = prefix + uuid.uuid4().hex
        direct.exchange_declare(name, kind, **options)
        return name

    return make


def confirming(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def refused(code=403):
    return pytest.raises(ChannelClosedByBroker, check=lambda error: error.reply_code == code)


def drained(channel, name):
    """Takes every message in a queue, and returns their bodies."""
    bodies = []
    while (got := channel.basic_get(name, auto_ack=True))[0]:
        bodies.append(got[2])
    return bodies


@pytest.fixture
def harness():
    return FilterHarness("amqp", FILTER_RULES)


@pytest.fixture
def connection(harness):
    return OpenConnection(harness.session())
