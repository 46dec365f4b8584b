import collections
import itertools
import socket
import uuid

from mqgate.wire.openwire.codec import encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import commands
from tests.support import websocket_frames
from tests.support.drivers.base import Driver, Refusal, arrived
from tests.support.processes import HOST


class _ActiveMq(Driver):
    @classmethod
    def create(cls, brokers, *destinations):
        """The broker makes a queue on first use."""

    @classmethod
    def direct(cls, brokers):
        return cls.connect(getattr(brokers.activemq, f"{cls.protocol}_port"), "direct")


def _raise_error(record):
    if "error" in record:
        kind, text = record["error"]
        raise (Refusal if b"Security" in kind else ConnectionError)(text)


class OpenWire(_ActiveMq):
    name = protocol = "openwire"

    def __init__(self, port):
        super().__init__(commands.OpenWireSocket(port))
        self.socket.settimeout(60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._name = f"ID:{uuid.uuid4().hex}:1".encode()
        self._sequence = itertools.count(1)
        self._dispatched = collections.deque()
        self._unanswered, self._answers = collections.deque(), {}  # by command id

    def __exit__(self, *_):
        self.client.close()

    def own_id(self, kind):
        return commands.an_id(kind, self._name)

    def _read(self):
        answers = (Type.RESPONSE, Type.EXCEPTION)
        notices = (Type.CONNECTION_ERROR, Type.CONSUMER_CONTROL)
        record = self.client.wait_for(*answers, *notices, Type.DISPATCH)
        self.client.seen.clear()
        if record["type"] in answers:
            self._answers[record["answers"]] = record
        elif record["type"] == Type.DISPATCH:
            self._dispatched.append(record["message"])
        elif record["type"] == Type.CONNECTION_ERROR:
            _raise_error(record)
        elif record["close"]:
            raise Refusal("the consumer was closed")

    def _request(self, command):
        """An answer names its command, so answers may come in any order."""
        self._unanswered.append(number := next(self._sequence))
        return encode({**command, "command": number})

    def _call(self, command):
        self.socket.sendall(self._request(command))
        self.await_acknowledgement()

    def log_in(self, user, password):
        self._call({**commands.login(user, self._name), "password": password.encode()})
        self._call(commands.command(Type.SESSION, id=self.own_id(Type.SESSION_ID)))
        self._call(commands.command(Type.PRODUCER, id=self.own_id(Type.PRODUCER_ID)))

    def message(self, destination, body, **fields):
        own = {**commands.message_id(self._name), "sequence": next(self._sequence)}
        fields |= {"producer": own["producer"], "id": own, "body": body}
        return self._request(commands.message(destination, **fields))

    def await_acknowledgement(self):
        number = self._unanswered.popleft()
        while number not in self._answers:
            self._read()
        _raise_error(self._answers.pop(number))

    def subscribe(self, destination, offset=0):
        own = self.own_id(Type.CONSUMER_ID)
        self._call(commands.consumer(destination, id=own, prefetch=1000, dispatch_async=True))

    def take(self):
        while not self._dispatched:
            self._read()
        message = self._dispatched.popleft()
        which = {"destination": message["destination"], "last": message["id"]}
        ack = commands.ack(consumer=self.own_id(Type.CONSUMER_ID), wants_answer=False, **which)
        self.socket.sendall(encode(ack))
        return [message["body"]]

    def say_goodbye(self):
        self._call(commands.command(Type.REMOVE, id=self.own_id(Type.CONNECTION_ID)))
        self.socket.sendall(encode({"type": Type.SHUTDOWN}))


def stomp_frame(command, headers, body=b""):
    lines = "".join(f"{key}:{value}\n" for key, value in headers.items())
    return f"{command}\n{lines}\n".encode() + body + b"\0"


class Stomp(_ActiveMq):
    """On a plain socket, since stomp.py can neither stop reading nor stop in mid-frame."""

    name = protocol = "stomp"
    _frame = staticmethod(stomp_frame)

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self.socket.makefile("rb")
        self._messages = collections.deque()

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def _line(self):
        return arrived(self._stream.readline()).decode().rstrip("\n")

    def _read(self):
        """True for the answer to a frame."""
        while not (command := self._line()):
            pass
        headers = dict(line.split(":", 1) for line in iter(self._line, ""))
        body = self._stream.read(int(headers.get("content-length", 0)))
        while arrived(self._stream.read(1)) != b"\0":
            pass
        if command == "ERROR":
            raise Refusal(headers["message"])
        if command == "MESSAGE":
            self._messages.append((headers["ack"], body))
        return command != "MESSAGE"

    def _call(self, command, headers):
        self.socket.sendall(self._frame(command, headers))
        self.await_acknowledgement()

    def log_in(self, user, password):
        self._call("CONNECT", {"accept-version": "1.2", "login": user, "passcode": password})

    def message(self, destination, body):
        headers = {
            "destination": f"/queue/{destination}",
            "content-length": len(body),
            "receipt": 1,
        }
        return self._frame("SEND", headers, body)

    def await_acknowledgement(self):
        while not self._read():
            pass

    def subscribe(self, destination, offset=0):
        headers = {"destination": f"/queue/{destination}", "id": 1, "ack": "client-individual"}
        self._call("SUBSCRIBE", {**headers, "receipt": 1})

    def take(self):
        while not self._messages:
            self._read()
        ack, body = self._messages.popleft()
        self.socket.sendall(self._frame("ACK", {"id": ack}))
        return [body]

    def say_goodbye(self):
        self._call("DISCONNECT", {"receipt": 1})


class StompOverWebSocket(Stomp):
    name, is_websocket = "stomp-websocket", True

    def __init__(self, port):
        super().__init__(port)
        self._stream = websocket_frames.upgrade(self.socket, self._stream)

    @classmethod
    def direct(cls, brokers):
        return Stomp.direct(brokers)

    def _frame(self, *parts):
        return websocket_frames.frame(stomp_frame(*parts))
