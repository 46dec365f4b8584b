"""What stands between a logged-in client and its broker. A filter does no I/O."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from mqgate.runtime.session import Session
from mqgate.runtime.time_slice import TimeSlice
from mqgate.transport.stream import READ_SIZE

T = TypeVar("T")
Chunk = bytes | memoryview


class CloseReason(enum.Enum):
    """Why mqgate itself ends a connection."""

    REVOKED = "revoked"  # the login, address or vhost is no longer accepted, or a token expired
    CLOSED = "closed by an administrator"
    SHUTDOWN = "shutting down"  # the client should reconnect


class Task(NamedTuple):
    work: Callable[[], Awaitable[Any]]
    answer: Callable[[Any], None]
    failure: Callable[[Exception], None] | None


class Filter(ABC):
    """Takes bytes and events, and leaves its output in `to_client` and `to_broker`.

    The relay calls one method at a time, then sends and empties both lists; they are never
    replaced, so a filter may keep their `append`. A method that raises ends the connection after
    the lists are sent: `ProtocolError` for a peer's fault, anything else for ours.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.time_slice = TimeSlice(session.now)
        self.to_client: list[Chunk] = []
        self.to_broker: list[Chunk] = []
        # Set by the relay while it is not reading a side, so silence from it proves nothing.
        self.client_held = False
        self.broker_held = False
        # The most to read from the client at once. Nothing is sent until a whole read is judged,
        # so a filter that is slow for each request keeps the broker busier with less.
        self.max_read = READ_SIZE
        # The rest is the filter's word to the relay. Change it through the methods below.
        self.changed = False
        self.closing: str | None = None
        self.wake_at = math.inf
        self.client_paused = False
        self.broker_paused = False
        self.tasks: list[Task] = []

    @abstractmethod
    def from_client(self, data: bytes) -> None:
        """Bytes from the client, cut anywhere."""

    @abstractmethod
    def from_broker(self, data: bytes) -> None:
        """Bytes from the broker, cut anywhere."""

    @abstractmethod
    def rules_changed(self) -> None:
        """The session has a new snapshot and is still welcome.

        Forget every cached verdict, and stop whatever the user may no longer read.
        """

    @abstractmethod
    def consuming(self) -> list[str]:
        """The names that this connection reads from, for the connection list."""

    def end(self, ending: CloseReason, reason: str) -> None:
        """Forward nothing more from the client, say goodbye in the protocol's way, and `close`.

        The relay hangs up half a second later in any case.
        """
        self.close(reason)

    def drain(self) -> None:
        """Let what is in flight finish, tell the client to reconnect, and `close`.

        The server calls `end` when `limits.drain_time` is up.
        """
        self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)

    def wake(self) -> None:  # noqa: B027
        """The time asked for with `wake_in` has come."""

    def close(self, reason: str) -> None:
        """Send what is queued, then hang up on both sides."""
        self.closing = self.closing or reason
        self.changed = True

    def wake_in(self, seconds: float) -> None:
        """Have `wake` called once, after `seconds`. Of several times, only the earliest is kept."""
        self.wake_at = min(self.wake_at, self.session.now() + seconds)
        self.changed = True

    def pause_client(self, paused: bool) -> None:
        """Stop or resume calls of `from_client`, to bound what the filter holds."""
        self.client_paused = paused
        self.changed = True

    def pause_broker(self, paused: bool) -> None:
        self.broker_paused = paused
        self.changed = True

    def start_task(
        self,
        work: Callable[[], Awaitable[T]],
        answer: Callable[[T], None],
        failure: Callable[[Exception], None] | None = None,
    ) -> None:
        """Have the relay await `work()` while traffic goes on, then call `answer` or `failure`.

        Without `failure`, an exception from `work` ends the connection.
        """
        self.tasks.append(Task(work, answer, failure))
        self.changed = True
