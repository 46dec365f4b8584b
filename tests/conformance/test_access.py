"""Nothing forbidden gets through, whenever and however it is asked for."""

import contextlib
import inspect
import socket
import threading
import traceback
from contextvars import ContextVar

import pytest
from click.testing import CliRunner

from mqgate.cli.main import main
from mqgate.policy import budget
from tests.conformance.adapters import ADAPTERS
from tests.conformance.conftest import RULES
from tests.conformance.server import wait_until
from tests.support.drivers.base import Refusal
from tests.system.logins.issuing import Signer, trusting


def denying(adapter, action, name):
    return {"users": "alice", "deny": action, **adapter.named(name), "brokers": "*"}


def can_send(client, destination):
    try:
        client.send(destination, b"sent")
    except Refusal:
        return False
    return True


def can_receive(client, broker, destination):
    broker.deliver(destination, b"delivered")
    try:
        client.subscribe(destination)
        return client.receive() == [b"delivered"]
    except Refusal:
        return False


def test_a_refused_login_dials_nothing(start, broker):
    server = start(limits={"slow_guesses": False})
    server.connect().send("ok-1", b"served")

    def dials_so_far():
        """The broker accepts in order, so once it has this connection it has all earlier ones."""
        with socket.create_connection(broker.server_address) as last:
            wait_until(lambda: last.getsockname() in broker.accepted)
            broker.accepted.remove(last.getsockname())
        return len(broker.accepted)

    def dials_of_a_refused_login():
        before = dials_so_far()
        with pytest.raises(Refusal):
            server.connect("bob", "wrong")
        return dials_so_far() - before

    # mqgate's periodic look-ups dial too, and one of them may coincide with an attempt.
    assert any(dials_of_a_refused_login() == 0 for _ in range(3))
    server.wait_for("login_failed", user="bob")


def test_a_denial_forwards_nothing(server, broker, forwarded):
    client = server.connect()
    with pytest.raises(Refusal):
        client.send("secret", b"forbidden")
    assert not can_receive(client, broker, "secret")
    client.send("ok-1", b"allowed")
    assert forwarded(b"allowed")
    assert not forwarded(b"forbidden")
    assert not forwarded(b"secret")
    server.wait_for("denied", user="alice", action="write", enforced=True)


def test_a_reload_clears_verdicts(adapter, server, forwarded):
    client = server.connect()
    for _ in range(3):
        client.send("ok-1", b"before")
    server.reload([*RULES, denying(adapter, "write", "ok-1")])
    with pytest.raises(Refusal):
        client.send("ok-1", b"denied")
    server.reload(RULES)
    client.send("ok-1", b"afresh")
    assert [len(forwarded(body)) for body in (b"before", b"denied", b"afresh")] == [3, 0, 1]


@pytest.mark.parametrize("adapter", [each for each in ADAPTERS if each.second_login], ids=str)
def test_a_new_login_clears_verdicts(adapter, start, forwarded, tmp_path):
    signer = Signer()
    everything = {"allow": "all", "brokers": "*"}
    rules = [
        *RULES,
        {"groups": "team", "resource": "ok-*", **everything},
        {"users": "*", "resource": "public", **everything},
    ]
    server = start(rules, tokens=[trusting(tmp_path, signer)])
    first, second = {
        "token": [("tina", signer.token(groups=groups)) for groups in (["team"], [])],
        "user": [("alice", "alice-pw"), ("nobody", "nobody-pw")],
    }[adapter.second_login]
    client = server.connect(*first)
    for _ in range(3):
        client.send("ok-1", b"before")
    adapter.log_in_again(client, *second)
    with pytest.raises(Refusal):
        client.send("ok-1", b"denied")
    client.send("public", b"served")
    assert [len(forwarded(body)) for body in (b"before", b"denied", b"served")] == [3, 0, 1]


def test_a_revocation_stops_a_consumer(adapter, server, broker):
    client, late = server.connect(), b"late" * 3000
    assert can_receive(client, broker, "ok-1")
    client.ask()
    wait_until(lambda: "ok-1" in broker.consumers)
    server.reload([*RULES, denying(adapter, "read", "ok-1")])
    revoked = server.wait_for("revoked", user="alice", action="read")
    assert revoked.get("routing_key", revoked["resource"]) == "ok-1"
    if not adapter.polls:
        wait_until(lambda: "ok-1" not in broker.consumers)
    broker.deliver("ok-1", late)
    with pytest.raises(Refusal):
        client.take()
    with contextlib.suppress(OSError):  # a protocol may stop a consumer by ending its connection
        client.send("ok-2", b"its answer follows the delivery")
        client.socket.shutdown(socket.SHUT_RDWR)
    assert server.wait_for("closed", user="alice")["bytes_out"] < len(late)


@pytest.mark.parametrize("action", ["write", "read"])
def test_explain_equals_the_filter(adapter, start, broker, action):
    server = start(
        [
            *RULES,
            denying(adapter, "write", "ok-read"),
            denying(adapter, "read", "ok-write"),
            {"users": "alice", "allow": "all", "resource": {"regex": "n[0-9]+"}, "brokers": "*"},
            {"users": "bob", "allow": "all", "resource": "bobs", "brokers": "*"},
        ]
    )
    expected = {"ok-1": True, "ok-read": action == "read", "ok-write": action == "write"}
    expected |= {"n12": True, "n12x": False, "bobs": False, "xok-1": False}
    # For the last ones, the answer depends on how the broker reads a name.
    for name in [*expected, "OK-1", *adapter.indirect_destinations]:
        client = server.connect()
        passed = can_send(client, name) if action == "write" else can_receive(client, broker, name)
        options = ["--user", "alice", "--listener", adapter.protocol]
        named = adapter.named(name)
        options += ["--routing-key", name] if "routing_key" in named else []
        explained = CliRunner().invoke(
            main,
            ["explain", str(server.config), *options, action, adapter.kind, named[adapter.kind]],
        )
        assert (explained.exit_code == 0) == passed, (name, explained.output)
        assert passed == expected.get(name, passed), name


class BudgetSpy:
    """Takes the place of the variable that holds the budget which pays for a slow match."""

    def __init__(self, variable, thread):
        self.set, self.reset = variable.set, variable.reset
        self.metered, self.unmetered = 0, []
        self._variable, self._thread = variable, thread

    def get(self):
        paying = self._variable.get()
        if paying is not None:
            self.metered += 1
        elif threading.current_thread() is self._thread:
            self.unmetered.append("".join(traceback.format_stack(limit=15)))
        return paying


def test_every_decision_is_metered(adapter, start, broker, monkeypatch):
    everywhere = {"users": "alice", "brokers": "*"}
    rules = [
        {**everywhere, "allow": "all", "resource": "*"},
        {**everywhere, "allow": "all", "resource": {"regex": ".*[0-9]+"}},
        {**everywhere, "deny": ["read", "write"], "resource": {"regex": ".*(secret)+"}},
    ]
    server = start(rules)
    [(private, variable)] = inspect.getmembers(budget, lambda each: isinstance(each, ContextVar))
    monkeypatch.setattr(budget, private, spy := BudgetSpy(variable, server.thread))
    for name in ("ok-1", "secret", *adapter.indirect_destinations):
        can_send(server.connect(), name)
        can_receive(server.connect(), broker, name)
    server.reload()
    server.connect().send("ok-2", b"sent")
    assert spy.metered
    assert not spy.unmetered, spy.unmetered[0]
