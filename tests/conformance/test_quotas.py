"""Quotas hold on every protocol. How closely is measured in tests/bench/bench_quotas.py."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqgate.runtime.memory import MemoryBudget
from tests.conformance.conftest import RULES
from tests.conformance.server import WAIT_SECONDS, wait_until
from tests.support.drivers.base import Refusal

FILLER = b"~"


def with_quota(**keys):
    return json.dumps({"rules": RULES, "quotas": [{"users": "alice", **keys}]})


def test_bytes_in_slows_a_sender_and_loses_nothing(start, forwarded):
    server = start(with_quota(bytes_in="100KB/s"))
    client = server.connect()
    bodies = [b"<%d>" % number + FILLER * 10_000 for number in range(13)]
    for body in bodies:
        client.send("ok-1", body)
    assert "rules.yaml:" in server.wait_for("throttled", user="alice", reason="bytes_in")["quota"]
    assert all(len(forwarded(body)) == 1 for body in bodies)
    assert not server.events("closed")


def test_bytes_out_slows_a_consumer_and_loses_nothing(start, broker):
    server = start(with_quota(bytes_out="100KB/s"))
    client = server.connect()
    client.subscribe("ok-1")
    client.ask()
    wait_until(lambda: "ok-1" in broker.consumers)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(broker.consumers["ok-1"].deliver, FILLER * 130_000)
        assert client.take() == [FILLER * 130_000]
    server.wait_for("throttled", user="alice", reason="bytes_out")
    assert not server.events("closed")


def test_each_forwarded_message_is_counted_once(start):
    server = start(admin={"listen": "127.0.0.1:1", "user_metrics": 5})
    client = server.connect()
    for size in (1, 1, 1, 100_000, 300_000, 1):
        client.send("ok-1", FILLER * size)
    with pytest.raises(Refusal):
        client.send("no", FILLER)
    assert server.user_counts("alice")["messages_in"] == 6


def test_a_user_over_quota_is_held_until_a_reload_lifts_it(start, forwarded):
    server = start(with_quota(messages_in="0.001/s"))
    client, bystander = server.connect(), server.connect("bob")
    client.send("ok-1", b"first")
    server.wait_for("throttled", user="alice", reason="messages_in")
    with ThreadPoolExecutor(1) as threads:
        held = threads.submit(client.send, "ok-1", b"second")
        try:
            for _ in range(20):
                bystander.send("ok-1", b"bystander")
            assert not forwarded(b"second")
        finally:
            server.reload(RULES)
        held.result(WAIT_SECONDS)
    assert len(forwarded(b"second")) == 1
    assert not server.events("throttled", user="bob")


def test_a_new_connection_does_not_escape_the_debt(start):
    server = start(with_quota(messages_in="0.001/s"))
    with server.connect() as client:
        client.send("ok-1", b"first")
    server.wait_for("closed", user="alice")
    with ThreadPoolExecutor(1) as threads:
        connecting = threads.submit(server.connect)
        try:
            wait_until(lambda: len(server.events("throttled", user="alice")) == 2)
        finally:
            server.reload(RULES)
        connecting.result(WAIT_SECONDS)


def test_a_pause_in_the_middle_of_a_frame_is_no_stall(start, forwarded, monkeypatch):
    server = start()
    client = server.connect()
    monkeypatch.setattr(MemoryBudget, "MAX_STALL_SECONDS", 0.3)
    server.reload(with_quota(bytes_in="10B/s"))
    with ThreadPoolExecutor(1) as threads:
        sending = threads.submit(client.send, "ok-1", FILLER * 100_000)
        try:
            server.wait_for("throttled", reason="bytes_in")
            time.sleep(2 * MemoryBudget.MAX_STALL_SECONDS)
            assert not sending.done()
        finally:
            monkeypatch.undo()
            server.reload(RULES)
        sending.result(WAIT_SECONDS)
    assert not server.events("closed")


def test_connections_refuses_new_logins_and_closes_none(start):
    server = start()
    first, second = server.connect(), server.connect()
    server.reload(with_quota(connections=2))
    with pytest.raises((Refusal, ConnectionError, AssertionError)):
        server.connect().send("ok-1", b"third")
    server.wait_for("refused", user="alice", reason="the quota on connections")
    server.connect("bob").send("ok-1", b"another user")
    second.send("ok-1", b"still served")
    first.__exit__()
    wait_until(lambda: [row["user"] for row in server.connections()].count("alice") == 1)
    server.connect().send("ok-1", b"there is room again")
