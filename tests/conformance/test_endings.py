"""How a connection ends: by a drain, or because the broker is away."""

import contextlib
import gc
import re
import socket
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from mqgate.runtime.filter import Filter
from tests.conformance.server import WAIT_SECONDS, wait_until
from tests.support.drivers.base import Refusal
from tests.support.processes import HOST, free_port
from tests.support.stand_ins import stand_in


def test_a_drain_loses_nothing(adapter, server, broker, forwarded):
    client = server.connect()
    client.send("ok-1", b"now the verdict is cached")
    bodies = [b"in flight %d" % number for number in range(5)]
    with ThreadPoolExecutor(1) as thread:
        with broker.holding_answers():
            client.socket.sendall(b"".join(client.message("ok-1", body) for body in bodies))
            wait_until(lambda: forwarded(bodies[0]))
            drained = thread.submit(server.drain)
            time.sleep(0.4)  # time for a drain that is too hasty to hang up
        try:
            for _ in bodies:
                client.await_acknowledgement()
        except Refusal as refusal:
            if not (adapter.leaving and re.search(adapter.leaving, repr(refusal))):
                raise
        server.wait_for("closed", user="alice", reason="shutting down")
        with contextlib.suppress(OSError):  # mqgate would linger for it
            client.socket.shutdown(socket.SHUT_RDWR)
        drained.result(WAIT_SECONDS)
    assert [len(forwarded(body)) for body in bodies] == [1] * len(bodies)


@contextlib.contextmanager
def refusing(protocol):
    yield f"{HOST}:{free_port()}"


@contextlib.contextmanager
def hanging(protocol):
    with socket.create_server((HOST, 0)) as listening:  # the kernel accepts, and nobody reads
        yield f"{HOST}:{listening.getsockname()[1]}"


@contextlib.contextmanager
def closing(protocol):
    with stand_in(protocol, serve=lambda connection: ()) as broker:
        yield broker.listener["upstream"]["address"]


@pytest.mark.parametrize("faulty_broker", [refusing, hanging, closing])
def test_a_broker_that_is_away_is_logged_and_told_to_the_client(
    adapter, start, faulty_broker, monkeypatch
):
    monkeypatch.setattr("mqgate.runtime.upstream.ANSWER_SECONDS", 0.3)
    with faulty_broker(adapter.protocol) as address:
        server = start(address=address)
        with pytest.raises((Refusal, ConnectionError)) as told:
            server.connect().send("ok-1", b"never acknowledged")
        assert re.search(adapter.unavailable, repr(told.value))
        wait_until(lambda: any("peer" in each for each in server.events("broker_unavailable")))


def test_a_login_is_told_to_retry_until_every_source_has_been_read(adapter, server, forwarded):
    server.await_source()
    with pytest.raises((Refusal, ConnectionError)) as told:
        server.connect().send("ok-1", b"too early")
    assert re.search(adapter.not_ready, repr(told.value))
    server.wait_for("refused", reason="a source of rules has not been read yet")
    server.reload()
    server.connect().send("ok-1", b"in time")
    assert (len(forwarded(b"too early")), len(forwarded(b"in time"))) == (0, 1)
    assert not server.events("login_failed")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("ending", ["hang-up", "in mid-frame", "revocation"])
def test_a_closed_connection_frees_its_filter_without_the_collector(
    server, broker, no_collector, ending
):
    client = server.connect()
    for _ in range(2):
        client.send("ok-1", b"allowed")
    with pytest.raises(Refusal):
        client.send("no", b"denied")
    client.subscribe("ok-1")
    broker.deliver("ok-1", b"delivered")
    client.receive()
    client.ask()
    [connection] = server.connections()
    [filter] = [
        weakref.ref(each)
        for each in gc.get_objects()
        if Filter in type(each).__mro__ and each.session.id == connection["id"]
    ]
    if ending == "in mid-frame":
        client.socket.sendall(client.message("ok-1", b"." * 30_000)[:20_000])
    if ending == "revocation":
        server.reload([{"users": "alice", "deny": "connect", "brokers": "*"}])
    else:
        client.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: not server.connections())
    assert filter() is None
