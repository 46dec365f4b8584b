"""A STOMP listener: log the client in, then log in to the broker in its place."""

import re
from collections.abc import Callable

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq import client_ids
from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.client_ids import Durables
from mqgate.brokers.activemq.denial import Denied
from mqgate.brokers.activemq.faults import UNAVAILABLE
from mqgate.brokers.activemq.frontend import ActiveMqFrontend, required_for, typed_parts
from mqgate.brokers.activemq.openwire import upstream as openwire
from mqgate.brokers.activemq.openwire.durables import DurableLister
from mqgate.brokers.activemq.stomp import dialect, names, upstream
from mqgate.brokers.activemq.stomp.commands import as_java, as_stomp
from mqgate.brokers.activemq.stomp.filter import StompFilter
from mqgate.brokers.activemq.stomp.sibling import Sibling
from mqgate.errors import BrokerUnavailable, ProtocolError, Refused
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream
from mqgate.wire.stomp.frames import (
    NEWEST,
    OLDEST,
    VERSIONS,
    Headers,
    server_frame,
)

# Any `activemq.*` header would call the setter of that name on the broker's ConnectionInfo.
_PASSED_ON = (b"heart-beat", b"receipt", b"request-id")
_HEART_BEAT = re.compile(rb"(\d{1,15}) *, *(\d{1,15})")


class StompFrontend(ActiveMqFrontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self._sibling = Sibling(context, self.broker)
        self._durables = DurableLister()

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        receipt = None
        try:
            (command, headers), body = await dialect.read_frame(client, session.limits.login_bytes)
            receipt = headers.get(b"receipt")
            if command not in (b"CONNECT", b"STOMP") or body:
                raise ProtocolError("the first STOMP frame must be CONNECT, with no body")
            connect = _connect_headers(headers, session)
            return await self._admit(session, client, headers, connect)
        except BrokerUnavailable:
            await client.send_all(dialect.error(UNAVAILABLE, OLDEST, receipt))
            raise
        except (ProtocolError, Refused, Denied) as refusal:
            await client.send_all(dialect.error(str(refusal), OLDEST, receipt))
            if isinstance(refusal, Denied):
                raise Refused(str(refusal)) from None
            raise

    async def _admit(
        self, session: Session, client: Stream, headers: Headers, connect: Headers
    ) -> tuple[Filter, Stream]:
        session.identify_client("", "")  # STOMP has no place for either
        if b"login" in headers or b"passcode" in headers:
            await session.log_in(headers.get(b"login", b""), headers.get(b"passcode", b""))
        else:
            await session.log_in_unnamed()
        client_id = None
        if b"client-id" in headers:
            given = as_java(headers[b"client-id"])
            with session.asking_broker():
                durables = await self.list_durables()
            client_id = client_ids.choose(session, given, durables)
            connect[b"client-id"] = as_stomp(client_id.at_broker)

        async with session.connect_upstream() as broker:
            answer = await upstream.connect(broker, connect | upstream.credentials(session.account))
        if answer.command != b"CONNECTED":
            session.log("refused", reason="the broker refused the client id")
            raise Refused("The client id is already connected")
        version = connect[b"accept-version"]
        if answer.headers.get(b"version") != version:
            raise BrokerUnavailable("the broker chose another version of STOMP")
        if client_id is None:
            client_id = client_ids.made_up(session, as_java(answer.headers.get(b"session", b"")))
        else:
            answer.headers[b"session"] = headers[b"client-id"]
        with session.asking_broker():
            await self.wait_for_catalog()
        # Sent from here, so that it comes before the answer to any frame sent behind the CONNECT.
        await client.send_all(server_frame(answer.command, answer.headers, OLDEST))
        access = Access(session, self.catalog, self.broker.owners_for(session.listener), client_id)
        promised_ms = int(connect.get(b"heart-beat", b"0").partition(b",")[0])
        access.broker_release = answer.headers.get(b"server", b"").decode(errors="replace")
        return StompFilter(access, version, promised_ms / 1000), broker

    async def watch(self, caught_up: Callable[[], None]) -> None:
        if context := await self._sibling.find():
            await openwire.watch(context, self.catalog, caught_up)
        else:
            await upstream.watch(self.context, self.catalog, caught_up)

    async def list_durables(self) -> Durables | None:
        context = await self._sibling.find()
        return await self._durables.fetch(context) if context else None

    async def log_in_once(self, as_service: bool) -> None:
        async with self.context.connect() as stream:
            await upstream.log_in(
                stream, upstream.credentials(self.context.account) if as_service else {}
            )
            await stream.send_all(dialect.frame(b"DISCONNECT", {}, NEWEST))

    async def probe(self) -> None:
        await self.log_in_once(as_service=True)

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        parts = typed_parts(request)
        if request.kind == "temp" and (aliases := names.aliases(str(request.name).encode())):
            parts = aliases
        return required_for(request, names.read(names.write(parts)) if parts else ())


def _connect_headers(headers: Headers, session: Session) -> Headers:
    offered = {word.strip() for word in headers.get(b"accept-version", OLDEST).split(b",")}
    if offered.isdisjoint(VERSIONS):
        raise ProtocolError("the supported versions of STOMP are 1.0, 1.1 and 1.2")
    connect = {name: headers[name] for name in _PASSED_ON if name in headers}
    if b"heart-beat" in connect:
        times = _HEART_BEAT.fullmatch(connect[b"heart-beat"])
        if times is None:
            raise ProtocolError("heart-beat is not two numbers")
        connect[b"heart-beat"] = b"%s,%s" % times.groups()
    connect[b"accept-version"] = max(offered.intersection(VERSIONS))
    # Newer brokers show this as the client's address.
    connect[b"host"] = f"stomp://{Endpoint(str(session.peer), session.peer_port)}".encode()
    return connect
