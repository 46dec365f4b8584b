"""What the OpenWire and STOMP filters share: rechecks, draining and goodbyes."""

from abc import abstractmethod
from collections import Counter
from functools import partial

from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.answers import AnswerQueue
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.jobs import Steps

MAX_OPEN = 10_000  # consumers, producers or transactions on one connection
MAX_UNCONFIRMED_REMOVALS = 256  # of consumers; at this many, the broker is asked to confirm them
MAX_CACHED_VERDICTS = 256
MAX_CACHED_LENGTH = 1024  # of the key of a cached verdict

_QUIET_SECONDS = 0.25  # a draining client that sends nothing for this long has finished
_GOODBYE_SECONDS = 0.25
_FRAME_JOB = "frame"


class ActiveMqFilter(Filter):
    """The broker's frames stream through, and mqgate's own go between them by `answers`."""

    def __init__(self, access: Access) -> None:
        super().__init__(access.session)
        self.access = access
        self.answers = AnswerQueue(self)
        self._activity: Counter[FrameBuffer] = Counter()
        self._said_goodbye = False

    @abstractmethod
    def recheck_traffic(self) -> Steps[None]:
        """Stop the consumers and sends that the rules no longer allow, with a step for each."""

    @abstractmethod
    def barrier(self) -> bytes:
        """A request that the broker answers after all others. Its answer calls `shut_down`."""

    @abstractmethod
    def goodbye_frame(self, reason: CloseReason) -> bytes: ...

    def forget_stale_verdicts(self) -> None:
        self.access.forget_stale_verdicts()

    def finish_in_job(self, steps: Steps[None]) -> None:
        """Do the slow part of the client's latest frame. Its later frames wait for that."""
        self.start_job(steps, (self.client_buffer,), _FRAME_JOB)

    def activity(self, side: FrameBuffer) -> int:
        """A number that has changed since an earlier call if `side` has sent bytes meanwhile."""
        self._activity[side] += side.active
        side.active = False
        return self._activity[side]

    def recheck(self) -> Steps[None]:
        if self._said_goodbye:
            return
        if self.access.client_id.may_go_on():
            yield from self.recheck_traffic()
        else:
            self.end(CloseReason.REVOKED, "the right to the client id was revoked")

    def drain(self) -> None:
        """Wait for the client to fall quiet, for half the time at most, and then for the broker."""
        self._wait_for_quiet(self.session.now() + self.session.limits.drain_time / 2)

    def _wait_for_quiet(self, deadline: float) -> None:
        seen = self.activity(self.client_buffer)
        self.after(_QUIET_SECONDS, partial(self._check_quiet, deadline, seen))

    def _check_quiet(self, deadline: float, seen: int) -> None:
        has_sent = seen != self.activity(self.client_buffer)
        is_busy = has_sent or self.client_held or self.client_paused
        # A job may be about to forward a frame, which must not follow the barrier.
        if self.has_jobs or (is_busy and self.session.now() < deadline):
            self._wait_for_quiet(deadline)
        else:
            self.client_buffer.close(self.barrier())

    def shut_down(self) -> None:
        self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)

    def goodbye(self, reason: CloseReason, detail: str) -> None:
        if not self._said_goodbye:
            self.leave(self.goodbye_frame(reason), reason, detail)

    def leave(self, last_frame: bytes, reason: CloseReason, detail: str) -> None:
        """`goodbye` with a given frame.

        Hanging up makes the broker roll back, and take back unacknowledged messages. So it waits
        only briefly for the end of a frame that is on its way to the client.
        """
        self._said_goodbye = True
        self.cancel_job(_FRAME_JOB)
        self.answers.flush()
        self.client_buffer.close()
        self.pause_client(True)
        self.broker_buffer.close(last_frame)
        self.after(_GOODBYE_SECONDS, partial(self.close, detail))
        self.broker_buffer.after_frame(partial(self.hang_up, reason, detail))

    def hang_up(self, reason: CloseReason, detail: str) -> None:
        """Called when the last frame for the client is in `to_client`."""
        self.close(detail)

    def dispose(self) -> None:
        super().dispose()
        del self.answers
