"""Whole requests and responses: a header, and a body that the codec handles."""

import struct
from typing import NamedTuple

from mqgate.errors import ProtocolError
from mqgate.wire import Chunk
from mqgate.wire.kafka.codec import Message, requests, responses
from mqgate.wire.kafka.framing import (
    CLIENT_ID_AT,
    INT16,
    INT32,
    REQUEST_START,
    RESPONSE_START,
    after_tags,
)


class Header(NamedTuple):
    """What a request and its response have in common. Frames here include their length."""

    api: str
    version: int
    correlation: int = 0
    client_id: bytes = b"\0\6mqgate"  # as on the wire

    @staticmethod
    def of(api: str, frame: Chunk) -> "Header":
        _, _, version, correlation = REQUEST_START.unpack_from(frame)
        (length,) = INT16.unpack_from(frame, CLIENT_ID_AT)
        end = CLIENT_ID_AT + INT16.size + max(length, 0)
        if length < -1 or end > len(frame):
            raise ProtocolError(f"malformed client id in a {api} request")
        return Header(api, version, correlation, bytes(frame[CLIENT_ID_AT:end]))

    @property
    def client_id_text(self) -> str:
        return self.client_id[INT16.size :].decode(errors="replace")

    @property
    def flexible(self) -> bool:
        return self.version in requests(self.api).schema.flexible_versions

    @property
    def _response_has_tags(self) -> bool:
        # A client reads the ApiVersions response before it knows the broker's versions.
        return self.flexible and self.api != "ApiVersions"

    def read_request(self, frame: Chunk) -> Message:
        at = CLIENT_ID_AT + len(self.client_id)
        at = after_tags(frame, at) if self.flexible else at
        # In the versions that are served, only brokers have a use for a request's tagged fields.
        # Those of a Fetch tell whether it is a follower's, so its handler reads and drops them.
        return requests(self.api).decode(frame, at, self.version, self.api == "Fetch")

    def write_request(self, request: Message) -> bytes:
        codec = requests(self.api)
        start = struct.pack(">hhi", codec.schema.api_key, self.version, self.correlation)
        return codec.encode(start + self.client_id + bytes(self.flexible), request, self.version)

    def read_response(self, frame: Chunk) -> Message:
        at = RESPONSE_START.size
        if len(frame) < at or RESPONSE_START.unpack_from(frame)[1] != self.correlation:
            raise ProtocolError("the broker answered out of turn")
        at = after_tags(frame, at) if self._response_has_tags else at
        return responses(self.api).decode(frame, at, self.version)

    def write_response(self, response: Message) -> bytes:
        header = INT32.pack(self.correlation) + bytes(self._response_has_tags)
        return responses(self.api).encode(header, response, self.version)
