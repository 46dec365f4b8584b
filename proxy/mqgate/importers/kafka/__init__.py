"""Kafka's JAAS files, the output of `kafka-acls.sh --list`, and server.properties."""

import re
from collections.abc import Sequence
from pathlib import Path

import javaproperties

from mqgate.faults import Fault, FileError, Origin
from mqgate.importers.kafka import acls, jaas
from mqgate.importers.kafka.rules import translate
from mqgate.importers.result import Imported, read_text

_LISTING = re.compile(r"^\s*(Current ACLs for resource|\(principal=)", re.I | re.M)
_ONE_PRINCIPAL = re.compile(r"^ACLs for principal ", re.M)
_JAAS_SECTION = re.compile(r"^[ \t]*[\w.-]+\s*\{", re.M)
_BROKER_KEYS = ("broker.id", "node.id", "listeners", "log.dirs", "authorizer.class.name")
_SUPER_USERS = "super.users"
_OPEN = "allow.everyone.if.no.acl.found"


def convert(paths: Sequence[Path]) -> Imported:
    imported = Imported()
    passwords: list[tuple[str, str]] = []
    entries: list[acls.Acl] = []
    settings: dict[str, tuple[str, Origin]] = {}
    for path in paths:
        text = read_text(path)
        if _LISTING.search(text):
            entries += acls.read(text, str(path))
            if _ONE_PRINCIPAL.search(text):
                imported.notes.append(
                    f"{path} lists only some principals' ACLs, so a deny for User:* may be missing:"
                    " list them again without --principal."
                )
        elif _JAAS_SECTION.search(text):
            passwords += jaas.read_file(text, Origin(str(path)))
        else:
            passwords += _read_properties(text, str(path), settings)

    supers = [each.strip() for each in settings.get(_SUPER_USERS, ("",))[0].split(";")]
    open_by_default = settings.get(_OPEN, ("false",))[0].lower() == "true"
    named = translate(entries, list(filter(None, supers)), open_by_default, imported)
    _add_users(passwords, named, imported)
    if open_by_default and not entries:
        imported.notes.append(f"{_OPEN} is true and no ACLs were given, so everything is allowed.")
    return imported


def _read_properties(
    text: str, file: str, settings: dict[str, tuple[str, Origin]]
) -> list[tuple[str, str]]:
    """Adds to `settings`, and returns the users of the file's inline JAAS entries."""
    found: dict[str, tuple[str, Origin]] = {}
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                found[element.key] = element.value.strip(), Origin(file, line)
            line += element.source.count("\n")
    except javaproperties.InvalidUEscapeError:
        raise FileError(Fault(Origin(file, line), "a \\u escape needs four hex digits")) from None
    inline = [entry for key, entry in found.items() if key.endswith("sasl.jaas.config")]
    if not inline and found.keys().isdisjoint((_SUPER_USERS, _OPEN, *_BROKER_KEYS)):
        cause = "this is not a JAAS file, server.properties or the output of kafka-acls.sh --list"
        raise FileError(Fault(Origin(file), cause))
    if _OPEN in found and found[_OPEN][0].lower() not in ("true", "false"):
        raise FileError(Fault(found[_OPEN][1], f"{_OPEN} must be true or false"))
    for key in found.keys() & {_SUPER_USERS, _OPEN}:
        value, origin = settings.setdefault(key, found[key])
        if value != found[key][0]:
            raise FileError(Fault(found[key][1], f"{key} differs from its value at {origin}"))
    return [user for value, origin in inline for user in jaas.read_entry(value, origin)]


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
