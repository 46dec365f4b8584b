"""The names and addresses of a rule, in the terms that a Kafka ACL has for them."""

from collections.abc import Iterable
from ipaddress import IPv6Address
from typing import NamedTuple

from mqgate.addresses import IPAddress, Network
from mqgate.policy import Pattern
from mqgate.policy.budget import Undecided
from mqgate.policy.globs import Glob
from mqgate.wire.kafka import acls
from mqgate.wire.kafka.framing import MAX_STRING_BYTES

Host = IPAddress | None  # None is every address


class Names(NamedTuple):
    """One name, or all that start with some text."""

    text: str
    is_prefix: bool

    def holds(self, name: str) -> bool:
        return name.startswith(self.text) if self.is_prefix else name == self.text

    def spelt(self, kind: str) -> tuple[str, int]:
        """As an ACL's name and pattern type."""
        if self == EVERY_NAME:
            return acls.CLUSTER_NAME if kind == "cluster" else acls.WILDCARD, acls.LITERAL
        return self.text, acls.PREFIXED if self.is_prefix else acls.LITERAL


EVERY_NAME = Names("", is_prefix=True)


def names_of(pattern: Pattern, user: str) -> list[Names]:
    """Exactly what the pattern matches for this user. Empty if no ACLs can say that."""
    try:
        matcher = pattern.matcher(user)
    except Undecided:
        return []
    both = (matcher.name, False), (matcher.start, True)
    found = [Names(text, is_prefix) for text, is_prefix in both if text is not None]
    return found if all(map(_can_be_spelt, found)) else []


def _can_be_spelt(names: Names) -> bool:
    if not names.is_prefix and names.text in ("", acls.WILDCARD):
        return False
    return names.text.isprintable() and len(names.text.encode()) <= MAX_STRING_BYTES


def start_of(pattern: Pattern, user: str) -> str:
    """Text with which every match starts."""
    try:
        matcher = pattern.matcher(user)
    except Undecided:
        return pattern.anchor.start
    if isinstance(matcher, Glob) and matcher.parts and isinstance(matcher.parts[0], str):
        return matcher.parts[0]
    return pattern.anchor.start


def may_overlap(pattern: Pattern, user: str, names: Names) -> bool:
    """Whether the pattern matches one of these names. True where that is hard to tell."""
    if not names.is_prefix:
        try:
            return pattern.overlaps(names.text, user)
        except Undecided:
            return True
    if exact := names_of(pattern, user):
        return any(names.holds(each.text) or each.holds(names.text) for each in exact)
    start = start_of(pattern, user)
    return start.startswith(names.text) or names.text.startswith(start)


def single_addresses(networks: Iterable[Network]) -> list[IPAddress]:
    """Before Kafka 4.4, an ACL cannot name a range."""
    return [each.network_address for each in networks if each.num_addresses == 1]


def spelt_host(host: Host) -> str:
    """Kafka compares it with the text that Java makes of a client's address."""
    if isinstance(host, IPv6Address):
        return ":".join(f"{int(group, 16):x}" for group in host.exploded.split(":"))
    return acls.WILDCARD if host is None else str(host)
