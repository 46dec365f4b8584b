"""One client connection: each request is verified, checked, and signed again for the broker."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from mqgate.addresses import Endpoint
from mqgate.protocols.errors import BrokerUnavailable, LoginRefused, OverLimit
from mqgate.protocols.filter import Filter
from mqgate.protocols.link import READ_SIZE
from mqgate.protocols.rocketmq import names, retries
from mqgate.protocols.rocketmq.names import Needs
from mqgate.protocols.rocketmq.remoting import bodies, messages, operations, sending, signing, wire
from mqgate.protocols.rocketmq.remoting.directory import Broker, Directory
from mqgate.protocols.rocketmq.remoting.inquiry import Inquiry
from mqgate.protocols.rocketmq.remoting.line import refuses_account
from mqgate.protocols.rocketmq.remoting.members import ClientIds, Membership
from mqgate.protocols.rocketmq.remoting.operations import Editor
from mqgate.protocols.rocketmq.remoting.waiting import Handler, Waiting
from mqgate.protocols.rocketmq.remoting.wire import ONEWAY, RESPONSE, Command
from mqgate.protocols.rocketmq.retries import Use
from mqgate.protocols.session import Session

T = TypeVar("T")

_MOST_INQUIRIES = 16
_MOST_PUSHES = 1024
_CACHED_TOPICS = 1024
_TURN_SECONDS = 0.02
_BITE = 12 * 1024  # about eight small sends
_GO_AWAY_SINCE = wire.V5_3_1 + 1

_CHECK_TRANSACTION, _CONSUME_DIRECTLY = 39, 309
# What else a broker sends a client: members changed, reset offsets, offsets?, state?, a reply.
_PUSHES = frozenset({_CHECK_TRANSACTION, _CONSUME_DIRECTLY, 40, 220, 221, 307, 326})
_KINDS = {"topic": "Topic", "consumer_group": "Group", "transaction": "Transaction"}


class Shared(NamedTuple):
    """What a listener's connections know together."""

    directory: Directory
    transactions: sending.Transactions
    clients: ClientIds


class Peer(NamedTuple):
    """What a connection's link leads to."""

    broker: Broker | None = None  # None for the listener's upstream
    address: Endpoint | None = None
    # The link leads to the name server only because the broker on this port was away.
    stopgap: bool = False


class RemotingFilter(Filter):
    """Requests get opaques of our own, so a client cannot have one reply taken for another."""

    def __init__(self, session: Session, shared: Shared, peer: Peer, signed: bool = True) -> None:
        super().__init__(session)
        self._shared = shared
        self._peer = peer
        self._signed = signed  # whether the current login came from a signature
        self._requests = wire.Frames(min(wire.LARGEST_FRAME, session.limits.frame_size))
        self._replies = wire.Frames(session.limits.frame_size)
        self._opaques = itertools.count(1)
        self._waiting = Waiting()
        self._pushed: dict[int, None] = {}  # the broker's requests that the client may answer
        self._membership = Membership(session, shared.clients)
        self._writable: dict[str, bool] = {}  # topics, and whether a send may create each
        self._retries = retries.behind(session.site)
        self._inquiries = 0
        self._logging_in = False
        self._draining = False

    @cached_property
    def _inquiry(self) -> Inquiry:
        return Inquiry(self.session, self._shared.directory, self._peer.address)

    def from_client(self, data: bytes) -> None:
        broker, address, _ = self._peer
        if broker and self._shared.directory.addresses.get(broker, address) != address:
            # The client's own address for it is unchanged, so it would never move by itself.
            self.close(f"{broker} has moved to another address")
            return
        self._requests.feed(data)
        self.wake()
        self.bite = min(READ_SIZE, _BITE + self._requests.missing)

    def wake(self) -> None:
        """Work through the requests that have arrived, for one turn."""
        now, next_request = self.session.now, self._requests.next
        until = now() + _TURN_SECONDS
        held = True
        while not (self._logging_in or self._inquiries >= _MOST_INQUIRIES or self.closing):
            if (request := next_request()) is None:
                held = False
                break
            if request.flag & RESPONSE:
                self._answer_push(request)
            else:
                self._authenticate(request)
            if now() > until:
                self.wake_in(0)
                break
        if held != self.client_paused:
            self.pause_client(held)
        if self._draining:
            self._close_if_idle()

    def _authenticate(self, request: Command) -> None:
        name = request.fields.get("AccessKey")
        verifies = signing.take_signature(request)
        if not self._signed if name is None else self.session.signed_by_user(name, verifies):
            self._check(request)
        else:
            self._log_in(request, name, verifies)

    def _log_in(
        self, request: Command, name: str | None, verifies: Callable[[bytes], bool]
    ) -> None:
        """Another user, another password, or a bad signature. Later requests wait their turn."""

        def welcome(_: None) -> None:
            self._logging_in, self._signed = False, name is not None
            self.rules_changed()
            self._check(request)
            self.wake()

        def turn_away(error: Exception) -> None:
            if not isinstance(error, LoginRefused | OverLimit):
                raise error
            self._logging_in = False
            busy = isinstance(error, OverLimit)
            self._refuse(request, wire.SYSTEM_BUSY if busy else wire.NO_PERMISSION, str(error))
            self.wake()

        self._logging_in = True
        self.ask(partial(signing.log_in, self.session, name, verifies), welcome, turn_away)

    def _check(self, request: Command) -> None:
        code = request.code
        try:
            if self._draining and code not in operations.SETTLING:
                self._send_elsewhere(request, "mqgate is shutting down")
            elif self._peer.stopgap and code not in operations.NAME_SERVER:
                self._send_elsewhere(request, "the broker was away; connect again")
                self.close("the client needs the broker, which was away")
            elif keys := sending.SENDS.get(code):
                self._send(request, keys)
            elif code == operations.HEARTBEAT:
                joining = self._membership.heartbeat(request)
                if self._pass(request, tuple(itertools.chain(*joining.values()))):
                    self._membership.groups.update(joining)
            elif code == operations.END_TRANSACTION:
                self._pass(request, self._shared.transactions.ending(self._peer.address, request))
            else:
                self._operate(request)
        except ValueError as error:
            self._forbid(request, str(error))

    def _send(self, request: Command, keys: sending.Spelling) -> None:
        fields = request.fields
        topic = fields.get(keys.topic, "")
        transaction = sending.check_message(request, keys)
        may_create = self._writable.get(topic)
        needs: Needs = ()
        if may_create is None or transaction:
            needs = names.topic("write", topic) + transaction
            if not self._permits(request, needs):
                return
            if len(self._writable) >= _CACHED_TOPICS:
                self._writable.clear()
            may_create = all(map(self.session.would_allow, names.topic("create", topic)))
            if topic.startswith(names.RETRY):
                self._retries.check(self.session, topic)
                if "+" not in topic:
                    self._retries.note(self.session.user, Use(topic.removeprefix(names.RETRY)))
            else:
                self._writable[topic] = may_create
        if not may_create:
            # The broker creates a missing topic from this template, which is then missing too.
            fields[keys.template] = topic
        if transaction and sending.opens_transaction(request, keys):
            self._forward(request, (), partial(self._note_transaction, needs))
        else:
            self._forward(request, (), None)

    def _note_transaction(self, needs: Needs, reply: Command) -> None:
        with contextlib.suppress(ValueError):  # a send that failed has no id
            offset = operations.offset_in(reply.fields.get("msgId", ""))
            self._shared.transactions.opened(self._peer.address, offset, needs)
        self.to_client.append(reply.encode())

    def _operate(self, request: Command) -> None:
        code = request.code
        operation = operations.BROKER.get(code) or operations.NAME_SERVER.get(code)
        if code in operations.OFF_LIMITS:
            self._forbid(request, "RocketMQ's own settings, users and ACLs are closed to clients")
        elif operation is None:
            self._forbid(request, "mqgate does not know this request", wire.NOT_SUPPORTED)
        elif len(request.body) > bodies.LARGEST_BODY and code != operations.REGISTER_BROKER:
            self._forbid(request, f"the body is over {bodies.LARGEST_BODY} bytes")
        elif code == operations.ROUTE and request.fields.get("topic") == names.TEMPLATE_TOPIC:
            self._route_template(request, operation.edit)
        else:
            needs = tuple(need for read in operation.needs for need in read(request))
            if not self._permits(request, needs):
                return
            if code == operations.UNREGISTER:
                self._membership.leave(request)
            if retry_topic := operations.retry_topic(request):
                self._retries.check(self.session, retry_topic)
            if retry_topic and code in operations.POLLS:
                use = Use(request.fields["consumerGroup"], request.fields["topic"])
                self._forward(request, needs, partial(self._deliver, use))
            elif operation.lookup:
                work = partial(operation.lookup, self._inquiry, request)
                self._inquire(request, work, partial(self._looked_up, request, needs))
            else:
                self._dispatch(request, needs, operation.edit)

    def _deliver(self, use: Use, reply: Command) -> None:
        """Another group may have come to use the same retry topic while a poll waited."""
        if reply.body:
            try:
                self._retries.check(self.session, use.retry_topic)
            except ValueError as error:
                self.session.forbid(str(error))
                self._refuse(reply, wire.NO_PERMISSION, str(error))
                return
            self._retries.note(self.session.user, use)
        self.to_client.append(reply.encode())

    def _route_template(self, request: Command, edit: Editor | None) -> None:
        """A producer asks for this when its topic has no route, in order to create it by a send."""
        if missing := self._inquiry.unrouted:
            self._inquiry.unrouted = ""
            self.session.allows(*names.topic("create", missing))  # tells the log why
        if self.session.allows_any("create", "topic"):
            self._dispatch(request, (), edit)
        else:
            self._refuse(request, wire.NO_TOPIC, "this user may not create topics")

    def _looked_up(self, request: Command, needs: Needs, more: Needs) -> None:
        # The rules may have changed meanwhile, and the client must not learn whose message it was.
        if all(map(self.session.allows, needs + more)):
            if request.code == operations.SEND_BACK:
                self._retries.note(self.session.user, Use(request.fields["group"]))
            self._forward(request, needs + more, None)
        else:
            remark = f"User:{self.session.user} has no permission for this request"
            self._refuse(request, wire.NO_PERMISSION, remark)

    def _pass(self, request: Command, needs: Needs) -> bool:
        if allowed := self._permits(request, needs):
            self._forward(request, (), None)
        return allowed

    def _permits(self, request: Command, needs: Needs) -> bool:
        for need in needs:
            if not self.session.allows(need):
                self._refuse(request, wire.NO_PERMISSION, self._denial(need.kind, str(need.name)))
                return False
        return True

    def _denial(self, kind: str, name: str) -> str:
        resource = f"{_KINDS[kind]}:{name}" if name else "the cluster"
        session = self.session
        return f"User:{session.user} has no permission to access {resource} from {session.peer}"

    def _forbid(self, request: Command, reason: str, code: int = wire.NO_PERMISSION) -> None:
        self.session.forbid(f"request {request.code}: {reason}")
        self._refuse(request, code, reason)

    def _send_elsewhere(self, request: Command, remark: str) -> None:
        knows_how = request.version >= _GO_AWAY_SINCE
        self._refuse(request, wire.GO_AWAY if knows_how else wire.UNAVAILABLE, remark)

    def _refuse(self, request: Command, code: int, remark: str) -> None:
        if not request.flag & ONEWAY:
            self.to_client.append(wire.response(request.opaque, code, remark))

    def _dispatch(self, request: Command, needs: Needs, edit: Editor | None) -> None:
        """A client that has one address for name server and broker uses one connection for both."""
        if self._peer.broker and request.code in operations.NAME_SERVER:
            work = partial(self._inquiry.name_server.call, request)
            self._inquire(request, work, partial(self._edit, request, edit))
        elif edit and not request.flag & ONEWAY:
            self._inquiries += 1  # its reply will be held, so it counts from now
            self._forward(request, (), partial(self._edit_in_turn, request, edit))
        else:
            self._forward(request, needs, None)

    def _forward(self, request: Command, needs: Needs, handler: Handler | None) -> None:
        theirs, ours = request.opaque, next(self._opaques) & 0x7FFFFFFF
        if not request.flag & ONEWAY:
            reads = request.code in operations.READS
            self._waiting.add(ours, request, needs if reads else (), handler)
        request.opaque = ours
        self.to_broker.append(signing.signed_for(self.session.listener, request))
        request.opaque = theirs

    def _inquire(
        self, request: Command, work: Callable[[], Awaitable[T]], then: Callable[[T], None]
    ) -> None:
        """Await `work` on behalf of one request, while the others go on."""

        def answer(result: T) -> None:
            self._inquiries -= 1
            then(result)
            self.wake()

        def failure(error: Exception) -> None:
            self._inquiries -= 1
            if isinstance(error, BrokerUnavailable):
                self._unavailable(request, str(error))
            elif isinstance(error, ValueError):
                self._forbid(request, str(error))
            else:
                raise error
            self.wake()

        self._inquiries += 1
        self.ask(work, answer, failure)

    def _unavailable(self, request: Command, reason: str) -> None:
        self.session.log("broker_unavailable", reason=reason)
        self._refuse(request, wire.UNAVAILABLE, "mqgate cannot use RocketMQ at the moment")

    def _edit_in_turn(self, request: Command, edit: Editor, reply: Command) -> None:
        self._inquiries -= 1
        self._edit(request, edit, reply)
        self.wake()

    def _edit(self, request: Command, edit: Editor | None, reply: Command) -> None:
        if request.flag & ONEWAY:
            return
        if reply.code == wire.NO_TOPIC and request.code == operations.ROUTE:
            topic = request.fields["topic"]
            if topic != names.TEMPLATE_TOPIC and not names.follows_group(topic):
                self._inquiry.unrouted = topic
        if edit and reply.code == wire.SUCCESS:
            work = partial(edit, self._inquiry, request, reply)
            self._inquire(request, work, lambda _: self.to_client.append(reply.encode()))
        else:
            self.to_client.append(reply.encode())

    def from_broker(self, data: bytes) -> None:
        self._replies.feed(data)
        while frame := self._replies.next_frame():
            data, start, end = frame
            found = wire.opaque_of_success(data, start)
            if found and (waiting := self._waiting.get(ours := int(found[1]))) and not waiting[3]:
                del self._waiting[ours]
                self.to_client.append(wire.renumbered(found, end, waiting[0]))
            else:
                self._take(wire.decode(data, start, end))
        if self._draining:
            self._close_if_idle()

    def _take(self, reply: Command) -> None:
        if not reply.flag & RESPONSE:
            self._push(reply)
        elif waiting := self._waiting.pop(reply.opaque, None):
            reply.opaque, _, _, handler = waiting
            if reply.code == wire.NO_PERMISSION and refuses_account(reply):
                self.session.log("broker_unavailable", reason="it refuses the service account")
                reply.code, reply.remark = wire.UNAVAILABLE, "the broker refuses mqgate"
            if handler:
                handler(reply)
            else:
                self.to_client.append(reply.encode())

    def _push(self, request: Command) -> None:
        """A request from the broker. Two kinds carry a stored message."""
        needs: Needs = ()
        try:
            if request.code == _CHECK_TRANSACTION:
                needs = sending.settling(request)
                offset = operations.number(request.fields, "commitLogOffset")
                self._shared.transactions.opened(self._peer.address, offset, needs)
            elif request.code == _CONSUME_DIRECTLY:
                needs = names.topic("read", messages.read_stored(request.body).topic)
        except ValueError as error:
            self.session.forbid(f"the broker's request {request.code}: {error}")
            return
        if request.code in _PUSHES and all(map(self.session.allows, needs)):
            if not request.flag & ONEWAY:
                self._pushed[request.opaque] = None
                if len(self._pushed) > _MOST_PUSHES:
                    del self._pushed[next(iter(self._pushed))]
            # Some repeat the fields of a request that we signed, and a signature can be replayed.
            signing.unsign(request)
            self.to_client.append(request.encode())

    def _answer_push(self, reply: Command) -> None:
        if reply.opaque in self._pushed:
            del self._pushed[reply.opaque]
            signing.unsign(reply)
            self.to_broker.append(reply.encode())

    def rules_changed(self) -> None:
        self._writable.clear()
        lost = {}
        for needs in self._waiting.needs():
            if need := next(itertools.filterfalse(self.session.still_allows, needs), None):
                lost[needs] = self._denial(need.kind, str(need.name))
        for ours, (theirs, _, needs, _) in list(self._waiting.items()) if lost else ():
            if needs in lost:
                del self._waiting[ours]  # the broker's answer will find nobody waiting
                self.to_client.append(wire.response(theirs, wire.NO_PERMISSION, lost[needs]))
        for request in self._membership.evictions():
            self._forward(request, (), None)

    def consuming(self) -> list[str]:
        needs = itertools.chain(*self._membership.groups.values(), *self._waiting.needs())
        return sorted({str(need.name) for need in needs if need.kind == "topic"})

    def drain(self) -> None:
        self._draining = True
        self._close_if_idle()

    def _close_if_idle(self) -> None:
        """A poll that goes unanswered loses nothing, so none is waited for."""
        codes = (waiting[1] for waiting in self._waiting.values())
        if not (self._inquiries or self.client_paused) and operations.POLLS.issuperset(codes):
            self.close("shutting down")
