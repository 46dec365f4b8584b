"""The `user_NAME="password"` options of a broker's JAAS entries."""

import re
from collections.abc import Iterator

from mqgate.faults import Fault, FileError, Origin

_TOKEN = re.compile(
    r"""(?P<gap> \s+ | //[^\n]* | /\*.*?\*/ )
      | (?P<text> "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' )
      | (?P<word> [^\s{};="'/]+ )
      | (?P<mark> [{};=] )""",
    re.S | re.X,
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.S)
_PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)


def _tokens(text: str, origin: Origin) -> Iterator[tuple[str, str, Origin]]:
    """Each token's kind (a mark is its own kind), its value and its place."""
    at = 0
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None:
            raise FileError(Fault(origin, "a quote or comment is not closed, or a / is unquoted"))
        if match["text"]:
            yield "value", _ESCAPE.sub(_unescape, match[0][1:-1]), origin
        elif not match["gap"]:
            yield match["mark"] or "value", match[0], origin
        origin = origin._replace(line=origin.line + match[0].count("\n"))
        at = match.end()


def _users(text: str, origin: Origin, section: str | None) -> Iterator[tuple[str, str]]:
    tokens = _tokens(text, origin)
    inline, previous, module = section is not None, "", ""
    users: dict[str, str] = {}  # of one module, in which the last of a repeated option counts
    for kind, value, origin in tokens:
        if kind in ("{", "}", ";"):
            yield from users.items()
            users, module = {}, ""
        if kind == "{":
            section = previous
        elif kind == "}":
            section = None
        elif kind == "value":
            module = module or value
        elif kind == "=":
            kind, value, _ = next(tokens, ("", "", origin))
            if kind != "value" or not previous or section is None:
                raise FileError(Fault(origin, 'expected NAME="VALUE" inside a section'))
            # Other sections hold ZooKeeper's users, or a client's.
            if previous.startswith("user_") and section.rpartition(".")[2] == "KafkaServer":
                # Other modules ignore the option, so that password has never worked.
                users[previous.removeprefix("user_")] = value if module == _PLAIN_MODULE else ""
            kind = "="
        previous = value if kind == "value" else ""
    if section is not None and not inline:
        raise FileError(Fault(origin, "the file ends inside a section"))
    yield from users.items()


def read_file(text: str, origin: Origin) -> list[tuple[str, str]]:
    users = list(_users(text, origin, None))
    if "KafkaServer" not in text:
        raise FileError(Fault(origin, "this JAAS file has no KafkaServer section"))
    return users


def read_entry(text: str, origin: Origin) -> list[tuple[str, str]]:
    """The value of a `sasl.jaas.config` setting."""
    return list(_users(text, origin, "KafkaServer"))
