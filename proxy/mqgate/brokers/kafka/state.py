"""What one worker keeps for a Kafka cluster, shared by all the listeners in front of it."""

from collections.abc import Callable
from typing import TypeVar

import trio

from mqgate.brokers.kafka.open_transactions import TransactionTable
from mqgate.runtime.broker import Broker

T = TypeVar("T")


class KafkaBroker(Broker):
    def __init__(self) -> None:
        super().__init__()
        self.transactions = TransactionTable()
        # One at a time: each such thread takes interpreter time away from the event loop.
        self._threads = trio.CapacityLimiter(1)

    async def in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a pure function that may outlast a time slice, as the codec's on a large message."""
        return await trio.to_thread.run_sync(function, *arguments, limiter=self._threads)
