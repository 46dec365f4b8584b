"""A relay in front of a broker, which keeps the requests that pass."""

import contextlib
import socket
import socketserver
import threading

from tests.brokers.kafka.harness import decoded, header_of
from tests.support.processes import HOST


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with socket.create_connection((HOST, self.server.broker_port)) as broker:
            broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._pass_answers, args=(broker,), daemon=True)
            answers.start()
            with contextlib.suppress(OSError):
                while size := self.rfile.read(4):
                    request = size + self.rfile.read(int.from_bytes(size))
                    self.server.frames.append(request)
                    broker.sendall(request)
                broker.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _pass_answers(self, broker):
        with contextlib.suppress(OSError):
            while data := broker.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


class Tap(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker_port):
        super().__init__((HOST, 0), _Connection)
        self.broker_port = broker_port
        self.address = f"{HOST}:{self.server_address[1]}"
        self.frames = []

    def requests(self, api):
        """Each with its version."""
        found = (each for each in list(self.frames) if header_of(each).api == api)
        return [(header_of(each).version, decoded(each)) for each in found]


@contextlib.contextmanager
def tap(broker_port):
    with Tap(broker_port) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
