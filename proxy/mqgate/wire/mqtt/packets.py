"""The fixed header, and the packets that follow the handshake. A `body` is all after the header."""

from collections.abc import Collection, Generator, Iterable
from typing import NamedTuple

from mqgate.wire.mqtt import properties
from mqgate.wire.mqtt.codes import V3_1, V5, Reason, Type
from mqgate.wire.mqtt.fields import PacketError, Reader, binary, read_varint, string, varint
from mqgate.wire.mqtt.properties import Properties, Property

MAX_FILTERS = 10_000  # in one SUBSCRIBE or UNSUBSCRIBE
_FILTERS_AT_ONCE = 500  # reading so many takes about a millisecond

# In the first byte of a PUBLISH.
DUP, QOS_BITS, RETAIN = 0x08, 0x06, 0x01
_FLAGS = {Type.PUBREL: 2, Type.SUBSCRIBE: 2, Type.UNSUBSCRIBE: 2}  # other types have none
_TYPES = {int(each): each for each in Type}
# In the options of a subscription.
_SUBSCRIPTION_QOS, _RETAIN_HANDLING = 0x03, 0x30
_V5_OPTIONS = 0x3F


def packet(kind: Type, body: bytes = b"", flags: int = 0) -> bytes:
    return bytes((kind << 4 | _FLAGS.get(kind, flags),)) + varint(len(body)) + body


PINGREQ = packet(Type.PINGREQ)
PINGRESP = packet(Type.PINGRESP)


class Header(NamedTuple):
    type: Type
    flags: int
    length: int  # of the header itself
    size: int  # of the whole packet

    @property
    def qos(self) -> int:
        return (self.flags & QOS_BITS) >> 1


def read_header(data: bytes, at: int, version: int) -> Header | None:
    """None if `data` ends inside it. At least its first byte must be there."""
    kind, flags = _TYPES.get(data[at] >> 4), data[at] & 0x0F
    if kind is None or (kind is Type.AUTH and version != V5):
        raise PacketError(f"MQTT has no packet of type {data[at] >> 4}")
    if kind is Type.PUBLISH:
        if flags & QOS_BITS == QOS_BITS:
            raise PacketError("an MQTT PUBLISH has QoS 3")
    # MQTT 3.1 marks any packet that is sent again as a duplicate.
    elif (flags & ~DUP if version == V3_1 else flags) != _FLAGS.get(kind, 0):
        raise PacketError(f"an MQTT {kind.name} has the wrong flags")
    if (found := read_varint(data, at + 1)) is None:
        return None
    remaining, end = found
    return Header(kind, flags, end - at, end - at + remaining)


class PublishHead(NamedTuple):
    """What comes between the fixed header and the payload, with the text as yet unchecked."""

    topic: bytes
    packet_id: int  # 0 for QoS 0
    properties: bytes  # with their length; empty unless they were asked for


def read_publish_head(
    data: bytes, at: int, header: Header, with_properties: bool
) -> PublishHead | int:
    """Of the packet at `at`. If `data` ends too soon, how many bytes of the packet to wait for."""
    topic_at = at + header.length + 2
    id_at = end = topic_at + int.from_bytes(data[topic_at - 2 : topic_at])
    if topic_at > len(data):
        id_at = end = topic_at
    properties_at = end = end + (2 if header.qos else 0)
    if with_properties:
        found = read_varint(data[end : min(end + 4, at + header.size)], 0)
        end = end + sum(found) if found else max(end, min(len(data), at + header.size)) + 1
    if end - at > header.size:
        raise PacketError("an MQTT PUBLISH ends inside a field")
    if end > len(data):
        return end - at
    packet_id = Reader(data, id_at).packet_id() if header.qos else 0
    return PublishHead(data[topic_at:id_at], packet_id, data[properties_at:end])


def publish(
    version: int,
    topic: bytes,
    payload: bytes,
    qos: int = 0,
    packet_id: int = 0,
    retain: bool = False,
    block: Properties | None = None,
) -> bytes:
    head = binary(topic) + (packet_id.to_bytes(2) if qos else b"") + _write(version, block)
    return packet(Type.PUBLISH, head + payload, qos << 1 | retain)


def ack(kind: Type, packet_id: int, reason: int = Reason.SUCCESS) -> bytes:
    """PUBACK, PUBREC, PUBREL or PUBCOMP. Only MQTT 5 has room for a reason."""
    return packet(kind, packet_id.to_bytes(2) + (reason.to_bytes(1) if reason else b""))


def read_ack(body: bytes, version: int) -> int:
    """The packet id."""
    reader = Reader(body)
    packet_id = reader.packet_id()
    _read_ending(reader, version, properties.OF_ACK)
    return packet_id


class Subscription(NamedTuple):
    filter: str
    options: int

    @property
    def qos(self) -> int:
        return self.options & _SUBSCRIPTION_QOS


class Subscribe(NamedTuple):
    packet_id: int
    subscriptions: list[Subscription]
    properties: Properties

    def encode(self, version: int) -> bytes:
        entries = (string(each.filter) + each.options.to_bytes(1) for each in self.subscriptions)
        return _listing(Type.SUBSCRIBE, version, self.packet_id, self.properties, entries)


def read_subscribe(body: bytes, version: int) -> Generator[None, None, Subscribe]:
    """It yields now and then, so that a long one need not hold up other connections."""
    reader = Reader(body)
    packet_id, found = reader.packet_id(), _read(reader, version, properties.OF_SUBSCRIBE)
    known = _V5_OPTIONS if version == V5 else _SUBSCRIPTION_QOS
    subscriptions: list[Subscription] = []
    while reader.has_more or not subscriptions:
        _check_count(subscriptions)
        subscriptions.append(each := Subscription(reader.string(), reader.byte()))
        handling = each.options & _RETAIN_HANDLING
        if each.options & ~known or each.qos == 3 or handling == _RETAIN_HANDLING:
            raise PacketError("an MQTT subscription has options that do not exist")
        if not len(subscriptions) % _FILTERS_AT_ONCE:
            yield None
    return Subscribe(packet_id, subscriptions, found)


class Unsubscribe(NamedTuple):
    packet_id: int
    filters: list[str]
    properties: Properties

    def encode(self, version: int) -> bytes:
        entries = map(string, self.filters)
        return _listing(Type.UNSUBSCRIBE, version, self.packet_id, self.properties, entries)


def read_unsubscribe(body: bytes, version: int) -> Generator[None, None, Unsubscribe]:
    """It yields as `read_subscribe` does."""
    reader = Reader(body)
    packet_id, found = reader.packet_id(), _read(reader, version, properties.OF_UNSUBSCRIBE)
    filters: list[str] = []
    while reader.has_more or not filters:
        _check_count(filters)
        filters.append(reader.string())
        if not len(filters) % _FILTERS_AT_ONCE:
            yield None
    return Unsubscribe(packet_id, filters, found)


class Suback(NamedTuple):
    packet_id: int
    codes: bytes  # one for each filter
    properties: Properties

    def encode(self, version: int) -> bytes:
        return _listing(Type.SUBACK, version, self.packet_id, self.properties, (self.codes,))


def read_suback(body: bytes, version: int) -> Suback:
    reader = Reader(body)
    packet_id, found = reader.packet_id(), _read(reader, version, properties.OF_ACK)
    return Suback(packet_id, reader.rest(), found)


def disconnect(reason: int = Reason.SUCCESS, block: Properties | None = None) -> bytes:
    """With no arguments, it is right for every version."""
    if block:
        return packet(Type.DISCONNECT, reason.to_bytes(1) + properties.write(block))
    return packet(Type.DISCONNECT, reason.to_bytes(1) if reason else b"")


def read_disconnect(body: bytes, version: int) -> tuple[int, Properties]:
    return _read_ending(Reader(body), version, properties.OF_DISCONNECT)


class Auth(NamedTuple):
    reason: int
    method: str
    data: bytes

    def encode(self) -> bytes:
        block: Properties = {Property.AUTHENTICATION_METHOD: self.method}
        if self.data:
            block[Property.AUTHENTICATION_DATA] = self.data
        return packet(Type.AUTH, self.reason.to_bytes(1) + properties.write(block))

    def __repr__(self) -> str:
        return f"Auth({self.reason:#04x}, {self.method!r})"


def read_auth(body: bytes) -> Auth:
    reason, found = _read_ending(Reader(body), V5, properties.OF_AUTH)
    method = found.get(Property.AUTHENTICATION_METHOD, "")
    return Auth(reason, method, found.get(Property.AUTHENTICATION_DATA, b""))


def _read_ending(
    reader: Reader, version: int, permitted: Collection[Property]
) -> tuple[int, Properties]:
    """A reason code and properties, either of which MQTT 5 may leave off."""
    reason = reader.byte() if version == V5 and reader.has_more else Reason.SUCCESS
    found = _read(reader, version, permitted) if reader.has_more else {}
    reader.finish()
    return reason, found


def _read(reader: Reader, version: int, permitted: Collection[Property]) -> Properties:
    return properties.read(reader, permitted) if version == V5 else {}


def _write(version: int, block: Properties | None) -> bytes:
    return properties.write(block or {}) if version == V5 else b""


def _listing(
    kind: Type, version: int, packet_id: int, block: Properties, entries: Iterable[bytes]
) -> bytes:
    return packet(kind, packet_id.to_bytes(2) + _write(version, block) + b"".join(entries))


def _check_count(filters: Collection[object]) -> None:
    if len(filters) >= MAX_FILTERS:
        cause = f"an MQTT packet has over {MAX_FILTERS} filters"
        raise PacketError(cause, Reason.PACKET_TOO_LARGE)
