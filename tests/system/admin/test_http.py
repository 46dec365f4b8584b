"""Bad, large and slow requests."""

import contextlib
import socket

import pytest
import trio

from mqgate.admin import http
from tests.support.processes import HOST

GET = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /api/reload HTTP/1.1\r\nHost: localhost\r\n"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"CONNECT\nlogin:a\npasscode:hunter2\n\n\0", 400),
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"GET /healthz HTTP/1.1\r\n\r\n", 400),
        (GET + b"Authorization Basic hunter2\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 501),
        (GET + b"X: " + b"x" * 20_000 + b"\r\n\r\n", 431),
        (GET + b"X: x\r\n" * 5000, 431),
        (POST + b"Content-Length: 99999999999\r\n\r\n" + b"x" * 100_000, 413),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 5000, 413),
    ],
    ids=lambda value: value if isinstance(value, int) else len(value),
)
def test_a_bad_request_is_refused_and_not_quoted(shared, sent, status):
    answer = shared.raw(sent)
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert b'{"error": ' in answer
    assert b"hunter2" not in answer
    assert shared.http.get("/healthz").text == "ok\n"


def test_pipelined_head_and_old_requests_are_answered_in_order(shared):
    head = GET.replace(b"GET", b"HEAD")
    answer = shared.raw(head + b"\r\n" + GET + b"\r\n" + b"GET /nothing HTTP/1.0\r\n\r\n")
    first, second, third = answer.split(b"HTTP/1.1 ")[1:]
    assert first.endswith(b"\r\n\r\n")
    assert second.endswith(b"\r\n\r\nok\n")
    assert third.startswith(b"404")


def test_a_wrong_method_names_the_right_one(shared):
    answer = shared.http.get("/api/reload")
    assert (answer.status_code, answer.headers["Allow"]) == (405, "POST")


def test_idle_clients_keep_out_neither_probes_nor_traffic(shared):
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((HOST, shared.port), 30))
            for _ in range(2 * http.MAX_CLIENTS)
        ]
        assert shared.raw(GET + b"Connection: close\r\n\r\n").startswith(b"HTTP/1.1 200")
        assert idle[0].recv(1) == b""
        with shared.client() as connection:
            assert connection.channel().queue_declare("orders.idle").method.queue == "orders.idle"


async def test_a_slow_request_gets_408(autojump_clock):
    with (
        socket.create_server((HOST, 0)) as listening,
        socket.create_connection(listening.getsockname()) as client,
    ):
        client.sendall(GET)
        # This clock skips every wait, so the server starts only when its input is there.
        await trio.lowlevel.wait_readable(listening)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(http.HttpServer(None, lambda: None, pytest.fail).run, listening)
            await trio.lowlevel.wait_readable(client)
            nursery.cancel_scope.cancel()
        assert client.recv(4096).startswith(b"HTTP/1.1 408")
