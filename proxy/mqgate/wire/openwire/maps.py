"""Maps of primitives: a message's properties, and the options of a WireFormatInfo."""

import struct
from collections.abc import Mapping

from mqgate.errors import ProtocolError
from mqgate.wire.openwire.text import from_java, to_java

MAX_VALUES = 10_000
MAX_DEPTH = 16

_BOOLEAN, _CHAR, _INT, _LONG = 1, 3, 5, 6
_STRING, _BYTES, _MAP, _LIST, _BIG_STRING = 9, 10, 11, 12, 13
_FIXED = {0: 0, _BOOLEAN: 1, 2: 1, 4: 2, _INT: 4, _LONG: 8, 7: 8, 8: 4}
_count = struct.Struct(">I").unpack_from
_NO_MAP = 0xFFFFFFFF


def _walk(
    data: bytes,
    at: int,
    keyed: bool,
    depth: int,
    budget: int,
    texts: list[bytes],
    found: dict[bytes, bytes] | None,
) -> tuple[int, int]:
    """Step over a map or a list. Returns where it ends, and how many more values may follow."""
    (count,) = _count(data, at)
    at += 4
    if count == _NO_MAP and keyed:
        return at, budget
    budget -= count
    if budget < 0:
        raise ProtocolError(f"a map has more than {MAX_VALUES} values")
    if depth > MAX_DEPTH:
        raise ProtocolError(f"a map is nested more than {MAX_DEPTH} deep")
    key = b""
    for _ in range(count):
        if keyed:
            start, at = at + 2, at + 2 + (data[at] << 8 | data[at + 1])
            texts.append(key := data[start:at])
        start, tag = at, data[at]
        if tag == _STRING:
            at += 3 + (data[at + 1] << 8 | data[at + 2])
            texts.append(data[start + 3 : at])
        elif tag in _FIXED:
            at += 1 + _FIXED[tag]
        elif tag == _CHAR:
            at += 3
            texts.append(to_java(chr(data[start + 1] << 8 | data[start + 2])))
        elif tag in (_BYTES, _BIG_STRING):
            at += 5 + _count(data, at + 1)[0]
            if tag == _BIG_STRING:
                texts.append(data[start + 5 : at])
        elif tag in (_MAP, _LIST):
            at, budget = _walk(data, at + 1, tag == _MAP, depth + 1, budget, texts, None)
        else:
            raise ProtocolError(f"a map holds a value of unknown type {tag}")
        if found is not None:
            found[key] = data[start:at]
    return at, budget


def texts_in(data: bytes, found: dict[bytes, bytes] | None = None) -> list[bytes]:
    """Every key, string and character, at any depth."""
    texts: list[bytes] = []
    try:
        end, _ = _walk(data, 0, True, 1, MAX_VALUES, texts, found)
    except (IndexError, struct.error):
        end = -1
    if end != len(data):
        raise ProtocolError("a map does not end where its length says")
    return texts


def read(data: bytes) -> dict[bytes, bytes]:
    """Each key with its value, still tagged and encoded."""
    found: dict[bytes, bytes] = {}
    texts_in(data, found)
    return found


def write(entries: Mapping[bytes, bytes]) -> bytes:
    pairs = (len(key).to_bytes(2) + key + value for key, value in entries.items())
    return len(entries).to_bytes(4) + b"".join(pairs)


def tagged(value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return struct.pack(">BH", _STRING, len(value)) + value
    if isinstance(value, bool):
        return bytes((_BOOLEAN, value))
    return struct.pack(">Bq", _LONG, value)


def number(value: bytes | None) -> int:
    """A missing option is 0, as it is to the broker."""
    if value is None:
        return 0
    if value[0] not in (_INT, _LONG):
        raise ProtocolError("a wire format option is not a number")
    return int.from_bytes(value[1:], signed=True)


def string(value: bytes | None) -> str:
    return from_java(value[3:]) if value and value[0] == _STRING else ""
