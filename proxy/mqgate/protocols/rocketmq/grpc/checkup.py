"""mqgate's own calls to the broker, for `/readyz` and `doctor`."""

import secrets

from mqgate.protocols.errors import ProtocolError
from mqgate.protocols.filter import Chunk
from mqgate.protocols.frontend import Finding
from mqgate.protocols.link import Link
from mqgate.protocols.rocketmq.grpc import rights, schema
from mqgate.protocols.rocketmq.grpc.caller import CLIENT_ID, opening
from mqgate.protocols.rocketmq.grpc.framing import MAX_REQUEST, Reader, frame
from mqgate.protocols.rocketmq.grpc.http2 import Connection, Handler
from mqgate.protocols.rocketmq.grpc.streams import Stream
from mqgate.protocols.site import Site

_BITE = 1024  # so little that it needs no turns


class _Client:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._out: list[Chunk] = []
        self._data = bytearray()
        handler = Handler(self._ignore, self._keep, self._ignore, self._ignore)
        self.connection = Connection(handler, self._out, server=False)

    def _ignore(self, *event: object) -> None:
        """A call that is over has left `connection.streams`, which is all that matters here."""

    def _keep(self, stream: Stream, data: bytes) -> None:
        self._data += data

    async def exchange(self) -> None:
        self._link.push(self._out)
        self._out.clear()
        await self._link.flush()
        self.connection.receive(await self._link.receive(_BITE), lambda: False)

    async def is_refused(self, block: bytes, request: schema.Message) -> bool:
        self._data.clear()
        stream = self.connection.open(block)
        self.connection.send_data(stream, frame(request.SerializeToString()), end=True)
        while self.connection.streams:
            await self.exchange()
        try:
            [reply] = Reader(MAX_REQUEST).read(bytes(self._data))
            return bool(schema.parse("Reply", reply).status.code == schema.UNAUTHORIZED)
        except ValueError:
            raise ProtocolError("the upstream does not answer as a RocketMQ proxy does") from None


async def probe(site: Site) -> None:
    with await site.dial() as link:
        client = _Client(link)
        while not client.connection.greeted:
            await client.exchange()


async def examine(site: Site) -> list[Finding]:
    """Asks for the route of a topic that cannot exist, with the service account and without."""
    headers = {
        b":path": rights.SERVICE + rights.ROUTE.name.encode(),
        CLIENT_ID: b"mqgate-doctor",
    }
    request = schema.TYPES["Route"](topic={"name": f"mqgate-{secrets.token_hex(8)}".encode()})
    with await site.dial() as link:
        client = _Client(link)
        refused = await client.is_refused(opening(site, headers), request)
        guarded = await client.is_refused(opening(site, headers, signed=False), request)
    if refused:
        text = "the RocketMQ proxy refuses the service account, or limits it to some topics"
        remedy = (
            "check upstream.username and upstream.password, and allow that user"
            " Pub and Sub on Topic:* and Sub on Group:*"
        )
        return [Finding("problem", text, remedy)]
    if not guarded:
        text = "the RocketMQ proxy serves clients that have no login"
        remedy = "set authenticationEnabled in its settings, or let only mqgate reach its ports"
        return [Finding("warning", text, remedy)]
    return [Finding("ok", "the RocketMQ proxy accepts the service account, and requires a login")]
