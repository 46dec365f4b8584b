"""HTTP/2 header blocks (RFC 7541).

The tables, integers and Huffman code are hpack's. Its decoder is not used: with a log call and two
tuples for each field, it cost more than all the rest of a call.
"""

from collections.abc import Iterable

from hpack import HPACKError
from hpack.hpack import decode_integer, encode_integer
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

Headers = dict[bytes, bytes]

MAX_HEADER_BYTES = 8192  # gRPC's own default
_FIELD_OVERHEAD = 32
_NEWEST = HeaderTable.STATIC_TABLE_LENGTH  # where the dynamic entries start


def encode(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals. These need no shared table, so blocks can be kept and joined."""
    return b"".join([b"\0" + _string(name) + _string(value) for name, value in headers])


def _string(text: bytes) -> bytes:
    size = len(text)
    return (size.to_bytes() if size < 0x7F else bytes(encode_integer(size, 7))) + text


def _integer(block: bytes, at: int, bits: int) -> tuple[int, int]:
    """The value, and where it ends."""
    most = (1 << bits) - 1
    if (value := block[at] & most) < most:
        return value, at + 1
    value, size = decode_integer(block[at : at + 4], bits)
    return value, at + size


def _read_string(block: bytes, at: int) -> tuple[bytes, int]:
    size, start = _integer(block, at, 7)
    text = block[start : start + size]
    if len(text) < size:
        raise IndexError
    return decode_huffman(text) if block[at] & 0x80 else text, start + size


class Decoder:
    """Of a repeated name, the last value counts. Only what was decoded here is ever forwarded."""

    def __init__(self) -> None:
        self._table: list[tuple[bytes, bytes]] = list(HeaderTable.STATIC_TABLE)
        self._size = 0
        self._capacity = HeaderTable.DEFAULT_SIZE

    def decode(self, block: bytes) -> Headers:
        """Raises `ValueError`."""
        try:
            return self._decode(block)
        except (IndexError, HPACKError):
            raise ValueError("malformed HTTP/2 headers") from None

    def _decode(self, block: bytes) -> Headers:
        table = self._table
        headers: Headers = {}
        at, end, room = 0, len(block), MAX_HEADER_BYTES
        while at < end:
            first = block[at]
            if 0x80 < first < 0xFF:
                name, value = table[first - 0x81]
                at += 1
            elif first & 0x80:
                index, at = _integer(block, at, 7)
                if not index:
                    raise IndexError
                name, value = table[index - 1]
            elif first & 0xE0 == 0x20:
                self._capacity, at = _integer(block, at, 5)
                if headers or self._capacity > HeaderTable.DEFAULT_SIZE:
                    raise IndexError
                self._evict()
                continue
            else:
                index, at = _integer(block, at, 6 if first & 0x40 else 4)
                name, at = (table[index - 1][0], at) if index else _read_string(block, at)
                value, at = _read_string(block, at)
                if first & 0x40:
                    table.insert(_NEWEST, (name, value))
                    self._size += len(name) + len(value) + _FIELD_OVERHEAD
                    self._evict()
            headers[name] = value
            room -= len(name) + len(value) + _FIELD_OVERHEAD
            if room < 0:
                raise ValueError(f"headers of over {MAX_HEADER_BYTES} bytes")
        return headers

    def _evict(self) -> None:
        while self._size > self._capacity:
            name, value = self._table.pop()
            self._size -= len(name) + len(value) + _FIELD_OVERHEAD
