"""Fuzz targets for MQTT. The first byte of a stream chooses its version, and a will or none."""

import contextlib
import itertools

from mqgate.errors import ProtocolError
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1, V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, Connect, Will, read_connack, read_connect
from mqgate.wire.mqtt.packets import Auth, Suback, Unsubscribe
from mqgate.wire.mqtt.properties import Property
from tests.support.mqtt import body_of, split, subscribe
from tests.unit.mqtt.link import Link, new_harness, puback

_VERSIONS = (V3_1, V3_1_1, V5)
_MALFORMED = packets.disconnect(Reason.MALFORMED_PACKET)


def _links():
    """A login is slow, but a session keeps the caches of each filter that has used it."""
    harness = new_harness(denied_publish="drop")
    harness.record = lambda event, fields: None
    while True:
        yield from itertools.repeat((harness, harness.session()), 1000)


_LINKS = _links()


def _outcome(choice, side, *pieces):
    link = Link(_VERSIONS[choice % 3], *next(_LINKS), will="ok/will" if choice & 0x80 else None)
    link.client(subscribe(link.version, 1, "ok/a", "no") * (link.version != V3_1))
    with contextlib.suppress(ProtocolError):
        for piece in pieces:
            getattr(link.filter, f"from_{side}")(piece)
    to_broker, to_client = link.sent()
    # A cut can put off finding that a head is malformed, until bytes that never come here.
    return to_broker, to_client.removesuffix(_MALFORMED)


def _check_stream(side, data):
    choice, data, middle = data[0] if data else 0, data[1:], len(data) // 2
    to_broker, to_client = outcome = _outcome(choice, side, data)
    assert outcome == _outcome(choice, side, data[:middle], data[middle:])
    for packet in split(to_broker if side == "client" else to_client):
        if packet[0] >> 4 == Type.PUBLISH:
            assert body_of(packet)[2:4] == b"ok"


def client_stream(data):
    _check_stream("client", data)


def broker_stream(data):
    _check_stream("broker", data)


def connect(data):
    try:
        found = read_connect(data)
    except ProtocolError:
        return
    assert read_connect(body_of(found.encode())) == found


def connack(data):
    with contextlib.suppress(ProtocolError):
        read_connack(data).encode(V5)


def _publishes(version):
    block = {Property.RESPONSE_TOPIC: "ok/r", Property.USER: [("a", "b")]}
    return b"".join(
        packets.publish(version, topic, b"hello", qos, qos + 1, block=block if qos else None)
        for topic in (b"ok/a", b"ok/b", b"ok/c", b"no")
        for qos in (0, 1, 2)
    ) + b"".join(packets.ack(kind, 3) for kind in (Type.PUBREC, Type.PUBREL, Type.PUBCOMP))


_WILL = Will("ok/will", b"gone", 1, True, {Property.WILL_DELAY: 5})
TARGETS = {each.__name__: each for each in (client_stream, broker_stream, connect, connack)}
SEEDS = {
    "client_stream": [
        bytes((choice,))
        + _publishes(version)
        + subscribe(version, 2, "ok/+", "#")
        + Unsubscribe(3, ["ok/+"], {}).encode(version)
        + packets.PINGREQ
        + last
        for choice, version in enumerate(_VERSIONS)
        for last in (packets.disconnect(), Auth(Reason.REAUTHENTICATE, "PLAIN", b"x").encode())
    ],
    "broker_stream": [
        bytes((choice,))
        + Suback(1, b"\1", {}).encode(version)
        + _publishes(version)
        + puback(1)
        + packets.PINGRESP
        + packets.disconnect(Reason.SERVER_MOVED, {Property.SERVER_REFERENCE: "b"})
        for choice, version in enumerate(_VERSIONS)
    ],
    "connect": [
        body_of(Connect(it, "d", True, 5, b"u", b"p", _WILL, {Property.SESSION_EXPIRY: 1}).encode())
        for it in _VERSIONS
    ],
    "connack": [b"\0\5", body_of(Connack(0, True, {Property.ASSIGNED_CLIENT_ID: "a"}).encode(V5))],
}
