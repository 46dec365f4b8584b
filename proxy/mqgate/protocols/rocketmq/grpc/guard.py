"""Judges the messages of a call, in both directions."""

from collections.abc import Generator

from mqgate.policy import Request
from mqgate.protocols.rocketmq import retries
from mqgate.protocols.rocketmq.grpc import rights, routes, schema
from mqgate.protocols.rocketmq.grpc.deliveries import Deliveries, Source
from mqgate.protocols.rocketmq.grpc.framing import MAX_REQUEST, check_large_send
from mqgate.protocols.rocketmq.grpc.rights import Rpc
from mqgate.protocols.rocketmq.grpc.schema import Message, text
from mqgate.protocols.rocketmq.names import Needs
from mqgate.protocols.session import Session

_MAX_NONCES = 64
_SUCCEEDED = schema.status_reply(schema.OK, "OK")


class Refusal(Exception):
    """Ends one call with a RocketMQ status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def _denial(need: Request) -> Refusal:
    return Refusal(schema.UNAUTHORIZED, f"no permission to {need.action} {need.kind} {need.name}")


def _use(source: Source) -> retries.Use:
    return retries.Use(*map(text, source))


class Guard:
    """One call's. Its methods raise `Refusal`, or `ValueError` for a message that is malformed."""

    __slots__ = ("_deliveries", "_dialled", "_nonces", "_session", "_source", "lasting", "rpc")

    def __init__(self, rpc: Rpc, session: Session, deliveries: Deliveries) -> None:
        self.rpc = rpc
        self.lasting: Needs = ()  # what a long poll or a stream goes on needing
        self._session = session
        self._deliveries = deliveries
        # Bytes, since a part of a parsed request would keep all of it in memory.
        self._source: Source = b"", b""
        self._dialled = b""
        self._nonces: tuple[bytes, ...] = ()

    def request(self, data: bytes) -> bytes:
        """What to send to the broker for the one message of a call."""
        request, needs = self._read(data)
        denied = None
        for need in needs:  # all are asked, so that the log shows everything that is lacking
            if not self._session.allows(need):
                denied = denied or need
        if denied:
            raise _denial(denied)
        if self.rpc is not rights.SEND:
            self._note(request, needs)
        checked: bytes = request.SerializeToString()
        return checked

    def command(self, data: bytes) -> Generator[None, None, bytes | None]:
        """Like `request`, in small steps, for a telemetry message. Some are not passed on."""
        yield
        command, needs = self._read(data)
        denied = None
        for need in needs:
            yield
            if not self._session.allows(need):
                denied = denied or need
        if denied:
            raise _denial(denied)
        choice = command.WhichOneof("choice")
        if choice == "settings":
            self.lasting = needs
        elif choice not in ("stack", "verified"):
            return None
        elif getattr(command, choice).nonce not in self._nonces:
            return None  # nonces count up from 0, so anybody could answer in another's place
        return bytes(command.SerializeToString())

    def _read(self, data: bytes) -> tuple[Message, Needs]:
        rpc = self.rpc
        if len(data) > MAX_REQUEST:
            check_large_send(data)
        request = schema.parse(rpc.request, data)
        request.DiscardUnknownFields()
        try:
            return request, rpc.needs(request)
        except ValueError as error:
            self._session.forbid(str(error))
            raise Refusal(schema.BAD_REQUEST, str(error)) from None

    def _note(self, request: Message, needs: Needs) -> None:
        rpc, session = self.rpc, self._session
        if rpc is rights.ACK:
            source = request.group.name, request.topic.name
            for entry in request.entries:
                self._deliveries.settle(session.user, source, entry.handle)
        elif rpc is rights.DEAD_LETTER:
            source = request.group.name, request.topic.name
            delivered = self._deliveries.holds(session.user, source, request.handle)
            if not delivered and not session.subject.super:
                reason = "the receipt handle is not of a message that this user received"
                session.forbid(reason, needs[-1])
                raise Refusal(schema.INVALID_RECEIPT_HANDLE, reason)
        elif rpc is rights.RECEIVE:
            self.lasting, self._source = needs, (request.group.name, request.queue.topic.name)
            self._check_retry_topic(self._source)
        elif rpc is rights.POSTPONE:
            self._check_retry_topic((request.group.name, request.topic.name))
        elif rpc is rights.ROUTE or rpc is rights.ASSIGN:
            self._dialled = request.endpoints.SerializeToString()

    def _check_retry_topic(self, source: Source) -> None:
        """Judged by the names: a reply does not say where a retried message came from."""
        session = self._session
        try:
            retries.behind(session.site).check(session, _use(source).retry_topic)
        except ValueError as error:
            session.forbid(str(error))
            raise Refusal(schema.UNAUTHORIZED, str(error)) from None

    def reply(self, data: bytes) -> bytes | None:
        """What to send to the client for this message of the broker's, if anything."""
        rpc = self.rpc
        if rpc.reply == "Reply" and data.startswith(_SUCCEEDED):
            return data
        reply = schema.parse(rpc.reply, data)
        code = reply.status.code
        if code == schema.UNAUTHORIZED:
            raise self._unavailable("the broker refuses mqgate's service account")
        if rpc is rights.RECEIVE:
            if code == schema.OK:  # messages follow, and the other may have begun during the poll
                self._check_retry_topic(self._source)
            if handle := reply.message.system.handle:
                session = self._session
                self._deliveries.add(session.user, self._source, handle)
                retries.behind(session.site).note(session.user, _use(self._source))
        elif rpc is rights.TELEMETRY:
            return self._pushed(reply)
        elif rpc is rights.ROUTE:
            return self._redirected(reply, list(reply.queues))
        elif rpc is rights.ASSIGN:
            return self._redirected(reply, [each.queue for each in reply.assignments])
        return data

    def _redirected(self, reply: Message, queues: list[Message]) -> bytes:
        way_in = routes.way_in(self._session, schema.parse("Endpoints", self._dialled))
        try:
            routes.redirect(queues, way_in)
        except ValueError as error:
            raise self._unavailable(str(error)) from None
        return bytes(reply.SerializeToString())

    def _pushed(self, command: Message) -> bytes | None:
        session = self._session
        try:
            needs = rights.pushed(command)
        except ValueError as error:
            session.forbid(str(error))
            return None
        # Asked quietly first: `learn` should not grant what a client was merely offered.
        if not all(session.would_allow(need) or session.allows(need) for need in needs):
            return None
        choice = command.WhichOneof("choice")
        if choice == "settings":
            # Switched off, or the client would send its signed login to the collector.
            command.settings.metric = b""
        elif choice in ("print_stack", "verify"):
            self._nonces = (getattr(command, choice).nonce, *self._nonces)[:_MAX_NONCES]
        return bytes(command.SerializeToString())

    def _unavailable(self, reason: str) -> Refusal:
        self._session.log("broker_unavailable", reason=reason)
        return Refusal(schema.INTERNAL_SERVER_ERROR, reason)
