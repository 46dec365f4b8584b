"""Whether some program still has a file open for writing. Until it closes it, more may come."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path
from typing import Any

# These can refuse a lease for other reasons, with the same errno as for "open for writing".
_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3")


class OpenWriterDetector:
    """Linux grants a read lease only on a file that nobody has open for writing.

    But only a file's owner may ask for one. For other files, inotify tells whether one has been
    written to and not closed since mqgate first saw it. Neither sees a writer on another host.
    """

    def __init__(self) -> None:
        self._inotify: Any = None
        self._watched: dict[int, Path] = {}
        self._numbers: dict[Path, int] = {}
        self._unclosed: set[Path] = set()

    def has_open(self, path: Path) -> bool:
        if (known := _ask_for_lease(path)) is not None:
            return known
        self.watch(path.parent)
        self.watch(path)
        self._take_events()
        return path in self._unclosed

    def watch(self, path: Path) -> None:
        """A file, or a folder for the files that are yet to appear in it."""
        import inotify_simple

        events = inotify_simple.flags.MODIFY | inotify_simple.flags.CLOSE_WRITE
        with contextlib.suppress(OSError):  # the system's limit on watches is reached
            self._inotify = self._inotify or inotify_simple.INotify()
            number = self._inotify.add_watch(path, events)
            if (old := self._numbers.get(path, number)) != number:
                # Another file was renamed over the old one, whose writer no longer matters.
                self._take_events()
                self._watched.pop(old, None)
                self._unclosed.discard(path)
            self._numbers[path] = number
            self._watched.setdefault(number, path)

    def _take_events(self) -> None:
        from inotify_simple import flags

        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.mask & flags.Q_OVERFLOW:
                self._unclosed.clear()
            elif (path := self._watched.get(event.wd)) and event.mask & flags.MODIFY:
                self._unclosed.add(path / event.name)
            elif path:
                self._unclosed.discard(path / event.name)


def _ask_for_lease(path: Path) -> bool | None:
    """Whether the file is open for writing, or None if a lease cannot tell."""
    try:
        with path.open("rb") as file:
            # A writer that arrives during the lease sends a signal. This one is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return None if _is_on_network(path) else True
    except OSError:
        return None
    return False


def _is_on_network(path: Path) -> bool:
    device = path.stat().st_dev
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        mount, _, file_system = line.partition(" - ")
        if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return file_system.split()[0] in _NETWORK_FILE_SYSTEMS
    return False
