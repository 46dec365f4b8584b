"""Follows the broker's frames as a client would, to know where one of ours may go between."""

import re
from collections.abc import Callable

from mqgate.brokers.activemq.stomp.messages import SHADOWS_LINE
from mqgate.wire import Chunk

_CONTENT_LENGTH = re.compile(rb"\ncontent-length:(\d{1,10})\n")
_RECEIPT_ID = b"\nreceipt-id:"
_MAX_HEAD_BYTES = 1 << 20


class BrokerStream:
    """Never fails. The broker does not escape all that producers write, so its frames can be odd.

    Answers whose receipt id starts with `token` are mqgate's own. Instead of the client,
    `on_receipt` gets that id, and whether the answer is a RECEIPT. The head of a MESSAGE in which
    a property hides a header goes through `restore`.
    """

    def __init__(
        self,
        out: list[Chunk],
        token: bytes,
        on_receipt: Callable[[bytes, bool], None],
        on_boundary: Callable[[], None],
        restore: Callable[[bytes], bytes],
    ) -> None:
        self.in_body = False
        self._out = out
        self._ours = _RECEIPT_ID + token
        self._on_receipt = on_receipt
        self._on_boundary = on_boundary
        self._restore = restore
        self._head = b""
        self._counted = 0  # bytes of the body that cannot be its end
        self._hidden = False

    def feed(self, data: bytes) -> None:
        at = 0
        if self.in_body:
            at = self._past_body(data, 0)
            if not self._hidden:
                self._out.append(data[:at])
            if self.in_body:
                return
            self._on_boundary()
        elif self._head:
            data, self._head = self._head + data, b""
        run, size, view = at, len(data), memoryview(data)
        shadows = data.find(SHADOWS_LINE, at)
        while True:
            while at < size and data[at] == 10:  # a heart-beat, or the line end after a frame
                at += 1
            body = data.find(b"\n\n", at) + 2
            if body == 1:
                if size - at <= _MAX_HEAD_BYTES:
                    break
                body = size
            counted = _CONTENT_LENGTH.search(data, at, body)
            self._counted = int(counted[1]) if counted else 0
            # A MESSAGE is never hidden, whatever its producer put into it.
            ours = -1 if data[at] == 77 else data.find(self._ours, at, body)
            self._hidden = ours >= 0
            start, at = at, self._past_body(data, body)
            if self._hidden:
                self._out.append(view[run:start])
                run = at
                receipt = data[ours + len(_RECEIPT_ID) : data.index(b"\n", ours + 1)]
                self._on_receipt(receipt, data.startswith(b"RECEIPT", start))
            if 0 <= shadows < at:
                if shadows < body - 2 and data[start] == 77:
                    self._out += view[run:start], self._restore(data[start:body])
                    run = body
                shadows = data.find(SHADOWS_LINE, at)
        if run < at:
            self._out.append(view[run:at])
        self._head = data[at:]

    @property
    def between_frames(self) -> bool:
        return not self.in_body or self._hidden

    def _past_body(self, data: bytes, at: int) -> int:
        end = data.find(b"\0", at + self._counted)
        self._counted = max(0, at + self._counted - len(data))
        self.in_body = end < 0
        return len(data) if end < 0 else end + 1
