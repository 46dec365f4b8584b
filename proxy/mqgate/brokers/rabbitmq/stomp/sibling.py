"""Finds an `amqp` listener in front of a `stomp` listener's broker.

The two then share what they know of bindings, and the first tells the types of exchanges.
"""

import trio

from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.amqp.upstream import has_service_account
from mqgate.brokers.rabbitmq.amqp_listeners import AmqpListener, AmqpListeners
from mqgate.brokers.rabbitmq.stomp import upstream
from mqgate.caches import RecentDict
from mqgate.config.listeners import Upstream
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext

_SEARCH_SECONDS = 3.0
_RETRY_SECONDS = 30.0  # after a search in a vhost has found none
_REMEMBERED_VHOSTS = 1000

_Pair = tuple[Upstream, Upstream]  # this listener's and the other's


class Sibling:
    def __init__(self, context: ListenerContext, listeners: AmqpListeners) -> None:
        self._context = context
        self._listeners = listeners
        self._proved: _Pair | None = None  # when they were last shown to be one broker
        self._failed = RecentDict[str, tuple[list[_Pair], float]](_REMEMBERED_VHOSTS)
        self._turn = trio.Lock()

    async def find(self, vhost: str) -> AmqpListener | None:
        """`vhost` is one that exists."""
        listener = self._context.listener
        others = [
            each
            for each in self._listeners.on_host_of(listener)
            if has_service_account(each.context.listener)
        ]
        if not others or not has_service_account(listener):
            return None
        pairs = [(listener.upstream, each.context.listener.upstream) for each in others]
        if self._proved not in pairs:
            with trio.move_on_after(_SEARCH_SECONDS):
                async with self._turn:
                    await self._search(others, pairs, vhost)
        return next(
            (it for it, pair in zip(others, pairs, strict=True) if pair == self._proved), None
        )

    async def _search(self, others: list[AmqpListener], pairs: list[_Pair], vhost: str) -> None:
        tried, retry_at = self._failed.get(vhost, ([], 0.0))
        if self._proved in pairs or (tried == pairs and trio.current_time() < retry_at):
            return
        self._failed.remember(vhost, (pairs, trio.current_time() + _RETRY_SECONDS))
        for other, pair in zip(others, pairs, strict=True):
            try:
                if await self._is_same_broker(other, vhost):
                    self._proved = pair
                    return
            except BrokerUnavailable:
                continue

    async def _is_same_broker(self, other: AmqpListener, vhost: str) -> bool:
        """One host can run two brokers, and only one has a temporary queue that was just made."""
        context, account = self._context, other.context.account
        made, unused = trials.unused_name().encode(), trials.unused_name().encode()
        async with upstream.logged_in(context, context.account, vhost) as (stream, _):
            subscribe = {b"destination": b"/queue/" + made, b"id": b"1", **upstream.TEMPORARY_QUEUE}
            if await upstream.attempt(stream, b"SUBSCRIBE", subscribe) is not None:
                return False
            # A look-up that the broker refuses says yes to any name.
            found = [await other.look_ups.has_queue(account, vhost, it) for it in (made, unused)]
            await upstream.log_out(stream)
        return found == [True, False]
