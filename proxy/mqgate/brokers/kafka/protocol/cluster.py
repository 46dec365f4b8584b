"""Where the brokers are, and the way through mqgate to each.

A broker's way in follows from the settings and its node id alone, so that every worker, replica
and restart agrees on it.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka.ledger import Ledger
from mqgate.brokers.kafka.protocol.control import ControlConnection, log_in
from mqgate.config import Listener
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream
from mqgate.wire.kafka.codec import Message

_VERSIONS_SECONDS = 10.0
# However many clients are waiting, the broker is asked no more often than this.
_RETRY_SECONDS = 0.5
_ANSWER_SECONDS = 8.0
_DESCRIBE_TRANSACTIONS = 65


class Cluster:
    def __init__(self, context: ListenerContext) -> None:
        self.context = context
        self.nodes: dict[int, Endpoint] = {}
        self.open_ports: set[int] = set()
        # Those known to be open under these settings: a reload closes the ports that it drops.
        self._confirmed: tuple[Listener, set[int]] = (context.listener, set())
        # `auto.create.topics.enable`, None if the broker will not say; and until when to trust it.
        self.creates_topics: tuple[bool | None, float] = (None, -math.inf)
        self.ledger = Ledger()
        self.describes_transactions = True  # as Kafka does from 3.0 on
        self._versions: dict[Endpoint | None, tuple[Message | str, float]] = {}
        self._asking: defaultdict[Endpoint | None, trio.Lock] = defaultdict(trio.Lock)
        self._surveying = trio.Lock()
        self._surveyed = -math.inf

    def learn(self, brokers: list[Message]) -> None:
        """From a Metadata response, which lists every live broker."""
        if brokers:
            self.nodes = {each.node_id: Endpoint(each.host, each.port) for each in brokers}

    def port_of(self, node: int) -> int | None:
        ports = self.context.listener.broker_ports
        if isinstance(ports, range):
            return ports[node % len(ports)]
        return ports.get(str(node)) if ports else None

    def _node_at(self, port: int) -> int | None:
        return min((node for node in self.nodes if self.port_of(node) == port), default=None)

    def unopened(self, nodes: list[int]) -> set[int]:
        if self._confirmed[0] is not self.context.listener:
            self._confirmed = (self.context.listener, set())
        return {port for node in nodes if (port := self.port_of(node))} - self._confirmed[1]

    async def open(self, ports: set[int]) -> None:
        _, confirmed = self._confirmed
        for port in ports:
            try:
                await self.context.open_port(port)
            except OSError as error:
                self.open_ports.discard(port)
                self.context.log(
                    "broker_port_failed", port=port, reason=error.strerror or str(error)
                )
            else:
                self.open_ports.add(port)
                confirmed.add(port)

    def way_in(self, node: int, dialled: Endpoint) -> Endpoint | None:
        """Where to send a client for this broker, or None if the settings give it no place."""
        listener = self.context.listener
        if listener.sidecars:
            return Endpoint.parse(listener.sidecars.replace("{id}", str(node)))
        advertise = listener.advertise
        host = advertise.host if advertise else dialled.host
        if not listener.broker_ports:
            if len(self.nodes) > 1:
                raise BrokerUnavailable(
                    f"the cluster has {len(self.nodes)} brokers: set broker_ports or sidecars"
                )
            return Endpoint(host, (advertise and advertise.port) or dialled.port)
        port = self.port_of(node)
        if port is None or port not in self.open_ports or self._node_at(port) not in (node, None):
            self.context.log("broker_unmapped", node=node, reason="broker_ports has no port for it")
            return None
        return Endpoint(host, port)

    async def target(self, port: int) -> Endpoint | None:
        """The broker behind a port that a client dialled. None stands for `upstream.address`."""
        ports = self.context.listener.broker_ports
        if not ports or port not in (ports if isinstance(ports, range) else ports.values()):
            return None
        if self._node_at(port) is None:
            await self.survey()  # another worker may have heard of it first
        node = self._node_at(port)
        if node is None:
            raise BrokerUnavailable(f"no live broker belongs to port {port}")
        return self.nodes[node]

    async def dial(
        self, target: Endpoint | None, dial: Callable[[Endpoint | None], Awaitable[Stream]]
    ) -> Stream:
        """With `broker_ports`, any known broker stands in for an upstream that is down."""
        try:
            return await dial(target)
        except BrokerUnavailable:
            if target is None and self.context.listener.broker_ports:
                for address in list(self.nodes.values()):
                    try:
                        return await dial(address)
                    except BrokerUnavailable:
                        continue
            raise

    async def list_brokers(self) -> None:
        """Ask which brokers there are."""
        self.learn((await self._ask(None, "Metadata", 4, topics=[])).brokers)

    async def survey(self) -> None:
        """`list_brokers`, and listen for each broker."""
        async with self._surveying:
            if trio.current_time() < self._surveyed + _RETRY_SECONDS:
                return
            self._surveyed = trio.current_time()
            await self.list_brokers()
            await self.open(self.unopened(list(self.nodes)))

    async def versions(self, target: Endpoint | None) -> Message:
        """A recent ApiVersions response, so that a stranger cannot make mqgate dial at will."""
        async with self._asking[target]:
            answer, until = self._versions.get(target, ("", -math.inf))
            if trio.current_time() >= until:
                try:
                    answer, keep = await self.ask_versions(target), _VERSIONS_SECONDS
                except BrokerUnavailable as error:
                    answer, keep = str(error), _RETRY_SECONDS
                self._versions[target] = answer, trio.current_time() + keep
        if isinstance(answer, str):
            raise BrokerUnavailable(answer)
        return answer

    async def ask_versions(self, target: Endpoint | None) -> Message:
        software = {"client_software_name": "mqgate", "client_software_version": "1"}
        answer = await self._ask(target, "ApiVersions", 3, **software)
        if keys := [each.api_key for each in answer.api_keys]:
            self.describes_transactions = _DESCRIBE_TRANSACTIONS in keys
        return answer

    async def _ask(
        self, target: Endpoint | None, api: str, version: int, **fields: object
    ) -> Message:
        with (
            trio.move_on_after(_ANSWER_SECONDS),
            await self.dial(target, self.context.dial) as stream,
        ):
            broker = ControlConnection(stream)
            if api != "ApiVersions":
                await log_in(broker, self.context.listener)
            return await broker.ask(api, version, **fields)
        raise BrokerUnavailable(f"the broker did not answer {api} in time")
