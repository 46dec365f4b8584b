"""Kafka on one listener."""

import contextlib
from collections.abc import Iterable

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka import doctor, permissions
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.handshake import Handshake
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream

_SURVEY_SECONDS = 5.0
_USUAL_PORTS = {"client port": 9092, "controller port": 9093, "JMX port": 9999}


class KafkaFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self.cluster = Cluster(context)

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        return await Handshake(session, client, self.cluster).run()

    async def run(self) -> None:
        # After a restart, clients dial the ports that they remember without asking first.
        while True:
            if self.context.listener.broker_ports:
                with contextlib.suppress(BrokerUnavailable):  # `probe` reports an outage
                    await self.cluster.survey()
            await trio.sleep(_SURVEY_SECONDS if self.cluster.nodes else 1)

    async def probe(self) -> None:
        await self.cluster.list_brokers()

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.cluster)

    def bypass_ports(self) -> Iterable[tuple[str, Endpoint]]:
        return self.beside_upstreams(_USUAL_PORTS.items())

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return permissions.required(request)
