"""Has a frame wait while mqgate asks the broker what the verdict depends on.

STOMP cannot ask for an exchange's type, or whether a queue exists, so an AMQP listener of the same
broker does. Without one, the answer is the one that allows least.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from mqgate.brokers.rabbitmq.amqp.look_ups import CHANNEL, LookUps
from mqgate.brokers.rabbitmq.bindings import LookUpNeeded, TypeNeeded
from mqgate.brokers.rabbitmq.permissions import AccessRefused, ExchangeType, as_text
from mqgate.brokers.rabbitmq.stomp import dialect
from mqgate.brokers.rabbitmq.stomp.access import Access, TopicExchangeNeeded
from mqgate.brokers.rabbitmq.stomp.farewell import AT_ONCE, Farewell
from mqgate.brokers.rabbitmq.stomp.receipts import Receipts
from mqgate.brokers.rabbitmq.topology import QUEUE, Edge
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.filter import Filter
from mqgate.runtime.jobs import Pending, Steps
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import Method

T = TypeVar("T")
FindTopicExchange = Callable[[], Awaitable[bytes]]

# How long the second look at a type waits for the binding, which a client can delay by not reading.
_BIND_SECONDS = 1.0


class BrokerChecks:
    def __init__(
        self,
        filter: Filter,
        access: Access,
        receipts: Receipts,
        farewell: Farewell,
        look_ups: LookUps | None,
        find_topic_exchange: FindTopicExchange | None,
    ) -> None:
        self._filter = filter
        self._access = access
        self._receipts = receipts
        self._farewell = farewell
        self._look_ups = look_ups
        self._vhost = access.permissions.vhost
        self._find_topic_exchange = find_topic_exchange

    def look_up(self, needed: LookUpNeeded) -> Steps[None]:
        """Notes the answer in `Access`, for the frame that is being authorized."""
        access, name = self._access, needed.name
        if isinstance(needed, TopicExchangeNeeded):
            assert self._find_topic_exchange
            access.topic_exchange = yield from self._ask(self._find_topic_exchange)
            return
        if isinstance(needed, TypeNeeded):
            access.found_types[name] = yield from self.find_type(name)
            return
        if self._look_ups:
            caught_up = Pending[None]()  # an earlier frame may declare the queue
            self._receipts.synchronise(partial(caught_up.resolve, None))
            yield from caught_up
            forget = access.bindings.delete(access.bindings.node(QUEUE, name))
            ask = partial(self._look_ups.has_queue, self._filter.session.account, self._vhost, name)
            if not (yield from self._ask(ask)):
                forget()
        access.looked_for_queue = True

    def find_type(self, exchange: bytes) -> Steps[ExchangeType]:
        kind = ExchangeType.OTHER
        if self._look_ups:
            account = self._filter.session.account
            ask = partial(self._look_ups.exchange_type, account, self._vhost, exchange)
            kind = yield from self._ask(ask)
        self._access.bindings.set_type(exchange, kind)
        return kind

    def verify(self, binding: Edge, kind: ExchangeType) -> None:
        """The exchange may have been replaced since the look-up, so look again once it is bound."""
        if self._look_ups:
            steps = self._verify(self._look_ups, binding, kind)
            self._filter.start_job(steps, blocks=[self._filter.client_buffer])

    def _verify(self, look_ups: LookUps, binding: Edge, kind: ExchangeType) -> Steps[None]:
        bound, was_bound = trio.Event(), False
        self._receipts.synchronise(bound.set)
        check = partial(self._unbind_if_changed, look_ups, binding, kind, bound)
        while not was_bound:
            is_kept, was_bound = yield from self._ask(check)
            if not is_kept:
                cause = f"exchange '{as_text(binding.source.name)}' changed its type"
                self._farewell.start(dialect.error_for(AccessRefused(cause)), cause, AT_ONCE)
                return

    async def _unbind_if_changed(
        self, look_ups: LookUps, binding: Edge, kind: ExchangeType, bound: trio.Event
    ) -> tuple[bool, bool]:
        """Returns whether the binding is kept, and whether the broker had made it by then."""
        session, exchange = self._filter.session, binding.source.name
        with trio.CancelScope(shield=True):  # or a client could keep the binding by hanging up
            with trio.move_on_after(_BIND_SECONDS):
                await bound.wait()
            was_bound = bound.is_set()
            found = await look_ups.exchange_type(session.account, self._vhost, exchange)
            is_kept = found in (kind, ExchangeType.MISSING)
            if not is_kept:
                names = map(frames.short, (binding.destination.name, exchange, binding.key or b""))
                fields = frames.TICKET, *names, frames.long(b"")
                unbind = frames.method(CHANNEL, Method.QUEUE_UNBIND, *fields)
                await look_ups.call(session.account, self._vhost, unbind, Method.QUEUE_UNBIND_OK)
                session.forbid("the exchange changed its type while it was being bound")
        return is_kept, was_bound

    def _ask(self, work: Callable[[], Awaitable[T]]) -> Pending[T]:
        """If the broker does not answer, the connection ends and the job never goes on."""
        return self._filter.wait_for(work, self._on_failure)

    def _on_failure(self, error: Exception) -> None:
        if not isinstance(error, BrokerUnavailable):
            raise error
        self._filter.session.log("broker_unavailable", reason=str(error))
        detail = f"cannot look up an exchange or a queue: {error}"
        self._farewell.start(dialect.UNAVAILABLE, detail, AT_ONCE)
