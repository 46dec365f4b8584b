"""The queues that were declared to reject publishes once they are full."""

from mqgate.brokers.rabbitmq.topology import Confirmed, Node
from mqgate.caches import FairTable

MAX_REJECTING_QUEUES = 20_000  # for one broker in one worker

_Key = tuple[Node, str | None]  # a queue, and the user for whom it counts or None for everybody


class RejectingQueues:
    """A declare may fail, so it counts against its own user alone until the broker confirms it."""

    def __init__(self) -> None:
        # Each value is a unique token, which tells a declare from a later one of the same queue.
        self._declares = FairTable[_Key, object](MAX_REJECTING_QUEUES)

    def __bool__(self) -> bool:
        return bool(self._declares)

    def includes(self, user: str, queue: Node) -> bool:
        return (queue, None) in self._declares or (queue, user) in self._declares

    def add(self, user: str, queue: Node) -> Confirmed:
        token = self._declares.remember((queue, user), object(), user)

        def confirmed() -> None:
            self._forget((queue, user), token)
            self._declares.remember((queue, None), token, user)

        return confirmed

    def forget_later(self, user: str, queue: Node) -> Confirmed:
        """A queue that is declared again before the confirmation comes is kept."""
        tokens = [(key, self._declares.get(key)) for key in ((queue, user), (queue, None))]

        def forget() -> None:
            for key, token in tokens:
                self._forget(key, token)

        return forget

    def _forget(self, key: _Key, token: object) -> None:
        if self._declares.get(key) is token:
            self._declares.pop(key)
