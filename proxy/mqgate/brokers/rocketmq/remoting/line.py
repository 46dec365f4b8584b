"""A connection on which mqgate itself asks a name server or a broker, one request at a time."""

import re

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq.remoting import wire
from mqgate.brokers.rocketmq.remoting.signing import sign_for
from mqgate.brokers.rocketmq.remoting.wire import Command
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream

_ANSWER_SECONDS = 10.0
_ABOUT_THE_ACCOUNT = re.compile(
    r"check signature failed|username cannot be null|^User:\S+ (is|has no permission)"
)


def refuses_account(reply: Command) -> bool:
    """The same code also says that a topic is read-only, so only the remark tells."""
    return reply.code == wire.NO_PERMISSION and bool(_ABOUT_THE_ACCOUNT.search(reply.remark or ""))


class Line:
    """Dials when first used. `links` holds its link, for whoever closes those in the end."""

    __slots__ = ("_address", "_context", "_link", "_links", "_lock")

    def __init__(
        self, context: ListenerContext, address: Endpoint | None, links: list[Stream]
    ) -> None:
        self._context = context
        self._address = address  # None for the listener's upstream
        self._links = links
        self._link: Stream | None = None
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
                    if self._link:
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
        link = self._link
        if link is None:
            link = self._link = await self._context.dial(self._address)
            self._links.append(link)
        try:
            await link.send_all(frame)
            if request.flag & wire.ONEWAY:
                return Command(wire.SUCCESS)
            data = await link.read_exactly(8)
            size = wire.frame_size(data, 0, largest or self._context.snapshot.limits.frame_size)
            reply = wire.decode(data + await link.read_exactly(size - 8), 0, size)
            if not reply.flag & wire.RESPONSE or reply.opaque != request.opaque:
                raise ProtocolError("RocketMQ answered out of turn")
        except BaseException:
            self.close()
            raise
        return reply

    def close(self) -> None:
        if link := self._link:
            self._link = None
            self._links.remove(link)
            link.close()


async def call_once(
    context: ListenerContext, address: Endpoint | None, request: Command, *, signed: bool = True
) -> Command:
    line = Line(context, address, [])
    try:
        return await line.call(request, signed=signed)
    finally:
        line.close()
