"""Field tables and arrays."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mqgate.wire.amqp091.frames import ConnectionException, long, short

MAX_TABLE_ENTRIES = 10_000

# The types of the errata, which clients and RabbitMQ follow. They differ from the specification's:
# `s` is an integer and `U` is unknown.
_FIXED_SIZES = {
    kind: size
    for kinds, size in {b"V": 0, b"tbB": 1, b"su": 2, b"Iif": 4, b"D": 5, b"lLdT": 8}.items()
    for kind in kinds
}
_SIZED = frozenset(b"SxAF")
STRING, ARRAY, TABLE, BOOLEAN = b"SAFt"


class RepeatedKey(ConnectionException):
    """A table has a key twice. Parsers differ on which value wins, so neither can be trusted."""


class FieldValue(NamedTuple):
    """A value in a table or array, undecoded. A nested table is not parsed."""

    kind: int
    raw: bytes


def _entries(data: bytes, keyed: bool) -> Iterator[tuple[bytes, int, int, int]]:
    """The key, kind, start and end of each value in a table or array without its length."""
    at, size, key = 0, len(data), b""
    try:
        for _ in range(MAX_TABLE_ENTRIES):
            if at == size:
                return
            if keyed:
                start = at + 1
                at = start + data[at]
                key = data[start:at]
            kind = data[at]
            if kind in _FIXED_SIZES:
                start = at + 1
                at = start + _FIXED_SIZES[kind]
            elif kind in _SIZED:
                start = at + 5
                at = start + int.from_bytes(data[at + 1 : start])
            else:
                raise ConnectionException(f"a table holds a value of the unknown type {kind}")
            if at > size:
                raise IndexError
            yield key, kind, start, at
    except IndexError:
        raise ConnectionException("a frame is shorter than its fields") from None
    if at < size:
        raise ConnectionException(f"a table or array has over {MAX_TABLE_ENTRIES} entries")


def pick(table: bytes, *keys: bytes) -> dict[bytes, FieldValue]:
    """These keys' values in a table without its length prefix. Raises `RepeatedKey`."""
    found: dict[bytes, FieldValue] = {}
    for key, kind, start, end in _entries(table, keyed=True):
        if key in found:
            raise RepeatedKey(f"'{key.decode()}' is given twice")
        if key in keys:
            found[key] = FieldValue(kind, table[start:end])
    return found


def keys(table: bytes) -> list[bytes]:
    return [key for key, *_ in _entries(table, keyed=True)]


def items(array: bytes) -> list[FieldValue]:
    return [
        FieldValue(kind, array[start:end]) for _, kind, start, end in _entries(array, keyed=False)
    ]


def table(entries: Mapping[str, object]) -> bytes:
    """Encode a table of booleans, tables and text."""

    def encode(value: object) -> bytes:
        if isinstance(value, bool):
            return bytes([BOOLEAN, value])
        if isinstance(value, Mapping):
            return bytes([TABLE]) + table(value)
        return bytes([STRING]) + long(str(value).encode(errors="replace"))

    return long(b"".join(short(key.encode()) + encode(value) for key, value in entries.items()))
