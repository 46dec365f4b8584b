"""The users of an authentication plugin."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from mqgate.brokers.activemq.importer import jaas
from mqgate.brokers.activemq.importer.source import (
    BrokerFiles,
    Unknown,
    children,
    comma_separated,
    tag,
)

Users = dict[str, dict[str, object]]
_Anonymous = tuple[str, list[str]] | None  # a name and its groups


def read_logins(source: BrokerFiles, plugin: Element) -> tuple[Users, str | None]:
    """The users, and which of them a client with no login becomes."""
    users: Users = {}
    try:
        read = _simple if tag(plugin) == "simpleAuthenticationPlugin" else _jaas
        anonymous = read(source, plugin, users)
    except Unknown as cause:
        raise source.error(f"<{tag(plugin)}> cannot be read: {cause}") from None
    if anonymous is None:
        return users, None
    name, groups = anonymous
    # To the broker a user of that name with a password is somebody else, with other groups.
    while name in users:
        name += "-anonymous"
    users[name] = _groups(groups)
    return users, name


def _groups(groups: Iterable[str]) -> dict[str, object]:
    names = sorted(set(groups) - {"", "*"})
    return {"groups": names} if names else {}


def _add(source: BrokerFiles, users: Users, name: str, password: str, groups: list[str]) -> None:
    if name in ("", "*"):
        source.note(f"the user named {name!r} was left out")
    elif not password or (password.startswith("ENC(") and password.endswith(")")):
        source.note(f"{name} has an empty or encrypted password; set one with `mqgate user passwd`")
        users[name] = _groups(groups)
    else:
        users[name] = {"password": password, **_groups(groups)}


def _simple(source: BrokerFiles, plugin: Element, users: Users) -> _Anonymous:
    # These replace what <users> says.
    if {"userPasswords", "userGroups"} & {*plugin.attrib, *map(tag, plugin)}:
        raise Unknown("its userPasswords or userGroups are Spring maps")
    entries = children(plugin, "users", "authenticationUser")
    if len(entries) != len(children(plugin, "users", "*")) or not entries:
        source.note("only users written as <authenticationUser> were carried over")
    for entry in entries:
        try:
            name = source.value(entry, "username")
            users.pop(name, None)  # the broker keeps the last of a name
            password, groups = (source.value(entry, key) for key in ("password", "groups"))
        except Unknown as cause:
            source.note(f"the user {entry.get('username')} was left out: {cause}")
        else:
            _add(source, users, name, password, comma_separated(groups))
    if source.value(plugin, "anonymousAccessAllowed").strip().lower() not in ("true", "1"):
        return None
    name, group = (
        source.value(plugin, f"anonymous{key}", "anonymous") for key in ("User", "Group")
    )
    return name, [group]


def _jaas(source: BrokerFiles, plugin: Element, users: Users) -> _Anonymous:
    if tag(plugin) == "jaasDualAuthenticationPlugin":
        source.note("logins by certificate were not carried over")
    modules = jaas.read_modules(source, source.value(plugin, "configuration", "activemq-domain"))
    for module in modules:
        for name, password in module.passwords.items():
            groups = jaas.log_in(modules, name, password)
            if name in users:
                source.note(f"{name} is in several files, and only the first was used")
            elif groups is None:
                source.note(f"the user {name} was left out: another login module must agree")
            else:
                _add(source, users, name, password, groups)
    guest = next((module.guest for module in modules if module.guest), None)
    groups = jaas.log_in(modules, None, None)
    return (guest[0], groups) if guest and groups is not None else None
