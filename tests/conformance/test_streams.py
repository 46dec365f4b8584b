"""What arrives, and in which order, does not depend on how the bytes were cut or judged."""

import itertools
import random
import socket
import uuid

import pytest

from mqgate.transport.stream import Stream
from tests.conformance.adapters import ADAPTERS
from tests.conformance.server import wait_until
from tests.support.drivers.base import Refusal

MESSAGES = [
    (destination, b"message %d" % number + b"." * padding)
    for number, (destination, padding) in enumerate(
        [("ok-1", 0), ("ok-1", 0), ("ok-1", 0), ("ok-2", 1500), ("ok-1", 0), ("ok-2", 1500)]
    )
]


@pytest.fixture
def converse(server, broker, forwarded, monkeypatch):
    """Publishes and consumes on a new connection. Gives the messages as the broker got them."""
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=1))  # the same ids each time

    def converse(before_each=None):
        earlier = len(forwarded(b"message "))
        client = server.connect()
        if before_each:
            for message in MESSAGES:
                before_each()
                client.send(*message)
        else:
            client.socket.sendall(b"".join(client.message(*message) for message in MESSAGES))
            for _ in MESSAGES:
                client.await_acknowledgement()
        with pytest.raises(Refusal):
            client.send("secret", b"message that is denied")
        client.subscribe("ok-1")
        broker.deliver("ok-1", body := bytes(range(32, 256)) * 4)
        assert client.receive() == [body]
        client.socket.shutdown(socket.SHUT_RDWR)
        wait_until(lambda: not server.connections() and "ok-1" not in broker.consumers)
        frames = forwarded(b"message ")[earlier:]
        assert all(body in frame for (_, body), frame in zip(MESSAGES, frames, strict=True))
        return frames

    return converse


def test_any_cut_of_the_stream_gives_the_same_bytes(converse, monkeypatch):
    whole, receive_now = converse(), Stream.receive_now

    def receive_less(stream, most=None, *arguments, **options):
        size = next(sizes)
        return receive_now(stream, min(most or size, size), *arguments, **options)

    for seed, largest in enumerate([1, 3, 16, 100, 100, 700, 700]):
        sizes = itertools.cycle(random.Random(seed).choices(range(1, largest + 1), k=1000))
        monkeypatch.setattr(Stream, "receive_now", receive_less)
        assert converse() == whole, f"reads of up to {largest} bytes"


def test_the_fast_path_equals_the_slow_one(converse, server):
    """Only a message with a cached verdict takes the fast path, and a reload clears them all."""
    slow = converse(before_each=server.reload)
    assert converse(before_each=lambda: None) == slow
    assert converse() == slow


def test_a_denial_does_not_overtake_an_earlier_answer(server, broker, forwarded):
    client = server.connect()
    client.send("ok-1", b"now the verdict is cached")
    with broker.holding_answers():
        client.socket.sendall(client.message("ok-1", b"first") + client.message("no", b"second"))
        wait_until(lambda: forwarded(b"first"))
    client.await_acknowledgement()
    with pytest.raises(Refusal):
        client.await_acknowledgement()


class CapturingSocket:
    """Keeps what a client sends. With `muted`, the bytes go no further."""

    def __init__(self, client, muted):
        self.sent, self.muted = b"", muted
        self._socket = client.socket
        client.socket = getattr(client, "client", client).socket = self

    def sendall(self, data):
        self.sent += data
        if not self.muted:
            self._socket.sendall(data)

    def __getattr__(self, name):
        return getattr(self._socket, name)


@pytest.mark.parametrize("adapter", [each for each in ADAPTERS if each.answers_login], ids=str)
def test_a_denial_does_not_overtake_the_answer_to_the_login(server):
    # One client shows what the bytes are. A second sends them all at once, and reads the answers.
    first = server.dial()
    recording = CapturingSocket(first, muted=False)
    first.log_in("alice", "alice-pw")
    pipelined = recording.sent + first.message("no", b"denied")
    first.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: not server.connections())

    second = server.dial()
    second.socket.sendall(pipelined)
    already_sent = CapturingSocket(second, muted=True)
    second.log_in("alice", "alice-pw")
    second.message("no", b"denied")
    already_sent.muted = False
    with pytest.raises(Refusal):
        second.await_acknowledgement()
    server.wait_for("denied", user="alice", action="write")
