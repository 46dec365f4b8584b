"""Which client id a connection gets at the broker, and so whose durable subscriptions it reaches.

A new id gets its user's mark, a prefix (see `marks`). One whose subscriptions have no mark, or
another user's, needs the permission `own`. Without it the login is refused, since a marked id would
open empty subscriptions in place of those that hold the messages. Ids and names here are in Java's
modified UTF-8.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

from mqgate.brokers.activemq import marks
from mqgate.brokers.activemq.denial import Denied, forbid, rule_for
from mqgate.brokers.activemq.mqtt.names import restored_from
from mqgate.policy import Request
from mqgate.runtime.session import Session
from mqgate.wire.openwire.text import from_java

MAX_ID_BYTES = 1024
_UNMARKED = b""
# MQTT names a subscription `AT_LEAST_ONCE:FILTER`, so such an id could take a shorter one's keys.
_CONTINUES_INTO_MQTT_NAME = re.compile(rb":(AT_LEAST_ONCE|EXACTLY_ONCE)(:|\Z)")


class Durables:
    """The durable subscriptions that the broker had at one moment."""

    def __init__(self) -> None:
        # The names of each client id's subscriptions, under each mark that it has.
        self.names: defaultdict[bytes, dict[bytes, set[bytes]]] = defaultdict(dict)
        # KahaDB's key is `CLIENT-ID:NAME`, so (`a`, `b:c`) has the same key as (`a:b`, `c`).
        # For each unmarked key that can be split in several ways, its client id.
        self.ambiguous: dict[bytes, bytes] = {}
        self.mqtt_sessions: set[bytes] = set()  # their client ids, as the broker has them

    def add(self, client_id: bytes, name: bytes) -> None:
        mark, plain = marks.split_client_id(client_id)
        if restored_from(name.decode(errors="replace")):
            self.mqtt_sessions.add(client_id)
            if marks.is_digest(mark):  # the same id over OpenWire or STOMP is another client's
                return
        self.names[plain].setdefault(mark, set()).add(plain if name == client_id else name)
        if mark == _UNMARKED and b":" in client_id + name:
            self.ambiguous[client_id + b":" + name] = client_id

    def ambiguous_under(self, client_id: bytes) -> dict[bytes, bytes]:
        """Those of `ambiguous` that start with this id and a colon. Call after the last `add`."""
        keys = self._sorted_keys
        start, end = (bisect_left(keys, client_id + byte) for byte in (b":", b";"))
        return {key: self.ambiguous[key] for key in keys[start:end]}

    @cached_property
    def _sorted_keys(self) -> list[bytes]:
        return sorted(self.ambiguous)


def _own(client_id: bytes) -> Request:
    # Only a rule that spells out the mark grants a marked id. Anybody can put their own mark on a
    # new id. If `*` granted that id too, its holder would be given the other user's subscriptions,
    # which that user can remove.
    start = marks.MARK_START if marks.split_client_id(client_id)[0] else ""
    return Request("own", "client_id", from_java(client_id), reserved_start=start)


def _not_denied(client_id: bytes) -> Request:
    return Request("own", "client_id", from_java(client_id), unless_denied=True)


def required_for_id(client_id: bytes) -> tuple[Request, ...]:
    """What a user needs for an id, as the broker has it, that lacks their own mark."""
    mark, plain = marks.split_client_id(client_id)
    return (_own(client_id), _not_denied(plain)) if mark else (_own(client_id),)


@dataclass(slots=True)
class ClientId:
    """One connection's client id. The methods raise `Denied`."""

    session: Session
    given: bytes
    at_broker: bytes
    permissions: tuple[Request, ...]
    has_subscriptions: bool = False
    # Set where the broker cannot tell whether a marked id would hide unmarked subscriptions.
    unsure: bool = False
    hidden: AbstractSet[bytes] = frozenset()  # names that only the unmarked id has
    ambiguous: dict[bytes, bytes] = field(default_factory=dict)  # those that start with this id

    @property
    def is_open_to_mqtt(self) -> bool:
        """Whether an MQTT client could log in under it, now or once there is such a listener."""
        mark = marks.split_client_id(self.at_broker)[0]
        return not mark or marks.is_digest(mark)

    def subscription(self, name: bytes) -> bytes:
        """Check the use or removal of a durable subscription. Returns its name at the broker."""
        if self.unsure:
            rule = rule_for(self.session, _own(self.given))
            reason = (
                "mqgate cannot ask the broker which durable subscriptions exist;"
                f" add an openwire listener of ActiveMQ 5.14 or later, or the rule {rule}"
            )
            forbid(self.session, reason, _own(self.given))
        if name in self.hidden:
            reason = "the broker has this durable subscription under the client id without its mark"
            forbid(self.session, reason, _own(self.given))
        mark, plain = marks.split_client_id(self.given)
        if mark and name == plain:
            reason = "a subscription that is named like its client id has the mark too"
            forbid(self.session, f"{reason}; name it {from_java(self.given)}")
        self.check_permissions()
        # Neither a marked id nor one that the broker made up shares a key with another user's.
        if not any(request.unless_denied for request in self.permissions):
            self._check_store_key(name)
        self.has_subscriptions = True
        # STOMP 1.0 can remove only a subscription that is named like its client id.
        return self.at_broker if name == self.given else name

    def check_permissions(self) -> None:
        for request in self.permissions:
            self._require(request)

    def _check_store_key(self, name: bytes) -> None:
        if len(name) > MAX_ID_BYTES:
            forbid(self.session, f"a subscription's name is longer than {MAX_ID_BYTES} bytes")
        holder = self.ambiguous.get(self.at_broker + b":" + name)
        if holder is None:
            if _CONTINUES_INTO_MQTT_NAME.search(self.at_broker):
                forbid(self.session, "the broker could take this subscription for an MQTT client's")
            # The owner of a longer id could make a subscription with this key at any time.
            for at, byte in enumerate(name):
                if byte == ord(":"):
                    longer = self.at_broker + b":" + name[:at]
                    if not _CONTINUES_INTO_MQTT_NAME.search(longer):
                        self._require(_own(longer))
        elif holder != self.at_broker:
            forbid(self.session, "the broker would take this subscription for another user's")

    def _require(self, request: Request) -> None:
        if self.session.allows(request):
            return
        if request.unless_denied:
            raise Denied(f"User {self.session.user} is not authorized to own: {request.name}")
        state = "is another user's" if request.is_reserved else "is not this user's"
        _refuse(self.session, request, state)

    def may_go_on(self) -> bool:
        """Whether the connection survives a change of rules."""
        return not self.has_subscriptions or all(map(self.session.still_allows, self.permissions))


def _refuse(session: Session, request: Request, state: str) -> NoReturn:
    raise Denied(
        f"User {session.user} is not authorized: the client id {request.name} {state};"
        f" to give it to this user, add the rule {rule_for(session, request)}"
    )


def check_length(session: Session, given: bytes) -> None:
    if len(given) > MAX_ID_BYTES:
        forbid(session, f"the client id is longer than {MAX_ID_BYTES} bytes")


def made_up(session: Session, client_id: bytes) -> ClientId:
    """The broker's id for a STOMP client that gave none. No other connection can have it."""
    return ClientId(session, client_id, client_id, (_not_denied(client_id),))


def choose(
    session: Session, given: bytes, durables: Durables | None, is_generated: bool = False
) -> ClientId:
    """`durables` is None where the broker cannot be asked. Raises `Denied`.

    A generated id that `durables` lacks always gets the mark, so for it the list may be an old one.
    """
    own_mark, request = marks.client_id_mark(session.user), _own(given)
    # A client may give its id with the mark, so that the same id works directly at the broker.
    mark, plain = marks.split_client_id(given)
    if mark == own_mark:
        return ClientId(session, given, given, (_not_denied(plain),))
    if mark:
        return _take_over(session, given, [given])

    marked = with_mark(session, given, own_mark)
    is_granted = not is_generated and session.would_allow(request)
    if durables is None:
        marked.unsure = True
        return without_mark(session, given, None) if is_granted else marked

    holders = durables.names.get(given, {})
    if own_mark in holders:
        marked.hidden = holders.get(_UNMARKED, set()) - holders[own_mark]
        return marked
    if not holders:
        # Super users and observed ones are allowed everything, which says nothing about this id.
        if session.subject.super or session.observing or not is_granted:
            return marked
        return without_mark(session, given, durables)
    if _UNMARKED not in holders:
        return _take_over(session, given, [holder + given for holder in holders])
    return take_unmarked(session, given, durables)


def with_mark(session: Session, given: bytes, own_mark: bytes) -> ClientId:
    return ClientId(session, given, own_mark + given, (_not_denied(given),))


def without_mark(session: Session, given: bytes, durables: Durables | None) -> ClientId:
    ambiguous = durables.ambiguous_under(given) if durables else {}
    return ClientId(session, given, given, (_own(given),), ambiguous=ambiguous)


def take_unmarked(session: Session, given: bytes, durables: Durables) -> ClientId:
    """An id whose subscriptions have no mark. Raises `Denied`."""
    if not session.allows(request := _own(given)):
        _refuse(session, request, "has durable subscriptions with no owner's mark")
    client_id = without_mark(session, given, durables)
    client_id.has_subscriptions = True
    return client_id


def _take_over(session: Session, given: bytes, marked_ids: list[bytes]) -> ClientId:
    """Choose one of these ids with other users' marks, as a user who was renamed needs to."""
    granted = [each for each in marked_ids if session.would_allow(_own(each))]
    at_broker = min(granted or marked_ids)
    if session.observing and not session.subject.super:
        forbid(session, "the client id is another user's", _own(at_broker))
    if len(granted) > 1:
        reason = "several users have subscriptions under this client id; give it with one's mark"
        forbid(session, reason, _own(given))
    # A super user is allowed every id, so no rule says that this is the one that was meant.
    if session.subject.super and at_broker != given:
        reason = f"the client id is another user's; to reach it, connect as {from_java(at_broker)}"
        forbid(session, reason, _own(at_broker))
    client_id = ClientId(
        session, given, at_broker, required_for_id(at_broker), has_subscriptions=True
    )
    client_id.check_permissions()
    return client_id
