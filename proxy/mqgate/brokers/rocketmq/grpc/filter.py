"""A client's connection: its turns, its logins and its end. `calls` relays what it carries."""

import math
from functools import partial

from h2.errors import ErrorCodes

from mqgate.brokers.rocketmq.grpc import rpcs, schema
from mqgate.brokers.rocketmq.grpc.authorizer import Memory
from mqgate.brokers.rocketmq.grpc.calls import UNAUTHENTICATED, UNAVAILABLE, Calls
from mqgate.errors import OverLimit, ProtocolError, Refused
from mqgate.policy import Subject
from mqgate.runtime.filter import CloseReason, Filter
from mqgate.runtime.session import Session
from mqgate.wire.http2.frames import CONNECTION_WINDOW, MAX_STREAMS
from mqgate.wire.http2.headers import Headers
from mqgate.wire.http2.streams import Http2Stream

# A client may cancel all of its calls twice over at once, and this many a second after that.
_MAX_CONTROL_FRAME_BURST = 2 * MAX_STREAMS
_MAX_CONTROL_FRAMES_PER_SECOND = 200
# To size its window, grpc-java follows any reply with a ping unless one is still unanswered.
# Answered at once, that is a second round trip for every call.
_PING_SECONDS = 0.1


class GrpcFilter(Filter):
    """Starts before the login, which the first call carries.

    A slow side is never paused, as that would keep its window updates from us. The other side is
    given no more credit instead.
    """

    def __init__(self, session: Session, memory: Memory) -> None:
        super().__init__(session)
        self._calls = calls = Calls(self, memory, self._call, self._leave)
        self._client, self._broker, self._caller = calls.client, calls.broker, calls.caller
        self._is_late = self.time_slice.is_over
        self._leaving: str | None = None
        self._control_frames = 0.0
        self._counted_at = self._ping_due = session.now()

    def from_client(self, data: bytes) -> None:
        self.time_slice.begin()
        self._read_client(data)
        self._end_turn()

    def from_broker(self, data: bytes) -> None:
        self.time_slice.begin()
        self._read_broker(data)
        self._end_turn()

    def wake(self) -> None:
        self.time_slice.begin()
        self._calls.do_chores(self._is_late)
        self._read_broker(b"")
        self._read_client(b"")
        self._end_turn()

    def _read_client(self, data: bytes) -> None:
        client = self._client
        unfinished = client.receive(data, self._is_late)
        if unfinished or self.client_paused:
            self.pause_client(unfinished)
            if unfinished and not client.holds:
                self.wake_in(0)
        if client.control_frames:
            self._count_control_frames()
        if client.ping:
            self._answer_ping()

    def _read_broker(self, data: bytes) -> None:
        unfinished = self._broker.receive(data, self._is_late)
        if unfinished or self.broker_paused:
            self.pause_broker(unfinished)
            if unfinished and not self._broker.holds:
                self.wake_in(0)

    def _end_turn(self) -> None:
        if self._broker.waiting_bytes < CONNECTION_WINDOW:
            self._client.replenish()
        if self._client.waiting_bytes < CONNECTION_WINDOW:
            self._broker.replenish()
        if self._calls.chores:
            self.wake_in(0)
        if self._leaving and not self._client.streams:
            self.close(self._leaving)

    def _count_control_frames(self) -> None:
        now = self.session.now()
        forgiven = (now - self._counted_at) * _MAX_CONTROL_FRAMES_PER_SECOND
        self._control_frames = max(0, self._control_frames - forgiven) + self._client.control_frames
        self._counted_at, self._client.control_frames = now, 0
        if self._control_frames > _MAX_CONTROL_FRAME_BURST:
            raise ProtocolError("the client sent a flood of HTTP/2 stream resets or settings")

    def _answer_ping(self) -> None:
        now = self.session.now()
        if now >= self._ping_due or self.session.login is None:  # a handshake keeps no time
            self._client.answer_ping()
            self._ping_due = now + _PING_SECONDS
        elif self.wake_at == math.inf:
            self.wake_in(self._ping_due - now)

    # Logins

    def _call(self, stream: Http2Stream, headers: Headers) -> None:
        if self._leaving:
            self._client.reset(stream, ErrorCodes.REFUSED_STREAM)
        elif self._caller.is_logged_in(headers):
            self._calls.begin(stream, headers)
        else:
            self._client.holds += 1
            earlier = self.session.subject if self.session.login else None
            self.start_task(
                partial(self._caller.log_in, headers),
                lambda _: self._logged_in(stream, headers, earlier),
                partial(self._not_logged_in, stream, headers),
            )

    def _logged_in(self, stream: Http2Stream, headers: Headers, earlier: Subject | None) -> None:
        if earlier != self.session.subject:
            # A session watches over one user's rights, which differ with and without a login.
            for call in list(self._calls.open.values()):
                self._calls.fail(call, UNAVAILABLE, "another user logged in on this connection")
        if self._leaving:
            self._client.reset(stream, ErrorCodes.REFUSED_STREAM)
        else:
            self._calls.begin(stream, headers)
        self._calls.resume()

    def _not_logged_in(self, stream: Http2Stream, headers: Headers, error: Exception) -> None:
        if not isinstance(error, Refused):
            raise error
        if headers.get(b":path") in rpcs.RPCS:
            code = schema.TOO_MANY_REQUESTS if isinstance(error, OverLimit) else schema.UNAUTHORIZED
            self._calls.answer(stream, code, str(error))
        else:
            self._calls.answer_plainly(stream, UNAUTHENTICATED, str(error))
        self._calls.resume()

    # Events

    def rules_changed(self) -> None:
        self._caller.forget()
        self._calls.review()
        self.time_slice.begin()
        self._calls.do_chores(self._is_late)
        self._end_turn()

    def consuming(self) -> list[str]:
        needs = (need for call in self._calls.open.values() for need in call.authorizer.lasting)
        return sorted({str(n.name) for n in needs if n.kind == "topic" and n.action == "read"})

    def drain(self) -> None:
        self._leave(CloseReason.SHUTDOWN.value)
        for call in list(self._calls.open.values()):
            if call.authorizer.rpc is rpcs.RECEIVE and not call.answered:
                self._calls.fail(call, UNAVAILABLE, CloseReason.SHUTDOWN.value)
        self._end_turn()

    def end(self, reason: CloseReason, detail: str) -> None:
        self._client.holds += 1
        status = UNAUTHENTICATED if reason is CloseReason.REVOKED else UNAVAILABLE
        for call in list(self._calls.open.values()):
            self._calls.fail(call, status, reason.value)
        self._leave(reason.value)
        self.close(detail)

    def _leave(self, reason: str) -> None:
        """Take no more calls, and close after those that the broker is working on."""
        if not self._leaving:
            self._leaving = reason
            self._client.go_away(reason)
        for call in list(self._calls.open.values()):
            if call.upstream is None:
                # Clients make such a call again on a new connection, unasked.
                self._calls.reset(call, ErrorCodes.REFUSED_STREAM)
            elif call.authorizer.rpc is rpcs.TELEMETRY:
                self._calls.fail(call, UNAVAILABLE, reason)
