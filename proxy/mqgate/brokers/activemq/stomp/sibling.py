"""Finds an `openwire` listener in front of a `stomp` listener's broker.

Over OpenWire any broker tells which destinations and durable subscriptions exist. Over STOMP it
tells the first only if it has XStream, and the second never.
"""

from collections.abc import Iterator

from mqgate.brokers.activemq.frontend import BROKER_FAULTS
from mqgate.brokers.activemq.openwire import upstream as openwire
from mqgate.brokers.activemq.stomp import upstream
from mqgate.config.listeners import Upstream
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext


class Sibling:
    def __init__(self, context: ListenerContext) -> None:
        self._context = context
        self._proved: tuple[Upstream, Upstream] | None = None  # ours, and the sibling's

    def _candidates(self) -> Iterator[ListenerContext]:
        context = self._context
        hosts = {address.host for address in context.listener.upstream.address}
        for name, each in context.snapshot.listeners.items():
            beside = any(address.host in hosts for address in each.upstream.address)
            if each.protocol == "openwire" and beside:
                yield ListenerContext(
                    context.snapshot, name, context.supervisor, context.authenticator
                )

    async def find(self) -> ListenerContext | None:
        """Raises `BrokerUnavailable` if the only ones that it could be cannot be tried."""
        own = self._context.listener.upstream
        pairs = [(context, (own, context.listener.upstream)) for context in self._candidates()]
        if known := [context for context, pair in pairs if pair == self._proved]:
            return known[0]
        fault = None
        for context, pair in pairs:
            try:
                if await self._is_same_broker(context):
                    self._proved = pair
                    return context
            except BROKER_FAULTS as error:
                fault = f"{context.listener.name}: {str(error) or 'the broker did not answer'}"
        if fault:
            raise BrokerUnavailable(fault)
        return None

    async def _is_same_broker(self, other: ListenerContext) -> bool:
        """One host can run two brokers, and only one has a temporary queue that was just made."""
        async with openwire.own_connection(other) as own:
            queue = await own.create_queue()
            return await upstream.has_temporary_queue(self._context, queue["name"])
