"""Fuzz targets for STOMP in front of RabbitMQ."""

import contextlib
import itertools
import re

from mqgate.errors import ProtocolError
from tests.brokers.rabbitmq.stomp.open_connection import (
    OpenConnection,
    frame,
    receipt,
    send,
    stomp_harness,
    subscribe,
)

_RANDOM = re.compile(rb"mqgate-[0-9a-f]{32}|stomp-subscription-[\w-]{22}")
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"c": b":", b"\\": b"\\"}


def _sessions():
    """A login is slow, but a session keeps the caches of each filter that has used it."""
    harness = stomp_harness()
    harness.record = lambda event, fields: None
    while True:
        yield from itertools.repeat(harness.session(), 1000)


_SESSIONS = _sessions()


def as_the_broker_reads(data):
    """Each frame's command, headers and body. It fails on whatever the broker would not take."""
    frames = []
    while data := data.lstrip(b"\n"):
        head, _, data = data.partition(b"\n\n")
        command, *lines = head.split(b"\n")
        assert b"\r" not in head
        headers = {}
        for line in lines:
            name, value = (
                re.sub(rb"\\(.?)", lambda found: _ESCAPES[found[1]], each)
                for each in line.split(b":", 1)
            )
            headers.setdefault(name, value)
        is_counted = command == b"SEND" and b"content-length" in headers
        end = int(headers[b"content-length"]) if is_counted else data.index(0)
        assert data[end] == 0
        frames.append((command, headers, data[:end]))
        data = data[end + 1 :]
    return frames


def forwarded(pieces, cached=True):
    connection = OpenConnection(next(_SESSIONS))
    if not cached:
        connection.filter._client._verdicts.remember = lambda send, exchange: None
    with contextlib.suppress(ProtocolError):
        for piece in pieces:
            connection.filter.from_client(piece)
    return as_the_broker_reads(_RANDOM.sub(lambda it: b"." * len(it[0]), connection.to_broker()))


def client_stream(data, size=None):
    size = size or len(data) % 40 + 1
    whole = forwarded([data])
    assert forwarded(data[at : at + size] for at in range(0, len(data), size)) == whole
    assert forwarded([data], cached=False) == whole
    return whole


def broker_stream(data):
    connection = OpenConnection(next(_SESSIONS))
    connection.client(send("mine", receipt="1"), send("theirs"))
    middle = len(data) // 2
    assert data.startswith(connection.broker(data[:middle]) + connection.broker(data[middle:]))


TARGETS = {target.__name__: target for target in (client_stream, broker_stream)}
SEEDS = {
    "client_stream": [
        send("/queue/mine", receipt="1", content_length=5, user_id="alice", a=r"b\c") * 3,
        send("/topic/ok.1", reply_to="/temp-queue/a") * 2 + b"\r\n" + frame("ACK", id="1"),
        frame("BEGIN", transaction="t")
        + send("mine", transaction="t", x_dead_letter_exchange="mine") * 2
        + frame("COMMIT", transaction="t"),
        subscribe("/topic/ok.#", durable="true", x_queue_name="mine")
        + frame("UNSUBSCRIBE", id="1", durable="true"),
    ],
    "broker_stream": [frame("MESSAGE", b"a\0b", content_length=3) + b"\n" + receipt("1")],
}
