"""From a client's first bytes to a connection that is logged in on both sides."""

from typing import NamedTuple

from mqgate.brokers.rabbitmq import token_users
from mqgate.brokers.rabbitmq.amqp.upstream import AccountRefused
from mqgate.brokers.rabbitmq.stomp import dialect, upstream
from mqgate.brokers.rabbitmq.stomp.commands import Commands
from mqgate.errors import (
    BrokerUnavailable,
    LoginRefused,
    ProtocolError,
    Refused,
    TemporaryRefusal,
    WrongLogin,
)
from mqgate.protocols.stomp import connect
from mqgate.runtime.login_relay import is_token
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES
from mqgate.wire.stomp.frames import NEWEST, Headers

_BAD_CONNECT = "Bad CONNECT"


class Connected(NamedTuple):
    broker: Stream
    vhost: str
    terms: Headers
    answer: bytes  # for the client; empty if it sent no CONNECT


class Handshake:
    def __init__(self, session: Session, client: Stream) -> None:
        self._session = session
        self._client = client
        self._is_implicit = False
        self._headers: Headers = {}  # of the client's CONNECT
        self._terms: Headers = {}
        self._vhost = ""
        self._answer: Headers = {}  # of the broker's CONNECTED
        self._vhost_is_denied = False

    async def run(self) -> Connected:
        try:
            await self._read_connect()
            broker = await self._log_in()
        except BrokerUnavailable:
            await self._client.send_all(dialect.UNAVAILABLE)
            raise
        except (ProtocolError, Refused) as error:
            await self._client.send_all(self._error_for(error))
            raise
        answer = b"" if self._is_implicit else dialect.frame(b"CONNECTED", self._answer)
        return Connected(broker, self._vhost, self._terms, answer)

    def _error_for(self, error: Exception) -> bytes:
        """In the broker's words, where it has any."""
        if isinstance(error, TemporaryRefusal):
            return dialect.closing(str(error))
        if self._vhost_is_denied:
            return dialect.error(_BAD_CONNECT, f"Virtual host '{self._vhost}' access denied")
        if not isinstance(error, LoginRefused):
            return dialect.error(_BAD_CONNECT, str(error))
        if self._is_implicit:
            return dialect.error("Illegal command", "You must log in using CONNECT first")
        name = self._headers.get(b"login", b"").decode(errors="replace")
        return dialect.error(_BAD_CONNECT, f"Access refused for user '{name}'")

    async def _read_connect(self) -> None:
        """A client that starts with another frame has sent an empty CONNECT, in effect."""
        client, limit, line = self._client, self._session.limits.login_bytes, b""
        while not line.strip(b"\r\n"):
            line = (await client.read_until(b"\n", limit)).lstrip(b"\0")
        client.unread(line)
        if (command := line.strip(b"\r\n")) in connect.COMMANDS:
            head, _ = await connect.read_frame(client, limit)
            headers = dialect.read_head(head, NEWEST).headers
            self._headers = dialect.trimmed(headers, connect.version_of(headers))
        elif command == b"SEND" or command in Commands.HANDLERS:
            self._is_implicit = True
        else:
            raise ProtocolError("the client does not speak STOMP")
        self._terms = connect.terms(self._headers)
        default = self._session.listener.options.default_vhost
        host = self._headers.get(b"host", default.encode())
        self._vhost = host.decode(errors="replace")
        if len(host) > MAX_SHORT_BYTES or self._vhost.encode() != host:
            raise ProtocolError(f"host is not UTF-8, or is longer than {MAX_SHORT_BYTES} bytes")

    async def _log_in(self) -> Stream:
        session, headers, broker = self._session, self._headers, None
        session.identify_client("", "")  # STOMP has no place for either
        name, password = headers.get(b"login", b""), headers.get(b"passcode", b"")
        if b"login" not in headers and b"passcode" not in headers:
            await session.log_in_unnamed()
        elif session.listener.relays_logins:
            broker = await session.relay_password(name, password, self._relay)
        else:
            await session.log_in(name, password)
        if not session.open_vhost(self._vhost):
            self._vhost_is_denied = True
            raise Refused(f"access to vhost '{self._vhost}' refused for user '{session.user}'")
        if broker:
            return broker
        try:
            async with session.connect_upstream() as broker:
                await self._connect(broker, session.account)
        except upstream.VhostDenied as error:
            self._note_denied_vhost(error, session.account)
            raise Refused(str(error)) from None
        return broker

    async def _connect(self, broker: Stream, account: Account) -> None:
        self._answer = await upstream.log_in(broker, account, self._vhost, self._terms)

    async def _relay(self, broker: Stream, account: Account) -> str | None:
        """Returns the user whom the broker takes from a token, if the password is one."""
        user = None
        try:
            if is_token(account.password or b""):
                account = token_users.with_random_name(account)
                if (user := await self._user_of_token(broker, account)) is None:
                    return None  # the login is refused for want of a name
            await self._connect(broker, account)
        except upstream.VhostDenied as error:  # which does not show that the password is right
            self._note_denied_vhost(error, None)
            raise WrongLogin from None
        except AccountRefused:
            raise WrongLogin from None
        return user

    async def _user_of_token(self, broker: Stream, account: Account) -> str | None:
        context, address = self._session.context, broker.dialled and broker.dialled[0]
        async with upstream.logged_in(context, account, self._vhost, address) as (stream, _):
            refusal = await upstream.publish_as_another(stream)
        user = token_users.user_in(refusal or "", self._vhost)
        return None if user == account.username else user

    def _note_denied_vhost(self, error: upstream.VhostDenied, account: Account | None) -> None:
        self._vhost_is_denied = True
        name = account and account.username
        self._session.log("broker_refused", vhost=self._vhost, account=name, reason=str(error))
