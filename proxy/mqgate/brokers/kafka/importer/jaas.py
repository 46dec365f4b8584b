"""The `user_NAME="password"` options of a broker's JAAS entries."""

import re
from collections.abc import Iterator

from mqgate.diagnostics import ConfigError, Diagnostic, Origin

Users = dict[str, str]  # each name's password
Sections = dict[str, Users]

SERVER = "KafkaServer"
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
            raise ConfigError(
                Diagnostic(origin, "a quote or comment is not closed, or a / is unquoted")
            )
        if match["text"]:
            yield "value", _ESCAPE.sub(_unescape, match[0][1:-1]), origin
        elif not match["gap"]:
            yield match["mark"] or "value", match[0], origin
        origin = origin._replace(line=origin.line + match[0].count("\n"))
        at = match.end()


def _sections(text: str, origin: Origin, section: str | None) -> Sections:
    tokens = _tokens(text, origin)
    inline, previous, module = section is not None, "", ""
    sections: Sections = {}
    users: Users = {}  # of one module, in which the last of a repeated option counts
    for kind, value, origin in tokens:
        if kind in ("{", "}", ";"):
            if section is not None:
                _add_module(sections.setdefault(section, {}), module, users)
            users, module = {}, ""
        if kind == "{":
            if previous in sections:
                raise ConfigError(Diagnostic(origin, "Java refuses a section that is there twice"))
            section = previous
        elif kind == "}":
            section = None
        elif kind == "value":
            module = module or value
        elif kind == "=":
            kind, value, _ = next(tokens, ("", "", origin))
            if kind != "value" or not previous or section is None:
                raise ConfigError(Diagnostic(origin, 'expected NAME="VALUE" inside a section'))
            if previous.startswith("user_"):
                users[previous.removeprefix("user_")] = value
            kind = "="
        previous = value if kind == "value" else ""
    if section is not None:
        if not inline:
            raise ConfigError(Diagnostic(origin, "the file ends inside a section"))
        _add_module(sections.setdefault(section, {}), module, users)
    # Other sections hold ZooKeeper's users, or a client's.
    return {name: each for name, each in sections.items() if name.rpartition(".")[2] == SERVER}


def _add_module(section: Users, module: str, users: Users) -> None:
    """The first PlainLoginModule that names a user counts. Other modules ignore the option."""
    if module == _PLAIN_MODULE:
        section |= {name: word for name, word in users.items() if name not in section}


def read_file(text: str, origin: Origin) -> Sections:
    """Empty if it has only other sections, such as the broker's login at ZooKeeper."""
    return _sections(text, origin, None)


def read_entry(text: str, origin: Origin) -> Users:
    """The value of a `sasl.jaas.config` setting."""
    return _sections(text, origin, SERVER).get(SERVER, {})
