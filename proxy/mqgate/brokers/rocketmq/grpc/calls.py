"""Relays calls between two HTTP/2 connections, one whole message at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote

from h2.errors import ErrorCodes

from mqgate.brokers.rocketmq.grpc import rpcs, schema
from mqgate.brokers.rocketmq.grpc.authorizer import CallAuthorizer, CallRefused, Memory
from mqgate.brokers.rocketmq.grpc.caller import Caller
from mqgate.brokers.rocketmq.grpc.framing import LARGE, Intake, LongReplies, MessageReader, frame
from mqgate.brokers.rocketmq.grpc.rpcs import TELEMETRY
from mqgate.errors import BrokerUnavailable, ProtocolError
from mqgate.runtime.filter import Filter
from mqgate.wire.http2.connection import Http2Connection, Http2Events
from mqgate.wire.http2.frames import MAX_WINDOW, STREAM_WINDOW
from mqgate.wire.http2.headers import Headers, encode
from mqgate.wire.http2.streams import Http2Stream

_MAX_TELEMETRY = 8  # a client has one, and each may hold many rights to ask again on reload
UNIMPLEMENTED, INTERNAL, UNAVAILABLE, UNAUTHENTICATED = b"12", b"13", b"14", b"16"
_REPLY_HEADERS = encode([(b":status", b"200"), (b"content-type", b"application/grpc")])
_SUCCESS = encode([(b"grpc-status", b"0")])


def _trailers(status: bytes, message: bytes) -> bytes:
    return encode([(b"grpc-status", status), (b"grpc-message", message)])


class Call:
    __slots__ = ("answered", "authorizer", "client", "headers", "replies", "requests", "upstream")

    def __init__(
        self, client: Http2Stream, headers: Headers, authorizer: CallAuthorizer, limit: int
    ) -> None:
        self.client = client
        self.upstream: Http2Stream | None = None  # opened with the first message that is allowed
        self.headers = headers
        self.authorizer = authorizer
        self.requests = MessageReader(
            limit if limit < authorizer.rpc.largest else authorizer.rpc.largest
        )
        self.replies = MessageReader(limit)
        self.answered = False  # whether the client has had a message


class Calls:
    """`on_call` gets each new stream of the client's, and passes it to `begin` if it logs in."""

    def __init__(
        self,
        filter: Filter,
        memory: Memory,
        on_call: Callable[[Http2Stream, Headers], None],
        on_goodbye: Callable[[str], None],
    ) -> None:
        requests = Http2Events(on_call, self._request_data, self._cancelled, lambda last: None)
        replies = Http2Events(
            self._reply_headers, self._reply_data, self._reset, self._broker_leaves
        )
        self.client = Http2Connection(requests, filter.to_client, server=True)
        self.broker = Http2Connection(replies, filter.to_broker, server=False)
        self.caller = Caller(filter.session)
        self.open: dict[Http2Stream, Call] = {}
        self.chores: deque[Iterator[None]] = deque()
        self._filter = filter
        self._session = filter.session
        self._memory = memory
        self._on_goodbye = on_goodbye
        self._intake = Intake(self.client)
        self._long_replies = LongReplies(self.broker)
        self._forwarded: dict[Http2Stream, Call] = {}

    # Work that may take several turns

    def _put_off(self, steps: Iterator[None]) -> None:
        """Neither side's frames are read until these steps have been taken."""
        self.chores.append(steps)
        self.client.holds += 1
        self.broker.holds += 1

    def do_chores(self, is_late: Callable[[], bool]) -> None:
        while self.chores:
            for _ in self.chores[0]:
                if is_late():
                    return
            self.chores.popleft()
            self.client.holds -= 1
            self.broker.holds -= 1

    def review(self) -> None:
        """End the polls and streams that the user may no longer have."""
        self._put_off(self._review())

    def _review(self) -> Iterator[None]:
        for call in list(self.open.values()):
            for need in call.authorizer.lasting:
                if call.client in self.open and not self._session.still_allows(need):
                    self._refuse(
                        call, CallRefused(schema.UNAUTHORIZED, "the permission was withdrawn")
                    )
                yield

    # From the client

    def begin(self, stream: Http2Stream, headers: Headers) -> None:
        session, path = self._session, headers.get(b":path", b"")
        rpc = rpcs.RPCS.get(path)
        if rpc is None:
            session.forbid(f"the call {schema.text(path[:100])} is not supported")
            self.answer_plainly(stream, UNIMPLEMENTED, "mqgate does not support this call")
            return
        if rpc is TELEMETRY:
            self._count_telemetry()
        authorizer = CallAuthorizer(rpc, session, self._memory)
        self.open[stream] = Call(stream, headers, authorizer, session.limits.frame_size)
        if stream.peer_ended:
            self._request_data(stream, b"")

    def _count_telemetry(self) -> None:
        if sum(call.authorizer.rpc is TELEMETRY for call in self.open.values()) >= _MAX_TELEMETRY:
            raise ProtocolError(f"the client sent over {_MAX_TELEMETRY} telemetry streams at once")

    def _request_data(self, stream: Http2Stream, data: bytes) -> None:
        call = self.open.get(stream)
        if call is None:
            return
        authorizer, messages = call.authorizer, call.requests.read(data)
        if not messages:
            self._await_more(call)
        elif authorizer.rpc is not TELEMETRY and (call.upstream or len(messages) > 1):
            raise ValueError(f"a second request in one {authorizer.rpc.name} call")
        elif authorizer.rpc is TELEMETRY or (
            authorizer.rpc is rpcs.SEND and len(messages[0]) > LARGE
        ):
            self._put_off(self._judge_in_steps(call, messages))
        else:
            try:
                checked = authorizer.request(messages[0])
            except CallRefused as refusal:
                self._refuse(call, refusal)
                return
            if authorizer.inquiry:
                self.client.holds += 1
                answer = partial(self._inquired, call, checked)
                self._filter.start_task(authorizer.inquiry, answer, answer)
            else:
                self._forward(call, checked)
                self._await_more(call)

    def _inquired(self, call: Call, message: bytes, error: Exception | None) -> None:
        if self._survives(call, error):
            self._forward(call, message)
            self._await_more(call)
        self.resume()

    def _survives(self, call: Call, error: Exception | None) -> bool:
        """Whether a call goes on after its guard's inquiry. If that failed, the client is told."""
        if isinstance(error, BrokerUnavailable):
            error = call.authorizer.unavailable(str(error))
        if not (error is None or isinstance(error, CallRefused)):
            raise error
        if error and call.client in self.open:
            self._refuse(call, error)
        return call.client in self.open

    def resume(self) -> None:
        """Lift a hold on the client, once the question behind it is answered."""
        self.client.holds -= 1
        self._filter.from_client(b"")

    def _judge_in_steps(self, call: Call, messages: list[bytes]) -> Iterator[None]:
        """A frame of telemetry can name thousands of topics, and a large send is slow to copy."""
        try:
            for message in messages:
                checked = yield from call.authorizer.request_in_steps(message)
                if call.client not in self.open:
                    return
                if checked is not None:
                    self._forward(call, checked)
        except CallRefused as refusal:
            if call.client in self.open:
                self._refuse(call, refusal)
        except ValueError as error:
            raise ProtocolError(f"the client sent {error}") from None
        else:
            self._await_more(call)

    def _forward(self, call: Call, message: bytes) -> None:
        if call.upstream is None:
            call.upstream = self.broker.open(self.caller.opening(call.headers))
            self._forwarded[call.upstream] = call
        self.broker.send_data(call.upstream, frame(message), call.authorizer.rpc is not TELEMETRY)

    def _await_more(self, call: Call) -> None:
        if not call.client.peer_ended:
            self._intake.feed(call.client, call.requests)
        elif call.upstream is None:
            self.fail(call, INTERNAL, "the call ended without a request")
        else:
            self._intake.forget(call.client)
            if not call.upstream.we_ended:
                self.broker.send_data(call.upstream, b"", end=True)

    def _cancelled(self, stream: Http2Stream, code: int) -> None:
        if call := self.open.get(stream):
            self._drop(call)

    # From the broker

    def _reply_headers(self, stream: Http2Stream, headers: Headers) -> None:
        if not stream.peer_ended:
            return  # ours go out with the first message
        call = self._forwarded[stream]
        status = headers.get(b"grpc-status", UNAVAILABLE)
        if call.replies.size:
            self.fail(call, INTERNAL, "the broker's reply was cut short")
        elif status == b"0":
            self._finish(call, _SUCCESS)
        else:
            self._finish(call, _trailers(status, headers.get(b"grpc-message", b"")))

    def _reply_data(self, stream: Http2Stream, data: bytes) -> None:
        call = self._forwarded[stream]
        self._pass_replies(call, stream, iter(call.replies.read(data)))

    def _pass_replies(self, call: Call, stream: Http2Stream, messages: Iterator[bytes]) -> None:
        authorizer = call.authorizer
        try:
            for message in messages:
                if (checked := authorizer.reply(message)) is None:
                    continue
                if authorizer.inquiry:
                    self.broker.holds += 1
                    answer = partial(self._reply_inquired, call, stream, checked, messages)
                    self._filter.start_task(authorizer.inquiry, answer, answer)
                    return
                self._pass_reply(call, checked)
        except CallRefused as refusal:
            self._refuse(call, refusal)
            return
        if stream.peer_ended:
            self.fail(call, INTERNAL, "the broker's reply has no status")
        elif stream.credit < STREAM_WINDOW // 2:
            if call.authorizer.rpc is TELEMETRY:
                self.broker.grant_credit(stream, MAX_WINDOW)  # it would keep its turn for ever
            else:
                self._long_replies.join(stream)

    def _pass_reply(self, call: Call, message: bytes) -> None:
        if not call.answered:
            call.answered = True
            self.client.send_headers(call.client, _REPLY_HEADERS)
        self.client.send_data(call.client, frame(message))

    def _reply_inquired(
        self,
        call: Call,
        stream: Http2Stream,
        message: bytes,
        rest: Iterator[bytes],
        error: Exception | None,
    ) -> None:
        self.broker.holds -= 1
        if self._survives(call, error):
            self._pass_reply(call, message)
            self._pass_replies(call, stream, rest)
        self._filter.from_broker(b"")

    def _reset(self, stream: Http2Stream, code: int) -> None:
        self.reset(self._forwarded[stream], code)

    def _broker_leaves(self, last_stream: int) -> None:
        for stream in [stream for stream in self._forwarded if stream.id > last_stream]:
            self._reset(stream, ErrorCodes.REFUSED_STREAM)
        self._on_goodbye("the broker is closing the connection")

    # CloseReason calls

    def reset(self, call: Call, code: int) -> None:
        self._drop(call)
        self.client.reset(call.client, code)

    def fail(self, call: Call, status: bytes, reason: str) -> None:
        self._finish(call, _trailers(status, quote(reason, " ").encode()))

    def answer(self, stream: Http2Stream, code: int, text: str, answered: bool = False) -> None:
        """RocketMQ's errors are replies like any other, in a call that succeeds."""
        if not answered:
            self.client.send_headers(stream, _REPLY_HEADERS)
        self.client.send_data(stream, frame(schema.status_reply(code, text)))
        self.client.send_headers(stream, _SUCCESS, end=True)

    def answer_plainly(self, stream: Http2Stream, status: bytes, reason: str) -> None:
        block = _REPLY_HEADERS + _trailers(status, quote(reason, " ").encode())
        self.client.send_headers(stream, block, end=True)

    def _refuse(self, call: Call, refusal: CallRefused) -> None:
        self._drop(call)
        self.answer(call.client, refusal.code, str(refusal), call.answered)

    def _finish(self, call: Call, trailers: bytes) -> None:
        self._drop(call)
        block = trailers if call.answered else _REPLY_HEADERS + trailers
        self.client.send_headers(call.client, block, True)

    def _drop(self, call: Call) -> None:
        del self.open[call.client]
        self._intake.forget(call.client)
        if upstream := call.upstream:
            del self._forwarded[upstream]
            if not upstream.peer_ended:
                self.broker.reset(upstream, ErrorCodes.CANCEL)
            self._long_replies.forget(upstream)
