"""What the admin server needs of the running proxy."""

from collections import Counter
from collections.abc import Callable, Sequence, Sized
from typing import Protocol

from mqgate.config import Snapshot
from mqgate.diagnostics import Diagnostic
from mqgate.identity.throttle import Throttle

Fields = dict[str, object]


class Supervisor(Throttle, Protocol):
    snapshot: Snapshot
    draining: bool
    observers: list[Callable[[str, Fields], None]]

    @property
    def workers(self) -> Sized:
        """Those that are up."""

    def record(self, event: str, fields: Fields) -> None: ...

    def open_connections(self) -> Counter[str]:
        """By listener."""

    async def connections(self) -> list[Fields]: ...

    async def close(self, connection: str) -> bool:
        """False if there is no such connection."""

    async def counts(self) -> Counter[tuple[str, str]]:
        """By listener and "bytes_in", "bytes_out", "allowed" or "denied"."""


class Reloader(Protocol):
    loaded_at: float
    faults: list[Diagnostic]

    def sources(self) -> Sequence[tuple[str, float | None, bool, bool]]:
        """Of each document fetched over HTTP: its name, last good fetch, failing, and expired."""

    async def reload(self) -> list[Diagnostic]: ...
