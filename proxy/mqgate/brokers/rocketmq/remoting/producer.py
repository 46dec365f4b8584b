"""One connection's sends, by the plain path."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from mqgate.brokers.rocketmq import permissions
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import operations, sending
from mqgate.brokers.rocketmq.remoting.lookups import BrokerLookups
from mqgate.brokers.rocketmq.remoting.send_templates import SendTemplates
from mqgate.brokers.rocketmq.remoting.tracker import RequestTracker, Steps
from mqgate.wire.remoting.frames import LARGE_BODY, Command

_CACHED_TOPICS = 1024


class SendHandler:
    """`opened` is told of each transaction that a send opens."""

    def __init__(
        self,
        tracker: RequestTracker,
        lookups: BrokerLookups,
        opened: Callable[[int, Required], None],
    ) -> None:
        self.templates = SendTemplates(tracker)
        self._tracker = tracker
        self._lookups = lookups
        self._opened = opened
        self._writable: dict[str, bool] = {}  # topics, and whether a send may create each

    def forget(self) -> None:
        self._writable.clear()
        self.templates.forget()

    def send(self, request: Command, keys: sending.SendKeys) -> Steps:
        """Raises `ValueError` for a send that nobody may make."""
        tracker, fields = self._tracker, request.fields
        topic = fields.get(keys.topic, "")
        transaction = sending.check_message(request, keys)
        if large := len(request.body) > LARGE_BODY:
            yield
        may_create = self._writable.get(topic)
        needs: Required = ()
        work: Callable[[], Awaitable[Required]] | None = None
        if may_create is None or transaction:
            needs = permissions.topic("write", topic) + transaction
            if not (yield from tracker.permits(request, needs)):
                return
            may_create = all(map(tracker.session.would_allow, permissions.topic("create", topic)))
            if len(self._writable) >= _CACHED_TOPICS:
                self._writable.clear()
            if permissions.follows_group(topic):
                work = partial(self._lookups.retries.sending, topic, fields, keys.properties)
            else:
                if may_create and tracker.session.recording and topic not in self._writable:
                    work = partial(self._lookups.creating, topic)  # so that the log has it
                self._writable[topic] = may_create
        if not may_create:
            # The broker creates a missing topic from this template, which is then missing too.
            fields[keys.template] = topic
        then = None
        if transaction and sending.opens_transaction(request, keys):
            then = partial(self._note_transaction, needs)
        if work:
            tracker.look_up(
                request, work, needs, lambda _: tracker.forward(request, (), then), hold=True
            )
            return
        tracker.forward(request, (), then)
        if not (large or sending.is_batch(request, keys)):
            self.templates.learn(request.header, None if may_create else topic)

    def _note_transaction(self, needs: Required, reply: Command) -> None:
        with contextlib.suppress(ValueError):  # a send that failed has no id
            self._opened(operations.offset_in(reply.fields.get("msgId", "")), needs)
        self._tracker.answer(reply)
