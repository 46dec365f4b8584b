"""An authorization map, as rules."""

import re
from xml.etree.ElementTree import Element

from mqgate.importers.activemq.source import Source, Unknown, children, comma_separated, tag
from mqgate.protocols.activemq import destinations
from mqgate.protocols.activemq.destinations import BadName, Kind

Rule = dict[str, object]
_Resources = dict[str, object]

_ACTIONS = {"read": ["read"], "write": ["write"], "admin": ["create", "delete"]}
_GROUP_CLASS = "org.apache.activemq.jaas.GroupPrincipal"
_TEMP = "tempDestinationAuthorizationEntry"
_PARTS = ("authorizationEntries", _TEMP, "defaultEntry")
_EVERYTHING: _Resources = {"queue": "*", "topic": "*"}
_SPECIAL = re.compile(r"[*+#>$]")


def _pattern(name: str) -> object:
    words = name.split(".")
    texts = [word for word in words if word not in ("*", ">")]
    if not any(map(_SPECIAL.search, texts)):
        return ".".join("+" if word == "*" else word for word in words)
    if texts == words:
        return {"literal": name}
    below = r"(\..*)?" if words[-1] == ">" else ""
    steps = ("[^.]*" if word == "*" else re.escape(word) for word in words if word != ">")
    return {"regex": r"\.".join(steps) + below}


class _Writer:
    def __init__(self, source: Source, anonymous: str | None) -> None:
        self.rules: list[Rule] = []
        self._source = source
        self._anonymous = anonymous
        # The broker can vet each message for each consumer, in code that cannot be read here.
        self._reads = not (
            children(source.broker, "messageAuthorizationPolicy")
            or "messageAuthorizationPolicy" in source.broker.attrib
        )
        if not self._reads:
            source.note("the broker has a messageAuthorizationPolicy, so nobody was given `read`")

    def allow(self, groups: tuple[str, ...], actions: list[str], resources: _Resources) -> None:
        actions = [action for action in actions if self._reads or action != "read"]
        who: Rule = {"groups": list(groups)}
        if "*" in groups:
            # To the broker, everybody includes those who did not log in.
            who = {"users": ["*", self._anonymous] if self._anonymous else "*"}
        if groups and actions:
            self.rules.append({"brokers": "activemq", **who, "allow": actions, **resources})

    def entry(self, entry: Element, group_class: str, resources: _Resources | None = None) -> None:
        label = entry.get("queue") or entry.get("topic") or f"<{tag(entry)}>"
        try:
            if len(entry) or tag(entry) not in ("authorizationEntry", _TEMP):
                raise Unknown("it is not written with plain attributes")
            if self._source.value(entry, "groupClass", group_class) != _GROUP_CLASS:
                raise Unknown("its groupClass is not the usual one")
            resources = resources or self._resources(entry)
            granted: dict[tuple[str, ...], list[str]] = {}
            for right, actions in _ACTIONS.items():
                groups = tuple(sorted(comma_separated(self._source.value(entry, right))))
                granted.setdefault(groups, []).extend(actions)
        except (Unknown, BadName) as cause:
            self._source.note(f"the entry for {label} was left out: {cause}")
            return
        for groups, actions in granted.items():
            self.allow(groups, actions, resources)

    def _resources(self, entry: Element) -> _Resources:
        kinds = [kind for kind in (Kind.QUEUE, Kind.TOPIC) if kind.name.lower() in entry.attrib]
        if len(kinds) != 1 or {"tempQueue", "tempTopic", "destination"} & set(entry.attrib):
            raise Unknown("it does not name just a queue or just a topic")
        name = self._source.value(entry, kinds[0].name.lower())
        patterns: dict[str, list[object]] = {}
        for part in destinations.read(kinds[0], name.strip(destinations.PADDING)):
            if part.temporary:
                raise Unknown("the broker does not apply it to temporary destinations")
            patterns.setdefault(part.kind.name.lower(), []).append(_pattern(part.name))
        return {kind: each[0] if len(each) == 1 else each for kind, each in patterns.items()}


def read_rules(source: Source, plugin: Element | None, anonymous: str | None) -> list[Rule]:
    writer = _Writer(source, anonymous)
    every_action = [action for actions in _ACTIONS.values() for action in actions]
    if plugin is None:
        source.note("there is no authorization plugin, so every user may do everything")
        writer.allow(("*",), every_action, {**_EVERYTHING, "temp": "*"})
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
            writer.entry(entry, group_class, {"temp": "*"})
        if set(_PARTS) & set(table.attrib) or any(tag(part) not in _PARTS for part in table):
            source.note("parts of the authorization map are defined elsewhere, and were left out")
        elif not children(table, _TEMP):
            source.note(f"there is no {_TEMP}, so everybody may use temporary destinations")
            writer.allow(("*",), every_action, {"temp": "*"})
    # The broker asks for no right to use XA.
    writer.allow(("*",), ["write"], {"transaction": "xa"})
    if source.broker.get("schedulerSupport", "").lower() == "true":
        source.note("ActiveMQ.Scheduler.Management now needs a rule that spells out its name")
    return writer.rules
