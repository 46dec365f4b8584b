"""An MQTT client on a plain socket. Unlike a library, it sends anything and hides no packet."""

import collections
import itertools
import secrets
import socket
from typing import NamedTuple

from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, V5, Type
from mqgate.wire.mqtt.connect import Connect, read_connack
from mqgate.wire.mqtt.fields import Reader
from mqgate.wire.mqtt.packets import Subscribe, Subscription
from tests.support.processes import HOST


class Packet(NamedTuple):
    type: Type
    flags: int
    body: bytes

    @property
    def packet_id(self):
        """Of any packet but a PUBLISH."""
        return int.from_bytes(self.body[:2])

    @property
    def reason(self):
        """Of an acknowledgement or a DISCONNECT."""
        at = 0 if self.type is Type.DISCONNECT else 2
        return self.body[at] if len(self.body) > at else 0

    def message(self, version):
        reader, qos = Reader(self.body), self.flags >> 1 & 3
        topic = reader.binary().decode(errors="surrogateescape")
        packet_id = reader.short() if qos else 0
        reader.take(reader.varint() if version == V5 else 0)
        return Message(topic, reader.rest(), qos, packet_id, bool(self.flags & packets.RETAIN))


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    packet_id: int
    retain: bool


def read_packet(read):
    """`read` gives exactly as many bytes as it is asked for."""
    start = read(2)
    while (header := packets.read_header(start, 0, V5)) is None:
        start += read(1)
    return Packet(header.type, header.flags, read(header.size - header.length))


def split(data):
    """The packets in `data`, as bytes. The last may be cut short."""
    found, at = [], 0
    while at < len(data):
        header = packets.read_header(data, at, V5)
        found.append(data[at : (at := at + (header.size if header else len(data)))])
    return found


def body_of(data):
    return data[packets.read_header(data, 0, V5).length :]


def subscribe(version, packet_id, *filters, qos=1):
    return Subscribe(packet_id, [Subscription(each, qos) for each in filters], {}).encode(version)


class MqttSocket:
    """The end of the stream raises `ConnectionResetError`."""

    def __init__(self, port, version=V3_1_1, tls=None):
        self.version = version
        self.socket = socket.create_connection((HOST, port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)
        self.packet_ids = itertools.cycle(range(1, 0x10000))
        self._stream = self.socket.makefile("rb")
        self._deliveries = collections.deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def _read(self, size):
        if len(data := self._stream.read(size)) < size:
            raise ConnectionResetError("the connection has ended")
        return data

    def receive(self):
        return read_packet(self._read)

    def answer(self):
        """The next packet that is no delivery. Those are kept for `delivery`."""
        while (packet := self.receive()).type is Type.PUBLISH:
            self._deliveries.append(packet)
        return packet

    def send_connect(self, user=None, password=None, client_id=None, **fields):
        """The password is `USER-pw` and the client id random, unless they are given."""
        password = f"{user}-pw" if user and password is None else password
        login = [None if each is None else each.encode() for each in (user, password)]
        fields |= {"username": login[0], "password": login[1]}
        client_id = secrets.token_hex(8) if client_id is None else client_id
        self.send(Connect(self.version, client_id, **fields).encode())

    def connect(self, *arguments, **fields):
        """Returns the `Connack`."""
        self.send_connect(*arguments, **fields)
        packet = self.receive()
        assert packet.type is Type.CONNACK, packet
        return read_connack(packet.body)

    def publishing(self, topic, payload=b"", qos=1, retain=False, properties=None):
        """The bytes of a PUBLISH."""
        topic = topic if isinstance(topic, bytes) else topic.encode()
        packet_id = next(self.packet_ids) if qos else 0
        return packets.publish(self.version, topic, payload, qos, packet_id, retain, properties)

    def publish(self, topic, payload=b"", qos=1, **fields):
        """Returns the answer, unless the QoS is 0."""
        self.send(self.publishing(topic, payload, qos, **fields))
        return self.answer() if qos else None

    def subscribe(self, *filters, qos=1):
        """Returns the codes of the SUBACK."""
        self.send(subscribe(self.version, next(self.packet_ids), *filters, qos=qos))
        packet = self.answer()
        assert packet.type is Type.SUBACK, packet
        return list(packets.read_suback(packet.body, self.version).codes)

    def delivery(self):
        """The next `Message`, acknowledged if its QoS is 1."""
        packet = self._deliveries.popleft() if self._deliveries else self.receive()
        if packet.type is Type.DISCONNECT:
            raise ConnectionResetError(f"disconnected with {packet.reason:#04x}")
        assert packet.type is Type.PUBLISH, packet
        if (message := packet.message(self.version)).qos == 1:
            self.send(packets.ack(Type.PUBACK, message.packet_id))
        return message

    def rest(self):
        """All the packets until the connection ends."""
        found = []
        try:
            while True:
                found.append(self.receive())
        except ConnectionResetError:
            return found
