"""The memory budget, without sockets."""

import itertools
import random

import pytest
import trio
import trio.testing

from mqgate.config import Limits, load
from mqgate.runtime.memory import UNMETERED_BYTES, MemoryAccount, MemoryBudget, ReserveQueue
from tests.support.gate import mqgate, write_files

MIB = 2**20
CONNECTION_IDS = itertools.count()
FRAME_SIZE = 8 * MIB
LIMITS = Limits.model_validate({"frame_size": "8MiB", "memory": "16MiB"})
LISTENER = {"protocol": "amqp", "upstream": {"address": "127.0.0.1:7001"}}


def budgets(count):
    """One for each worker."""
    reserve = ReserveQueue()
    made = [MemoryBudget(reserve, count) for _ in range(count)]
    for budget in made:
        budget.resize(LIMITS)
    return made


def account(budget, user):
    made = MemoryAccount(budget, str(next(CONNECTION_IDS)))
    made.set_user(user)
    return made


async def obtain(memory, size, for_buffer=True):
    """Reserve as the relay does."""
    granted = memory.reserve(size, for_buffer)
    while not granted:
        await memory.wait()
        granted = memory.reserve(size, for_buffer)
        memory.end_retry()


@pytest.mark.parametrize("seed", range(20))
async def test_every_frame_is_finished_within_the_budget(autojump_clock, seed):
    chance = random.Random(seed)
    workers = budgets(chance.choice([1, 2, 3]))
    accounts = [account(chance.choice(workers), chance.choice("abc")) for _ in range(12)]

    async def connection(memory):
        # Some connections end in the middle of a frame or of a wait.
        with trio.move_on_after(chance.choice([chance.uniform(0, 60), 10**6])):
            for _ in range(6):
                size = chance.choice([100, MIB, 3 * MIB, FRAME_SIZE])
                # A frame of unknown length doubles its reservation as it arrives.
                step = chance.choice([size, min(size, 1000)])
                while step:
                    await obtain(memory, step)
                    metered = sum(max(0, each.held - UNMETERED_BYTES) for each in accounts)
                    assert metered <= LIMITS.memory
                    assert sum(each.has_reserve for each in accounts) <= 1
                    await trio.sleep(chance.random())
                    step = min(memory.held, size - memory.held)
                memory.hold(0)
        memory.close()

    with trio.fail_after(10**5):
        async with trio.open_nursery() as nursery:
            for memory in accounts:
                nursery.start_soon(connection, memory)
    assert [budget.used for budget in workers] == [0] * len(workers)
    await obtain(account(workers[0], "a"), FRAME_SIZE)


def test_users_who_take_all_that_they_can_leave_room_for_the_next():
    [budget] = budgets(1)
    for user, share in (("a", 2), ("b", 4), ("c", 8)):
        memory = account(budget, user)
        while memory.reserve(1024):
            pass
        assert memory.held - UNMETERED_BYTES == budget.size // share
        assert not account(budget, user).reserve(UNMETERED_BYTES + 1024)
        assert account(budget, user).reserve(UNMETERED_BYTES)


async def test_users_take_turns_with_the_reserve_however_many_connections_each_has():
    first, second = budgets(2)
    order = []

    async def send(budget, user):
        await obtain(memory := account(budget, user), FRAME_SIZE)
        order.append(user)
        await trio.testing.wait_all_tasks_blocked(0.01)
        memory.close()

    async with trio.open_nursery() as nursery:
        for budget, user in [(first, "a")] * 3 + [(second, "b")]:
            nursery.start_soon(send, budget, user)
            await trio.testing.wait_all_tasks_blocked()
    assert order == list("abaa")


async def test_the_reserve_is_given_back_after_one_frame_however_full_the_pool_is():
    [budget] = budgets(1)
    memory = account(budget, "a")
    memory.hold(MIB)
    await obtain(memory, FRAME_SIZE - MIB)
    others = account(budget, "a")
    while others.reserve(1024):
        pass
    memory.hold(MIB)
    assert not memory.has_reserve
    assert budget.used <= budget.size // 2


async def test_the_reserve_holds_one_large_message_of_a_filter_at_a_time(nursery):
    [budget] = budgets(1)
    memory = account(budget, "a")
    await obtain(memory, 7 * MIB, for_buffer=False)
    nursery.start_soon(obtain, memory, FRAME_SIZE, False)
    await trio.testing.wait_all_tasks_blocked()
    assert memory.held == 7 * MIB
    memory.hold(0)
    await trio.testing.wait_all_tasks_blocked()
    assert (memory.held, memory.has_reserve) == (FRAME_SIZE, True)


async def test_what_was_set_aside_for_a_connection_is_returned_when_it_closes():
    [budget] = budgets(1)
    hog, memory = account(budget, "a"), account(budget, "a")
    assert hog.reserve(4 * MIB)
    assert not memory.reserve(MIB)
    hog.close()
    await memory.wait()
    assert budget.used > 0
    memory.close()
    assert budget.used == 0


def test_check_refuses_a_budget_too_small_for_the_frame_size(tmp_path):
    limits = {"frame_size": "100MiB", "memory": "199MiB"}
    config = write_files(tmp_path, LISTENER, {}, [], limits=limits)
    line = 1 + config.read_text().splitlines().index("  memory: 199MiB")
    done = mqgate("check", config)
    assert done.returncode != 0
    assert f"mqgate.yaml:{line}:" in done.stdout + done.stderr
    assert "raise it to 200MiB, or lower frame_size" in done.stdout + done.stderr


@pytest.mark.parametrize(("frame_size", "memory"), [("1MiB", 256 * MIB), ("512MiB", 1024 * MIB)])
def test_a_file_that_names_no_budget_gets_one_that_fits(tmp_path, frame_size, memory):
    config = write_files(tmp_path, LISTENER, {}, [], limits={"frame_size": frame_size})
    assert load(config).limits.memory == memory
