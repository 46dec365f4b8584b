"""The `changed` events of one connection."""

from collections.abc import Sequence
from typing import NamedTuple

from mqgate.brokers.activemq.destinations import Destination
from mqgate.policy import Request
from mqgate.runtime.session import Session

SCHEDULER_ACTION = b"AMQ_SCHEDULER_ACTION"  # a property of a message
_MAX_REMEMBERED = 256


class _Change(NamedTuple):
    request: Request
    change: str | None = None
    subscription: str | None = None


class Changes:
    """What the command that is being checked would change. A later check may still deny it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pending: list[_Change] = []
        self._created_by_use = session.verdict_cache(_MAX_REMEMBERED)

    def note(
        self, request: Request, change: str | None = None, subscription: str | None = None
    ) -> None:
        self._pending.append(_Change(request, change, subscription))
        if request.action == "delete":
            self._created_by_use.clear()

    def note_first_use(self, creation: Request) -> None:
        """Only once, though every use needs `create` until the broker has announced the name."""
        if creation not in self._created_by_use:
            self._created_by_use.remember(creation)
            self.note(creation)

    def note_scheduler_action(self, parts: Sequence[Destination], action: bytes) -> None:
        """An unknown action counts as REMOVEALL, which has other encodings over OpenWire."""
        change = "delete" if action == b"REMOVE" else "purge"
        for part in parts:
            if part.manages_scheduler and action != b"BROWSE":
                self.note(part.request("write"), change)

    def log(self) -> None:
        """The command is being forwarded."""
        for request, change, subscription in self._pending:
            self._session.changed(request, change, subscription=subscription)
        self._pending.clear()

    def discard(self) -> None:
        """The command was denied. No cached verdict may let a later one make its changes unseen."""
        if self._pending:
            self._pending.clear()
            self._session.forget_verdicts()
