"""ACL 2.0's entries as rules. Its ranking of entries becomes their priority."""

import re
from collections.abc import Iterator

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.importer.model import Accounts, Entry
from mqgate.config.imported import Imported

_MANAGING = {"create": "create", "update": "alter", "delete": "delete", "get": "describe"}
_KINDS = {
    "topic": ("topic", {"pub": "write", "sub": "read", **_MANAGING}),
    "group": ("consumer_group", {"sub": "read", **_MANAGING}),
    "cluster": ("cluster", _MANAGING),
}
_TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC"
_EXACT, _CUSTOM = 500, 1000
_BELOW_EVERY_ALLOW = -1


def translate(accounts: Accounts) -> Imported:
    result = Imported()
    if accounts.users.pop("*", None) or any(entry.user == "*" for entry in accounts.entries):
        accounts.note("The user named * is left out: in a rule, that name means everyone.")
    for name, account in accounts.users.items():
        result.users[name] = {"password": account.password} if account.password else {}
        if account.disabled:
            result.users[name]["disabled"] = True
        if not account.password:
            accounts.note(f"{name} came with no password; set one with `mqgate user passwd`.")
    supers = dict.fromkeys(name for name, account in accounts.users.items() if account.super)
    if supers:
        everything = dict.fromkeys(("consumer_group", "transaction", "cluster"), "*")
        result.rules.append(
            _rule(list(supers), allow="all", topic=["*", _TRACE_TOPIC], **everything)
        )
    writers: dict[str, None] = {}
    group_users: dict[str, None] = {}
    for entry in accounts.entries:
        if entry.user in supers or entry.user == "*":
            continue
        if entry.user not in accounts.users:
            accounts.note(f"{entry.user} has ACLs but is in no list of users; the rules are kept.")
        result.rules += _rules(entry, accounts)
        if entry.allow and entry.kind in ("topic", "*") and {"pub", "all"} & set(entry.actions):
            writers[entry.user] = None
        if entry.allow and entry.kind == "group":
            group_users[entry.user] = None
    if group_users:
        # Here a group's rights reach its dead letters. RocketMQ wants a right on that topic.
        dead_letters = {"topic": f"{permissions.DEAD_LETTERS}*", "priority": _BELOW_EVERY_ALLOW}
        result.rules.append(_rule(list(group_users), deny="all", **dead_letters))
    if writers:
        result.rules.append(_rule(list(writers), allow="write", transaction="*"))
        accounts.note(
            "RocketMQ does not check producer groups, so whoever may publish may use any"
            " `transaction`. Narrow that rule to keep them from each other's transactions."
        )
        accounts.note(
            "Under mqgate, a send creates its topic only with `create`, and a reply needs"
            " `write` on the topic CLUSTER_REPLY_TOPIC. Add those where applications rely on them."
        )
    result.notes += accounts.notes
    if not accounts.users:
        result.why_no_users = (
            "the files list no accounts; for ACL 2.0, add `mqadmin listUser`'s output"
        )
    if not accounts.entries:
        result.why_no_rules = "the files grant nothing; for ACL 2.0, add `mqadmin listAcl`'s output"
    return result


def _rule(users: str | list[str], **rest: object) -> dict[str, object]:
    return {"brokers": "rocketmq", "users": users, **rest}


def _rules(entry: Entry, accounts: Accounts) -> Iterator[dict[str, object]]:
    about = f"{entry.user}'s entry for {entry.kind.title()}:{entry.name}"
    is_prefix = entry.name.endswith("*")
    stem = entry.name.partition("*")[0] if is_prefix else entry.name
    if "list" in entry.actions:
        accounts.note("The action List is left out: lists show what a user may describe.")
    if entry.kind == "namespace":
        accounts.note(f"{about} is left out: no request is checked against a namespace.")
        return
    if entry.kind == "topic" and stem.startswith(permissions.RETRY):
        accounts.note(f"{about} is left out: retry topics follow their group.")
        return
    if entry.kind == "topic" and stem.startswith(permissions.DEAD_LETTERS) and entry.allow:
        accounts.note(f"{about} holds only with the same right on that topic's group.")
    if entry.kind == "cluster":
        if stem and entry.allow:
            listed = ", ".join(_actions(entry, _MANAGING))
            accounts.note(
                f"{about} is left out: a rule would hold for whichever cluster is behind the"
                f" listener. If that is this one, give the user `allow: [{listed}], cluster: '*'`."
            )
            return
    elif stem and not _is_name(stem):
        accounts.note(f"{about} is left out: no topic or group can have such a name.")
        return
    rank = 1 if entry.kind == "*" else 2 + len(stem) if is_prefix else _EXACT
    for source in _KINDS if entry.kind == "*" else (entry.kind,):
        kind, meanings = _KINDS[source]
        actions = _actions(entry, meanings)
        if kind != "cluster":
            actions = _with_alter_checked(entry, actions, about, accounts)
        if not actions:
            continue
        pattern = "*" if kind == "cluster" else _pattern(stem, is_prefix)
        if kind == "topic" and is_prefix and entry.allow and _TRACE_TOPIC.startswith(stem):
            pattern = [pattern, _TRACE_TOPIC]  # a wildcard alone grants no system topic
        yield _rule(
            entry.user,
            **{"allow" if entry.allow else "deny": actions, kind: pattern},
            **({"from": list(entry.networks)} if entry.networks else {}),
            priority=rank + _CUSTOM * entry.custom,
        )


def _actions(entry: Entry, meanings: dict[str, str]) -> list[str]:
    named = set(meanings if "all" in entry.actions else entry.actions)
    traffic = {"pub", "sub"} & meanings.keys()
    if not entry.allow and traffic and traffic <= named:
        named.add("get")  # or a wider allow of either would still let the name be described
    return [action for word, action in meanings.items() if word in named]


def _with_alter_checked(
    entry: Entry, actions: list[str], about: str, accounts: Accounts
) -> list[str]:
    """`alter` resets offsets, which takes Update, and changes settings, which takes Create."""
    if entry.allow and "alter" in actions and "create" not in actions:
        accounts.note(
            f"{about} has Update without Create, so it gets no `alter`: that would also change"
            " settings. Add it if the user resets offsets."
        )
        return [action for action in actions if action != "alter"]
    if not entry.allow and "create" in actions and "alter" not in actions:
        return [*actions, "alter"]
    return actions


def _pattern(stem: str, is_prefix: bool) -> object:
    if "|" not in stem:  # in a glob, it would be taken for a regex written by mistake
        return stem + "*" * is_prefix
    return {"regex": f"{re.escape(stem)}.*"} if is_prefix else {"literal": stem}


def _is_name(text: str) -> bool:
    try:
        permissions.group("read", text)
    except ValueError:
        return False
    return True
