import threading
from functools import partial

import pytest
import trio
import trio.testing

from mqgate.identity.hashing_threads import MAX_THREADS, HashingThreads
from mqgate.identity.throttle import SLOWED_LANE


async def queue(nursery, threads, lane, work):
    nursery.start_soon(threads.run, lane, work)
    await trio.testing.wait_all_tasks_blocked()


async def test_lanes_take_turns_and_need_no_event_loop(monkeypatch):
    monkeypatch.setattr("mqgate.identity.hashing_threads.MAX_THREADS", 1)
    threads, go, finished, order = HashingThreads(), threading.Event(), threading.Event(), []
    async with trio.open_nursery() as nursery:
        await queue(nursery, threads, "first", go.wait)
        for lane in "aaab":
            await queue(nursery, threads, lane, partial(order.append, lane))
        await queue(nursery, threads, "a", finished.set)
        go.set()
        assert finished.wait(60)
    assert order == list("abaa")


async def test_slowed_attempts_leave_a_thread_for_others():
    threads, go = HashingThreads(), threading.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(MAX_THREADS + 1):
            await queue(nursery, threads, SLOWED_LANE, go.wait)
        assert await threads.run("other", lambda: "checked") == "checked"
        go.set()


async def test_work_that_was_cancelled_is_not_begun():
    threads, go, begun = HashingThreads(), threading.Event(), []
    async with trio.open_nursery() as nursery:
        await queue(nursery, threads, SLOWED_LANE, go.wait)
        await queue(nursery, threads, SLOWED_LANE, partial(begun.append, "cancelled"))
        nursery.cancel_scope.cancel()
    go.set()
    await threads.run(SLOWED_LANE, partial(begun.append, "next"))
    assert begun == ["next"]


async def test_an_error_reaches_its_caller_alone():
    threads = HashingThreads()
    for _ in range(MAX_THREADS + 1):
        with pytest.raises(ZeroDivisionError):
            await threads.run("lane", lambda: 1 / 0)
