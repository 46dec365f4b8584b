"""Gathers, streams or drops each frame that a STOMP client sends to ActiveMQ.

A long SEND is streamed if it has a content-length and its body is plain bytes, since nothing in
that body can make it forbidden. Its NUL is forwarded after another check. Any other body is
gathered and searched first.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from mqgate.brokers.activemq.filter import MAX_CACHED_LENGTH, MAX_CACHED_VERDICTS, ActiveMqFilter
from mqgate.brokers.activemq.forgery import spells_nul
from mqgate.brokers.activemq.stomp import dialect, messages
from mqgate.brokers.activemq.stomp.commands import Commands
from mqgate.brokers.activemq.stomp.dialect import MAX_FRAME_BYTES, PADDING_BYTES
from mqgate.brokers.activemq.stomp.messages import Body
from mqgate.caches import BoundedDict
from mqgate.errors import ProtocolError
from mqgate.protocols.stomp.client_frames import (
    BYTES_BETWEEN_TIME_CHECKS,
    MAX_SHORT_BODY_BYTES,
    ClientFrames,
    check_size,
    misplaced_nul,
)
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason
from mqgate.runtime.jobs import Steps
from mqgate.wire.stomp.frames import HEAD_END, MAX_HEAD_BYTES, NOT_BLANK, Head, content_length

_MAX_COPIED_BYTES = 4096  # a shorter body is quicker to copy than to make a view of
_MAX_FAST_READ_BYTES = 4 * MAX_SHORT_BODY_BYTES  # to search in one go
_START_OF_ACK = ord("A")
# A run of ACKs that hold nothing but short, plain ids, each once. No rule bears on these.
_ID = rb":(?=.{1,1000}\n)[!-\[\]-~]*+(?:\\c[!-\[\]-~]*+)*+\n"
# Not `(?:...)++`: before Python 3.11.5, that also takes the start of an unfinished ACK.
_PLAIN_ACKS = re.compile(
    rb"(?>(?:ACK\n(?:id%b|message-id%b(?:subscription%b)?|subscription%bmessage-id%b)\n\0\n?)+)"
    % ((_ID,) * 5)
).match


class _AllowedSend(NamedTuple):
    canonical: bytes  # its head, as the broker gets it
    length: int | None  # its content-length
    wants_receipt: bool


class ClientStream(ClientFrames):
    _filter: ActiveMqFilter

    def __init__(
        self,
        filter: ActiveMqFilter,
        commands: Commands,
        version: bytes,
        on_unsubscribe: Callable[[], None],
    ) -> None:
        super().__init__(filter, MAX_FRAME_BYTES)
        self._commands = commands
        self._version = version
        self._on_unsubscribe = on_unsubscribe
        # By their heads as the client wrote them.
        self._sends: BoundedDict[bytes, _AllowedSend] = filter.session.verdict_map(
            MAX_CACHED_VERDICTS
        )
        self._streamed: Head | None = None  # of the SEND whose body is being forwarded

    def _run_fast_path(self, buffer: FrameBuffer, limit: int) -> re.Match[bytes] | None:
        """Forward plain ACKs, and whole SENDs whose heads have been allowed before."""
        data, at, out, sends = buffer.data, buffer.at, buffer.output, self._sends
        size, asked, messages_sent = len(data), 0, 0
        may_spell_nul: bool | None = None  # anywhere in `data`; found out when first needed
        searched, self._searched = self._searched, 0
        check_at, is_late = at + BYTES_BETWEEN_TIME_CHECKS, False
        latest = b""  # the head of the SEND before, with its blank line
        while at < size:
            if at > check_at:
                if is_late := self._filter.time_slice.is_over():
                    break
                check_at = at + BYTES_BETWEEN_TIME_CHECKS
            if not (latest and data.startswith(latest, at)):
                if data[at] in b"\r\n":
                    at = text.start() if (text := NOT_BLANK.search(data, at)) else size
                    continue
                if data[at] == _START_OF_ACK and not searched and (acks := _PLAIN_ACKS(data, at)):
                    out.append(acks[0].replace(b"\\c", b":").replace(b"\0\n", b"\0"))
                    at = acks.end()
                    continue
                found = HEAD_END.search(data, at + searched, at + MAX_HEAD_BYTES)
                searched = 0
                if found is None or (known := sends.get(data[at : found.start()])) is None:
                    break
                canonical, length, wants_receipt = known
                latest = data[at : found.end()]
            body = at + len(latest)
            if length is None:
                end = data.find(0, body, body + MAX_SHORT_BODY_BYTES)
                if end < 0 or end - body > limit:
                    break
                if may_spell_nul is None:
                    is_long = size - at > _MAX_FAST_READ_BYTES
                    may_spell_nul = is_long or data.find(0xC0, at) >= 0 or data.find(0xE0, at) >= 0
                if may_spell_nul and spells_nul(data, body, end):
                    break
            elif (end := body + length) >= size or data[end]:
                break
            at = end + 1
            source = data if end - body <= _MAX_COPIED_BYTES else memoryview(data)
            out += canonical, source[body:at]
            asked += wants_receipt
            messages_sent += 1
        buffer.at = at
        self._filter.session.messages_in += messages_sent
        if asked:
            self._filter.answers.asked += asked
        if at == size or is_late:
            return None
        if latest:  # `found` may be an earlier frame's
            found = HEAD_END.search(data, at, at + MAX_HEAD_BYTES)
        if found is None:
            self._await_head(buffer)
        return found

    def _read_frame(self, buffer: FrameBuffer, head_end: int, start: int, limit: int) -> None:
        data, head_size = buffer.data, start - buffer.at
        written = data[buffer.at : head_end]
        head = dialect.read_head(written, self._version)
        length = content_length(head.headers, PADDING_BYTES)
        if length is not None:
            check_size(length, limit)
            head.headers[b"content-length"] = b"%d" % length
        # The broker ends any other frame at its first NUL, whatever its content-length.
        if head.command != b"SEND" and (length or data[start : start + 1].strip(b"\0")):
            raise ProtocolError("only SEND may have a body")
        if length and length > MAX_SHORT_BODY_BYTES and messages.has_opaque_body(head.headers):
            self._judge_and_stream(buffer, head, head_size, length)
            return
        end = data.find(0, start, start + limit + 1) if length is None else start + length
        if 0 <= end < len(data) and not data[end]:
            buffer.take(end + 1 - buffer.at)
            body = Body(data, start, end)
            if body.size > MAX_SHORT_BODY_BYTES:
                self._filter.finish_in_job(self._judge_long(head, body))
            else:
                body.search(start, end)
                self._judge(head, body, written, length)
        elif written not in self._sends and (error := self._commands.refusal_of_start(head)):
            self._filter.answers.reply(error)
            self._drop(buffer, head_size, length)
        elif length is None:
            check_size(len(data) - start, limit)
            is_send = head.command == b"SEND"
            buffer.need_until(b"\0", head_size + (limit if is_send else 0) + 1)
        elif buffer.need(head_size + length + 1):
            raise misplaced_nul()

    def _judge_long(self, head: Head, body: Body) -> Steps[None]:
        for at in range(body.start, body.end, MAX_SHORT_BODY_BYTES):
            # One byte more, for a pair of bytes that lies across two steps.
            body.search(at, min(at + MAX_SHORT_BODY_BYTES + 1, body.end))
            yield None
        self._filter.forget_stale_verdicts()
        self._judge(head, body, None, None)

    def _judge(self, head: Head, body: Body, written: bytes | None, length: int | None) -> None:
        """Check and forward a whole frame. `written` is its head, if the verdict may be cached."""
        canonical = self._commands.take(head, body)
        if canonical is None:
            return
        wants_receipt = b"receipt" in head.headers
        source = body.data if body.size <= _MAX_COPIED_BYTES else memoryview(body.data)
        self._filter.to_broker.extend((canonical, source[body.start : body.end + 1]))
        self._filter.answers.asked += wants_receipt
        if head.command == b"UNSUBSCRIBE":
            self._on_unsubscribe()
        elif head.command == b"BEGIN":
            # An id can be used again, and the new transaction must learn where it sends to.
            for known in [known for known in self._sends if b"\ntransaction:" in known]:
                del self._sends[known]
        elif self._commands.repeatable and written and len(written) <= MAX_CACHED_LENGTH:
            self._sends.remember(written, _AllowedSend(canonical, length, wants_receipt))

    def _judge_and_stream(
        self, buffer: FrameBuffer, head: Head, head_size: int, length: int
    ) -> None:
        canonical = self._commands.take(head, Body(b"", 0, 0))
        if canonical is None:
            self._drop(buffer, head_size, length)
            return
        self._stream(buffer, head_size, canonical, length)
        self._filter.answers.asked += b"receipt" in head.headers
        self._streamed = head

    def recheck_streamed(self) -> bool:
        """Whether the SEND that is being streamed, if there is one, is still allowed.

        If not, the connection ends. Only that makes the broker discard a part of a frame.
        """
        error = self._streamed and self._commands.refusal_of_start(self._streamed, is_streamed=True)
        if error:
            self._filter.leave(error, CloseReason.REVOKED, "a message was denied while it was sent")
        return not error

    def _end_body(self, buffer: FrameBuffer) -> None:
        if self._streamed is None:
            buffer.drop(1)
        elif self.recheck_streamed():  # its destination may have been removed meanwhile
            buffer.forward(1)
            buffer.end_frame()
        self._streamed = None
