"""An MQTT connection after its handshake: keep-alives, revocation, and the ways in which it ends.

The broker publishes a will unless it gets a DISCONNECT first. So the will fires when the client
vanishes or is at fault, or an administrator closes it. It is discarded when mqgate ends the
connection for a reason of its own: a drain, a revocation, a login that has expired.
"""

from functools import partial

from mqgate.policy.rule import CONNECT
from mqgate.protocols.mqtt.ack_order import AckOrder
from mqgate.protocols.mqtt.broker_stream import BrokerStream
from mqgate.protocols.mqtt.client_stream import ClientStream
from mqgate.protocols.mqtt.dialect import Dialect
from mqgate.protocols.mqtt.subscriptions import Subscriptions
from mqgate.protocols.mqtt.terms import Terms
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.jobs import Steps
from mqgate.transport.stream import READ_SIZE
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V5, Reason
from mqgate.wire.mqtt.fields import PacketError
from mqgate.wire.mqtt.packets import Unsubscribe

# A broker may never acknowledge a publish that it could not store. A refusal waits this long for
# the next acknowledgement that is owed before it.
MAX_ACK_SECONDS = 5.0
_HANG_UP_SECONDS = 0.5  # for the rest of a packet that is being forwarded
_PINGS_PER_KEEP_ALIVE = 4
_SHORT_READ = READ_SIZE // 8
_OWN_PACKET_ID = 0xFFFF  # no packet of the client's follows it, and no answer to it is read

# A drain waits for a lull of this length, in which nothing is owed to either side.
_LULL_SECONDS = 0.1
_BUSY_SECONDS = 1.0  # after this, it waits only for what the broker owes
_DRAIN_SHARE = 0.75  # of `limits.drain_time`, after which the server would just close the sockets

_REASONS = {
    CloseReason.REVOKED: Reason.NOT_AUTHORIZED,
    CloseReason.CLOSED: Reason.ADMINISTRATIVE_ACTION,
    CloseReason.SHUTDOWN: Reason.SERVER_SHUTTING_DOWN,
}


class MqttFilter(Filter):
    def __init__(self, dialect: Dialect, terms: Terms) -> None:
        super().__init__(dialect.session)
        self.dialect = dialect
        self.terms = terms
        self.version = terms.version
        self.publishes = AckOrder(self.pause_client)  # the client's
        self.deliveries = AckOrder(self.pause_broker)
        self.subscriptions = Subscriptions(dialect, terms.version)
        self.ignores_client = False
        self._client_stream = ClientStream(self)
        self._broker_stream = BrokerStream(self)
        self._own_pings = 0  # whose answers the client does not get
        self._next_keep_alive: dict[FrameBuffer, float] = {}
        self._drain_began: float | None = None
        self._is_leaving = False  # a drain has sent its DISCONNECT
        self._record_stored_session()

    def _record_stored_session(self) -> None:
        """Tell `learn` that this client may have subscriptions which the log does not show."""
        session, subject = self.session, self.session.subject
        if self.terms.may_be_resumed and session.recording:
            kind, name = self.dialect.source_of_deliveries()
            session.log(
                "allowed",
                action=CONNECT,
                vhost=session.vhost,
                broker=subject.broker,
                anonymous=subject.anonymous or None,
                groups=sorted(subject.groups),
                observed=session.observing or None,
                stored_kind=kind,
                stored_resource=name,
            )

    def on_client(self, buffer: FrameBuffer) -> None:
        self.dialect.before_read()
        try:
            self._client_stream.read(buffer)
        except PacketError as error:
            self.tell_client(error.reason)
            raise
        # The fast path has no clock in its loop, so a client of tiny packets gets shorter reads.
        if self.time_slice.is_over():
            self.max_read = _SHORT_READ
        elif self.max_read < READ_SIZE:
            self.max_read += _SHORT_READ // 8

    def on_broker(self, buffer: FrameBuffer) -> None:
        self._broker_stream.read(buffer)

    def consuming(self) -> list[str]:
        return sorted(self.subscriptions.qos)

    def recheck(self) -> Steps[None]:
        """MQTT can drop no will from a live connection, nor say that one subscription has ended."""
        dialect, will_topic = self.dialect, self.terms.will_topic
        self._client_stream.follow_reload()
        self._record_stored_session()
        if not self._client_stream.may_finish_publish():
            self.tell_client(Reason.NOT_AUTHORIZED)
            self.close("a publish was revoked before its end")
            return
        if not dialect.still_allows_client_id():
            self.disconnect(Reason.NOT_AUTHORIZED, "the client id was revoked")
            return
        is_will_revoked = will_topic is not None and not dialect.still_allows_will(will_topic)
        if revoked := (yield from self.subscriptions.revoked()):
            for text in revoked:
                self.subscriptions.forget(text)
            self.client_buffer.insert(Unsubscribe(_OWN_PACKET_ID, revoked, {}).encode(self.version))
            self.disconnect(Reason.NOT_AUTHORIZED, "a subscription was revoked")
        elif is_will_revoked:
            self.disconnect(Reason.NOT_AUTHORIZED, "the will was revoked")
        self.session.forget_decisions()

    def dispose(self) -> None:
        super().dispose()
        self.publishes.dispose()
        self.deliveries.dispose()
        self._client_stream.dispose()
        del self._client_stream, self._broker_stream

    # Refusals

    def answer_publish(self, ack: bytes) -> None:
        self.publishes.when_due(partial(self.broker_buffer.insert, ack))
        self._limit_wait_for_acks()

    def refuse(self, cause: str) -> None:
        """For what cannot be refused with an answer: close, after what the broker owes."""
        self.ignores_client = True
        self.publishes.when_due(partial(self.hang_up, Reason.NOT_AUTHORIZED, cause))
        self._limit_wait_for_acks()

    def on_publish_acknowledged(self) -> None:
        self.publishes.acknowledged()
        if self.publishes.waiting:
            self.after(MAX_ACK_SECONDS, self._give_up_on_acks)

    def _limit_wait_for_acks(self) -> None:
        if len(self.publishes.waiting) == 1:
            self.after(MAX_ACK_SECONDS, self._give_up_on_acks)

    def _give_up_on_acks(self) -> None:
        if not self.publishes.waiting:
            return
        if self.broker_held and not self.broker_paused:  # they may have been sent, and be unread
            self.after(MAX_ACK_SECONDS, self._give_up_on_acks)
        else:
            self.publishes.acknowledged(self.publishes.owed)

    # Keep-alives

    @property
    def _ping_seconds(self) -> float:
        return self.terms.keep_alive / _PINGS_PER_KEEP_ALIVE

    def ping_for_client(self) -> None:
        """The client is sending what the broker does not get, so the broker would time it out."""
        if self.terms.keep_alive and not self.has_timer(self._ping):
            self.after(self._ping_seconds, self._ping)

    def _ping(self) -> None:
        buffer = self.client_buffer
        if buffer.is_forwarding or buffer.is_discarding:
            return
        self._own_pings += 1
        buffer.insert(packets.PINGREQ)
        if buffer.is_mid_frame or buffer.blocked:
            self.ping_for_client()

    def on_ping_answered(self) -> None:
        if not self._own_pings:
            self.broker_buffer.insert(packets.PINGRESP)
            return
        self._own_pings -= 1
        if self._is_leaving and not self._own_pings:
            self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)

    def keep_alive(self, buffer: FrameBuffer) -> None:
        """The client gets a PINGRESP either way, since a PINGREQ of its own may be held back."""
        now = self.session.now()
        if self.terms.keep_alive and now >= self._next_keep_alive.get(buffer, now):
            self._next_keep_alive[buffer] = now + self._ping_seconds
            buffer.insert(packets.PINGREQ if buffer is self.client_buffer else packets.PINGRESP)

    # Endings

    def goodbye(self, reason: CloseReason, detail: str) -> None:
        ending = self.hang_up if reason is CloseReason.CLOSED else self.disconnect
        ending(_REASONS[reason], detail)

    def disconnect(self, reason: int, cause: str) -> None:
        """End the connection, and discard the will."""
        self.client_buffer.close(packets.disconnect())
        self.hang_up(reason, cause)

    def hang_up(self, reason: int, cause: str) -> None:
        """End the connection, and leave the will to fire."""
        self.ignores_client = True
        self.tell_client(reason)
        self.close_between_frames(cause)
        if not self.closing:
            self.after(_HANG_UP_SECONDS, partial(self.close, cause))

    def tell_client(self, reason: int) -> None:
        self.broker_buffer.close(packets.disconnect(reason) if self.version == V5 else b"")

    def drain(self) -> None:
        if self._drain_began is None:
            self._drain_began = self.session.now()
            self.client_buffer.active = False
            self.after(_LULL_SECONDS, self._go_on_draining)
            self.after(_DRAIN_SHARE * self.session.limits.drain_time, super().drain)

    def _go_on_draining(self) -> None:
        buffer = self.client_buffer
        is_sending = buffer.is_mid_frame or self.client_held
        is_lull = not (buffer.active or is_sending or self.deliveries.owed)
        is_late = self.session.now() - (self._drain_began or 0) >= _BUSY_SECONDS
        buffer.active = False
        if is_late:
            self._client_stream.takes_publishes = False
        if self.publishes.owed or not (is_lull or (is_late and not is_sending)):
            self.after(_LULL_SECONDS, self._go_on_draining)
            return
        # Deliveries go on until the answer, which shows that the broker has read all before it.
        self._is_leaving = True
        self._own_pings += 1
        buffer.close(packets.PINGREQ + packets.disconnect())
