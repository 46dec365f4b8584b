"""Judges the messages of a call, in both directions."""

from mqgate.protocols.rocketmq import retries
from mqgate.protocols.rocketmq.grpc import rights, routes, schema
from mqgate.protocols.rocketmq.grpc.deliveries import Deliveries, Source
from mqgate.protocols.rocketmq.grpc.framing import MAX_REQUEST, check_large_send
from mqgate.protocols.rocketmq.grpc.rights import Rpc
from mqgate.protocols.rocketmq.grpc.schema import Message, text
from mqgate.protocols.rocketmq.names import Needs
from mqgate.protocols.session import Session

_MAX_NONCES = 64


class Refusal(Exception):
    """Ends one call with a RocketMQ status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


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

    def request(self, data: bytes) -> bytes | None:
        """What to send to the broker for this message of the client's, if anything."""
        rpc, session = self.rpc, self._session
        if len(data) > MAX_REQUEST:
            check_large_send(data)
        request = schema.parse(rpc.request, data)
        request.DiscardUnknownFields()
        try:
            needs = rpc.needs(request)
        except ValueError as error:
            session.forbid(str(error))
            raise Refusal(schema.BAD_REQUEST, str(error)) from None
        # All are asked, so that the log shows everything that the request lacks.
        if denied := [need for need in needs if not session.allows(need)]:
            action, kind, name = denied[0][:3]
            raise Refusal(schema.UNAUTHORIZED, f"no permission to {action} {kind} {name}")
        if rpc is not rights.SEND and not self._note(request, needs):
            return None
        return bytes(request.SerializeToString())

    def _note(self, request: Message, needs: Needs) -> bool:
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
        elif rpc is rights.TELEMETRY:
            choice = request.WhichOneof("choice")
            if choice in ("stack", "verified"):
                # Nonces count up from 0, so anybody could answer in another client's place.
                return getattr(request, choice).nonce in self._nonces
            if choice != "settings":
                return False
            self.lasting = needs
        elif rpc is rights.RECEIVE:
            self.lasting, self._source = needs, (request.group.name, request.queue.topic.name)
            self._check_retry_topic(self._source)
        elif rpc is rights.POSTPONE:
            self._check_retry_topic((request.group.name, request.topic.name))
        elif rpc is rights.ROUTE or rpc is rights.ASSIGN:
            self._dialled = request.endpoints.SerializeToString()
        return True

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
            return self._command(reply)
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

    def _command(self, command: Message) -> bytes | None:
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
