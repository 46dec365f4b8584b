"""The base class of filters: its buffers, jobs, pauses and timers."""

import gc
import math
import random
import tracemalloc
import weakref

import pytest

from mqgate.runtime.filter import MAX_WAITING_ANSWER_BYTES, CloseReason
from mqgate.runtime.jobs import Pending
from mqgate.runtime.time_slice import SLICE_SECONDS
from tests.support.sessions import FilterHarness, settle, take
from tests.unit.runtime.toy import (
    ASK,
    DROP,
    ECHO,
    EDIT,
    GATHER,
    LINE,
    SLOW,
    STREAM,
    ToyFilter,
    frame,
    header,
)


@pytest.fixture
def harness():
    return FilterHarness("amqp", [{"users": "alice", "allow": "read", "queue": "q"}])


@pytest.fixture
def toy(harness):
    return ToyFilter(harness.session())


def slow_steps(harness, log, name, count):
    """A job of which each step uses up a time slice."""
    for _ in range(count):
        log.append(name)
        harness.time += SLICE_SECONDS
        yield None


def waiting(pending, log):
    try:
        log.append((yield from pending))
    except OSError as error:
        log.append(error)


def test_any_cut_of_a_stream_gives_the_same_bytes(harness):
    session, chance = harness.session(), random.Random(1)

    def erratic_clock():
        harness.time += chance.choice([0, 0, 0, SLICE_SECONDS])
        return harness.time

    session.now = erratic_clock
    for _ in range(500):
        kinds = chance.choices([STREAM, DROP, GATHER, EDIT, LINE, ECHO, SLOW, ASK], k=12)
        frames = [(kind, bytes(chance.choices(b"SDG\0", k=chance.randrange(30)))) for kind in kinds]
        data = b"".join(frame(*each) for each in frames)
        toy, at = ToyFilter(session), 0
        while at < len(data):
            size = chance.choice([1, 2, 7, 50, 500])
            toy.from_client(data[at : at + size])
            at += size
            if chance.random() < 0.7:
                settle(toy, lambda task: None)
        settle(toy, lambda task: None)
        assert take(toy.to_client) == b"".join(frame(*it) for it in frames if it[0] in (ECHO, ASK))
        assert take(toy.to_broker) == b"".join(
            frame(STREAM if kind == EDIT else kind, body)
            for kind, body in frames
            if kind not in (ECHO, ASK, DROP)
        )
        buffer = toy.client_buffer
        assert not any((buffer.size, buffer.is_mid_frame, toy.client_paused, toy.has_jobs))


@pytest.mark.parametrize("kind", [STREAM, DROP, EDIT])
def test_a_frame_that_is_streamed_or_dropped_is_never_held(toy, kind):
    toy.from_client(header(kind, 10**9))
    toy.from_client(bytes(1000))
    assert toy.client_buffer.is_mid_frame
    assert toy.client_buffer.size == 0
    assert len(take(toy.to_broker)) == (0 if kind == DROP else 1005)


def test_the_end_of_a_streamed_frame_and_the_next_frames_are_one_chunk(toy):
    toy.from_client(header(STREAM, 4))
    take(toy.to_broker)
    data = b"tail" + frame(STREAM, b"next")
    toy.from_client(data)
    assert toy.to_broker == [data]


def test_a_gathered_frame_is_in_memory_once(toy):
    piece = bytes(2**18)
    tracemalloc.start()
    try:
        toy.from_client(header(GATHER, 64 * len(piece)))
        for _ in range(63):
            toy.from_client(piece)
        toy.from_client(piece + b"G")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(take(toy.to_broker)) == 5 + 64 * len(piece)
    assert peak < 1.25 * 64 * len(piece)


def test_a_few_unread_bytes_do_not_keep_a_large_frame_in_memory(toy):
    toy.from_client(frame(ASK, bytes(2**21)) + frame(STREAM, b"next"))
    assert toy.client_buffer.size == len(frame(STREAM, b"next"))
    settle(toy)
    assert take(toy.to_broker) == frame(STREAM, b"next")


@pytest.mark.parametrize("kind", [STREAM, EDIT])
def test_an_answer_waits_for_the_end_of_a_streamed_frame(toy, kind):
    toy.from_broker(header(kind, 4) + b"ab")
    toy.from_client(frame(ECHO, b"!"))
    toy.from_broker(b"cd" + frame(STREAM))
    assert take(toy.to_client) == frame(STREAM, b"abcd") + frame(ECHO, b"!") + frame(STREAM)


@pytest.mark.parametrize("kind", [ECHO, ASK])
def test_a_client_is_not_read_while_many_answers_wait_for_a_streamed_frame(toy, kind):
    request = frame(kind, bytes(MAX_WAITING_ANSWER_BYTES // 2))
    for _ in range(2):
        toy.from_broker(header(STREAM, 2) + b"a")
        for is_paused in (False, True):
            toy.from_client(request)
            settle(toy)
            assert toy.client_paused is is_paused
        toy.changed = False
        toy.from_broker(b"b")
        assert take(toy.to_client) == frame(STREAM, b"ab") + 2 * request
        assert (toy.client_paused, toy.changed) == (False, True)


def test_a_closed_buffer_finishes_its_frame_and_discards_the_rest(toy):
    toy.from_client(header(STREAM, 4) + b"ab")
    toy.client_buffer.close(b"last")
    toy.from_client(b"cd" + frame(STREAM))
    toy.from_client(frame(ECHO))
    assert (take(toy.to_broker), toy.to_client) == (frame(STREAM, b"abcd") + b"last", [])


def test_a_buffer_that_is_closed_while_paused_is_not_offered_again(toy):
    toy.pause_client(True)
    toy.from_client(frame(STREAM))
    toy.on_client = lambda buffer: pytest.fail("offered")
    toy.client_buffer.close()
    toy.pause_client(False)
    toy.resume()
    assert not toy.client_paused


def test_no_frame_follows_a_close_between_frames(toy):
    toy.from_broker(header(STREAM, 4) + b"ab")
    toy.close_between_frames("done")
    assert toy.closing is None
    toy.from_broker(b"cd" + header(STREAM, 100))
    assert (take(toy.to_client), toy.closing) == (frame(STREAM, b"abcd"), "done")


def test_a_side_is_read_again_only_when_its_pause_and_its_job_have_both_ended(toy):
    toy.from_client(frame(ASK) + frame(STREAM))
    toy.pause_client(True)
    toy.pause_client(True)
    settle(toy)
    assert (take(toy.to_client), toy.to_broker, toy.client_paused) == (frame(ASK), [], True)
    toy.after(0, lambda: toy.pause_client(False))
    settle(toy)
    assert (take(toy.to_broker), toy.client_paused) == (frame(STREAM), False)


def test_slow_jobs_take_turns_a_time_slice_each(harness, toy):
    log = []
    for name in "ab":
        assert not toy.start_job(slow_steps(harness, log, name, 3))
    toy.resume()
    assert log == list("aba")
    settle(toy)
    assert (log, toy.has_jobs) == (list("ababab"), False)


def test_a_job_replaces_one_of_the_same_name(toy):
    log, first, second = [], Pending(), Pending()
    toy.start_job(waiting(first, log), [toy.client_buffer], "name")
    toy.start_job(waiting(second, log), [toy.broker_buffer], "name")
    assert (toy.client_paused, toy.broker_paused) == (False, True)
    first.resolve(1)
    second.resolve(2)
    assert (log, toy.broker_paused) == ([2], False)


def test_a_job_gets_the_exception_of_its_task(toy):
    log, error = [], OSError()

    async def fail():
        raise error

    toy.start_job(waiting(toy.wait_for(fail), log))
    settle(toy)
    assert log == [error]


def test_a_closed_filter_takes_no_further_step(toy):
    log, pending = [], Pending()
    toy.start_job(waiting(pending, log))
    toy.after(0, lambda: log.append("timer"))
    toy.end(CloseReason.REVOKED, "revoked")
    pending.resolve("job")
    toy.wake()
    toy.from_client(frame(STREAM))
    assert (log, toy.to_broker, toy.closing) == ([], [], "revoked")


def test_a_recheck_ends_before_any_job_or_frame_goes_on(harness, toy):
    log, pending = [], Pending()
    toy.recheck = lambda: slow_steps(harness, log, "recheck", 3)
    toy.start_job(waiting(pending, log))
    harness.change_rules([], toy)
    pending.resolve("job")
    toy.from_client(frame(STREAM))
    toy.from_broker(frame(STREAM))
    assert (log, toy.to_broker, toy.to_client) == (["recheck"], [], [])
    settle(toy)
    assert log == ["recheck"] * 3 + ["job"]
    assert take(toy.to_broker) == take(toy.to_client) == frame(STREAM)


def test_another_reload_starts_the_recheck_afresh(harness, toy):
    log, names = [], iter("ab")
    toy.recheck = lambda: slow_steps(harness, log, next(names), 3)
    harness.change_rules([], toy)
    harness.change_rules([], toy)
    settle(toy)
    assert (log, toy.client_paused, toy.broker_paused) == (list("abbb"), False, False)


def test_a_new_login_empties_the_caches_and_rechecks_before_its_job_goes_on(harness, toy):
    log, cache = [], toy.session.verdict_cache(10)
    cache.remember("q")
    toy.recheck = lambda: slow_steps(harness, log, "recheck", 1)
    toy.start_job(waiting(toy.wait_for(lambda: toy.session.log_in(b"alice", b"alice-pw")), log))
    settle(toy)
    assert (log, cache) == (["recheck", None], set())


def test_timers_fire_once_when_due_and_replace_their_own(harness, toy):
    log = []
    early, late = (lambda: log.append("early")), (lambda: log.append("late"))
    toy.after(1, late)
    toy.after(3, late)
    toy.after(2, early)
    for harness.time, fired in ((1, []), (2, ["early"]), (3, ["early", "late"])):
        settle(toy)
        assert log == fired
    assert (toy.wake_at, toy.has_timer(late)) == (math.inf, False)


@pytest.mark.parametrize(
    "unfinished", [header(GATHER, 100), frame(ASK) + frame(STREAM), header(STREAM, 100)]
)
def test_a_disposed_filter_is_freed_without_the_garbage_collector(harness, unfinished):
    toy = ToyFilter(harness.session())
    toy.from_client(unfinished)
    toy.from_broker(header(STREAM, 100))
    toy.after(5, toy.drain)
    toy.close_between_frames("later")
    gc.disable()
    try:
        toy.dispose()
        reference = weakref.ref(toy)
        del toy
        assert reference() is None
    finally:
        gc.enable()
