"""Methods sent and awaited one at a time, as both handshakes need."""

import struct
from typing import NamedTuple

from mqgate.brokers.rabbitmq.amqp import wire
from mqgate.brokers.rabbitmq.amqp.wire import Method, Reader, Refusal, Violation
from mqgate.transport.stream import Stream

TUNE_FIELDS = struct.Struct(">HIH")
_MAX_FRAME_BYTES = 128 * 1024


class Tuning(NamedTuple):
    channel_max: int
    frame_max: int
    heartbeat: int


class Closed(Violation):
    """The peer sent a close in place of what was awaited."""

    def __init__(self, side: str, reply_code: int, text: str) -> None:
        super().__init__(f"the {side} closed the connection: {reply_code} {text}")
        self.reply_code = reply_code
        self.text = text


class ChannelClosed(Closed):
    """It closed one channel only."""


async def send(link: Stream, method_id: Method, *fields: bytes, channel: int = 0) -> None:
    await link.send_all(wire.method(channel, method_id, *fields))


async def expect(link: Stream, wanted: Method, channel: int = 0) -> Reader:
    """The fields of the next method, which must be this one."""
    while True:
        head = await link.read_exactly(wire.FRAME_HEAD.size)
        kind, number, size = wire.FRAME_HEAD.unpack(head)
        if size > _MAX_FRAME_BYTES:
            raise Violation(f"the {link.side} sent a frame of {size} bytes in its handshake")
        frame = head + await link.read_exactly(size + 1)
        if frame != wire.HEARTBEAT_FRAME:
            break
    if kind == wire.METHOD and frame.endswith(wire.FRAME_END):
        method_id, fields = wire.read_method(frame)
        if method_id == wanted and number == channel:
            return fields
        if method_id in (Method.CLOSE, Method.CHANNEL_CLOSE):
            closed = Closed if method_id == Method.CLOSE else ChannelClosed
            raise closed(link.side, fields.number(2), fields.short().decode(errors="replace"))
    raise Violation(f"the {link.side} did not send {wanted.name.lower().replace('_', '-')}")


async def attempt(link: Stream, channel: int, frames: bytes, reply: Method) -> ChannelClosed | None:
    """Open a channel for these frames, and close it. Returns the broker's refusal, if any."""
    await link.send_all(wire.method(channel, Method.CHANNEL_OPEN, wire.short(b"")) + frames)
    await expect(link, Method.CHANNEL_OPEN_OK, channel)
    try:
        await expect(link, reply, channel)
    except ChannelClosed as refusal:
        await send(link, Method.CHANNEL_CLOSE_OK, channel=channel)
        return refusal
    await link.send_all(wire.close(channel, wire.Code.REPLY_SUCCESS, "done"))
    await expect(link, Method.CHANNEL_CLOSE_OK, channel)
    return None


def texts(table: bytes, *keys: str) -> dict[str, str]:
    """Those of a peer's properties that are text, cut to a length fit for display."""
    return {
        key: value.raw[:255].decode(errors="replace")
        for key, value in _pick(table, *keys).items()
        if value.kind == wire.STRING
    }


def capabilities(properties: bytes, *names: str) -> dict[str, bool]:
    listed = _pick(properties, "capabilities").get("capabilities")
    found = _pick(listed.raw, *names) if listed and listed.kind == wire.TABLE else {}
    return {name: value.kind == wire.BOOLEAN and any(value.raw) for name, value in found.items()}


def amqplain(response: bytes) -> tuple[bytes, bytes]:
    """The name and password, which come as a table without its length."""
    found = _pick(response, "LOGIN", "PASSWORD")
    if len(found) < 2 or any(value.kind != wire.STRING for value in found.values()):
        raise Violation("an AMQPLAIN login needs LOGIN and PASSWORD as text")
    return found["LOGIN"].raw, found["PASSWORD"].raw


def _pick(table: bytes, *keys: str) -> dict[str, wire.Field]:
    try:
        found = wire.pick(table, *map(str.encode, keys))
    except Refusal as refusal:
        raise Violation(str(refusal)) from None
    return {key.decode(): value for key, value in found.items()}
