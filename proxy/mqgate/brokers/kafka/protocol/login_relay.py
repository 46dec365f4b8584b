"""`upstream.login: client`: a client's SASL messages go on to the broker, which judges them."""

import re
import time

from mqgate.brokers.kafka.protocol import control
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.control import ControlConnection, MechanismOff, Requester
from mqgate.errors import WrongLogin
from mqgate.identity import BadLogin
from mqgate.identity.mechanisms import read_bearer
from mqgate.runtime.login_relay import BrokerReply, RelayedExchange
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream

# Kafka reads only ASCII there, and does not undo SASL's escapes for `,` and `=`.
_AUTHORIZATION_ID = re.compile(r"(?:(?![,=])[ -~])+")
_PROBE_TOKEN_SECONDS = 3600


class LoginRelay:
    """One client's logins at the broker: the first, and each re-authentication."""

    stream: Stream
    connection: ControlConnection
    _exchange: RelayedExchange
    _mechanism: str

    def __init__(self, session: Session, cluster: Cluster) -> None:
        self.lifetime_ms = 0  # of the last login, after which the broker closes the connection
        self._session = session
        self._cluster = cluster
        self._is_first_token = True

    @property
    def done(self) -> bool:
        return self._exchange.done

    def begin(self, mechanism: str) -> None:
        self._exchange = self._session.relay_sasl(mechanism, self._dial)
        self._mechanism, self._is_first_token = mechanism, True

    async def step(self, token: bytes, through: Requester | None = None) -> bytes:
        """`through` reaches the broker once the filter has the connection."""
        return await self._exchange.step(token, lambda _, token: self._send(token, through))

    async def _dial(self) -> Stream:
        session, cluster = self._session, self._cluster
        if not session.login:
            self.stream = await cluster.dial(await cluster.target(session.local.port), session.dial)
            self.connection = ControlConnection(self.stream)
        return self.stream

    async def _send(self, token: bytes, through: Requester | None) -> BrokerReply:
        broker, mechanism, user = through or self.connection, self._mechanism, None
        if mechanism == "OAUTHBEARER":
            user, token = _naming_its_user(token, self._session.listener.upstream.user_claim)
            if (login := self._session.login) and user != login.name_at_broker:
                raise BadLogin("a connection cannot change its user")
        if self._is_first_token:
            self._is_first_token = False
            if not through:
                await self.connection.learn_versions()
            try:
                await control.choose_mechanism(broker, mechanism)
            except MechanismOff as error:
                raise BadLogin(str(error)) from None
        data, self.lifetime_ms = await control.send_token(broker, token)
        # Only SCRAM succeeds with data, the broker's signature. OAUTHBEARER's would be an error.
        accepted = data.startswith(b"v=") if mechanism.startswith("SCRAM") else not data
        return BrokerReply(data, accepted, user)


def _naming_its_user(message: bytes, claim: str) -> tuple[str, bytes]:
    """The user in an OAUTHBEARER message's token, and the message with that authorization id.

    Kafka never tells whom it takes from a token, but refuses the login if the id names another.
    """
    import jwt  # slow to import, and few listeners need it

    acting_as, bearer = read_bearer(message)
    try:
        user = jwt.decode(bearer, options={"verify_signature": False}).get(claim)
        algorithm = jwt.get_unverified_header(bearer).get("alg")
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise BadLogin("the token is not a JWT, so its user is not known") from None
    # Kafka's default validator takes these. One that requires a scope also refuses the probe's.
    if str(algorithm).lower() == "none":
        raise BadLogin("the token is not signed")
    if not (isinstance(user, str) and _AUTHORIZATION_ID.fullmatch(user)):
        raise BadLogin(f"the token's claim {claim} holds no name that the broker can confirm")
    if acting_as not in (None, user.encode()):
        raise BadLogin("a client cannot act as another user")
    return user, b"n,a=%b,%b" % (user.encode(), message[message.index(b"\x01") :])


async def try_login(stream: Stream, account: Account, user_claim: str) -> None:
    """For `Frontend.try_login`."""
    broker = ControlConnection(stream)
    await broker.learn_versions()
    try:
        await control.choose_mechanism(broker, account.mechanism)
    except MechanismOff:
        raise WrongLogin from None
    if account.mechanism != "OAUTHBEARER":
        await control.exchange_tokens(broker, account)
        return
    import jwt

    now = int(time.time())
    names = dict.fromkeys(("sub", user_claim), account.username)
    token = jwt.encode({**names, "iat": now, "exp": now + _PROBE_TOKEN_SECONDS}, "", "none")
    error, _ = await control.send_token(broker, b"n,,\x01auth=Bearer %b\x01\x01" % token.encode())
    if error:
        raise WrongLogin
