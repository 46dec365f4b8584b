"""Connections that have yet to log in cannot keep others out."""

import contextlib
import resource
import socket

import pytest

from tests.support.gate import gate, serve, write_files
from tests.support.processes import HOST, eventually
from tests.support.toy.broker import ToyClient, toy_broker
from tests.support.toy.install import installed

USERS = {"ann": {"password": "ann-pw"}}
RULES = [{"users": "ann", "allow": "write", "queue": "*"}]
LOGIN = "LOGIN ann ann-pw"
OTHER_HOST = "127.0.0.2"


@pytest.fixture
def listener():
    with installed(), toy_broker() as broker:
        yield {"protocol": "line", "broker_type": "toy", "upstream": broker.upstream}


@pytest.fixture
def idle():
    with contextlib.ExitStack() as stack:
        yield lambda port, source=HOST: stack.enter_context(
            socket.create_connection((HOST, port), 30, (source, 0))
        )


def logs_in(port):
    with contextlib.suppress(ConnectionError), ToyClient(port) as client:
        return client.send(LOGIN) == ["OK"]
    return False


@pytest.mark.parametrize(("limit", "workers"), [("pending_logins", 2), ("connections", 1)])
def test_a_flood_evicts_only_its_own(tmp_path, listener, idle, limit, workers):
    with (
        gate(tmp_path, listener, USERS, RULES, limits={limit: 10}, workers=workers) as running,
        ToyClient(running.port) as logged_in,
        ToyClient(running.port) as slow,
    ):
        assert logged_in.send(LOGIN) == ["OK"]
        flood = [idle(running.port, OTHER_HOST) for _ in range(50)]
        assert logs_in(running.port)
        assert flood[0].recv(1) == b""
        reason = f"evicted before its login, at limits.{limit}"
        running.wait_for("closed", peer=OTHER_HOST, reason=reason)
        assert slow.send(LOGIN) == logged_in.send("PUT a hello") == ["OK"]


@pytest.mark.parametrize("limit", ["pending_logins", "connections_per_address"])
def test_the_oldest_makes_room_for_its_own_address(tmp_path, listener, idle, limit):
    with gate(tmp_path, listener, USERS, RULES, limits={limit: 2}) as running:
        oldest, newer = idle(running.port), idle(running.port)
        eventually(lambda: logs_in(running.port))
        assert oldest.recv(1) == b""
        running.wait_for("closed", reason=f"evicted before its login, at limits.{limit}")
        newer.sendall(f"{LOGIN}\n".encode())
        assert newer.recv(3) == b"OK\n"


def test_idle_connections_give_up_their_file_descriptors(tmp_path, listener, idle):
    with serve(write_files(tmp_path, listener, USERS, RULES)) as running:
        resource.prlimit(running.process.pid, resource.RLIMIT_NOFILE, (128, 128))
        for _ in range(50):
            idle(running.port, OTHER_HOST)
        assert logs_in(running.port)
        reason = "evicted before its login, at the limit on file descriptors"
        running.wait_for("closed", reason=reason)
