"""The rights that each operation needs, whichever protocol carried it."""

import hashlib
from collections.abc import Sequence
from typing import NoReturn

from mqgate.policy import Request
from mqgate.protocols.activemq.catalog import GENERAL_ADVISORIES, Catalog
from mqgate.protocols.activemq.destinations import Kind, Part
from mqgate.protocols.activemq.owners import owners_at
from mqgate.protocols.errors import ProtocolError
from mqgate.protocols.session import Session

LONGEST_ID = 1024
ROLLED_BACK = "The transaction was rolled back, because a part of it was not authorized"
_MOST_DURABLES = 1000  # remembered for one client id
_MOST_REMEMBERED = 10_000  # temporary or removed destinations, for one connection
_MOST_READ = 10_000  # parts, over all of a connection's consumers: a reload checks each
_REMOVAL_SECONDS = 10.0  # by when the advisory of a removal has come, if the broker agreed
# The broker makes a queue of this name, copies every virtual topic to it, and hands what it holds
# to any consumer of any consumer queue.
_EVERY_CONSUMER_QUEUE = Part(Kind.QUEUE, "Consumer.>")
_VERBS = {"read": "read from", "write": "write to", "create": "create", "delete": "remove"}


class Denied(Exception):
    """One operation is refused and logged. The message is for the client, in the broker's words."""


def _store_key(client_id: bytes, name: bytes | None) -> bytes:
    """KahaDB joins the two with a colon, so `a` and `b:c` is one with `a:b` and `c`."""
    return hashlib.blake2s(b"%s:%s" % (client_id, b"NOT_SET" if name is None else name)).digest()


class Access:
    """One connection's checks. Each raises `Denied`, or `BadName`, which is yet to be logged."""

    def __init__(
        self,
        session: Session,
        catalog: Catalog,
        client_id: bytes | None,
        connection_id: str | None = None,
    ) -> None:
        self.session = session
        self.catalog = catalog
        self.owners = owners_at(session.site)
        self.client_id = client_id
        self._connection_id = connection_id
        self._temporaries: set[Part] = set()
        self._removed: dict[Part, tuple[int | None, float]] = {}  # its serial, and until when
        self._parts_read = 0

    def forbid(self, reason: str, request: Request | None = None) -> NoReturn:
        self.session.forbid(reason, request)
        raise Denied(f"User {self.session.user} is not authorized: {reason}")

    def use_client_id(self) -> None:
        """Whoever holds a client id can drain or delete its durable subscriptions."""
        client_id, subject = self.client_id, self.session.subject
        if client_id is None:
            return
        if len(client_id) > LONGEST_ID:
            self.forbid(f"the client id is longer than {LONGEST_ID} bytes")
        if self.owners.client_ids.foreign(client_id, subject.user) and not subject.super:
            self.forbid("the client id has another user's durable subscriptions")

    def send(self, parts: Sequence[Part]) -> None:
        for part in parts:
            # mqgate learns what exists from these, and over STOMP cannot tell a forgery.
            if part in GENERAL_ADVISORIES:
                self.forbid("only the broker may send this advisory", part.request("write"))
            self._use("write", part)
        for part in parts:
            # A send never makes a temporary destination, except through an alias.
            if part.alias or not (part.temporary or self._exists(part)):
                self._need("create", part)

    def _exists(self, part: Part) -> bool:
        serial, until = self._removed.get(part, (None, None))
        if until and self.session.now() < until and serial == self.catalog.serial(part):
            return False
        return self.catalog.exists(part)

    def count_reading(self, change: int) -> None:
        self._parts_read += change
        if self._parts_read > _MOST_READ:
            raise ProtocolError(f"consumers name more than {_MOST_READ} destinations")

    def browse(self, kind: Kind) -> None:
        # The broker fails this halfway, and keeps a subscription that nothing can remove.
        if kind in (Kind.TOPIC, Kind.TEMP_TOPIC):
            self.forbid("a topic cannot be browsed")

    def may_look_up(self, parts: Sequence[Part]) -> bool:
        """Whether the broker may be asked for a consumer's destination, which it then creates.

        All but the newest brokers do so even for a pattern or a composite, under that very name.
        """
        if len(parts) == 1 and (parts[0].temporary or self._exists(parts[0])):
            return True
        # Under a composite name, virtual topics would feed the consumers of the other parts.
        if len(parts) > 1 and parts[0].named_like_consumer_queue:
            return False
        return all(self.session.would_allow(part.request("create")) for part in parts)

    def look_up(self, parts: Sequence[Part]) -> None:
        if not self.may_look_up(parts):
            for part in parts:
                self._need("create", part)
            if len(parts) > 1 and parts[0].named_like_consumer_queue:
                self.forbid("the broker would make one consumer queue of this composite")

    def consume(self, parts: Sequence[Part], durable: bytes | None) -> None:
        for part in parts:
            self._own("read", part)
            self._use("read", part)
        if _EVERY_CONSUMER_QUEUE in parts:
            reason = "Consumer.> would spill virtual topics to other consumers; use Consumer.*.>"
            self.forbid(reason, _EVERY_CONSUMER_QUEUE.request("read"))
        for part in parts:
            if self._made_by_consumer(part, alone=len(parts) == 1 or durable is not None):
                self._need("create", part)
        if durable is not None and len(parts) > 1:
            self.look_up(parts)
        if durable is not None and self.client_id is not None:
            self._claim_durable(self.client_id, durable)

    def _claim_durable(self, client_id: bytes, name: bytes) -> None:
        self.use_client_id()
        key, subject = _store_key(client_id, name), self.session.subject
        if self.owners.durables.foreign(key, subject.user) and not subject.super:
            self.forbid("the broker would take this durable subscription for another user's")
        self.owners.durables.claim(key, subject.user)
        keys = self.owners.client_ids.claim(client_id, subject.user).subscriptions
        if len(keys) < _MOST_DURABLES:
            keys.add(key)

    def _made_by_consumer(self, part: Part, alone: bool) -> bool:
        if part.temporary:
            return part not in self._temporaries
        if self._exists(part):
            return False
        # The one pattern that becomes a queue is a consumer queue of virtual topics.
        if part.wildcard:
            return part.kind is Kind.QUEUE and part.name.startswith(("Consumer.", "*."))
        return alone

    def may_go_on(self, parts: Sequence[Part], logged: bool = True) -> bool:
        """Whether a consumer survives a change of rules."""
        allows = self.session.still_allows if logged else self.session.would_allow
        return all(
            allows(each.request("read"))
            for part in parts
            for each in self._with_denied_topic("read", part)
        )

    def unsubscribe(self, client_id: bytes | None, durable: bytes | None) -> None:
        """The command names no topic, so the subscription's owner is all there is to check."""
        if client_id is None or client_id != self.client_id:
            self.forbid("the durable subscription belongs to another client id")
        self.use_client_id()
        if claim := self.owners.client_ids.get(client_id):
            if (key := _store_key(client_id, durable)) in claim.subscriptions:
                claim.subscriptions.remove(key)
                self.owners.durables.release(key)
            if not claim.subscriptions:
                self.owners.client_ids.release(client_id)
        elif not self.session.allows_any("read", "topic"):
            self.forbid("removing a durable subscription needs the right to read some topic")

    def create(self, part: Part) -> None:
        self._own("create", part)
        if part.wildcard:
            self.forbid("a wildcard cannot be created", part.request("read"))
        self._need("create", part)
        if part.temporary and not part.alias and len(self._temporaries) < _MOST_REMEMBERED:
            self._temporaries.add(part)

    def delete(self, part: Part) -> None:
        self._own("delete", part)
        self._need("delete", part)
        self._temporaries.discard(part)
        # Ahead of the advisory, or a send right behind this command would make it again.
        # The broker may refuse, so the catalog that all share waits for its word.
        if (serial := self.catalog.serial(part)) is not None:
            self._removed.pop(part, None)
            self._removed[part] = serial, self.session.now() + _REMOVAL_SECONDS
            if len(self._removed) > _MOST_REMEMBERED:
                del self._removed[next(iter(self._removed))]

    def use_xa(self) -> None:
        if not self.session.allows(Request("write", "transaction", "xa")):
            raise Denied(f"User {self.session.user} is not authorized to use XA transactions")

    def refusal(self, action: str, *parts: Part) -> str:
        names = ",".join(map(str, parts))
        return f"User {self.session.user} is not authorized to {_VERBS[action]}: {names}"

    def _own(self, action: str, part: Part) -> None:
        if part.temporary and not part.alias:
            owner, _, number = part.name.rpartition(":")
            if owner != self._connection_id or not number:
                reason = "the temporary destination belongs to another connection"
                self.forbid(reason, part.request(action))

    def _use(self, action: str, part: Part) -> None:
        for each in self._with_denied_topic(action, part):
            self._need(action, each)

    def _with_denied_topic(self, action: str, part: Part) -> tuple[Part, ...]:
        """A consumer queue needs no right on its virtual topic, but a deny on the topic holds."""
        topic = part.virtual_topic()
        if topic is not None:
            policy = self.session.site.snapshot.policy
            decision = policy.decide(self.session.subject, topic.request(action))
            if not decision.allowed and decision.rule is not None:
                return part, topic
        return (part,)

    def _need(self, action: str, part: Part) -> None:
        if not self.session.allows(part.request(action)):
            raise Denied(self.refusal(action, part))
