"""What the server gives a protocol for one listener."""

from collections import Counter, defaultdict
from typing import Protocol

import trio

from mqgate.addresses import Endpoint
from mqgate.config import Listener, Snapshot
from mqgate.errors import BrokerUnavailable
from mqgate.identity import Authenticator
from mqgate.transport.stream import Stream, connect

# A broker that has not accepted by then is passed over, well inside the client's login time.
DIAL_SECONDS = 3.0
# Kafka queues 50 new connections. A crowd dialling at once would overflow that, and then
# retry all at once too.
_DIALS_AT_ONCE = 40


class Supervisor(Protocol):
    """What all workers share."""

    def record(self, event: str, fields: dict[str, object]) -> None:
        """Log an event."""

    async def claim(self, connection: str, user: str) -> bool:
        """Count a connection as this user's, unless they are at their limit."""

    async def open_port(self, listener: str, port: int) -> None:
        """Accept this listener's clients on one more port. Raises `OSError`."""


class ListenerContext:
    """`snapshot` and `listener` are replaced on reload."""

    def __init__(
        self, snapshot: Snapshot, name: str, supervisor: Supervisor, authenticator: Authenticator
    ) -> None:
        self.snapshot = snapshot
        self.listener: Listener = snapshot.listeners[name]
        self.supervisor = supervisor
        self.authenticator = authenticator
        self.decisions: Counter[str] = Counter()
        self._answered_last = 0
        self._dialling: dict[Endpoint | None, trio.Semaphore] = defaultdict(
            lambda: trio.Semaphore(_DIALS_AT_ONCE)
        )

    def log(self, event: str, **fields: object) -> None:
        self.supervisor.record(event, {"listener": self.listener.name, **fields})

    async def open_port(self, port: int) -> None:
        """Listen on `port` too, from now on; `session.local` tells which one a client dialled.

        Asking again is free. Raises `OSError` if the port cannot be bound.
        """
        await self.supervisor.open_port(self.listener.name, port)

    async def dial(self, address: Endpoint | None = None) -> Stream:
        """Connect, with TLS if it is set, to `address` or else to an upstream that accepts.

        Upstreams are tried in turn from the one that accepted last. The caller closes the link.
        """
        async with self._dialling[address]:
            return await self._dial(address)

    async def _dial(self, address: Endpoint | None) -> Stream:
        upstream = self.listener.upstream
        addresses = (address,) if address else upstream.address
        tls = upstream.tls.context(self.listener.traits.alpn) if upstream.tls else None
        causes = []
        first = self._answered_last
        for step in range(len(addresses)):
            index = (first + step) % len(addresses)
            try:
                with trio.fail_after(DIAL_SECONDS):
                    link = await connect(addresses[index], tls)
            except (OSError, trio.TooSlowError) as error:
                cause = error if isinstance(error, OSError) else "timed out"
                causes.append(f"{addresses[index]}: {cause}")
                continue
            if not address:
                self._answered_last = index
            return link
        raise BrokerUnavailable("; ".join(causes))
