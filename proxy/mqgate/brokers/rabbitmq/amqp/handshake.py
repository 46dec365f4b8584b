"""From a client's first bytes to an open vhost."""

from typing import NoReturn

from mqgate.brokers.rabbitmq.amqp import client_login, peer, upstream
from mqgate.brokers.rabbitmq.amqp.filter import AmqpFilter
from mqgate.brokers.rabbitmq.amqp.look_ups import LookUps
from mqgate.brokers.rabbitmq.amqp.peer import Tuning
from mqgate.brokers.rabbitmq.amqp.server_properties import ServerProperties
from mqgate.brokers.rabbitmq.state import RabbitMq, release
from mqgate.errors import BrokerUnavailable, LockedOut, LoginRefused, Refused, TemporaryRefusal
from mqgate.identity.mechanisms import read_plain
from mqgate.runtime.login_relay import BrokerReply
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames, tables
from mqgate.wire.amqp091.frames import ConnectionException, Method, ReplyCode

MIN_FRAME_MAX = 4096
# From this release on, the broker hangs up without a word on a frame_max below this one.
_STRICTER_RELEASE, _STRICTER_FRAME_MAX = (4, 1), 8192
MAX_FRAME_BYTES = 1024 * 1024
_MAX_CHANNELS = 0xFFFF
_PROTOCOL_VERSION = bytes([0, 9])
_NOT_ALLOWED = f"{ReplyCode.NOT_ALLOWED.name} - "
_CAPABILITIES = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)


class _BrokerRefusal(Exception):
    """Why the broker opens no vhost for a client's own login, in words for that client."""


class Handshake:
    def __init__(
        self,
        session: Session,
        client: Stream,
        broker: RabbitMq,
        server_properties: ServerProperties,
        look_ups: LookUps,
    ) -> None:
        self._session = session
        self._client = client
        self._broker = broker
        self._server_properties = server_properties
        self._look_ups = look_ups
        # What the client has announced.
        self._properties: dict[str, str] = {}
        self._capabilities: dict[str, bool] = {}

    async def run(self) -> tuple[AmqpFilter, Stream]:
        session = self._session
        try:
            relayed = await self._log_in(*await self._start())
            stream, offer = relayed or await self._log_in_to_broker()
        except (BrokerUnavailable, TemporaryRefusal) as error:
            # Clients take any close before this point for a refused login, and give up.
            await self._negotiate(peer.DEFAULT_OFFER)
            await self._tell_to_retry(error)
        except LockedOut as error:
            # As RabbitMQ answers a user who has no permissions. Clients retry this too.
            _, vhost = await self._negotiate(peer.DEFAULT_OFFER)
            await self._refuse_vhost(vhost.decode(), error.user)
        tuning, vhost = await self._negotiate(offer)
        name = vhost.decode()
        if not session.open_vhost(name):
            await self._refuse_vhost(name, session.user)
        try:
            with session.asking_broker():
                await self._open_vhost(stream, tuning, vhost, is_relayed=bool(relayed))
        except _BrokerRefusal as refusal:
            session.log("broker_refused", vhost=name, reason=str(refusal))
            await self._close(ReplyCode.NOT_ALLOWED, str(refusal), Method.OPEN)
            raise Refused(str(refusal)) from None
        except upstream.VhostNotFound:
            await self._close(ReplyCode.NOT_ALLOWED, f"vhost {name} not found", Method.OPEN)
            raise ConnectionException(f"the broker has no vhost {name!r}") from None
        except upstream.VhostRefused as error:
            account = session.account.username
            session.log("broker_refused", vhost=name, account=account, reason=str(error))
            await self._close(ReplyCode.CONNECTION_FORCED, f"mqgate: {error}")
            raise Refused(str(error)) from None
        except BrokerUnavailable as error:
            await self._check_frame_max(tuning.frame_max)
            await self._tell_to_retry(error)
        await peer.send(self._client, Method.OPEN_OK, frames.short(b""))
        return AmqpFilter(session, name, tuning, self._broker, self._look_ups), stream

    async def _open_vhost(
        self, stream: Stream, tuning: Tuning, vhost: bytes, is_relayed: bool
    ) -> None:
        try:
            await upstream.open_vhost(stream, tuning, vhost)
        except (upstream.VhostRefused, peer.ConnectionClosed) as error:
            text = error.reply_text if isinstance(error, upstream.VhostRefused) else error.text
            if is_relayed and text.startswith(_NOT_ALLOWED):  # also a limit on connections
                raise _BrokerRefusal(text.removeprefix(_NOT_ALLOWED)) from None
            raise

    async def _start(self) -> tuple[str, bytes]:
        """The mechanism that the client chooses, and its first response."""
        client, listener = self._client, self._session.listener
        header = await client.read_exactly(len(frames.PROTOCOL_HEADER))
        if header not in (frames.PROTOCOL_HEADER, frames.OLD_PROTOCOL_HEADER):
            await client.send_all(frames.PROTOCOL_HEADER)
            raise ConnectionException("the client does not speak AMQP 0-9-1")
        unnamed = ["ANONYMOUS"] if listener.anonymous else []
        mechanisms = " ".join(dict.fromkeys([*listener.mechanisms, *unnamed]))
        properties = {
            **await self._server_properties.for_client(self._session.login_deadline),
            "information": "through mqgate",
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
        }
        await peer.send(
            client,
            Method.START,
            _PROTOCOL_VERSION,
            tables.table(properties),
            frames.long(mechanisms.encode()),
            frames.long(b"en_US"),
        )
        fields = await peer.expect(client, Method.START_OK)
        table = fields.long()
        self._properties = peer.texts(table, "product", "version", "platform", "connection_name")
        self._capabilities = peer.capabilities(
            table, "consumer_cancel_notify", "connection.blocked", "authentication_failure_close"
        )
        return fields.name().decode(), fields.long()

    async def _log_in(self, mechanism: str, response: bytes) -> tuple[Stream, Tuning] | None:
        """If the broker has judged the login, returns that connection and the broker's offer."""
        session, announced = self._session, self._properties
        session.name_client(announced.get("connection_name"))
        try:
            session.identify_client(announced.get("product", ""), announced.get("version", ""))
            if session.listener.relays_logins:
                return await self._relay_login(mechanism, response)
            if mechanism == "AMQPLAIN" and mechanism in session.listener.mechanisms:
                await session.log_in(*peer.amqplain(response), mechanism)
            elif mechanism == "ANONYMOUS" and session.listener.anonymous:
                await session.log_in_unnamed()
            else:
                await self._run_sasl(mechanism, response)
        except (LockedOut, TemporaryRefusal):
            raise
        except LoginRefused:
            if self._capabilities.get("authentication_failure_close"):
                await self._close(
                    ReplyCode.ACCESS_REFUSED,
                    f"Login was refused using authentication mechanism {mechanism}."
                    " For details see the broker logfile.",
                )
            raise
        except Refused as refused:
            await self._close(ReplyCode.ACCESS_REFUSED, str(refused))
            raise
        return None

    async def _relay_login(self, mechanism: str, response: bytes) -> tuple[Stream, Tuning]:
        """Whichever mechanism the client uses, the broker gets PLAIN."""
        session, offer = self._session, peer.DEFAULT_OFFER

        async def send(stream: Stream, account: Account) -> str | None:
            nonlocal offer
            user, offer = await client_login.log_in(
                session, self._broker, stream, account, self._properties, self._capabilities
            )
            return user

        async def send_plain(stream: Stream, message: bytes) -> BrokerReply:
            name, password = read_plain(message)
            user = await send(stream, Account(name.decode(), password, mechanism))
            return BrokerReply(accepted=True, user=user)

        exchange = session.relay_sasl(mechanism)
        if mechanism == "AMQPLAIN":
            await exchange.by_password(*peer.amqplain(response), send)
        else:
            await exchange.step(response, send_plain)
        return exchange.broker, offer

    async def _run_sasl(self, mechanism: str, response: bytes) -> None:
        exchange = self._session.sasl(mechanism)
        while not exchange.done:
            challenge = await exchange.step(response)
            # AMQP has no SASL outcome frame, so the server's final data goes as a challenge too.
            if challenge or not exchange.done:
                await peer.send(self._client, Method.SECURE, frames.long(challenge))
                response = (await peer.expect(self._client, Method.SECURE_OK)).long()

    async def _log_in_to_broker(self) -> tuple[Stream, Tuning]:
        session = self._session
        properties = upstream.client_properties(session, session.user, self._properties)
        async with session.connect_upstream() as stream:
            self._broker.properties, mechanisms = await upstream.greet(stream)
            offer = await upstream.log_in(
                stream, session.account, mechanisms, properties, self._capabilities
            )
        return stream, offer

    async def _negotiate(self, offer: Tuning) -> tuple[Tuning, bytes]:
        """The limits that will hold on both sides, and the vhost that the client asks for."""
        largest = max(MIN_FRAME_MAX, min(MAX_FRAME_BYTES, self._session.limits.frame_size))
        offer = offer._replace(frame_max=min(offer.frame_max or largest, largest))
        await peer.send(self._client, Method.TUNE, peer.TUNE_FIELDS.pack(*offer))
        fields = await peer.expect(self._client, Method.TUNE_OK)
        tuning = Tuning(*peer.TUNE_FIELDS.unpack(fields.take(peer.TUNE_FIELDS.size)))
        tuning = tuning._replace(
            channel_max=tuning.channel_max or _MAX_CHANNELS
        )  # zero is no limit
        if not MIN_FRAME_MAX <= tuning.frame_max <= offer.frame_max:
            raise ConnectionException(
                f"frame_max must be from {MIN_FRAME_MAX} to {offer.frame_max}"
            )
        if tuning.channel_max > (offer.channel_max or _MAX_CHANNELS):
            raise ConnectionException(f"channel_max must be from 1 to {offer.channel_max}")
        return tuning, (await peer.expect(self._client, Method.OPEN)).name()

    async def _refuse_vhost(self, vhost: str, user: str) -> NoReturn:
        cause = f"access to vhost '{vhost}' refused for user '{user}'"
        await self._close(ReplyCode.NOT_ALLOWED, cause, Method.OPEN)
        raise Refused(cause)

    async def _check_frame_max(self, frame_max: int) -> None:
        """Raises `Refused` if this is why the broker has not opened the vhost."""
        version = (self._broker.properties or {}).get("version", "")
        if frame_max < _STRICTER_FRAME_MAX and release(version) >= _STRICTER_RELEASE:
            is_capped = frame_max >= self._session.limits.frame_size
            cause = (
                f"RabbitMQ {version} needs a frame_max of at least {_STRICTER_FRAME_MAX}, and"
                f" {'limits.frame_size is' if is_capped else 'the client asks for'} {frame_max}"
            )
            self._session.log("refused", client=self._session.client_name or None, reason=cause)
            await self._close(ReplyCode.NOT_ALLOWED, cause, Method.OPEN)
            raise Refused(cause)

    async def _tell_to_retry(self, error: BrokerUnavailable | TemporaryRefusal) -> NoReturn:
        """With the code of a broker that is shutting down, which clients retry."""
        cause = str(error) if isinstance(error, TemporaryRefusal) else "the broker is unavailable"
        await self._close(ReplyCode.CONNECTION_FORCED, f"mqgate: {cause}")
        raise error

    async def _close(self, code: ReplyCode, cause: str, failed_method: int = 0) -> None:
        await self._client.send_all(frames.close(0, code, cause, failed_method))
