"""The output of `kafka-acls.sh --list`, in each form that it has had since Kafka 0.10."""

import re
from typing import NamedTuple

from mqgate.diagnostics import ConfigError, Diagnostic, Origin

_RESOURCES = (
    re.compile(
        r"Current ACLs for resource `ResourcePattern\(resourceType=(?P<kind>\w+),"
        r" name=(?P<name>.*), patternType=(?P<form>LITERAL|PREFIXED)\)`:",
        re.I,
    ),
    # Up to Kafka 2.3. Before 2.0, every name is literal, and the form is not shown.
    re.compile(
        r"Current ACLs for resource `(?P<kind>\w+):(?:(?P<form>LITERAL|PREFIXED):)?(?P<name>.*)`:",
        re.I,
    ),
)
_ENTRIES = (
    re.compile(
        r"\(principal=(?P<who>.*), host=(?P<host>\S+), operation=(?P<operation>\w+),"
        r" permissionType=(?P<effect>ALLOW|DENY)\)",
        re.I,
    ),
    re.compile(
        r"(?P<who>.*) has (?P<effect>Allow|Deny) permission for operations: (?P<operation>\w+)"
        r" from hosts: (?P<host>\S+)",
        re.I,
    ),
)
# What the tool and its JVM print beside the list.
CHATTER = re.compile(r"SLF4J|log4j|Picked up |Warning: |\[\d{4}-\d\d-\d\d |#")
_FAILURE = "Error while executing ACL command"
_MAX_LINE_LENGTH = 40_000  # a name has at most 32,767 bytes


class Acl(NamedTuple):
    """`kind` and `operation` are in lower case, with no underscores."""

    kind: str
    name: str
    prefixed: bool
    principal: str
    host: str
    operation: str
    allows: bool
    origin: Origin
    in_zookeeper: bool  # known to be from a cluster without KRaft


def _first(patterns: tuple[re.Pattern[str], ...], line: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(line) for pattern in patterns)), None)


def folded(word: str) -> str:
    return re.sub("[_-]", "", word.lower())


def is_listing(text: str) -> bool:
    """With no ACL to list, the tool prints nothing of its own."""
    start = rf"^[ \t]*(Current ACLs for resource|\(principal=|{_FAILURE})"
    lines = filter(None, map(str.strip, text.split("\n")))
    return bool(re.search(start, text, re.I | re.M)) or all(map(CHATTER.match, lines))


def lacks_authorizer(text: str) -> bool:
    """Whether the tool failed for that reason."""
    return bool(re.search(rf"^{_FAILURE}.*No Authorizer is configured", text, re.I | re.M))


def check_line(line: str, origin: Origin) -> None:
    """Of a tool's output."""
    if len(line) > _MAX_LINE_LENGTH:
        raise ConfigError(Diagnostic(origin, f"this line has over {_MAX_LINE_LENGTH} characters"))
    if re.search(r"[\0-\b\x0e-\x1f]", line):
        cause = "this line holds a control character or a colour code"
        raise ConfigError(Diagnostic(origin, cause))


def read(text: str, file: str) -> list[Acl]:
    """Every line must be understood, since one that is passed over could be a deny."""
    acls = []
    resource = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        origin = Origin(file, number)
        if not line or CHATTER.match(line):
            continue
        if line.startswith(_FAILURE):
            raise ConfigError(Diagnostic(origin, "kafka-acls.sh failed, so this is no whole list"))
        if line.startswith("ACLs for principal "):
            cause = "this list lacks other ACLs, such as a deny for User:*: leave out --principal"
            raise ConfigError(Diagnostic(origin, cause))
        check_line(line, origin)
        if heading := _first(_RESOURCES, line):
            resource = heading
        elif resource and (entry := _first(_ENTRIES, line)):
            acl = Acl(
                folded(resource["kind"]),
                resource["name"],
                (resource["form"] or "").upper() == "PREFIXED",
                entry["who"],
                entry["host"],
                folded(entry["operation"]),
                entry["effect"].upper() == "ALLOW",
                origin,
                resource.re is not _RESOURCES[0],
            )
            acls.append(acl)
        else:
            cause = "expected `Current ACLs for resource …`, or `(principal=…)` after such a line"
            raise ConfigError(Diagnostic(origin, cause))
    return acls
