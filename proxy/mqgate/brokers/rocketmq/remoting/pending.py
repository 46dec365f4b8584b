"""The requests of one connection whose replies need a further look."""

from collections.abc import Callable

from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting.members import MAX_SUBSCRIPTIONS
from mqgate.errors import ProtocolError
from mqgate.wire.remoting.frames import Command

MAX_UNANSWERED = 70_000  # the Java client stops at 65,535

ReplyHandler = Callable[[Command], None]


class PendingRequests(dict[int, tuple[int, int, Required, ReplyHandler | None]]):
    """Under our opaque: the client's, the code, what the reply goes on needing, and its handler.

    Equal needs are one object, and few differ, because a reload must decide them all at once.
    """

    def __init__(self) -> None:
        self._known: dict[Required, Required] = {}

    def add(
        self, opaque: int, request: Command, needs: Required, handler: ReplyHandler | None
    ) -> None:
        if len(self) >= MAX_UNANSWERED:
            raise ProtocolError(f"the client has over {MAX_UNANSWERED} requests unanswered")
        if needs:
            if len(self._known) > MAX_SUBSCRIPTIONS * 5 // 4:
                self._known = {each: each for each in self.needs()}
                if len(self._known) > MAX_SUBSCRIPTIONS:
                    raise ProtocolError(f"the client polls over {MAX_SUBSCRIPTIONS} subscriptions")
            needs = self._known.setdefault(needs, needs)
        self[opaque] = request.opaque, request.code, needs, handler

    def needs(self) -> list[Required]:
        return list({id(needs): needs for _, _, needs, _ in self.values() if needs}.values())
