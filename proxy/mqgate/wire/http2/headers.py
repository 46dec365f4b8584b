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
_MAX_KNOWN = 4
_STATIC = [
    (name, value, len(name) + len(value) + _FIELD_OVERHEAD)
    for name, value in HeaderTable.STATIC_TABLE
]
_NEWEST = len(_STATIC)  # where the dynamic entries start
# Most fields are one byte that points into the table. This maps such a byte to its place there.
_OTHER = 0xFF
_PLACES = bytes(byte - 0x81 if 0x80 < byte < 0xFF else _OTHER for byte in range(256))


def encode(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals. These need no shared table, so blocks can be kept and joined."""
    return b"".join([field_start(name) + string(value) for name, value in headers])


def field_start(name: bytes) -> bytes:
    """What stands before the `string` of a field's value."""
    return b"\0" + string(name)


def string(text: bytes) -> bytes:
    size = len(text)
    return (size.to_bytes() if size < 0x7F else bytes(encode_integer(size, 7))) + text


def _integer(block: bytes, at: int, most: int) -> tuple[int, int]:
    """The value, and where it ends. `most` is the mask of its first byte."""
    if (value := block[at] & most) < most:
        return value, at + 1
    if (more := block[at + 1]) < 0x80:
        return most + more, at + 2
    value, size = decode_integer(block[at : at + 4], most.bit_length())
    return value, at + size


def _read_string(block: bytes, at: int) -> tuple[bytes, int]:
    size, start = (block[at], at + 1) if block[at] < 0x7F else _integer(block, at, 0x7F)
    text = block[start : start + size]
    if len(text) < size:
        raise IndexError
    return decode_huffman(text) if block[at] & 0x80 else text, start + size


class Decoder:
    """Of a repeated name, the last value counts. Only what was decoded here is ever forwarded."""

    def __init__(self) -> None:
        self._table = list(_STATIC)
        self._size = 0
        self._capacity = HeaderTable.DEFAULT_SIZE
        # Blocks that only point into the table, until it changes. A broker's nearly all do.
        self._known: dict[bytes, Headers] = {}

    def decode(self, block: bytes) -> Headers:
        """Raises `ValueError`. The result may be shared, so is not to be changed."""
        if known := self._known.get(block):
            return known
        table, places = self._table, block.translate(_PLACES)
        headers: Headers = {}
        at, room = 0, MAX_HEADER_BYTES
        try:
            while room >= 0 and (other := places.find(_OTHER, at)) >= 0:
                for place in places[at:other]:
                    name, headers[name], size = table[place]
                    room -= size
                at, first = other, block[other]
                if first & 0x80:
                    index, at = _integer(block, at, 0x7F)
                    if not index:
                        raise IndexError
                    name, headers[name], size = table[index - 1]
                    room -= size
                elif first & 0xE0 == 0x20:
                    self._capacity, at = _integer(block, at, 0x1F)
                    if headers or self._capacity > HeaderTable.DEFAULT_SIZE:
                        raise IndexError
                    self._evict()
                else:
                    index, at = _integer(block, at, 0x3F if first & 0x40 else 0x0F)
                    name, at = (table[index - 1][0], at) if index else _read_string(block, at)
                    value, at = _read_string(block, at)
                    headers[name] = value
                    size = len(name) + len(value) + _FIELD_OVERHEAD
                    room -= size
                    if first & 0x40:
                        table.insert(_NEWEST, (name, value, size))
                        self._size += size
                        self._evict()
            for place in places[at:] if room >= 0 else ():
                name, headers[name], size = table[place]
                room -= size
        except (IndexError, HPACKError):
            raise ValueError("malformed HTTP/2 headers") from None
        if room < 0:
            raise ValueError(f"headers of over {MAX_HEADER_BYTES} bytes")
        if not at and len(self._known) < _MAX_KNOWN:
            self._known[block] = headers
        return headers

    def _evict(self) -> None:
        """After every change of the table."""
        self._known.clear()
        while self._size > self._capacity:
            self._size -= self._table.pop()[2]
