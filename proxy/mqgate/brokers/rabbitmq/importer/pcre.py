"""RabbitMQ's permission patterns as mqgate's.

RabbitMQ searches bytes with PCRE. mqgate matches whole texts, and its `.` matches a newline.
A translation may match less than its source, and never more.
"""

import re
from typing import NamedTuple

from mqgate.policy import Pattern

EVERYTHING = [Pattern("*")]
MAX_PATTERN_LENGTH = 65536

# Only syntax that means the same in both dialects, or that is translated below.
_TOKEN = re.compile(
    r"""(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?)
      | (?P<group>\((?!\?|\*)|\(\?(?:[:=!>]|<[=!]|i:))
      | (?P<set>\[\^?\]?(?:\[:[a-z]+:\]|\\[dDsSwWnrt]|\\[^0-9A-Za-z]|[^\]\\\[]|\[(?![:.=]))*\])
      | (?P<escape>\\[dDsSwWbBAzZnrt])
      | (?P<mark>[.^$|)])
      | \\(?P<escaped>[^0-9A-Za-z])
      | (?P<plain>[^\\\[(])""",
    re.VERBOSE | re.DOTALL,
)
_ANY_LINE = r"[^\n]"
_ASCII_ONLY = r"(?=[\x00-\x7f]*\Z)"
_RESPELT = {".": _ANY_LINE, r"\z": r"\Z", r"\Z": "$"}
_ASCII_SETS = {r"\w": "[0-9A-Za-z_]", r"\d": "[0-9]", r"\s": r"[ \t\n\r\f]"}
_BY_LOCALE = re.compile(r"\\[wWsSdDbB]|\[:")
# Anything else has a meaning in a glob, or is taken there for a typing mistake.
_UNFIT_FOR_GLOB = re.compile(r"[^\w./:@=-]")


class Token(NamedTuple):
    kind: str
    text: str


class Translation(NamedTuple):
    patterns: list[Pattern]
    ascii_only: bool = False  # it matches less, where a name is not ASCII


_REST = [Token("mark", "."), Token("repeat", "*")]
_START, _END, _BAR = (Token("mark", mark) for mark in "^$|")
_OPEN, _CLOSE = Token("group", "("), Token("mark", ")")


def literal(text: str) -> Pattern:
    return Pattern(text, "literal" if not text or _UNFIT_FOR_GLOB.search(text) else "glob")


def translate(source: str, *, for_keys: bool = False) -> Translation:
    """Raises `ValueError` with the cause. Keys keep a regex, as they may hold a newline."""
    if len(source) > MAX_PATTERN_LENGTH:
        raise ValueError(f"it is over {MAX_PATTERN_LENGTH} characters long")
    if source in ("", "^$"):
        return Translation([literal("")] if for_keys else [])
    caseless = source.startswith("(?i)")
    tokens = _tokens(source.removeprefix("(?i)"))
    globs = None if caseless else _globs(tokens)
    # Only a key can hold the newline at which `.*$` stops.
    if globs and EVERYTHING[0] in globs and not (for_keys and _END in tokens):
        return Translation(EVERYTHING)
    if globs and not for_keys:
        return Translation([glob for glob in globs if glob.text])
    return _regex(tokens, caseless)


def _tokens(source: str) -> list[Token]:
    tokens, at, depth = [], 0, 0
    while at < len(source):
        found = _TOKEN.match(source, at)
        if not found or not found.lastgroup:
            raise ValueError(f"mqgate cannot translate {source[at : at + 4]!r}")
        kind = found.lastgroup
        tokens.append(Token("plain" if kind == "escaped" else kind, found[kind]))
        depth += (kind == "group") - (tokens[-1] == _CLOSE)
        if depth < 0:
            raise ValueError("its parentheses do not match")
        at = found.end()
    return tokens


def _globs(tokens: list[Token]) -> list[Pattern] | None:
    """For `a|b` or `^x(a|b)y$`, where each part is nothing but plain text and `.*`."""
    before: list[Token] = []
    after: list[Token] = []
    if _OPEN in tokens and _CLOSE in tokens:
        first, last = tokens.index(_OPEN), tokens.index(_CLOSE)
        before, tokens, after = tokens[:first], tokens[first + 1 : last], tokens[last + 1 :]
    branches: list[list[Token]] = [[]]
    for token in tokens:
        if token == _BAR:
            branches.append([])
        else:
            branches[-1].append(token)
    if len(branches) * len(before + after) > MAX_PATTERN_LENGTH or any(
        part[0].kind == "repeat" for part in (*branches, after) if part
    ):
        return None
    globs = [glob for branch in branches if (glob := _glob(before + branch + after))]
    return globs if len(globs) == len(branches) else None


def _glob(tokens: list[Token]) -> Pattern | None:
    anchored, closed = tokens[:1] == [_START], tokens[-1:] == [_END]
    tokens = tokens[anchored : len(tokens) - closed]
    text, at = "" if anchored else "*", 0
    while at < len(tokens):
        if tokens[at : at + 2] == _REST:
            text, at = text + "*", at + 2
        elif tokens[at].kind == "plain" and not _UNFIT_FOR_GLOB.match(tokens[at].text):
            text, at = text + tokens[at].text, at + 1
        else:
            return None
    return Pattern(re.sub(r"\*+", "*", text if closed else text + "*"))


def _regex(tokens: list[Token], caseless: bool) -> Translation:
    """Where bytes and characters would differ, it is narrowed to ASCII."""
    # Without these, matching less in one place cannot match more on the whole.
    monotone = not any(
        (kind == "group" and text not in ("(", "(?:"))
        or (kind == "repeat" and text[1:].endswith("+"))
        for kind, text in tokens
    )
    parts, narrowed = [], False
    guarded = caseless or Token("group", "(?i:") in tokens
    for (kind, text), following in zip(tokens, [*tokens[1:], _END], strict=False):
        repeated = following.kind == "repeat"
        # One character may be several bytes, which matters unless a run of any length is meant.
        counted = not repeated or following.text[0] not in ("*+" if monotone else "*")
        if kind == "plain":
            if repeated and not text.isascii():
                raise ValueError(f"RabbitMQ would repeat only the last byte of {text!r}")
            parts.append(text if text in "-/ " else re.escape(text))
        elif monotone and (text in _ASCII_SETS or (text == "." and counted)):
            narrowed = True
            parts.append(_ASCII_SETS.get(text, "[ -~]"))
        else:
            guarded |= counted and (text == "." or text.startswith("[^"))
            guarded |= not text.isascii() or bool(_BY_LOCALE.search(text))
            parts.append(_RESPELT.get(text, text))
    body = "".join(parts)
    grouped = caseless or _BAR in tokens
    if grouped:
        body = f"(?{'i' * caseless}:{body})"
    elif tokens[-2:] == _REST:
        body = body.removesuffix(f"{_ANY_LINE}*")
    if _BAR in tokens or tokens[:1] != [_START]:
        body = f".*{body}"
    if _BAR in tokens or tokens[-1:] != [_END]:
        body += ".*"
    pattern = Pattern(_ASCII_ONLY * guarded + body, "regex")
    pattern.check()
    return Translation([pattern], narrowed or guarded)
