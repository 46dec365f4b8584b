"""Ends a connection with an ERROR, once the broker has dealt with all that was forwarded.

1. The client is read no further, and the broker gives the receipts that it owes.
2. mqgate sends DISCONNECT. The broker publishes what it has, and requeues what is unacknowledged.
3. On the receipt for that, the client gets the ERROR.
"""

import math
from typing import NamedTuple

from mqgate.brokers.rabbitmq.stomp import dialect
from mqgate.brokers.rabbitmq.stomp.receipts import Receipts
from mqgate.runtime.filter import Filter


class Patience(NamedTuple):
    """In seconds from the start."""

    receipts: float  # for step 1
    in_all: float


AT_ONCE = Patience(0.2, 0.4)
AFTER_REFUSAL = Patience(2.0, 30.0)
_LAST_FRAME_SECONDS = 0.25  # for the end of a message that is on its way to the client


class Farewell:
    def __init__(self, filter: Filter, receipts: Receipts) -> None:
        self._filter = filter
        self._receipts = receipts
        self._error = b""
        self._detail = ""
        self._deadline = math.inf
        self._has_disconnected = False

    def start(self, error: bytes, detail: str, patience: Patience) -> None:
        """A later call can only bring the end forward. `detail` is for the log."""
        filter, is_first = self._filter, not self._error
        if (deadline := filter.session.now() + patience.in_all) < self._deadline:
            self._deadline = deadline
            filter.after(patience.receipts, self._disconnect)
            filter.after(patience.in_all, self._finish)
        if is_first:
            self._error, self._detail = error, detail
            filter.pause_client(True)
            self._receipts.when_answered(self._disconnect)

    def _disconnect(self) -> None:
        if self._has_disconnected:
            return
        self._has_disconnected = True
        buffer = self._filter.client_buffer
        if buffer.is_forwarding:  # only hanging up makes the broker discard a part of a frame
            self._finish()
        else:
            receipt = self._receipts.new_id(self._finish)
            buffer.close(dialect.frame(b"DISCONNECT", {b"receipt": receipt}))

    def _finish(self) -> None:
        filter = self._filter
        filter.broker_buffer.close(self._error)
        filter.after(_LAST_FRAME_SECONDS, self._hang_up)
        filter.broker_buffer.after_frame(self._hang_up)

    def _hang_up(self) -> None:
        self._filter.close(self._detail)
