"""An authorization map, as rules."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from mqgate.brokers.activemq import destinations, permissions
from mqgate.brokers.activemq.destinations import BadName, Destination, Kind
from mqgate.brokers.activemq.importer.source import (
    BrokerFiles,
    Unknown,
    children,
    comma_separated,
    tag,
)

Rule = dict[str, object]

_ACTIONS = {"read": ["read"], "write": ["write"], "admin": ["create", "delete"]}
_GROUP_CLASS = "org.apache.activemq.jaas.GroupPrincipal"
_TEMP = "tempDestinationAuthorizationEntry"
_POLICY = "messageAuthorizationPolicy"
_PARTS = ("authorizationEntries", _TEMP, "defaultEntry")
_EVERYTHING = (Destination(Kind.QUEUE, ">"), Destination(Kind.TOPIC, ">"))
_TEMPORARY = (Destination(Kind.TEMP_QUEUE, ">"),)
_RESERVED = (
    *permissions.RESERVED,
    permissions.Reserved("ActiveMQ.Scheduler.Management", "", (Kind.QUEUE, Kind.TOPIC), ("write",)),
)
_SPECIAL = re.compile(r"[*+#>$]")


def _pattern(name: str) -> object:
    if name == ">":
        return "*"
    words = name.split(".")
    texts = [word for word in words if word not in ("*", ">")]
    if not any(map(_SPECIAL.search, texts)):
        return ".".join("+" if word == "*" else word for word in words)
    if texts == words:
        return {"literal": name}
    below = r"(\..*)?" if words[-1] == ">" else ""
    steps = ("[^.]*" if word == "*" else re.escape(word) for word in words if word != ">")
    return {"regex": r"\.".join(steps) + below}


def _resources(parts: Iterable[Destination]) -> dict[str, object]:
    patterns: dict[str, list[object]] = {}
    for part in parts:
        kind = "temp" if part.temporary else part.kind.name.lower()
        patterns.setdefault(kind, []).append(_pattern(part.name))
    return {kind: each[0] if len(each) == 1 else each for kind, each in patterns.items()}


def _reserved(action: str, parts: Sequence[Destination]) -> Iterator[Destination]:
    """The reserved destinations that `parts` take in, and that mqgate wants spelt out."""
    for part, family in itertools.product(parts, _RESERVED):
        if (reached := family.reached_by(action, part)) and reached != part:
            yield reached


class _Writer:
    def __init__(self, source: BrokerFiles, anonymous: str | None) -> None:
        self.rules: list[Rule] = []
        self._source = source
        # To the broker, everybody includes those who did not log in.
        self.everybody: object = ["*", anonymous] if anonymous else "*"
        self.in_any_group = self.everybody  # whom the group `*` stands for
        # The broker, or one of its connectors, can vet each message for each consumer, in code
        # that cannot be read here.
        self._reads = not any(
            _POLICY in (tag(each), each.get("name"), *each.attrib) for each in source.broker.iter()
        )
        if not self._reads:
            source.note("the broker has a messageAuthorizationPolicy, so nobody was given `read`")

    def allow(self, who: Rule, actions: list[str], parts: Sequence[Destination]) -> None:
        actions = [action for action in actions if self._reads or action != "read"]
        if not actions or not all(who.values()):
            return
        start = {"brokers": "activemq", **who}
        self.rules.append({**start, "allow": actions, **_resources(parts)})
        reserved: dict[tuple[Destination, ...], list[str]] = {}
        for action in actions:
            if reached := tuple(dict.fromkeys(_reserved(action, parts))):
                reserved.setdefault(reached, []).append(action)
        for reached, granted in reserved.items():
            self.rules.append({**start, "allow": granted, **_resources(reached)})

    def entry(self, entry: Element, group_class: str, parts: Sequence[Destination] = ()) -> None:
        label = entry.get("queue") or entry.get("topic") or f"<{tag(entry)}>"
        try:
            if len(entry) or tag(entry) not in ("authorizationEntry", _TEMP):
                raise Unknown("it is not written with plain attributes")
            if self._source.value(entry, "groupClass", group_class) != _GROUP_CLASS:
                raise Unknown("its groupClass is not the usual one")
            parts = parts or self._parts(entry)
            granted: dict[tuple[str, ...], list[str]] = {}
            for right, actions in _ACTIONS.items():
                groups = tuple(sorted(comma_separated(self._source.value(entry, right))))
                granted.setdefault(groups, []).extend(actions)
        except (Unknown, BadName) as cause:
            self._source.note(f"the entry for {label} was left out: {cause}")
            return
        for groups, actions in granted.items():
            who: Rule = {"users": self.in_any_group} if "*" in groups else {"groups": list(groups)}
            self.allow(who, actions, parts)

    def _parts(self, entry: Element) -> tuple[Destination, ...]:
        kinds = [kind for kind in (Kind.QUEUE, Kind.TOPIC) if kind.name.lower() in entry.attrib]
        if len(kinds) != 1 or {"tempQueue", "tempTopic", "destination"} & set(entry.attrib):
            raise Unknown("it does not name just a queue or just a topic")
        name = self._source.value(entry, kinds[0].name.lower())
        parts = destinations.read(kinds[0], name.strip(destinations.PADDING))
        if any(part.temporary for part in parts):
            raise Unknown("the broker does not apply it to temporary destinations")
        return parts


def read_rules(
    source: BrokerFiles, plugin: Element | None, anonymous: str | None, grouped: list[str] | None
) -> list[Rule]:
    """`grouped` are the users whom the group `*` stands for, if that is not all of them."""
    writer = _Writer(source, anonymous)
    everybody = {"users": writer.everybody}
    if grouped is not None:
        writer.in_any_group = grouped
    every_action = [action for actions in _ACTIONS.values() for action in actions]
    if plugin is None:
        source.note("there is no authorization plugin, so every user may do everything")
        writer.allow(everybody, every_action, _EVERYTHING + _TEMPORARY)
    elif not (maps := children(plugin, "map", "authorizationMap")):
        source.note("only an inline <authorizationMap> can be read, so no rules were written")
        return []
    else:
        (table, *_) = maps
        group_class = table.get("groupClass", _GROUP_CLASS)
        for entry in children(table, "authorizationEntries", "*"):
            writer.entry(entry, group_class)
        for entry in children(table, "defaultEntry", "*"):
            writer.entry(entry, group_class, _EVERYTHING)
        for entry in children(table, _TEMP, "*"):
            writer.entry(entry, group_class, _TEMPORARY)
        if set(_PARTS) & set(table.attrib) or any(tag(part) not in _PARTS for part in table):
            source.note("parts of the authorization map are defined elsewhere, and were left out")
        elif not children(table, _TEMP):
            source.note(f"there is no {_TEMP}, so everybody may use temporary destinations")
            writer.allow(everybody, every_action, _TEMPORARY)
    # The broker asks for no right to use XA.
    xa = {"brokers": "activemq", **everybody, "allow": ["write"], "transaction": "xa"}
    return [*writer.rules, xa]
