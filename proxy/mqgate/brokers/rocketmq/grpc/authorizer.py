"""Judges the messages of a call, in both directions."""

from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import NamedTuple

from mqgate.brokers.rocketmq import broker_info, origins, permissions
from mqgate.brokers.rocketmq.broker_info import ClusterInfo
from mqgate.brokers.rocketmq.grpc import lookups, routes, rpcs, schema
from mqgate.brokers.rocketmq.grpc.deliveries import Deliveries, Source
from mqgate.brokers.rocketmq.grpc.framing import LARGE, check_large_send
from mqgate.brokers.rocketmq.grpc.rpcs import Rpc
from mqgate.brokers.rocketmq.grpc.schema import Message, text
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request
from mqgate.runtime.session import Session

_MAX_NONCES = 64
_COMMIT = 1  # among the resolutions of a transaction
_DEAD_LETTERS = permissions.DEAD_LETTERS.encode()
_SUCCEEDED = schema.status_reply(schema.OK, "OK")


class CallRefused(Exception):
    """Ends one call with a RocketMQ status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def _denial(need: Request) -> CallRefused:
    return CallRefused(
        schema.UNAUTHORIZED, f"no permission to {need.action} {need.kind} {need.name}"
    )


def _use(source: Source) -> RetryUse:
    return RetryUse(*map(text, source))


class Memory(NamedTuple):
    """What all of a listener's connections share."""

    deliveries: Deliveries
    witness: Callable[[], ClusterInfo | None]


class CallAuthorizer:
    """For one call. Its methods raise `CallRefused`, or `ValueError` for a malformed message."""

    # Most calls set none of these.
    lasting: Required = ()  # what a long poll or a stream goes on needing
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
        if self.rpc is not rpcs.SEND:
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
        if self.rpc is rpcs.TELEMETRY:
            choice = request.WhichOneof("choice")
            if choice == "settings":
                self.lasting = needs
                rpcs.drop_shared_filters(request.settings)
            elif choice not in ("stack", "verified"):
                return None
            elif getattr(request, choice).nonce not in self._nonces:
                return None  # nonces count up from 0, so anybody could answer in another's place
        checked: bytes = request.SerializeToString()
        yield
        return checked

    def _read(self, data: bytes) -> tuple[Message, Required]:
        rpc = self.rpc
        if rpc is rpcs.SEND and len(data) > LARGE:
            check_large_send(data)
        request = schema.parse(rpc.request, data)
        request.DiscardUnknownFields()
        try:
            return request, rpc.needs(request)
        except ValueError as error:
            raise self._forbidden(schema.BAD_REQUEST, error) from None

    def _note(self, request: Message, needs: Required) -> None:
        rpc, session = self.rpc, self._session
        if rpc is rpcs.ACK:
            source = request.group.name, request.topic.name
            for entry in request.entries:
                self._memory.deliveries.settle(session.user, source, entry.handle)
            if source[1].startswith(_DEAD_LETTERS):
                self._look_up(needs, partial(broker_info.taking, topic=text(source[1])))
        elif rpc is rpcs.DEAD_LETTER:
            source = request.group.name, request.topic.name
            delivered = self._memory.deliveries.holds(session.user, source, request.handle)
            if not delivered and not session.subject.super:
                reason = "the receipt handle is not of a message that this user received"
                session.forbid(reason, needs[-1])
                raise CallRefused(schema.INVALID_RECEIPT_HANDLE, reason)
        elif rpc is rpcs.RECEIVE:
            self.lasting, self._source = needs, (request.group.name, request.queue.topic.name)
            self._check_pop(needs)
        elif rpc is rpcs.POSTPONE:
            self._source = request.group.name, request.topic.name
            self._check_pop(needs)
        elif rpc is rpcs.RECALL:
            self._look_up(needs, partial(broker_info.recalling, session))
        elif rpc is rpcs.END and request.resolution == _COMMIT:
            topic, transaction = text(request.topic.name), text(request.transaction_id)
            self._look_up(needs, partial(lookups.committing, topic, transaction))
        elif rpc is rpcs.ROUTE or rpc is rpcs.ASSIGN:
            self._dialled = request.endpoints.SerializeToString()

    def _check_pop(self, needs: Required) -> None:
        use, source = _use(self._source), self._memory.witness()
        if not (source and broker_info.is_plain(source, use)):
            self._look_up(needs, partial(broker_info.popping, self._session, use=use))

    def _look_up(
        self,
        needs: Required,
        work: Callable[[ClusterInfo], Awaitable[Required]],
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
                raise CallRefused(schema.UNAUTHORIZED, "no permission for this request")
            if then:
                then()

        self.inquiry = inquire

    def _forbidden(self, code: int, error: ValueError) -> CallRefused:
        self._session.forbid(str(error))
        return CallRefused(code, str(error))

    def reply(self, data: bytes) -> bytes | None:
        """What to send to the client for this message of the broker's, if anything."""
        rpc = self.rpc
        if rpc.reply == "Reply" and data.startswith(_SUCCEEDED):
            return data
        reply = schema.parse(rpc.reply, data)
        if reply.status.code == schema.UNAUTHORIZED:
            raise self.unavailable("the broker refuses mqgate's service account")
        if rpc is rpcs.RECEIVE:
            if handle := reply.message.system.handle:
                self._deliver(handle)
        elif rpc is rpcs.TELEMETRY:
            return self._pushed(reply)
        elif rpc is rpcs.ROUTE:
            return self._redirected(reply, list(reply.queues))
        elif rpc is rpcs.ASSIGN:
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
        advertised_address = routes.advertised_address(
            self._session, schema.parse("Endpoints", self._dialled)
        )
        try:
            routes.redirect(queues, advertised_address)
        except ValueError as error:
            raise self.unavailable(str(error)) from None
        return bytes(reply.SerializeToString())

    def _pushed(self, command: Message) -> bytes | None:
        session = self._session
        try:
            needs = rpcs.pushed(command)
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

    def unavailable(self, reason: str) -> CallRefused:
        self._session.log("broker_unavailable", reason=reason)
        return CallRefused(schema.INTERNAL_SERVER_ERROR, reason)
