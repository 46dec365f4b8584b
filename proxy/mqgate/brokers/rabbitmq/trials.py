"""Requests that change nothing, and whose refusal tells what a login may do in its open vhost.

The broker checks permissions before arguments, and its patterns treat queues and exchanges alike.
"""

import secrets
import struct

from mqgate.brokers.rabbitmq.amqp import peer
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames, tables
from mqgate.wire.amqp091.content import BASIC_CLASS, USER_ID
from mqgate.wire.amqp091.frames import NO_FLAGS, TICKET, Method, ReplyCode, short

PERMISSIONS = "configure", "write", "read"
_CHANNEL = 1
# One for a declare and one for a consume. A binding fails for want of its source.
_INVALID_ARGUMENTS = tables.table({"alternate-exchange": True, "x-priority": True})


def unused_name() -> str:
    return f"mqgate-trial-{secrets.token_hex(16)}"


async def has_permission(stream: Stream, permission: str, name: str) -> bool:
    """Each request is invalid, so none takes effect."""
    written, unused = short(name.encode()), short(unused_name().encode())
    if permission == "configure":
        method_id, fields = Method.EXCHANGE_DECLARE, written + short(b"direct")
    elif permission == "write":
        method_id, fields = Method.EXCHANGE_BIND, written + unused + unused
    else:
        method_id, fields = Method.CONSUME, written + unused
    request = frames.method(_CHANNEL, method_id, TICKET, fields, NO_FLAGS, _INVALID_ARGUMENTS)
    refusal = await _attempt(stream, request)
    if refusal is None or refusal.reply_code != ReplyCode.ACCESS_REFUSED:
        return True
    return f" '{name}' in vhost '" not in refusal.text


async def publish_as_another(stream: Stream) -> peer.ChannelClosed | None:
    """An empty message to no queue, whose user_id only an impersonator may use."""
    unused = short(unused_name().encode())
    publish = frames.method(_CHANNEL, Method.PUBLISH, TICKET, short(b""), unused, NO_FLAGS)
    header = struct.pack(">IQH", BASIC_CLASS, 0, USER_ID) + unused
    return await _attempt(stream, publish + frames.frame(frames.HEADER, _CHANNEL, header))


async def _attempt(stream: Stream, request: bytes) -> peer.ChannelClosed | None:
    """The broker's refusal of these frames, which have no answer otherwise."""
    request += frames.method(_CHANNEL, Method.TX_SELECT)
    return await peer.attempt(stream, _CHANNEL, request, Method.TX_SELECT_OK)
