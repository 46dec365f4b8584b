"""What a connection reads from, or may still hold unacknowledged messages of."""

from collections.abc import Callable, Iterator

from mqgate.brokers.rabbitmq.stomp.access import Subscription
from mqgate.caches import RecentDict

MAX_FORMER_QUEUES = 100

Tag = tuple[bytes, bytes]  # the header by which the broker knows a subscription, and its value


class Subscriptions:
    """One counts until the broker has dealt with its UNSUBSCRIBE.

    The frame alone proves nothing: under a resource alarm the broker stops reading, and goes on
    delivering.
    """

    def __init__(self) -> None:
        # A tag can be used again if its subscription failed, which mqgate does not see.
        self.active: dict[Tag, list[Subscription]] = {}
        self.count = 0  # of those that are active or leaving
        self._leaving: set[Subscription] = set()
        self._former = RecentDict[bytes, Subscription](MAX_FORMER_QUEUES)

    def add(self, tag: Tag, subscription: Subscription) -> None:
        self.active.setdefault(tag, []).append(subscription)
        self.count += 1

    def cancel(self, tag: Tag) -> Callable[[], None]:
        """Returns what to call once the broker has dealt with it."""
        cancelled = self.active.pop(tag)
        self._leaving.update(cancelled)

        def confirmed() -> None:
            self._leaving.difference_update(cancelled)
            self.count -= len(cancelled)
            for each in cancelled:
                if each.may_hold_messages:
                    self._former.remember(each.queue, each)

        return confirmed

    def __iter__(self) -> Iterator[Subscription]:
        for alike in self.active.values():
            yield from alike
        yield from self._leaving
        yield from self._former.values()

    def queues(self) -> list[bytes]:
        return [each.queue for each in self]
