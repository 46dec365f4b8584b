"""Kafka's ACLs as they are numbered on the wire, and the filter that selects among them."""

from typing import NamedTuple

UNKNOWN, ANY = 0, 1  # of each of the four enumerations below
TOPIC, GROUP, CLUSTER, TRANSACTION, DELEGATION_TOKEN, USER = range(2, 8)
MATCH, LITERAL, PREFIXED = range(2, 5)
DENY, ALLOW = 2, 3
OPERATIONS = {
    name: code
    for code, name in enumerate(
        (
            *("all", "read", "write", "create", "delete", "alter", "describe", "cluster-action"),
            *("describe-configs", "alter-configs", "idempotent-write", "create-tokens"),
            *("describe-tokens", "two-phase-commit"),
        ),
        2,
    )
}
RESOURCE_TYPES = {
    "topic": TOPIC,
    "group": GROUP,
    "cluster": CLUSTER,
    "transactional-id": TRANSACTION,
    "delegation-token": DELEGATION_TOKEN,
    "user": USER,
}
WILDCARD = "*"  # as a literal name, a host or a user
CLUSTER_NAME = "kafka-cluster"


class Binding(NamedTuple):
    resource_type: int
    name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission: int


class BindingFilter(NamedTuple):
    """None and `ANY` select everything. A `*` selects only the ACLs that have a `*` there."""

    resource_type: int = ANY
    name: str | None = None
    pattern_type: int = ANY
    principal: str | None = None
    host: str | None = None
    operation: int = ANY
    permission: int = ANY

    def selects(self, acl: Binding) -> bool:
        return (
            self.resource_type in (ANY, acl.resource_type)
            and self.principal in (None, acl.principal)
            and self.host in (None, acl.host)
            and self.operation in (ANY, acl.operation)
            and self.permission in (ANY, acl.permission)
            and self.pattern_type in (ANY, MATCH, acl.pattern_type)
            and self._selects_name(acl)
        )

    def _selects_name(self, acl: Binding) -> bool:
        if self.name is None or self.pattern_type != MATCH:
            return self.name in (None, acl.name)
        if acl.pattern_type == PREFIXED:
            return self.name.startswith(acl.name)
        return acl.name in (self.name, WILDCARD)


def describe(acl: Binding | BindingFilter) -> str:
    """For the log, such as `allow User:alice read on prefixed topic orders from *`."""

    def word(code: int, words: dict[str, int]) -> str:
        known = {"any": ANY, **words}
        return next((name for name in known if known[name] == code), "unknown")

    def text(value: str | None) -> str:
        return "any" if value is None else value

    permission = word(acl.permission, {"deny": DENY, "allow": ALLOW})
    form = word(acl.pattern_type, {"matching": MATCH, "literal": LITERAL, "prefixed": PREFIXED})
    return (
        f"{permission} {text(acl.principal)} {word(acl.operation, OPERATIONS)} on {form}"
        f" {word(acl.resource_type, RESOURCE_TYPES)} {text(acl.name)} from {text(acl.host)}"
    )
