"""Relays calls between two HTTP/2 connections, one whole message at a time."""

from functools import partial
from urllib.parse import quote

from h2.errors import ErrorCodes

from mqgate.policy import Subject
from mqgate.protocols.errors import OverLimit, ProtocolError, Refused
from mqgate.protocols.filter import Ending, Filter
from mqgate.protocols.rocketmq.grpc import rights, schema
from mqgate.protocols.rocketmq.grpc.caller import Caller
from mqgate.protocols.rocketmq.grpc.deliveries import Deliveries
from mqgate.protocols.rocketmq.grpc.framing import (
    MAX_REQUEST,
    MAX_SEND,
    Intake,
    LongReplies,
    Reader,
    frame,
)
from mqgate.protocols.rocketmq.grpc.guard import Guard, Refusal
from mqgate.protocols.rocketmq.grpc.headers import Headers, encode
from mqgate.protocols.rocketmq.grpc.http2 import (
    CONNECTION_WINDOW,
    MAX_STREAMS,
    MAX_WINDOW,
    STREAM_WINDOW,
    Connection,
    Handler,
    Stream,
)
from mqgate.protocols.session import Session

# A client may cancel all of its calls twice over at once, and this many a second after that.
_UPSETS_AT_ONCE = 2 * MAX_STREAMS
_UPSETS_A_SECOND = 200
_MAX_TELEMETRY = 8  # a client has one, and each may hold many rights to ask again on reload
_UNIMPLEMENTED, _INTERNAL, _UNAVAILABLE, _UNAUTHENTICATED = b"12", b"13", b"14", b"16"
_REPLY_HEADERS = encode([(b":status", b"200"), (b"content-type", b"application/grpc")])
_SUCCESS = encode([(b"grpc-status", b"0")])


def _trailers(status: bytes, message: bytes) -> bytes:
    return encode([(b"grpc-status", status), (b"grpc-message", message)])


class Call:
    __slots__ = ("answered", "client", "guard", "headers", "replies", "requests", "upstream")

    def __init__(self, client: Stream, headers: Headers, guard: Guard, limit: int) -> None:
        self.client = client
        self.upstream: Stream | None = None  # opened with the first message that is allowed
        self.headers = headers
        self.guard = guard
        self.requests = Reader(min(limit, MAX_SEND if guard.rpc is rights.SEND else MAX_REQUEST))
        self.replies = Reader(limit)
        self.answered = False  # whether the client has had a message


class GrpcFilter(Filter):
    """Starts before the login, which the first call carries.

    A slow side is never paused, as that would keep its window updates from us. The other side is
    given no more credit instead.
    """

    def __init__(self, session: Session, deliveries: Deliveries) -> None:
        super().__init__(session)
        requests = Handler(self._call, self._request_data, self._cancelled, lambda last: None)
        replies = Handler(self._reply_headers, self._reply_data, self._reset, self._broker_leaves)
        self._client = Connection(requests, self.to_client, server=True)
        self._broker = Connection(replies, self.to_broker, server=False)
        self._intake = Intake(self._client)
        self._long_replies = LongReplies(self._broker)
        self._caller = Caller(session)
        self._deliveries = deliveries
        self._calls: dict[Stream, Call] = {}
        self._forwarded: dict[Stream, Call] = {}
        self._leaving: str | None = None
        self._upsets = 0.0
        self._upset_at = session.now()

    def from_client(self, data: bytes) -> None:
        client = self._client
        late = client.receive(data)
        if late:
            self.wake_in(0)
        if (late or client.held) != self.client_paused:
            self.pause_client(not self.client_paused)
        if client.upsets:
            now = self.session.now()
            forgiven = (now - self._upset_at) * _UPSETS_A_SECOND
            self._upsets = max(0, self._upsets - forgiven) + client.upsets
            self._upset_at, client.upsets = now, 0
            if self._upsets > _UPSETS_AT_ONCE:
                raise ProtocolError("the client sent a flood of HTTP/2 stream resets or settings")
        self._end_turn()

    def from_broker(self, data: bytes) -> None:
        late = self._broker.receive(data)
        if late:
            self.wake_in(0)
        if late != self.broker_paused:
            self.pause_broker(late)
        self._end_turn()

    def wake(self) -> None:
        self.from_client(b"")
        self.from_broker(b"")

    def _end_turn(self) -> None:
        if self._broker.waiting_bytes < CONNECTION_WINDOW:
            self._client.replenish()
        if self._client.waiting_bytes < CONNECTION_WINDOW:
            self._broker.replenish()
        if self._leaving and not self._client.streams:
            self.close(self._leaving)

    # From the client

    def _call(self, stream: Stream, headers: Headers) -> None:
        if self._leaving or self._caller.is_logged_in(headers):
            self._begin(stream, headers)
            return
        self._client.held = True
        earlier = self.session.subject if self.session.login else None
        self.ask(
            partial(self._caller.log_in, headers),
            lambda _: self._logged_in(stream, headers, earlier),
            partial(self._not_logged_in, stream, headers),
        )

    def _logged_in(self, stream: Stream, headers: Headers, earlier: Subject | None) -> None:
        if earlier != self.session.subject:
            # A session watches over one user's rights, which differ with and without a login.
            for call in list(self._calls.values()):
                self._fail(call, _UNAVAILABLE, "another user logged in on this connection")
        self._begin(stream, headers)
        self._resume()

    def _not_logged_in(self, stream: Stream, headers: Headers, error: Exception) -> None:
        if not isinstance(error, Refused):
            raise error
        if headers.get(b":path") in rights.RPCS:
            code = schema.TOO_MANY_REQUESTS if isinstance(error, OverLimit) else schema.UNAUTHORIZED
            self._answer(stream, code, str(error))
        else:
            self._answer_plainly(stream, _UNAUTHENTICATED, str(error))
        self._resume()

    def _resume(self) -> None:
        if not self.closing:
            self._client.held = False
            self.from_client(b"")

    def _begin(self, stream: Stream, headers: Headers) -> None:
        path = headers.get(b":path", b"")
        rpc = rights.RPCS.get(path)
        if self._leaving:
            self._client.reset(stream, ErrorCodes.REFUSED_STREAM)
        elif rpc is None:
            self.session.forbid(f"the call {schema.text(path[:100])} is not supported")
            self._answer_plainly(stream, _UNIMPLEMENTED, "mqgate does not support this call")
        else:
            if rpc is rights.TELEMETRY:
                self._count_telemetry()
            guard = Guard(rpc, self.session, self._deliveries)
            self._calls[stream] = Call(stream, headers, guard, self.session.limits.frame_size)
            if stream.peer_ended:
                self._request_data(stream, b"")

    def _count_telemetry(self) -> None:
        if sum(c.guard.rpc is rights.TELEMETRY for c in self._calls.values()) >= _MAX_TELEMETRY:
            raise ProtocolError(f"the client sent over {_MAX_TELEMETRY} telemetry streams at once")

    def _request_data(self, stream: Stream, data: bytes) -> None:
        call = self._calls.get(stream)
        if call is None:
            return
        try:
            for message in call.requests.read(data):
                self._forward(call, message)
        except Refusal as refusal:
            self._refuse(call, refusal)
            return
        except ValueError as error:
            raise ProtocolError(f"the client sent {error}") from None
        if not stream.peer_ended:
            self._intake.feed(stream, call.requests)
        elif call.upstream is None:
            self._fail(call, _INTERNAL, "the call ended without a request")
        else:
            self._intake.forget(stream)
            if call.guard.rpc is rights.TELEMETRY:
                self._broker.send_data(call.upstream, b"", end=True)

    def _forward(self, call: Call, message: bytes) -> None:
        single = call.guard.rpc is not rights.TELEMETRY
        if single and call.upstream:
            raise ValueError(f"a second request in one {call.guard.rpc.name} call")
        checked = call.guard.request(message)
        if checked is not None:
            if call.upstream is None:
                call.upstream = self._broker.open(self._caller.opening(call.headers))
                self._forwarded[call.upstream] = call
            self._broker.send_data(call.upstream, frame(checked), single)

    def _cancelled(self, stream: Stream, code: int) -> None:
        if call := self._calls.get(stream):
            self._drop(call)

    # From the broker

    def _reply_headers(self, stream: Stream, headers: Headers) -> None:
        if not stream.peer_ended:
            return  # ours go out with the first message
        call = self._forwarded[stream]
        status = headers.get(b"grpc-status", _UNAVAILABLE)
        if call.replies.size:
            self._fail(call, _INTERNAL, "the broker's reply was cut short")
        elif status == b"0":
            self._finish(call, _SUCCESS)
        else:
            self._finish(call, _trailers(status, headers.get(b"grpc-message", b"")))

    def _reply_data(self, stream: Stream, data: bytes) -> None:
        call = self._forwarded[stream]
        try:
            for message in call.replies.read(data):
                if (checked := call.guard.reply(message)) is not None:
                    if not call.answered:
                        call.answered = True
                        self._client.send_headers(call.client, _REPLY_HEADERS)
                    self._client.send_data(call.client, frame(checked))
        except Refusal as refusal:
            self._refuse(call, refusal)
            return
        except ValueError as error:
            raise ProtocolError(f"the broker sent {error}") from None
        if stream.peer_ended:
            self._fail(call, _INTERNAL, "the broker's reply has no status")
        elif stream.credit < STREAM_WINDOW // 2:
            if call.guard.rpc is rights.TELEMETRY:
                self._broker.widen(stream, MAX_WINDOW)  # it would keep its turn for ever
            else:
                self._long_replies.join(stream)

    def _reset(self, stream: Stream, code: int) -> None:
        call = self._forwarded[stream]
        self._drop(call)
        self._client.reset(call.client, code)

    def _broker_leaves(self, last_stream: int) -> None:
        for stream in [stream for stream in self._forwarded if stream.id > last_stream]:
            self._reset(stream, ErrorCodes.REFUSED_STREAM)
        self._leave("the broker is closing the connection")

    # Ending calls

    def _drop(self, call: Call) -> None:
        del self._calls[call.client]
        self._intake.forget(call.client)
        if call.upstream:
            del self._forwarded[call.upstream]
            self._broker.reset(call.upstream, ErrorCodes.CANCEL)
            self._long_replies.forget(call.upstream)

    def _finish(self, call: Call, trailers: bytes) -> None:
        self._drop(call)
        block = trailers if call.answered else _REPLY_HEADERS + trailers
        self._client.send_headers(call.client, block, end=True)

    def _fail(self, call: Call, status: bytes, reason: str) -> None:
        self._finish(call, _trailers(status, quote(reason, " ").encode()))

    def _refuse(self, call: Call, refusal: Refusal) -> None:
        self._drop(call)
        self._answer(call.client, refusal.code, str(refusal), call.answered)

    def _answer(self, stream: Stream, code: int, text: str, answered: bool = False) -> None:
        """RocketMQ's errors are replies like any other, in a call that succeeds."""
        if not answered:
            self._client.send_headers(stream, _REPLY_HEADERS)
        self._client.send_data(stream, frame(schema.status_reply(code, text)))
        self._client.send_headers(stream, _SUCCESS, end=True)

    def _answer_plainly(self, stream: Stream, status: bytes, reason: str) -> None:
        block = _REPLY_HEADERS + _trailers(status, quote(reason, " ").encode())
        self._client.send_headers(stream, block, end=True)

    def _leave(self, reason: str) -> None:
        """Take no more calls, and close after those that the broker is working on."""
        if not self._leaving:
            self._leaving = reason
            self._client.go_away(reason)
        for call in list(self._calls.values()):
            if call.upstream is None:
                # Clients make such a call again on a new connection, unasked.
                self._drop(call)
                self._client.reset(call.client, ErrorCodes.REFUSED_STREAM)
            elif call.guard.rpc is rights.TELEMETRY:
                self._fail(call, _UNAVAILABLE, reason)

    # Events

    def rules_changed(self) -> None:
        self._caller.forget()
        for call in list(self._calls.values()):
            if not all(map(self.session.still_allows, call.guard.lasting)):
                self._refuse(call, Refusal(schema.UNAUTHORIZED, "the permission was withdrawn"))
        self._end_turn()

    def consuming(self) -> list[str]:
        needs = (need for call in self._calls.values() for need in call.guard.lasting)
        return sorted({str(n.name) for n in needs if n.kind == "topic" and n.action == "read"})

    def drain(self) -> None:
        self._leave(Ending.SHUTDOWN.value)
        for call in list(self._calls.values()):
            if call.guard.rpc is rights.RECEIVE and not call.answered:
                self._fail(call, _UNAVAILABLE, Ending.SHUTDOWN.value)
        self._end_turn()

    def end(self, ending: Ending, reason: str) -> None:
        self._client.held = True
        status = _UNAUTHENTICATED if ending is Ending.REVOKED else _UNAVAILABLE
        for call in list(self._calls.values()):
            self._fail(call, status, ending.value)
        self._leave(ending.value)
        self.close(reason)
