"""What a connection's open transactions have published, to be checked again on a reload."""

from dataclasses import dataclass, field

from mqgate.brokers.rabbitmq.amqp.routes import read_route
from mqgate.brokers.rabbitmq.permissions import PreconditionFailed
from mqgate.brokers.rabbitmq.topology import Node
from mqgate.caches import BoundedSet

# On one connection. Further keys count as every key of their exchange.
MAX_UNCOMMITTED_KEYS = 10_000
MAX_UNCOMMITTED_ROUTES = 2 * MAX_UNCOMMITTED_KEYS
_CACHED_ROUTES = 32  # of each transaction


@dataclass(slots=True)
class Transaction:
    # Exchanges and keys. None is every key.
    routes: dict[tuple[bytes, bytes | None], None] = field(default_factory=dict)
    other_user_id: bytes | None = None  # one that is not the user's own
    # Some of `routes` as the client wrote them. The fast path passes further messages to these.
    recorded: BoundedSet[bytes] = field(default_factory=lambda: BoundedSet(_CACHED_ROUTES))
    # After a reload: where its messages go first. The edges from there are checked at the commit.
    unchecked: list[Node] = field(default_factory=list)


class Transactions:
    def __init__(self) -> None:
        self.by_channel: dict[int, Transaction] = {}
        self.count = 0  # of routes in all of them

    def add_route(self, channel: int, route: bytes) -> None:
        self.add(channel, *read_route(route))
        self.by_channel[channel].recorded.remember(route)

    def add(self, channel: int, exchange: bytes, key: bytes) -> None:
        routes = self.by_channel[channel].routes
        route = exchange, key if self.count < MAX_UNCOMMITTED_KEYS else None
        if (exchange, key) in routes or route in routes:
            return
        if self.count >= MAX_UNCOMMITTED_ROUTES:
            raise PreconditionFailed("too many exchanges in open transactions")
        routes[route] = None
        self.count += 1

    def begin(self, channel: int) -> None:
        self.end(channel)
        self.by_channel[channel] = Transaction()

    def end(self, channel: int) -> None:
        if transaction := self.by_channel.pop(channel, None):
            self.count -= len(transaction.routes)
