"""Methods sent and awaited one at a time, as in a handshake."""

import struct
from typing import NamedTuple

from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames, tables
from mqgate.wire.amqp091.frames import ConnectionException, Method, Reader

TUNE_FIELDS = struct.Struct(">HIH")
_MAX_FRAME_BYTES = 128 * 1024


class Tuning(NamedTuple):
    channel_max: int
    frame_max: int
    heartbeat: int


DEFAULT_OFFER = Tuning(channel_max=2047, frame_max=131072, heartbeat=60)  # RabbitMQ's


class ConnectionClosed(ConnectionException):
    """The peer sent a close in place of what was awaited."""

    def __init__(self, side: str, reply_code: int, text: str) -> None:
        super().__init__(f"the {side} closed the connection: {reply_code} {text}")
        self.reply_code = reply_code
        self.text = text


class ChannelClosed(ConnectionClosed):
    """The peer closed one channel only."""


async def send(stream: Stream, method_id: Method, *fields: bytes, channel: int = 0) -> None:
    await stream.send_all(frames.method(channel, method_id, *fields))


async def expect(stream: Stream, wanted: Method, channel: int = 0) -> Reader:
    """The fields of the next method, which must be this one."""
    while True:
        head = await stream.read_exactly(frames.FRAME_HEAD.size)
        kind, number, size = frames.FRAME_HEAD.unpack(head)
        if size > _MAX_FRAME_BYTES:
            raise ConnectionException(
                f"the {stream.side} sent a frame of {size} bytes in its handshake"
            )
        frame = head + await stream.read_exactly(size + len(frames.FRAME_END))
        if frame != frames.HEARTBEAT_FRAME:
            break
    if kind == frames.METHOD and frame.endswith(frames.FRAME_END):
        method_id, fields = frames.read_method(frame)
        if method_id == wanted and number == channel:
            return fields
        if method_id in (Method.CLOSE, Method.CHANNEL_CLOSE):
            closed = ConnectionClosed if method_id == Method.CLOSE else ChannelClosed
            raise closed(stream.side, fields.number(2), fields.short().decode(errors="replace"))
    raise ConnectionException(
        f"the {stream.side} did not send {wanted.name.lower().replace('_', '-')}"
    )


async def close(stream: Stream) -> None:
    await stream.send_all(frames.NORMAL_CLOSE)
    await expect(stream, Method.CLOSE_OK)


async def attempt(
    stream: Stream, channel: int, request: bytes, reply: Method
) -> ChannelClosed | None:
    """Open a channel for these frames, and close it. Returns the broker's refusal, if any."""
    await stream.send_all(frames.method(channel, Method.CHANNEL_OPEN, frames.short(b"")) + request)
    await expect(stream, Method.CHANNEL_OPEN_OK, channel)
    try:
        await expect(stream, reply, channel)
    except ChannelClosed as refusal:
        await send(stream, Method.CHANNEL_CLOSE_OK, channel=channel)
        return refusal
    await stream.send_all(frames.close(channel, frames.ReplyCode.REPLY_SUCCESS, "done"))
    await expect(stream, Method.CHANNEL_CLOSE_OK, channel)
    return None


def texts(table: bytes, *keys: str) -> dict[str, str]:
    """Those of a peer's properties that are text, cut to a length fit for display."""
    return {
        key: value.raw[: frames.MAX_SHORT_BYTES].decode(errors="replace")
        for key, value in _pick(table, *keys).items()
        if value.kind == tables.STRING
    }


def capabilities(properties: bytes, *names: str) -> dict[str, bool]:
    listed = _pick(properties, "capabilities").get("capabilities")
    found = _pick(listed.raw, *names) if listed and listed.kind == tables.TABLE else {}
    return {name: value.kind == tables.BOOLEAN and any(value.raw) for name, value in found.items()}


def amqplain(response: bytes) -> tuple[bytes, bytes]:
    """The name and password, which come as a table without its length."""
    found = _pick(response, "LOGIN", "PASSWORD")
    if len(found) < 2 or any(value.kind != tables.STRING for value in found.values()):
        raise ConnectionException("an AMQPLAIN login needs LOGIN and PASSWORD as text")
    return found["LOGIN"].raw, found["PASSWORD"].raw


def _pick(table: bytes, *keys: str) -> dict[str, tables.FieldValue]:
    found = tables.pick(table, *map(str.encode, keys))
    return {key.decode(): value for key, value in found.items()}
