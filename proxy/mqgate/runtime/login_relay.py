"""`upstream.login: client`: a client's login goes on to the broker, which judges it."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mqgate.errors import BrokerUnavailable, WrongLogin
from mqgate.identity import BadLogin, Login
from mqgate.identity.hashes import SCRAM_DIGESTS
from mqgate.identity.mechanisms import read_bearer, read_plain
from mqgate.identity.scram import name_to_relay
from mqgate.runtime.admission import ListenerRef, admit
from mqgate.runtime.login import new_attempt, run_login_step
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream

if TYPE_CHECKING:
    from mqgate.runtime.session import Session

# Only the header is matched: a lenient decoder lets a client put stray bytes in the rest.
_JWT = re.compile(rb"\s*e[wy][\w=+/-]{10,}\.[^.]*\.")


def is_token(password: bytes) -> bool:
    """Whether a broker might read this password as a JWT, and take the user from it."""
    return bool(_JWT.match(password))


class BrokerReply(NamedTuple):
    """The broker's answer to one SASL message, unless that is a refusal."""

    data: bytes = b""
    accepted: bool = False  # the exchange is over, and the client is logged in at the broker
    user: str | None = None  # whom the broker took from a token


Dial = Callable[[], Awaitable[Stream]]
# Both raise `WrongLogin` for the broker's refusal. The second returns `BrokerReply.user`.
SendToken = Callable[[Stream, bytes], Awaitable[BrokerReply]]
SendPassword = Callable[[Stream, Account], Awaitable[str | None]]


class RelayedExchange:
    """One login that the broker judges. It keeps none of the client's messages."""

    def __init__(self, session: "Session", mechanism: str, dial: Dial) -> None:
        self.done = False
        self._session = session
        self._attempt = new_attempt(session, mechanism)
        self._dial = dial
        self._stream: Stream | None = None
        self._claimed: str | None = None  # the name as the client sent it
        self._reply = b""
        self._over = False

    @property
    def broker(self) -> Stream:
        """The connection on which the broker accepted the login."""
        if not self.done or self._stream is None:
            raise RuntimeError("the broker has accepted no login")
        return self._stream

    async def step(self, token: bytes, send: SendToken) -> bytes:
        """The broker's answer to a SASL message. Once `done` is set, the client is logged in."""
        await self._run(partial(self._sasl_step, token, send))
        return self._reply

    async def by_password(self, name: bytes, password: bytes, send: SendPassword) -> None:
        async def ask(stream: Stream) -> BrokerReply:
            account = Account(self._claimed, password, self._attempt.mechanism)
            return BrokerReply(accepted=True, user=await send(stream, account))

        await self._run(partial(self._password_step, name, password, ask))

    async def _run(self, step: Callable[[], Awaitable[Login | None]]) -> None:
        async def if_offered() -> Login | None:
            listener, was_over, self._over = self._session.listener, self._over, True
            offered = listener.relays_logins and self._attempt.mechanism in listener.mechanisms
            if was_over or not offered:
                raise BadLogin("the listener does not offer this mechanism")
            login = await step()
            self._over = login is not None
            return login

        self.done = await run_login_step(self._session, self._attempt, if_offered)
        if self.done:
            self._session.context.login_proofs.connected(self._session.id, self.broker)

    async def _sasl_step(self, token: bytes, send: SendToken) -> Login | None:
        def ask(stream: Stream) -> Awaitable[BrokerReply]:
            return send(stream, token)

        mechanism = self._attempt.mechanism
        if mechanism == "PLAIN":
            return await self._password_step(*read_plain(token), ask)
        if mechanism == "OAUTHBEARER":
            read_bearer(token)
            await self._await_turn_of_token()
            return self._login(await self._ask(ask), from_token=True)
        if mechanism not in SCRAM_DIGESTS:
            raise BadLogin("this mechanism cannot be relayed")
        if self._claimed is None:  # SCRAM's first message holds no guess
            self._claimed, _ = self._attempt.claim(name_to_relay(token))
            self._check_admitted(self._claimed)
            if (await self._ask(ask)).accepted:
                raise BadLogin("the broker accepted a SCRAM login before its proof")
            return None
        await self._await_turn(self._claimed)
        return self._login(await self._ask(ask), from_token=False)

    async def _password_step(
        self, name: bytes, password: bytes, ask: Callable[[Stream], Awaitable[BrokerReply]]
    ) -> Login:
        self._claimed, _ = self._attempt.claim(name)
        if is_token(password):
            await self._await_turn_of_token()
        else:
            await self._await_turn(self._claimed)
        # LDAP takes an empty password for an anonymous bind, and a broker may trim or cut one.
        if not password.strip(bytes(range(33))) or b"\0" in password:
            raise BadLogin("the password is empty, or holds a NUL")
        return self._login(await self._ask(ask), from_token=is_token(password))

    async def _await_turn_of_token(self) -> None:
        """It names nobody yet, and one name for all tokens would let anyone slow them all."""
        await self._attempt.guess(f"a token from {self._session.peer}")
        self._attempt.name = None

    async def _await_turn(self, name: str) -> None:
        """A refusal comes after the wait too, so that its timing does not tell its cause."""
        try:
            counted_as = self._session.context.snapshot.broker_user(
                self._session.listener, name
            ).name
        except BadLogin:
            counted_as = name
        await self._attempt.guess(counted_as)
        self._check_admitted(name)

    def _check_admitted(self, name: str) -> None:
        session = self._session
        snapshot, listener = session.context.snapshot, session.listener
        user = snapshot.broker_user(listener, name)
        if session.login and session.login.user.name != user.name:
            raise BadLogin("a connection cannot change its user")
        decision = admit(snapshot, user, session.peer, ListenerRef.of(listener)).decision
        if not decision.allowed:
            rule = f": {decision.rule.label}" if decision.rule else ""
            raise BadLogin(decision.reason + rule)

    async def _ask(self, ask: Callable[[Stream], Awaitable[BrokerReply]]) -> BrokerReply:
        session = self._session
        if self._stream is None:
            try:
                with session.asking_broker():
                    stream = await self._dial()
                    await session.context.login_proofs.cover(stream, self._attempt.mechanism)
            except BrokerUnavailable:
                self._attempt.withdraw()
                raise
            self._stream = stream
        try:
            with session.asking_broker():
                reply = await ask(self._stream)
        except WrongLogin:
            raise BadLogin("the broker refused the login") from None
        self._reply = reply.data
        return reply

    def _login(self, reply: BrokerReply, from_token: bool) -> Login:
        if not reply.accepted:
            raise BadLogin("the broker refused the login")
        name = reply.user if from_token or reply.user is not None else self._claimed
        if name is None:
            raise BadLogin("the broker does not tell which user it takes from a token")
        self._attempt.claim(name)
        user = self._session.context.snapshot.broker_user(self._session.listener, name)
        return Login(user, self._attempt.mechanism, name_at_broker=name)
