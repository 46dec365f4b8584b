"""The queues that were declared to reject publishes once they are full."""

from collections import Counter
from dataclasses import dataclass

from mqgate.brokers.rabbitmq.topology import Confirmed, Node

MAX_REJECTING_QUEUES = 20_000  # on one listener and worker; past it, a tenth are forgotten


@dataclass(slots=True, eq=False)
class _Declare:
    user: str


class RejectingQueues:
    """A declare may fail, so it counts against its own user alone until the broker confirms it."""

    def __init__(self) -> None:
        # By queue, and by user or else None for everybody. Oldest first.
        self._declares: dict[tuple[Node, str | None], _Declare] = {}

    def __bool__(self) -> bool:
        return bool(self._declares)

    def includes(self, user: str, queue: Node) -> bool:
        return (queue, None) in self._declares or (queue, user) in self._declares

    def add(self, user: str, queue: Node) -> Confirmed:
        declare = self._add((queue, user), _Declare(user))

        def confirmed() -> None:
            self._forget((queue, user), declare)
            self._add((queue, None), declare)

        return confirmed

    def forget_later(self, user: str, queue: Node) -> Confirmed:
        """What is declared anew before the confirmation comes is kept."""
        to_forget = [(key, self._declares.get(key)) for key in ((queue, user), (queue, None))]

        def forget() -> None:
            for key, declare in to_forget:
                self._forget(key, declare)

        return forget

    def _add(self, key: tuple[Node, str | None], declare: _Declare) -> _Declare:
        declares = self._declares
        declares.pop(key, None)
        declares[key] = declare
        if len(declares) > MAX_REJECTING_QUEUES:
            counts = Counter(each.user for each in declares.values())
            by_worth = sorted(declares, key=lambda each: -counts[declares[each].user])
            for each in by_worth[: MAX_REJECTING_QUEUES // 10]:
                del declares[each]
        return declare

    def _forget(self, key: tuple[Node, str | None], declare: _Declare | None) -> None:
        if declare and self._declares.get(key) is declare:
            del self._declares[key]
