"""HTTP/2 header blocks."""

from collections.abc import Iterable

import hpack
from hpack.hpack import encode_integer

Headers = dict[bytes, bytes]

MAX_HEADER_BYTES = 8192  # gRPC's own default


def encode(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """As plain literals. These need no shared table, so blocks can be kept and joined."""
    block = bytearray()
    for name, value in headers:
        block += b"\0" + encode_integer(len(name), 7) + name + encode_integer(len(value), 7) + value
    return bytes(block)


class Decoder:
    """Of a repeated name, the last value counts. Only what was decoded here is ever forwarded."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_HEADER_BYTES)

    def decode(self, block: bytes) -> Headers:
        try:
            return dict(self._decoder.decode(block, raw=True))
        except hpack.OversizedHeaderListError:
            raise ValueError(f"headers of over {MAX_HEADER_BYTES} bytes") from None
        except hpack.HPACKError:
            raise ValueError("malformed HTTP/2 headers") from None
