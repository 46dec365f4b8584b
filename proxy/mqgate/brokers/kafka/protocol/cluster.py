"""The cluster as one listener sees it: its brokers, their versions, and their ports at mqgate."""

import contextlib
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from uuid import UUID

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka.acl_view.left_out import LeftOutLog
from mqgate.brokers.kafka.group_tables import GroupTables
from mqgate.brokers.kafka.protocol.control import ControlConnection
from mqgate.brokers.kafka.protocol.fetch_sessions import MAX_IDLE_SESSIONS_BYTES, IdleSessions
from mqgate.brokers.kafka.state import KafkaBroker
from mqgate.caches import BoundedDict, FairTable
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.router import AddressScheme, BrokerRouter
from mqgate.runtime.upstream import Account, asking_broker
from mqgate.transport.stream import Stream
from mqgate.wire.kafka.codec import Message

_MAX_ACCOUNTS = 4096
MAX_TOPIC_IDS = 20_000  # past this, a name is forgotten and looked up again
_VERSIONS_SECONDS = 10.0
# However many clients are waiting, the broker is asked no more often than this.
_RETRY_SECONDS = 0.5
_BY_NODE_ID = AddressScheme[int](
    port_in_range=lambda node, ports: ports[node % len(ports)],
    sidecar=lambda node, template: template.replace("{id}", str(node)),
    log_fields=lambda node: {"node": node},
)


class Cluster:
    """A `target` is a broker's own address. None stands for `upstream.address`."""

    def __init__(self, context: ListenerContext, broker: KafkaBroker) -> None:
        self.context = context
        self.broker = broker
        self.router = BrokerRouter(context, _BY_NODE_ID)
        # `auto.create.topics.enable`, None if the broker will not say; and until when to trust it.
        # By account, since not each may read it.
        self.creates_topics = BoundedDict[str | None, tuple[bool | None, float]](_MAX_ACCOUNTS)
        # A topic's name and until when to use it, by account and id. See `topic_ids`.
        self.topic_names = FairTable[tuple[str | None, UUID], tuple[str, float]](MAX_TOPIC_IDS)
        self.groups = GroupTables()
        self.left_out_acls = LeftOutLog()
        self.idle_fetch_sessions = IdleSessions(MAX_IDLE_SESSIONS_BYTES)
        # The response or why there is none, and until when to use it.
        self._versions: dict[Endpoint | None, tuple[Message | str, float]] = {}
        self._versions_locks: defaultdict[Endpoint | None, trio.Lock] = defaultdict(trio.Lock)
        self._refresh_lock = trio.Lock()
        self._refreshed_at = -math.inf

    @property
    def account(self) -> Account:
        """For listing the brokers and their versions, which needs a login but no right."""
        upstream = self.context.listener.upstream
        if upstream.username is None and upstream.accounts:
            first = upstream.accounts[0]
            return Account(first.username, first.password, upstream.mechanism)
        return self.context.account

    @property
    def lacks_login(self) -> bool:
        """Whether only clients can log in at the broker, so that mqgate cannot list the brokers."""
        return self.context.listener.relays_logins and self.account.username is None

    def learn(self, brokers: list[Message]) -> None:
        """From a Metadata response, which lists every live broker."""
        if brokers:
            addresses = {each.node_id: Endpoint(each.host, each.port) for each in brokers}
            self.router.set_addresses(addresses)

    def advertised_address(self, node: int, dialled: Endpoint) -> Endpoint | None:
        """Where to send a client for this broker, or None if the settings give it no port."""
        self._check_room_for_brokers()
        address = self.router.advertised_address(node, dialled)
        if address is None:
            self.router.log_unmapped(node, "broker_ports has no port for it")
        return address

    async def target(self, port: int) -> Endpoint | None:
        """The broker behind a port that a client dialled."""
        router = self.router
        if not router.is_broker_port(port):
            return None
        if router.broker_at(port) is None:
            await self.refresh()  # another worker may have heard of it first
        node = router.broker_at(port)
        if node is None:
            raise BrokerUnavailable(f"no live broker belongs to port {port}")
        return router.addresses[node]

    async def dial(
        self, target: Endpoint | None, dial: Callable[[Endpoint | None], Awaitable[Stream]]
    ) -> Stream:
        """With `broker_ports`, any known broker stands in for an upstream that is down."""
        try:
            return await dial(target)
        except BrokerUnavailable:
            if target is None and self.context.listener.broker_ports:
                for address in list(self.router.addresses.values()):
                    try:
                        return await dial(address)
                    except BrokerUnavailable:
                        continue
            raise

    async def refresh(self) -> None:
        """List the brokers, and listen for each."""
        async with self._refresh_lock:
            if trio.current_time() < self._refreshed_at + _RETRY_SECONDS:
                return
            self._refreshed_at = trio.current_time()
            async with self.connect(None) as connection:
                await self.list_brokers(connection)
            await self.router.open_ports(self.router.addresses)

    async def versions(self, target: Endpoint | None) -> Message:
        """A recent ApiVersions response, so that clients cannot make mqgate dial before a login."""
        async with self._versions_locks[target]:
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
        async with self.connect(target) as connection:
            if not self.lacks_login:
                return await _ask_versions(connection)
        # Before a login, a broker answers only one ApiVersions request on a connection.
        with asking_broker(), await self.dial(target, self.context.dial) as stream:
            second = ControlConnection(stream)
            second.versions = connection.versions
            return await _ask_versions(second)

    async def probe(self) -> None:
        """Ask all that a new client depends on. Raises `BrokerUnavailable` if none is served."""
        async with self.connect(None) as connection:
            for api in ("Produce", "Fetch"):
                connection.versions.nearest(api, 0)
            if self.lacks_login:
                return
            await _ask_versions(connection)
            await self.list_brokers(connection)
        self._check_room_for_brokers()
        if self.context.listener.broker_ports and self.router.addresses:
            await self._reach_any_broker()

    async def _reach_any_broker(self) -> None:
        """With `broker_ports`, records go to the brokers' own addresses."""
        addresses = list(self.router.addresses.values())
        causes: list[str] = []

        async def reach(address: Endpoint) -> None:
            try:
                (await self.context.dial(address)).close()
                nursery.cancel_scope.cancel()
            except BrokerUnavailable as error:
                causes.append(str(error))

        async with trio.open_nursery() as nursery:
            for address in addresses:
                nursery.start_soon(reach, address)
        if len(causes) == len(addresses):
            raise BrokerUnavailable(f"no broker is at the address that it advertises: {causes[0]}")

    def _check_room_for_brokers(self) -> None:
        listener, count = self.context.listener, len(self.router.addresses)
        if count > 1 and not (listener.sidecars or listener.broker_ports):
            raise BrokerUnavailable(
                f"the cluster has {count} brokers: set broker_ports or sidecars"
            )

    async def list_brokers(self, connection: ControlConnection) -> None:
        self.learn((await connection.ask("Metadata", 4, topics=[])).brokers)

    @contextlib.asynccontextmanager
    async def connect(
        self, target: Endpoint | None, account: Account | None = None
    ) -> AsyncIterator[ControlConnection]:
        with asking_broker(), await self.dial(target, self.context.dial) as stream:
            connection = ControlConnection(stream)
            await connection.open(account or self.account)
            yield connection


async def _ask_versions(connection: ControlConnection) -> Message:
    """Version 3 adds the cluster's features, by which clients choose how to run transactions."""
    software = {"client_software_name": "mqgate", "client_software_version": "1"}
    return await connection.ask("ApiVersions", 3, **software)
