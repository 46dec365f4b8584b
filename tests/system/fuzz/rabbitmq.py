"""Fuzz targets for AMQP and for RabbitMQ's definitions."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

from mqgate.brokers.rabbitmq.amqp import peer
from mqgate.brokers.rabbitmq.importer import convert, pcre
from mqgate.brokers.rabbitmq.importer.configuration import read_configuration
from mqgate.diagnostics import ConfigError
from mqgate.errors import ProtocolError
from tests.brokers.rabbitmq import parity_cases
from tests.brokers.rabbitmq.frames import (
    Basic,
    Channel,
    Queue,
    delivery,
    message,
    method,
    short,
    sized,
)
from tests.brokers.rabbitmq.open_connection import RULES, OpenConnection
from tests.support.sessions import FilterHarness


def _sessions():
    """A login is slow, but a session keeps the caches of each filter that has used it."""
    harness = FilterHarness("amqp", RULES)
    harness.record = lambda event, fields: None
    while True:
        yield from itertools.repeat(harness.session(), 1000)


_SESSIONS = _sessions()


def _outcome(*pieces):
    connection = OpenConnection(next(_SESSIONS))
    with contextlib.suppress(ProtocolError):
        for piece in pieces:
            connection.filter.from_client(piece)
    forwarded = connection.to_broker()
    # A tag that mqgate makes up is random.
    return None if b"amq.ctag-" in forwarded else forwarded, connection.to_client()


def client_stream(data):
    middle = len(data) // 2
    assert _outcome(data) == _outcome(data[:middle], data[middle:])


def broker_stream(data):
    connection = OpenConnection(next(_SESSIONS))
    connection.client(method(Queue.Declare(queue="")), method(Basic.Consume(0, "mine", "t")))
    connection.client(message("other", "k", channel=2))
    with contextlib.suppress(ProtocolError):
        connection.broker(data)
        connection.filter.start_drain()


def login_tables(data):
    with contextlib.suppress(ProtocolError):
        peer.texts(data, "product")
        peer.capabilities(data, "connection.blocked")
        peer.amqplain(data)


def pattern(data):
    with contextlib.suppress(ValueError):
        pcre.translate(data.decode(), for_keys=bool(len(data) % 2))


def definitions(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(ConfigError):
        Path(file.name).write_bytes(data)
        convert([Path(file.name)])


def configuration(data):
    for suffix in (".conf", ".config"):
        with tempfile.NamedTemporaryFile(suffix=suffix) as file, contextlib.suppress(ConfigError):
            Path(file.name).write_bytes(data)
            read_configuration([Path(file.name)]).why_passwords_are_unused()


TARGETS = {
    target.__name__: target
    for target in (client_stream, broker_stream, login_tables, pattern, definitions, configuration)
}
SEEDS = {
    "client_stream": [
        message("topic", "ok.1", headers={"CC": ["ok.2"]}, user_id="alice") * 2,
        *parity_cases.operations("alice").values(),
    ],
    "broker_stream": [
        method(Queue.DeclareOk("amq.gen-1", 0, 0)) + delivery("t", 1) + method(Basic.Cancel("t")),
        method(Channel.Close(403, "operation not permitted on the default exchange", 40, 10), 2),
    ],
    "login_tables": [b"".join(short(key) + b"S" + sized(b"x") for key in ("LOGIN", "PASSWORD"))],
    "pattern": [each.encode() for rights in parity_cases.RIGHTS.values() for each in rights],
    "configuration": [
        b"loopback_users.a = true\nauth_backends.1.authn = ldap # comment\n",
        b'[{rabbit, [{loopback_users, [<<"a">>]}, {auth_backends, [{a, b}]}]}].',
    ],
    "definitions": [json.dumps(parity_cases.definitions()).encode()],
}
