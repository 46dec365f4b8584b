"""Reads whole frames from a stream, for handshakes and for mqgate's own connections."""

from mqgate.transport.stream import Stream
from mqgate.wire.openwire.frames import Offer, checked_size, parse_offer
from mqgate.wire.openwire.layouts import LENGTH_BYTES


async def read_frame(stream: Stream, limit: int) -> bytes:
    prefix = await stream.read_exactly(LENGTH_BYTES)
    return prefix + await stream.read_exactly(checked_size(int.from_bytes(prefix), limit))


async def read_offer(stream: Stream, limit: int) -> Offer:
    return parse_offer(await read_frame(stream, limit), stream.side)
