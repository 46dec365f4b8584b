"""One client connection: who it is, and what it may do. Every answer given here is audited."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from mqgate.addresses import Endpoint, IPAddress
from mqgate.caches import BoundedDict, BoundedSet
from mqgate.config import Limits, Listener
from mqgate.config.plugins import PLUGIN_REASON
from mqgate.config.tls import ServerTls
from mqgate.errors import LoginRefused, OverLimit, Refused
from mqgate.identity import Attempt, BadLogin, Login, LoginThrottled, start_mechanism
from mqgate.plugins import Client
from mqgate.policy import Decision, Request, Subject, Wildcard
from mqgate.policy.budget import BUDGET_EXHAUSTED, MatchBudget
from mqgate.runtime.admission import ListenerRef, admit, subject_of
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.memory import MemoryAccount
from mqgate.runtime.upstream import Account, asking_broker
from mqgate.transport.stream import Stream

if TYPE_CHECKING:
    from mqgate.identity import Mechanism


_CACHED_DECISIONS = 1024
# Of the login time, this much is kept for telling the client that the broker has not answered.
_TELLING_SECONDS = 0.5
_MAX_CACHED_NAME_LENGTH = 512


class Session:
    """The `log_in…` methods raise `LoginRefused`, `OverLimit` or `Refused`.

    A filter may call them again, in a task, to re-authenticate. Like a reload, that empties the
    verdict caches and has the filter recheck what is under way.
    """

    def __init__(
        self,
        context: ListenerContext,
        connection: str,
        peer: IPAddress,
        peer_port: int,
        local: Endpoint,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.context = context
        self.id = connection
        self.peer = peer
        self.peer_port = peer_port
        self.local = local  # the address and port that the client dialled
        self.now = now
        self.certificate: bytes | None = None
        self.client_name = ""
        self.client_version = ""
        self.vhost: str | None = None
        self.login: Login | None = None
        self.streams: list[Stream] = []  # closed when the connection ends
        self.login_deadline = math.inf  # on trio's clock, during the handshake
        self.memory = MemoryAccount(context.memory, connection)
        self.generation = 0  # rises with each login and reload; a verdict is good for one only
        self._subject: Subject | None = None
        self._identified = False
        # The client's certificates, and the settings under which they were last accepted.
        self._presented: tuple[Sequence[bytes], ServerTls | None] | None = None
        self._budget = MatchBudget(now)
        self._caches: list[set[Any] | dict[Any, Any]] = []
        self._decisions: BoundedDict[Request, Decision] = self.verdict_map(_CACHED_DECISIONS)

    @property
    def listener(self) -> Listener:
        return self.context.listener

    @property
    def limits(self) -> Limits:
        return self.context.snapshot.limits

    @property
    def recording(self) -> bool:
        """Whether each distinct access is logged, for `learn`."""
        return self.listener.mode != "enforce"

    @property
    def observing(self) -> bool:
        """Whether what the rules deny is forwarded for this user."""
        return self._observes(self.subject)

    def _observes(self, subject: Subject) -> bool:
        listener = self.listener
        return listener.mode == "observe" and listener.observes(
            subject.user, self.context.snapshot.policy.certain_groups(subject)
        )

    @property
    def subject(self) -> Subject:
        if self._subject is None:
            raise RuntimeError("nobody is logged in")
        return self._subject

    @property
    def user(self) -> str:
        return self.subject.user

    @property
    def account(self) -> Account:
        """This client's login at the broker."""
        return self.context.account

    def verdict_cache(self, size: int) -> BoundedSet[Any]:
        """A set for what is known to be allowed. It is emptied at each reload and new login.

        A job that has waited since it got a verdict must check `generation` before it adds one.
        """
        self._caches.append(cache := BoundedSet[Any](size))
        return cache

    def verdict_map(self, size: int) -> BoundedDict[Any, Any]:
        """A `verdict_cache` with values."""
        self._caches.append(cache := BoundedDict[Any, Any](size))
        return cache

    def forget_verdicts(self) -> None:
        """Empty every verdict cache, as when a fact about the broker has changed."""
        for cache in self._caches:
            cache.clear()

    def log(self, event: str, **fields: object) -> None:
        user = {"user": self.login.user.name} if self.login else {}
        known = {key: value for key, value in fields.items() if value is not None}
        self.context.log(event, **{"connection": self.id, "peer": str(self.peer), **user, **known})

    async def dial(self, address: Endpoint | None = None) -> Stream:
        """`context.dial`, with the stream closed when this connection ends."""
        stream = await self.context.dial(address)
        self.streams.append(stream)
        return stream

    def asking_broker(self) -> contextlib.AbstractContextManager[None]:
        """`upstream.asking_broker`, which during the handshake leaves time to tell the client."""
        return asking_broker(self.login_deadline - _TELLING_SECONDS)

    @contextlib.asynccontextmanager
    async def connect_upstream(self, address: Endpoint | None = None) -> AsyncIterator[Stream]:
        """`dial` under `asking_broker`. Log in to the broker inside; the stream stays open."""
        with self.asking_broker():
            yield await self.dial(address)

    def present(self, chain: Sequence[bytes], tls: ServerTls | None) -> None:
        """Note what the TLS handshake, if there was one, has verified. Raises `Refused`."""
        self.certificate = chain[0] if chain else None
        # OpenSSL has looked up the client's own certificate in the CRL, but not its CAs.
        self._presented = chain, None if tls and tls.crl else tls
        try:
            self._check_certificate()
        except BadLogin as error:
            self.log("login_failed", reason=str(error))
            raise Refused(str(error)) from None

    def _check_certificate(self) -> None:
        if self._presented and (tls := self.listener.tls):
            tls.recheck(*self._presented)
            self._presented = self._presented[0], tls

    def identify_client(self, name: str, version: str) -> None:
        """Note the software that the client says it is. Raises `Refused` if it is barred."""
        self.client_name, self.client_version = name[:100], version[:100]
        self._check_client()

    def _check_client(self) -> None:
        if refusal := self._client_refusal():
            self.log("refused", client=self.client_name or None, reason=refusal)
            raise Refused(refusal)
        self._identified = True

    def _client_refusal(self) -> str | None:
        name, version = self.client_name, self.client_version
        refusals = (barred.refusal(name, version) for barred in self.listener.refuse_clients)
        return next(filter(None, refusals), None)

    async def log_in(self, name: bytes, password: bytes, mechanism: str = "PLAIN") -> None:
        """With a password, or a token in its place."""
        attempt = self._attempt(mechanism)
        await self._settle(attempt, partial(attempt.by_password, name, password))

    async def log_in_unnamed(self) -> None:
        """For a client that offers no login: as its certificate's user, or the anonymous one."""
        attempt = self._attempt("ANONYMOUS")
        await self._settle(attempt, attempt.unnamed)

    async def log_in_signed(self, name: str, verifies: Callable[[bytes], bool]) -> None:
        """With a signature that `verifies` for one of the user's passwords. May change user."""
        attempt = self._attempt("SIGNATURE")
        await self._settle(attempt, partial(attempt.by_signature, name, verifies), same_user=False)

    def signed_by_user(self, name: str, verifies: Callable[[bytes], bool]) -> bool:
        """Whether a later request is signed as the current login was. If not, log in again."""
        login = self.login
        if login is None or login.user.name != name or login.secret is None:
            return False
        return verifies(login.secret)

    def sasl(self, mechanism: str) -> "SaslExchange":
        """Begin one of `listener.mechanisms`. Any other is refused at its first step."""
        return SaslExchange(self, self._attempt(mechanism))

    def open_vhost(self, vhost: str) -> bool:
        """Whether the user may enter `vhost`. From now on, losing it revokes the connection."""
        self.vhost = vhost
        return self.login is not None and self._may_connect(self.login)

    def _attempt(self, mechanism: str) -> Attempt:
        context = self.context
        return Attempt(
            context.authenticator,
            context.snapshot.users,
            mechanism,
            self.peer,
            self.certificate,
            self.listener.anonymous,
            issuers=context.snapshot.issuers_for(self.listener.name),
            naming=self.listener.tls.naming if self.listener.tls else None,
            ticket=self.id,
        )

    async def _settle(
        self, attempt: Attempt, step: Callable[[], Awaitable[Login | None]], same_user: bool = True
    ) -> bool:
        """Await a step of a login, and admit the user if it was the last."""
        login = None
        try:
            with attempt.recording_outcome(lambda: login is not None):
                if (login := await step()) is None:
                    return False
                if same_user and self.login and self.login.user.name != login.user.name:
                    raise BadLogin("a connection cannot change its user")
                # Judged before and after the waits: the files can change during any of them.
                await self.context.snapshot.plugins.check_login(self._welcome(login), self._client)
            if not await self.context.claim(self.id, login.user.name):
                self.log("refused", user=login.user.name, reason="limits.connections_per_user")
                raise OverLimit("too many connections for this user")
            login = self._welcome(login)
        except LoginThrottled:
            self.log("refused", user=attempt.name, reason="too many failed logins")
            raise OverLimit("too many failed logins; try again later") from None
        except BadLogin as error:
            self.log(
                "login_failed", user=attempt.name, mechanism=attempt.mechanism, reason=str(error)
            )
            await trio.sleep(attempt.failed())
            raise LoginRefused from None
        self._become(login)
        issuer = login.grant and login.grant.issuer
        self.log("login", mechanism=login.mechanism, client=self.client_name or None, issuer=issuer)
        return True

    @property
    def _client(self) -> Client:
        software = self.client_name, self.client_version
        return Client(self.listener.name, self.peer, *software, self.certificate)

    def _welcome(self, login: Login) -> Login:
        """`login` as the current files see it. Raises `BadLogin` if they no longer accept it."""
        login = self._attempt(login.mechanism).renew(login)
        if not self._may_connect(login):
            raise BadLogin("the rules do not let this user connect")
        return login

    def _may_connect(self, login: Login) -> bool:
        subject, decision, barred = admit(
            self.context.snapshot,
            login.user,
            self.peer,
            ListenerRef.of(self.listener),
            anonymous=login.anonymous,
            vhost=self.vhost,
        )
        about = {"user": subject.user, "action": "connect", "vhost": self.vhost}
        if decision.allowed:
            if self.recording:
                self.log("allowed", **about, **self._for_learning(subject))
            return True
        # A `deny: connect` is an IP check or a lock-out, so it holds in observe mode too.
        enforced = barred or decision.rule is not None or not self._observes(subject)
        self.log(
            "denied",
            **about,
            **self._for_learning(subject),
            rule=decision.rule and decision.rule.label,
            enforced=enforced,
        )
        return not enforced

    def _become(self, login: Login) -> None:
        self.login = login
        listener = ListenerRef.of(self.listener)
        self._subject = subject_of(login.user, self.peer, listener, login.anonymous)
        self.memory.set_user(login.user.name)
        self.generation += 1
        self.forget_verdicts()

    def review(self) -> None:
        """Take up a new snapshot. Raises `Refused`, with the reason for the log, if unwelcome."""
        if not self.listener.admits(self.peer):
            raise Refused("the listener no longer accepts this address")
        if self._identified and (refusal := self._client_refusal()):
            raise Refused(refusal)
        try:
            self._check_certificate()
            if self.login:
                self._become(self._welcome(self.login))
        except BadLogin as error:
            raise Refused(str(error)) from None

    def _for_learning(self, subject: Subject, request: Request | None = None) -> dict[str, object]:
        """What `learn` and `check --replay` need besides, to ask the same question again."""
        if not self.recording:
            return {}
        names = {"resource": request.name, "routing_key": request.routing_key} if request else {}
        snapshot = self.context.snapshot
        listed = subject.user in snapshot.users.users
        return {
            "broker": subject.broker,
            "limited": (snapshot.policy.has_limits and not self._observes(subject)) or None,
            "anonymous": subject.anonymous or None,
            "groups": None if listed else sorted(subject.groups),
            "wildcard": next((key for key, it in names.items() if isinstance(it, Wildcard)), None),
            "reserved": (request and request.is_reserved) or None,
            "unless_denied": (request and request.unless_denied) or None,
            "binding_key": request and request.binding_key,
        }

    def allows(self, request: Request) -> bool:
        """Whether to forward `request`. A filter may cache a yes, but asks again after a no."""
        decision = self._decide(request)
        if decision.allowed:
            self.context.decisions["allowed"] += 1
            if self.recording:
                self.log("allowed", **self._about(request, decision))
            return True
        self.context.decisions["denied"] += 1
        self.log("denied", **self._about(request, decision), enforced=not self.observing)
        return self.observing

    def would_allow(self, request: Request) -> bool:
        """`allows` with nothing logged, for reading ahead."""
        return self.observing or self._decide(request).allowed

    def shows(self, request: Request) -> bool:
        """Whether a list that the client asked for may hold this entry.

        Leaving one out is no denial. One that is shown is recorded, so that learned rules keep it.
        """
        decision = self._decide(request)
        if decision.allowed and self.recording:
            self.log("allowed", **self._about(request, decision), listed=True)
        elif not decision.allowed and self.observing:
            self.log("denied", **self._about(request, decision), listed=True, enforced=False)
            return True
        return decision.allowed

    def still_allows(self, request: Request) -> bool:
        """For `rules_changed`: whether something under way may go on. Logs `revoked` if not."""
        if self.would_allow(request):
            # So that `learn` hears of a consumer that began before the recording did.
            return not self.recording or self.allows(request)
        self.log("revoked", **self._about(request, self._decide(request)))
        return False

    def allows_any(self, action: str, kind: str) -> bool:
        """Whether some name of this kind is open to `action`. Logs nothing."""
        ask = self.context.snapshot.policy.allows_any
        return self.observing or self._budget.run_metered(ask, self.subject, action, kind)

    def needs_any(self, action: str, kind: str) -> bool:
        """`allows_any` for a request that depends on it. A yes is recorded, for `learn`."""
        allowed = self.allows_any(action, kind)
        if allowed and self.recording:
            about = self._for_learning(self.subject)
            self.log("allowed", action=action, kind=kind, any_name=True, **about)
        return allowed

    def key_test(self, request: Request) -> Callable[[str], bool] | None:
        """A quick test of plain routing keys on one resource, good until `rules_changed`.

        None means that every key is allowed. Where the test says no, ask `allows` with the key.
        """
        if self.recording or self.context.snapshot.plugins.check_requests:
            return lambda key: False
        policy = self.context.snapshot.policy
        test = self._budget.run_metered(policy.key_test, self.subject, request)
        if test and policy.has_key_regex:
            return lambda key: self._budget.run_metered(test, key)
        return test

    def forbid(self, reason: str, request: Request | None = None) -> None:
        """Log a refusal that no rule lifts. It holds for super users and in observe mode."""
        self.context.decisions["denied"] += 1
        about = self._about(request, None) if request else {}
        self.log("denied", **about, reason=reason, enforced=True)

    def _decide(self, request: Request) -> Decision:
        decision = self._decisions.get(request)
        if decision is None:
            if not self._identified:
                # Not judged sooner: Kafka's Java client says what it is only after its login.
                self._check_client()
            decision = self._budget.run_metered(self.context.snapshot.decide, self.subject, request)
            if (
                decision.reason != BUDGET_EXHAUSTED
                and len(str(request.name)) <= _MAX_CACHED_NAME_LENGTH
            ):
                self._decisions.remember(request, decision)
        return decision

    def _about(self, request: Request, decision: Decision | None) -> dict[str, object]:
        key = request.routing_key
        return {
            "action": request.action,
            "kind": request.kind,
            "resource": str(request.name),
            "vhost": request.vhost,
            "routing_key": None if key is None else str(key),
            "rule": decision and decision.rule and decision.rule.label,
            **({"reason": decision.reason} if decision and _needs_reason(decision) else {}),
            **(self._for_learning(self.subject, request) if decision else {}),
        }


def _needs_reason(decision: Decision) -> bool:
    return decision.reason == BUDGET_EXHAUSTED or decision.reason.startswith(PLUGIN_REASON)


class SaslExchange:
    """The server's side of one SASL conversation."""

    def __init__(self, session: Session, attempt: Attempt) -> None:
        self.done = False
        self._session = session
        self._attempt = attempt
        self._mechanism: Mechanism | None = None
        self._reply = b""

    async def step(self, token: bytes) -> bytes:
        """The answer to the client's token. Once `done` is set, the client is logged in."""
        self.done = await self._session._settle(self._attempt, partial(self._step, token))
        return self._reply

    async def _step(self, token: bytes) -> Login | None:
        if self.done or self._attempt.mechanism not in self._session.listener.mechanisms:
            raise BadLogin("the listener does not offer this mechanism")
        known = self._session.context.snapshot.plugins.mechanisms
        self._mechanism = self._mechanism or start_mechanism(self._attempt, known)
        self._reply, login = await self._mechanism.step(token)
        return login
