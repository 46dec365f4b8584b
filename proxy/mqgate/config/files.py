"""Every file and folder that a load reads goes through here, so that a reload can watch it."""

import errno
import hashlib
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 64 * 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
# The coarsest clock of a common file system. A file younger than this can change unseen by `stat`.
_CLOCK_STEP_NS = 2 * 10**9


class Stamp(NamedTuple):
    """Equal for as long as a file, or a folder's listing, has not changed."""

    status: tuple[int, ...] = ()
    digest: bytes = b""
    changed_ns: int = 0


class Files:
    """Reads each path once. `stamps` tells the state in which it was found."""

    def __init__(self, drafts: dict[Path, bytes] | None = None) -> None:
        """`drafts` stand in for files, to validate an edit before it is saved."""
        self.stamps: dict[Path, Stamp] = {}
        self._contents = dict(drafts or {})

    def read(self, path: Path) -> bytes:
        """Raises `OSError`."""
        if path not in self._contents:
            self.stamps[path] = stamp(path)
            self._contents[path] = _content(path)
        return self._contents[path]

    def expand(self, path: Path) -> list[Path]:
        """`path` itself, or the documents in and below it if it is a folder. Raises `OSError`."""
        found, waiting, entered = [], [path], set()
        while waiting:
            if not (each := waiting.pop()).is_dir():
                found.append(each)
                continue
            self.stamps[each] = stamp(each)
            if (real := each.resolve()) not in entered:  # a link may lead back up
                entered.add(real)
                waiting += reversed(_listing(each))
        return found


def stamp(path: Path, previous: Stamp | None = None) -> Stamp:
    """Symbolic links are followed, so the swap of a Kubernetes `..data` link is a change."""
    try:
        found = path.stat()
        if stat.S_ISDIR(found.st_mode):
            return Stamp(digest=b"\0".join(map(bytes, _listing(path))) + b"/")
        status = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        aged = time.time_ns() - found.st_ctime_ns > _CLOCK_STEP_NS
        if previous and previous.status == status and aged:
            return previous
        return Stamp(status, hashlib.sha256(_content(path)).digest(), found.st_ctime_ns)
    except (OSError, ValueError):
        return Stamp()


def _content(path: Path) -> bytes:
    if "\0" in str(path):
        raise OSError(errno.EINVAL, "a path cannot hold a NUL", repr(str(path)))
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    if found.st_size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, f"it is larger than {MAX_FILE_BYTES >> 20} MiB", str(path))
    return path.read_bytes()


def _listing(folder: Path) -> list[Path]:
    """Hidden entries are editors' drafts and Kubernetes' own copies.

    A broken link may have led to a folder of denies, so it is listed, and fails to be read.
    """
    with os.scandir(folder) as entries:
        return sorted(
            folder / entry.name
            for entry in entries
            if not entry.name.startswith(".")
            and (
                entry.name.lower().endswith(_SUFFIXES) or entry.is_dir() or not Path(entry).exists()
            )
        )
