"""The same operations against RabbitMQ's own permissions, and against mqgate's import of them."""

import contextlib
import re

import pika
import pytest

from tests.brokers.rabbitmq.conftest import connect, guard
from tests.brokers.rabbitmq.frames import Channel, Client, Exchange, Queue, Tx, decode, method
from tests.brokers.rabbitmq.parity_cases import (
    EXCHANGES,
    NATIVE,
    PROXIED,
    QUEUES,
    REFUSED_BY_RELEASE_4,
    RIGHTS,
    STRICTER,
    operations,
)
from tests.support.gate import mqgate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD, RELEASE_4

WORDED_APART = (
    "publish to queue",  # RabbitMQ names amq.default
    "declare a nameless queue",  # the name is made up
    "declare a reserved name",  # RabbitMQ looks at the prefix first
    "bind the default exchange",  # which RabbitMQ refuses to everyone
)


@pytest.fixture(scope="module")
def imported(tmp_path_factory, each_node):
    folder = tmp_path_factory.mktemp("parity")
    each_node.ctl("export_definitions", folder / "definitions.json")
    done = mqgate("import", "rabbitmq", folder / "definitions.json", "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    users, rules = ((folder / "out" / name).read_text() for name in ("users.yaml", "rules.yaml"))
    with guard(folder, each_node, rules, users) as gate:
        yield gate


class Side:
    def __init__(self, keeper, client, vhost):
        self.keeper, self.client, self.vhost = keeper, client, vhost
        for name in QUEUES:
            keeper.call(Queue.Declare(queue=name))
        for name in EXCHANGES:
            keeper.call(Exchange.Declare(exchange=name, exchange_type="fanout"))

    def undo(self, frames):
        """Put back what an accepted operation declared or deleted."""
        match decode(frames)[0]:
            case Queue.Declare(queue=name, passive=False) if name and name not in QUEUES:
                self.keeper.call(Queue.Delete(queue=name))
            case Exchange.Declare(exchange=name, passive=False) if name not in EXCHANGES:
                self.keeper.call(Exchange.Delete(exchange=name))
            case Queue.Delete(queue=name) if name.strip() in QUEUES:
                self.keeper.call(Queue.Declare(queue=name.strip()))
            case Exchange.Delete(exchange=name) if name in EXCHANGES:
                self.keeper.call(Exchange.Declare(exchange=name, exchange_type="fanout"))

    def attempt(self, frames):
        """None if the broker took the frames, else the code, method and words of its refusal."""
        client = self.client
        client.send(method(Channel.Open(), 1), frames, method(Tx.Select()))
        while not isinstance(reply := client.receive(), Tx.SelectOk | Channel.Close):
            assert reply.name != "Connection.Close", reply.reply_text
        if isinstance(reply, Channel.Close):
            client.send(method(Channel.CloseOk()))
            words = reply.reply_text.replace(self.vhost, "VHOST")
            words = re.sub(r"- \w+ access to", "- access to", words)  # 3.12 names the right
            return reply.reply_code, reply.class_id, reply.method_id, words
        client.send(method(Channel.Close(200, "", 0, 0)))
        while not isinstance(client.receive(), Channel.CloseOk):
            pass
        self.undo(frames)
        return None


@contextlib.contextmanager
def side(node, port, user, vhost):
    with (
        Client(node.port, ACCOUNT, PASSWORD, vhost) as keeper,
        Client(port, user, vhost=vhost) as client,
    ):
        client.call(Channel.Close(200, "", 0, 0))
        yield Side(keeper, client, vhost)


def comparable(title, outcome):
    """Without the words, where the two refuse alike and rightly name different causes."""
    if outcome and title.startswith(WORDED_APART):
        return outcome[:3]
    return outcome


@pytest.mark.parametrize("user", RIGHTS)
def test_operations_end_alike(each_node, imported, user):
    with (
        side(each_node, each_node.port, user, NATIVE) as native,
        side(each_node, imported.port, user, PROXIED) as proxied,
    ):
        theirs, ours = (
            {
                title: comparable(title, each.attempt(frames))
                for title, frames in operations(user).items()
            }
            for each in (native, proxied)
        )
    differences = [
        (title, ours[title], each) for title, each in theirs.items() if ours[title] != each
    ]
    assert not differences, "\n".join(map(str, differences))
    assert None in theirs.values()


@pytest.mark.parametrize("case", STRICTER)
def test_mqgate_is_stricter(each_node, imported, case):
    has_caught_up = each_node.release == RELEASE_4 and case in REFUSED_BY_RELEASE_4
    with side(each_node, each_node.port, "topical.user", NATIVE) as native:
        refusal = native.attempt(STRICTER[case])
        assert (refusal and refusal[0]) == (403 if has_caught_up else None)
    with side(each_node, imported.port, "topical.user", PROXIED) as proxied:
        assert proxied.attempt(STRICTER[case])[0] == 403


@pytest.mark.parametrize(
    "login",
    [
        ("team", "wrong", NATIVE),
        ("stranger", "stranger-pw", NATIVE),
        ("homeless", "homeless-pw", NATIVE),
        ("team", "team-pw", "other"),
    ],
)
def test_refused_connections_end_alike(each_node, imported, login):
    errors = []
    for port in (each_node.port, imported.port):
        with pytest.raises(pika.exceptions.AMQPConnectionError) as caught, connect(port, *login):
            pass
        errors.append((caught.type, str(caught.value).replace(str(port), "PORT")))
    assert errors[0] == errors[1]
