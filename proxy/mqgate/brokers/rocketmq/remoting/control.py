"""A connection on which mqgate itself asks a name server or a broker, one request at a time."""

import re

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq.remoting.signing import sign_for
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream
from mqgate.wire.remoting import frames
from mqgate.wire.remoting.frames import Command

_ANSWER_SECONDS = 10.0
_ABOUT_THE_ACCOUNT = re.compile(
    r"check signature failed|username cannot be null|^User:\S+ (is|has no permission)"
)


def refuses_account(reply: Command) -> bool:
    """The same code also says that a topic is read-only, so only the remark tells."""
    return reply.code == frames.NO_PERMISSION and bool(
        _ABOUT_THE_ACCOUNT.search(reply.remark or "")
    )


class ControlConnection:
    """Dials when first used. `streams` holds its link, for whoever closes those in the end."""

    __slots__ = ("_address", "_context", "_lock", "_stream", "_streams")

    def __init__(
        self, context: ListenerContext, address: Endpoint | None, streams: list[Stream]
    ) -> None:
        self._context = context
        self._address = address  # None for the listener's upstream
        self._streams = streams
        self._stream: Stream | None = None
        self._lock = trio.Lock()

    async def call(
        self, request: Command, *, signed: bool = True, largest: int | None = None
    ) -> Command:
        """The reply, or for a one-way request an empty one. Raises `BrokerUnavailable`."""
        if signed:
            sign_for(self._context.listener, request)
        frame = request.encode()
        try:
            with trio.fail_after(_ANSWER_SECONDS):
                async with self._lock:
                    if self._stream:
                        try:
                            return await self._exchange(frame, request, largest)
                        except Disconnected:
                            pass  # servers close a connection that has been idle for a while
                    return await self._exchange(frame, request, largest)
        except trio.TooSlowError:
            raise BrokerUnavailable("RocketMQ did not answer in time") from None
        except (Disconnected, ProtocolError) as error:
            raise BrokerUnavailable(str(error)) from None

    async def _exchange(self, frame: bytes, request: Command, largest: int | None) -> Command:
        stream = self._stream
        if stream is None:
            stream = self._stream = await self._context.dial(self._address)
            self._streams.append(stream)
        try:
            await stream.send_all(frame)
            if request.flag & frames.ONEWAY:
                return Command(frames.SUCCESS)
            data = await stream.read_exactly(8)
            size = frames.frame_size(data, 0, largest or self._context.snapshot.limits.frame_size)
            reply = frames.decode(data + await stream.read_exactly(size - 8), 0, size)
            if not reply.flag & frames.RESPONSE or reply.opaque != request.opaque:
                raise ProtocolError("RocketMQ answered out of turn")
        except BaseException:
            self.close()
            raise
        return reply

    def close(self) -> None:
        if stream := self._stream:
            self._stream = None
            self._streams.remove(stream)
            stream.close()


async def call_once(
    context: ListenerContext, address: Endpoint | None, request: Command, *, signed: bool = True
) -> Command:
    control = ControlConnection(context, address, [])
    try:
        return await control.call(request, signed=signed)
    finally:
        control.close()
