"""The toy broker itself, in threads, and a client of its protocol."""

import contextlib
import socket
import socketserver
import threading
from collections import defaultdict

from tests.support.processes import HOST


class ToyBroker(socketserver.ThreadingTCPServer):
    """It keeps no message: each goes to those who have subscribed by then."""

    daemon_threads = True

    def __init__(self, password):
        super().__init__((HOST, 0), _Connection)
        self.login = f"LOGIN mqgate {password}\n".encode()
        self.address = f"{HOST}:{self.server_address[1]}"
        self.upstream = {"address": self.address, "username": "mqgate", "password": password}
        self.connections = 0
        self.commands = []  # every line that it has been sent after a login
        self.subscribers = defaultdict(list)


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        broker = self.server
        broker.connections += 1
        if self.rfile.readline() != broker.login:
            self.send(b"ERR wrong login\n")
            return
        self.send(b"OK\n")
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                broker.commands.append(line.decode().rstrip("\n"))
                verb, name, *_ = line.split()
                subscribers = broker.subscribers[name.lower()]
                if verb == b"SUB":
                    subscribers.append(self)
                elif verb == b"DEL":
                    subscribers.clear()
                else:
                    for subscriber in subscribers:
                        subscriber.send(b"MSG" + line.removeprefix(b"PUT"))
                self.send(b"OK\n")

    def send(self, line):
        with contextlib.suppress(OSError):  # the client has left
            self.connection.sendall(line)


@contextlib.contextmanager
def toy_broker(password="broker-pw"):
    with ToyBroker(password) as broker:
        threading.Thread(target=broker.serve_forever, args=(0.05,)).start()
        try:
            yield broker
        finally:
            broker.shutdown()


class ToyClient:
    def __init__(self, port):
        self._socket = socket.create_connection((HOST, port), 30)
        self._lines = self._socket.makefile()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def send(self, *commands):
        """Send them all at once, and return as many lines as come back."""
        self._socket.sendall("".join(f"{each}\n" for each in commands).encode())
        return [self.read() for _ in commands]

    def read(self):
        """The next line, which is empty once the connection is closed."""
        return self._lines.readline().rstrip("\n")
