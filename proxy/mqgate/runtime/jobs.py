"""Work of a filter that may outlast a time slice, or must wait for an answer. It does no I/O.

A job is a generator or a coroutine that the filter steps itself:

    def check_all(self, names):                 async def check_all(self, names):
        for name in names:                          for name in names:
            ...                                         ...
            yield None                                  await checkpoint()
        found = yield from self.wait_for(ask)       found = await self.wait_for(ask)

A `yield None` or a `checkpoint` is a place where the job may be put off to the next time slice.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.time_slice import TimeSlice

T = TypeVar("T")


class Pending(Generic[T]):
    """A result that one job waits for, and that some later event supplies."""

    __slots__ = ("_error", "_value", "done", "on_done")
    _value: T

    def __init__(self) -> None:
        self.done = False
        self.on_done: Callable[[], object] | None = None
        self._error: Exception | None = None

    def resolve(self, value: T) -> None:
        """The job goes on before this returns, unless a recheck must be finished first."""
        self._value = value
        self._finish()

    def fail(self, error: Exception) -> None:
        self._error = error
        self._finish()

    def _finish(self) -> None:
        self.done = True
        on_done, self.on_done = self.on_done, None
        if on_done:
            on_done()

    def __await__(self) -> Generator["Pending[Any]", None, T]:
        if not self.done:
            yield self
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None  # its traceback holds this frame, which would make a cycle

    __iter__ = __await__


Steps = Generator[Pending[Any] | None, None, T]  # the type of a job that returns T
AnySteps = Steps[Any] | Coroutine[Any, Any, Any]


@types.coroutine
def checkpoint() -> Generator[None, None, None]:
    yield


class _Job:
    __slots__ = ("blocks", "name", "steps", "waits_for")

    def __init__(self, steps: AnySteps, blocks: Sequence[FrameBuffer], name: Hashable) -> None:
        self.steps: AnySteps | None = steps  # None once it has ended or was cancelled
        self.blocks = blocks
        self.name = self if name is None else name
        self.waits_for: Pending[Any] | None = None

    @property
    def can_run(self) -> bool:
        return self.waits_for is None or self.waits_for.done


_URGENT = object()  # the name of the job that goes before all others


class JobRunner:
    """One connection's jobs."""

    __slots__ = ("_jobs", "_stopped", "_time_slice", "changed")

    def __init__(self, time_slice: TimeSlice) -> None:
        self.changed = False  # a job was put off or has ended, so a side may be blocked or free
        self._time_slice = time_slice
        self._jobs: dict[Hashable, _Job] = {}
        self._stopped = False

    def __bool__(self) -> bool:
        return bool(self._jobs)

    @property
    def can_run(self) -> bool:
        return any(job.can_run for job in self._jobs.values())

    def start(self, steps: AnySteps, blocks: Sequence[FrameBuffer], name: Hashable) -> bool:
        """Run a job as far as it gets now. Returns whether it has ended."""
        if name is not None:
            self.cancel(name)
        job = _Job(steps, blocks, name)
        try:
            ended = self._step(job)
        finally:
            if job.steps is None:
                job.name = None
        if not ended:
            self._add(job)
        return ended

    def start_urgent(self, steps: AnySteps, blocks: Sequence[FrameBuffer]) -> None:
        """Queue a job that no other overtakes, in the place of an earlier such job."""
        self._add(_Job(steps, blocks, _URGENT))

    def cancel(self, name: Hashable) -> None:
        if job := self._jobs.pop(name, None):
            if job.waits_for:
                job.waits_for.on_done = None
            job.steps = job.waits_for = job.name = None
            for buffer in job.blocks:
                buffer.blocked -= 1
            self.changed = True

    def stop(self) -> None:
        """Cancel every job, and take no step of a later one."""
        self._stopped = True
        for name in list(self._jobs):
            self.cancel(name)

    def run(self) -> None:
        """Step the jobs that can go on, until they cannot or the time slice is over."""
        jobs = self._jobs
        for job in sorted(jobs.values(), key=lambda job: job.name is not _URGENT):
            if not (job.steps and job.can_run):
                continue
            if not self._resume(job) and job.can_run:
                if job.name in jobs:
                    jobs[job.name] = jobs.pop(job.name)  # next time, the others go first
                return
            if self._time_slice.is_over():
                return

    def _add(self, job: _Job) -> None:
        self.cancel(job.name)
        self._jobs[job.name] = job
        for buffer in job.blocks:
            buffer.blocked += 1
        self.changed = True

    def _resume(self, job: _Job) -> bool:
        """Returns whether the job has ended."""
        self.changed = True
        urgent = self._jobs.get(_URGENT)
        if urgent and urgent is not job and urgent.can_run:
            return False
        try:
            return self._step(job)
        finally:
            if job.steps is None and self._jobs.get(job.name) is job:
                self.cancel(job.name)

    def _step(self, job: _Job) -> bool:
        job.waits_for = None
        try:
            while job.steps and not self._stopped:
                pending = job.steps.send(None)
                if self._stopped or job.steps is None:
                    break
                if pending:
                    job.waits_for, pending.on_done = pending, partial(self._resume, job)
                    return False
                if self._time_slice.is_over():
                    return False
        except StopIteration:
            pass
        except BaseException:
            job.steps = None
            raise
        if self._stopped and job.steps:
            job.steps.close()
        job.steps = None
        return True
