"""Loads one set of files again and again, and tells when a load can be trusted."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import trio

from mqgate.config import Files, Snapshot, SourceCache
from mqgate.config.history import LoadHistory
from mqgate.config.loader import load_candidate
from mqgate.config.writers import OpenWriterDetector
from mqgate.diagnostics import ConfigError, Diagnostic
from mqgate.runtime import rule_tests
from mqgate.runtime.frontend import frontend_class

# A file cut short can be valid YAML that lacks its deny rules, so a change must lie still first.
STILL_SECONDS = 0.4
MAX_WRITER_SECONDS = 10  # how long a start waits for a file that is open for writing


class Reading(NamedTuple):
    """One load. With faults, its snapshot is only a candidate; see `loader.Loaded`."""

    snapshot: Snapshot
    faults: list[Diagnostic]
    warnings: list[Diagnostic]  # slips and failed tests that do not stop the load
    bugs: list[Exception]
    files: Files
    history: LoadHistory

    def seconds_until_still(self) -> float:
        """Going by the files' own times."""
        newest = max((each.changed_ns for each in self.files.fingerprints.values()), default=0)
        return max(0, min(STILL_SECONDS, STILL_SECONDS - (time.time_ns() - newest) / 1e9))

    def again(self, copies: SourceCache, unsettled: Collection[Path] = ()) -> "Reading":
        """This one stays as it is, in case the next is thrown away for a file that changed."""
        files = self.files.for_next_load(unsettled)
        return _read(self.snapshot.path, files, copies, self.history)


def _read(path: Path, files: Files, copies: SourceCache, history: LoadHistory) -> Reading:
    loaded = load_candidate(path, files, copies, history)
    snapshot, faults = loaded.snapshot, loaded.faults
    warnings = list(snapshot.warnings)
    if not faults:
        for listener in snapshot.settings.listeners:
            # A first import is slow, so it is done here, off the loop.
            frontend_class(listener.protocol_spec)
        for failure in rule_tests.failures(snapshot):
            (faults if failure.fatal else warnings).append(failure.fault)
    return Reading(snapshot, faults, warnings, loaded.bugs, files, loaded.history)


async def first_reading(path: Path, copies: SourceCache) -> Reading:
    """Raises `ConfigError`."""
    writers, deadline = OpenWriterDetector(), trio.current_time() + MAX_WRITER_SECONDS
    while True:
        files = Files(writers=writers)
        try:
            reading = _read(path, files, copies, LoadHistory())
            if reading.bugs:
                raise reading.bugs[0]
            if reading.faults:
                raise ConfigError(*reading.faults)
        except ConfigError:
            being_written = any(each.open_for_writing for each in files.fingerprints.values())
            if not being_written or trio.current_time() > deadline:
                raise
            await trio.sleep(STILL_SECONDS)
            continue
        await trio.sleep(reading.seconds_until_still())
        if not files.changed():
            return reading
