"""Calls back when a relayed socket is ready, from one trio task for the whole worker.

Waking a trio task costs more than relaying a small message does. So relayed sockets sit in an
epoll set of their own, and only that set is trio's to wait for.
"""

import contextlib
import select
import time
from collections.abc import Callable

import trio

# While traffic is dense, trio's other tasks get their turn this often.
_TURN_SECONDS = 0.005
# Traffic is dense while its gaps are shorter than this. At a longer one, trio takes over.
_LULL_SECONDS = 0.002
# When many busy filters are ready at once, trio gets a turn between them this often.
_LONGEST_SECONDS = 0.02
_BATCH = 64


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._turn_ends = 0.0

    def watch(self, descriptor: int, events: int, callback: Callable[[], None]) -> None:
        """Call `callback`, which must not raise, for as long as one of `events` holds."""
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
        """A callback has given a trio task something to do."""
        self._turn_ends = 0.0

    async def run(self) -> None:
        poll, callbacks, now = self._epoll.poll, self._callbacks, time.monotonic
        while True:
            left_at = now()
            await trio.lowlevel.wait_readable(self._epoll)
            began = now()
            dense = began - left_at < _LULL_SECONDS
            if dense and not trio.lowlevel.current_statistics().tasks_runnable:
                self._turn_ends = began + _TURN_SECONDS
            while ready := poll(_LULL_SECONDS, _BATCH):
                for descriptor, _ in ready:
                    if callback := callbacks.get(descriptor):
                        callback()
                    if (time_now := now()) - began > _LONGEST_SECONDS:
                        await trio.lowlevel.checkpoint()
                        began = now()
                if time_now >= self._turn_ends:
                    break
