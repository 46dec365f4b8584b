"""Message bodies to objects and back, by functions generated from Kafka's message schemas.

A decoded request is always forwarded as encoded again, so the broker sees exactly what was checked.
"""

import functools
import io
import struct
import sys
from collections.abc import Iterable
from typing import Any

from mqgate.errors import ProtocolError
from mqgate.wire import Chunk
from mqgate.wire.kafka.decoder import Decoder, DecoderOptions, generate_decoder
from mqgate.wire.kafka.encoder import Encoder, generate_encoder
from mqgate.wire.kafka.framing import INT32, MAX_STRING_BYTES, SIZE_BYTES
from mqgate.wire.kafka.schemas import Record, load_schema

Message = Any  # a `Record`, whose fields are known only at run time
Fields = dict[str, Any]

MAX_REQUEST_ENTRIES = 100_000  # array elements and tags
# A short request can ask for a huge response, and each entry of one costs some 300 bytes here.
MAX_RESPONSE_ENTRIES = 1_000_000
# The inner arrays that can make a response huge. See `LazyArray`.
_LAZY_FIELDS = {
    "MetadataResponse": "partitions",
    "OffsetFetchResponse": "partitions",
    "DescribeLogDirsResponse": "partitions",
    "DescribeConfigsResponse": "configs",
    "CreateTopicsResponse": "configs",
    "DescribeGroupsResponse": "members",
    "DescribeProducersResponse": "active_producers",
}


def _build(record: type[Record], fields: Fields) -> Message:
    message = record()
    for name, value in fields.items():
        if inner := record.fields[name].record:
            if isinstance(value, dict):
                value = _build(inner, value)
            elif value and record.fields[name].is_array:
                value = [_build(inner, each) if isinstance(each, dict) else each for each in value]
        setattr(message, name, value)
    return message


def extend(message: Message, name: str, entries: Iterable[Fields]) -> None:
    """Add entries, given as plain dictionaries, to one of a message's arrays."""
    added = [_build(message.fields[name].record, entry) for entry in entries]
    setattr(message, name, [*getattr(message, name), *added])


class Codec:
    """The requests or the responses of one API. `name` is such as "FetchRequest"."""

    def __init__(self, name: str) -> None:
        self.schema = load_schema(name)
        self._is_request = name.endswith("Request")
        self._max_entries = MAX_REQUEST_ENTRIES if self._is_request else MAX_RESPONSE_ENTRIES
        if name == "MetadataResponse":  # as large as the cluster, whatever was asked
            self._max_entries = sys.maxsize
        self._decoders: dict[tuple[int, bool], Decoder] = {}
        self._encoders: dict[int, Encoder] = {}

    def __call__(self, **fields: Any) -> Message:
        """A new message. Entries of its arrays may be plain dictionaries."""
        return _build(self.schema.record, fields)

    def encode(self, header: bytes, message: Message, version: int) -> bytes:
        """A whole frame."""
        if version not in self._encoders:
            self._encoders[version] = generate_encoder(self.schema, version)
        # No other thread runs while bytes are copied, and `getvalue` makes no copy.
        frame = io.BytesIO()
        frame.write(bytes(SIZE_BYTES) + header)
        self._encoders[version](message, frame.write)
        size = frame.tell() - SIZE_BYTES
        frame.seek(0)
        frame.write(INT32.pack(size))
        return frame.getvalue()

    def decode(self, data: Chunk, at: int, version: int, tagged_fields: bool = True) -> Message:
        """Like the broker, this ignores bytes after the last field, which librdkafka sends."""
        decoder = self._decoders.get((version, tagged_fields)) or self._generate_decoder(
            version, tagged_fields
        )
        limit = self._max_entries if self._is_request else min(self._max_entries, len(data))
        cause = "it is cut short"
        try:
            message, end, entries_left = decoder(data, at, limit)
            if end <= len(data):
                message.entry_count = limit - entries_left
                return message
        except (IndexError, struct.error):
            pass
        except UnicodeDecodeError:
            cause = "a string is not UTF-8"
        except ValueError as error:
            cause = str(error)
        raise ProtocolError(f"malformed {self.schema.name} v{version}: {cause}")

    def _generate_decoder(self, version: int, tagged_fields: bool) -> Decoder:
        max_string_bytes = MAX_STRING_BYTES if self._is_request else None
        options = DecoderOptions(
            tagged_fields, max_string_bytes, _LAZY_FIELDS.get(self.schema.name)
        )
        decoder = generate_decoder(self.schema, version, options)
        self._decoders[version, tagged_fields] = decoder
        return decoder


@functools.cache
def requests(api: str) -> Codec:
    return Codec(f"{api}Request")


@functools.cache
def responses(api: str) -> Codec:
    return Codec(f"{api}Response")
