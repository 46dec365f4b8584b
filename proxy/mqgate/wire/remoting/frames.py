"""Remoting frames: a length, a header in JSON or in RocketMQ's binary form, and a body.

The broker's JSON parser is lenient about repeated and misspelled keys, so no header is passed on
as it came. Each is read into a `Command` and written afresh, always as JSON.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from mqgate.errors import ProtocolError

MAX_FRAME_BYTES = 16 << 20  # the broker's own limit
MAX_HEADER_BYTES = 256 << 10  # 32 KiB of message properties, with every character escaped
MAX_FIELDS = 256
MAX_BRACKETS = 34_000  # each can cost an object, and a message's properties may be full of them
LARGE_BODY = 256 << 10  # from here on, to copy or to hash a body takes time that counts

RESPONSE, ONEWAY = 1, 2

SUCCESS = 0
SYSTEM_BUSY = 2
NOT_SUPPORTED = 3
UNAVAILABLE = 14
NO_PERMISSION = 16
NO_TOPIC = 17
NOT_FOUND = 22
GO_AWAY = 1500

PREFIX = struct.Struct(">II")
_JSON, _BINARY = 0, 1
_BINARY_START = struct.Struct(">hBhiiI")
_LANGUAGE_ORDER = "JAVA CPP DOTNET PYTHON DELPHI ERLANG RUBY OTHER HTTP GO PHP OMS RUST NODE_JS"
_LANGUAGES = dict(enumerate(_LANGUAGE_ORDER.split()))
_LANGUAGE_NAMES = frozenset(_LANGUAGES.values())
_ONLY_TEXT = frozenset({str})
_INT = 1 << 31
# How the broker writes a success. No field's text can pose as the rest, whose quotes are bare.
# Group 1 is the opaque if it is negative.
success = re.compile(
    rb'\{"code":0,(?:"extFields":\{[^}]*+\},)?"flag":1,"language":"JAVA",'
    rb'"opaque":(?:[0-9]|(-[1-9][0-9]{0,9})[,}])'
).match

# A header's version counts releases: two to a patch level, ten patch levels to a minor version.
_V4_0_0 = 212
V4_9_3, V5_3_1 = 399, 475


@dataclass(slots=True)
class Command:
    """A request or a response. `code` says what is asked, or how it went."""

    code: int
    fields: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    flag: int = 0
    opaque: int = 0  # a response repeats its request's
    version: int = V5_3_1
    language: str = "OTHER"
    remark: str | None = None
    header: bytes = field(default=b"", compare=False, repr=False)  # as it came, if it was JSON

    def encode(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> tuple[bytes, ...]:
        header = {
            "code": self.code,
            "extFields": self.fields,
            "flag": self.flag,
            "language": self.language,
            "opaque": self.opaque,
            "version": self.version,
        }
        if self.remark is not None:
            header["remark"] = self.remark
        text = to_json(header)
        start = PREFIX.pack(4 + len(text) + len(self.body), len(text)) + text
        return (start, self.body) if len(self.body) > LARGE_BODY else (start + self.body,)

    @property
    def release(self) -> str:
        """The sender's version as people write it."""
        if self.version < _V4_0_0:
            return "3"
        patches = (self.version - _V4_0_0) // 2
        return f"{4 + patches // 100}.{patches // 10 % 10}.{patches % 10}"


def response(opaque: int, code: int, remark: str) -> bytes:
    return Command(code, flag=RESPONSE, opaque=opaque, remark=remark).encode()


def frame_size(data: bytes, start: int, largest: int) -> int:
    """The size of the frame whose first eight bytes are at `start`, those included."""
    length, word = PREFIX.unpack_from(data, start)
    header_size = word & 0xFFFFFF
    if word >> 24 > _BINARY:
        raise ProtocolError("this is not a RocketMQ remoting frame")
    if length > largest - 4:
        raise ProtocolError(f"a frame of {length + 4} bytes is over the limit of {largest}")
    if header_size > MAX_HEADER_BYTES:
        raise ProtocolError(f"a header of {header_size} bytes is over {MAX_HEADER_BYTES}")
    if header_size + 4 > length:
        raise ProtocolError("a header is longer than its frame")
    return int(length) + 4


def decode(data: bytes, start: int, end: int) -> Command:
    """The frame between `start` and `end`, which `frame_size` has measured."""
    word = PREFIX.unpack_from(data, start)[1]
    body_start = start + 8 + (word & 0xFFFFFF)
    return read_header(data[start + 8 : body_start], data[body_start:end], word >> 24)


def read_header(header: bytes, body: bytes = b"", form: int = _JSON) -> Command:
    try:
        command = _from_json(header, body) if form == _JSON else _from_binary(header, body)
    except (ValueError, TypeError, KeyError, AttributeError, struct.error):
        raise ProtocolError("a frame's header is malformed") from None
    if "@type" in command.fields or "$ref" in command.fields:
        raise ProtocolError("a header's field is an instruction to the broker's JSON parser")
    return command


def renumbered(found: re.Match[bytes], end: int, opaque: int) -> bytes:
    """The frame in which `success` found a negative opaque, with another."""
    data, header = found.string, found.pos
    length, header_size = PREFIX.unpack_from(data, header - 8)
    first, last = found.span(1)
    digits = b"%d" % opaque
    growth = len(digits) - (last - first)
    prefix = PREFIX.pack(length + growth, header_size + growth)
    return b"".join((prefix, data[header:first], digits, memoryview(data)[last:end]))


def _from_json(text: bytes, body: bytes) -> Command:
    if len(text) > MAX_BRACKETS and text.count(b"[") + text.count(b"{") > MAX_BRACKETS:
        raise ProtocolError(f"a header has over {MAX_BRACKETS} brackets")
    header = from_json(text, cache_strings="keys")
    get = header.get
    code, flag = header["code"], get("flag", 0)
    opaque, version = get("opaque", 0), get("version", 0)
    fields, language, remark = get("extFields") or {}, get("language"), get("remark")
    if not (type(code) is type(flag) is type(opaque) is type(version) is int):
        raise TypeError
    if not (-_INT <= opaque < _INT and -_INT <= version < _INT and -_INT <= code < _INT):
        raise ValueError
    if len(fields) > MAX_FIELDS:
        raise ProtocolError(f"a header has over {MAX_FIELDS} fields")
    if not _ONLY_TEXT.issuperset(map(type, fields.values())):
        fields = {key: _as_text(value) for key, value in fields.items() if value is not None}
    if language not in _LANGUAGE_NAMES:
        language = "OTHER"
    if remark is not None and type(remark) is not str:
        raise TypeError
    return Command(code, fields, body, flag & 3, opaque, version, language, remark, text)


def _as_text(value: Any) -> str:
    """The C++ client leaves numbers unquoted."""
    if not isinstance(value, str | int):
        raise TypeError
    return value if isinstance(value, str) else to_json(value).decode()


def _from_binary(header: bytes, body: bytes) -> Command:
    code, language, version, opaque, flag, size = _BINARY_START.unpack_from(header)
    at = _BINARY_START.size + size
    remark = header[_BINARY_START.size : at].decode() or None
    (size,) = struct.unpack_from(">I", header, at)
    at += 4
    if at + size != len(header):
        raise ValueError
    fields: dict[str, str] = {}
    for _ in range(MAX_FIELDS + 1):
        if at == len(header):
            name = _LANGUAGES.get(language, "OTHER")
            return Command(code, fields, body, flag & 3, opaque, version, name, remark)
        key_end = at + 2 + struct.unpack_from(">H", header, at)[0]
        end = key_end + 4 + struct.unpack_from(">I", header, key_end)[0]
        fields[header[at + 2 : key_end].decode()] = header[key_end + 4 : end].decode()
        at = end
    raise ProtocolError(f"a header has over {MAX_FIELDS} fields")


class Frames:
    """Cuts a stream into commands. A frame is held whole, since its signature covers its body."""

    __slots__ = ("_at", "_data", "_partial", "_wanted", "largest")

    def __init__(self, largest: int) -> None:
        self.largest = largest
        self._data = b""
        self._at = 0
        # The start of a frame that is still arriving, and the size at which to look again.
        self._partial = bytearray()
        self._wanted = 0

    @property
    def missing(self) -> int:
        """How much of a frame that has begun is still to come."""
        return max(0, self._wanted - len(self._partial)) if self._partial else 0

    def feed(self, data: bytes) -> None:
        if self._partial:
            self._partial += data
            if len(self._partial) >= self._wanted:
                self._data, self._partial = bytes(self._partial), bytearray()
        else:
            self._data, self._at = self._data[self._at :] + data, 0

    def skim(self, take: Callable[[bytes, int], int]) -> bool:
        """Let a fast path `take` whole frames and say where they end. True if nothing is left."""
        self._at = take(self._data, self._at)
        if self._at < len(self._data):
            return False
        self._data, self._at = b"", 0
        return True

    def next(self) -> Command | None:
        data, start = self._data, self._at
        left = len(data) - start
        size = frame_size(data, start, self.largest) if left >= 8 else 8
        if size <= left:
            self._at = start + size
            return decode(data, start, self._at)
        if left:
            self._partial += memoryview(data)[start:]
            self._wanted = size
        self._data, self._at = b"", 0
        return None
