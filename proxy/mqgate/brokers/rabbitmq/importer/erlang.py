"""A file of Erlang terms, such as advanced.config, read for its lists and tuples."""

import re
from pathlib import Path

from mqgate.config.imported import read_text
from mqgate.diagnostics import ConfigError, Diagnostic, Origin

# Atoms, numbers, strings and binaries are all text. A map is the list of its keys and values,
# and a function call is its name and then its arguments.
Term = str | list["Term"] | tuple["Term", ...]

MAX_DEPTH = 100
_TOKEN = re.compile(
    r"""\s+ | %[^\n]* | [,()] | => | << | (?:/utf8\s*)?>>
      | (?P<open>\[|\#?\{) | (?P<close>[\]}])
      | "(?P<string>(?:\\.|[^"\\])*+)" | '(?P<atom>(?:\\.|[^'\\])*+)'
      | (?P<word>\$\\?.|[\w.@:/+\#-]+)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"[": "]", "{": "}", "#{": "}"}


def read_terms(path: Path) -> list[Term]:
    """The one list that the file holds."""
    text, at = read_text(path), 0
    whole: list[Term] = []
    stack = [("", whole)]

    def syntax_error() -> ConfigError:
        origin = Origin(str(path), text.count("\n", 0, at) + 1)
        cause = "this is not a list of Erlang terms; a file of `key = value` must end in .conf"
        return ConfigError(Diagnostic(origin, cause))

    while at < len(text):
        token = _TOKEN.match(text, at)
        if not token or len(stack) > MAX_DEPTH:
            raise syntax_error()
        if token["open"]:
            stack.append((token["open"], []))
        elif token["close"]:
            opener, items = stack.pop()
            if _CLOSERS.get(opener) != token["close"]:
                raise syntax_error()
            stack[-1][1].append(tuple(items) if opener == "{" else items)
        elif token.lastgroup:
            stack[-1][1].append(token[token.lastgroup])
        at = token.end()
    match whole:
        case [list() as terms, "."] if len(stack) == 1:
            return terms
    raise syntax_error()
