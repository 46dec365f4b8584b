"""One connection's requests, from their verdict to their answer."""

import weakref
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import TypeVar

from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import signing
from mqgate.brokers.rocketmq.remoting.control import refuses_account
from mqgate.brokers.rocketmq.remoting.pending import PendingRequests, ReplyHandler
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request
from mqgate.runtime.filter import Filter
from mqgate.wire.remoting import frames
from mqgate.wire.remoting.frames import ONEWAY, Command

T = TypeVar("T")
# Work that may be long. It yields wherever the other connections may be served.
Steps = Iterator[None]

_DECISIONS_IN_A_STEP = 100
_KINDS = {"topic": "Topic", "consumer_group": "Group", "transaction": "Transaction"}


class RequestTracker:
    """Forwards, refuses and answers on behalf of a filter.

    A request whose reply needs no further look keeps the client's opaque. Any other gets a
    negative one of ours, so a client cannot have one kind of reply taken for the other.
    """

    def __init__(self, filter: Filter) -> None:
        self.session = filter.session
        self.pending = PendingRequests()
        self.unwatched = 0  # requests that kept their opaque and are not yet answered
        self.inquiries = 0
        self.holds = 0  # inquiries for which the client's later requests wait
        self.rule_changes = 0
        self.to_broker, self.to_client = filter.to_broker, filter.to_client
        self._filter: Filter = weakref.proxy(filter)  # no cycle may keep its buffers alive
        self._largest_reply = filter.session.limits.frame_size
        self._opaques = 0

    def permits(self, request: Command, needs: Required) -> Generator[None, None, bool]:
        """Whether one set of rules, the current one, allows all. If not, the client is told."""
        began_under = self.rule_changes
        at = 0
        while at < len(needs):
            if not self.session.allows(needs[at]):
                self.refuse(request, frames.NO_PERMISSION, self._denial(needs[at]))
                return False
            at += 1
            if at % _DECISIONS_IN_A_STEP == 0:
                yield
                if began_under != self.rule_changes:
                    began_under, at = self.rule_changes, 0
        return True

    def forward(
        self, request: Command, lasting: Required = (), then: ReplyHandler | None = None
    ) -> None:
        """The reply is withheld if `lasting` is lost meanwhile, and goes to `then` if given."""
        theirs = request.opaque
        if lasting or then or theirs < 0 or request.flag & ONEWAY:
            self._opaques = (self._opaques + 1) & 0x7FFFFFFF
            if not request.flag & ONEWAY:
                self.pending.add(~self._opaques, request, lasting, then)
            request.opaque = ~self._opaques
        else:
            self.unwatched += 1
        signing.sign_for(self.session.listener, request)
        self.to_broker += request.pieces()
        request.opaque = theirs

    def forward_held(self, request: Command, then: ReplyHandler) -> None:
        """For a reply that will be held in memory, and so counts as an inquiry from now on."""

        def release(reply: Command) -> None:
            self.inquiries -= 1
            then(reply)
            self._filter.wake_in(0)

        self.inquiries += 1
        self.forward(request, (), release)

    def answer(self, reply: Command) -> None:
        self.to_client += reply.pieces()

    def refuse(self, request: Command, code: int, remark: str) -> None:
        if not request.flag & ONEWAY:
            self.to_client.append(frames.response(request.opaque, code, remark))

    def forbid(self, request: Command, reason: str, code: int = frames.NO_PERMISSION) -> None:
        """A refusal that no rule lifts."""
        self.session.forbid(f"request {request.code}: {reason}")
        self.refuse(request, code, reason)

    def inquire(
        self,
        request: Command,
        work: Callable[[], Awaitable[T]],
        then: Callable[[T], None],
        hold: bool = False,
    ) -> None:
        """Await `work` on behalf of one request. Later ones go on meanwhile, unless `hold`."""

        def answer(result: T) -> None:
            self.inquiries -= 1
            self.holds -= hold
            then(result)
            self._filter.wake_in(0)

        def failure(error: Exception) -> None:
            self.inquiries -= 1
            self.holds -= hold
            if isinstance(error, BrokerUnavailable):
                self.session.log("broker_unavailable", reason=str(error))
                self.refuse(request, frames.UNAVAILABLE, "mqgate cannot use RocketMQ at the moment")
            elif isinstance(error, ValueError):
                self.forbid(request, str(error))
            else:
                raise error
            self._filter.wake_in(0)

        self.inquiries += 1
        self.holds += hold
        self._filter.start_task(work, answer, failure)

    def look_up(
        self,
        request: Command,
        work: Callable[[], Awaitable[Required]],
        needs: Required,
        then: Callable[[Required], None],
        hold: bool = False,
    ) -> None:
        """Go on if the user has the further needs that `work` finds, and still has `needs`."""

        def judge(more: Required) -> None:
            session = self.session
            if all(map(session.still_allows, needs)) and all(map(session.allows, more)):
                then(more)
            else:  # the client must not learn whose message it was
                remark = f"User:{session.user} has no permission for this request"
                self.refuse(request, frames.NO_PERMISSION, remark)

        self.inquire(request, work, judge, hold)

    def take(self, reply: Command) -> None:
        """A reply from the broker."""
        then = None
        if reply.opaque >= 0:
            self.unwatched -= 1
        elif entry := self.pending.pop(reply.opaque, None):
            reply.opaque, _, _, then = entry
        else:
            return
        if refuses_account(reply):
            self.session.log("broker_unavailable", reason="it refuses the service account")
            reply.code, reply.remark = frames.UNAVAILABLE, "the broker refuses mqgate"
        (then or self.answer)(reply)

    def take_successes(self, data: bytes, at: int) -> int:
        """`take` without decoding, for successes that have no handler. Returns where they end."""
        size = len(data)
        while at + 8 <= size:
            length, header_size = frames.PREFIX.unpack_from(data, at)
            end = at + 4 + length
            if end > size or not 4 + header_size <= length <= self._largest_reply - 4:
                break
            if not (found := frames.success(data, at + 8, at + 8 + header_size)):
                break
            if not found[1]:
                self.unwatched -= 1
                self.to_client.append(data[at:end])
            elif (entry := self.pending.get(ours := int(found[1]))) and not entry[3]:
                del self.pending[ours]
                self.to_client.append(frames.renumbered(found, end, entry[0]))
            else:
                break
            at = end
        return at

    def withdraw_polls(self) -> Steps:
        """After a change of rules, refuse the reads under way that are no longer allowed."""
        lost = {}
        for needs in self.pending.needs():
            for need in needs:
                if not self.session.still_allows(need):
                    lost[needs] = self._denial(need)
                    break
            yield
        for ours in list(self.pending) if lost else ():
            if (entry := self.pending.get(ours)) and (remark := lost.get(entry[2])):
                del self.pending[ours]  # the broker's answer will find nobody waiting
                self.to_client.append(frames.response(entry[0], frames.NO_PERMISSION, remark))
            yield

    def _denial(self, need: Request) -> str:
        resource = f"{_KINDS[need.kind]}:{need.name}" if need.name else "the cluster"
        session = self.session
        return f"User:{session.user} has no permission to access {resource} from {session.peer}"
