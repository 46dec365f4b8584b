"""Traffic that never pauses must not keep trio's tasks from their work."""

import socket
import threading
from select import EPOLLOUT

import pytest
import trio

from mqgate.server import poller as polling


class Ticks(trio.abc.Instrument):
    count = 0

    def before_io_wait(self, timeout):
        self.count += 1


@pytest.mark.parametrize("cause", ["socket", "deadline", "event"])
async def test_a_task_that_has_work_gets_a_turn_and_no_other_does(monkeypatch, cause):
    for name in ("_IDLE_SECONDS", "_MAX_SECONDS", "_LULL_SECONDS"):
        monkeypatch.setattr(polling, name, 600)
    monkeypatch.setattr(polling, "_TURN_SECONDS", 1e-9)
    poller, ticks, event, scope = polling.Poller(), Ticks(), trio.Event(), trio.CancelScope()
    near, far = socket.socketpair()
    seen = []  # trio's count of turns at each callback

    def on_ready(descriptor):
        seen.append(ticks.count)
        if len(seen) == 100 and cause == "socket":
            far.send(b"!")
        elif len(seen) == 100 and cause == "deadline":
            scope.deadline = trio.current_time()
        elif len(seen) == 100:
            event.set()
        assert len(seen) < 110, "the task is kept waiting"

    trio.lowlevel.add_instrument(ticks)
    with near, far:
        poller.watch(far.fileno(), EPOLLOUT, on_ready)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            with scope:
                await (trio.lowlevel.wait_readable(near) if cause == "socket" else event.wait())
            nursery.cancel_scope.cancel()
    assert seen[10] == seen[99]


@pytest.mark.parametrize("cause", ["socket", "deadline", "thread"])
async def test_a_task_is_not_kept_waiting_for_the_next_burst(monkeypatch, cause):
    for name in ("_IDLE_SECONDS", "_MAX_SECONDS", "_BETWEEN_BURSTS_SECONDS"):
        monkeypatch.setattr(polling, name, 600)
    monkeypatch.setattr(polling, "_TURN_SECONDS", 1e-9)
    poller, event, scope, rounds = polling.Poller(), trio.Event(), trio.CancelScope(), []
    near, far = socket.socketpair()
    token = trio.lowlevel.current_trio_token()

    def on_ready(descriptor):
        rounds.append(descriptor)
        if len(rounds) == 100:
            poller.forget(descriptor)
            if cause == "deadline":
                scope.deadline = trio.current_time() + 0.02
            elif cause == "socket":
                threading.Timer(0.02, far.send, [b"!"]).start()
            else:
                threading.Timer(0.02, token.run_sync_soon, [event.set]).start()

    with near, far:
        poller.watch(far.fileno(), EPOLLOUT, on_ready)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            with scope:
                await (trio.lowlevel.wait_readable(near) if cause == "socket" else event.wait())
            nursery.cancel_scope.cancel()
    assert len(rounds) == 100


async def test_tasks_get_their_turns_with_a_trio_that_hides_its_epoll_set(monkeypatch):
    monkeypatch.setattr(polling, "_IDLE_SECONDS", 600)
    poller, rounds = polling.Poller(), []
    near, far = socket.socketpair()

    def on_ready(descriptor):
        rounds.append(descriptor)
        if len(rounds) == 10_000:
            far.send(b"!")

    with monkeypatch.context() as patch:
        patch.setattr(trio.lowlevel, "current_task", object)
        assert polling._watch_trios_sockets() is None
    monkeypatch.setattr(polling, "_watch_trios_sockets", lambda: None)
    with near, far:
        poller.watch(far.fileno(), EPOLLOUT, on_ready)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            await trio.lowlevel.wait_readable(near)
            nursery.cancel_scope.cancel()


async def test_a_task_of_many_steps_is_not_kept_waiting_at_any(monkeypatch):
    """Trio runs the tasks that it woke together in either order, so this takes many steps."""
    for name in ("_IDLE_SECONDS", "_MAX_SECONDS", "_LULL_SECONDS"):
        monkeypatch.setattr(polling, name, 600)
    monkeypatch.setattr(polling, "_TURN_SECONDS", 1e-9)
    poller, rounds = polling.Poller(), []
    near, far = socket.socketpair()

    def on_ready(descriptor):
        rounds.append(descriptor)
        assert len(rounds) < 10, "the task is kept waiting"

    with near, far:
        poller.watch(far.fileno(), EPOLLOUT, on_ready)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            for _ in range(200):
                await trio.lowlevel.checkpoint()
                rounds.clear()
            nursery.cancel_scope.cancel()
