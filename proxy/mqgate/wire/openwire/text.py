"""Java's modified UTF-8."""

import re

from mqgate.errors import ProtocolError

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def _as_pair(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def to_java(text: str) -> bytes:
    return _ASTRAL.sub(_as_pair, text).encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def from_java(data: bytes) -> str:
    """Java also reads overlong forms, which would let one name be spelt in many ways."""
    try:
        units = data.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
        text = units.encode("utf-16-be", "surrogatepass").decode("utf-16-be")
    except UnicodeError:
        text = None
    if text is None or to_java(text) != data:
        raise ProtocolError("a string is not in Java's modified UTF-8")
    return text
