"""Judges the messages of a call, in both directions."""

from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import NamedTuple

from mqgate.policy import Request
from mqgate.protocols.rocketmq import retries, witness
from mqgate.protocols.rocketmq.grpc import rights, routes, schema
from mqgate.protocols.rocketmq.grpc.deliveries import Deliveries, Source, is_unambiguous
from mqgate.protocols.rocketmq.grpc.framing import LARGE, check_large_send
from mqgate.protocols.rocketmq.grpc.lookout import Lookout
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


class Memory(NamedTuple):
    """What all of a listener's connections share."""

    deliveries: Deliveries
    lookout: Lookout


class Guard:
    """One call's. Its methods raise `Refusal`, or `ValueError` for a message that is malformed."""

    # Most calls set none of these.
    lasting: Needs = ()  # what a long poll or a stream goes on needing
    inquiry: Callable[[], Awaitable[None]] | None = None  # to await before `request` is sent on
    # Bytes, since a part of a parsed request would keep all of it in memory.
    _source: Source = b"", b""
    _dialled = b""
    _nonces: tuple[bytes, ...] = ()
    _rivals: Sequence[retries.Use] = ()

    def __init__(self, rpc: Rpc, session: Session, memory: Memory) -> None:
        self.rpc = rpc
        self._session = session
        self._memory = memory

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

    def request_in_steps(self, data: bytes) -> Generator[None, None, bytes | None]:
        """`request` for a large send or a telemetry message. Some of those are not passed on."""
        yield
        request, needs = self._read(data)
        denied = None
        for need in needs:
            yield
            if not self._session.allows(need):
                denied = denied or need
        if denied:
            raise _denial(denied)
        if self.rpc is rights.TELEMETRY:
            choice = request.WhichOneof("choice")
            if choice == "settings":
                self.lasting = needs
            elif choice not in ("stack", "verified"):
                return None
            elif getattr(request, choice).nonce not in self._nonces:
                return None  # nonces count up from 0, so anybody could answer in another's place
        checked: bytes = request.SerializeToString()
        yield
        return checked

    def _read(self, data: bytes) -> tuple[Message, Needs]:
        rpc = self.rpc
        if rpc is rights.SEND and len(data) > LARGE:
            check_large_send(data)
        request = schema.parse(rpc.request, data)
        request.DiscardUnknownFields()
        try:
            return request, rpc.needs(request)
        except ValueError as error:
            raise self._forbidden(schema.BAD_REQUEST, error) from None

    def _note(self, request: Message, needs: Needs) -> None:
        rpc, session = self.rpc, self._session
        if rpc is rights.ACK:
            source = request.group.name, request.topic.name
            for entry in request.entries:
                self._memory.deliveries.settle(session.user, source, entry.handle)
        elif rpc is rights.DEAD_LETTER:
            source = request.group.name, request.topic.name
            delivered = self._memory.deliveries.holds(session.user, source, request.handle)
            if not delivered and not session.subject.super:
                reason = "the receipt handle is not of a message that this user received"
                session.forbid(reason, needs[-1])
                raise Refusal(schema.INVALID_RECEIPT_HANDLE, reason)
        elif rpc is rights.RECEIVE:
            self.lasting, self._source = needs, (request.group.name, request.queue.topic.name)
            self._find_rivals(retried=False)
        elif rpc is rights.POSTPONE:
            self._source = request.group.name, request.topic.name
            self._find_rivals(retried=not is_unambiguous(request.handle))
        elif rpc is rights.RECALL:
            self.inquiry = self._check_recall
        elif rpc is rights.ROUTE or rpc is rights.ASSIGN:
            self._dialled = request.endpoints.SerializeToString()

    def _find_rivals(self, retried: bool) -> None:
        """Those whose retries lie in the same topic as this call's."""
        use, lookout = _use(self._source), self._memory.lookout
        source = witness.beside(self._session.site) or lookout

        def judge(rivals: list[retries.Use]) -> None:
            self._rivals = rivals
            if retried or source is not lookout or use in lookout.shared:
                self._check_rivals()

        async def inquire() -> None:
            judge(await source.rivals(use))

        if (rivals := source.recent(use)) is None:
            self.inquiry = inquire
        else:
            judge(rivals)

    def _check_rivals(self) -> None:
        try:
            retries.check(self._session, self._rivals)
        except ValueError as error:
            raise self._forbidden(schema.UNAUTHORIZED, error) from None

    async def _check_recall(self) -> None:
        try:
            await witness.check_recall(self._session, witness.beside(self._session.site))
        except ValueError as error:
            raise self._forbidden(schema.UNAUTHORIZED, error) from None

    def _forbidden(self, code: int, error: ValueError) -> Refusal:
        self._session.forbid(str(error))
        return Refusal(code, str(error))

    def reply(self, data: bytes) -> bytes | None:
        """What to send to the client for this message of the broker's, if anything."""
        rpc = self.rpc
        if rpc.reply == "Reply" and data.startswith(_SUCCEEDED):
            return data
        reply = schema.parse(rpc.reply, data)
        if reply.status.code == schema.UNAUTHORIZED:
            raise self.unavailable("the broker refuses mqgate's service account")
        if rpc is rights.RECEIVE:
            if handle := reply.message.system.handle:
                if self._rivals and not is_unambiguous(handle):
                    # Polled often enough, it would land among this user's dead letters.
                    self._memory.lookout.shared.add(_use(self._source))
                    self._check_rivals()
                self._memory.deliveries.add(self._session.user, self._source, handle)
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
            raise self.unavailable(str(error)) from None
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

    def unavailable(self, reason: str) -> Refusal:
        self._session.log("broker_unavailable", reason=reason)
        return Refusal(schema.INTERNAL_SERVER_ERROR, reason)
