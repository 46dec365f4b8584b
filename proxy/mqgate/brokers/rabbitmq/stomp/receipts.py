"""Counts the receipts that the broker owes, and asks it for some of mqgate's own."""

import secrets
from collections.abc import Callable

from mqgate.brokers.rabbitmq.stomp import dialect
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire.stomp.frames import Headers

Action = Callable[[], None]


class Receipts:
    """The counts only estimate, since a frame that fails or is rolled back gets no RECEIPT."""

    def __init__(self, client_buffer: FrameBuffer) -> None:
        self.asked = 0
        self.answered = 0
        self.waiting: list[Action] = []  # to call when all have been answered
        self.token = b"mqgate-" + secrets.token_hex(8).encode()  # starts each id of mqgate's own
        self.awaited: dict[bytes, Action] = {}  # by those ids
        self._client_buffer = client_buffer

    def forward(self, command: bytes, headers: Headers) -> None:
        """Send the broker a frame with no body, after any that is being streamed."""
        self._client_buffer.insert(dialect.frame(command, headers))
        self.asked += b"receipt" in headers

    def new_id(self, then: Action) -> bytes:
        """A receipt id whose answer calls `then`. It is random, so a client cannot ask for it."""
        receipt = self.token + secrets.token_hex(8).encode()
        self.awaited[receipt] = then
        return receipt

    def synchronise(self, then: Action) -> None:
        """Call `then` once the broker has dealt with every frame so far, but for confirming SENDs.

        STOMP has no empty command, and an empty transaction changes nothing.
        """
        receipt = self.new_id(then)
        self.forward(b"BEGIN", {b"transaction": receipt})
        self.forward(b"ABORT", {b"transaction": receipt, b"receipt": receipt})

    def on_own(self, receipt: bytes, succeeded: bool) -> None:
        if succeeded and (then := self.awaited.pop(receipt, None)):
            then()

    def when_answered(self, then: Action) -> None:
        self.waiting.append(then)
        self.release()

    def release(self) -> None:
        while self.waiting and self.answered >= self.asked:
            self.waiting.pop()()

    def dispose(self) -> None:
        self.waiting.clear()
        self.awaited.clear()
