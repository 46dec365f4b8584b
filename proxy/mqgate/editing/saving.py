"""Replacing files atomically, and locking out other edits meanwhile."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from mqgate.diagnostics import ConfigError, Diagnostic, Origin

PRIVATE = 0o600
PUBLIC = 0o644


@contextlib.contextmanager
def reporting_os_errors(path: Path, doing: str) -> Iterator[None]:
    """Turns an `OSError` into a `ConfigError`."""
    try:
        yield
    except OSError as error:
        raise ConfigError(
            Diagnostic(Origin(str(path)), f"cannot {doing}: {error.strerror}")
        ) from None


@contextlib.contextmanager
def locked(folders: Iterable[Path]) -> Iterator[None]:
    """Folders are locked, not files, since a file is replaced. Sorting them avoids deadlock."""
    with contextlib.ExitStack() as held:
        for folder in sorted({folder.resolve() for folder in folders if folder.is_dir()}):
            with reporting_os_errors(folder, "lock it"):
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def save(contents: dict[Path, bytes], new_mode: int) -> None:
    """All are written before any is renamed. A file keeps its owner and mode, a link its target."""
    with contextlib.ExitStack() as cleanup:
        written = {}
        for path, content in contents.items():
            with reporting_os_errors(path, "write it"):
                target = path.resolve()
                # Hidden, so that a running mqgate does not read it as part of a folder.
                descriptor, name = tempfile.mkstemp(prefix=".mqgate-", dir=target.parent)
                cleanup.callback(Path(name).unlink, missing_ok=True)
                with open(descriptor, "wb") as file:
                    _inherit(name, target, new_mode)
                    file.write(content)
                    file.flush()
                    os.fsync(descriptor)
                written[target] = name
        for target, name in written.items():
            with reporting_os_errors(target, "replace it"):
                os.replace(name, target)


def _inherit(name: str, target: Path, new_mode: int) -> None:
    if not target.exists():
        os.chmod(name, new_mode)
        return
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    status = target.stat()
    try:
        os.chown(name, status.st_uid, status.st_gid)
    except PermissionError:
        raise OSError(errno.EPERM, "only its owner can replace it and keep its owner") from None
    shutil.copystat(target, name)  # access control lists too
