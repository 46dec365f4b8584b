"""The requests that a broker sends to a client, and the client's answers."""

from collections.abc import Callable

from mqgate.brokers.rocketmq import origins, permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import messages, operations, sending, signing
from mqgate.brokers.rocketmq.remoting.tracker import RequestTracker
from mqgate.wire.remoting.frames import ONEWAY, Command

_MAX_UNANSWERED = 1024
# These two carry a stored message.
_CHECK_TRANSACTION, _CONSUME_DIRECTLY = 39, 309
# The others: members changed, reset offsets, offsets?, state?, a reply.
_KNOWN = frozenset({_CHECK_TRANSACTION, _CONSUME_DIRECTLY, 40, 220, 221, 307, 326})


class BrokerRequests:
    """One connection's. `opened` is told of each transaction that the broker asks about."""

    def __init__(self, tracker: RequestTracker, opened: Callable[[int, Required], None]) -> None:
        self._tracker = tracker
        self._opened = opened
        self._unanswered: dict[int, None] = {}

    def from_broker(self, request: Command) -> None:
        session = self._tracker.session
        try:
            needs = self._needs(request)
        except ValueError as error:
            session.forbid(f"the broker's request {request.code}: {error}")
            return
        if request.code in _KNOWN and all(map(session.allows, needs)):
            if not request.flag & ONEWAY:
                self._unanswered[request.opaque] = None
                if len(self._unanswered) > _MAX_UNANSWERED:
                    del self._unanswered[next(iter(self._unanswered))]
            # Some repeat the fields of a request that we signed, and a signature can be replayed.
            signing.unsign(request)
            self._tracker.answer(request)

    def from_client(self, reply: Command) -> None:
        if reply.opaque in self._unanswered:
            del self._unanswered[reply.opaque]
            signing.unsign(reply)
            self._tracker.to_broker += reply.pieces()

    def _needs(self, request: Command) -> Required:
        if request.code == _CHECK_TRANSACTION:
            needs = sending.settling(request)
            self._opened(operations.number(request.fields, "commitLogOffset"), needs)
            return needs
        if request.code == _CONSUME_DIRECTLY:
            needs = permissions.topic("read", messages.read_stored(request.body).topic)
            return needs + origins.reading(messages.origins_in(request.body))
        return ()
