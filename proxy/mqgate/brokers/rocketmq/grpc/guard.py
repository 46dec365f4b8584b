"""Judges the messages of a call, in both directions."""

from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import NamedTuple

from mqgate.brokers.rocketmq import names, origins, witness
from mqgate.brokers.rocketmq.grpc import lookups, rights, routes, schema
from mqgate.brokers.rocketmq.grpc.deliveries import Deliveries, Source
from mqgate.brokers.rocketmq.grpc.framing import LARGE, check_large_send
from mqgate.brokers.rocketmq.grpc.rights import Rpc
from mqgate.brokers.rocketmq.grpc.schema import Message, text
from mqgate.brokers.rocketmq.names import Needs
from mqgate.brokers.rocketmq.retries import Use
from mqgate.brokers.rocketmq.witness import ClusterWitness
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request
from mqgate.runtime.session import Session

_MAX_NONCES = 64
_COMMIT = 1  # among the resolutions of a transaction
_DEAD_LETTERS = names.DEAD_LETTERS.encode()
_SUCCEEDED = schema.status_reply(schema.OK, "OK")


class Refusal(Exception):
    """Ends one call with a RocketMQ status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def _denial(need: Request) -> Refusal:
    return Refusal(schema.UNAUTHORIZED, f"no permission to {need.action} {need.kind} {need.name}")


def _use(source: Source) -> Use:
    return Use(*map(text, source))


class Memory(NamedTuple):
    """What all of a listener's connections share."""

    deliveries: Deliveries
    witness: Callable[[], ClusterWitness | None]


class Guard:
    """One call's. Its methods raise `Refusal`, or `ValueError` for a message that is malformed."""

    # Most calls set none of these.
    lasting: Needs = ()  # what a long poll or a stream goes on needing
    # To await before what `request` or `reply` has just returned is sent on.
    inquiry: Callable[[], Awaitable[None]] | None = None
    # Bytes, since a part of a parsed request would keep all of it in memory.
    _source: Source = b"", b""
    _dialled = b""
    _nonces: tuple[bytes, ...] = ()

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
                rights.drop_shared_filters(request.settings)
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
            if source[1].startswith(_DEAD_LETTERS):
                self._look_up(needs, partial(witness.taking, topic=text(source[1])))
        elif rpc is rights.DEAD_LETTER:
            source = request.group.name, request.topic.name
            delivered = self._memory.deliveries.holds(session.user, source, request.handle)
            if not delivered and not session.subject.super:
                reason = "the receipt handle is not of a message that this user received"
                session.forbid(reason, needs[-1])
                raise Refusal(schema.INVALID_RECEIPT_HANDLE, reason)
        elif rpc is rights.RECEIVE:
            self.lasting, self._source = needs, (request.group.name, request.queue.topic.name)
            self._check_pop(needs)
        elif rpc is rights.POSTPONE:
            self._source = request.group.name, request.topic.name
            self._check_pop(needs)
        elif rpc is rights.RECALL:
            self._look_up(needs, partial(witness.recalling, session))
        elif rpc is rights.END and request.resolution == _COMMIT:
            topic, transaction = text(request.topic.name), text(request.transaction_id)
            self._look_up(needs, partial(lookups.committing, topic, transaction))
        elif rpc is rights.ROUTE or rpc is rights.ASSIGN:
            self._dialled = request.endpoints.SerializeToString()

    def _check_pop(self, needs: Needs) -> None:
        use, source = _use(self._source), self._memory.witness()
        if not (source and witness.is_plain(source, use)):
            self._look_up(needs, partial(witness.popping, self._session, use=use))

    def _look_up(
        self,
        needs: Needs,
        work: Callable[[ClusterWitness], Awaitable[Needs]],
        then: Callable[[], None] | None = None,
    ) -> None:
        """Go on if the user has the further needs that `work` finds, and still has `needs`."""

        async def inquire() -> None:
            session, self.inquiry = self._session, None
            if not (source := self._memory.witness()):
                raise BrokerUnavailable("the `rocketmq` listener of this broker is not running")
            try:
                more = await work(source)
            except ValueError as error:
                raise self._forbidden(schema.UNAUTHORIZED, error) from None
            if not (all(map(session.still_allows, needs)) and all(map(session.allows, more))):
                # The client must not learn whose message it was.
                raise Refusal(schema.UNAUTHORIZED, "no permission for this request")
            if then:
                then()

        self.inquiry = inquire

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
                self._deliver(handle)
        elif rpc is rights.TELEMETRY:
            return self._pushed(reply)
        elif rpc is rights.ROUTE:
            return self._redirected(reply, list(reply.queues))
        elif rpc is rights.ASSIGN:
            return self._redirected(reply, [each.queue for each in reply.assignments])
        return data

    def _deliver(self, handle: bytes) -> None:
        session, source = self._session, self._source
        deliveries = self._memory.deliveries
        if source[1].startswith(_DEAD_LETTERS) or origins.is_from_shared_topic(handle):
            work = partial(lookups.receiving, session, _use(source), handle)
            self._look_up(self.lasting, work, partial(deliveries.add, session.user, source, handle))
        else:
            deliveries.add(session.user, source, handle)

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
