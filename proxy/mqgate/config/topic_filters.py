"""MQTT's topic filters in rules and queries, which are read into each broker's own names.

The key that a filter stands under says which broker is meant. With RabbitMQ's `routing_key`,
`site/+/v1.2/#` is the glob `site.+.v1.2.>`. With ActiveMQ's `topic` it is `site.+.v1/2.>`.
"""

import re
from collections.abc import Iterator

from mqgate.policy import Pattern, Request
from mqgate.policy.pattern import WrittenFilter
from mqgate.policy.regexes import USER
from mqgate.spec import BrokerSpec, FilterSyntax, broker_specs

_TYPED = re.compile(r"""\{\s*(?P<form>\w+):\s*(?P<quote>["']?)(?P<text>.*?)(?P=quote)\s*\}""")


def syntaxes() -> Iterator[tuple[BrokerSpec, FilterSyntax]]:
    return ((spec, spec.filter_syntax) for spec in broker_specs().values() if spec.filter_syntax)


def forms() -> list[str]:
    return sorted({syntax.protocol for _, syntax in syntaxes()})


def where_to_write(spec: BrokerSpec, syntax: FilterSyntax, pattern: str) -> str:
    return f"`{syntax.beside}{syntax.key}: {pattern}` for {spec.name}"


def patterns(form: str, text: str, key: str) -> list[Pattern]:
    """What `key: {form: text}` means in a rule. Raises `ValueError`."""
    _, syntax = _syntax_under(key, form)
    written = WrittenFilter(form, text, syntax.swaps)
    return [Pattern(each, written=written) for each in _names(text, syntax, one="+", many=">")]


def name(form: str, text: str, key: str, user: str | None) -> str:
    """What `key: {form: text}` means in a test or a query. Raises `ValueError`."""
    spec, syntax = _syntax_under(key, form)
    assert spec.wildcard_syntax
    if user is None and USER in text:
        raise ValueError(f"no one user is asked about here, so write a name in place of {USER}")
    text = text.replace(USER, user or "")
    return _names(text, syntax, spec.wildcard_syntax.one, spec.wildcard_syntax.many)[0]


def typed(text: str) -> dict[str, str] | None:
    """A filter on a command line or in a form, where it is typed as in a file: `{mqtt: a/#}`."""
    found = _TYPED.fullmatch(text.strip())
    if found and (form := found["form"].lower()) in forms():
        return {form: found["text"]}
    return None


def with_typed_filters_read(request: Request, user: str | None) -> Request:
    """Raises `ValueError`."""
    for form, text in (typed(str(request.name)) or {}).items():
        request = request._replace(name=name(form, text, request.kind, user))
    for form, text in (typed(str(request.routing_key)) or {}).items():
        request = request._replace(routing_key=name(form, text, "routing_key", user))
    return request


def _syntax_under(key: str, form: str) -> tuple[BrokerSpec, FilterSyntax]:
    of_form = [(spec, syntax) for spec, syntax in syntaxes() if syntax.protocol == form]
    for spec, syntax in of_form:
        if syntax.key == key:
            return spec, syntax
    choices = " or ".join(where_to_write(*each, f"{{{form}: ...}}") for each in of_form)
    raise ValueError(f"an MQTT filter does not fit {key}: write {choices}")


def _names(text: str, syntax: FilterSyntax, one: str, many: str) -> list[str]:
    """Each name that the broker may give a topic or filter, with these wildcard markers."""
    levels = text.split("/")
    if not text:
        raise ValueError("an MQTT filter cannot be empty")
    if "*" in text or ">" in text:
        raise ValueError(f"{text!r} holds '*' or '>', but an MQTT filter's wildcards are + and #")
    if any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError(f"in {text!r}, a '+' or '#' is not a whole level between slashes")
    if "#" in levels[:-1]:
        raise ValueError(f"{text!r} has '#' before its last level")
    spellings = [text, *(re.sub(found, put, text) for found, put in syntax.respellings)]
    markers, swaps = {"+": one, "#": many}, str.maketrans(*syntax.swaps)
    return [
        ".".join(markers.get(level) or level.translate(swaps) for level in spelling.split("/"))
        for spelling in dict.fromkeys(spellings)
    ]
