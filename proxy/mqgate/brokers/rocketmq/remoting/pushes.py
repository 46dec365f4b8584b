"""The requests that a broker sends to a client, and the client's answers."""

from collections.abc import Callable

from mqgate.brokers.rocketmq import names, origins
from mqgate.brokers.rocketmq.names import Needs
from mqgate.brokers.rocketmq.remoting import messages, operations, sending, signing
from mqgate.brokers.rocketmq.remoting.traffic import Traffic
from mqgate.brokers.rocketmq.remoting.wire import ONEWAY, Command

_MAX_UNANSWERED = 1024
# These two carry a stored message.
_CHECK_TRANSACTION, _CONSUME_DIRECTLY = 39, 309
# The others: members changed, reset offsets, offsets?, state?, a reply.
_KNOWN = frozenset({_CHECK_TRANSACTION, _CONSUME_DIRECTLY, 40, 220, 221, 307, 326})


class Pushes:
    """One connection's. `opened` is told of each transaction that the broker asks about."""

    def __init__(self, traffic: Traffic, opened: Callable[[int, Needs], None]) -> None:
        self._traffic = traffic
        self._opened = opened
        self._unanswered: dict[int, None] = {}

    def from_broker(self, request: Command) -> None:
        session = self._traffic.session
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
            self._traffic.answer(request)

    def from_client(self, reply: Command) -> None:
        if reply.opaque in self._unanswered:
            del self._unanswered[reply.opaque]
            signing.unsign(reply)
            self._traffic.to_broker += reply.pieces()

    def _needs(self, request: Command) -> Needs:
        if request.code == _CHECK_TRANSACTION:
            needs = sending.settling(request)
            self._opened(operations.number(request.fields, "commitLogOffset"), needs)
            return needs
        if request.code == _CONSUME_DIRECTLY:
            needs = names.topic("read", messages.read_stored(request.body).topic)
            return needs + origins.reading(messages.origins_in(request.body))
        return ()
