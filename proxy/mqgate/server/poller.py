"""Calls back when a relayed socket is ready, from one trio task for the whole worker.

Waking a trio task costs more than relaying a small message does. So relayed sockets sit in an
epoll set of their own, and only that set is trio's to wait for.
"""

import contextlib
import select
import time
from collections.abc import Callable
from typing import Any

import trio

# While traffic is dense, trio's other tasks wait this long for their turn.
_TURN_SECONDS = 0.005
# Each such turn delays a message, so while no other task has work they get one only this often.
_IDLE_SECONDS = 0.1
# Traffic is dense while its gaps are shorter than this. At a longer one, trio takes over.
_LULL_SECONDS = 0.002
# When many busy filters are ready at once, trio gets a turn between them this often.
_MAX_SECONDS = 0.02
_BATCH = 64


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
        trios_sockets = _watch_trios_sockets()

        def trio_has_work() -> bool:
            if trios_sockets is None:
                return True
            others = trio.lowlevel.current_statistics()
            due = others.seconds_to_next_deadline <= 0
            return bool(due or others.tasks_runnable or trios_sockets.poll(0))

        now, was_idle = time.monotonic, False
        while True:
            left_at, woken.count = now(), 0
            await trio.lowlevel.wait_readable(self._epoll)
            began = now()
            dense = began - left_at < _LULL_SECONDS
            if not dense or trio.lowlevel.current_statistics().tasks_runnable:
                await self._serve(0)
                was_idle = False
                continue
            # Unless this task alone was woken, others may be waiting behind it in trio's batch.
            latest = began + _IDLE_SECONDS * (was_idle and woken.count == 1)
            while await self._serve(_TURN_SECONDS) and now() < latest and not trio_has_work():
                pass
            was_idle = not trio_has_work()

    async def _serve(self, seconds: float) -> bool:
        """Run callbacks, at least one round. True if there was still traffic after `seconds`."""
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
                return self._turn_ends > 0
        return False
