"""An AMQP listener."""

import trio

from mqgate.brokers.rabbitmq import explain
from mqgate.brokers.rabbitmq.amqp import client_login
from mqgate.brokers.rabbitmq.amqp.handshake import Handshake
from mqgate.brokers.rabbitmq.amqp.look_ups import LookUps
from mqgate.brokers.rabbitmq.amqp.server_properties import ServerProperties
from mqgate.brokers.rabbitmq.amqp_listeners import AmqpListener, AmqpListeners
from mqgate.brokers.rabbitmq.doctor import examine, examine_account, probe
from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.policy import Request, Rule
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream


class AmqpFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self.broker = brokers.attach(RabbitMq, context)
        self.look_ups = LookUps(context)
        listener = AmqpListener(context, self.broker, self.look_ups)
        brokers.attach(AmqpListeners, context).add(listener)
        self._properties = ServerProperties(context, self.broker)

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        return await Handshake(session, client, self.broker, self._properties, self.look_ups).run()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.look_ups.run)
            await self._properties.fetch()

    async def probe(self) -> None:
        await probe(self.context, self.broker)

    async def examine(self) -> list[Finding]:
        return await examine(self.context)

    async def examine_account(self, account: Account, allows: list[Rule]) -> list[Finding]:
        return await examine_account(self.context, account, allows)

    async def try_login(self, stream: Stream, account: Account) -> None:
        await client_login.try_login(stream, account)

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return explain.required(request)
