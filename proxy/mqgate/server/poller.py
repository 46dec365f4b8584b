"""Calls back when a relayed socket is ready, from one trio task for the whole worker.

Waking a trio task costs more than relaying a small message does. So relayed sockets sit in an
epoll set of their own, and only that set is trio's to wait for.
"""

import contextlib
import enum
import select
import time
from collections.abc import Callable
from typing import Any

import trio

# While traffic is dense, trio's other tasks wait this long for their turn.
_TURN_SECONDS = 0.005
# Each such turn delays a message, so while no other task has work they get one only this often.
_IDLE_SECONDS = 0.1
# Traffic is dense while its gaps are shorter than this. A longer one ends the turn.
_LULL_SECONDS = 0.002
# While trio has no work, the next burst is awaited here for this long. Through trio, that would
# cost more than relaying the burst does.
_BETWEEN_BURSTS_SECONDS = 0.02
# When many busy filters are ready at once, trio gets a turn between them this often.
_MAX_SECONDS = 0.02
_BATCH = 64


class _Ready(enum.Enum):
    NOTHING = enum.auto()
    TRAFFIC = enum.auto()
    TRIO = enum.auto()


class _WakeCounter(trio.abc.Instrument):
    """Counts woken tasks. Trio's statistics omit those woken in the same batch as the caller."""

    count = 0

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        self.count += 1


def _watch_trios_sockets() -> "select.poll | None":
    """A poll object that tells whether any socket that trio waits for is ready.

    Trio has no public way to ask that. With a version of trio that keeps its epoll set elsewhere
    this is None, and trio gets a turn every `_TURN_SECONDS`, whether it has work or not.
    """
    task: Any = trio.lowlevel.current_task()
    sockets = select.poll()
    try:
        sockets.register(task._runner.io_manager._epoll)
    except (AttributeError, TypeError):
        return None
    return sockets


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[int], None]] = {}
        self._turn_ends = 0.0

    def watch(self, descriptor: int, events: int, callback: Callable[[int], None]) -> None:
        """Call `callback(descriptor)`, which must not raise, while one of `events` holds."""
        if descriptor in self._callbacks:
            self._epoll.modify(descriptor, events)
        else:
            self._epoll.register(descriptor, events)
        self._callbacks[descriptor] = callback

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            with contextlib.suppress(OSError):  # closing a socket has the same effect
                self._epoll.unregister(descriptor)

    def end_turn(self) -> None:
        """A callback has given a trio task something to do, so return to trio after this round."""
        self._turn_ends = 0.0

    async def run(self) -> None:
        trio.lowlevel.add_instrument(woken := _WakeCounter())
        try:
            await self._alternate_with_trio(woken)
        finally:
            trio.lowlevel.remove_instrument(woken)

    async def _alternate_with_trio(self, woken: _WakeCounter) -> None:
        both, ours = _watch_trios_sockets(), self._epoll.fileno()
        if both is not None:
            both.register(ours, select.POLLIN)

        def wait(seconds: float) -> _Ready:
            """Until either trio or a relayed socket has work. Trio goes first."""
            if both is None:
                return _Ready.TRIO
            others = trio.lowlevel.current_statistics()
            if others.tasks_runnable or others.seconds_to_next_deadline <= 0:
                return _Ready.TRIO
            ready = both.poll(1000 * min(seconds, others.seconds_to_next_deadline))
            if any(descriptor != ours for descriptor, _ in ready):
                return _Ready.TRIO
            return _Ready.TRAFFIC if ready else _Ready.NOTHING

        now, was_idle = time.monotonic, False
        while True:
            left_at, woken.count = now(), 0
            await trio.lowlevel.wait_readable(self._epoll)
            began = now()
            dense = began - left_at < _LULL_SECONDS
            if not dense or trio.lowlevel.current_statistics().tasks_runnable:
                await self._serve(0)
                was_idle = was_idle and woken.count == 1
                continue
            # Unless this task alone was woken, others may be waiting behind it in trio's batch.
            latest = began + _IDLE_SECONDS * (was_idle and woken.count == 1)
            await self._serve(_TURN_SECONDS)
            while self._turn_ends and now() < latest:
                if wait(_BETWEEN_BURSTS_SECONDS) is not _Ready.TRAFFIC:
                    break
                await self._serve(_TURN_SECONDS)
            was_idle = wait(0) is not _Ready.TRIO

    async def _serve(self, seconds: float) -> None:
        """Run callbacks for `seconds` or until a lull, and at least one round."""
        poll, callbacks, now = self._epoll.poll, self._callbacks, time.monotonic
        began = now()
        self._turn_ends = began + seconds
        while ready := poll(_LULL_SECONDS, _BATCH):
            for descriptor, _ in ready:
                if descriptor in callbacks:
                    callbacks[descriptor](descriptor)
                if (time_now := now()) - began > _MAX_SECONDS:
                    await trio.lowlevel.checkpoint()
                    began = now()
                    self.end_turn()
            if time_now >= self._turn_ends:
                return
