"""Which brokers the name server knows, and the way in that each has through mqgate."""

import re
import time
import zlib
from typing import Any, NamedTuple

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq.remoting import bodies
from mqgate.brokers.rocketmq.remoting.control import call_once
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.wire.remoting import frames

CLUSTER_INFO = 106
MASTER = 0
# Clients keep a route for 30 seconds. Only well after that may its port lead to another broker.
_FORGET_SECONDS = 60
_ORDINAL = re.compile(r"(?:([0-9]{1,9})|(?<![a-z])([a-z]))\Z", re.IGNORECASE)


class Replica(NamedTuple):
    name: str
    id: int  # 0 is whichever replica is the master

    def __str__(self) -> str:
        return f"{self.name}/{self.id}" if self.id else self.name


def port_in_range(broker: Replica, ports: range) -> int | None:
    """Depends on nothing but the broker's name and id, so every replica of mqgate agrees.

    `broker-a` and `broker-0` come first, `broker-b` and `broker-1` second. Each further replica
    of a broker is a quarter of the range further on.
    """
    quarter = max(1, len(ports) // 4)
    if not (ordinal := _ORDINAL.search(broker.name)):
        place = zlib.crc32(broker.name.encode()) % quarter
    elif ordinal[1]:
        place = int(ordinal[1]) % len(ports)
    else:
        place = (ord(ordinal[2].lower()) - ord("a")) % len(ports)
    place += broker.id * quarter
    return ports[place] if 0 <= place < len(ports) else None


class Cluster:
    def __init__(self, context: ListenerContext) -> None:
        self._context = context
        self.is_name_server: bool | None = None  # whether the upstream is one, once it has answered
        self.addresses: dict[Replica, Endpoint] = {}
        self.masters: list[Endpoint] = []  # those that were up at the last refresh
        self.ports: dict[Replica, int] = {}
        self.left_out: dict[Replica, str] = {}  # with the reason
        self._open: set[int] = set()
        self._seen: dict[Replica, float] = {}

    async def refresh(self) -> None:
        """Ask the upstream for all brokers. Raises `BrokerUnavailable`."""
        reply = await call_once(self._context, None, frames.Command(CLUSTER_INFO))
        if reply.code in (frames.NOT_SUPPORTED, frames.NO_PERMISSION):
            self.is_name_server = False  # a name server checks no logins
            return
        asked = time.monotonic()
        try:
            self.learn(list(bodies.read_reply(reply.body)["brokerAddrTable"].values()))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BrokerUnavailable("the name server did not list its brokers") from None
        self.is_name_server = True
        for broker, seen in list(self._seen.items()):
            if time.monotonic() - seen > _FORGET_SECONDS:
                del self._seen[broker], self.addresses[broker]
        up = (broker for broker, seen in self._seen.items() if seen >= asked)
        self.masters = [self.addresses[broker] for broker in up if broker.id == MASTER]
        self.assign()

    def learn(self, entries: list[dict[str, Any]]) -> None:
        """Take up the broker entries of a reply from the name server."""
        for entry in sorted(entries, key=lambda entry: str(entry["brokerName"])):
            for number, address in entry["brokerAddrs"].items():
                broker = Replica(str(entry["brokerName"]), int(number))
                host, _, port = address.rpartition(":")
                self.addresses[broker] = Endpoint(host.strip("[]"), int(port))
                self._seen[broker] = time.monotonic()

    def assign(self) -> None:
        """Give each broker its port. Of two that want the same, the one seen first keeps it."""
        listener = self._context.listener
        given, holders, left_out = listener.broker_ports, dict[int, Replica](), {}
        for broker in () if listener.sidecars else self.addresses:
            if given is None:
                port = listener.listen.port if broker.id == MASTER else None
            elif isinstance(given, range):
                port = port_in_range(broker, given)
            else:
                port = given.get(str(broker))
            if port is None:
                if broker.id == MASTER:
                    left_out[broker] = "broker_ports has no port for it"
            elif holders.setdefault(port, broker) != broker:
                left_out[broker] = f"port {port} leads to {holders[port]}; set broker_ports by name"
        self.ports = {broker: port for port, broker in holders.items()}
        self.left_out = left_out

    async def open_new_ports(self) -> None:
        if self._context.listener.broker_ports is None:
            return
        for broker, port in list(self.ports.items()):
            if port in self._open:
                continue
            try:
                await self._context.open_port(port)
            except OSError as error:
                self._context.log(
                    "broker_port_failed", broker=str(broker), port=port, reason=str(error)
                )
            else:
                self._open.add(port)

    async def follow(self) -> None:
        """Open a port for each broker there is now, and log those that have none."""
        await self.refresh()
        self._open &= self._context.listener.ports  # a reload closes those that are no longer named
        await self.open_new_ports()
        for broker, reason in self.left_out.items():
            self._context.log("broker_unmapped", broker=str(broker), reason=reason)

    def behind(self, port: int) -> Replica | None:
        return next((broker for broker, own in self.ports.items() if own == port), None)

    def advertised_address(self, broker: Replica, session: Session) -> str | None:
        """The address to give this client for `broker`."""
        listener = self._context.listener
        if listener.sidecars:
            return listener.sidecars.replace("{name}", broker.name) if broker.id == MASTER else None
        if broker not in self.ports:
            return None
        advertise = listener.advertise
        host = advertise.host if advertise else session.local.host
        if listener.broker_ports is not None:
            port = self.ports[broker]
            return str(Endpoint(host, port)) if port in self._open else None
        return str(Endpoint(host, (advertise and advertise.port) or session.local.port))
