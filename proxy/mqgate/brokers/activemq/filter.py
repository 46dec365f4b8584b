"""What the two filters share: gathering frames, taking turns, timers and draining."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

from mqgate.brokers.activemq.access import Access
from mqgate.runtime.filter import CloseReason, Filter

MAX_OPEN = 10_000  # consumers, producers or transactions on one connection
UNCONFIRMED_REMOVALS = 256  # how many gather before the broker is asked to confirm them
CACHED_VERDICTS = 256
MAX_CACHED_LENGTH = 1024

_MAX_HELD_REPLIES = 100
_QUIET_SECONDS = 0.25


class ActiveMqFilter(Filter):
    """A client's frames are checked whole. The broker's stream through, so replies may wait."""

    def __init__(self, access: Access) -> None:
        super().__init__(access.session)
        self.access = access
        self.client_reads = 0
        self.draining = False
        self.resting = False  # the turn is over, with work left
        self._inbox = bytearray()
        self._missing = 0
        self._chores: dict[str, Iterator[None]] = {}
        self._losses = access.catalog.losses
        self._replies: list[bytes] = []
        self._deaf = False
        self._ended = False
        self._timers: dict[Callable[[], None], float] = {}

    @abstractmethod
    def read_frames(self, data: bytes) -> tuple[int, int]:
        """Deal with whole frames while `has_time`. Returns the bytes used, and those missing.

        What was not used is offered again once that many more have come.
        """

    @abstractmethod
    def forget_verdicts(self) -> None: ...

    @abstractmethod
    def review_consumers(self) -> Iterator[None]:
        """Stop those that the rules no longer allow, a step for each."""

    @property
    @abstractmethod
    def between_frames(self) -> bool:
        """Whether what has gone to the client ends with a whole frame."""

    @abstractmethod
    def send_barrier(self) -> None:
        """Ask the broker for an answer that follows all others, and `end` when it comes."""

    @abstractmethod
    def farewell(self, ending: CloseReason) -> bytes: ...

    def from_client(self, data: bytes) -> None:
        if self._deaf:
            return
        self.client_reads += 1
        self._missing -= len(data)
        if self._missing > 0 or self.resting:
            self._inbox += data
            return
        self.time_slice.begin()
        self._read(data)
        if self.resting or self._replies:
            self._pace()

    def _read(self, data: bytes) -> None:
        if self._losses != self.access.catalog.losses:
            self._losses = self.access.catalog.losses
            self.forget_verdicts()
        if self._inbox:
            data = b"".join((self._inbox, data))
            self._inbox.clear()
        used, self._missing = self.read_frames(data)
        if used < len(data):
            self._inbox += memoryview(data)[used:]

    def has_time(self) -> bool:
        if self.time_slice.is_over():
            self.resting = True
            self.after(0, self._resume)
        return not self.resting

    def work_off(self, name: str, chore: Iterator[None]) -> None:
        """Step through `chore`, over several turns if need be. Neither side is read meanwhile."""
        self._chores[name] = chore
        self._do_chores()

    def _do_chores(self) -> None:
        for name, chore in list(self._chores.items()):
            for _ in chore:
                if not self.has_time():
                    return
            del self._chores[name]

    def _resume(self) -> None:
        if self._ended:
            return
        self.resting = False
        self.time_slice.begin()
        self._do_chores()
        if self._inbox and self._missing <= 0 and not self.resting:
            self._read(b"")
        self._pace()

    def _pace(self) -> None:
        paused = self.resting or self._deaf or len(self._replies) > _MAX_HELD_REPLIES
        if paused != self.client_paused:
            self.pause_client(paused)
        paused = bool(self._chores) or self._ended
        if paused != self.broker_paused:
            self.pause_broker(paused)

    def rules_changed(self) -> None:
        if not self._ended and not self.access.client_id.may_go_on():
            self.end(CloseReason.REVOKED, "the right to the client id was revoked")
        self.forget_verdicts()
        self._chores["review"] = self.review_consumers()
        self._resume()

    def reply(self, frame: bytes) -> None:
        (self.to_client if self.between_frames else self._replies).append(frame)

    def release_replies(self) -> None:
        """To be called where a frame of the broker's that was streamed has ended."""
        if self._replies:
            self.to_client.extend(self._replies)
            self._replies.clear()
            self._pace()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers[action] = self.session.now() + seconds
        self.wake_in(seconds)

    def wake(self) -> None:
        now = self.session.now()
        for action in [action for action, due in self._timers.items() if due <= now]:
            del self._timers[action]
            action()
        if self._timers:
            self.wake_in(max(0, min(self._timers.values()) - now))

    def drain(self) -> None:
        """Wait for the client to fall quiet, for half the time at most, then for the broker."""
        self.draining = True
        deadline = self.session.now() + self.session.limits.drain_time / 2
        seen = self.client_reads

        def look() -> None:
            nonlocal seen
            busy = seen != self.client_reads or self.client_held or self.resting
            if busy and self.session.now() < deadline:
                seen = self.client_reads
                self.after(_QUIET_SECONDS, look)
            else:
                self._stop_listening()
                self.send_barrier()

        self.after(_QUIET_SECONDS, look)

    def _stop_listening(self) -> None:
        self._deaf = True
        self._inbox.clear()
        self._pace()

    def end(self, reason: CloseReason, detail: str) -> None:
        # Hanging up is what makes the broker roll back, and take back unacknowledged messages.
        self._ended = True
        self._stop_listening()
        self.reply(self.farewell(reason))
        self.hang_up(reason, detail)

    def hang_up(self, ending: CloseReason, reason: str) -> None:
        self.close(reason)
