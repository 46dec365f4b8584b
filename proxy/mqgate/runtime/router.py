"""Gives each broker of a cluster an address at mqgate, for protocols whose clients dial them all.

That address follows from the settings and the brokers' keys alone, so every worker, replica and
restart agrees on it. Of two brokers that want the same port, the one with the lowest key has it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from mqgate.addresses import Endpoint
from mqgate.config import Listener
from mqgate.runtime.listener_context import ListenerContext

# What identifies a broker. Keys can be sorted, and `str(key)` is its name in `broker_ports`.
K = TypeVar("K", bound=int | tuple[str, int])


@dataclass(frozen=True)
class AddressScheme(Generic[K]):
    """How one protocol turns a broker's key into an address."""

    port_in_range: Callable[[K, range], int | None]  # for `broker_ports: FIRST-LAST`
    sidecar: Callable[[K, str], str | None]  # fills in the template of `sidecars`
    log_fields: Callable[[K], dict[str, object]]
    # Whether clients cannot do without this broker, as they can without a read-only replica.
    # Only such a broker is served on the listener's own port when there is no `broker_ports`.
    is_needed: Callable[[K], bool] = lambda key: True


class BrokerRouter(Generic[K]):
    """The brokers behind one listener. It follows the listener's settings through reloads."""

    def __init__(self, context: ListenerContext, scheme: AddressScheme[K]) -> None:
        self.addresses: dict[K, Endpoint] = {}  # the brokers' own; change them by `set_addresses`
        self._context = context
        self._scheme = scheme
        self._listener: Listener | None = None  # the settings that the next two were made under
        self._holders: dict[int, K] = {}  # by port
        self._confirmed: set[int] = set()  # open for certain: a reload closes the ports it drops
        self._open: set[int] = set()  # open when last asked for

    def set_addresses(self, addresses: Mapping[K, Endpoint]) -> None:
        """Replace the list of brokers."""
        changed = addresses.keys() != self.addresses.keys()
        self.addresses = dict(addresses)
        if changed:
            self._assign()

    @property
    def ports(self) -> dict[K, int]:
        """The port of each broker that has one."""
        self._follow_settings()
        return {key: port for port, key in self._holders.items()}

    @property
    def unmapped(self) -> dict[K, str]:
        """The brokers that should have a port and have none, each with the reason."""
        reasons = {}
        for key in () if self._context.listener.sidecars else self.addresses:
            port = self.wanted_port(key)
            if port is None:
                if self._scheme.is_needed(key):
                    reasons[key] = "broker_ports has no port for it"
            elif (holder := self.broker_at(port)) != key:
                reasons[key] = f"port {port} leads to {holder}; set broker_ports by name"
        return reasons

    def wanted_port(self, key: K) -> int | None:
        """The port that the settings give this broker, which another may hold."""
        listener = self._context.listener
        ports = listener.broker_ports
        if listener.sidecars:
            return None
        if not ports:
            return listener.listen.port if self._scheme.is_needed(key) else None
        if isinstance(ports, range):
            return self._scheme.port_in_range(key, ports)
        return ports.get(str(key))

    def is_broker_port(self, port: int) -> bool:
        """Whether `broker_ports` names this port, even if no known broker is behind it."""
        ports = self._context.listener.broker_ports or range(0)
        return port in (ports if isinstance(ports, range) else ports.values())

    def broker_at(self, port: int) -> K | None:
        self._follow_settings()
        return self._holders.get(port)

    def unopened(self, keys: Iterable[K]) -> list[K]:
        """Those of these brokers for which `open_ports` has something to do."""
        self._follow_settings()
        if not self._context.listener.broker_ports:
            return []
        ports = ((key, self.wanted_port(key)) for key in dict.fromkeys(keys))
        return [key for key, port in ports if port and port not in self._confirmed]

    async def open_ports(self, keys: Iterable[K]) -> None:
        """Listen for these brokers. A port that cannot be bound is logged, and not advertised."""
        unopened = {port: key for key in self.unopened(keys) if (port := self.wanted_port(key))}
        confirmed = self._confirmed  # a reload during a wait replaces it
        for port, key in unopened.items():
            try:
                await self._context.open_port(port)
            except OSError as error:
                self._open.discard(port)
                fields, reason = self._scheme.log_fields(key), error.strerror or str(error)
                self._context.log("broker_port_failed", **fields, port=port, reason=reason)
            else:
                self._open.add(port)
                confirmed.add(port)

    def advertised_address(self, key: K, dialled: Endpoint) -> Endpoint | None:
        """Where a client that has dialled `dialled` reaches this broker, if it can.

        Call `open_ports` first.
        """
        listener = self._context.listener
        if listener.sidecars:
            sidecar = self._scheme.sidecar(key, listener.sidecars)
            return Endpoint.parse(sidecar) if sidecar else None
        port, advertise = self.wanted_port(key), listener.advertise
        if port is None or self.broker_at(port) not in (key, None):
            return None
        host = advertise.host if advertise else dialled.host
        if not listener.broker_ports:
            return Endpoint(host, (advertise and advertise.port) or dialled.port)
        return Endpoint(host, port) if port in self._open else None

    def log_unmapped(self, key: K, reason: str) -> None:
        self._context.log("broker_unmapped", **self._scheme.log_fields(key), reason=reason)

    def _follow_settings(self) -> None:
        if self._listener is not self._context.listener:
            self._listener, self._confirmed = self._context.listener, set()
            self._assign()

    def _assign(self) -> None:
        self._holders = {}
        for key in sorted(self.addresses):
            if port := self.wanted_port(key):
                self._holders.setdefault(port, key)
