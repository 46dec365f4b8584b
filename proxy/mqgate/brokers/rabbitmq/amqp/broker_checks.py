"""Has a client's method wait while mqgate finds out an exchange's type, or if a queue exists.

1. The broker finishes the channel's earlier methods, which may have declared the name.
2. mqgate looks the name up, and the method is authorized.
3. If a type allowed a binding, mqgate looks again once the broker has made the binding. A client
   might have replaced the exchange in between, and then the binding is removed. Deleting an
   exchange deletes its bindings, so a later change needs no check.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from mqgate.brokers.rabbitmq.amqp.channel import Channel, UnverifiedBinding
from mqgate.brokers.rabbitmq.amqp.channels import Channels
from mqgate.brokers.rabbitmq.amqp.closing import abort
from mqgate.brokers.rabbitmq.amqp.look_ups import CHANNEL, LookUps
from mqgate.brokers.rabbitmq.bindings import Bindings, LookUpNeeded, TypeNeeded
from mqgate.brokers.rabbitmq.permissions import ExchangeType, as_text
from mqgate.brokers.rabbitmq.topology import QUEUE
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.filter import Filter
from mqgate.runtime.jobs import Pending, Steps
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import ReplyCode

T = TypeVar("T")

# The longest that step 3 waits for the broker's answer, which a client can delay by not reading.
_BIND_SECONDS = 1.0


class BrokerChecks:
    def __init__(
        self, filter: Filter, channels: Channels, bindings: Bindings, look_ups: LookUps, vhost: str
    ) -> None:
        self._filter = filter
        self._channels = channels
        self._bindings = bindings
        self._look_ups = look_ups
        self._vhost = vhost

    def look_up(self, channel: Channel, needed: LookUpNeeded) -> None:
        """Steps 1 and 2. The client is paused until the answer is noted in `channel`."""
        steps = self._look_up(channel, needed.name, isinstance(needed, TypeNeeded))
        self._filter.start_job(steps, blocks=[self._filter.client_buffer])

    def verify(self, channel: Channel, binding: UnverifiedBinding) -> None:
        """Step 3. The client is paused, or a malformed frame could end the connection before it."""
        self._filter.start_job(self._verify(channel, binding), blocks=[self._filter.client_buffer])

    def answer(self, channel: Channel, method_id: frames.Method, fields: bytes) -> None:
        """Send the client a reply of mqgate's own, after the broker's to its earlier methods."""
        frame = frames.method(channel.number, method_id, fields)
        self._filter.start_job(self._answer(channel, frame), blocks=[self._filter.client_buffer])

    def _answer(self, channel: Channel, frame: bytes) -> Steps[None]:
        sent = Pending[None]()

        def send() -> None:  # at once, since later a delivery may be under way
            if channel.takes_methods and not channel.ending:
                self._filter.broker_buffer.insert(frame)
            sent.resolve(None)

        self._channels.after_earlier_methods(channel, send)
        yield from sent

    def find_type(self, exchange: bytes) -> Steps[ExchangeType]:
        kind = yield from self._ask(partial(self._exchange_type, exchange))
        self._bindings.set_type(exchange, kind)
        return kind

    async def _exchange_type(self, exchange: bytes) -> ExchangeType:
        return await self._look_ups.exchange_type(
            self._filter.session.account, self._vhost, exchange
        )

    def _look_up(self, channel: Channel, name: bytes, is_exchange: bool) -> Steps[None]:
        caught_up = Pending[None]()
        self._channels.after_earlier_methods(channel, partial(caught_up.resolve, None))
        yield from caught_up
        if is_exchange:
            channel.found_types[name] = yield from self.find_type(name)
            return
        forget = self._bindings.delete(self._bindings.node(QUEUE, name))
        account = self._filter.session.account
        if not (
            yield from self._ask(partial(self._look_ups.has_queue, account, self._vhost, name))
        ):
            forget()
        channel.looked_for_queue = True

    def _verify(self, channel: Channel, binding: UnverifiedBinding) -> Steps[None]:
        bound = trio.Event()
        self._channels.after_earlier_methods(channel, bound.set)
        if not (yield from self._ask(partial(self._unbind_if_changed, binding, bound))):
            # Only its own connection can unbind an exclusive queue, but closing deletes the queue.
            cause = f"exchange '{as_text(binding.exchange)}' changed its type"
            abort(self._filter, ReplyCode.ACCESS_REFUSED, cause, cause)

    async def _unbind_if_changed(self, binding: UnverifiedBinding, bound: trio.Event) -> bool:
        """Returns whether the binding is kept."""
        with trio.CancelScope(shield=True):  # or a client could keep the binding by hanging up
            with trio.move_on_after(_BIND_SECONDS):
                await bound.wait()
            kind = await self._exchange_type(binding.exchange)
            if kind not in (binding.kind, ExchangeType.MISSING):
                unbind = frames.method(CHANNEL, binding.unbind, binding.fields)
                account, reply = self._filter.session.account, frames.REPLIES[binding.unbind]
                await self._look_ups.call(account, self._vhost, unbind, reply)
                self._filter.session.forbid(
                    "the exchange changed its type while it was being bound"
                )
                return False
        return True

    def _ask(self, work: Callable[[], Awaitable[T]]) -> Pending[T]:
        """If the broker does not answer, the connection is closed and the job never goes on."""
        return self._filter.wait_for(work, self._on_failure)

    def _on_failure(self, error: Exception) -> None:
        if not isinstance(error, BrokerUnavailable):
            raise error
        self._filter.session.log("broker_unavailable", reason=str(error))
        text = "mqgate: the broker is unavailable"
        reason = f"cannot look up an exchange or a queue: {error}"
        abort(self._filter, ReplyCode.CONNECTION_FORCED, text, reason)
