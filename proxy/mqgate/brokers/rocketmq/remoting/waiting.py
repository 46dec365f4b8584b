"""The requests of one connection whose replies need a further look."""

from collections.abc import Callable

from mqgate.brokers.rocketmq.names import Needs
from mqgate.brokers.rocketmq.remoting.members import MAX_SUBSCRIPTIONS
from mqgate.brokers.rocketmq.remoting.wire import Command
from mqgate.errors import ProtocolError

MAX_UNANSWERED = 70_000  # the Java client stops at 65,535

Handler = Callable[[Command], None]


class Waiting(dict[int, tuple[int, int, Needs, Handler | None]]):
    """Under our opaque: the client's, the code, what the reply goes on needing, and its handler.

    Equal needs are one object, and few differ, because a reload must decide them all at once.
    """

    def __init__(self) -> None:
        self._known: dict[Needs, Needs] = {}

    def add(self, opaque: int, request: Command, needs: Needs, handler: Handler | None) -> None:
        if len(self) >= MAX_UNANSWERED:
            raise ProtocolError(f"the client has over {MAX_UNANSWERED} requests unanswered")
        if needs:
            if len(self._known) > MAX_SUBSCRIPTIONS * 5 // 4:
                self._known = {each: each for each in self.needs()}
                if len(self._known) > MAX_SUBSCRIPTIONS:
                    raise ProtocolError(f"the client polls over {MAX_SUBSCRIPTIONS} subscriptions")
            needs = self._known.setdefault(needs, needs)
        self[opaque] = request.opaque, request.code, needs, handler

    def needs(self) -> list[Needs]:
        return list({id(needs): needs for _, _, needs, _ in self.values() if needs}.values())
