"""A connection on which mqgate itself asks a name server or a broker, one request at a time."""

import contextlib
import re

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.remoting.signing import sign_for
from mqgate.errors import Disconnected, ProtocolError
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import asking_broker
from mqgate.transport.stream import Stream
from mqgate.wire.remoting import codes, frames
from mqgate.wire.remoting.frames import PREFIX_SIZE, Command

_LARGE_REPLY_BYTES = 64 << 10
_ABOUT_THE_ACCOUNT = re.compile(
    r"check signature failed|username cannot be null|^User:\S+ (is|has no permission)"
)
_ABOUT_THE_ACCOUNT_IN_ACL1 = re.compile(
    r"AclException: (Check signature failed|No acl config|No accessKey|No default perm|Need admin)"
)


def refuses_account(reply: Command) -> bool:
    """The same codes also stand for a read-only topic or any fault, so only the remark tells."""
    if reply.code == frames.SYSTEM_ERROR:
        return bool(_ABOUT_THE_ACCOUNT_IN_ACL1.search(reply.remark or ""))
    if reply.code != frames.NO_PERMISSION:
        return False
    return bool(_ABOUT_THE_ACCOUNT.search(reply.remark or ""))


def ping(*, name_server: bool = False) -> Command:
    """A request that changes nothing, and that this kind of server answers from memory."""
    if name_server:
        return Command(codes.GET_ROUTEINFO_BY_TOPIC, {"topic": permissions.TEMPLATE_TOPIC})
    return Command(codes.GET_MIN_OFFSET, {"topic": permissions.TEMPLATE_TOPIC, "queueId": "0"})


async def exchange(
    stream: Stream,
    request: Command,
    max_size: int,
    large_replies: trio.CapacityLimiter | None = None,
) -> Command:
    """Send a request and return its reply, or an empty one for a one-way request.

    The reply is outside the memory budget, so `large_replies` limits how many are read at once.
    """
    await stream.send_all(request.encode())
    if request.flag & frames.ONEWAY:
        return Command(frames.SUCCESS)
    prefix = await stream.read_exactly(PREFIX_SIZE)
    size, _ = frames.measure(prefix, 0, max_size)
    limiter = large_replies if size > _LARGE_REPLY_BYTES else None
    async with limiter or contextlib.nullcontext():
        reply = frames.decode(prefix + await stream.read_exactly(size - PREFIX_SIZE), 0, size)
    if not reply.flag & frames.RESPONSE or reply.opaque != request.opaque:
        raise ProtocolError("RocketMQ answered out of turn")
    return reply


class ControlConnection:
    """Dials when first used, and adds its stream to `streams` for the owner of that to close."""

    __slots__ = ("_address", "_context", "_large_replies", "_lock", "_stream", "_streams")

    def __init__(
        self,
        context: ListenerContext,
        address: Endpoint | None,
        streams: list[Stream],
        large_replies: trio.CapacityLimiter | None = None,
    ) -> None:
        self._context = context
        self._address = address  # None for the listener's upstream
        self._streams = streams
        self._large_replies = large_replies
        self._stream: Stream | None = None
        self._lock = trio.Lock()

    async def call(
        self, request: Command, *, signed: bool = True, max_size: int | None = None
    ) -> Command:
        """The reply, or for a one-way request an empty one. Raises `BrokerUnavailable`."""
        if signed:
            sign_for(self._context.account, request)
        max_size = max_size or self._context.snapshot.limits.frame_size
        with asking_broker():
            async with self._lock:
                if self._stream:
                    try:
                        return await self._exchange(request, max_size)
                    except Disconnected:
                        pass  # servers close a connection that has been idle for a while
                return await self._exchange(request, max_size)

    async def _exchange(self, request: Command, max_size: int) -> Command:
        if self._stream is None:
            self._stream = await self._context.dial(self._address)
            self._streams.append(self._stream)
        try:
            return await exchange(self._stream, request, max_size, self._large_replies)
        except BaseException:
            self.close()
            raise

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
