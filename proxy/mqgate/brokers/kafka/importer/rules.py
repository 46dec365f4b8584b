"""Kafka's ACLs as rules that decide the same way."""

import re

from mqgate.addresses import parse_network
from mqgate.brokers.kafka.importer.acls import Acl
from mqgate.brokers.kafka.permissions import INTERNAL_TOPICS, OPERATIONS
from mqgate.config.imported import Imported
from mqgate.diagnostics import ConfigError, Diagnostic

_KINDS = {
    "topic": "topic",
    "group": "consumer_group",
    "transactionalid": "transaction",
    "cluster": "cluster",
}
_ACTIONS = {action.replace("-", ""): action for action in ("all", *OPERATIONS)}
_UNUSED_OPERATIONS = ("idempotentwrite", "createtokens", "describetokens", "twophasecommit")
_UNUSED_KINDS = ("delegationtoken", "user")
_MEANINGLESS = {
    "topic": {"cluster-action"},
    "consumer_group": {"write", "cluster-action"},
    "transaction": set(OPERATIONS) - {"write", "describe"},
    "cluster": {"read", "write"},
}
# Kafka's wildcard covers its internal topics, and mqgate's does not.
_EVERY_TOPIC = ("*", *sorted(INTERNAL_TOPICS))
# An address as Java prints it. Kafka 3.9 compares an ACL's host with that text, so a range or a
# shortened IPv6 address matches nobody there.
_JAVA_ADDRESS = re.compile(r"[0-9.]+|(?:(?:0|[1-9a-f][0-9a-f]{0,3})(?::|\Z)){8}")
# Each outranks those before it. A resource that has any ACL is closed to everyone else.
_OPEN, _CLOSED, _ALLOWED, _DENIED, _SUPER = range(5)


def _everything() -> dict[str, object]:
    return {**dict.fromkeys(_KINDS.values(), "*"), "topic": list(_EVERY_TOPIC)}


def _pattern(acl: Acl) -> object:
    if acl.kind == "cluster" or (acl.name == "*" and not acl.prefixed):
        return list(_EVERY_TOPIC) if acl.kind == "topic" and acl.allows else "*"
    if re.fullmatch(r"[\w.-]+", acl.name):
        return acl.name + "*" * acl.prefixed
    return {"regex": re.escape(acl.name) + ".*"} if acl.prefixed else {"literal": acl.name}


def _action(acl: Acl, kind: str) -> str | None:
    if acl.operation in _UNUSED_OPERATIONS:
        return None
    action = _ACTIONS.get(acl.operation)
    if action is None:
        raise ConfigError(Diagnostic(acl.origin, f"Kafka has no operation {acl.operation!r}"))
    if action not in _MEANINGLESS[kind]:
        return action
    implies_describe = acl.allows and action in ("read", "write", "delete", "alter")
    return "describe" if implies_describe else None


def _actions(acl: Acl, kind: str) -> list[str]:
    action = _action(acl, kind)
    # Only with KRaft, as in mqgate, does `delete` on the cluster let a user delete every topic.
    if acl.in_zookeeper and acl.allows and kind == "cluster":
        if action == "all":
            return [each for each in OPERATIONS if each not in {"delete", *_MEANINGLESS[kind]}]
        if action == "delete":
            return ["describe"]
    return [action] if action else []


def _user(principal: str, imported: Imported) -> str | None:
    kind, _, name = principal.partition(":")
    if kind == "User" and name:
        return name
    imported.notes.append(
        f"{principal} is left out: Kafka's own authorizer matches only User:NAME."
    )
    return None


def _rule(users: object, priority: int, **rest: object) -> dict[str, object]:
    return {
        "brokers": "kafka",
        "users": users,
        **rest,
        **({"priority": priority} if priority else {}),
    }


def translate(
    acls: list[Acl], supers: list[str], open_by_default: bool, imported: Imported
) -> set[str]:
    """Add the rules to `imported`, and return the users that they name."""
    rules = imported.rules
    if open_by_default:
        rules.append(_rule("*", _OPEN, allow="all", **_everything()))
    # One rule holds all of a user's operations on a resource.
    merged: dict[tuple[object, ...], list[str]] = {}
    closed, users = set(), set()
    for acl in acls:
        if acl.kind in _UNUSED_KINDS:
            imported.notes.append("ACLs on delegation tokens are left out: mqgate refuses those.")
            continue
        kind = _KINDS.get(acl.kind)
        if kind is None:
            raise ConfigError(Diagnostic(acl.origin, f"Kafka has no resource type {acl.kind!r}"))
        resource = {kind: _pattern(acl)}
        if open_by_default and acl[:3] not in closed:
            closed.add(acl[:3])
            rules.append(_rule("*", _CLOSED, deny="all", **resource))
        user, actions = _user(acl.principal, imported), _actions(acl, kind)
        if user is None or not actions:
            continue
        if acl.host != "*":
            try:
                resource["from"] = str(parse_network(acl.host))
            except ValueError:
                imported.notes.append(f"{acl.origin} is left out: Kafka matches hosts by address.")
                continue
            if acl.allows and not _JAVA_ADDRESS.fullmatch(acl.host):
                imported.notes.append(
                    f"{acl.origin} is left out: Kafka 3.9 matches no client with the host"
                    f" {acl.host}. If it is to hold, add a rule with `from: {resource['from']}`."
                )
                continue
        users.add(user)
        key = (*acl[:5], acl.allows)
        if key not in merged:
            merged[key] = []
            priority = _ALLOWED * open_by_default if acl.allows else _DENIED
            effect = {"allow" if acl.allows else "deny": merged[key]}
            rules.append(_rule(user, priority, **effect, **resource))
        if actions == ["all"]:
            merged[key][:] = actions
        elif "all" not in merged[key]:
            merged[key] += [each for each in actions if each not in merged[key]]
    # `User:*` is a wildcard in an ACL, but not in super.users.
    chiefs = [user for each in supers if (user := _user(each, imported)) and user != "*"]
    if chiefs:
        rules.append({"name": "super-users", **_rule(chiefs, _SUPER, allow="all", **_everything())})
    imported.notes[:] = dict.fromkeys(imported.notes)
    return (users | set(chiefs)) - {"*"}
