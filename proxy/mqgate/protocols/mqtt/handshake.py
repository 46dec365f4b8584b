"""From a client's CONNECT to the broker's CONNACK."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import trio

from mqgate.errors import (
    BrokerUnavailable,
    Disconnected,
    LockedOut,
    LoginRefused,
    OverLimit,
    ProtocolError,
    Refused,
    TemporaryRefusal,
)
from mqgate.protocols.mqtt import client_ids, upstream
from mqgate.protocols.mqtt.client_ids import ConnectRefused
from mqgate.protocols.mqtt.dialect import Dialect
from mqgate.protocols.mqtt.filter import MqttFilter
from mqgate.protocols.mqtt.options import options_of
from mqgate.protocols.mqtt.terms import Terms
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import REDIRECTS, RETURN_CODES, V3_1, V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, Connect, Will, read_connect, read_version
from mqgate.wire.mqtt.fields import MAX_VARINT, PacketError
from mqgate.wire.mqtt.packets import Auth
from mqgate.wire.mqtt.properties import Properties, Property, without

if TYPE_CHECKING:
    from mqgate.protocols.mqtt.frontend import MqttFrontend

# Logins end at mqgate. An alias would let a topic change with no packet to show it.
_NOT_FOR_BROKER = (
    Property.AUTHENTICATION_METHOD,
    Property.AUTHENTICATION_DATA,
    Property.TOPIC_ALIAS_MAXIMUM,
    Property.REQUEST_RESPONSE_INFORMATION,
)
# The others tell of the broker's address, mqgate's account or the prefixed id.
_NOT_FOR_CLIENT = (
    *_NOT_FOR_BROKER,
    Property.SERVER_REFERENCE,
    Property.RESPONSE_INFORMATION,
    Property.REASON_STRING,
    Property.ASSIGNED_CLIENT_ID,
)
_LOGIN_REFUSALS = (Reason.BAD_LOGIN, Reason.NOT_AUTHORIZED)
_OUTAGES = (Reason.SERVER_UNAVAILABLE, Reason.SERVER_BUSY, *REDIRECTS)
# The first that fits gives the CONNACK's code.
_REASONS = (
    (LockedOut, Reason.NOT_AUTHORIZED),
    (LoginRefused, Reason.BAD_LOGIN),
    (OverLimit, Reason.QUOTA_EXCEEDED),
    (TemporaryRefusal, Reason.SERVER_UNAVAILABLE),
    (BrokerUnavailable, Reason.SERVER_UNAVAILABLE),
    (Refused, Reason.NOT_AUTHORIZED),
    (ProtocolError, Reason.PROTOCOL_ERROR),
)


class Handshake:
    """It holds the client's password, so it is not kept."""

    def __init__(self, frontend: "MqttFrontend", session: Session, client: Stream) -> None:
        self._frontend = frontend
        self._session = session
        self._client = client
        self._version = V3_1_1
        self._for_connack: Properties = {}
        self._judged_on: Stream | None = None  # where the broker accepted the client's own login

    async def run(self) -> tuple[MqttFilter, Stream]:
        try:
            return await self._admit(await self._read_connect())
        except (ProtocolError, Refused, BrokerUnavailable) as error:
            if refusal := self._refusal(error):
                await self._client.send_all(refusal)
            raise

    def _refusal(self, error: Exception) -> bytes:
        if isinstance(error, ConnectRefused | PacketError):
            reason = error.reason
        else:
            reason = next(code for kind, code in _REASONS if isinstance(error, kind))
        # Clients fall back to an older version when they get that version's own refusal.
        version = V3_1_1 if reason == Reason.UNSUPPORTED_VERSION else self._version
        if version != V5 and reason not in RETURN_CODES:
            if isinstance(error, ProtocolError):
                return b""
            reason = Reason.SERVER_UNAVAILABLE
        return Connack(reason).encode(version)

    def _refuse(self, cause: str, reason: int = Reason.NOT_AUTHORIZED) -> NoReturn:
        self._session.log("refused", reason=cause)
        raise ConnectRefused(cause, reason)

    def _end_if_abandoned(self) -> None:
        if self._client.is_abandoned():
            raise Disconnected("the client gave up waiting for its CONNACK")

    async def _read(self, kind: Type) -> bytes:
        limit = self._session.limits.login_bytes
        return await upstream.expect(self._client, kind, self._version, limit)

    async def _read_connect(self) -> Connect:
        body = await self._read(Type.CONNECT)
        self._version = read_version(body)
        if self._version not in self._frontend.versions:
            cause = f"the broker does not speak MQTT's protocol level {self._version}"
            self._refuse(cause, Reason.UNSUPPORTED_VERSION)
        connect = read_connect(body)
        if len(connect.client_id.encode()) > client_ids.MAX_ID_BYTES:
            cause = f"the client id is over {client_ids.MAX_ID_BYTES} bytes"
            self._refuse(cause, Reason.BAD_CLIENT_ID)
        if connect.client_id:
            return connect
        if connect.version == V3_1 or (connect.version == V3_1_1 and not connect.clean):
            self._refuse("the client id is empty", Reason.BAD_CLIENT_ID)
        assigned = self._for_connack[Property.ASSIGNED_CLIENT_ID] = client_ids.assign()
        return replace(connect, client_id=assigned)

    async def _admit(self, connect: Connect) -> tuple[MqttFilter, Stream]:
        session, frontend = self._session, self._frontend
        session.identify_client("", "")  # MQTT has no place for either
        session.name_client(connect.client_id)
        self._end_if_abandoned()
        vhost, name = frontend.split_login(connect.username or b"")
        account = await self._log_in(connect, name, vhost)
        vhost = frontend.vhost_of(session, vhost)
        if vhost is not None and not session.open_vhost(vhost):
            raise ConnectRefused("the rules do not let this user into the vhost")
        generation = session.generation
        dialect = await frontend.open_dialect(session, connect)
        request = replace(
            connect,
            client_id=dialect.client_id,
            username=frontend.login_name(account, vhost),
            password=account.password,
            will=connect.will and self._checked_will(connect.will, dialect),
            properties=without(connect.properties, *_NOT_FOR_BROKER),
        )
        request = frontend.edit_connect(request)
        with session.asking_broker():
            broker = await self._dial()
        self._end_if_abandoned()  # or it would take the session from the client's next connection
        if session.generation != generation:  # the CONNECT alone can take over or clear a session
            self._recheck(dialect, request.will)
        try:
            with session.asking_broker():
                answer = await upstream.connect(broker, request)
            await trio.lowlevel.checkpoint_if_cancelled()
        except BaseException:
            _discard_will(broker)
            raise
        self._check_answer(answer)
        terms = Terms(
            connect.version,
            answer.properties.get(Property.SERVER_KEEP_ALIVE, request.keep_alive),
            request.will and request.will.topic,
            connect.properties.get(Property.AUTHENTICATION_METHOD),
            # Before MQTT 5, not every broker says that it had the session.
            may_be_resumed=answer.session_present or not (request.clean or request.version == V5),
        )
        session.forget_decisions()
        filter = MqttFilter(dialect, terms)
        filter.to_client.append(self._for_client(answer).encode(connect.version))
        if session.generation != generation:
            filter.rules_changed()
        return filter, broker

    async def _log_in(self, connect: Connect, name: bytes, vhost: str | None) -> Account:
        """Returns the client's account at the broker."""
        session, listener, password = self._session, self._session.listener, connect.password
        takes_certificates = listener.tls is not None and listener.tls.user_from
        if (method := connect.properties.get(Property.AUTHENTICATION_METHOD)) is not None:
            await self._exchange(method, connect.properties.get(Property.AUTHENTICATION_DATA, b""))
        elif not password and (not name or takes_certificates):
            await session.log_in_unnamed()
        elif listener.relays_logins:

            async def judge(stream: Stream, account: Account) -> str | None:
                return await self._frontend.judge_login(stream, account, vhost)

            self._judged_on = await session.relay_password(name, password or b"", judge)
            return session.account._replace(password=password)
        elif "PLAIN" in listener.mechanisms:
            await session.log_in(name, password or b"")
        else:
            self._refuse("the listener takes no passwords", Reason.BAD_LOGIN)
        return session.account

    async def _exchange(self, method: str, data: bytes) -> None:
        """Enhanced authentication, whose methods are the listener's SASL mechanisms."""
        listener = self._session.listener
        if listener.relays_logins or method not in listener.mechanisms:
            cause = "the listener does not offer this authentication method"
            self._refuse(cause, Reason.BAD_AUTHENTICATION_METHOD)
        exchange = self._session.sasl(method)
        reply = await exchange.step(data)
        while not exchange.done:
            challenge = Auth(Reason.CONTINUE_AUTHENTICATION, method, reply)
            await self._client.send_all(challenge.encode())
            answer = packets.read_auth(await self._read(Type.AUTH))
            if (answer.reason, answer.method) != (challenge.reason, method):
                raise PacketError("an AUTH does not continue the login", Reason.PROTOCOL_ERROR)
            reply = await exchange.step(answer.data)
        self._for_connack[Property.AUTHENTICATION_METHOD] = method
        if reply:
            self._for_connack[Property.AUTHENTICATION_DATA] = reply

    def _checked_will(self, will: Will, dialect: Dialect) -> Will:
        """The broker checks a will only when it fires, and then against mqgate's account."""
        options = options_of(self._session.listener)
        response_topic = will.properties.get(Property.RESPONSE_TOPIC)
        if not dialect.allows_will(will.topic):
            raise ConnectRefused("the will is denied")
        is_checked = response_topic and options.check_response_topics
        if is_checked and not dialect.allows_delivery(str(response_topic)):
            raise ConnectRefused("the Response Topic of the will is denied")
        if will.properties.get(Property.WILL_DELAY, 0) > options.max_will_delay:
            delay = {Property.WILL_DELAY: int(options.max_will_delay)}
            return will._replace(properties=will.properties | delay)
        return will

    @staticmethod
    def _recheck(dialect: Dialect, will: Will | None) -> None:
        if not dialect.still_allows_client_id() or (
            will and not dialect.still_allows_will(will.topic)
        ):
            raise ConnectRefused("access was revoked")

    async def _dial(self) -> Stream:
        judged_on = self._judged_on
        if judged_on is None or judged_on.dialled is None:
            return await self._frontend.dial(self._session, None)
        broker = await self._frontend.dial(self._session, judged_on.dialled[0])
        # Only now, so that its answer shows that the broker has not restarted in between.
        with judged_on:
            await upstream.leave(judged_on)
        self._session.streams.remove(judged_on)
        return broker

    def _check_answer(self, answer: Connack) -> None:
        is_about_login = answer.reason in _LOGIN_REFUSALS
        if answer.reason in _OUTAGES or (is_about_login and not self._judged_on):
            raise upstream.refusal(answer)
        if answer.reason:
            cause = f"the broker refused the CONNECT, with code {answer.reason:#04x}"
            self._refuse(cause, answer.reason)

    def _for_client(self, answer: Connack) -> Connack:
        largest = answer.properties.get(Property.MAXIMUM_PACKET_SIZE, MAX_VARINT)
        limits = {
            Property.MAXIMUM_PACKET_SIZE: min(largest, self._session.limits.frame_size),
            Property.SHARED_SUBSCRIPTIONS_AVAILABLE: 0,
        }
        kept = without(answer.properties, *_NOT_FOR_CLIENT)
        return replace(answer, properties=kept | limits | self._for_connack)


def _discard_will(broker: Stream) -> None:
    """The broker may have accepted a CONNECT of whose success the client will never hear."""
    with contextlib.suppress(Disconnected):
        broker.push((packets.disconnect(),))
