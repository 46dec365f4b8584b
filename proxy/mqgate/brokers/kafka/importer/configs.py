"""Users' entries and quotas, as `kafka-configs.sh --describe` and ZooKeeper's shell print them."""

import json
import re
from urllib.parse import unquote_plus

from mqgate.brokers.kafka.importer.acls import CHATTER, check_line
from mqgate.brokers.kafka.importer.entities import Entities, Entity
from mqgate.diagnostics import ConfigError, Diagnostic, Origin

_START = r"(?:Quota configs|SCRAM credential configs|Configs) for "
_FAILURE = r"Error (?:while executing config command|retrieving SCRAM)"
_LINE = re.compile(rf"{_START}(?P<entity>.*) are(?P<values>(?: [\w-]+=.*)?)", re.I)
_ENTITIES = tuple(
    re.compile(", ".join(rf"(?:(?:the )?default ({it})|({it}) '(.*)')" for it in types), re.I)
    for types in (("user-principal", "client-id"), ("user-principal|client-id|ip",))
)
# A comma ends a value, except between the parts of a SCRAM credential.
_VALUE_END = re.compile(r",\s*(?!\s|salt=|stored_key=|server_key=|iterations=)", re.I)
_CREDENTIAL_PARTS = ("iterations", "salt", "stored_key", "server_key")
_ZOOKEEPER_WARNING = "Use --bootstrap-server instead"

_NODE = re.compile(r"/config((?:/(?:users|clients|ips)/[^/\s'\"]+){1,2})")
_NODE_CONTENT = re.compile(r'\{\s*"(?:version|config)"\s*:.*', re.I)
_NODE_TYPES = {"users": "user", "clients": "client-id", "ips": "ip"}


def is_description(text: str) -> bool:
    return bool(re.search(rf"^[ \t]*(?:{_START}|{_FAILURE})", text, re.I | re.M))


def read_description(text: str, file: str, entities: Entities) -> None:
    """With `--zookeeper`, the tool prints whole SCRAM credentials. Otherwise only iterations."""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        origin = Origin(file, number)
        if not line or CHATTER.match(line) or line.startswith(_ZOOKEEPER_WARNING):
            continue
        if re.match(_FAILURE, line, re.I):
            raise ConfigError(Diagnostic(origin, "kafka-configs.sh failed, so this is not whole"))
        check_line(line, origin)
        found = _LINE.fullmatch(line)
        entity = _entity(found["entity"]) if found else None
        if not (found and entity):
            cause = "expected a line of kafka-configs.sh --describe for users, clients or ips"
            raise ConfigError(Diagnostic(origin, cause))
        for pair in filter(None, _VALUE_END.split(found["values"].strip())):
            key, _, value = pair.partition("=")
            _add(entities, entity, key, value, origin)


def _entity(text: str) -> Entity | None:
    for pattern in _ENTITIES:
        if found := pattern.fullmatch(text):
            parts = found.groups()
            return {
                (default or named).lower().removesuffix("-principal"): name
                for default, named, name in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
            }
    return None


def is_zookeeper_output(text: str) -> bool:
    return bool(re.search(r'\{\s*"version"\s*:\s*1\s*,\s*"config"\s*:', text, re.I))


def read_zookeeper_output(text: str, file: str, entities: Entities) -> None:
    """Each node's path, and then its JSON on one line. The rest is the shell's own talk."""
    entity: Entity | None = None
    entities.in_zookeeper = True
    for number, line in enumerate(text.split("\n"), 1):
        origin = Origin(file, number)
        if node := _NODE.search(line):
            _, *steps = node[1].split("/")
            entity = {
                _NODE_TYPES[kind]: None if name == "<default>" else unquote_plus(name)
                for kind, name in zip(steps[::2], steps[1::2], strict=True)
            }
        if not (content := _NODE_CONTENT.search(line)):
            continue
        if entity is None:
            cause = "this entry names no user: put its path, /config/users/NAME, on the line before"
            raise ConfigError(Diagnostic(origin, cause))
        try:
            pairs = json.loads(content[0])["config"].items()
        except (ValueError, KeyError, AttributeError, RecursionError):
            cause = 'expected a whole {"version":1,"config":{…}} on one line'
            raise ConfigError(Diagnostic(origin, cause)) from None
        for key, value in pairs:
            _add(entities, entity, key, str(value), origin)
        entity = None


def _add(entities: Entities, entity: Entity, key: str, value: str, origin: Origin) -> None:
    if not key.upper().startswith("SCRAM-"):
        return entities.add_quota(entity, key.lower(), value, origin)
    user = entity.get("user")
    if user is None or len(entity) > 1:
        return None  # Kafka looks a credential up by the user's name alone
    pairs = (each.strip().partition("=") for each in value.split(","))
    parts = {name.lower(): part for name, _, part in pairs}
    if parts.keys() == {"iterations"}:
        return entities.scram_users.add(user)
    entities.in_zookeeper = True
    whole = tuple(parts.get(name, "") for name in _CREDENTIAL_PARTS)
    return entities.add_verifier(user, key.upper(), whole, origin)
