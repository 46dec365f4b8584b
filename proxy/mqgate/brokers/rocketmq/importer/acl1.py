"""plain_acl.yml."""

from collections.abc import Collection

import yaml

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.importer.model import Accounts, AclAccount, Entry, refuse
from mqgate.diagnostics import Origin, did_you_mean

_FILE_KEYS = ("accounts", "globalWhiteRemoteAddresses", "dataVersion")
_ACCOUNT_KEYS = (
    *("accessKey", "secretKey", "whiteRemoteAddress", "admin"),
    *("defaultTopicPerm", "defaultGroupPerm", "topicPerms", "groupPerms"),
)
_MANAGING = ("create", "update", "delete", "get")
_DOCUMENTED = {
    "DENY": (),
    "PUB": ("pub",),
    "SUB": ("sub",),
    "PUB|SUB": ("pub", "sub"),
    "SUB|PUB": ("pub", "sub"),
}
_PERMISSIONS = {**_DOCUMENTED, "ALL": ("pub", "sub", *_MANAGING)}
_NOT_YAML = "not valid YAML; look for tabs, no-break spaces, and values that need quotes"
_NULL = "tag:yaml.org,2002:null"
_WHITE_LIST = (
    "let clients in without a login. That is not carried over: give those clients a user, and"
    " narrow it with `from` if need be"
)


def read(file: str, text: str, accounts: Accounts) -> None:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        # Only the place is told: the parser's message can quote a secret key.
        mark = getattr(error, "problem_mark", None)
        refuse(Origin(file, mark.line + 1 if mark else 1), _NOT_YAML)
    except RecursionError:
        refuse(Origin(file), "this is nested too deeply")
    if not isinstance(root, yaml.MappingNode):
        refuse(Origin(file), "expected plain_acl.yml, or the output of mqadmin listUser or listAcl")
    _AclReader(file, accounts).read(root)


class _AclReader:
    def __init__(self, file: str, accounts: Accounts) -> None:
        self._file = file
        self._accounts = accounts

    def read(self, root: yaml.Node) -> None:
        keys = self._pairs(root, _FILE_KEYS)
        if listed := self._items(keys.get("globalWhiteRemoteAddresses")):
            addresses = ", ".join(map(self._text, listed))
            self._accounts.note(f"The global white list ({addresses}) {_WHITE_LIST}.")
        for account in self._items(keys.get("accounts")):
            self._account(account)

    def _account(self, node: yaml.Node) -> None:
        keys = self._pairs(node, _ACCOUNT_KEYS)
        name, secret = self._text(keys.get("accessKey")), self._text(keys.get("secretKey"))
        if not (name and secret):
            refuse(self._at(node), "an account needs an accessKey and a secretKey")
        admin = self._text(keys.get("admin")).lower()
        if admin not in ("", "true", "false", "yes", "no", "on", "off"):
            refuse(self._at(keys["admin"]), "admin is true or false")
        if name in self._accounts.users:
            self._accounts.note(f"{self._at(node)}: {name} is given again; the first one counts.")
            return
        is_admin = admin in ("true", "yes", "on")
        has_lists = any(self._items(keys.get(key)) for key in ("topicPerms", "groupPerms"))
        self._accounts.users[name] = AclAccount(secret, super=is_admin and not has_lists)
        if is_admin and has_lists:
            self._accounts.entries[Entry(name, False, "*", "*", _MANAGING, True)] = None
            self._accounts.note(
                f"{name} is an admin with listed permissions. It sends and receives only as listed,"
                " as in RocketMQ 4; RocketMQ 5 ignores the lists, so widen its rules if need be."
            )
        if addresses := self._text(keys.get("whiteRemoteAddress")):
            self._accounts.note(f"The white list of {name} ({addresses}) {_WHITE_LIST}.")
        for kind in ("topic", "group"):
            default = keys.get(f"default{kind.title()}Perm")
            if default and (granted := self._permission(default, self._text(default))):
                self._accounts.entries[Entry(name, False, kind, "*", granted, True)] = None
        # RocketMQ keeps both lists in one table, with each group under its retry topic's name.
        grants = self._listed(permissions.RETRY, self._items(keys.get("groupPerms")))
        grants |= self._listed("", self._items(keys.get("topicPerms")))
        for listed, granted in grants.items():
            kind = "group" if listed.startswith(permissions.RETRY) else "topic"
            # A listed name takes nothing from the default, so what it does not grant it denies.
            denied = tuple(action for action in ("pub", "sub") if action not in granted)
            for actions, allow in ((granted, True), (denied, False)):
                entry = Entry(
                    name, True, kind, listed.removeprefix(permissions.RETRY), actions, allow
                )
                self._accounts.entries[entry] = None

    def _listed(self, prefix: str, items: list[yaml.Node]) -> dict[str, tuple[str, ...]]:
        grants = {}
        for item in items:
            name, equals, permission = map(str.strip, self._text(item).partition("="))
            if not (name and equals):
                refuse(self._at(item), "expected NAME=PERMISSION, such as orders=PUB|SUB")
            if "*" in name:
                self._accounts.note(f"{self._at(item)}: left out, as ACL 1.0 has no wildcards.")
            else:
                grants[prefix + name] = self._permission(item, permission)
        return grants

    def _permission(self, node: yaml.Node, text: str) -> tuple[str, ...]:
        """Releases disagree about any word but the documented ones, so it counts as it reads."""
        word = "".join(text.upper().replace(",", "|").split())
        word = word if word in _PERMISSIONS else "DENY"
        if text.strip() not in _DOCUMENTED:
            self._accounts.note(
                f"{self._at(node)}: {text!r} is taken as {word}."
                f" For anything but {', '.join(_DOCUMENTED)}, RocketMQ denies everything up to"
                " 5.3.2, and allows everything from 5.3.3."
            )
        return _PERMISSIONS[word]

    def _pairs(self, node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            refuse(self._at(node), "expected `key: value` pairs")
        pairs = {}
        for key, value in node.value:
            if (word := self._text(key)) not in known:
                # Not quoted: with a space missing, the "key" may hold a secret.
                hint = did_you_mean(word, known) or f"; expected one of {', '.join(known)}"
                refuse(self._at(key), f"plain_acl.yml has no such key{hint}")
            pairs[word] = value  # of two, the last counts, even if it is empty
        return {word: value for word, value in pairs.items() if value.tag != _NULL}

    def _items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node and not isinstance(node, yaml.SequenceNode):
            refuse(self._at(node), "expected a list")
        return list(node.value) if node else []

    def _text(self, node: yaml.Node | None) -> str:
        """As typed, so a secret key of 0123 keeps its zero."""
        if node and not isinstance(node, yaml.ScalarNode):
            refuse(self._at(node), "expected a single value")
        return str(node.value) if node else ""

    def _at(self, node: yaml.Node) -> Origin:
        return Origin(self._file, node.start_mark.line + 1)
