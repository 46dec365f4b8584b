"""From a new connection to a logged-in client, and then a connection to its broker.

If the broker is unavailable, the client is told by a bare close, which it retries. It would take
any error code in a login as final.
"""

import math

import trio

from mqgate.brokers.kafka.hidden_apis import HiddenFeatureLog
from mqgate.brokers.kafka.protocol import apis, control
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.filter import KafkaFilter
from mqgate.brokers.kafka.protocol.login_relay import LoginRelay
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.errors import ProtocolError
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream
from mqgate.wire.kafka.codec import Message, responses
from mqgate.wire.kafka.framing import INT32, REQUEST_START, SIZE_BYTES, check_size, framed
from mqgate.wire.kafka.messages import Header

_MAX_API_VERSIONS_REQUESTS = 4  # a client asks twice if its first version is too new
_MAX_EARLY_REQUEST_BYTES = 4096  # of ApiVersions and SaslHandshake


class Handshake:
    def __init__(
        self, session: Session, client: Stream, cluster: Cluster, hidden: HiddenFeatureLog
    ) -> None:
        self._hidden = hidden
        self._session = session
        self._client = client
        self._cluster = cluster
        relay = LoginRelay(session, cluster) if session.listener.relays_logins else None
        self._sasl = Sasl(session, relay)

    async def run(self) -> tuple[KafkaFilter, Stream]:
        session, cluster = self._session, self._cluster
        if await self._answer_api_versions() == apis.SASL_HANDSHAKE:
            login_answer = await self._log_in()
        elif self._sasl.refusal:
            raise self._sasl.refusal
        else:
            self._sasl.relay = None  # with no SASL there is nothing to pass on
            await session.log_in_unnamed()
            login_answer = b""
        if relay := self._sasl.relay:  # the client renews its own login
            broker, connection, lifetime = relay.stream, relay.connection, math.inf
        else:
            with session.asking_broker():
                broker = await cluster.dial(await cluster.target(session.local.port), session.dial)
                connection = control.ControlConnection(broker)
                lifetime = await connection.open(session.account)
        if login_answer:
            await self._client.send_all(login_answer)
        return KafkaFilter(session, cluster, self._sasl, connection.versions, lifetime), broker

    async def _answer_api_versions(self) -> int | None:
        """Answer ApiVersions requests. Returns the key of the next request, which stays unread."""
        session, client = self._session, self._client
        # A client that has no login to give may sit idle, which must not cost it the connection.
        unnamed = session.listener.anonymous or session.certificate
        idle_seconds = session.limits.login_time / 2 if unnamed else float("inf")
        for _ in range(_MAX_API_VERSIONS_REQUESTS):
            with trio.move_on_after(idle_seconds) as idle:
                size, key, version, correlation = await self._peek()
            if idle.cancelled_caught:
                return None
            if key != apis.API_VERSIONS:
                if key != apis.SASL_HANDSHAKE:
                    apis.find(key, version)
                return key
            if version > apis.APIS[key].highest:
                check_size(size, _MAX_EARLY_REQUEST_BYTES)
                await client.read_exactly(SIZE_BYTES + size)
                await client.send_all(apis.too_new(correlation))
                continue
            header, request = await self._read(key, _MAX_EARLY_REQUEST_BYTES)
            # ApiVersions has no room for a message, so a refusal waits for the login's answer.
            self._sasl.refusal = self._sasl.refusal or apis.identify(session, request)
            with session.asking_broker():
                target = await self._cluster.target(session.local.port)
                theirs = await self._cluster.versions(target)
            self._hidden.note(theirs)
            await client.send_all(header.write_response(apis.advertise(theirs)))
        raise ProtocolError("too many ApiVersions requests before a login")

    async def _log_in(self) -> bytes:
        """Returns the last answer, to be sent once the broker is there."""
        client, sasl, limit = self._client, self._sasl, self._session.limits.login_bytes
        header, request = await self._read(apis.SASL_HANDSHAKE, _MAX_EARLY_REQUEST_BYTES)
        answer = header.write_response(responses(header.api)(**sasl.begin(request.mechanism)))
        bare = header.version == 0  # tokens with no header, and so no way to refuse but to close
        while sasl.under_way:
            await client.send_all(answer)
            if bare:
                (size,) = INT32.unpack(await client.read_exactly(SIZE_BYTES))
                if not 0 <= size <= limit:
                    raise ProtocolError(f"a SASL token of {size} bytes is outside 0 to {limit}")
                fields = await sasl.step(await client.read_exactly(size))
                answer = b"" if sasl.refusal else framed(fields["auth_bytes"])
            else:
                header, request = await self._read(apis.SASL_AUTHENTICATE, limit)
                fields = await sasl.step(request.auth_bytes)
                answer = header.write_response(responses(header.api)(**fields))
            if sasl.refusal:
                break
        if sasl.refusal:
            await client.send_all(answer)
            raise sasl.refusal
        return answer

    async def _peek(self) -> tuple[int, int, int, int]:
        client = self._client
        start = await client.read_exactly(SIZE_BYTES)
        client.unread(start)
        check_size(INT32.unpack(start)[0], self._session.limits.frame_size)
        start = await client.read_exactly(REQUEST_START.size)
        client.unread(start)
        return REQUEST_START.unpack(start)

    async def _read(self, expected: int, limit: int) -> tuple[Header, Message]:
        size, key, version, _ = await self._peek()
        api = apis.find(key, version)
        if key != expected:
            raise ProtocolError(f"{api.name} came in the middle of a login")
        check_size(size, limit)
        frame = await self._client.read_exactly(SIZE_BYTES + size)
        header = Header.of(api.name, frame)
        self._session.name_client(header.client_id_text)
        return header, header.read_request(frame)
