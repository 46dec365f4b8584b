"""Finds an `openwire` listener in front of a `stomp` listener's broker.

Over OpenWire any broker tells which destinations and durable subscriptions exist. Over STOMP it
tells the first only if it has XStream, and the second never.
"""

from mqgate.brokers.activemq.faults import BROKER_FAULTS
from mqgate.brokers.activemq.openwire import upstream as openwire
from mqgate.brokers.activemq.state import ActiveMqBroker
from mqgate.brokers.activemq.stomp import upstream
from mqgate.config.listeners import Upstream
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext


class Sibling:
    def __init__(self, context: ListenerContext, broker: ActiveMqBroker) -> None:
        self._context = context
        self._broker = broker
        # This listener's upstream and the sibling's, when they were last shown to be one broker.
        self._proved: tuple[Upstream, Upstream] | None = None

    async def find(self) -> ListenerContext | None:
        """Raises `BrokerUnavailable` if none is found, and one that might be it cannot be tried."""
        listener = self._context.listener
        pairs = [
            (context, (listener.upstream, context.listener.upstream))
            for context in self._broker.openwire_on_host_of(listener)
        ]
        if known := [context for context, pair in pairs if pair == self._proved]:
            return known[0]
        fault = None
        for context, pair in pairs:
            try:
                if await self._is_same_broker(context):
                    self._proved = pair
                    return context
            except BROKER_FAULTS as error:
                fault = f"{context.listener.name}: {error}"
        if fault:
            raise BrokerUnavailable(fault)
        return None

    async def _is_same_broker(self, other: ListenerContext) -> bool:
        """One host can run two brokers, and only one has a temporary queue that was just made."""
        async with openwire.control_connection(other) as own:
            queue = await own.create_queue()
            return await upstream.has_temporary_queue(self._context, queue["name"])
