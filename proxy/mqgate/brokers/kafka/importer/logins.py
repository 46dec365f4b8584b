"""Which passwords a broker accepts from clients, by its settings and its JAAS files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mqgate.brokers.kafka.importer import jaas
from mqgate.diagnostics import Origin

Settings = Mapping[str, tuple[str, Origin]]

_INLINE = re.compile(r"listener\.name\.(.+)\.plain\.sasl\.jaas\.config")


class _Listener(NamedTuple):
    name: str  # in lower case
    settings: Settings

    def own(self, key: str) -> tuple[str, Origin] | None:
        return self.settings.get(f"listener.name.{self.name}.{key}")

    def has_builtin_handler(self, mechanism: str) -> bool:
        handler = self.own(f"{mechanism}.sasl.server.callback.handler.class")
        return not handler or handler[0].startswith("org.apache.kafka.")


def passwords(
    brokers: Sequence[Settings], files: Sequence[jaas.Sections]
) -> Iterator[tuple[str, str]]:
    """Users and passwords. A password is empty where the broker checks it in another way."""
    for listener in _client_listeners(brokers, files):
        builtin = listener.has_builtin_handler("plain")
        for users in _entries(listener, files):
            yield from ((name, word if builtin else "") for name, word in users.items())


def checks_verifiers(brokers: Sequence[Settings], mechanism: str) -> bool:
    """Whether a client can log in with a stored SCRAM verifier. True if the files do not tell."""
    mechanism = mechanism.lower()
    listeners = _declared_by_all(brokers, mechanism)
    return listeners is None or any(each.has_builtin_handler(mechanism) for each in listeners)


def written(brokers: Sequence[Settings], files: Sequence[jaas.Sections]) -> set[tuple[str, str]]:
    """Every user and password in the files, whether or not a client could use it."""
    entries = [users for sections in files for users in sections.values()]
    for settings in brokers:
        inline = (entry for key, entry in settings.items() if key.endswith("sasl.jaas.config"))
        entries += [jaas.read_entry(*entry) for entry in inline]
    return {login for users in entries for login in users.items()}


def _entries(listener: _Listener, files: Sequence[jaas.Sections]) -> list[jaas.Users]:
    """Kafka takes the first that exists: the inline entry, the listener's section, KafkaServer."""
    if inline := listener.own("plain.sasl.jaas.config"):
        return [jaas.read_entry(*inline)]
    section = f"{listener.name}.{jaas.SERVER}"
    return [sections.get(section, sections.get(jaas.SERVER, {})) for sections in files]


def _client_listeners(
    brokers: Sequence[Settings], files: Sequence[jaas.Sections]
) -> list[_Listener]:
    if (declared := _declared_by_all(brokers, "plain")) is not None:
        return declared
    # With no `listeners`, the only ones known to exist are those that an entry or a section names.
    merged = {key: value for settings in brokers for key, value in settings.items()}
    names = [found[1] for found in map(_INLINE.fullmatch, merged) if found]
    names += [section.rpartition(".")[0] for sections in files for section in sections]
    named = [name for name in dict.fromkeys(names) if name and name == name.lower()]
    return [_Listener(name, merged) for name in named or [""]]


def _declared_by_all(brokers: Sequence[Settings], mechanism: str) -> list[_Listener] | None:
    """None if no file has `listeners`."""
    if not (declared := [settings for settings in brokers if "listeners" in settings]):
        return None
    rest = {key: it for each in brokers if "listeners" not in each for key, it in each.items()}
    return [each for settings in declared for each in _declared({**rest, **settings}, mechanism)]


def _declared(settings: Settings, mechanism: str) -> Iterator[_Listener]:
    """Those that enable it, but for the controllers' and one that is only for other brokers."""

    def items(key: str) -> list[str]:
        return [each.strip().lower() for each in settings.get(key, ("",))[0].split(",")]

    protocols = dict(each.partition(":")[::2] for each in items("listener.security.protocol.map"))
    names = [each.partition("://")[0] for each in items("listeners")]
    names = [name for name in names if name not in items("controller.listener.names")]
    inner = items("inter.broker.listener.name") + items("security.inter.broker.protocol")
    with_sasl = [name for name in names if protocols.get(name, name).startswith("sasl_")]
    for name in [name for name in with_sasl if name not in inner] or with_sasl:
        own = f"listener.name.{name}.sasl.enabled.mechanisms"
        if mechanism in items(own if own in settings else "sasl.enabled.mechanisms"):
            yield _Listener(name, settings)
