"""Values as YAML on one line, quoted so that any YAML reader takes text for text."""

import json
import re
from collections.abc import Mapping, Sequence

from mqgate.policy import Pattern
from mqgate.policy.rule import LiteralName

_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./@-]*")
_KEYWORDS = frozenset({"y", "n", "yes", "no", "on", "off", "true", "false", "null"})


def spell(value: object, *, as_json: bool = False) -> str:
    """Text, a number, a boolean, a pattern, or a list or mapping of these."""
    if isinstance(value, Pattern | LiteralName):
        value = plain(value)
    if isinstance(value, str):
        return _text(value, as_json)
    if isinstance(value, Mapping):
        pairs = (
            f"{spell(key, as_json=as_json)}: {spell(each, as_json=as_json)}"
            for key, each in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, Sequence):
        return "[" + ", ".join(spell(each, as_json=as_json) for each in value) + "]"
    return json.dumps(value)


def plain(value: Pattern | str) -> str | dict[str, str]:
    """A pattern or a name as a rules file holds it."""
    if isinstance(value, Pattern) and value.written:
        return {value.written.form: value.written.text}
    if isinstance(value, Pattern):
        return value.text if value.form == "glob" else {value.form: value.text}
    return {"literal": str(value)} if isinstance(value, LiteralName) else value


def one_or_list(values: Sequence[object]) -> object:
    return values[0] if len(values) == 1 else list(values)


def _text(text: str, as_json: bool) -> str:
    if not as_json and _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    if not as_json and "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"  # a regex reads better without doubled backslashes
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(each if each.isprintable() else escape(each) for each in quoted)


def escape(character: str) -> str:
    """As both YAML and regular expressions read it."""
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
