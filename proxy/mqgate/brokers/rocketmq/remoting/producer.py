"""One connection's sends, by the plain path."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from mqgate.brokers.rocketmq import names
from mqgate.brokers.rocketmq.names import Needs
from mqgate.brokers.rocketmq.remoting import operations, sending
from mqgate.brokers.rocketmq.remoting.inquiry import Inquiry
from mqgate.brokers.rocketmq.remoting.moulds import Moulds
from mqgate.brokers.rocketmq.remoting.traffic import Steps, Traffic
from mqgate.brokers.rocketmq.remoting.wire import LARGE_BODY, Command

_CACHED_TOPICS = 1024


class Producer:
    """`opened` is told of each transaction that a send opens."""

    def __init__(
        self, traffic: Traffic, inquiry: Inquiry, opened: Callable[[int, Needs], None]
    ) -> None:
        self.moulds = Moulds(traffic)
        self._traffic = traffic
        self._inquiry = inquiry
        self._opened = opened
        self._writable: dict[str, bool] = {}  # topics, and whether a send may create each

    def forget(self) -> None:
        self._writable.clear()
        self.moulds.forget()

    def send(self, request: Command, keys: sending.Spelling) -> Steps:
        """Raises `ValueError` for a send that nobody may make."""
        traffic, fields = self._traffic, request.fields
        topic = fields.get(keys.topic, "")
        transaction = sending.check_message(request, keys)
        if large := len(request.body) > LARGE_BODY:
            yield
        may_create = self._writable.get(topic)
        needs: Needs = ()
        work: Callable[[], Awaitable[Needs]] | None = None
        if may_create is None or transaction:
            needs = names.topic("write", topic) + transaction
            if not (yield from traffic.permits(request, needs)):
                return
            may_create = all(map(traffic.session.would_allow, names.topic("create", topic)))
            if len(self._writable) >= _CACHED_TOPICS:
                self._writable.clear()
            if names.follows_group(topic):
                work = partial(self._inquiry.retries.sending, topic, fields, keys.properties)
            else:
                if may_create and traffic.session.recording and topic not in self._writable:
                    work = partial(self._inquiry.creating, topic)  # so that the log has it
                self._writable[topic] = may_create
        if not may_create:
            # The broker creates a missing topic from this template, which is then missing too.
            fields[keys.template] = topic
        then = None
        if transaction and sending.opens_transaction(request, keys):
            then = partial(self._note_transaction, needs)
        if work:
            traffic.look_up(
                request, work, needs, lambda _: traffic.forward(request, (), then), hold=True
            )
            return
        traffic.forward(request, (), then)
        if not (large or sending.is_batch(request, keys)):
            self.moulds.learn(request.header, None if may_create else topic)

    def _note_transaction(self, needs: Needs, reply: Command) -> None:
        with contextlib.suppress(ValueError):  # a send that failed has no id
            self._opened(operations.offset_in(reply.fields.get("msgId", "")), needs)
        self._traffic.answer(reply)
