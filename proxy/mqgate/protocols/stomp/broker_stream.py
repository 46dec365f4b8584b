"""Forwards the broker's frames, and finds their ends as a client would.

That tells where a frame of mqgate's own may go between them.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from mqgate.runtime.buffer import FrameBuffer

_CONTENT_LENGTH = re.compile(rb"\ncontent-length:(\d{1,10})\n")
_RECEIPT_ID = b"\nreceipt-id:"
_LINE_FEED, _START_OF_MESSAGE = b"\nM"
_MAX_HEAD_BYTES = 1 << 20  # the rest of a longer head is taken for a part of the body


class Answers(Protocol):
    """Counts the frames that asked the broker for a receipt, and those that it has answered."""

    asked: int
    answered: int

    @property
    def waiting(self) -> Sequence[object]:
        """What is held back until more answers have come."""

    def release(self) -> None:
        """An answer has been forwarded."""


class HeadEdit(NamedTuple):
    marker: bytes  # the head of a MESSAGE that holds this goes through `apply`
    apply: Callable[[bytes], bytes]


class BrokerStream:
    """Never fails. A broker may not escape all that producers write, so its frames can be odd.

    Answers whose receipt id starts with `token` are mqgate's own, and are kept from the client.
    `on_receipt` gets that id, and whether the answer is a RECEIPT.
    """

    def __init__(
        self,
        answers: Answers,
        token: bytes,
        on_receipt: Callable[[bytes, bool], None],
        edit: HeadEdit | None = None,
    ) -> None:
        self._answers = answers
        self._own_receipt = _RECEIPT_ID + token
        self._on_receipt = on_receipt
        self._edit = edit
        self._in_body = False
        self._hides_line_feed = False  # the one that ends a hidden frame, and has yet to arrive
        self._counted = 0  # bytes still to come that the content-length says are body

    def read(self, buffer: FrameBuffer) -> None:
        """Frames from `buffer.at` up to `at` pass untouched, and are forwarded in one piece."""
        if self._in_body and not self._continue_body(buffer):
            return
        if self._hides_line_feed and buffer.at < len(buffer.data):
            self._hides_line_feed = False
            if buffer.data[buffer.at] == _LINE_FEED:
                buffer.drop(1)
        data, at, answers, edit = buffer.data, buffer.at, self._answers, self._edit
        size, marked = len(data), data.find(edit.marker, at) if edit else -1
        while True:
            while at < size and data[at] == _LINE_FEED:  # a heart-beat, or the end of a frame
                at += 1
            blank_line = data.find(b"\n\n", at)
            if blank_line < 0 and size - at <= _MAX_HEAD_BYTES:
                break
            body = size if blank_line < 0 else blank_line + 2
            counted = _CONTENT_LENGTH.search(data, at, body)
            self._counted = int(counted[1]) if counted else 0
            start, at = at, self._past_body(data, body)
            # A MESSAGE is never taken for an answer, whatever its producer put into it.
            if data[start] == _START_OF_MESSAGE:
                if start <= marked < blank_line and edit:
                    buffer.forward(start - buffer.at)
                    buffer.insert(edit.apply(bytes(buffer.take(body - start))))
            elif data.find(_RECEIPT_ID, start, body) >= 0:
                if answers.answered < answers.asked:
                    answers.answered += 1
                if (own := data.find(self._own_receipt, start, body)) >= 0:
                    self._hide(buffer, start, own, at)
                    if not buffer.is_readable:
                        return
                elif answers.waiting:
                    buffer.forward(at - buffer.at)
                    if self._in_body:
                        buffer.begin_frame()
                    answers.release()
            if 0 <= marked < at and edit:
                marked = data.find(edit.marker, at)
        buffer.forward(at - buffer.at)
        if self._in_body:
            buffer.begin_frame()
        elif at < size:
            buffer.need_until(b"\n", _MAX_HEAD_BYTES + 1)

    def _hide(self, buffer: FrameBuffer, start: int, receipt_line: int, end: int) -> None:
        data = buffer.data
        buffer.forward(start - buffer.at)
        # With the line feed behind it, since stomp.py loses a frame that follows several.
        buffer.drop(end - start + data.startswith(b"\n", end))
        self._hides_line_feed = end == len(data)
        receipt = data[receipt_line + len(_RECEIPT_ID) : data.index(b"\n", receipt_line + 1)]
        self._on_receipt(receipt, data.startswith(b"RECEIPT", start))
        self._answers.release()

    def _continue_body(self, buffer: FrameBuffer) -> bool:
        """Returns whether other frames follow it."""
        count = self._past_body(buffer.data, buffer.at) - buffer.at
        if buffer.frame_open:
            buffer.forward(count)
        else:
            buffer.drop(count)
        if not self._in_body:
            buffer.end_frame()
        return buffer.is_readable

    def _past_body(self, data: bytes, at: int) -> int:
        end = data.find(b"\0", at + self._counted)
        self._counted = max(0, at + self._counted - len(data))
        self._in_body = end < 0
        return len(data) if end < 0 else end + 1
