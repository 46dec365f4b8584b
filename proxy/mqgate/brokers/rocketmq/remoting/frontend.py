"""A `rocketmq` listener. Remoting has no handshake, so the first good request is the login."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable

import trio

from mqgate.addresses import Endpoint, IPAddress
from mqgate.brokers.rocketmq import broker_info, permissions
from mqgate.brokers.rocketmq.doctor import remoting as doctor
from mqgate.brokers.rocketmq.remoting import operations, signing
from mqgate.brokers.rocketmq.remoting.cluster import Cluster
from mqgate.brokers.rocketmq.remoting.filter import ListenerState, RemotingFilter, UpstreamPeer
from mqgate.brokers.rocketmq.remoting.info_cache import ClusterInfoCache
from mqgate.brokers.rocketmq.remoting.members import ClientIds
from mqgate.brokers.rocketmq.remoting.sending import Transactions
from mqgate.errors import (
    BrokerUnavailable,
    LoginRefused,
    OverLimit,
    ProtocolError,
    Refused,
)
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream
from mqgate.wire.remoting import frames
from mqgate.wire.remoting.frames import Command

_REFRESH_SECONDS = 5
# A first request can be a large send, and its signature is only known good at its last byte.
# Beyond `limits.login_bytes` each, strangers may have us hold this much.
UNPROVEN_BYTES = 128 << 20
UNPROVEN_BYTES_PER_ADDRESS = 48 << 20
_PIECE = 64 << 10
_PAUSE_SECONDS = 0.002


class RemotingFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self.cluster = Cluster(context)
        self.shared = ListenerState(
            self.cluster, ClusterInfoCache(context, self.cluster), Transactions(), ClientIds()
        )
        self._unproven: Counter[IPAddress] = Counter()
        self._refreshing = trio.Lock()

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        client.allowance = None  # `_read_frame` keeps the count
        request = None
        while request is None:
            request = await self._try_login(session, client)
        try:
            peer, stream = await self._dial(session, request)
        except BrokerUnavailable:
            await _answer(client, request, frames.UNAVAILABLE, "mqgate cannot reach RocketMQ")
            raise
        return RemotingFilter(session, self.shared, peer, "AccessKey" in request.fields), stream

    async def _try_login(self, session: Session, client: Stream) -> Command | None:
        """Read a request. If it logs in, put it back for the filter; if not, answer it."""
        with contextlib.ExitStack() as held:
            frame = await self._read_frame(session, client, held)
            await _pause_after(frame)
            request = frames.decode(frame, 0, len(frame))
            await _pause_after(frame)
            if request.flag & frames.RESPONSE:
                raise ProtocolError("the client sent a response before any request")
            try:
                session.identify_client(request.language, request.release)
                name = request.fields.get("AccessKey")
                await signing.log_in(session, name, signing.take_signature(request))
            except Refused as error:
                code = frames.SYSTEM_BUSY if isinstance(error, OverLimit) else frames.NO_PERMISSION
                await _answer(client, request, code, str(error))
                if isinstance(error, LoginRefused):
                    return None
                raise
        request.body = b""
        await _pause_after(frame)
        client.unread(frame)
        return request

    async def _read_frame(
        self, session: Session, client: Stream, held: contextlib.ExitStack
    ) -> bytes:
        """Bytes count as they arrive, so that merely announcing a large frame takes no room."""
        pieces = [await client.read_exactly(8)]
        size = frames.frame_size(
            pieces[0], 0, min(frames.MAX_FRAME_BYTES, session.limits.frame_size)
        )
        for start in range(8, size, _PIECE):
            wanted = min(_PIECE, size - start)
            if start + wanted > session.limits.login_bytes:
                self._hold(session.peer, wanted)
                held.callback(self._release, session.peer, wanted)
            pieces.append(await client.read_exactly(wanted))
        return b"".join(pieces)

    def _hold(self, peer: IPAddress, size: int) -> None:
        unproven = self._unproven
        if unproven[peer] > UNPROVEN_BYTES_PER_ADDRESS or unproven.total() > UNPROVEN_BYTES:
            raise ProtocolError("too many large requests are waiting for their login")
        unproven[peer] += size

    def _release(self, peer: IPAddress, size: int) -> None:
        self._unproven[peer] -= size
        if not self._unproven[peer]:
            del self._unproven[peer]

    async def _dial(self, session: Session, first: Command) -> tuple[UpstreamPeer, Stream]:
        """The port that the client dialled says which server it wants."""
        listener, cluster = self.context.listener, self.cluster
        given = listener.broker_ports
        port = listener.listen.port if given is None else session.local.port
        broker_ports = given.values() if isinstance(given, dict) else given
        if listener.sidecars or (broker_ports is not None and port not in broker_ports):
            return UpstreamPeer(), await session.dial()
        try:
            async with self._refreshing:
                if cluster.is_name_server is not False and not cluster.behind(port):
                    await cluster.refresh()
            if cluster.is_name_server is False:
                return UpstreamPeer(), await session.dial()
            if not (broker := cluster.behind(port)):
                raise BrokerUnavailable("the name server knows no broker for this port")
            address = cluster.addresses[broker]
            return UpstreamPeer(broker, address), await session.dial(address)
        except BrokerUnavailable:
            if first.code not in operations.NAME_SERVER:
                raise
            return UpstreamPeer(stopgap=True), await session.dial()

    async def run(self) -> None:
        """Follow the brokers, so that their ports are open before any client asks for a route."""
        cluster_info = self.shared.cluster_info
        with contextlib.closing(cluster_info), broker_info.offering(self.context, cluster_info):
            while True:
                if not self.context.listener.sidecars:
                    # Readiness, and each client that is turned away, already tell of an outage.
                    with contextlib.suppress(BrokerUnavailable):
                        await self.cluster.follow()
                cluster_info.close(keeping=[None, *self.cluster.addresses.values()])
                self.shared.clients.expire(time.monotonic())
                await trio.sleep(_REFRESH_SECONDS)

    async def probe(self) -> None:
        await doctor.probe(self.context, self.cluster)

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.context, self.cluster)

    def bypass_ports(self) -> Iterable[tuple[str, Endpoint]]:
        return doctor.bypass_ports(self.context, self.cluster)

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return permissions.required(request)


async def _pause_after(frame: bytes) -> None:
    """Each pass over a large frame is a turn's work. Others may need a round trip in between."""
    if len(frame) > frames.LARGE_BODY:
        await trio.sleep(_PAUSE_SECONDS)


async def _answer(client: Stream, request: Command, code: int, remark: str) -> None:
    if not request.flag & frames.ONEWAY:
        await client.send_all(frames.response(request.opaque, code, remark))
