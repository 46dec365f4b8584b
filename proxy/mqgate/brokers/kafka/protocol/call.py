"""One request on the slow path, as its handler sees it.

A handler is a coroutine that the filter steps itself, with no I/O: it stops to have a frame
sent to the broker, to have some work awaited, or to let other connections have a turn.
A broker serves a connection's requests one at a time, so a handler has the connection to itself.
"""

import types
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.ledger import ReadRules
from mqgate.brokers.kafka.protocol.cluster import Cluster
from mqgate.brokers.kafka.protocol.sasl import Sasl
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.runtime.filter import Filter
from mqgate.wire import Chunk
from mqgate.wire.kafka.codec import Fields, Message, extend, requests, responses
from mqgate.wire.kafka.messages import Header

T = TypeVar("T")
Work = Callable[[], Awaitable[Any]]
Stop = bytes | Work | None  # a frame for the broker, work to await, or a turn for the others

LARGE = 32 * 1024  # a message that could take the codec longer than a turn
_MANY = 500  # likewise, in names that were checked
_HEAVY = 3000  # and in entries, each of which may be four bytes and need a refusal of its own
_MAX_REPEATS = 16
_MAX_REMEMBERED = 4096
_MAX_REMEMBERED_LENGTH = 255


# One at a time: each such thread takes turns at the interpreter away from the event loop.
_codec_thread = trio.CapacityLimiter(1)


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Do the codec's work on a large message on another thread."""
    return await trio.to_thread.run_sync(function, *arguments, limiter=_codec_thread)


@types.coroutine
def _stop(why: Stop) -> Generator[Stop, Any, Any]:
    return (yield why)


@dataclass(slots=True)
class Allowed:
    """The names that the fast path may pass, as on the wire. Replaced when the rules change."""

    writes: set[bytes] = field(default_factory=set)
    reads: set[bytes] = field(default_factory=set)
    transactions: set[bytes] = field(default_factory=set)
    read_rules: ReadRules | None = None  # found once, for the ledger of transactions


def remember(names: set[bytes], name: str) -> None:
    if len(names) >= _MAX_REMEMBERED:
        names.clear()
    if len(name) <= _MAX_REMEMBERED_LENGTH:
        names.add(name.encode())


@dataclass(slots=True)
class PendingFetch:
    """A Fetch request, whose response is streamed to the client unread."""

    frame: bytes
    topics: list[bytes]
    refusals: bytes = b""  # a response with the topics that were taken out
    withheld: bool = False  # the rules have changed, and the client is to get no records
    revoked: frozenset[bytes] = frozenset()


@dataclass(slots=True)
class Unanswered:
    """A Produce request with acks=0."""

    frame: bytes


Handler = Callable[["Call", Message], Coroutine[Any, Any, Message | PendingFetch | Unanswered]]


class Call:
    def __init__(
        self, owner: Filter, cluster: Cluster, sasl: Sasl, allowed: Allowed, header: Header
    ) -> None:
        self.session = owner.session
        self.cluster = cluster
        self.sasl = sasl
        self.allowed = allowed
        self.header = header
        self.version = header.version
        self.hang_up: str | None = None  # why to close the connection after the answer
        self._large = False
        self._steps = 0
        self._time_slice = owner.time_slice

    # Waiting

    async def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        return cast(T, await _stop(work))

    async def pace(self) -> None:
        """Call for each entry of a loop that a peer can make long."""
        self._steps += 1
        if self._time_slice.is_over():
            await _stop(None)

    async def compute(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a pure function, on another thread if this request has grown large."""
        if self._large or self._steps > _MANY:
            return await self.wait(lambda: in_thread(function, *arguments))
        return function(*arguments)

    async def read(self, reader: Callable[[Chunk], Message], frame: Chunk) -> Message:
        self._large = self._large or len(frame) > LARGE
        message = await self.compute(reader, frame)
        self._large = self._large or message.entry_count > _HEAVY
        return message

    # The broker

    async def forward(self, request: Message, header: Header | None = None) -> Message:
        header = header or self.header
        frame = await _stop(await self.compute(header.write_request, request))
        return await self.read(header.read_response, frame)

    async def ask(self, api: str, version: int, **fields: Any) -> Message:
        """A request of mqgate's own."""
        request = await self.compute(lambda: requests(api)(**fields))
        return await self.forward(request, Header(api, version))

    def answer(self, **fields: Any) -> Message:
        """A response of mqgate's own."""
        return responses(self.header.api)(**fields)

    async def advertised_addresses(self, nodes: list[int]) -> dict[int, Endpoint]:
        """Where the client reaches these brokers. mqgate listens there before it says so."""
        if ports := self.cluster.unopened(nodes):
            await self.wait(lambda: self.cluster.open(ports))
        ways = {node: self.cluster.way_in(node, self.session.local) for node in set(nodes)}
        return {node: way for node, way in ways.items() if way}

    # The rules

    def limit_repeats(self, names: Iterable[Hashable]) -> None:
        """For requests whose response describes a name in full each time it is given."""
        if max(Counter(names).values(), default=0) > _MAX_REPEATS:
            raise ProtocolError(f"{self.header.api} has one name over {_MAX_REPEATS} times")

    def allows(self, request: Request) -> bool:
        return self.session.allows(self._as_recorded(request))

    def _as_recorded(self, request: Request) -> Request:
        """The right on the cluster, where only that allows `request`, for `learn` to keep.

        The same right on the name would allow more, such as deleting a topic's records.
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

    async def visible(self, entries: Iterable[T], needs: Callable[[T], Request]) -> list[T]:
        """The entries of a list that the user may see. Hiding one is not a denial."""
        shown = []
        for entry in entries:
            await self.pace()
            if self.session.shows(self._as_recorded(needs(entry))):
                shown.append(entry)
        return shown

    async def operations(self, theirs: int, kind: str, name: str = "") -> int:
        """An "authorized operations" field, narrowed from the service account to the user.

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
    ) -> Message:
        """Forward the allowed entries of `arrays[0]`; refuse the rest in the response's `[1]`."""
        allowed, denied = await self.split(getattr(request, arrays[0]), needs)
        setattr(request, arrays[0], allowed)
        response = await self.forward(request) if allowed or not denied else self.answer()
        return await self.refuse(response, arrays[1], denied, refusal)
