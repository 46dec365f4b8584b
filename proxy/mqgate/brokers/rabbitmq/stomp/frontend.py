"""A STOMP listener in front of RabbitMQ."""

import contextlib
from functools import partial

import trio

from mqgate.brokers.rabbitmq import explain
from mqgate.brokers.rabbitmq.amqp.upstream import AccountRefused
from mqgate.brokers.rabbitmq.amqp_listeners import AmqpListeners
from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.brokers.rabbitmq.stomp import doctor, upstream
from mqgate.brokers.rabbitmq.stomp.filter import StompFilter
from mqgate.brokers.rabbitmq.stomp.handshake import Handshake
from mqgate.brokers.rabbitmq.stomp.sibling import Sibling
from mqgate.brokers.rabbitmq.stomp.topic_exchange import TopicExchanges, makes_trial
from mqgate.brokers.rabbitmq.vhosts import MAX_PROBED_VHOSTS
from mqgate.errors import BrokerUnavailable, WrongLogin
from mqgate.policy import Request, Rule
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream


class StompFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self._broker = brokers.attach(RabbitMq, context)
        self._sibling = Sibling(context, brokers.attach(AmqpListeners, context))
        self._topic_exchanges = TopicExchanges(context)

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        stream, vhost, terms, answer = await Handshake(session, client).run()
        sibling = await self._sibling.find(vhost)
        # Sent from here, so that it comes before the answer to any frame sent behind the CONNECT.
        if answer:
            await client.send_all(answer)
        broker, look_ups = (sibling.broker, sibling.look_ups) if sibling else (self._broker, None)
        address, find = stream.dialled and stream.dialled[0], None
        if makes_trial(session.listener):
            find = partial(self._topic_exchanges.find, session.account, vhost, address)
        return StompFilter(session, vhost, terms, broker, look_ups, find), stream

    async def run(self) -> None:
        with contextlib.closing(self._topic_exchanges):
            await trio.sleep_forever()

    async def probe(self) -> None:
        await doctor.probe(self.context)

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.context, self._sibling)

    async def examine_account(self, account: Account, allows: list[Rule]) -> list[Finding]:
        return await doctor.examine_account(self.context, account, allows)

    async def try_login(self, stream: Stream, account: Account) -> None:
        """The broker judges a login only for a vhost that exists."""
        context, address = self.context, stream.dialled and stream.dialled[0]
        default = context.listener.options.default_vhost
        others = [each for each in doctor.likely_vhosts(context) if each != default]
        try:
            with contextlib.suppress(upstream.VhostDenied):
                await upstream.log_in(stream, account, default)
                return
            for vhost in others[:MAX_PROBED_VHOSTS]:
                with contextlib.suppress(upstream.VhostDenied):
                    async with upstream.logged_in(context, account, vhost, address):
                        return
        except AccountRefused:
            raise WrongLogin from None
        raise BrokerUnavailable("the broker has no vhost with room in which to try a login")

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return explain.required(request)
