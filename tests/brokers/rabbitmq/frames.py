"""Frames built and read by pamqp, which shares no code with mqgate, and a bare client on them."""

import socket
import struct

from pamqp import body, commands, frame, header, heartbeat

from tests.support.processes import HOST

Basic, Channel, Connection = commands.Basic, commands.Channel, commands.Connection
Exchange, Queue, Tx, Confirm = commands.Exchange, commands.Queue, commands.Tx, commands.Confirm
HEARTBEAT = heartbeat.Heartbeat.value


def short(text):
    data = text if isinstance(text, bytes) else text.encode()
    return bytes([len(data)]) + data


def sized(data):
    return struct.pack(">I", len(data)) + data


def raw(kind, channel, payload):
    return struct.pack(">BH", kind, channel) + sized(payload) + b"\xce"


def raw_method(channel, class_id, method_id, *fields):
    """For what pamqp would refuse to write."""
    return raw(1, channel, struct.pack(">HH", class_id, method_id) + b"".join(fields))


def method(value, channel=1):
    return frame.marshal(value, channel)


def publish(exchange, key, channel=1):
    return raw_method(channel, 60, 40, b"\0\0", short(exchange), short(key), b"\0")


def content_header(size, channel=1, **properties):
    return frame.marshal(header.ContentHeader(0, size, Basic.Properties(**properties)), channel)


def content(payload, channel=1, piece=131064, **properties):
    pieces = (raw(3, channel, payload[at : at + piece]) for at in range(0, len(payload), piece))
    return content_header(len(payload), channel, **properties) + b"".join(pieces)


def message(exchange, key, payload=b"x", channel=1, **properties):
    return publish(exchange, key, channel) + content(payload, channel, **properties)


def delivery(tag, number, payload=b"x", channel=1):
    return method(Basic.Deliver(tag, number, False, "", "key"), channel) + content(payload, channel)


def split(data):
    """The whole frames in `data`, as bytes, and what is left."""
    frames, at = [], 0
    while at + 7 <= len(data) and (end := at + 8 + int.from_bytes(data[at + 3 : at + 7])) <= len(
        data
    ):
        frames.append(data[at:end])
        at = end
    return frames, data[at:]


def decode(data):
    """Every frame but heartbeats."""
    frames, rest = split(data)
    assert not rest
    return [frame.unmarshal(each)[2] for each in frames if each != HEARTBEAT]


def names(data):
    return [each.name for each in decode(data)]


class Client:
    """Sends any bytes, after a handshake as `user`."""

    header = b"AMQP\0\0\x09\x01"

    def __init__(self, port, user=None, password=None, vhost="/", heartbeat=0, tls=None):
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)
        self.stream = self.socket.makefile("rb")
        self.heartbeats = 0
        if user:
            self.log_in(user, password or f"{user}-pw", vhost, heartbeat)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    def start(self, mechanism, response):
        self.send(self.header)
        self.greeting = self.expect(Connection.Start)
        claims = ("authentication_failure_close", "consumer_cancel_notify", "connection.blocked")
        properties = {"product": "bare", "capabilities": dict.fromkeys(claims, True)}
        self.send(method(Connection.StartOk(properties, mechanism, response), 0))

    def log_in(self, user, password, vhost="/", heartbeat=0):
        self.start("PLAIN", f"\0{user}\0{password}")
        self.open(vhost, heartbeat)

    def open(self, vhost="/", heartbeat=0):
        tune = self.expect(Connection.Tune)
        self.send(method(Connection.TuneOk(tune.channel_max, tune.frame_max, heartbeat), 0))
        self.call(Connection.Open(vhost), 0)
        self.call(Channel.Open())

    def try_open(self, user="alice", password=None, frame_max=131072):
        """The first refusal in a handshake for the vhost /, or connection.open-ok."""
        self.start("PLAIN", f"\0{user}\0{password or f'{user}-pw'}")
        if not isinstance(reply := self.receive(), Connection.Tune):
            return reply
        self.send(method(Connection.TuneOk(10, frame_max, 0), 0), method(Connection.Open("/"), 0))
        return self.receive()

    def send(self, *frames):
        self.socket.sendall(b"".join(frames))

    def receive(self):
        """The next frame but for heartbeats, or None at the end."""
        while head := self.stream.read(7):
            data = head + self.stream.read(int.from_bytes(head[3:]) + 1)
            if data != HEARTBEAT:
                return frame.unmarshal(data)[2]
            self.heartbeats += 1
        return None

    def expect(self, kind):
        received = self.receive()
        assert isinstance(received, kind), received and dict(received)
        return received

    def call(self, request, channel=1):
        self.send(method(request, channel))
        reply = self.receive()
        assert reply.name in request.valid_responses, dict(reply)
        return reply

    def read_body(self):
        size, payload = self.expect(header.ContentHeader).body_size, b""
        while len(payload) < size:
            payload += self.expect(body.ContentBody).value
        return payload
