"""Every name in the log, and whose it was. It is kept in a temporary file once it grows large."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.learning.log import LoggedAccess
from mqgate.policy import Pattern

_CACHE_KIB = 32 * 1024


class NameUse(NamedTuple):
    """One user's action on the names of one kind, or on their routing keys."""

    broker: str
    vhost: str | None
    user: str
    kind: str
    action: str
    keys: bool = False

    @property
    def namespace(self) -> str:
        return ascii((self.vhost, self.kind, self.keys))


class NameIndex:
    """Raises `sqlite3.Error` if there is no room for the file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._db.execute(
            "CREATE TABLE seen (namespace, name, broker, user, action, used, refused,"
            " PRIMARY KEY (namespace, name, broker, user, action, used, refused)) WITHOUT ROWID"
        )

    def close(self) -> None:
        self._db.close()

    def add(self, access: LoggedAccess, *, used: bool) -> None:
        request = access.request
        name_use = NameUse(access.broker, request.vhost, access.user, request.kind, request.action)
        for name, keys in ((request.name, False), (request.routing_key, True)):
            if isinstance(name, str):
                row = (
                    name_use._replace(keys=keys).namespace,
                    _stored(name),
                    _stored(name_use.broker),
                )
                self._db.execute(
                    "INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (*row, name_use.user, name_use.action, used, access.refused),
                )

    def used(self, name_use: NameUse, pattern: Pattern) -> Iterator[str]:
        """The names that `pattern` matches and on which the user did this action."""
        return (name for name, own, _, _ in self._matching(name_use, pattern) if own)

    def foreign(self, name_use: NameUse, pattern: Pattern) -> Iterator[str]:
        """The names that `pattern` matches, which the user never used or was refused."""
        for name, own, used_at_all, refused in self._matching(name_use, pattern):
            if not own and (refused or not used_at_all):
                yield name

    def _matching(self, name_use: NameUse, pattern: Pattern) -> Iterator[tuple[str, int, int, int]]:
        # A refusal from a listener that only enforced names no broker, so it counts for each.
        rows = self._db.execute(
            "SELECT name, max(user = :user AND used AND action = :action),"
            " max(user = :user AND used), max(user = :user AND refused AND action = :action)"
            " FROM seen WHERE namespace = :namespace AND name BETWEEN :start AND :end"
            " AND broker IN (:broker, x'') GROUP BY name ORDER BY name",
            {
                "user": name_use.user,
                "action": name_use.action,
                "namespace": name_use.namespace,
                "broker": _stored(name_use.broker),
                "start": (start := _stored(pattern.anchor.start)),
                "end": start + b"\xff",
            },
        )
        for stored, own, used_at_all, refused in rows:
            name = stored.decode(errors="surrogatepass")
            if pattern.covers(name, ""):
                yield name, own, used_at_all, refused


def _stored(name: str) -> bytes:
    return name.encode(errors="surrogatepass")
