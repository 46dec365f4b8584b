"""A STOMP connection after its login: its receipts, revocation and goodbyes."""

import secrets
from collections.abc import Callable
from functools import partial

from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.filter import MAX_UNCONFIRMED_REMOVALS, ActiveMqFilter
from mqgate.brokers.activemq.stomp import dialect
from mqgate.brokers.activemq.stomp.client_stream import ClientStream
from mqgate.brokers.activemq.stomp.commands import Commands
from mqgate.brokers.activemq.stomp.messages import SHADOWS_LINE
from mqgate.protocols.stomp.broker_stream import BrokerStream, HeadEdit
from mqgate.protocols.stomp.heart_beats import HEART_BEAT, HeartBeats
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason
from mqgate.runtime.jobs import Steps
from mqgate.wire.stomp.frames import server_frame

# How long the broker has to cancel a revoked subscription. One that is holding back a producer
# reads nothing more from that connection, not even mqgate's UNSUBSCRIBE, and goes on delivering.
_CANCEL_SECONDS = 3.0


class StompFilter(ActiveMqFilter):
    def __init__(self, access: Access, version: bytes, heart_beat: float = 0) -> None:
        """`heart_beat` is the longest silence that the client has promised, or 0."""
        super().__init__(access)
        self._version = version
        self._commands = Commands(self, version, self._give_receipt)
        self._token = b"mqgate-" + secrets.token_hex(8).encode()
        self._client_stream = ClientStream(self, self._commands, version, self._count_removals)
        edit = HeadEdit(SHADOWS_LINE, self._commands.restore)
        self._broker_stream = BrokerStream(self.answers, self._token, self._on_receipt, edit)
        # By mqgate's own receipt ids: what to call, and whether an ERROR will do as well.
        self._awaited: dict[bytes, tuple[Callable[[], None], bool]] = {}
        self._cancelling: set[bytes] = set()  # those that must come within `_CANCEL_SECONDS`
        self._heart_beats = HeartBeats(self, heart_beat, self.activity)
        self.keep_alive_seconds = self._heart_beats.period

    def on_client(self, buffer: FrameBuffer) -> None:
        self.forget_stale_verdicts()
        before = len(self.to_broker)
        self._client_stream.read(buffer)
        self._heart_beats.after_read(buffer, len(self.to_broker) != before)

    def keep_alive(self, buffer: FrameBuffer) -> None:
        buffer.insert(HEART_BEAT)

    def on_broker(self, buffer: FrameBuffer) -> None:
        self._broker_stream.read(buffer)

    def recheck_traffic(self) -> Steps[None]:
        if not self._client_stream.recheck_streamed():
            return
        commands = self._commands
        for subscription in commands.replaced:
            if not self.access.may_go_on(subscription.parts):
                self.end(CloseReason.REVOKED, "a subscription that shares its id was revoked")
                return
            yield None
        # Messages already on their way still go out: with `ack:auto` the broker has let them go.
        for subscription in list(commands.subscriptions.values()):
            if not self.access.may_go_on(subscription.parts):
                receipt = self._new_receipt(lambda: None)
                commands.stop(subscription, receipt)
                self._require_in_time(receipt)
            yield None
        for subscription in commands.leaving:
            if not self.access.may_go_on(subscription.parts, logged=False):
                self._require_in_time(self._confirm_leaving())
                return
            yield None

    def _new_receipt(self, then: Callable[[], None], or_error: bool = False) -> bytes:
        """A receipt id whose RECEIPT calls `then`. It is random, so a client cannot ask for it."""
        receipt = self._token + secrets.token_hex(8).encode()
        self._awaited[receipt] = then, or_error
        return receipt

    def _synchronise(self, then: Callable[[], None]) -> bytes:
        """Call `then` once the broker has dealt with all that was sent. Returns the receipt id."""
        receipt = self._new_receipt(then, or_error=True)
        self._commands.synchronise(receipt)
        return receipt

    def _give_receipt(self, receipt: bytes) -> None:
        frame = server_frame(b"RECEIPT", {b"receipt-id": receipt}, self._version) + b"\n"
        self._synchronise(partial(self.broker_buffer.insert, frame))

    def _on_receipt(self, receipt: bytes, succeeded: bool) -> None:
        then, or_error = self._awaited.pop(receipt, (None, False))
        if then and (succeeded or or_error):
            self._cancelling.discard(receipt)
            then()

    def _require_in_time(self, receipt: bytes) -> None:
        if not self._cancelling:
            self.after(_CANCEL_SECONDS, self._check_cancelled)
        self._cancelling.add(receipt)

    def _check_cancelled(self) -> None:
        if self._cancelling:
            self.end(
                CloseReason.REVOKED, "the broker did not cancel a revoked subscription in time"
            )

    def _count_removals(self) -> None:
        """Called after each UNSUBSCRIBE, so that `leaving` stays short."""
        if self._awaited:
            return
        if sum(len(each.parts) for each in self._commands.leaving) >= MAX_UNCONFIRMED_REMOVALS:
            self._confirm_leaving()

    def _confirm_leaving(self) -> bytes:
        """Forget the cancelled subscriptions once the broker has. Returns the receipt id."""
        commands = self._commands
        asked = set(commands.leaving)

        def confirmed() -> None:
            gone = (each for each in commands.leaving if each in asked)
            self.access.count_reading(-sum(len(each.parts) for each in gone))
            commands.leaving = [each for each in commands.leaving if each not in asked]

        return self._synchronise(confirmed)

    def consuming(self) -> list[str]:
        subscriptions = [*self._commands.subscriptions.values(), *self._commands.replaced]
        return sorted({str(part) for each in subscriptions for part in each.parts})

    def barrier(self) -> bytes:
        headers = {b"receipt": self._new_receipt(self.shut_down)}
        return dialect.frame(b"DISCONNECT", headers, self._version)

    def goodbye_frame(self, reason: CloseReason) -> bytes:
        if reason is CloseReason.SHUTDOWN:
            return dialect.error("The server is shutting down; connect again", self._version)
        return dialect.error(f"The connection was {reason.value}", self._version)

    def dispose(self) -> None:
        super().dispose()
        self._awaited.clear()
        del self._commands, self._client_stream, self._broker_stream, self._heart_beats
