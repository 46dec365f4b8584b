"""MQTT over a stream, one packet at a time: for handshakes, and for mqgate's own connections."""

import secrets

from mqgate.errors import BrokerUnavailable
from mqgate.transport.stream import Stream
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, Reason, Type
from mqgate.wire.mqtt.connect import Connack, Connect, read_connack
from mqgate.wire.mqtt.fields import PacketError
from mqgate.wire.mqtt.packets import Header

MAX_ANSWER_BYTES = 2**20
_USUAL_PACKET_BYTES = 1024
_OWN_ID_START = "mqgate/check-"
_OWN_KEEP_ALIVE_SECONDS = 60


async def read_packet(
    stream: Stream, version: int = V3_1_1, limit: int = MAX_ANSWER_BYTES
) -> tuple[Header, bytes]:
    """Its header and its body."""
    if not stream.has_unread:  # a packet usually comes whole, so it is waited for only once
        stream.unread(await stream.receive(_USUAL_PACKET_BYTES))
    start = await stream.read_exactly(2)
    while (header := packets.read_header(start, 0, version)) is None:
        start += await stream.read_exactly(1)
    if header.size > limit:
        cause = f"the {stream.side} sent a packet of over {limit} bytes"
        raise PacketError(cause, Reason.PACKET_TOO_LARGE)
    return header, await stream.read_exactly(header.size - header.length)


async def expect(
    stream: Stream, kind: Type, version: int = V3_1_1, limit: int = MAX_ANSWER_BYTES
) -> bytes:
    """The body of the next packet, which must be of this type."""
    header, body = await read_packet(stream, version, limit)
    if header.type is not kind:
        cause = f"the {stream.side} sent an MQTT {header.type.name} in place of {kind.name}"
        raise PacketError(cause, Reason.PROTOCOL_ERROR)
    return body


async def connect(stream: Stream, request: Connect) -> Connack:
    await stream.send_all(request.encode())
    return read_connack(await expect(stream, Type.CONNACK, request.version))


def own_connect(username: bytes | None, password: bytes | None) -> Connect:
    """A CONNECT of mqgate's own, in 3.1.1. It stores nothing, and takes no session over."""
    client_id = _OWN_ID_START + secrets.token_hex(16)
    return Connect(V3_1_1, client_id, True, _OWN_KEEP_ALIVE_SECONDS, username, password)


async def leave(stream: Stream) -> None:
    """Disconnect, once the broker has shown that it is still there."""
    await stream.send_all(packets.PINGREQ)
    await expect(stream, Type.PINGRESP)
    await stream.send_all(packets.disconnect())


def refusal(answer: Connack) -> BrokerUnavailable:
    """For a CONNACK that refuses mqgate's account."""
    if answer.reason in (Reason.BAD_LOGIN, Reason.NOT_AUTHORIZED):
        return BrokerUnavailable("the broker refused the service account")
    return BrokerUnavailable(f"the broker refused the connection, with code {answer.reason:#04x}")
