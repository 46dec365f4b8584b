"""An AMQP listener."""

from collections.abc import Iterator

from mqgate.addresses import Endpoint
from mqgate.brokers.rabbitmq import explain
from mqgate.brokers.rabbitmq.amqp.handshake import Handshake
from mqgate.brokers.rabbitmq.doctor import examine, probe
from mqgate.brokers.rabbitmq.state import BrokerState
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream

_OTHER_PORTS = {
    "AMQP port": 5672,
    "AMQP over TLS port": 5671,
    "management port": 15672,
    "management over TLS port": 15671,
    "clustering port": 25672,
    "epmd port": 4369,
    "stream port": 5552,
    "MQTT port": 1883,
    "STOMP port": 61613,
}


class AmqpFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self.state = BrokerState(context)

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        return await Handshake(session, client, self.state).run()

    async def run(self) -> None:
        await self.state.look_ups.run()

    async def probe(self) -> None:
        self.state.properties.update(await probe(self.context))

    async def examine(self) -> list[Finding]:
        return await examine(self.context)

    def bypass_ports(self) -> Iterator[tuple[str, Endpoint]]:
        return self.beside_upstreams(_OTHER_PORTS.items())

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return explain.required(request)
