"""Tells the operator which allows DescribeAcls does not list in full."""

import weakref
from collections.abc import Iterable

from mqgate.config import Snapshot
from mqgate.runtime.session import Session

_MAX_LOGGED_RULES = 20


class LeftOutLog:
    """Logs each rule once for each load of the files, since MirrorMaker asks again and again."""

    def __init__(self) -> None:
        self._snapshot: weakref.ref[Snapshot] | None = None
        self._logged: set[str] = set()

    def note(self, session: Session, snapshot: Snapshot, labels: Iterable[str]) -> None:
        if self._snapshot is None or self._snapshot() is not snapshot:
            self._snapshot, self._logged = weakref.ref(snapshot), set()
        if new := [label for label in labels if label not in self._logged]:
            self._logged.update(new)
            session.log("acls_left_out", count=len(new), rules=new[:_MAX_LOGGED_RULES])
