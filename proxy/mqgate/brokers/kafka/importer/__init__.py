"""A Kafka cluster's users, ACLs and quotas: from its files, its tools' output, or Strimzi."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

import javaproperties

from mqgate.brokers.kafka.client_settings import setting_warning
from mqgate.brokers.kafka.importer import (
    acls,
    configs,
    jaas,
    logins,
    manifests,
    metadata_dump,
    strimzi,
)
from mqgate.brokers.kafka.importer.entities import Entities
from mqgate.brokers.kafka.importer.rules import translate
from mqgate.config.imported import Imported, joined, read_lines
from mqgate.config.spelling import one_or_list
from mqgate.diagnostics import ConfigError, Diagnostic, Origin
from mqgate.identity.users import is_name

_LINES_THAT_TELL_A_DUMP = 100
_JAAS_SECTION = re.compile(r"^[ \t]*[\w.-]+\s*\{", re.M)
_AUTHORIZER = "authorizer.class.name"
_ZOOKEEPER_AUTHORIZERS = "kafka.security."  # their package
_BROKER_KEYS = ("broker.id", "node.id", "listeners", "log.dirs", "zookeeper.connect", _AUTHORIZER)
_SUPER_USERS = "super.users"
_OPEN = "allow.everyone.if.no.acl.found"
_NO_AUTHORIZER = (
    f"the broker has no authorizer ({_AUTHORIZER}), so it lets every user do everything"
)
_ONLY_STRIMZIS_ACLS = (
    "The broker may have ACLs that no KafkaUser shows, such as a deny for User:*. Give the output"
    " of kafka-acls.sh --list too, and its ACLs are taken in place of theirs."
)
_NO_LISTING = "ACLs are in none of the broker's files: give the output of kafka-acls.sh --list too"


@dataclass
class _Sources:
    """What the files hold. Each is known by its content, whatever its name."""

    entries: list[acls.Acl] = field(default_factory=list)
    jaas_files: list[jaas.Sections] = field(default_factory=list)
    brokers: list[logins.Settings] = field(default_factory=list)
    dumps: list[metadata_dump.Dump] = field(default_factory=list)
    resources: list[manifests.Value] = field(default_factory=list)
    entities: Entities = field(default_factory=Entities)
    has_listing: bool = False
    no_authorizer: bool = False

    def read(self, path: Path, notes: list[str]) -> None:
        file, rest = str(path), read_lines(path)
        first = list(islice(rest, _LINES_THAT_TELL_A_DUMP))
        if metadata_dump.is_dump(first):  # which may be too long to hold
            self.dumps += metadata_dump.read(chain(first, rest), file)
            return
        text = joined(chain(first, rest), path)
        if strimzi.is_manifest(text):
            self.resources += manifests.resources(text, file)
        elif configs.is_description(text):
            configs.read_description(text, file, self.entities)
        elif configs.is_zookeeper_output(text):
            configs.read_zookeeper_output(text, file, self.entities)
        elif acls.lacks_authorizer(text):
            self.no_authorizer = True
        elif acls.is_listing(text):
            self.has_listing = True
            self.entries += acls.read(text, file)
            if not text.strip():
                notes.append(f"{path} is empty, and is taken for a list with no ACL.")
        elif not _JAAS_SECTION.search(text):
            self.brokers.append(_read_properties(text, file))
        elif sections := jaas.read_file(text, Origin(file)):
            self.jaas_files.append(sections)
        else:
            notes.append(
                f"{path} has no {jaas.SERVER} section, so it holds no login of Kafka's clients."
            )


def convert(paths: Sequence[Path]) -> Imported:
    imported, sources = Imported(), _Sources()
    for path in paths:
        sources.read(path, imported.notes)
    entries, entities = sources.entries, sources.entities
    brokers, files = sources.brokers, sources.jaas_files
    if sources.dumps:
        entries += metadata_dump.replay(sources.dumps, entities, imported.notes)
    operated = strimzi.read(sources.resources, entities, imported.notes)
    is_from_broker = bool(entries)  # and so whole, and in force
    if operated.passwords and not is_from_broker:
        entries = operated.acls
        imported.notes.append(_ONLY_STRIMZIS_ACLS)
    listed = sources.has_listing or bool(sources.dumps or operated.passwords)
    no_authorizer = sources.no_authorizer or operated.lacks_authorizer

    authorizers = [each[_AUTHORIZER][0] for each in brokers if each.get(_AUTHORIZER, ("",))[0]]
    is_whole = any(each.keys() & {"listeners", "zookeeper.connect"} for each in brokers)
    no_authorizer |= is_whole and not authorizers
    has_zookeeper = any(name.startswith(_ZOOKEEPER_AUTHORIZERS) for name in authorizers)
    if has_zookeeper or entities.in_zookeeper:
        entries = [acl._replace(in_zookeeper=True) for acl in entries]
    supers, default = _agreed(brokers, _SUPER_USERS), _agreed(brokers, _OPEN)
    open_by_default = default is not None and default[0].lower() == "true"
    if default and open_by_default and not is_from_broker:
        cause = f"with {_OPEN}, only ACLs close anything: give the output of kafka-acls.sh --list"
        raise ConfigError(Diagnostic(default[1], cause))
    principals = [each.strip() for each in supers[0].split(";")] if supers else []
    principals = [*filter(None, principals), *operated.supers]
    named = translate(entries, principals, open_by_default, imported)
    named |= entities.translate_quotas(imported) | entities.scram_users
    passwords = list(logins.passwords(brokers, files))
    # `${…}` stands for a value that the broker looks up elsewhere.
    usable = [(name, "" if re.search(r"\$\{.*\}", word) else word) for name, word in passwords]
    usable += operated.passwords.items()
    verifiers = entities.verifiers(partial(logins.checks_verifiers, brokers), imported.notes)
    _add_users(named, usable, verifiers, operated.certified, imported)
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
        "no PlainLoginModule that a client's listener uses names one, nor an ACL or SCRAM entry"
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
        imported.why_no_rules = "by these files, the cluster has no ACL"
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
        cause = (
            "this is not a JAAS file, server.properties, a KafkaUser, or the output of"
            " kafka-acls.sh --list, kafka-configs.sh --describe or kafka-dump-log.sh"
        )
        raise ConfigError(Diagnostic(Origin(file), cause))
    if _OPEN in found and found[_OPEN][0].lower() not in ("true", "false"):
        raise ConfigError(Diagnostic(found[_OPEN][1], f"{_OPEN} must be true or false"))
    return found


def _add_users(
    named: set[str],
    passwords: list[tuple[str, str]],
    verifiers: dict[str, list[str]],
    certified: set[str],
    imported: Imported,
) -> None:
    known: dict[str, dict[str, None]] = {name: {} for name in sorted(named)}
    for name, password in passwords:
        known.setdefault(name, {}).update({password: None} if password else {})
    for name, own in known.items():
        if not is_name(name):
            imported.notes.append(f"The user {name!r} is left out: mqgate allows no such name.")
            continue
        secrets = {"password": [*own], "password_hash": verifiers.get(name)}
        imported.users[name] = {key: one_or_list(it) for key, it in secrets.items() if it}
    if lacking := [it for it, user in imported.users.items() if not user and it not in certified]:
        imported.notes.append(
            f"These files hold no password for {', '.join(lacking)}:"
            " set one with `mqgate user passwd`, unless they log in by certificate or anonymously."
        )
