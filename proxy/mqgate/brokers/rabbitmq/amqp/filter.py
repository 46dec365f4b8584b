"""An open AMQP connection: its two streams, and what happens to it as a whole."""

import math

from mqgate.brokers.rabbitmq.amqp.broker_checks import BrokerChecks
from mqgate.brokers.rabbitmq.amqp.broker_stream import BrokerStream
from mqgate.brokers.rabbitmq.amqp.channel import Channel, UnverifiedBinding
from mqgate.brokers.rabbitmq.amqp.client_stream import ClientStream
from mqgate.brokers.rabbitmq.amqp.methods import Checks
from mqgate.brokers.rabbitmq.amqp.peer import Tuning
from mqgate.brokers.rabbitmq.amqp.stream import FrameStream, OutOfTime
from mqgate.brokers.rabbitmq.amqp.transactions import Transaction, Transactions
from mqgate.brokers.rabbitmq.bindings import Bindings, LookUpNeeded, Progress, TypeNeeded
from mqgate.brokers.rabbitmq.permissions import REPLY_TO, Permissions, Refusal, as_text
from mqgate.brokers.rabbitmq.state import BrokerState
from mqgate.brokers.rabbitmq.topology import QUEUE
from mqgate.errors import Refused
from mqgate.policy import Request
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.session import Session
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.frames import ConnectionException, Method, Reader, ReplyCode

# A revoked consumer that is not stopped by then costs the client its connection.
REVOCATION_SECONDS = 0.5
# Once the broker has been told, the time to take the deliveries that cannot be requeued.
LAST_DELIVERIES_SECONDS = 30.0
_DRAIN_TICK = 0.1
# The longest that a drain waits for a lull in the traffic, and for an answer to its close.
_DRAIN_PATIENCE = 1.0
_SHORTEST_HEARTBEAT = 0.25
_BY_PASSWORD = frozenset({"PLAIN", "AMQPLAIN"})


class AmqpFilter(Filter):
    """Heartbeats pass from end to end, so each side times the other as if it were direct."""

    def __init__(self, session: Session, vhost: str, tuning: Tuning, state: BrokerState) -> None:
        super().__init__(session)
        permissions = Permissions(session, vhost)
        self._channels: dict[int, Channel] = {}
        bindings = Bindings(session, self.time_slice, permissions, state, self._channels)
        self._checks = checks = Checks(permissions, bindings, Transactions())
        self._client = ClientStream(
            session,
            self.time_slice,
            checks,
            self._channels,
            self.to_broker,
            tuning.frame_max,
            tuning.channel_max,
            self._on_connection_method,
            self._check_with_broker,
        )
        self._broker_checks = BrokerChecks(
            self, self._client, bindings, state.look_ups, vhost, self._resume, self._abort
        )
        # The broker cannot split a header frame, so it may well exceed frame_max.
        self._broker = BrokerStream(checks, self.to_client, session.limits.frame_size, self._client)
        self._heartbeats = tuning.heartbeat > 0
        self._vouched: dict[FrameStream, float] = {}
        # After a reload: the queues in use whose bindings are yet to be judged.
        self._unreviewed: list[tuple[Channel, bytes]] = []
        self._review = Progress(upstream=True)
        self._review_waits = False  # for an exchange's type
        self._ending: str | None = None
        self._busy = False  # there was traffic since a drain last looked
        self._draining = False
        self._settled_at = self._dismissed_at = math.inf

    def from_client(self, data: bytes) -> None:
        self._busy = True
        self._read_client(data)
        if not self.to_broker:
            self._vouch(self._client)

    def from_broker(self, data: bytes) -> None:
        self._busy = True
        self._broker.feed(data)
        if not self.to_client:
            self._vouch(self._broker)
        if self._ending:
            self._close_between_frames(self._ending)
        elif self._client.stalled and not self._client.out_of_time:
            self._read_client(None)

    def _read_client(self, data: bytes | None) -> None:
        """Take new bytes, or with None go on from where the stream stalled."""
        if self._ending:
            return
        client = self._client
        try:
            if data is None:
                client.begin_turn()
                client.resume()
            else:
                if not client.stalled:
                    client.begin_turn()
                client.feed(data)
        except ConnectionException as violation:
            self._hang_up(violation.code, str(violation))
            raise
        if client.stalled != self.client_paused:
            self.pause_client(client.stalled)
        if client.out_of_time:
            self.wake_in(0)

    def _resume(self) -> None:
        self._client.suspended = False
        self._read_client(None)

    def _check_with_broker(self, channel: Channel, check: LookUpNeeded | UnverifiedBinding) -> None:
        self._broker_checks.begin(channel, check)

    def _vouch(self, stream: FrameStream) -> None:
        """Bytes that are held or discarded are a sign of life, which the far side must get."""
        now = self.session.now()
        if self._heartbeats and now >= self._vouched.get(stream, -math.inf) + _SHORTEST_HEARTBEAT:
            self._vouched[stream] = now
            stream.send(frames.HEARTBEAT_FRAME)

    def _on_connection_method(self, method_id: int, fields: Reader, frame: bytes) -> None:
        if method_id == Method.UPDATE_SECRET:
            self._update_secret(fields.long())
        elif method_id not in (Method.CLOSE, Method.CLOSE_OK):
            raise ConnectionException(
                "unexpected method on an open connection", ReplyCode.CHANNEL_ERROR
            )
        elif self._dismissed_at < math.inf:
            self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)
        else:
            self._client.send(frame)

    def _update_secret(self, secret: bytes) -> None:
        """A new login for the client. Forwarded, it would apply to the service account."""
        session = self.session
        subject, by_token = session.subject, session.login and session.login.grant

        def accepted(_: None) -> None:
            self._broker.send(frames.method(0, Method.UPDATE_SECRET_OK))
            if session.subject != subject:
                self.rules_changed()
            self._resume()

        def failed(error: Exception) -> None:
            if not isinstance(error, Refused):
                raise error
            cause = "New secret was refused by one of the backends"
            self._abort(ReplyCode.NOT_ALLOWED, cause, "the new secret was refused")

        if not by_token and _BY_PASSWORD.isdisjoint(session.listener.mechanisms):
            raise ConnectionException(
                "this listener takes no password as a new secret", ReplyCode.NOT_ALLOWED
            )
        self._client.suspended = True
        name = self._client.routes.user_id
        self.start_task(lambda: session.log_in(name, secret), accepted, failed)

    def consuming(self) -> list[str]:
        queues = {queue for each in self._channels.values() for queue in each.consumers.queues()}
        return sorted(map(as_text, queues))

    def rules_changed(self) -> None:
        self._client.forget_verdicts()
        for number, transaction in list(self._checks.transactions.by_channel.items()):
            try:
                self._still_need_to_commit(transaction)
            except Refusal as refusal:
                self._client.refuse(self._channels[number], refusal, Method.PUBLISH)
        self._review_readers()

    def _still_need(self, request: Request) -> None:
        if not self.session.still_allows(request):
            raise self._checks.permissions.refusal(request)

    def _still_need_to_commit(self, transaction: Transaction) -> None:
        permissions, bindings, _ = self._checks
        for route in transaction.routes:
            self._still_need(permissions.to_publish(*route))
        transaction.unchecked = list({bindings.target(*route) for route in transaction.routes})
        if transaction.other_user_id is not None:
            self._client.routes.authorize_user_id(transaction.other_user_id)

    def _review_readers(self) -> None:
        self._unreviewed, self._review = [], Progress(upstream=True)
        for channel in filter(self._is_served, self._channels.values()):
            queues = sorted(channel.reading() - {REPLY_TO})
            try:
                for queue in queues:
                    self._still_need(self._checks.permissions.on_queue("read", queue))
                self._unreviewed += [(channel, queue) for queue in queues]
            except Refusal as refusal:
                self._cut_off(channel, refusal)
        self._review_bindings()

    def _review_bindings(self) -> None:
        """There may be thousands, so this goes on in later turns."""
        bindings = self._checks.bindings
        self.time_slice.begin()
        while self._unreviewed and not self._review_waits:
            channel, queue = self._unreviewed[-1]
            try:
                if self._is_served(channel):
                    bindings.authorize_edges(
                        bindings.node(QUEUE, queue), self._review, self._still_need
                    )
            except Refusal as refusal:
                self._cut_off(channel, refusal)
            except OutOfTime:
                return self.wake_in(0)
            except TypeNeeded as needed:
                self._review_waits = True
                return self._broker_checks.find_type(needed.name, self._review_with_type)
            self._unreviewed.pop()
            if self._unreviewed and self.time_slice.is_over():
                return self.wake_in(0)
        return None

    def _review_with_type(self, _: object) -> None:
        self._review_waits = False
        self._review_bindings()

    def _is_served(self, channel: Channel) -> bool:
        """Whether it is still open at the broker, and has not been cut off."""
        is_open = self._channels.get(channel.number) is channel and not channel.closed_by_broker
        return is_open and channel.revoked_at == math.inf and not channel.muted

    def _cut_off(self, channel: Channel, refusal: Refusal) -> None:
        self._client.refuse(channel, refusal, Method.CONSUME)
        # A delivery that needs no acknowledgement has left its queue: discarding it loses it.
        if not channel.auto_ack:
            self._broker.mute(channel)
        channel.revoked_at = self.session.now()
        self.wake_in(REVOCATION_SECONDS)

    def wake(self) -> None:
        if self._client.out_of_time:
            self._read_client(None)
        self._review_bindings()
        self._enforce_revocations()
        if self._draining and not self._ending:
            self._drain_further()

    def _enforce_revocations(self) -> None:
        """A client could put off the close of its channel by never finishing a message."""
        now = self.session.now()
        for channel in self._channels.values():
            if channel.revoked_at == math.inf:
                continue
            close_sent = channel.closed_by_client or (
                channel.close_forced and not self._client.owes
            )
            waited = now - channel.revoked_at
            if waited < REVOCATION_SECONDS:
                self.wake_in(REVOCATION_SECONDS - waited)
            elif close_sent and channel.muted:
                channel.revoked_at = math.inf
            elif close_sent and not self._broker.blocked and waited < LAST_DELIVERIES_SECONDS:
                self.wake_in(REVOCATION_SECONDS)
            else:
                reason = "a consumer that may no longer read could not be stopped in time"
                self._hang_up(ReplyCode.ACCESS_REFUSED, reason)
                self.close(reason)

    def end(self, reason: CloseReason, detail: str) -> None:
        # The reason may tell which credential failed, so the client gets only its kind.
        self._abort(ReplyCode.CONNECTION_FORCED, f"mqgate: {reason.value}", detail)

    def _abort(self, code: ReplyCode, cause: str, reason: str) -> None:
        """`cause` is for the client, and `reason` for the log."""
        self._hang_up(code, cause)
        self._close_between_frames(reason)

    def _hang_up(self, code: ReplyCode, cause: str) -> None:
        self._ending = self._ending or cause
        self._broker.stop(frames.close(0, code, cause))
        self._client.stop(frames.NORMAL_CLOSE)

    def _close_between_frames(self, reason: str) -> None:
        self._ending = reason
        if not self._broker.writing_frame:
            self.close(reason)

    def drain(self) -> None:
        self._draining = self._busy = True
        self._drain_further()

    def _drain_further(self) -> None:
        """Stop deliveries, wait for their acknowledgements, then ask the client to leave.

        What it sends before it has heard is still forwarded, so that no publish is lost.
        """
        now = self.session.now()
        busy, self._busy = self._busy, False
        self.wake_in(_DRAIN_TICK)
        if self._dismissed_at < math.inf:
            if not busy and not self.client_held and now > self._dismissed_at + _DRAIN_PATIENCE:
                self.end(CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value)
            return
        unsettled = [each for each in self._channels.values() if not self._wind_down(each)]
        self._settled_at = math.inf if unsettled else min(self._settled_at, now)
        if unsettled or (busy and now <= self._settled_at + _DRAIN_PATIENCE):
            return
        self._client.leaving = True
        if not any(each.fetching and not each.ending for each in self._channels.values()):
            self._dismissed_at = now
            cause = f"mqgate: {CloseReason.SHUTDOWN.value}"
            self._broker.stop(frames.close(0, ReplyCode.CONNECTION_FORCED, cause))

    def _wind_down(self, channel: Channel) -> bool:
        """Cancel the channel's consumers, and say whether it has nothing left to finish."""
        if channel.ending:
            return True
        if not channel.takes_methods:
            fetching = channel.fetching and self._client.leaving
            return not (channel.committing or channel.consumers.count or fetching)
        for tag, consumer in list(channel.consumers.active.items()):
            # Without its reply consumer, a caller's next request would fail.
            if REPLY_TO not in consumer.queues and not consumer.ambiguous:
                self._client.cancel(channel, tag)
        if channel.fetching and self._client.leaving:
            # This cancels nothing, but its answer comes after the last byte of any message.
            channel.fetching = False
            self._client.cancel(channel, b"")
        acknowledged = channel.auto_ack or channel.settled >= channel.delivered
        return acknowledged and not channel.consumers.leaving
