"""The broker's product and version, which a client is told before it logs in.

Clients adapt to the version, as Celery's prefetch does. The broker is never dialled for a client
that has not logged in, so each worker asks it once when it starts. Every later login refreshes it.
"""

import contextlib

import trio

from mqgate.brokers.rabbitmq.doctor import probe
from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.errors import BrokerUnavailable, WrongBroker
from mqgate.runtime.listener_context import ListenerContext

# The oldest supported release. It is announced only while the broker has never answered.
_FALLBACK = {"product": "RabbitMQ", "version": "3.10.0"}
_RETRY_SECONDS = 1.0
_MAX_WAIT_SECONDS = 2.0


class ServerProperties:
    def __init__(self, context: ListenerContext, broker: RabbitMq) -> None:
        self._context = context
        self._broker = broker
        self._next_attempt: trio.Event | None = None  # set when the next attempt of `fetch` ends

    async def fetch(self) -> None:
        """Try until the broker has answered. Its faults are logged when a client meets them."""
        self._next_attempt = trio.Event()
        try:
            while self._broker.properties is None:
                with contextlib.suppress(BrokerUnavailable):
                    try:
                        await probe(self._context, self._broker)
                    except WrongBroker:
                        return
                self._next_attempt.set()
                self._next_attempt = trio.Event()
                await trio.sleep(_RETRY_SECONDS)
        finally:
            self._next_attempt.set()
            self._next_attempt = None

    async def for_client(self, login_deadline: float) -> dict[str, str]:
        """If they are not known yet, waits briefly for the next attempt of `fetch`."""
        if self._broker.properties is None and self._next_attempt is not None:
            seconds_left = max(0, login_deadline - trio.current_time())
            with trio.move_on_after(min(_MAX_WAIT_SECONDS, seconds_left / 4)):
                await self._next_attempt.wait()
        return {**_FALLBACK, **(self._broker.properties or {})}
