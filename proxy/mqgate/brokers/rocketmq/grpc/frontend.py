"""`protocol: rocketmq-grpc`."""

from collections.abc import Iterable
from functools import partial

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq import broker_info
from mqgate.brokers.rocketmq.doctor import grpc as doctor
from mqgate.brokers.rocketmq.grpc import rpcs
from mqgate.brokers.rocketmq.grpc.authorizer import Memory
from mqgate.brokers.rocketmq.grpc.deliveries import Deliveries
from mqgate.brokers.rocketmq.grpc.filter import GrpcFilter
from mqgate.errors import Refused
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.filter import Filter
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.transport.stream import Stream

_OTHER_PORTS = {
    "RocketMQ proxy's remoting port": 8080,
    "name server port": 9876,
    "broker's VIP port": 10909,
    "broker port": 10911,
    "replication port": 10912,
}


class GrpcFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self._memory = Memory(Deliveries(), partial(broker_info.beside, context))

    async def handshake(self, session: Session, client: Stream) -> tuple[Filter, Stream]:
        """Runs the filter until a call logs in. What it has for the broker waits in its list."""
        calls = GrpcFilter(session, self._memory)
        while session.login is None:
            if calls.tasks:
                work, answer, failure = calls.tasks.pop()
                assert failure
                try:
                    await work()
                except Refused as refusal:
                    failure(refusal)
                else:
                    answer(None)
            elif calls.client_paused:
                calls.wake()
            else:
                calls.from_client(await client.read_some())
            if calls.to_client:
                client.push(calls.to_client)
                calls.to_client.clear()
                await client.flush()
            await trio.lowlevel.checkpoint()  # the filter has had its turn
        broker = await session.dial()
        calls.rules_changed()  # the server tells only a filter that it has been given
        return calls, broker

    async def probe(self) -> None:
        await doctor.probe(self.context)

    async def examine(self) -> list[Finding]:
        return await doctor.examine(self.context)

    def bypass_ports(self) -> Iterable[tuple[str, Endpoint]]:
        return self.beside_upstreams(_OTHER_PORTS.items())

    @staticmethod
    def required(request: Request) -> tuple[Request, ...]:
        return rpcs.required(request)
