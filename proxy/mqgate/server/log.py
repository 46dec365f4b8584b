"""The log: one line for each event, with repeats counted. Traffic never waits for its reader."""

import contextlib
import json
import os
import select
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial

import trio

from mqgate.caches import BoundedSet

Fields = dict[str, object]

REPEAT_SECONDS = 2
MAX_TEXT = 2048
_LOSS_REPORT_SECONDS = 60  # between two reports of lost lines on standard error
# Each write takes the GIL from the relay, so lines are gathered first.
_GATHER_SECONDS = 0.01
_BATCH_BYTES = 65536
_MAX_UNWRITTEN = 8 * 2**20
_MAX_REMEMBERED = 100_000
_MAX_REPEATING = 1000  # distinct events whose fields are kept; they are all printed at once
# These are printed every time, never counted as repeats. So is the `closed` of a logged-in user.
_NEVER_COUNTED = frozenset(
    {"login", "revoked", "admin_action", "ready", "reloaded", "reload_failed"}
)
# The core's events of normal operation. A protocol adds events only for trouble, so any other
# event is a warning, or an error if its name starts with `broker_`.
_ROUTINE = frozenset(
    {"login", "allowed", "closed", "admin_action", "ready", "reloaded", "draining", "stopped"}
    | {"worker_started", "source_recovered", "broker_up", "changed", "account_changed"}
)
_NOT_COMPARED = ("connection", "client_id")  # lines that differ only in these are repeats
_ERRORS = frozenset({"internal_error", "reload_failed", "worker_died"})
_as_json = json.JSONEncoder(default=repr).encode


def level_of(event: str) -> str:
    if event in _ROUTINE:
        return "info"
    return "error" if event in _ERRORS or event.startswith("broker_") else "warning"


def describe_bug(error: BaseException) -> Fields:
    """Where an exception arose, without its message, which could quote a client's secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)[-12:]
    return {
        "error": type(error).__name__,
        "stack": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    }


class Output:
    """Writes from a thread, so that traffic never waits for it. Every lost line is counted.

    Lines are lost when a write fails, and past a bound when the reader stalls.
    """

    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self.cause = ""  # of the latest loss
        self.failing = False  # nothing has been written since then
        self._mid_line = False  # what was written last does not end with a line break
        self._cut_short = False  # and the rest of that line was lost
        self._descriptor = descriptor
        self._unwritten = bytearray()
        self._changed = threading.Condition()
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def msg(self, line: str) -> None:
        with self._changed:
            if len(self._unwritten) > _MAX_UNWRITTEN:
                self._lose(1, "its reader is not keeping up")
                return
            if not self._unwritten:
                self._changed.notify_all()
            self._unwritten += f"{line}\n".encode(errors="backslashreplace")

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten, seconds)

    def abandon(self) -> None:
        """At the exit: what is still unwritten is lost."""
        with self._changed:
            if lines := self._unwritten.count(b"\n"):
                self._lose(lines, "its reader is not keeping up")

    def _lose(self, lines: int, cause: str) -> None:
        self.dropped += lines
        self.cause, self.failing = cause, True

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten)
            if len(self._unwritten) < _BATCH_BYTES:
                time.sleep(_GATHER_SECONDS)
            with self._changed:
                batch = bytes(self._unwritten[:_BATCH_BYTES])
            try:
                select.select([], [self._descriptor], [])
                if self._cut_short:
                    os.write(self._descriptor, b"\n")  # so that the next line can be read
                    self._cut_short = self._mid_line = False
                written = os.write(self._descriptor, batch)
            except BlockingIOError:
                continue
            except OSError as error:
                self._cut_short = self._mid_line
                with self._changed:
                    self._lose(
                        self._unwritten.count(b"\n"), error.strerror or "it cannot be written"
                    )
                    self._unwritten.clear()
                    self._changed.notify_all()
                continue
            self._mid_line = batch[written - 1 : written] != b"\n"
            with self._changed:
                self.failing = False
                del self._unwritten[:written]
                self._changed.notify_all()


def _open_if_closed(descriptor: int) -> None:
    """If it is closed, the next socket would take its number, and a client would get the log."""
    try:
        os.fstat(descriptor)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)  # every write to this fails


@contextlib.contextmanager
def _hidden_module(name: str) -> Iterator[None]:
    """Inside the block, importing this module fails, unless it is loaded already."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]


def _for_terminal() -> Callable[[Fields], str]:
    # Where rich happens to be installed, structlog would load it for tracebacks that are never
    # printed, at a tenth of our memory.
    with _hidden_module("rich"):
        from structlog.dev import ConsoleRenderer

    return partial(ConsoleRenderer(repr_native_str=True, sort_keys=False), None, "")


class Log:
    def __init__(self, descriptor: int = 1, error_descriptor: int = 2) -> None:
        _open_if_closed(descriptor)
        _open_if_closed(error_descriptor)
        self.output = Output(descriptor)
        # Called with each line's fields, as printed.
        self.sinks: list[Callable[[Fields], None]] = []
        self._repeats: dict[str, tuple[str, Fields, int]] = {}
        self._allowed = BoundedSet[int](_MAX_REMEMBERED)
        self._error_descriptor = error_descriptor
        # How many lost lines have been reported: in the log itself, and on standard error.
        self._dropped_in_log = self._dropped_on_stderr = 0
        self._next_loss_report = 0.0
        self._render = _for_terminal() if os.isatty(descriptor) else _as_json

    def write(self, event: str, fields: Fields) -> None:
        fields = {
            key: f"{value[:MAX_TEXT]}…" if isinstance(value, str) and value[MAX_TEXT:] else value
            for key, value in fields.items()
            if value is not None
        }
        if event in _NEVER_COUNTED or (event == "closed" and "user" in fields):
            return self._print(event, fields)
        key = repr((event, [item for item in fields.items() if item[0] not in _NOT_COMPARED]))
        if event == "allowed":
            return self._print_once(hash(key), fields)
        if repeated := self._repeats.get(key):
            self._repeats[key] = (event, fields, repeated[2] + 1)
            return None
        if len(self._repeats) >= _MAX_REPEATING:
            self.print_repeats()
        self._repeats[key] = (event, fields, 0)
        return self._print(event, fields)

    def _print_once(self, key: int, fields: Fields) -> None:
        if key not in self._allowed:
            self._allowed.remember(key)
            self._print("allowed", fields)

    def print_repeats(self) -> None:
        repeats, self._repeats = self._repeats, {}
        for event, fields, count in repeats.values():
            if count:
                self._print(event, {**fields, "repeats": count})
        if time.monotonic() >= self._next_loss_report:
            self._report_losses()
        dropped = self.output.dropped
        if dropped > self._dropped_in_log and not self.output.failing:
            self._allowed.clear()  # some of them were lost, and `learn` needs each
            self._print("log_dropped", {"lines": dropped - self._dropped_in_log})
            self._dropped_in_log = dropped

    def _report_losses(self) -> None:
        output, descriptor = self.output, self._error_descriptor
        if (dropped := output.dropped) == self._dropped_on_stderr:
            return
        text = f"mqgate: {dropped} log lines lost so far: standard output: {output.cause}\n"
        with contextlib.suppress(OSError):
            # Standard error may lead to the same stalled reader.
            if select.select([], [descriptor], [], 0)[1]:
                os.write(descriptor, text.encode())
                self._dropped_on_stderr = dropped
                self._next_loss_report = time.monotonic() + _LOSS_REPORT_SECONDS

    async def run(self) -> None:
        while True:
            await trio.sleep(REPEAT_SECONDS)
            self.print_repeats()

    def close(self) -> None:
        self.print_repeats()
        self.output.flush(1)
        self.output.abandon()
        self._report_losses()

    def _print(self, event: str, fields: Fields) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        line = {"timestamp": now, "event": event, **fields, "level": level_of(event)}
        for sink in self.sinks:
            sink(dict(line))
        self.output.msg(self._render(line))
