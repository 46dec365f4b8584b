"""CONNECT and CONNACK."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mqgate.wire.mqtt import properties, topics
from mqgate.wire.mqtt.codes import RETURN_CODES, V3_1, V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.fields import PacketError, Reader, binary, string
from mqgate.wire.mqtt.packets import packet
from mqgate.wire.mqtt.properties import Properties, Property

_PROTOCOL_NAMES = {V3_1: b"MQIsdp", V3_1_1: b"MQTT", V5: b"MQTT"}
# The flags of a CONNECT.
_RESERVED, _CLEAN, _HAS_WILL, _WILL_RETAIN, _HAS_PASSWORD, _HAS_USERNAME = 1, 2, 4, 32, 64, 128
_WILL_QOS_SHIFT = 3


class Will(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retain: bool
    properties: Properties


@dataclass(frozen=True, slots=True)
class Connect:
    version: int
    client_id: str
    clean: bool = True
    keep_alive: int = 0  # in seconds
    username: bytes | None = None
    password: bytes | None = field(default=None, repr=False)
    will: Will | None = None
    properties: Properties = field(default_factory=dict, repr=False)

    def encode(self) -> bytes:
        flags, payload = _CLEAN * self.clean, string(self.client_id)
        if will := self.will:
            flags |= _HAS_WILL | will.qos << _WILL_QOS_SHIFT | _WILL_RETAIN * will.retain
            payload += self._write(will.properties) + string(will.topic) + binary(will.payload)
        for flag, value in ((_HAS_USERNAME, self.username), (_HAS_PASSWORD, self.password)):
            if value is not None:
                flags |= flag
                payload += binary(value)
        head = binary(_PROTOCOL_NAMES[self.version]) + bytes((self.version, flags))
        head += self.keep_alive.to_bytes(2) + self._write(self.properties)
        return packet(Type.CONNECT, head + payload)

    def _write(self, block: Properties) -> bytes:
        return properties.write(block) if self.version == V5 else b""


def read_version(body: bytes) -> int:
    """Of a CONNECT. It is read first, since a refusal of the rest must be in this version."""
    reader = Reader(body)
    name, version = reader.binary(), reader.byte()
    if _PROTOCOL_NAMES.get(version) != name:
        raise PacketError("this is not MQTT 3.1, 3.1.1 or 5", Reason.UNSUPPORTED_VERSION)
    return version


def read_connect(body: bytes) -> Connect:
    version, reader = read_version(body), Reader(body)
    reader.binary(), reader.byte()
    flags, keep_alive = reader.byte(), reader.short()
    will_qos, will_retain = flags >> _WILL_QOS_SHIFT & 3, bool(flags & _WILL_RETAIN)
    # MQTT 3.1 lets a client set the QoS and the retain flag of a will that it does not have.
    has_stray_flags = version != V3_1 and not flags & _HAS_WILL and (will_qos or will_retain)
    if flags & _RESERVED or will_qos == 3 or has_stray_flags:
        raise PacketError("the flags of an MQTT CONNECT contradict each other")
    found = properties.read(reader, properties.OF_CONNECT) if version == V5 else {}
    if Property.AUTHENTICATION_DATA in found and Property.AUTHENTICATION_METHOD not in found:
        raise PacketError("authentication data has no method", Reason.PROTOCOL_ERROR)
    client_id, will = reader.string(), None
    if flags & _HAS_WILL:
        of_will = properties.read(reader, properties.OF_WILL) if version == V5 else {}
        if Property.RESPONSE_TOPIC in of_will:
            topics.check_name(of_will[Property.RESPONSE_TOPIC])
        topic = topics.check_name(reader.string())
        will = Will(topic, reader.binary(), will_qos, will_retain, of_will)
    username = reader.binary() if flags & _HAS_USERNAME else None
    password = reader.binary() if flags & _HAS_PASSWORD else None
    reader.finish()
    clean = bool(flags & _CLEAN)
    return Connect(version, client_id, clean, keep_alive, username, password, will, found)


@dataclass(frozen=True, slots=True)
class Connack:
    reason: int  # a code of MQTT 5, whatever the version
    session_present: bool = False
    properties: Properties = field(default_factory=dict, repr=False)

    def encode(self, version: int) -> bytes:
        """Before MQTT 5, `reason` must be one of `RETURN_CODES`."""
        code = self.reason if version == V5 else RETURN_CODES.index(self.reason)
        block = properties.write(self.properties) if version == V5 else b""
        return packet(Type.CONNACK, bytes((self.session_present, code)) + block)


def read_connack(body: bytes) -> Connack:
    """In either form, since a broker that lacks MQTT 5 refuses it in the older one."""
    reader = Reader(body)
    session_present, code = bool(reader.byte() & 1), reader.byte()
    found = properties.read(reader, properties.OF_CONNACK) if reader.has_more else {}
    reader.finish()
    return Connack(RETURN_CODES[code] if code < len(RETURN_CODES) else code, session_present, found)
