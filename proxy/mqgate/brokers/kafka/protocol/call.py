"""One request on the slow path, as its handler sees it.

A handler is a coroutine that runs as one of the filter's jobs, and so does no I/O itself.
A broker serves a connection's requests one at a time, so a handler has the connection to itself.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.connection import (
    MAX_SMALL_MESSAGE_BYTES,
    ConnectionState,
    PendingFetch,
    cache_name,
)
from mqgate.brokers.kafka.protocol.control import Requester
from mqgate.brokers.kafka.protocol.versions import BrokerVersions
from mqgate.caches import BoundedSet
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.runtime.jobs import Pending, checkpoint
from mqgate.wire import Chunk
from mqgate.wire.kafka.codec import Fields, Message, extend, requests, responses
from mqgate.wire.kafka.messages import Header

T = TypeVar("T")

# Past either of these, as past `MAX_SMALL_MESSAGE_BYTES`, the codec runs on another thread.
_MAX_SMALL_CHECKS = 500
_MAX_SMALL_ENTRIES = 3000  # each may be only four bytes, and need a refusal of its own
_MAX_REPEATS = 16


@dataclass(slots=True)
class Unanswered:
    """What to send to the broker when the client expects no response, as with acks=0."""

    pieces: list[Chunk]


Outcome = Message | PendingFetch | Unanswered
Handler = Callable[["Call", Message], Awaitable[Outcome]]


class _TaskRequester:
    """Hands a task's requests to a job, since only a job may write to the broker."""

    def __init__(self, versions: BrokerVersions) -> None:
        self.versions = versions
        self.send_request, self.requests = trio.open_memory_channel[tuple[str, int, Fields]](1)
        self.send_response, self.responses = trio.open_memory_channel[Message](1)

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        await self.send_request.send((api, version, fields))
        return await self.responses.receive()

    async def wait(self, work: Callable[[], Awaitable[Any]]) -> Any:
        return await work()


class Call:
    def __init__(self, state: ConnectionState, header: Header) -> None:
        self.state = state
        self.session = state.filter.session
        self.cluster = state.cluster
        self.broker = state.cluster.broker
        self.versions = state.versions
        self.header = header
        self.version = header.version
        self.generation = self.session.generation  # when the call began
        self.held_bytes = 0  # charged to the memory budget until the call ends
        self.close_reason: str | None = None  # set it to close the connection after the answer
        self._filter = state.filter
        self._is_large = False
        self._checks = 0

    # Time and memory

    async def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Have the relay do some I/O."""
        return await self._filter.wait_for(work)

    async def wait_asking(self, work: Callable[[Requester], Awaitable[T]]) -> T:
        """`wait` for a step of a login at the broker. An exception from it ends the connection.

        So must an error code from the broker, after which the broker is read no more.
        """
        requester, outcome = _TaskRequester(self.versions), Pending[T]()

        async def run() -> T:
            with requester.send_request:
                return await work(requester)

        self._filter.start_task(run, outcome.resolve)
        while request := await self.wait(lambda: anext(requester.requests, None)):
            api, version, fields = request
            response = await self.ask(api, version, **fields)
            if response.error_code:
                # The broker now hangs up, which must not be seen before the client is told.
                self._filter.pause_broker(True)
            await self.wait(partial(requester.send_response.send, response))
        return await outcome

    async def pace(self) -> None:
        """Call for each entry of a loop that a peer can make long."""
        self._checks += 1
        if self._filter.time_slice.is_over():
            await checkpoint()

    async def in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        return await self.wait(partial(self.broker.in_thread, function, *arguments))

    async def compute(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a pure function, on another thread if this request has grown large."""
        if self._is_large or self._checks > _MAX_SMALL_CHECKS:
            return await self.in_thread(function, *arguments)
        return function(*arguments)

    def note_size(self, size: int, entries: int = 0) -> None:
        """Of a message that this call works on, for `compute`."""
        self._is_large |= size > MAX_SMALL_MESSAGE_BYTES or entries > _MAX_SMALL_ENTRIES

    def keep(self, frame: Chunk) -> Chunk:
        """Charge a frame to the memory budget. A small one is copied, to free the whole read."""
        self.held_bytes += len(frame)
        self._filter.hold(len(frame))
        return frame if len(frame) > MAX_SMALL_MESSAGE_BYTES else bytes(frame)

    async def decode(self, reader: Callable[[Chunk], Message], frame: Chunk) -> Message:
        self.note_size(len(frame))
        message = await self.compute(reader, frame)
        self.note_size(len(frame), message.entry_count)
        return message

    # The broker

    async def forward(self, request: Message, header: Header | None = None) -> Message:
        header = header or self.header
        return await self.send([await self.compute(header.write_request, request)], header)

    async def send(self, pieces: list[Chunk], header: Header) -> Message:
        """The broker's response to an encoded request. `pieces` is emptied, to free its memory."""
        response: Pending[Chunk] = Pending()
        self._filter.to_broker += pieces
        pieces.clear()
        self.state.pending.append((header.correlation, response))
        return await self.decode(header.read_response, self.keep(await response))

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        """A request of mqgate's own, in `version` or else the nearest that the broker offers."""
        request = await self.compute(lambda: requests(api)(**fields))
        return await self.forward(request, Header(api, self.versions.nearest(api, version)))

    def answer(self, **fields: Any) -> Message:
        """A response of mqgate's own."""
        return responses(self.header.api)(**fields)

    async def advertised_addresses(self, nodes: list[int]) -> dict[int, Endpoint]:
        """Where the client reaches these brokers. mqgate listens there before it says so."""
        cluster, dialled = self.cluster, self.session.local
        if unopened := cluster.router.unopened(nodes):
            await self.wait(partial(cluster.router.open_ports, unopened))
        found = {node: cluster.advertised_address(node, dialled) for node in set(nodes)}
        return {node: address for node, address in found.items() if address}

    async def with_advertised_addresses(
        self, brokers: list[Message], id_field: str = "node_id"
    ) -> list[Message]:
        """These entries with mqgate's `host` and `port`, less the brokers that have none here."""
        if not brokers:
            return []
        addresses = await self.advertised_addresses([getattr(each, id_field) for each in brokers])
        reachable = [broker for broker in brokers if getattr(broker, id_field) in addresses]
        for broker in reachable:
            broker.host, broker.port = addresses[getattr(broker, id_field)]
        return reachable

    async def rewrite_leader_hints(self, response: Message) -> Message:
        """`response`, with mqgate's addresses in the `node_endpoints` of its new leaders."""
        response.node_endpoints = await self.with_advertised_addresses(response.node_endpoints)
        return response

    # The rules

    def limit_repeats(self, names: Iterable[Hashable]) -> None:
        """For requests whose response describes a name in full each time it is given."""
        if max(Counter(names).values(), default=0) > _MAX_REPEATS:
            raise ProtocolError(f"{self.header.api} has one name over {_MAX_REPEATS} times")

    def cache_allowed(self, cache: BoundedSet[bytes], names: Iterable[str]) -> None:
        """Let the fast path pass these names, unless the rules changed during their checks."""
        if self.generation == self.session.generation:
            for name in names:
                cache_name(cache, name.encode())

    def allows(self, request: Request) -> bool:
        return self.session.allows(self._as_recorded(request))

    def _as_recorded(self, request: Request) -> Request:
        """What to log for `learn`: the right on the cluster, if only that allows `request`.

        A learned right on the name would allow more, such as deleting a topic's records.
        """
        session = self.session
        if not (request.or_cluster and session.recording and session.would_allow(request)):
            return request
        by_name = request._replace(or_cluster=None)
        return by_name if session.would_allow(by_name) else permissions.cluster(request.or_cluster)

    async def split(
        self, entries: Iterable[T], needs: Callable[[T], Request]
    ) -> tuple[list[T], list[T]]:
        """The entries that are allowed and those that are denied, each one audited."""
        allowed: list[T] = []
        denied: list[T] = []
        for entry in entries:
            await self.pace()
            (allowed if self.allows(needs(entry)) else denied).append(entry)
        return allowed, denied

    async def log_changes(
        self, entries: Iterable[T], needs: Callable[[T], Request], change: str
    ) -> None:
        """Call before these entries are forwarded."""
        for entry in entries:
            await self.pace()
            configs = getattr(entry, "configs", ())
            self.session.changed(needs(entry), change, (each.name for each in configs))

    async def visible(self, entries: Iterable[T], needs: Callable[[T], Request]) -> list[T]:
        """The entries of a list that the user may see. Hiding one is not a denial."""
        shown = []
        for entry in entries:
            await self.pace()
            if self.session.shows(self._as_recorded(needs(entry))):
                shown.append(entry)
        return shown

    async def operations(self, theirs: int, kind: str, name: str = "") -> int:
        """An "authorized operations" field, narrowed from the account to the user.

        It reports rights and uses none, so it is not recorded.
        """
        await self.pace()
        if theirs == permissions.NOT_ASKED:
            return theirs
        ours = sum(
            bit
            for action, bit in permissions.OPERATIONS.items()
            if theirs & bit and self.session.would_allow(permissions.on_name(action, kind, name))
        )
        return ours if kind != "cluster" or ours & permissions.OPERATIONS["describe"] else 0

    async def refuse(
        self, response: Message, name: str, entries: Iterable[T], refusal: Callable[[T], Fields]
    ) -> Message:
        """`response`, with the refusal of each entry added to its array `name`."""
        await self.compute(lambda: extend(response, name, list(map(refusal, entries))))
        return response

    async def serve_part(
        self,
        request: Message,
        arrays: tuple[str, str],
        needs: Callable[[Any], Request],
        refusal: Callable[[Any], Fields],
        change: str | None = None,
    ) -> Message:
        """Forward the allowed entries, and refuse the rest. `arrays` names where they are.

        `change` is what the request does to each, for the log.
        """
        in_request, in_response = arrays
        allowed, denied = await self.split(getattr(request, in_request), needs)
        setattr(request, in_request, allowed)
        if change and not getattr(request, "validate_only", False):
            await self.log_changes(allowed, needs, change)
        response = await self.forward(request) if allowed or not denied else self.answer()
        return await self.refuse(response, in_response, denied, refusal)
