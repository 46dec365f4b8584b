"""The requests of one connection whose replies mqgate must look at."""

from collections.abc import Callable
from typing import NamedTuple

from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting.members import MAX_SUBSCRIPTIONS
from mqgate.errors import ProtocolError
from mqgate.wire.remoting.frames import Command

MAX_UNANSWERED = 70_000  # the Java client stops at 65,535

ReplyHandler = Callable[[Command], None]


class PendingRequest(NamedTuple):
    client_opaque: int
    code: int
    needs: Required  # what the user must still have when the reply comes
    handler: ReplyHandler | None


class PendingRequests(dict[int, PendingRequest]):
    """By the opaque that mqgate gave each.

    A reload must decide all their needs again. So equal needs share one object, and the number
    of different ones is limited.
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
        self[opaque] = PendingRequest(request.opaque, request.code, needs, handler)

    def needs(self) -> list[Required]:
        return list({id(each.needs): each.needs for each in self.values() if each.needs}.values())
