"""stomp.py, with each frame's outcome awaited."""

import contextlib
import itertools
import queue

import stomp

from tests.support.processes import HOST

WAIT_SECONDS = 30
_CLASSES = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class StompError(Exception):
    pass


class StompClient(stomp.ConnectionListener):
    def __init__(self, port, user=None, password=None, version="1.2", headers=None, **options):
        self.messages = queue.Queue()
        self.errors = queue.Queue()  # those that answer no receipt
        self._answers = queue.Queue()
        self._numbers = itertools.count()
        self._connected = False
        self.connection = _CLASSES[version]([(HOST, port)], auto_decode=False, **options)
        self.connection.set_listener("", self)
        self.connection.connect(user, password or (user and f"{user}-pw"), headers=headers)
        self._outcome()

    def on_connected(self, frame):
        self._connected = True
        self._answers.put(frame)

    def on_receipt(self, frame):
        self._answers.put(frame)

    def on_error(self, frame):
        awaited = "receipt-id" in frame.headers or not self._connected
        (self._answers if awaited else self.errors).put(frame)

    def on_disconnected(self):
        self._answers.put(None)

    def on_message(self, frame):
        self.messages.put(frame)

    def _outcome(self):
        frame = self._answers.get(timeout=WAIT_SECONDS)
        if frame is None:
            raise ConnectionResetError
        if frame.cmd == "ERROR":
            raise StompError(frame.headers["message"])
        return frame

    def call(self, command, headers, body=""):
        receipt = f"r{next(self._numbers)}"
        self.connection.send_frame(command, {**headers, "receipt": receipt}, body)
        assert self._outcome().headers["receipt-id"] == receipt

    def send(self, destination, body="hello", **headers):
        self.call("SEND", {"destination": destination, **headers}, body)

    def subscribe(self, destination, **headers):
        name = f"s{next(self._numbers)}"
        self.call("SUBSCRIBE", {"destination": destination, "id": name, **headers})
        return name

    def receive(self):
        return self.messages.get(timeout=WAIT_SECONDS)

    def close(self):
        with contextlib.suppress(stomp.exception.StompException, OSError):
            if self.connection.is_connected():
                self.call("DISCONNECT", {})
        self.connection.transport.disconnect_socket()
