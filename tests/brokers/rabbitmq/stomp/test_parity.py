"""The same frames against RabbitMQ's own permissions, and against mqgate's import of them."""

import socket
import uuid

import pytest

from tests.brokers.rabbitmq.conftest import connect
from tests.brokers.rabbitmq.parity_cases import NATIVE, PROXIED, RIGHTS
from tests.brokers.rabbitmq.stomp.conftest import listener
from tests.brokers.rabbitmq.stomp.open_connection import frame, send, subscribe
from tests.support.gate import gate, mqgate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.processes import HOST

QUEUES, EXCHANGES = ("app.stomp.q", "secret.stomp.q"), ("app.stomp.x", "secret.stomp.x")
DURABLE = {"durable": "true", "auto_delete": "false"}
ANSWERED = {"receipt": "1"}


@pytest.fixture(scope="module")
def imported(tmp_path_factory, each_node):
    for vhost in (NATIVE, PROXIED):
        with connect(each_node.port, ACCOUNT, PASSWORD, vhost) as connection:
            channel = connection.channel()
            for queue, exchange in zip(QUEUES, EXCHANGES, strict=True):
                channel.queue_declare(queue, durable=True)
                channel.exchange_declare(exchange, "fanout")
    folder = tmp_path_factory.mktemp("parity")
    done = mqgate(
        "import", "rabbitmq", each_node.home / "definitions.json", "--out", folder / "out"
    )
    assert done.returncode == 0, done.stderr
    users, rules = ((folder / "out" / name).read_text() for name in ("users.yaml", "rules.yaml"))
    with gate(folder, listener(each_node), users, rules, workers=1) as running:
        yield running


def operations(user):
    def new(prefix="app."):
        return f"{prefix}{uuid.uuid4().hex}.q"

    for queue in QUEUES:
        for form in ("", "/queue/", "/amq/queue/", "/reply-queue/"):
            yield send(form + queue, **ANSWERED)
            yield subscribe(form + queue, ack="client", prefetch_count=1, **ANSWERED)
    for exchange in (*EXCHANGES, "app.absent"):
        yield send(f"/exchange/{exchange}/k", **ANSWERED)
        yield subscribe(f"/exchange/{exchange}", **ANSWERED)
        yield subscribe(f"/exchange/{exchange}/k", x_queue_name=new(), **ANSWERED)
        for make in (send, subscribe):
            yield make(new(), x_dead_letter_exchange=exchange, x_expires=5000, **ANSWERED)
    for key in ("topical.user.a", "public.*", "#"):
        yield send(f"/topic/{key}", **ANSWERED)
        yield subscribe(f"/topic/{key}", **ANSWERED)
    for naming in ({}, {"x_queue_name": new()}, {"x_queue_name": new("secret.")}):
        leave = frame("UNSUBSCRIBE", id="1", **DURABLE, **naming, **ANSWERED)
        yield subscribe("/topic/public.a", **DURABLE, **naming) + leave
    for headers in ({"user_id": user}, {"user_id": ACCOUNT}, {"reply_to": "/temp-queue/a"}):
        yield send(f"/exchange/{EXCHANGES[0]}", **headers, **ANSWERED)


def outcome(port, user, vhost, frames, password=None):
    """RECEIPT, or the kind of the first error."""
    with socket.create_connection((HOST, port), 60) as client, client.makefile("rb") as lines:
        login = {"login": user, "passcode": password or f"{user}-pw", "host": vhost}
        client.sendall(frame("CONNECT", accept_version="1.2", **login) + frames)
        return next(it for it in lines if it.startswith((b"RECEIPT", b"message:")))


@pytest.mark.parametrize("user", RIGHTS)
def test_operations_end_alike(each_node, imported, user):
    native = each_node.plugin_ports["stomp"]
    outcomes = [
        (it, outcome(native, user, NATIVE, it), outcome(imported.port, user, PROXIED, it))
        for it in operations(user)
    ]
    assert not [each for each in outcomes if each[1] != each[2]]
    assert any(each[1] == b"RECEIPT\n" for each in outcomes) == (user not in ("nothing", "builder"))


@pytest.mark.parametrize(
    ("user", "vhost", "password"),
    [("team", NATIVE, "wrong"), ("stranger", NATIVE, None), ("team", "other", None)],
)
def test_refused_connections_end_alike(each_node, imported, user, vhost, password):
    for port in (each_node.plugin_ports["stomp"], imported.port):
        assert outcome(port, user, vhost, b"", password) == b"message:Bad CONNECT\n"
