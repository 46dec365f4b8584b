"""A client's SASL conversations: the first, and each re-authentication."""

import math
import time

from mqgate.brokers.kafka.protocol.control import Requester
from mqgate.brokers.kafka.protocol.login_relay import LoginRelay
from mqgate.errors import ProtocolError, Refused, TemporaryRefusal
from mqgate.runtime.login import SaslExchange
from mqgate.runtime.session import Session
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields

_SECONDS_BETWEEN_LOGINS = 1.0


class Sasl:
    """Each method returns the fields of a response. Once `refusal` is set, send that and close."""

    def __init__(self, session: Session, relay: LoginRelay | None = None) -> None:
        self.relay = relay  # if the broker judges the logins
        self.refusal: Refused | None = None
        self.under_way = False  # between a login's handshake and its last step
        self._session = session
        self._mechanism: str | None = None
        self._exchange: SaslExchange | LoginRelay | None = None
        self._renewed = -math.inf

    def begin(self, mechanism: str) -> Fields:
        session = self._session
        offered: list[str] = list(session.listener.mechanisms)
        if session.listener.relays_logins != bool(self.relay):
            raise ProtocolError("upstream.login has changed since the connection began")
        if session.login:
            if self._mechanism is None:
                # A client that was slow to begin its login has been taken as anonymous. It gets a
                # bare close, which it retries, since it would take an error code as final.
                raise ProtocolError("SaslHandshake came on a connection that began without it")
            # A broker renews only a login that expires.
            is_permanent = self.relay and not self.relay.lifetime_ms
            if is_permanent or session.now() < self._renewed + _SECONDS_BETWEEN_LOGINS:
                return self._refuse(codes.ILLEGAL_SASL_STATE, "a login is out of turn", offered)
            self._renewed = session.now()
            offered = [each for each in offered if each == self._mechanism]
        if mechanism not in offered:
            reason = f"the mechanism {mechanism[:40]!r} is not offered"
            return self._refuse(codes.UNSUPPORTED_MECHANISM, reason, offered)
        self._mechanism = mechanism
        if self.relay:
            self.relay.begin(mechanism)
        self._exchange = self.relay or session.sasl(mechanism)
        self.under_way = True
        return {"mechanisms": offered}

    def _refuse(self, code: int, reason: str, offered: list[str]) -> Fields:
        self._session.log("login_failed", reason=reason)
        self.refusal = Refused(reason)
        return {"error_code": code, "mechanisms": offered}

    async def step(self, token: bytes, through: Requester | None = None) -> Fields:
        """`through` is for `LoginRelay.step`."""
        exchange = self._exchange
        if exchange is None:
            raise ProtocolError("SaslAuthenticate came without a SaslHandshake")
        try:
            if self.refusal:
                raise self.refusal
            reply = await (self.relay.step(token, through) if self.relay else exchange.step(token))
        except TemporaryRefusal:
            raise  # a bare close, since clients take any error code here as final
        except Refused as refusal:
            self.refusal = refusal
            message = f"Authentication failed: {refusal}"
            return {"error_code": codes.LOGIN_FAILED, "error_message": message}
        lifetime = 0
        if exchange.done:
            self._exchange, self.under_way = None, False
            login = self._session.login
            if self.relay:
                lifetime = self.relay.lifetime_ms
            elif login and login.expires is not None:
                lifetime = max(1, int((login.expires - time.time()) * 1000))
        return {"auth_bytes": reply, "error_message": None, "session_lifetime_ms": lifetime}
