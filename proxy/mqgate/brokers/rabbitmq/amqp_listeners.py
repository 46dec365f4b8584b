"""Lets a listener of another protocol find the AMQP listeners on its broker's host."""

from typing import NamedTuple

from mqgate.brokers.rabbitmq.amqp.look_ups import LookUps
from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.config import Listener
from mqgate.runtime.broker import Broker
from mqgate.runtime.listener_context import ListenerContext


class AmqpListener(NamedTuple):
    context: ListenerContext
    broker: RabbitMq
    look_ups: LookUps


class AmqpListeners(Broker):
    """One for each worker."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners: list[AmqpListener] = []

    def is_behind(self, listener: Listener) -> bool:
        return True

    def add(self, listener: AmqpListener) -> None:
        self._listeners = [*self._serving(), listener]

    def on_host_of(self, listener: Listener) -> list[AmqpListener]:
        hosts = {address.host for address in listener.upstream.address}
        return [
            each
            for each in self._serving()
            if any(address.host in hosts for address in each.context.listener.upstream.address)
        ]

    def _serving(self) -> list[AmqpListener]:
        return [each for each in self._listeners if each.context in self.contexts]
