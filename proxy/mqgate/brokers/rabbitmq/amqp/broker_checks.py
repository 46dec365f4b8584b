"""Has a client's method wait while mqgate finds out an exchange's type, or if a queue exists.

1. The broker finishes the channel's earlier methods, which may have declared the name.
2. mqgate looks it up, and the method is judged.
3. If a type allowed a binding, mqgate looks again once the broker has made it. A client might
   have replaced the exchange in between, and then the binding is removed. An exchange takes its
   bindings with it, so a later change needs no check.
"""

from collections.abc import Callable
from functools import partial

import trio

from mqgate.brokers.rabbitmq.amqp.channel import Channel, UnverifiedBinding
from mqgate.brokers.rabbitmq.amqp.client_stream import ClientStream
from mqgate.brokers.rabbitmq.amqp.look_ups import CHANNEL, LookUps
from mqgate.brokers.rabbitmq.bindings import Bindings, LookUpNeeded, TypeNeeded
from mqgate.brokers.rabbitmq.permissions import ExchangeType, as_text
from mqgate.brokers.rabbitmq.topology import QUEUE
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.filter import Filter
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import ReplyCode

# The longest that step 3 waits for word of the binding. A client can hold that back.
_BIND_SECONDS = 1.0


class BrokerChecks:
    def __init__(
        self,
        owner: Filter,
        client: ClientStream,
        bindings: Bindings,
        look_ups: LookUps,
        vhost: str,
        resume: Callable[[], None],
        hang_up: Callable[[ReplyCode, str, str], None],
    ) -> None:
        self._ask = owner.start_task
        self._session = owner.session
        self._client = client
        self._bindings = bindings
        self._look_ups = look_ups
        self._vhost = vhost
        self._resume = resume
        self._hang_up = hang_up

    def find_type(self, exchange: bytes, then: Callable[[ExchangeType], None]) -> None:
        def found(kind: ExchangeType) -> None:
            self._bindings.set_type(exchange, kind)
            then(kind)

        self._ask(partial(self._look_ups.exchange_type, self._vhost, exchange), found, self._failed)

    def begin(self, channel: Channel, check: LookUpNeeded | UnverifiedBinding) -> None:
        """Suspends the client's stream until the broker has answered."""
        self._client.suspended = True
        if isinstance(check, UnverifiedBinding):
            self._verify(channel, check)
        else:
            look_up = self._type_for if isinstance(check, TypeNeeded) else self._existence_for
            self._client.after_earlier_methods(channel, partial(look_up, channel, check.name))

    def _type_for(self, channel: Channel, exchange: bytes) -> None:
        def found(kind: ExchangeType) -> None:
            channel.found_types[exchange] = kind
            self._resume()

        self.find_type(exchange, found)

    def _existence_for(self, channel: Channel, queue: bytes) -> None:
        forget = self._bindings.delete(self._bindings.node(QUEUE, queue))

        def found(exists: bool) -> None:
            if not exists:
                forget()
            channel.looked_for_queue = True
            self._resume()

        self._ask(partial(self._look_ups.has_queue, self._vhost, queue), found, self._failed)

    def _verify(self, channel: Channel, binding: UnverifiedBinding) -> None:
        made = trio.Event()

        async def is_unchanged() -> bool:
            with trio.CancelScope(shield=True):  # or hanging up would keep the binding
                with trio.move_on_after(_BIND_SECONDS):
                    await made.wait()
                kind = await self._look_ups.exchange_type(self._vhost, binding.exchange)
                if kind not in (binding.kind, ExchangeType.MISSING):
                    unbind = frames.method(CHANNEL, binding.unbind, binding.fields)
                    await self._look_ups.call(self._vhost, unbind, frames.REPLIES[binding.unbind])
                    self._session.forbid("the exchange changed its type while it was being bound")
                    return False
            return True

        def verified(unchanged: bool) -> None:
            if unchanged:
                return self._resume()
            # Only its own connection can unbind an exclusive queue, and its end deletes that.
            cause = f"exchange '{as_text(binding.exchange)}' changed its type"
            return self._hang_up(ReplyCode.ACCESS_REFUSED, cause, cause)

        self._client.after_earlier_methods(channel, made.set)
        self._ask(is_unchanged, verified, self._failed)

    def _failed(self, error: Exception) -> None:
        if not isinstance(error, BrokerUnavailable):
            raise error
        reason = f"cannot look up an exchange or a queue: {error}"
        self._hang_up(ReplyCode.CONNECTION_FORCED, "mqgate: the broker is unavailable", reason)
