"""Forwards, gathers, streams or drops each frame that a STOMP client sends to RabbitMQ.

A plain frame goes on as the client wrote it: every release reads such a head alike. Any other is
written anew. No body bears on a verdict, so a long one is always streamed.
"""

import re
import sys
from collections.abc import Callable

from mqgate.brokers.rabbitmq.addresses import BadAddress
from mqgate.brokers.rabbitmq.permissions import Refusal
from mqgate.brokers.rabbitmq.stomp import dialect
from mqgate.brokers.rabbitmq.stomp.access import SHORT_PROPERTIES
from mqgate.brokers.rabbitmq.stomp.commands import Commands
from mqgate.brokers.rabbitmq.stomp.receipts import Receipts
from mqgate.brokers.rabbitmq.stomp.verdicts import SendVerdicts
from mqgate.protocols.stomp.client_frames import (
    BYTES_BETWEEN_TIME_CHECKS,
    MAX_SHORT_BODY_BYTES,
    ClientFrames,
    check_size,
    misplaced_nul,
)
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import Filter
from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES
from mqgate.wire.stomp.frames import (
    HEAD_END,
    MAX_HEAD_BYTES,
    MAX_HEADERS,
    Head,
    Headers,
    content_length,
)

_LINE_FEED, _START_OF_SEND = b"\nS"
_NOISE = re.compile(rb"[\r\n\0]+").match  # the broker skips it between frames

_NAME = rb"[^\n\r\\\0:]{1,%d}+:" % MAX_SHORT_BYTES
_VALUE = rb"[^\n\r\\\0]*+(?:\\[cnr\\][^\n\r\\\0]*+)*"
# In a plain SEND, each of these is a group, and comes at most once. The first four are a `SendKey`.
_READ = (b"destination", b"user-id", b"reply-to", b"transaction", b"content-length", b"receipt")
_NEVER_PLAIN = (b"CC", b"BCC", b"x-dead-letter-exchange")
_ONCE = b"|".join(
    rb"%b:(?(%d)(?!))(%b)" % (name, group, rb"\d{1,10}" if name == b"content-length" else _VALUE)
    for group, name in enumerate(_READ, start=1)
)
_TOO_LONG = rb"(?:%b):[^\n]{%d}" % (b"|".join(SHORT_PROPERTIES), MAX_SHORT_BYTES + 1)
_PLAIN_SEND = re.compile(
    rb"SEND\n(?:(?!%b)(?:%b|(?!(?:%b):)%b%b)\n){1,%d}\n"
    % (_TOO_LONG, _ONCE, b"|".join(_READ + _NEVER_PLAIN), _NAME, _VALUE, MAX_HEADERS)
).match
# No rule bears on these.
_PLAIN_ACK = re.compile(
    rb"N?ACK\n(?:(?:id|message-id|subscription|transaction|requeue):%b\n){1,5}\n\0" % _VALUE
).match


class ClientStream(ClientFrames):
    """`read` raises `LookUpNeeded` or `OutOfTime` with the frame still unread.

    `on_refusal` is called when a refused frame has ended.
    """

    def __init__(
        self,
        filter: Filter,
        commands: Commands,
        verdicts: SendVerdicts,
        receipts: Receipts,
        version: bytes,
        on_refusal: Callable[[bytes, str], None],
    ) -> None:
        super().__init__(filter, max_body_bytes=sys.maxsize)
        self._commands = commands
        self._receipts = receipts
        self._version = version
        self._on_refusal = on_refusal
        self._verdicts = verdicts
        self._refusal = b"", ""  # the ERROR and the cause, of the frame that is being dropped
        self.streamed: Headers | None = None  # of the SEND whose body is being forwarded

    def _run_fast_path(self, buffer: FrameBuffer, limit: int) -> re.Match[bytes] | None:
        data, at, verdicts = buffer.data, buffer.at, self._verdicts
        if self._searched and not HEAD_END.search(data, at + self._searched, at + MAX_HEAD_BYTES):
            self._await_head(buffer)
            return None
        self._searched = asked = messages = 0
        size, check_at, is_late = len(data), at + BYTES_BETWEEN_TIME_CHECKS, False
        latest = b""  # the head of the SEND before
        while at < size:
            if at > check_at:
                if is_late := self._filter.time_slice.is_over():
                    break
                check_at = at + BYTES_BETWEEN_TIME_CHECKS
            if not (latest and data.startswith(latest, at)):
                if (first := data[at]) == _LINE_FEED:
                    at += 1
                    continue
                if first != _START_OF_SEND:
                    if other := _PLAIN_ACK(data, at, at + MAX_HEAD_BYTES):
                        at = other.end()
                    elif other := _NOISE(data, at):
                        buffer.forward(at - buffer.at)
                        at = buffer.at = other.end()
                    else:
                        break
                    continue
                plain = _PLAIN_SEND(data, at, at + MAX_HEAD_BYTES)
                if plain is None:
                    break
                key = plain.group(1, 2, 3, 4)
                if key not in verdicts.allowed and not verdicts.quickly_allows(key):
                    break
                latest, digits, receipt = plain.group(0, 5, 6)
                length, wants_receipt = int(digits) if digits else None, receipt is not None
            body = at + len(latest)
            end = data.find(0, body) if length is None else body + length
            if not 0 <= end < size or data[end] or end - body > limit:
                break
            at = end + 1
            asked += wants_receipt
            messages += 1
        buffer.forward(at - buffer.at)
        self._filter.session.messages_in += messages
        self._receipts.asked += asked
        if at == size or is_late:
            return None
        if not (found := HEAD_END.search(data, at, at + MAX_HEAD_BYTES)):
            self._await_head(buffer)
        return found

    def _read_frame(self, buffer: FrameBuffer, head_end: int, start: int, limit: int) -> None:
        data, head_size = buffer.data, start - buffer.at
        head = dialect.read_head(data[buffer.at : head_end], self._version)
        # The broker ends any other frame at its first NUL, whatever its content-length.
        is_send = head.command == b"SEND"
        length = content_length(head.headers, dialect.PADDING) if is_send else None
        end = data.find(0, start) if length is None else start + length
        is_whole = 0 <= end < len(data)
        size = (len(data) if end < 0 else end) - start
        check_size(size, limit if is_send else MAX_HEAD_BYTES)
        if is_whole and data[end]:
            raise misplaced_nul()
        if not is_whole and size < MAX_SHORT_BODY_BYTES:
            if length is None:
                buffer.need_until(b"\0", head_size + min(MAX_SHORT_BODY_BYTES, limit + 1))
            else:
                buffer.need(head_size + length + 1)
            return
        try:
            if is_send:
                self._send(buffer, head, head_size, length, size if is_whole else None)
            else:
                if head.command == b"BEGIN":
                    self._verdicts.forget_transactions()
                self._commands.forward(head)
                buffer.drop(head_size + size + 1)
        except Refusal as refusal:
            self._refusal = dialect.error_for(refusal), "a frame was denied"
            self._drop(buffer, head_size, length)
        except BadAddress as fault:
            self._refusal = dialect.error("Invalid destination", str(fault)), str(fault)
            self._drop(buffer, head_size, length)

    def _send(
        self, buffer: FrameBuffer, head: Head, head_size: int, length: int | None, size: int | None
    ) -> None:
        """`size` is that of the body, if all of it is here."""
        address = self._commands.authorize_send(head.headers)
        self._filter.session.messages_in += 1
        self._receipts.asked += b"receipt" in head.headers
        if plain := _PLAIN_SEND(buffer.data, buffer.at, buffer.at + head_size):
            written = plain[0]
            self._verdicts.remember(plain.group(1, 2, 3, 4), address.exchange)
        else:
            if length is not None:
                head.headers[b"content-length"] = b"%d" % length
            written = dialect.write_head(*head)
        if size is None:
            self.streamed = head.headers
            self._stream(buffer, head_size, written, length)
        else:
            buffer.drop(head_size)
            buffer.output.append(written)
            buffer.forward(size + 1)

    def _end_body(self, buffer: FrameBuffer) -> None:
        if self.streamed is None:
            buffer.drop(1)
            self._on_refusal(*self._refusal)
        else:
            self.streamed = None
            buffer.forward(1)
            buffer.end_frame()
