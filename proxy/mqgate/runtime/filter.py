"""What stands between a logged-in client and its broker. A filter does no I/O."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.jobs import AnySteps, JobRunner, Pending, Steps
from mqgate.runtime.session import Session
from mqgate.runtime.time_slice import TimeSlice
from mqgate.transport.stream import READ_SIZE
from mqgate.wire import Chunk

T = TypeVar("T")

# Answers of mqgate's own wait for the end of a frame that is being streamed to the client, which
# a client can put off for ever by not reading. Past this many bytes of them, it is not read either.
MAX_WAITING_ANSWER_BYTES = 16 * 1024


class CloseReason(enum.Enum):
    """Why mqgate itself ends a connection."""

    REVOKED = "revoked"  # the login, address or vhost is no longer accepted, or a token expired
    CLOSED = "closed by an administrator"
    SHUTDOWN = "shutting down"  # the client should reconnect


class Task(NamedTuple):
    """I/O that the relay awaits for a filter."""

    work: Callable[[], Awaitable[Any]]
    answer: Callable[[Any], None]
    failure: Callable[[Exception], None] | None


class Filter(ABC):
    """Takes bytes and events, and leaves its output in `to_client` and `to_broker`.

    The base class owns the buffers, time slices, pauses, jobs and timers. A protocol overrides
    the methods of the first section, and calls those of the second. Its private names have two
    underscores, so that no subclass can take one by accident.

    The relay calls one method at a time, then sends and empties both lists; they are never
    replaced, so a filter may keep their `append`. A method that raises ends the connection after
    the lists are sent: `ProtocolError` for a peer's fault, anything else for ours.
    """

    # With a subclass's own, these would pass the 30 attributes up to which CPython keeps an
    # object's attributes and methods quick to look up.
    __slots__ = (
        "__answers_block_client",
        "__client_first",
        "__generation",
        "__jobs",
        "__paused",
        "__timers",
        "broker_buffer",
        "broker_held",
        "changed",
        "client_buffer",
        "client_held",
        "closing",
        "held_bytes",
        "max_read",
        "session",
        "tasks",
        "time_slice",
        "to_broker",
        "to_client",
        "wake_at",
    )

    keep_alive_seconds = 0.25  # between two calls of `keep_alive`

    def __init__(self, session: Session) -> None:
        self.session = session
        self.time_slice = TimeSlice(session.now)
        self.to_client: list[Chunk] = []
        self.to_broker: list[Chunk] = []
        self.client_buffer = FrameBuffer(self.to_broker)  # what the client has sent
        self.broker_buffer = FrameBuffer(self.to_client)
        # The most to read from the client at once. Nothing is sent until a whole read is judged,
        # so a filter that is slow for each request keeps the broker busier with less.
        self.max_read = READ_SIZE
        # Set by the relay while it is not reading a side, so silence from it proves nothing.
        self.client_held = False
        self.broker_held = False
        # Read by the relay whenever `changed` is set. Only this class writes them.
        self.changed = False
        self.closing: str | None = None
        self.wake_at = math.inf
        self.tasks: list[Task] = []
        self.held_bytes = 0
        self.__jobs = JobRunner(self.time_slice)
        self.__timers: dict[Callable[[], None], float] = {}
        self.__paused: tuple[FrameBuffer, ...] = ()
        self.__generation = session.generation
        self.__client_first = False
        self.__answers_block_client = False

    # What a protocol overrides

    @abstractmethod
    def on_client(self, buffer: FrameBuffer) -> None:
        """Deal with the client's frames while `buffer.is_readable` and the time slice lasts.

        Bytes that are left unread without a call of `buffer.need` are offered again: in the next
        time slice, or when the pause or job that blocks this side has ended. No more is read from
        this side until then. The buffer may be empty, when a streamed frame has just ended.
        """

    @abstractmethod
    def on_broker(self, buffer: FrameBuffer) -> None:
        """As `on_client`, for the broker's frames."""

    @abstractmethod
    def recheck(self) -> Steps[None]:
        """A job that stops whatever the user may no longer do, after a reload or a new login.

        The session has emptied its verdict caches by then. Neither side is read and no other job
        goes on before this ends, so start a separate job for anything that must wait for an answer.
        Another reload starts it afresh.
        """

    @abstractmethod
    def consuming(self) -> list[str]:
        """The names that this connection reads from, for the connection list."""

    @property
    def is_long_polling(self) -> bool:
        """Whether the broker keeps a request for as long as the client has asked it to."""
        return False

    def goodbye(self, reason: CloseReason, detail: str) -> None:
        """Forward nothing more from the client, tell it in the protocol's way, and `close`.

        `detail` is for the log alone. The relay hangs up half a second later in any case.
        """
        self.close(detail)

    def drain(self) -> None:
        """Let what is in flight finish, tell the client to reconnect, and `close`.

        The server calls `end` when `limits.drain_time` is up.
        """
        self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)

    def throttle(self, seconds: float) -> None:  # noqa: B027
        """The user is over a quota, so the relay leaves one side unread for this long.

        Tell the client, if the protocol has a way to. For the quota on messages, a filter adds
        those that it forwards to `session.messages_in`.
        """

    def keep_alive(self, buffer: FrameBuffer) -> None:  # noqa: B027
        """A quota holds back this side's heartbeats, so `insert` one. It is between two frames."""

    def on_memory(self) -> None:  # noqa: B027
        """A `reserve` that was refused is worth trying again."""

    def dispose(self) -> None:
        """The connection is over. Extend this to break the reference cycles of a subclass.

        Otherwise their memory stays taken until the garbage collector's next full pass.
        """
        self.__jobs.stop()
        self.__timers.clear()
        self.tasks.clear()
        self.client_buffer.dispose()
        self.broker_buffer.dispose()

    # What a protocol calls

    def close(self, reason: str) -> None:
        """Send what is queued, then hang up on both sides. No further frame is read."""
        if self.closing is None:
            self.client_buffer.blocked += 1
            self.broker_buffer.blocked += 1
        self.closing = self.closing or reason
        self.changed = True
        self.__jobs.stop()

    def close_between_frames(self, reason: str) -> None:
        """`close`, as soon as the client has been sent only whole frames."""
        self.broker_buffer.after_frame(partial(self.close, reason))

    def pause_client(self, paused: bool) -> None:
        """Stop or resume calls of `on_client`, and with them the reading of that side."""
        self.__pause(self.client_buffer, paused)

    def pause_broker(self, paused: bool) -> None:
        self.__pause(self.broker_buffer, paused)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        """Call `action` once, after `seconds`. This replaces an earlier timer of that action."""
        self.__timers[action] = due = self.session.now() + seconds
        self.__wake_by(due)

    def has_timer(self, action: Callable[[], None]) -> bool:
        return action in self.__timers

    def start_job(
        self, steps: AnySteps, blocks: Sequence[FrameBuffer] = (), name: Hashable = None
    ) -> bool:
        """Run a job (see `runtime.jobs`) as far as it gets now. Returns whether it has ended.

        Until it ends, the sides in `blocks` are paused, and the frame that was last taken from
        them still counts against the memory budget. It cancels an earlier job of the same `name`.
        """
        return self.__jobs.start(steps, blocks, name)

    def cancel_job(self, name: Hashable) -> None:
        self.__jobs.cancel(name)

    @property
    def has_jobs(self) -> bool:
        return bool(self.__jobs)

    def start_task(
        self,
        work: Callable[[], Awaitable[T]],
        answer: Callable[[T], None],
        failure: Callable[[Exception], None] | None = None,
    ) -> None:
        """Have the relay await `work()` while traffic goes on, then call `answer` or `failure`.

        Without `failure`, an exception from `work` ends the connection.
        """
        enter = self.__enter
        self.tasks.append(Task(work, partial(enter, answer), failure and partial(enter, failure)))
        self.changed = True

    def wait_for(
        self, work: Callable[[], Awaitable[T]], failure: Callable[[Exception], None] | None = None
    ) -> Pending[T]:
        """`start_task` for a job, which gets the result or the exception of `work()`.

        With `failure`, that gets the exception instead, and the job never goes on.
        """
        pending = Pending[T]()
        self.start_task(work, pending.resolve, failure or pending.fail)
        return pending

    def reserve(self, size: int) -> bool:
        """Ask the memory budget for bytes to be kept outside the two buffers, until `release`.

        Reserve a whole message at once, so that it can be finished with no further reservation.
        After a refusal, have the sender wait. `on_memory` is called when there is room.
        """
        self.changed = True
        granted = self.session.memory.reserve(size)
        if granted:
            self.held_bytes += size
        return granted

    def hold(self, size: int) -> None:
        """Count bytes that are in memory already, until `release`. It cannot be refused."""
        self.held_bytes += size
        self.changed = True

    def release(self, size: int) -> None:
        self.hold(-size)

    # What the relay calls

    def from_client(self, data: bytes) -> None:
        """Bytes from the client, cut anywhere."""
        buffer = self.client_buffer
        if buffer.feed(data):
            self.time_slice.begin()
            self.on_client(buffer)
            buffer.settle()
        if buffer.deferred or self.__jobs.changed or self.broker_buffer.inserts:
            self.__catch_up()

    def from_broker(self, data: bytes) -> None:
        buffer = self.broker_buffer
        if buffer.feed(data):
            self.time_slice.begin()
            self.on_broker(buffer)
            buffer.settle()
        if buffer.deferred or self.__jobs.changed:
            self.__catch_up()

    def rules_changed(self) -> None:
        """The session has a new snapshot, and is still accepted."""
        self.__generation = -1
        self.resume()

    def resume(self) -> None:
        """Go on with unfinished work, and with any reload that came during the handshake."""
        self.__enter(lambda: None)

    def wake(self) -> None:
        """`wake_at` has come."""
        self.wake_at = math.inf
        self.__enter(self.__run_timers)

    def start_drain(self) -> None:
        self.__enter(self.drain)

    def end(self, reason: CloseReason, detail: str) -> None:
        """Ends the connection by `goodbye`. A protocol may call this too."""
        self.goodbye(reason, detail)
        if self.__jobs.changed:
            self.__wake_in(0)

    def retry_reservations(self) -> None:
        self.__enter(self.on_memory)

    @property
    def client_paused(self) -> bool:
        """Whether the filter has no use for more of the client's bytes at present."""
        return self.client_buffer.blocked > 0 or self.client_buffer.deferred

    @property
    def broker_paused(self) -> bool:
        return self.broker_buffer.blocked > 0 or self.broker_buffer.deferred

    def __wake_in(self, seconds: float) -> None:
        self.__wake_by(self.session.now() + seconds)

    def __wake_by(self, due: float) -> None:
        self.wake_at = min(self.wake_at, due)
        self.changed = True

    def __pause(self, buffer: FrameBuffer, paused: bool) -> None:
        if paused != (buffer in self.__paused):
            others = tuple(each for each in self.__paused if each is not buffer)
            self.__paused = (*others, buffer) if paused else others
            buffer.blocked += 1 if paused else -1
            self.changed = self.__jobs.changed = True

    def __enter(self, action: Callable[..., None], *arguments: object) -> None:
        """Handle an event other than bytes, in a time slice of its own."""
        self.time_slice.begin()
        if self.__generation != self.session.generation:
            self.__generation = self.session.generation
            self.__jobs.start_urgent(self.recheck(), (self.client_buffer, self.broker_buffer))
        action(*arguments)
        self.__catch_up()

    def __run_timers(self) -> None:
        timers, now = self.__timers, self.session.now()
        for action in [action for action, due in timers.items() if due <= now]:
            if timers.get(action, math.inf) <= now and not self.closing:
                del timers[action]
                action()
        if timers:
            self.__wake_by(min(timers.values()))

    def __limit_waiting_answers(self) -> None:
        too_many = self.broker_buffer.inserts_size > MAX_WAITING_ANSWER_BYTES
        if too_many and not self.__answers_block_client:
            self.__answers_block_client = True
            self.client_buffer.blocked += 1
            self.broker_buffer.after_frame(self.__on_answers_sent)

    def __on_answers_sent(self) -> None:
        self.__answers_block_client = False
        self.client_buffer.blocked -= 1
        self.changed = self.__jobs.changed = True

    def __catch_up(self) -> None:
        """Step jobs and offer unread bytes again, until nothing can go on or the time is up."""
        jobs = self.__jobs
        sides = [(self.client_buffer, self.on_client), (self.broker_buffer, self.on_broker)]
        self.__client_first = not self.__client_first  # so that neither side starves the other
        if not self.__client_first:
            sides.reverse()
        self.changed = True
        while not self.closing:
            self.__limit_waiting_answers()
            ready = [side for side in sides if side[0].deferred and not side[0].blocked]
            if not (ready or jobs.can_run):
                break
            if self.time_slice.is_over():
                self.__wake_in(0)
                break
            if jobs.can_run:
                jobs.run()
            else:
                buffer, handler = ready[0]
                if not buffer.is_discarding:
                    handler(buffer)
                buffer.settle()
        jobs.changed = False
