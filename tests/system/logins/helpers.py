"""Users, rules and clients that these tests share."""

import itertools

import pytest
import trio
import trio.testing
import yaml
from pamqp import body, frame, header
from pamqp.commands import Basic, Confirm, Connection, Queue

from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.errors import LoginRefused
from tests.brokers.rabbitmq.frames import Client
from tests.support.gate import write_file, write_files
from tests.support.processes import HOST

USERS = {"alice": {"password": "alice-pw", "groups": "team"}}
RULES = [{"groups": "team", "allow": "all", "queue": "ok-*"}]
NO_BROKER = {"protocol": "amqp", "upstream": {"address": f"{HOST}:7001"}}
_numbers = itertools.count()


def run(work, *arguments):
    """With a clock that skips every wait."""
    return trio.run(work, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


def log_in(harness, password, name="", **where):
    session = harness.session(None, **where)
    run(session.log_in, name.encode(), password.encode())
    return session


def presenting(harness, certificate):
    session = harness.session(None)
    session.present([each.der for each in certificate.lineage], session.listener.tls)
    return session


def refusal(harness, work, *arguments):
    """The reason that the log gives for a login that must fail."""
    with pytest.raises(LoginRefused):
        run(work, *arguments)
    return harness.events("login_failed")[-1]["reason"]


def faults(folder, listener=None, users=USERS, **settings):
    """What `check` would say of these settings."""
    with pytest.raises(ConfigError) as raised:
        load(write_settings(folder, {**NO_BROKER, **(listener or {})}, users, **settings))
    return str(raised.value)


def write_settings(folder, listener, users=USERS, user_sources=None, rule_sources=None, **settings):
    path = write_files(folder, listener, users, RULES, **settings)
    sources = {"users": user_sources or "users.yaml", "rules": rule_sources or "rules.yaml"}
    write_file(path, yaml.safe_load(path.read_text()) | sources)
    return path


def amqp(node, **more):
    return {"protocol": "amqp", "upstream": node.upstream, **more}


def round_trip_works(client):
    """A message goes to the broker and comes back."""
    queue = f"ok-{next(_numbers)}"
    client.call(Queue.Declare(queue=queue))
    client.call(Confirm.Select())
    parts = Basic.Publish(routing_key=queue), header.ContentHeader(0, 2), body.ContentBody(b"hi")
    client.send(*(frame.marshal(part, 1) for part in parts))
    client.expect(Basic.Ack)
    client.call(Basic.Get(queue=queue, no_ack=True))
    return client.read_body() == b"hi"


def is_refused(port, user, password=None):
    with Client(port) as client:
        client.start("PLAIN", f"\0{user}\0{password or f'{user}-pw'}")
        answer = client.receive()
    return isinstance(answer, Connection.Close) and answer.reply_code == 403


def is_cut_off(client):
    return isinstance(client.receive(), Connection.Close)
