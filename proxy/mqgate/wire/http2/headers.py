"""HTTP/2 header blocks (RFC 7541).

The tables, integers and Huffman code are hpack's. Its decoder is not used: with a log call and two
tuples for each field, it cost more than all the rest of a call.
"""

from collections.abc import Iterable

from hpack import HPACKError
from hpack.hpack import decode_integer, encode_integer
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from mqgate.caches import BoundedDict

Headers = dict[bytes, bytes]

MAX_HEADER_BYTES = 8192  # gRPC's own default
_FIELD_OVERHEAD = 32
_MAX_KNOWN = 4
_STATIC = [
    (name, value, len(name) + len(value) + _FIELD_OVERHEAD)
    for name, value in HeaderTable.STATIC_TABLE
]
_NEWEST = len(_STATIC)  # where the dynamic entries start
# A field's first byte has a pattern that says its kind, and then the start of an integer.
_INDEXED, _INDEXED_MASK = 0x80, 0x7F
_ADD_TO_TABLE, _ADD_TO_TABLE_MASK = 0x40, 0x3F
_TABLE_SIZE, _TABLE_SIZE_MASK = 0x20, 0x1F
_LITERAL_MASK = 0x0F
# So has a string's first byte.
_HUFFMAN, _LENGTH_MASK = 0x80, 0x7F
_CONTINUES = 0x80  # in each later byte of an integer
_MAX_INTEGER_BYTES = 4
# Most fields are one byte that points into the table. This maps such a byte to its place there.
_OTHER = 0xFF
_PLACES = bytes(byte - _INDEXED - 1 if _INDEXED < byte < _OTHER else _OTHER for byte in range(256))


def encode(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals. These need no shared table, so blocks can be kept and joined."""
    return b"".join([field_start(name) + string(value) for name, value in headers])


def field_start(name: bytes) -> bytes:
    """What stands before the `string` of a field's value."""
    return b"\0" + string(name)


def string(text: bytes) -> bytes:
    size = len(text)
    return (size.to_bytes() if size < _LENGTH_MASK else bytes(encode_integer(size, 7))) + text


def _integer(block: bytes, at: int, most: int) -> tuple[int, int]:
    """The value, and where it ends. `most` is the mask of its first byte."""
    if (value := block[at] & most) < most:
        return value, at + 1
    if (more := block[at + 1]) < _CONTINUES:
        return most + more, at + 2
    value, size = decode_integer(block[at : at + _MAX_INTEGER_BYTES], most.bit_length())
    return value, at + size


def _read_string(block: bytes, at: int) -> tuple[bytes, int]:
    if (first := block[at]) < _LENGTH_MASK and (end := at + 1 + first) <= len(block):
        return block[at + 1 : end], end  # short and plain, as most are
    size, start = _integer(block, at, _LENGTH_MASK)
    text = block[start : start + size]
    if len(text) < size:
        raise IndexError
    return decode_huffman(text) if first & _HUFFMAN else text, start + size


class Decoder:
    """Of a repeated name, the last value counts. Only what was decoded here is ever forwarded."""

    def __init__(self) -> None:
        self.list_size = 0  # of the last block: its names and values, and 32 bytes for each field
        self._table = list(_STATIC)
        self._size = 0
        self._capacity = HeaderTable.DEFAULT_SIZE
        # Blocks that only point into the table, until it changes. A broker's nearly all do.
        self._known = BoundedDict[bytes, tuple[Headers, int]](_MAX_KNOWN)

    def decode(self, block: bytes) -> Headers:
        """Raises `ValueError`. The result may be shared, so is not to be changed."""
        if self._known and (known := self._known.get(block)):
            headers, self.list_size = known
            return headers
        table, places = self._table, block.translate(_PLACES)
        headers, at, room = {}, 0, MAX_HEADER_BYTES
        try:
            while room >= 0 and (other := places.find(_OTHER, at)) >= 0:
                for place in places[at:other]:
                    name, headers[name], size = table[place]
                    room -= size
                at, first = other, block[other]
                if first & _INDEXED:
                    index, at = _integer(block, at, _INDEXED_MASK)
                    if not index:
                        raise IndexError
                    name, headers[name], size = table[index - 1]
                    room -= size
                elif first & ~_TABLE_SIZE_MASK == _TABLE_SIZE:
                    self._capacity, at = _integer(block, at, _TABLE_SIZE_MASK)
                    if headers or self._capacity > HeaderTable.DEFAULT_SIZE:
                        raise IndexError
                    self._evict()
                else:
                    mask = _ADD_TO_TABLE_MASK if first & _ADD_TO_TABLE else _LITERAL_MASK
                    index, at = first & mask, at + 1
                    if index == mask:
                        index, at = _integer(block, other, mask)
                    name, at = (table[index - 1][0], at) if index else _read_string(block, at)
                    value, at = _read_string(block, at)
                    headers[name] = value
                    size = len(name) + len(value) + _FIELD_OVERHEAD
                    room -= size
                    if first & _ADD_TO_TABLE:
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
        self.list_size = MAX_HEADER_BYTES - room
        if not at:
            self._known.remember(block, (headers, self.list_size))
        return headers

    def _evict(self) -> None:
        """After every change of the table."""
        if self._known:
            self._known.clear()
        while self._size > self._capacity:
            _, _, size = self._table.pop()
            self._size -= size
