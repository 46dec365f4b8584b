"""ACL 2.0, as `mqadmin listUser` and `listAcl` print it or as the broker's JSON."""

import ipaddress
import json
import re
from collections.abc import Collection
from typing import Any

from mqgate.brokers.rocketmq.importer.model import Accounts, AclAccount, Entry, refuse
from mqgate.diagnostics import Origin, did_you_mean

_ACTIONS = ("all", "pub", "sub", "create", "update", "delete", "get", "list")
_KINDS = ("topic", "group", "cluster", "namespace")
_ACL_ROW = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+\[([^]]*)\]\s+(?:\[([^]]*)\]|null)\s+(\S+)")
# What else mqadmin, and the JVM under it, print.
_CHATTER = re.compile(r"get user from \S+ success\.|(SLF4J|WARNING|RocketMQLog)\b.*|#.*")


def read_tables(file: str, text: str, accounts: Accounts) -> None:
    table = ""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        origin, words = Origin(file, number), line.split()
        if words and words[0].lower() in ("#username", "#subject"):
            table = words[0].lower()
        elif not words or _CHATTER.fullmatch(line):
            pass
        elif table == "#username" and len(words) >= 4:
            password = line.rsplit(None, 2)[0].split(None, 1)[1]  # it may hold spaces
            _add_user(accounts, origin, words[0], password, *words[-2:])
        elif table == "#subject" and (row := _ACL_ROW.fullmatch(line)):
            actions, networks = (re.findall(r"[^,\s]+", row[index] or "") for index in (4, 5))
            _add_entry(accounts, origin, row[1], row[2], row[3], actions, networks, row[6])
        elif not (table == "#subject" and len(words) == 1 and line.startswith("User:")):
            refuse(origin, "this is not a row of mqadmin's table of users or of ACLs")


def read_json(file: str, text: str, accounts: Accounts) -> None:
    """A user, an ACL, a list of either, or an object with the lists `users` and `acls`."""
    try:
        data = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        refuse(Origin(file, error.lineno), f"not valid JSON: {error.msg}")
    except RecursionError:
        refuse(Origin(file), "this is nested too deeply")
    # The parser keeps no places, but each item has one of these keys, and they come in order.
    lines = (
        number
        for number, line in enumerate(text.split("\n"), 1)
        for _ in re.finditer(r'"(username|subject)"\s*:', line)
    )
    origin = Origin(file)
    try:
        if isinstance(data, dict) and data.keys() <= {"users", "acls"}:
            data = [item for items in data.values() for item in items]
        for item in data if isinstance(data, list) else [data]:
            origin = Origin(file, next(lines, origin.line))
            _read_item(accounts, origin, item)
    except KeyError as error:
        refuse(origin, f"the key {error} is missing")
    except (TypeError, AttributeError):
        refuse(origin, "expected users with a `username`, or ACLs with a `subject` and `policies`")


def _read_item(accounts: Accounts, origin: Origin, item: dict[str, Any]) -> None:
    if "username" in item:
        _only(origin, item, ("username", "password", "userType", "userStatus"))
        kind, status = item.get("userType") or "Normal", item.get("userStatus") or "enable"
        _add_user(accounts, origin, item["username"], item.get("password") or "null", kind, status)
        return
    _only(origin, item, ("subject", "policies"))
    subject = item["subject"]
    for policy in item.get("policies") or ():
        _only(origin, policy, ("policyType", "entries"))
        for entry in policy.get("entries") or ():
            _only(origin, entry, ("resource", "actions", "sourceIps", "decision"))
            actions, networks = entry["actions"], entry.get("sourceIps") or []
            if isinstance(actions, str):  # as brokers before 5.3.2 write them
                actions = actions.split(",")
            kind, resource = policy.get("policyType") or "Custom", entry["resource"]
            _add_entry(
                accounts, origin, subject, kind, resource, actions, networks, entry["decision"]
            )


def _only(origin: Origin, item: dict[str, Any], known: Collection[str]) -> None:
    """A misspelled `sourceIps` or `userStatus` would otherwise grant more than was meant."""
    for key in item.keys() - set(known):
        refuse(origin, f"unknown key {key!r}{did_you_mean(key, known)}")


def _keyword(origin: Origin, what: str, word: str, known: Collection[str]) -> str:
    if (folded := word.strip().lower()) not in known:
        # Not quoted: in a row with a column missing, the word may be a password.
        refuse(origin, f"{what} is one of {', '.join(known)}")
    return folded


def _add_user(
    accounts: Accounts, origin: Origin, name: str, password: str, kind: str, status: str
) -> None:
    if not name.strip():
        refuse(origin, "the user's name is empty")
    account = AclAccount(
        None if password == "null" or not password.strip("*") else password,
        super=_keyword(origin, "a user's type", kind, ("normal", "super")) == "super",
        disabled=_keyword(origin, "a status", status, ("enable", "disable", "null")) == "disable",
    )
    accounts.add_user(origin, name, account)


def _add_entry(
    accounts: Accounts,
    origin: Origin,
    subject: str,
    policy: str,
    resource: str,
    actions: list[str],
    networks: list[str],
    decision: str,
) -> None:
    label, _, user = subject.partition(":")
    if label.lower() != "user" or not user:
        refuse(origin, f"expected a subject such as User:alice, not {subject!r}")
    kind, _, name = ("*", "", "*") if resource == "*" else resource.partition(":")
    if not name:
        refuse(origin, f"expected a resource such as Topic:orders, not {resource!r}")
    try:
        blocks = tuple(str(ipaddress.ip_network(each.strip(), strict=False)) for each in networks)
    except ValueError as error:
        refuse(origin, str(error))
    entry = Entry(
        user,
        custom=_keyword(origin, "a policy's type", policy, ("custom", "default")) == "custom",
        kind=_keyword(origin, "a resource's type", kind, (*_KINDS, "*")),
        name=name,
        actions=tuple(_keyword(origin, "an action", action, _ACTIONS) for action in actions),
        allow=_keyword(origin, "a decision", decision, ("allow", "deny")) == "allow",
        networks=blocks,
    )
    accounts.entries[entry] = None
