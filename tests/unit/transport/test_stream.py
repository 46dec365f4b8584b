"""A stream's TLS, against trio's."""

import contextlib
import random
import socket
import ssl

import pytest
import trio
import trio.testing
import trustme

from mqgate.errors import Disconnected
from mqgate.transport.stream import Stream
from mqgate.transport.tls import Tls
from tests.unit.transport.sockets import tcp_pair


def contexts():
    authority = trustme.CA()
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("mq").configure_cert(ours)
    authority.configure_trust(theirs)
    return ours, theirs


@contextlib.asynccontextmanager
async def secured(version):
    """A stream that has done its handshake, and its client."""
    ours, theirs = contexts()
    theirs.maximum_version = version
    near, far = tcp_pair()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 50_000)
    with trio.fail_after(60), Stream(near, "client") as stream:
        client = trio.SSLStream(far, theirs, server_hostname="mq")
        async with far:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(client.do_handshake)
                await stream.start_tls(ours)
            yield stream, client


versions = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])


@versions
async def test_a_backlog_arrives_whole_and_in_order(version):
    chance = random.Random(1)
    chunks = [chance.randbytes(size) for size in (1, 16_384, 16_385, 3_000_000, 7, 300_000)]
    whole = b"".join(chunks)
    async with secured(version) as (stream, client), trio.open_nursery() as nursery:
        stream.push(chunks[:2])
        stream.push(chunks[2:5])
        stream.push(chunks[5:])
        assert stream.backlog
        nursery.start_soon(stream.flush)
        received = bytearray()
        while len(received) < len(whole):
            received += await client.receive_some()
        assert received == whole
        nursery.start_soon(client.send_all, whole)
        assert await stream.read_exactly(len(whole)) == whole
    assert stream.sent == stream.received == len(whole)


@versions
async def test_data_comes_ahead_of_a_close_notify_that_leaves_the_socket_open(version):
    async with secured(version) as (stream, client), trio.open_nursery() as nursery:
        await client.send_all(b"last words")
        nursery.start_soon(client.unwrap)
        await trio.testing.wait_all_tasks_blocked()
        assert await stream.receive() == b"last words"
        with pytest.raises(Disconnected, match="closed the connection"):
            await stream.receive()
        nursery.cancel_scope.cancel()


@versions
async def test_bytes_from_outside_tls_end_the_stream(version):
    async with secured(version) as (stream, client):
        await client.transport_stream.send_all(b"\x17\3\3\0\x20" + bytes(32))
        with pytest.raises(Disconnected, match="lost the client"):
            await stream.receive()
        assert stream.received == 0


async def test_what_comes_with_the_end_of_the_handshake_is_kept():
    ours, theirs = contexts()
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = theirs.wrap_bio(incoming, outgoing, server_hostname="mq")
    near, far = tcp_pair()

    async def greet():
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                client.write(b"hello")
                return await far.send_all(outgoing.read())
            await far.send_all(outgoing.read())
            incoming.write(await far.receive_some())

    with trio.fail_after(60), Stream(near, "client") as stream:
        async with far, trio.open_nursery() as nursery:
            nursery.start_soon(greet)
            await stream.start_tls(ours)
            assert await stream.receive() == b"hello"


def test_connections_that_share_buffers_get_none_of_each_other_s_bytes():
    ours, theirs = contexts()

    def pair():
        server, client = Tls(ours, None), Tls(theirs, "mq")
        client.handshake(b"")
        server.handshake(client.output())
        assert client.handshake(server.output())
        assert server.handshake(client.output())
        return server, client

    chance, pairs = random.Random(1), [pair() for _ in range(3)]
    messages = [chance.randbytes(100_000) for _ in pairs]
    records = [it[1].encrypt(memoryview(data)) for it, data in zip(pairs, messages, strict=True)]
    received = [b""] * len(pairs)
    for at in range(0, len(records[0]), 7001):
        for index, (server, _) in enumerate(pairs):
            # In between, others fail or close with bytes left over, and have alerts to send.
            (broken, _), (closing, client) = pair(), pair()
            with pytest.raises(ssl.SSLError):
                broken.decrypt(b"\x17\3\3\0\x20" + bytes(1000))
            with pytest.raises(ssl.SSLError):
                Tls(ours, None).handshake(b"GET / HTTP/1.1\r\n" * 100)
            assert closing.decrypt(client.close_notify() + b"left over") == b""
            received[index] += server.decrypt(records[index][at : at + 7001])
    assert received == messages
    for server, client in pairs:
        assert client.decrypt(server.encrypt(memoryview(b"answer"))) == b"answer"


async def test_a_backlog_counts_each_piece_of_memory_that_it_keeps_once():
    near, far = tcp_pair()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 50_000)
    whole = memoryview(bytes(20_000_000))
    with Stream(near, "client") as stream:
        async with far:
            assert not stream.push([whole[:10_000_000], b"edited", whole[-10:]])
            assert len(whole) < stream.backlog_size < 1.01 * len(whole)
