"""`limits.memory` holds. What mqgate keeps is measured by tracemalloc, not by its own accounts."""

import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mqgate
from tests.conformance.server import WAIT_SECONDS, wait_until
from tests.support.drivers.base import Refusal

MIB = 1 << 20
LIMITS = {"frame_size": MIB, "memory": 2 * MIB}
BODY_BYTES = MIB - 10_000
SENDERS = 10  # with three quarters of a frame each, they send over three times the budget
# For each connection: the bytes that the budget leaves out, and the objects that describe a frame.
OVERHEAD_BYTES = 64 << 10


@pytest.fixture
def server(start):
    return start(limits=LIMITS)


@pytest.fixture
def held():
    """Gives the bytes that mqgate's code has allocated, and not freed, since the first call."""
    own_code = [tracemalloc.Filter(True, f"{Path(mqgate.__file__).parent}/*")]

    def held():
        if not tracemalloc.is_tracing():
            tracemalloc.start()
        return sum(each.size for each in tracemalloc.take_snapshot().filter_traces(own_code).traces)

    yield held
    tracemalloc.stop()


def large_body(number=0):
    return (b"large %d " % number).ljust(BODY_BYTES - 4, b".") + b" end"


def wait_until_reading_stops(server, at_least):
    def has_stopped():
        before = server.bytes_read()
        time.sleep(0.2)
        return at_least <= before == server.bytes_read()

    wait_until(has_stopped)


def test_half_sent_frames_stay_within_the_budget_and_all_complete(server, broker, held):
    clients = [server.connect() for _ in range(SENDERS)]
    bystander = server.connect("bob")
    for client in (*clients, bystander):
        client.send("ok-1", b"now the code is loaded")
    go_on = threading.Event()
    held()
    with ThreadPoolExecutor(SENDERS) as threads:
        sends = [
            threads.submit(client.send_with_pause, "ok-1", large_body(number), go_on.wait)
            for number, client in enumerate(clients)
        ]
        try:
            wait_until_reading_stops(server, at_least=BODY_BYTES // 2)
            assert held() <= LIMITS["memory"] + SENDERS * OVERHEAD_BYTES
            bystander.send("ok-1", b"small")
            bystander.send("ok-1", b"." * 100_000)  # too large to pass outside the budget
        finally:
            go_on.set()
        for send in sends:
            send.result(WAIT_SECONDS)
    whole = [each for each in broker.connections if len(each.received) > BODY_BYTES]
    assert sum(b"large" in each.received and b" end" in each.received for each in whole) == SENDERS
    wait_until(lambda: held() <= SENDERS * OVERHEAD_BYTES)


def test_a_frame_whose_start_is_denied_is_not_held(server, forwarded, held):
    client = server.connect()
    client.send("ok-1", b"now the code is loaded")

    def measure():
        # gRPC tells the client to stop sending, so not all of the bytes need arrive.
        wait_until_reading_stops(server, at_least=50_000)
        assert held() < BODY_BYTES // 8

    held()
    with pytest.raises(Refusal):
        client.send_with_pause("no", large_body(), measure)
    client.send("ok-1", b"still served")
    assert not forwarded(b"large")
    assert not forwarded(b"....")


def test_a_stalled_frame_ends_its_connection(server, monkeypatch):
    stalling, idle = server.connect(), server.connect("bob")
    monkeypatch.setattr("mqgate.server.metering.MAX_STALL_SECONDS", 0.3)

    def stall():
        assert "unfinished" in server.wait_for("closed", user="alice")["reason"]

    with pytest.raises((Refusal, ConnectionError)):
        stalling.send_with_pause("ok-1", b"." * 200_000, stall)
    idle.send("ok-1", b"silence between frames is no stall")
