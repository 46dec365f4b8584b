import abc
import contextlib
import socket
import struct

END = b"end"


class Refusal(Exception):
    """The peer said no, in the protocol's own way."""


class Driver(abc.ABC):
    """One connection. A `destination` is a queue, or a topic with one partition.

    A refusal raises `Refusal`, and a lost connection `OSError`.
    """

    name: str  # of its listener
    protocol: str
    broker_type = None  # where the protocol does not imply it
    is_websocket = False
    denial_closes = False  # whether a denied message costs it the connection
    destination = None  # that it subscribes to

    def __init__(self, client):
        self.client, self.socket = client, client.socket

    @classmethod
    def listener(cls, upstream):
        keys = {"broker_type": cls.broker_type, "websocket": cls.is_websocket}
        given = {key: value for key, value in keys.items() if value}
        return {"name": cls.name, "protocol": cls.protocol, "upstream": upstream, **given}

    @classmethod
    def connect(cls, port, user, password=None):
        driver = cls(port)
        with contextlib.ExitStack() as stack:
            stack.enter_context(driver)
            driver.log_in(user, password or f"{user}-pw")
            stack.pop_all()
        return driver

    @classmethod
    def direct(cls, brokers):
        """A connection to the real broker itself. Only the soak test needs this, and `create`."""
        raise NotImplementedError

    @classmethod
    def create(cls, brokers, *destinations):
        raise NotImplementedError

    @classmethod
    def read_back(cls, brokers, destination):
        """All that the broker holds there. It can be asked once."""
        with cls.direct(brokers) as direct:
            direct.send(destination, END)
            direct.subscribe(destination)
            bodies = []
            while END not in bodies:
                bodies += direct.receive()
        return [body for body in bodies if body != END]

    @abc.abstractmethod
    def log_in(self, user, password): ...

    @abc.abstractmethod
    def message(self, destination, body):
        """The bytes that send one."""

    @abc.abstractmethod
    def await_acknowledgement(self): ...

    def send(self, destination, body):
        self.socket.sendall(self.message(destination, body))
        self.await_acknowledgement()

    def send_with_pause(self, destination, body, pause):
        """`send`, with a call of `pause` when three quarters of the message have been sent."""
        data = self.message(destination, body)
        self.socket.sendall(data[: (cut := len(data) * 3 // 4)])
        pause()
        self.socket.sendall(data[cut:])
        self.await_acknowledgement()

    def subscribe(self, destination, offset=0):
        """`offset` is where to start, in a broker that leaves that to its consumers."""
        self.destination, self.offset = destination, offset

    def ask(self, ahead=0):  # noqa: B027
        """Request messages, from `ahead` past the next, unless the broker pushes them."""

    @abc.abstractmethod
    def take(self):
        """The bodies of the next delivery, acknowledged. A poll that ends empty has none."""

    def receive(self):
        self.ask()
        return self.take()

    def beat(self):  # noqa: B027
        """Send a heartbeat, if the broker forgets a client that sends none."""

    def say_goodbye(self):  # noqa: B027
        """What a well-behaved client does before it closes, if anything."""

    def reset_on_close(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.__exit__()


def arrived(answer):
    """For clients that give nothing at the end of the stream."""
    if answer in (None, b""):
        raise ConnectionResetError("the connection has ended")
    return answer
