"""Carries out, for one connection, what the table of operations says."""

import itertools
from functools import partial

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import bodies, messages, operations
from mqgate.brokers.rocketmq.remoting.lookups import BrokerLookups
from mqgate.brokers.rocketmq.remoting.members import GroupMembership
from mqgate.brokers.rocketmq.remoting.operations import Editor
from mqgate.brokers.rocketmq.remoting.tracker import RequestTracker, Steps
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.wire.remoting import frames
from mqgate.wire.remoting.frames import ONEWAY, Command


class RequestDispatcher:
    """`to_broker` is whether the link leads to a broker, and so not to the name server."""

    def __init__(
        self,
        tracker: RequestTracker,
        lookups: BrokerLookups,
        membership: GroupMembership,
        to_broker: bool,
    ) -> None:
        self._tracker = tracker
        self._lookups = lookups
        self._membership = membership
        self._to_broker = to_broker
        self._unrouted = ""  # the last topic that the name server did not know

    def serve(self, request: Command) -> Steps:
        """Raises `ValueError` for a request that nobody may make."""
        tracker, code = self._tracker, request.code
        operation = operations.BROKER.get(code) or operations.NAME_SERVER.get(code)
        if code in operations.OFF_LIMITS:
            raise ValueError("RocketMQ's own settings, users and ACLs are closed to clients")
        if operation is None:
            tracker.forbid(request, "mqgate does not know this request", frames.NOT_SUPPORTED)
            return
        if len(request.body) > bodies.MAX_BODY_BYTES and code != operations.REGISTER_BROKER:
            raise ValueError(f"the body is over {bodies.MAX_BODY_BYTES} bytes")
        if code == operations.ROUTE and request.fields.get("topic") == permissions.TEMPLATE_TOPIC:
            self._route_template(request, operation.edit)
            return
        needs = tuple(need for read in operation.needs for need in read(request))
        if not (yield from tracker.permits(request, needs)):
            return
        if code == operations.UNREGISTER:
            self._membership.leave(request)
        if operation.lookup:
            work = partial(operation.lookup, self._lookups, request)
            tracker.look_up(request, work, needs, partial(self._found, request, needs))
        elif code in operations.POPS:
            self._pop(request, needs)
        elif code in operations.ADVANCING and (lookup := operations.discarding(request)):
            # In order: a consumer's last commit is one-way, and it hangs up after its next reply.
            work = partial(lookup, self._lookups, request)
            tracker.look_up(
                request, work, needs, lambda _: self._dispatch(request, needs, None), hold=True
            )
        else:
            self._dispatch(request, needs, operation.edit)

    def heartbeat(self, request: Command) -> Steps:
        """Raises `ValueError` for one that is malformed."""
        tracker = self._tracker
        groups, filtered = self._membership.heartbeat(request)
        needs = tuple(itertools.chain(*groups.values()))

        def join(_: Required = ()) -> None:
            tracker.forward(request)
            self._membership.groups.update(groups)

        if not (yield from tracker.permits(request, needs)):
            return
        if filtered:
            work = partial(self._lookups.retries.discarding_unseen, filtered)
            tracker.look_up(request, work, needs, join, hold=True)
        else:
            join()

    def _found(self, request: Command, needs: Required, more: Required) -> None:
        self._dispatch(request, needs + more, None)

    def _pop(self, request: Command, needs: Required) -> None:
        use, retries = operations.pop_use(request), self._lookups.retries
        if retries.is_plain(use):
            self._dispatch(request, needs, None)
        else:
            then = partial(self._found, request, needs)
            self._tracker.look_up(request, partial(retries.popping, use), needs, then)

    def _dispatch(self, request: Command, needs: Required, edit: Editor | None) -> None:
        tracker, code = self._tracker, request.code
        if self._to_broker and code in operations.NAME_SERVER:
            # A client that has one address for both uses one connection for both.
            work = partial(self._lookups.name_server.call, request)
            tracker.inquire(request, work, partial(self._edit, request, needs, edit))
        elif edit and not request.flag & ONEWAY:
            tracker.forward_held(request, partial(self._edit, request, needs, edit))
        elif code not in operations.READS:
            tracker.forward(request)
        elif code in operations.POPS:
            tracker.forward(
                request, needs, partial(self._deliver, operations.pop_use(request), needs)
            )
        elif permissions.follows_group(request.fields.get("topic", "")):
            tracker.forward(request, needs, partial(self._deliver, None, needs))
        else:
            tracker.forward(request, needs)

    def _deliver(self, pop: RetryUse | None, needs: Required, reply: Command) -> None:
        """One message that the user may not read refuses all. Leaving it out would lose it."""
        tracker = self._tracker
        if messages.may_be_retried(reply.body):
            work = partial(self._lookups.retries.receiving, reply.body, pop)
            tracker.look_up(reply, work, needs, lambda _: tracker.answer(reply))
        else:
            tracker.answer(reply)

    def _route_template(self, request: Command, edit: Editor | None) -> None:
        """A producer asks for this when its topic has no route, in order to create it by a send."""
        session = self._tracker.session
        if missing := self._unrouted:
            self._unrouted = ""
            if not session.would_allow(*(creating := permissions.topic("create", missing))):
                session.allows(*creating)  # tells the log why
        # Some producers also ask at intervals, and nothing depends on those answers.
        may_create = session.needs_any if missing else session.allows_any
        if may_create("create", "topic"):
            self._dispatch(request, (), edit)
        else:
            self._tracker.refuse(request, frames.NO_TOPIC, "this user may not create topics")

    def _edit(self, request: Command, needs: Required, edit: Editor | None, reply: Command) -> None:
        tracker = self._tracker
        if request.flag & ONEWAY:
            return
        if reply.code == frames.NO_TOPIC and request.code == operations.ROUTE:
            topic = request.fields["topic"]
            if topic != permissions.TEMPLATE_TOPIC and not permissions.follows_group(topic):
                self._unrouted = topic
        if edit and reply.code == frames.SUCCESS:
            work = partial(edit, self._lookups, request, reply)
            tracker.look_up(request, work, needs, lambda _: tracker.answer(reply))
        else:
            tracker.answer(reply)
