"""An MQTT listener in front of RabbitMQ."""

import math
from weakref import WeakValueDictionary

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rabbitmq.amqp.upstream import has_one_account, has_service_account
from mqgate.brokers.rabbitmq.doctor import names_every_vhost
from mqgate.brokers.rabbitmq.mqtt import doctor, names, permissions, upstream
from mqgate.brokers.rabbitmq.mqtt.dialect import RabbitMqDialect
from mqgate.brokers.rabbitmq.mqtt.option_guard import OptionGuard
from mqgate.brokers.rabbitmq.mqtt.options import RabbitMqMqttOptions, options_of
from mqgate.brokers.rabbitmq.permissions import as_text
from mqgate.brokers.rabbitmq.vhosts import MAX_PROBED_VHOSTS, listener_allows
from mqgate.errors import BrokerUnavailable, WrongLogin
from mqgate.policy import Request, Rule
from mqgate.protocols.mqtt import client_ids
from mqgate.protocols.mqtt.client_ids import ConnectRefused
from mqgate.protocols.mqtt.frontend import MqttFrontend
from mqgate.protocols.mqtt.upstream import leave, refusal
from mqgate.runtime.broker import Brokers
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.login_relay import is_token
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import Reason
from mqgate.wire.mqtt.connect import Connack, Connect

# Each check that the broker is RabbitMQ makes a queue for a moment, so one is trusted this long.
IDENTITY_SECONDS = 300.0


class RabbitMqMqttFrontend(MqttFrontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self._identified_at: dict[Endpoint, float] = {}  # on trio's clock
        # One for each login, since the broker takes 3 s to refuse one, and others must not wait.
        self._identifying = WeakValueDictionary[tuple[Account, str | None], trio.Lock]()
        self._refused_at: dict[str, float] = {}  # by vhost, when a probe last failed there
        self._option_guard = OptionGuard(context)

    @property
    def _options(self) -> RabbitMqMqttOptions:
        return options_of(self.context.listener)

    def split_login(self, username: bytes) -> tuple[str, bytes]:
        options, vhost, name = self._options, self._options.vhost, username
        if b":" in username and not options.ignore_colons_in_username:
            named, _, name = username.rpartition(b":")
            vhost = as_text(named)
        return options.user_vhosts.get(as_text(name), vhost), name

    def vhost_of(self, session: Session, named: str | None) -> str | None:
        return self._options.user_vhosts.get(session.user, named)

    def login_name(self, account: Account, vhost: str | None) -> bytes | None:
        return upstream.login_name(self.context.listener, account, vhost or self._options.vhost)

    async def judge_login(self, stream: Stream, account: Account, vhost: str | None) -> str | None:
        """The broker takes the user from a token, and MQTT has no way to ask it for the name."""
        if is_token(account.password or b"") or not names.is_plain(vhost or ""):
            raise WrongLogin
        return await super().judge_login(stream, account, vhost)

    async def open_dialect(self, session: Session, connect: Connect) -> RabbitMqDialect:
        vhost = session.vhost or ""
        can_choose = upstream.can_name_vhost(session.listener, session.account)
        if not names.is_plain(vhost) or not (can_choose or vhost == self._options.vhost):
            session.forbid(cause := "mqgate cannot name this vhost in its login to the broker")
            raise ConnectRefused(cause)
        client_id = client_ids.choose(session, connect.client_id, vhost)
        if fault := names.fault_of_client_id(client_id.at_broker):
            session.forbid(fault, client_id.permission)
            raise ConnectRefused(fault, Reason.BAD_CLIENT_ID)
        return RabbitMqDialect(session, client_id, vhost)

    async def dial(self, session: Session, address: Endpoint | None) -> Stream:
        stream = await session.dial(address)
        # Only RabbitMQ would have accepted a client's own login in the form `VHOST:USER`.
        if not session.listener.relays_logins and self._needs_identifying(stream):
            turn = self._identifying.setdefault((session.account, session.vhost), trio.Lock())
            async with turn:
                if address := self._needs_identifying(stream):
                    with await self.context.dial(address) as own:
                        if refused := await self._try(own, session.account, session.vhost):
                            raise refusal(refused)
        await self._option_guard.check()
        return stream

    def _needs_identifying(self, stream: Stream) -> Endpoint | None:
        address = stream.dialled[0] if stream.dialled else None
        last = self._identified_at.get(address, -math.inf) if address else math.inf
        return address if trio.current_time() - last > IDENTITY_SECONDS else None

    async def _try(self, stream: Stream, account: Account, vhost: str | None) -> Connack | None:
        """Log in and out. Returns the broker's refusal, if any. Raises `WrongBroker`."""
        answer = await self.connect_as(stream, account, vhost)
        if answer.reason:
            return answer
        if address := self._needs_identifying(stream):
            if await upstream.subscribe(stream, upstream.unused_topic()):
                await stream.send_all(packets.disconnect())
            self._identified_at[address] = trio.current_time()
        else:
            await leave(stream)
        return None

    async def probe(self) -> None:
        """A wrong password and a missing vhost get the same answer, so several vhosts are tried."""
        context, listener = self.context, self.context.listener
        if not has_service_account(listener):
            async with context.connect():  # MQTT has no greeting
                return
        vhosts = doctor.vhosts_to_try(listener, context.account, listener_allows(context))
        # A refusal takes the broker 3 s, so the next probe begins with the other vhosts.
        vhosts.sort(key=lambda vhost: self._refused_at.get(vhost, -math.inf))
        are_all = has_one_account(listener) and names_every_vhost(context)
        causes = []
        for vhost in vhosts[:MAX_PROBED_VHOSTS]:
            async with context.connect() as stream:
                refused = await self._try(stream, context.account, vhost)
            if not refused or (refused.reason == Reason.NOT_AUTHORIZED and not are_all):
                await self._option_guard.check()
                return
            self._refused_at[vhost] = trio.current_time()
            causes.append(f"{refusal(refused)} in vhost {vhost!r}")
        raise BrokerUnavailable("; ".join(causes))

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.context)

    async def examine_account(self, account: Account, allows: list[Rule]) -> list[Finding]:
        return await doctor.examine_account(self.context, account, allows)

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return permissions.required(request)
