"""Kafka's JAAS files, the output of `kafka-acls.sh --list`, and server.properties."""

import re
from collections.abc import Sequence
from pathlib import Path

import javaproperties

from mqgate.brokers.kafka.client_settings import setting_warning
from mqgate.brokers.kafka.importer import acls, jaas, logins
from mqgate.brokers.kafka.importer.rules import translate
from mqgate.config.imported import Imported, read_text
from mqgate.diagnostics import ConfigError, Diagnostic, Origin

_JAAS_SECTION = re.compile(r"^[ \t]*[\w.-]+\s*\{", re.M)
_AUTHORIZER = "authorizer.class.name"
_ZOOKEEPER_AUTHORIZERS = "kafka.security."  # their package
_BROKER_KEYS = ("broker.id", "node.id", "listeners", "log.dirs", "zookeeper.connect", _AUTHORIZER)
_SUPER_USERS = "super.users"
_OPEN = "allow.everyone.if.no.acl.found"
_NO_AUTHORIZER = (
    f"the broker has no authorizer ({_AUTHORIZER}), so it lets every user do everything"
)
_NO_LISTING = "ACLs are in none of the broker's files: give the output of kafka-acls.sh --list too"


def convert(paths: Sequence[Path]) -> Imported:
    imported = Imported()
    entries: list[acls.Acl] = []
    files: list[jaas.Sections] = []
    brokers: list[logins.Settings] = []
    listed = no_authorizer = False
    for path in paths:
        text = read_text(path)
        if acls.lacks_authorizer(text):
            no_authorizer = True
        elif acls.is_listing(text):
            listed = True
            entries += acls.read(text, str(path))
            if not text.strip():
                imported.notes.append(f"{path} is empty, and is taken for a list with no ACL.")
        elif not _JAAS_SECTION.search(text):
            brokers.append(_read_properties(text, str(path)))
        elif sections := jaas.read_file(text, Origin(str(path))):
            files.append(sections)
        else:
            imported.notes.append(
                f"{path} has no {jaas.SERVER} section, so it holds no login of Kafka's clients."
            )

    authorizers = [each[_AUTHORIZER][0] for each in brokers if each.get(_AUTHORIZER, ("",))[0]]
    is_whole = any(each.keys() & {"listeners", "zookeeper.connect"} for each in brokers)
    no_authorizer |= is_whole and not authorizers
    if any(name.startswith(_ZOOKEEPER_AUTHORIZERS) for name in authorizers):
        entries = [acl._replace(in_zookeeper=True) for acl in entries]
    supers, default = _agreed(brokers, _SUPER_USERS), _agreed(brokers, _OPEN)
    open_by_default = default is not None and default[0].lower() == "true"
    if default and open_by_default and not entries:
        cause = f"with {_OPEN}, only ACLs close anything: give the output of kafka-acls.sh --list"
        raise ConfigError(Diagnostic(default[1], cause))
    principals = [each.strip() for each in supers[0].split(";")] if supers else []
    named = translate(entries, list(filter(None, principals)), open_by_default, imported)
    passwords = list(logins.passwords(brokers, files))
    _add_users(passwords, named, imported)
    if unused := {name for name, _ in logins.written(brokers, files) - {*passwords}}:
        imported.notes.append(
            f"A password of {', '.join(sorted(unused))} is left out: Kafka does not check it, or"
            " only on a listener for brokers or controllers."
        )
    if files and not any("listeners" in settings for settings in brokers):
        imported.notes.append(
            "No file has the broker's `listeners`, on which it depends which JAAS entries count:"
            " import again with its whole server.properties."
        )
    warnings = (setting_warning(key, it[0]) for each in brokers for key, it in each.items())
    imported.notes += dict.fromkeys(f"{it.text}: {it.remedy}." for it in warnings if it)
    imported.why_no_users = (
        "no PlainLoginModule that a client's listener uses names one, nor an ACL"
    )
    if no_authorizer:
        imported.why_no_rules = _NO_AUTHORIZER
        if imported.rules:
            imported.notes.append(f"These rules are stricter than Kafka was: {_NO_AUTHORIZER}.")
    elif not listed:
        imported.why_no_rules = _NO_LISTING
        if imported.rules:
            imported.notes.append(f"Only super users have rights, since {_NO_LISTING}.")
    elif not entries:
        imported.why_no_rules = "the output of kafka-acls.sh --list has no ACL"
    return imported


def _agreed(brokers: Sequence[logins.Settings], key: str) -> tuple[str, Origin] | None:
    """A setting that all the files which have it must agree on."""
    found = [settings[key] for settings in brokers if key in settings]
    for value, origin in found:
        if value != found[0][0]:
            raise ConfigError(Diagnostic(origin, f"{key} differs from its value at {found[0][1]}"))
    return found[0] if found else None


def _read_properties(text: str, file: str) -> logins.Settings:
    """Of a repeated key, the last counts."""
    found: dict[str, tuple[str, Origin]] = {}
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                found[element.key] = element.value.strip(), Origin(file, line)
            line += element.source.count("\n")
    except javaproperties.InvalidUEscapeError:
        raise ConfigError(
            Diagnostic(Origin(file, line), "a \\u escape needs four hex digits")
        ) from None
    inline = any(key.endswith("sasl.jaas.config") for key in found)
    if not inline and found.keys().isdisjoint((_SUPER_USERS, _OPEN, *_BROKER_KEYS)):
        cause = "this is not a JAAS file, server.properties or the output of kafka-acls.sh --list"
        raise ConfigError(Diagnostic(Origin(file), cause))
    if _OPEN in found and found[_OPEN][0].lower() not in ("true", "false"):
        raise ConfigError(Diagnostic(found[_OPEN][1], f"{_OPEN} must be true or false"))
    return found


def _add_users(passwords: list[tuple[str, str]], named: set[str], imported: Imported) -> None:
    known: dict[str, dict[str, None]] = {name: {} for name in sorted(named)}
    for name, password in passwords:
        own = known.setdefault(name, {})
        # `${…}` stands for a value that the broker looks up elsewhere.
        if password and not re.search(r"\$\{.*\}", password):
            own[password] = None
    for name, own in known.items():
        imported.users[name] = (
            {"password": [*own] if len(own) > 1 else next(iter(own))} if own else {}
        )
    if lacking := [name for name, own in known.items() if not own]:
        imported.notes.append(
            f"These files hold no password for {', '.join(lacking)}:"
            " set one with `mqgate user passwd`, unless they log in by certificate or anonymously."
        )
