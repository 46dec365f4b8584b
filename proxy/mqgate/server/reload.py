"""Notices changed files, and puts them in force whole or not at all."""

import threading
import time
from pathlib import Path

import trio

from mqgate.config import Copies, Files, Snapshot, load, withdraw_logins
from mqgate.config.files import Stamp, stamp
from mqgate.faults import Fault, FileError, Origin
from mqgate.protocols import frontend_for
from mqgate.server.hub import Hub
from mqgate.server.log import describe_bug
from mqgate.server.polling import Poller, SourceState
from mqgate.server.runtime import building_snapshot

# A file cut short can be valid YAML that lacks its deny rules, so a change must lie still first.
STILL_SECONDS = 0.4
_POLL_SECONDS = 0.1
_FAULTS_LOGGED = 20

Stamps = dict[Path, Stamp]


def _look(known: Stamps) -> Stamps:
    return {path: stamp(path, previous) for path, previous in known.items()}


def _youth(stamps: Stamps) -> float:
    """How much longer the newest of these files must lie still, going by its own time."""
    newest = max((each.changed_ns for each in stamps.values()), default=0)
    return min(STILL_SECONDS, STILL_SECONDS - (time.time_ns() - newest) / 1e9)


async def first_load(path: Path, copies: Copies | None = None) -> tuple[Snapshot, Stamps]:
    """Raises `FileError`."""
    while True:
        files = Files()
        snapshot = load(path, files, copies)
        await trio.sleep(max(0, _youth(files.stamps)))
        if _look(files.stamps) == files.stamps:
            return snapshot, files.stamps


class Reloader:
    def __init__(self, hub: Hub, stamps: Stamps, copies: Copies | None = None) -> None:
        self.loaded_at = time.time()  # of the last good load
        self.faults: list[Fault] = []  # of the last load
        self._hub = hub
        self._started_with = hub.snapshot.settings
        self._stamps = stamps
        self._wanted = threading.Event()
        self._done = trio.Event()
        self._copies = copies or Copies()
        self._poller = Poller(hub, self._copies, self._wanted.set)

    def ask(self) -> None:
        """Reload even if nothing seems to have changed, and poll every source now."""
        self._wanted.set()
        self._poller.hurry()

    def sources(self) -> list[SourceState]:
        return self._poller.states()

    async def reload(self) -> list[Fault]:
        """`ask`, and wait for the outcome: no faults means that the files are in force."""
        done = self._done
        self.ask()
        await done.wait()
        return self.faults

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poller.run)
            await self._watch()

    async def _watch(self) -> None:
        while True:
            seen = await self._next_change()
            self._wanted.clear()
            done, self._done = self._done, trio.Event()
            try:
                while not await self._load_when_still(seen):
                    seen = await trio.to_thread.run_sync(_look, self._stamps)
            except Exception as error:
                self._hub.record("internal_error", describe_bug(error))
                self._stamps = seen
                self._report([self._bug()])
            self._poller.forget_unused()
            done.set()

    async def _next_change(self) -> Stamps:
        """One thread does all the waiting: waking trio for each look would delay messages."""

        def wait() -> Stamps:
            while True:
                wanted = self._wanted.wait(_POLL_SECONDS)
                if (seen := _look(self._stamps)) != self._stamps or wanted:
                    return seen

        try:
            return await trio.to_thread.run_sync(wait, abandon_on_cancel=True)
        finally:
            self._wanted.set()  # ends the thread, if this was cancelled

    async def _load_when_still(self, seen: Stamps) -> bool:
        """False if a file changed meanwhile. The files are parsed during the wait."""
        still_at = trio.current_time() + (STILL_SECONDS if seen != self._stamps else 0)
        files = Files()
        with building_snapshot():
            snapshot, faults = await trio.to_thread.run_sync(self._read, files)
        if any(seen.get(path) != found for path, found in files.stamps.items()):
            still_at = max(still_at, trio.current_time() + _youth(files.stamps))
        await trio.sleep_until(still_at)
        if await trio.to_thread.run_sync(_look, files.stamps) != files.stamps:
            return False
        self._stamps = files.stamps
        if not faults:
            try:
                await self._hub.use(snapshot)
            except FileError as error:
                faults = error.faults
                snapshot = await trio.to_thread.run_sync(
                    withdraw_logins, self._hub.snapshot, files, self._copies
                )
        if faults and snapshot is not self._hub.snapshot:
            await self._hub.use(snapshot)
            self._hub.record("logins_withdrawn", {})
        self._report(faults)
        return True

    def _read(self, files: Files) -> tuple[Snapshot, list[Fault]]:
        """The snapshot to use, whether the files are good or not."""
        current = self._hub.snapshot
        try:
            snapshot = load(current.path, files, self._copies)
        except FileError as error:
            return withdraw_logins(current, files, self._copies), error.faults
        except Exception as error:
            trio.from_thread.run_sync(self._hub.record, "internal_error", describe_bug(error))
            return withdraw_logins(current, files, self._copies), [self._bug()]
        for listener in snapshot.settings.listeners:
            frontend_for(listener.protocol)  # a first import is slow, so it is done off the loop
        return snapshot, []

    def _bug(self) -> Fault:
        return Fault(Origin(str(self._hub.snapshot.path)), "internal error")

    def _report(self, faults: list[Fault]) -> None:
        self.faults = faults
        hub = self._hub
        if faults:
            first = faults[0]
            where = {"file": first.origin.file, "line": first.origin.line, "cause": first.cause}
            errors = [str(fault) for fault in faults[:_FAULTS_LOGGED]]
            hub.record("reload_failed", {**where, "errors": errors})
            return
        self.loaded_at = time.time()
        before, now = self._started_with, hub.snapshot.settings
        if before.workers != now.workers:
            hub.record("restart_needed", {"setting": "workers"})
        if (before.admin and before.admin.listen) != (now.admin and now.admin.listen):
            hub.record("restart_needed", {"setting": "admin.listen"})
        sizes = {"users": len(hub.snapshot.users.users), "rules": len(hub.snapshot.policy.rules)}
        hub.record("reloaded", dict(sizes))
