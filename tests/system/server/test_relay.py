"""The relay between two socket pairs, under a filter that does as its input says."""

import contextlib
import gc
import random
import socket
import weakref

import pytest
import trio
import trio.testing

from mqgate.addresses import Endpoint, parse_ip
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.server.connection import AcceptedClient, Connection
from mqgate.server.poller import Poller
from mqgate.transport.stream import READ_SIZE, Stream
from tests.support.sessions import FilterHarness


class Obedient(Filter):
    def from_client(self, data):
        if data == b"bug":
            raise ZeroDivisionError("hunter2")
        if data.startswith(b"a"):
            self.start_task(trio.lowlevel.checkpoint, lambda _: self.to_client.append(data))
        else:
            (self.to_client if data.startswith(b"e") else self.to_broker).append(data)

    def from_broker(self, data):
        self.to_client.append(data)

    def end(self, ending, reason):
        self.to_client.append(b"goodbye")  # and waits for an answer that never comes

    def rules_changed(self):
        raise ZeroDivisionError

    def consuming(self):
        return []


class Pairs:
    """A frontend whose broker is the other end of a socket pair."""

    def __init__(self, rig):
        self.context = rig.context

    async def handshake(self, session, client):
        await session.log_in(b"alice", b"alice-pw")
        session.links.append(Stream(self.upstream, "broker"))
        return Obedient(session), session.links[-1]


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as server:
        far = socket.create_connection(server.getsockname())
        return server.accept()[0], trio.SocketStream(trio.socket.from_stdlib_socket(far))


@contextlib.asynccontextmanager
async def relayed(rig):
    frontend = Pairs(rig)
    (accepted, client), (frontend.upstream, broker) = tcp_pair(), tcp_pair()
    arrival = AcceptedClient("1", "amqp", parse_ip("10.0.0.1"), 1, Endpoint("127.0.0.1", 2), 30)
    connection = Connection(frontend, accepted, arrival, rig.poller)
    async with trio.open_nursery() as nursery, client, broker:
        nursery.start_soon(connection.run)
        await broker.send_all(b"!")
        assert await client.receive_some() == b"!"
        yield connection, client, broker


async def rest_of(stream):
    return b"".join([data async for data in stream])


@pytest.fixture
async def rig(nursery):
    rig = FilterHarness("amqp", [])
    rig.poller = Poller()
    nursery.start_soon(rig.poller.run)
    return rig


async def test_a_bug_of_ours_closes_its_connection_alone(rig):
    async with relayed(rig) as (_, other, other_broker), relayed(rig) as (_, client, broker):
        await client.send_all(b"bug")
        assert await rest_of(client) == await rest_of(broker) == b""
        await other.send_all(b"still here")
        assert await other_broker.receive_some() == b"still here"
    assert [event["error"] for event in rig.events("internal_error")] == ["ZeroDivisionError"]
    assert "hunter2" not in str(rig.log)


async def test_what_a_filter_holds_is_freed_with_its_connection(rig):
    gc.disable()
    try:
        async with relayed(rig) as (connection, _, _):
            filter = connection._relay.filter
            filter.partial_frame, filter.cycle = Pairs(rig), filter
            held = weakref.ref(filter.partial_frame)
        assert held() is None
    finally:
        gc.enable()


async def test_a_filter_that_fails_to_take_new_rules_is_closed(rig):
    async with relayed(rig) as (connection, client, _):
        connection.review()
        assert await rest_of(client) == b""


async def test_a_slow_broker_stops_the_reading_of_the_client_and_loses_nothing(rig):
    payload = random.Random(1).randbytes(40_000_000).replace(b"e", b"f").replace(b"a", b"f")

    async def send_and_leave(client):
        await client.send_all(payload)
        await client.aclose()

    async with relayed(rig) as (connection, client, broker), trio.open_nursery() as nursery:
        nursery.start_soon(send_and_leave, client)
        await trio.testing.wait_all_tasks_blocked(0.2)
        assert connection.client.received < len(payload)
        assert sum(map(len, connection.session.links[1].backlog)) <= READ_SIZE
        assert await rest_of(broker) == payload


@pytest.mark.parametrize("answered", [b"e", b"a"], ids=["at once", "later"])
async def test_a_client_that_reads_none_of_its_answers_is_not_read(rig, answered):
    async with relayed(rig) as (connection, client, _), trio.open_nursery() as nursery:
        nursery.start_soon(client.send_all, answered * 40_000_000)
        while not (connection.client.backlog and connection._relay.filter.client_held):
            await trio.sleep(0.01)
        await trio.testing.wait_all_tasks_blocked(0.2)
        assert sum(map(len, connection.client.backlog)) <= 8 * READ_SIZE
        nursery.cancel_scope.cancel()


async def test_a_revocation_reaches_the_filter_of_a_connection_that_is_half_lost(rig):
    async with relayed(rig) as (connection, client, _):
        connection.session.links[1]._socket.shutdown(socket.SHUT_WR)
        filter = connection._relay.filter
        connection._relay.call(filter.from_client, b"finds the broker gone")
        connection.end(CloseReason.REVOKED, "revoked")
        assert await rest_of(client) == b"goodbye"
    assert "lost the broker" in rig.events("closed")[0]["reason"]


async def test_a_client_that_ignores_a_goodbye_is_cut_off(rig):
    async with relayed(rig) as (connection, client, broker):
        connection.end(CloseReason.REVOKED, "revoked")
        assert await rest_of(client) == b"goodbye"
        assert await rest_of(broker) == b""
    assert rig.events("closed")[0]["reason"] == "revoked"
