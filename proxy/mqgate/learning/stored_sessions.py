"""What to do about subscriptions that a broker has stored, and that no log shows.

An MQTT client that resumes a session need not subscribe again. Rules for only the topics that
happened to be delivered would have mqgate drop every other message of those subscriptions.
"""

from mqgate.config.spelling import spell
from mqgate.learning.bounds import Bounds
from mqgate.learning.log import LoggedAccess

_MAX_NAMED_USERS = 20  # in a note. The rules file names them all.

_Reader = tuple[str, str, str]  # a user, a listener, and the kind of resource that is read


class StoredSessions:
    def __init__(self, bounds: Bounds | None) -> None:
        self._bounds = bounds
        self._resumed: set[_Reader] = set()
        self._beyond_rules: set[_Reader] = set()  # they read what no known rule allows

    def add(self, access: LoggedAccess) -> None:
        if stored := access.stored:
            reader = access.user, access.listener, stored.kind
            self._resumed.add(reader)
            has_rules = self._bounds and self._bounds.keep_reads(access, stored)
            if not has_rules and (stored.observed or not self._bounds):
                self._beyond_rules.add(reader)
        elif access.observed and access.request.action == "read":
            self._beyond_rules.add((access.user, access.listener, access.request.kind))

    def not_learned(self) -> list[str]:
        """The users who may need a `read` that neither the log nor a rule tells."""
        return sorted({user for user, _, _ in self._resumed & self._beyond_rules})

    def notes(self) -> list[str]:
        if not (users := self.not_learned()):
            return []
        named = ", ".join(map(spell, users[:_MAX_NAMED_USERS]))
        more = f" and {len(users) - _MAX_NAMED_USERS} more" if users[_MAX_NAMED_USERS:] else ""
        return [
            f"NOT LEARNED: the stored MQTT subscriptions of {named}{more}. Under these rules,"
            " their messages on topics that were not seen are dropped. Allow them `read` on their"
            " whole filters in the rules in force, and learn again with --config."
        ]
