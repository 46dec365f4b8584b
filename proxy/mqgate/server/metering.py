"""Charges what one relay holds to the memory budget, and notices a frame that has stalled."""

from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import Filter
from mqgate.runtime.memory import UNMETERED_BYTES, MemoryBudget
from mqgate.transport.stream import READ_SIZE, Stream

_CHECKS_IN_A_STALL = 6
# The holder of the reserve keeps other users waiting, so it must move this share of what it holds
# in each `MAX_STALL_SECONDS` in which one does.
_RESERVE_PROGRESS = 1 / 16
# The least that is read at once when the budget is tight.
_MIN_READ = UNMETERED_BYTES // 4


class Side:
    """The client or the broker, as the relay sees it."""

    __slots__ = (
        "buffer",
        "charged",
        "descriptor",
        "echoed",
        "events",
        "max_read",
        "paused_until",
        "starved",
        "stream",
    )

    def __init__(self, stream: Stream, buffer: FrameBuffer) -> None:
        self.stream = stream
        self.buffer = buffer  # of what it has sent
        self.descriptor = stream.fileno()
        self.events = 0  # that the poller watches for
        # What the filter has answered to this side itself, since that side last kept up.
        self.echoed = 0
        self.charged = 0  # to the memory budget, for `buffer`
        self.starved = False  # the budget has no room for the frame that this side has begun
        # Set by `Throttle`. 0 means no pause, and no limit.
        self.paused_until = 0.0
        self.max_read = 0

    def holds_nothing(self) -> bool:
        """Whether it has nothing in memory, is charged for nothing and waits for no room."""
        buffer = self.buffer
        in_buffer = buffer.size or buffer.reserved or buffer.taken or buffer.needed
        unsent = buffer.inserts_size or self.stream.backlog
        return not (in_buffer or unsent or self.charged or self.starved)


def charge(filter: Filter, client: Side, broker: Side) -> bool:
    """Charge all that is held, and reserve room for the frames that are being gathered.

    Returns whether that has changed which sides are starved.
    """
    memory = filter.session.memory
    if client.holds_nothing() and broker.holds_nothing():
        memory.hold(filter.held_bytes)
        return False
    for side in (client, broker):
        buffer = side.buffer
        if not buffer.blocked:
            buffer.taken = 0  # only a job that blocks a side still has the frame that it took
        side.charged = max(buffer.size, buffer.reserved, buffer.taken)
    unsent = client.stream.backlog_size + broker.stream.backlog_size
    unsent += broker.buffer.inserts_size
    memory.hold(filter.held_bytes + client.charged + broker.charged + unsent)
    changed = False
    for side, other in ((client, broker), (broker, client)):
        starved = False
        if side.buffer.needed and (wanted := side.buffer.wanted) > side.charged:
            # A side that is not being read anyway asks later, so that it holds no more meanwhile.
            is_read = not (side.buffer.blocked or other.stream.backlog)
            if is_read and memory.reserve(wanted - side.charged, for_buffer=True):
                side.charged = side.buffer.reserved = wanted
            else:
                starved = True
        if starved != side.starved:
            side.starved, changed = starved, True
    return changed


def affordable_read(filter: Filter, side: Side) -> int:
    """How much may be read from `side` while the budget is tight."""
    return max(_MIN_READ, filter.session.memory.room, side.buffer.paid_for)


def ignores_answers(filter: Filter, side: Side) -> bool:
    """Whether `side` has left so many of the filter's own answers unread that it must wait."""
    return side.echoed > READ_SIZE or (side.echoed > 0 and not filter.session.memory.room)


class StallWatch:
    """Samples a client's progress while it is in the middle of a frame, or has the reserve."""

    __slots__ = ("_checks", "_client", "_filter", "_progress", "_received", "_reserve_checks")

    def __init__(self, filter: Filter, client: Side) -> None:
        self._filter = filter
        self._client = client
        self._received = -1
        self._progress = (0, 0)  # bytes received and sent, when it last kept pace with the reserve
        self._checks = self._reserve_checks = 0

    @property
    def interval(self) -> float:
        return MemoryBudget.MAX_STALL_SECONDS / _CHECKS_IN_A_STALL

    @property
    def is_needed(self) -> bool:
        return self._client.buffer.is_mid_frame or self._filter.session.memory.has_reserve

    def restart(self) -> None:
        """The client is not being read, which is no fault of its own."""
        self._received = -1

    def has_stalled(self) -> bool:
        """Call once in each `interval`. True if the client has left a frame unfinished."""
        client = self._client
        waiting = client.buffer.is_mid_frame and not self._filter.client_held
        if not waiting or client.stream.received != self._received:
            self._received, self._checks = client.stream.received if waiting else -1, 0
            return False
        self._checks += 1
        return self._checks >= _CHECKS_IN_A_STALL

    def is_slow_with_reserve(self) -> bool:
        """Call once in each `interval`. True if the client trickles a frame in or out."""
        filter, stream = self._filter, self._client.stream
        memory, is_sending = filter.session.memory, self._client.buffer.needed > 0
        is_held = filter.client_held and not filter.is_long_polling
        waits_for_broker = is_held or (filter.broker_buffer.needed and not is_sending)
        at_fault = memory.has_reserve and bool(stream.backlog or not waits_for_broker)
        received, sent = self._progress
        # What a client consumes meanwhile brings the frame that it is sending no nearer its end.
        moved = stream.received - received + (0 if is_sending else stream.sent - sent)
        if not at_fault or moved >= memory.held * _RESERVE_PROGRESS:
            self._progress, self._reserve_checks = (stream.received, stream.sent), 0
            return False
        self._reserve_checks += 1
        return self._reserve_checks >= _CHECKS_IN_A_STALL
