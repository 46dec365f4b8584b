"""One client connection: each request is verified, checked, and signed again for the broker."""

import itertools
from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq.remoting import operations, sending, signing
from mqgate.brokers.rocketmq.remoting.cluster import Cluster, Replica
from mqgate.brokers.rocketmq.remoting.dispatcher import RequestDispatcher
from mqgate.brokers.rocketmq.remoting.info_cache import ClusterInfoCache
from mqgate.brokers.rocketmq.remoting.lookups import BrokerLookups
from mqgate.brokers.rocketmq.remoting.members import ClientIds, GroupMembership
from mqgate.brokers.rocketmq.remoting.producer import SendHandler
from mqgate.brokers.rocketmq.remoting.pushes import BrokerRequests
from mqgate.brokers.rocketmq.remoting.tracker import RequestTracker, Steps
from mqgate.errors import LoginRefused, OverLimit
from mqgate.runtime.filter import Filter
from mqgate.runtime.session import Session
from mqgate.transport.stream import READ_SIZE
from mqgate.wire.remoting import frames
from mqgate.wire.remoting.frames import RESPONSE, Command

_MAX_INQUIRIES = 16
_READ_SIZE = 12 * 1024  # about eight small sends
_GO_AWAY_SINCE = frames.V5_3_1 + 1


class ListenerState(NamedTuple):
    """What a listener's connections know together."""

    cluster: Cluster
    cluster_info: ClusterInfoCache
    transactions: sending.Transactions
    clients: ClientIds


class UpstreamPeer(NamedTuple):
    """What a connection's link leads to."""

    broker: Replica | None = None  # None for the listener's upstream
    address: Endpoint | None = None
    # The link leads to the name server only because the broker on this port was away.
    stopgap: bool = False


class RemotingFilter(Filter):
    """Takes requests one at a time and in order, and hands each to the part that judges it."""

    def __init__(
        self, session: Session, shared: ListenerState, peer: UpstreamPeer, signed: bool = True
    ) -> None:
        super().__init__(session)
        self.max_read = _READ_SIZE
        self._shared = shared
        self._peer = peer
        self._signed = signed  # whether the current login came from a signature
        self._requests = frames.Frames(min(frames.MAX_FRAME_BYTES, session.limits.frame_size))
        self._replies = frames.Frames(session.limits.frame_size)
        self._tracker = tracker = RequestTracker(self)
        self._membership = GroupMembership(session, shared.clients)
        lookups = BrokerLookups(
            session, shared.cluster, shared.cluster_info, peer.broker, peer.address
        )
        opened = partial(shared.transactions.opened, peer.address)
        self._producer = SendHandler(tracker, lookups, opened)
        self._dispatcher = RequestDispatcher(
            tracker, lookups, self._membership, peer.broker is not None
        )
        self._pushes = BrokerRequests(tracker, opened)
        # Work that a turn has left unfinished.
        self._reviewing: Steps | None = None
        self._serving: Steps | None = None
        self._logging_in = False
        self._draining = False

    def from_client(self, data: bytes) -> None:
        broker, address, _ = self._peer
        if broker and self._shared.cluster.addresses.get(broker, address) != address:
            # The client's own address for it is unchanged, so it would never move by itself.
            self.close(f"{broker} has moved to another address")
            return
        requests = self._requests
        requests.feed(data)
        if self.client_paused or not requests.skim(self._producer.templates.relay):
            self.wake()
        self.max_read = min(READ_SIZE, _READ_SIZE + requests.missing)

    def wake(self) -> None:
        """Work through what is unfinished and the requests that have arrived, for one turn."""
        self.time_slice.begin()
        held = True
        while not self.closing:
            if self._reviewing:
                if next(self._reviewing, True):
                    self._reviewing = None
            elif self._logging_in:
                break
            elif self._serving:
                if next(self._serving, True):
                    self._serving = None
            elif self._tracker.holds or self._tracker.inquiries >= _MAX_INQUIRIES:
                break
            elif not self._begin_request():
                held = False
                break
            if self.time_slice.is_over():
                self.wake_in(0)
                break
        if held != self.client_paused:
            self.pause_client(held)
        # No reply may pass while it is undecided who may have it.
        if bool(self._reviewing) != self.broker_paused:
            self.pause_broker(bool(self._reviewing))
        if self._draining:
            self._close_if_idle()

    def _begin_request(self) -> bool:
        self._requests.skim(self._producer.templates.relay)
        if (request := self._requests.next()) is None:
            return False
        if request.flag & RESPONSE:
            self._pushes.from_client(request)
        else:
            self._serving = self._serve(request)
        return True

    def _serve(self, request: Command) -> Steps:
        name = request.fields.get("AccessKey")
        verifies = signing.take_signature(request)
        known = not self._signed if name is None else self.session.signed_by_user(name, verifies)
        if not (known or (yield from self._log_in(request, name, verifies))):
            return
        if len(request.body) > frames.LARGE_BODY:
            yield
        try:
            yield from self._check(request)
        except ValueError as error:
            self._tracker.forbid(request, str(error))

    def _log_in(
        self, request: Command, name: str | None, verifies: Callable[[bytes], bool]
    ) -> Generator[None, None, bool]:
        """Another user, another password, or a bad signature. Later requests wait their turn."""
        welcomed = False

        def welcome(_: None) -> None:
            nonlocal welcomed
            welcomed, self._logging_in, self._signed = True, False, name is not None
            self.rules_changed()

        def turn_away(error: Exception) -> None:
            if not isinstance(error, LoginRefused | OverLimit):
                raise error
            self._logging_in = False
            code = frames.SYSTEM_BUSY if isinstance(error, OverLimit) else frames.NO_PERMISSION
            self._tracker.refuse(request, code, str(error))
            self.wake()

        self._logging_in = True
        self.start_task(partial(signing.log_in, self.session, name, verifies), welcome, turn_away)
        yield
        return welcomed

    def _check(self, request: Command) -> Steps:
        tracker, code = self._tracker, request.code
        if self._draining and code not in operations.SETTLING:
            self._send_elsewhere(request, "mqgate is shutting down")
        elif self._peer.stopgap and code not in operations.NAME_SERVER:
            self._send_elsewhere(request, "the broker was away; connect again")
            self.close("the client needs the broker, which was away")
        elif keys := sending.SENDS.get(code):
            yield from self._producer.send(request, keys)
        elif code == operations.HEARTBEAT:
            yield from self._dispatcher.heartbeat(request)
        elif code == operations.END_TRANSACTION:
            needs = self._shared.transactions.ending(self._peer.address, request)
            if (yield from tracker.permits(request, needs)):
                tracker.forward(request)
        else:
            yield from self._dispatcher.serve(request)

    def _send_elsewhere(self, request: Command, remark: str) -> None:
        knows_how = request.version >= _GO_AWAY_SINCE
        self._tracker.refuse(request, frames.GO_AWAY if knows_how else frames.UNAVAILABLE, remark)

    def from_broker(self, data: bytes) -> None:
        replies, tracker = self._replies, self._tracker
        replies.feed(data)
        while not replies.skim(tracker.take_successes) and (command := replies.next()):
            if command.flag & RESPONSE:
                tracker.take(command)
            else:
                self._pushes.from_broker(command)
        if self._draining:
            self._close_if_idle()

    def rules_changed(self) -> None:
        self._producer.forget()
        self._tracker.rule_changes += 1
        self._reviewing = self._review()
        self.wake()

    def _review(self) -> Steps:
        yield from self._tracker.withdraw_polls()
        for group in list(self._membership.groups):
            if leaving := self._membership.eviction(group):
                self._tracker.forward(leaving)
            yield
        for group in list(self._membership.producer_groups):
            if leaving := self._membership.producer_eviction(group):
                self._tracker.forward(leaving)
            yield

    def consuming(self) -> list[str]:
        needs = itertools.chain(*self._membership.groups.values(), *self._tracker.pending.needs())
        return sorted({str(need.name) for need in needs if need.kind == "topic"})

    def drain(self) -> None:
        self._draining = True
        self._producer.forget()
        self._close_if_idle()

    def _close_if_idle(self) -> None:
        """A poll that goes unanswered loses nothing, so none is waited for."""
        tracker = self._tracker
        busy = tracker.unwatched > 0 or tracker.inquiries or self.client_paused
        if not busy and operations.POLLS.issuperset(each[1] for each in tracker.pending.values()):
            self.close("shutting down")
