"""What a worker knows about one real broker, shared by all the listeners in front of it."""

from typing import TypeVar

from mqgate.config import Listener
from mqgate.runtime.listener_context import ListenerContext


class Broker:
    """A subclass holds the state. It lives as long as any listener in front of the broker."""

    def __init__(self) -> None:
        self.contexts: list[ListenerContext] = []  # of those listeners

    def is_behind(self, listener: Listener) -> bool:
        """Whether a listener of the same broker type leads to this very broker."""
        addresses = set(listener.upstream.address)
        return any(addresses.intersection(each.listener.upstream.address) for each in self.contexts)


B = TypeVar("B", bound=Broker)


class Brokers:
    """All the brokers of one worker."""

    def __init__(self) -> None:
        self._brokers: list[Broker] = []

    def attach(self, kind: type[B], context: ListenerContext) -> B:
        """The broker behind this listener, which is made if no other listener leads to it."""
        alike = (each for each in self._brokers if isinstance(each, kind) and type(each) is kind)
        broker = next((each for each in alike if each.is_behind(context.listener)), None)
        if broker is None:
            self._brokers.append(broker := kind())
        broker.contexts.append(context)
        return broker

    def detach(self, context: ListenerContext) -> None:
        for broker in self._brokers:
            if context in broker.contexts:
                broker.contexts.remove(context)
        self._brokers = [broker for broker in self._brokers if broker.contexts]
