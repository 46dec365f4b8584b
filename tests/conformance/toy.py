"""A client and a stand-in for the toy's protocol: all that a new one needs, beside its adapter."""

import socket
from functools import partial

from tests.support.drivers.base import Driver, Refusal, arrived
from tests.support.processes import HOST


class Line(Driver):
    protocol = "line"

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port))
        self._lines = self.socket.makefile("rb")

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def _read(self):
        line = arrived(self._lines.readline()).rstrip(b"\n")
        if line.startswith(b"ERR"):
            raise Refusal(line)
        return line

    def _call(self, command):
        self.socket.sendall(f"{command}\n".encode())
        self.await_acknowledgement()

    def log_in(self, user, password):
        self._call(f"LOGIN {user} {password}")

    def message(self, destination, body):
        return b"PUT %b %b\n" % (destination.encode(), body)

    def await_acknowledgement(self):
        assert self._read() == b"OK"

    def subscribe(self, destination, offset=0):
        self._call(f"SUB {destination}")

    def take(self):
        _, _, body = self._read().split(b" ", 2)
        return [body]


def serve_lines(connection):
    rest = b""
    while True:
        *lines, rest = (rest + connection.read_some()).split(b"\n")
        for line in lines:
            if line.startswith(b"LOGIN ") and not connection.accepts(
                *line.decode().split(" ", 2)[1:]
            ):
                yield b"ERR wrong login\n"
                return
            yield b"OK\n"
            if line.startswith(b"SUB "):
                queue = line.removeprefix(b"SUB ")
                connection.add_consumer(queue.decode(), partial(_delivery, queue))


def _delivery(queue, body):
    return b"MSG %b %b\n" % (queue, body)
