"""Reads the fields of a request that is still arriving."""

from collections.abc import Callable, Generator
from typing import TypeVar

from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire.kafka.codec import MAX_REQUEST_ENTRIES
from mqgate.wire.kafka.framing import (
    INT16,
    INT32,
    MAX_STRING_BYTES,
    MAX_VARINT_BYTES,
    NO_TAGS,
    after_tags,
    bad_count,
    read_varint,
)

T = TypeVar("T")
Reading = Generator[None, None, T]  # yields when it must wait, and is resumed by `on_client`

CUT_SHORT = "it is cut short"
MAX_TAG_BYTES = 32 * 1024  # of all the tagged fields in one request


class RequestReader:
    """The base of a reader of one request, which is first in `buffer`. It raises `ValueError`."""

    def __init__(self, buffer: FrameBuffer, frame_size: int, flexible: bool) -> None:
        self._buffer = buffer
        self._flexible = flexible
        self._parsed = 0  # how many bytes from `buffer.at` on have been parsed
        self._unparsed = frame_size
        # What becomes of the parsed bytes before waiting for more. None keeps them in the buffer.
        self._consume: Callable[[int], None] | None = None
        self._entries_left = MAX_REQUEST_ENTRIES
        self._streamed_bytes = 0  # the frame's size, once it is being forwarded as it is read
        self._tag_bytes = 0

    def _wait_for(self, count: int) -> Reading[None]:
        """Until `count` bytes after the parsed ones are in the buffer."""
        buffer = self._buffer
        if count > self._unparsed:
            raise ValueError(CUT_SHORT)
        if buffer.at + self._parsed + count > len(buffer.data):
            self._consume_parsed()
            while not buffer.need(self._parsed + count):
                yield

    def _consume_parsed(self) -> None:
        if self._consume and self._parsed:
            self._consume(self._parsed)
            self._parsed = 0

    def _skip(self, count: int) -> None:
        """These bytes need not have arrived."""
        if count > self._unparsed:
            raise ValueError(CUT_SHORT)
        self._parsed += count
        self._unparsed -= count

    def _read_bytes(self, count: int) -> Reading[bytes]:
        yield from self._wait_for(count)
        at = self._buffer.at + self._parsed
        self._skip(count)
        return self._buffer.data[at : at + count]

    def _read_length(self, classic_bytes: int) -> Reading[int]:
        """-1 stands for null."""
        if not self._flexible:
            return int.from_bytes((yield from self._read_bytes(classic_bytes)), signed=True)
        yield from self._wait_for(min(self._unparsed, MAX_VARINT_BYTES))
        at = self._buffer.at + self._parsed
        length, end = read_varint(self._buffer.data, at)
        self._skip(end - at)
        return length - 1

    def _read_count(self) -> Reading[int]:
        count = yield from self._read_length(INT32.size)
        if not 0 <= count <= self._entries_left:
            raise bad_count(count)
        self._entries_left -= count
        return count

    def _read_string(self) -> Reading[bytes | None]:
        length = yield from self._read_length(INT16.size)
        if not -1 <= length <= MAX_STRING_BYTES:
            raise ValueError("a string is too long, or has a negative length")
        return None if length == -1 else (yield from self._read_bytes(length))

    def _read_tags(self) -> Reading[None]:
        """The end of a struct."""
        if not self._flexible:
            return
        buffer = self._buffer
        yield from self._wait_for(len(NO_TAGS))
        if not buffer.data[buffer.at + self._parsed]:
            self._skip(len(NO_TAGS))
            return
        most = len(NO_TAGS) + MAX_TAG_BYTES - self._tag_bytes
        yield from self._wait_for(min(self._unparsed, most))
        at = buffer.at + self._parsed
        size = after_tags(memoryview(buffer.data)[: at + min(self._unparsed, most)], at) - at
        if size > most:
            raise ValueError(f"its tagged fields are over {MAX_TAG_BYTES} bytes")
        self._tag_bytes += size - len(NO_TAGS)
        if self._streamed_bytes:
            self._consume_parsed()
            self._skip(size)
            buffer.drop(size)
            buffer.output.append(NO_TAGS)
            self._parsed = 0
        else:
            self._skip(size)
