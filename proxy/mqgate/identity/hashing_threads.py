"""The threads that check slow hashes, and the order in which they take them.

A thread goes from one hash to the next by itself. If it waited for the event loop in between, a
busy loop would accept clients faster than their passwords were checked.
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import trio

from mqgate.identity.throttle import SLOWED_LANE, Lane

T = TypeVar("T")

# Each argon2 check takes its own memory, 64 MiB by default.
MAX_THREADS = 2


class HashingThreads:
    """Lanes take turns, so a flood in one lane delays another by only a hash or two.

    The slowed lane gets one thread at most.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: OrderedDict[Lane, OrderedDict[Future[Any], Callable[[], Any]]] = OrderedDict()
        self._threads = 0
        self._is_serving_slowed = False

    async def run(self, lane: Lane, work: Callable[[], T]) -> T:
        """If this is cancelled, `work` is dropped unless it has begun."""
        result, done, token = Future[T](), trio.Event(), trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        result.add_done_callback(wake)
        try:
            with self._lock:
                self._lanes.setdefault(lane, OrderedDict())[result] = work
                if self._threads < MAX_THREADS:
                    trio.lowlevel.start_thread_soon(self._serve, lambda _: None, "hashing")
                    self._threads += 1
            await done.wait()
        except BaseException:
            with self._lock:
                self._remove(lane, result)
            raise
        return result.result()

    def _serve(self) -> None:
        lane: Lane = None
        while True:
            with self._lock:
                if lane == SLOWED_LANE:
                    self._is_serving_slowed = False
                for lane in self._lanes:
                    if lane != SLOWED_LANE or not self._is_serving_slowed:
                        break
                else:
                    self._threads -= 1
                    return
                self._is_serving_slowed |= lane == SLOWED_LANE
                result, work = next(iter(self._lanes[lane].items()))
                self._lanes.move_to_end(lane)
                self._remove(lane, result)
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    def _remove(self, lane: Lane, result: Future[Any]) -> None:
        if (waiting := self._lanes.get(lane)) and waiting.pop(result, None) and not waiting:
            del self._lanes[lane]
