"""A connection's consumers: what each reads, and stopping one on both sides.

A consumer that loses `read` is closed at the client with no error. The error comes when the user
may read again. Spring's SimpleMessageListenerContainer recreates its consumers once for each
error, and stays stopped for good if that is denied.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from mqgate.brokers.activemq.denial import Denied
from mqgate.brokers.activemq.destinations import MAX_NAME_LENGTH, Destination
from mqgate.brokers.activemq.filter import MAX_OPEN, ActiveMqFilter
from mqgate.brokers.activemq.openwire import names
from mqgate.brokers.activemq.openwire.fast_path import FastPath
from mqgate.brokers.activemq.openwire.transactions import Transactions, is_xa
from mqgate.brokers.activemq.permissions import FREE_TOPICS
from mqgate.errors import ProtocolError
from mqgate.runtime.jobs import Steps
from mqgate.wire.openwire import frames
from mqgate.wire.openwire.codec import Record, encode, nested
from mqgate.wire.openwire.layouts import Type
from mqgate.wire.openwire.text import from_java

_MAX_UNPREPARED_TRANSACTIONS = 16  # XA transactions that one consumer has worked in
_DELIVERY_UNKNOWN = -2  # has the broker mark all that was dispatched as redelivered


@dataclass(slots=True)
class Consumer:
    id: Record
    destination: Record
    parts: tuple[Destination, ...]  # none for the free advisories
    redelivered: bool  # whether the broker keeps what is not acknowledged
    transactions: list[Record] = field(default_factory=list)  # of its latest acknowledgements
    idle: Record | None = None  # its declaration, while it has no prefetch


class Consumers:
    """Keyed by their encoded ids. A method that takes a command says whether to forward it.

    One is forgotten only when its removal is forwarded. The broker's answers prove nothing, since
    the client chooses the numbers that match them to commands.
    """

    def __init__(
        self,
        filter: ActiveMqFilter,
        version: int,
        reconnected: bool,
        transactions: Transactions,
        fast_path: FastPath,
    ) -> None:
        self._filter = filter
        self._access = filter.access
        self._answers = filter.answers
        self._version = version
        self._reconnected = reconnected
        self._transactions = transactions
        self._fast_path = fast_path
        self.open: dict[bytes, Consumer] = {}
        self.stopped: set[bytes] = set()
        # The stopped ones whose error is still to be sent.
        self.unreported: dict[bytes, Consumer] = {}
        # Those that the client removed. A broker that is holding back a producer reads nothing
        # more from that connection and goes on delivering, so their ids are not yet free.
        self.removed: set[bytes] = set()
        self.passing: set[bytes] = set()  # those whose messages are forwarded unedited

    def _forward(self, command: Record) -> None:
        self._filter.to_broker.append(encode(command, self._version))
        self._answers.asked += command.get("wants_answer", False)

    def add(self, info: Record) -> bool:
        key, destination = nested(info["id"]), info["destination"]
        if info["network"]:
            raise ProtocolError("only a network bridge makes network subscriptions")
        known = self.open.get(key)
        used = key in self.stopped or key in self.removed
        if used or (known and known.destination != destination):
            raise ProtocolError("a consumer id is used twice")
        parts = names.parts_of(destination)
        durable = info["subscription"]
        from_java(durable or b"")  # so that a name has one spelling
        # The broker writes a zero byte back as two. A selector that so grew too long for a string
        # would keep it from listing anybody's durable subscriptions.
        from_java(info["selector"] or b"")
        free = destination["type"] == Type.TOPIC and FREE_TOPICS.issuperset(parts)
        if free and durable is None and not known:
            parts = ()
        try:
            if info["browser"]:
                self._access.browse(names.KINDS[destination["type"]])
            self._access.consume(parts, durable is not None)
            if durable is not None:
                info["subscription"] = self._access.subscribe_durably(parts, durable)
        except Denied:
            self._access.changes.discard()
            # A `failover:` client that is restoring its consumers waits for no answer.
            if self._reconnected and not known:
                self._close_at_client(info["id"], destination)
                if not (info["wants_answer"] or self._access.may_go_on(parts, logged=False)):
                    self._report_later(Consumer(info["id"], destination, parts, False))
                    return False
            raise
        if not known:
            redelivered = destination["type"] == Type.QUEUE or durable is not None
            self.open[key] = Consumer(info["id"], destination, parts, redelivered)
            if len(self.open) > MAX_OPEN:
                raise ProtocolError(f"more than {MAX_OPEN} consumers or producers are open")
            self._access.count_reading(len(parts))
            if parts:
                self.passing.add(key)
            if not info["prefetch"] and len(info["selector"] or b"") <= MAX_NAME_LENGTH:
                # Without the client id, which can be long and which the broker fills in.
                self.open[key].idle = {**info, "client_id": None} if durable is None else None
        info["client_id"] = info.get("client_id") and self._access.client_id.at_broker
        return True

    def acknowledge(self, ack: Record) -> bool:
        key, transaction = nested(ack["consumer"]), ack["transaction"]
        if key in self.stopped:
            # The message has gone back to its queue, so what was done with it must not commit.
            self._transactions.doom(transaction)
            if ack["wants_answer"]:
                self._answers.reply(
                    frames.failure(ack, "the consumer was stopped by a change of rules")
                )
            return False
        self._transactions.join(transaction)
        if transaction and (consumer := self.open.get(key)):
            # A session is in one local transaction at a time, but can move on from an XA one.
            earlier = [
                each for each in consumer.transactions if is_xa(each) and each != transaction
            ]
            consumer.transactions = [*earlier, transaction][-_MAX_UNPREPARED_TRANSACTIONS:]
        if ack["poison"]:
            # The broker makes an instance of whatever class is named here.
            ack["poison"] = (b"java.lang.Throwable", ack["poison"][1])
        if not is_xa(transaction):
            self._fast_path.allow_ack(ack)
        return True

    def pull(self, pull: Record) -> bool:
        if nested(pull["consumer"]) not in self.stopped:
            return True
        nothing = encode({**pull, "type": Type.DISPATCH, "wants_answer": False})
        self._answers.reply(nothing + frames.success(pull))
        return False

    def control(self, control: Record) -> bool:
        """The broker wakes the destination that is named here, and creates it if it is missing."""
        consumer = self.open.get(nested(control["consumer"]))
        if consumer is None:
            self._answers.reply(frames.success(control))
            return False
        idle, consumer.idle = consumer.idle, None
        access, kind = self._access, names.KINDS[consumer.destination["type"]]
        if not consumer.parts:
            first, second = sorted(FREE_TOPICS, key=str)
            self._wake(control, first)
            control["destination"] = names.destination_of(second)
            return True
        if not access.may_look_up(consumer.parts):
            # Any existing destination of that kind can carry the new prefetch, and creates nothing.
            if existing := access.catalog.any_of(kind):
                self._forward({**control, "destination": names.destination_of(existing)})
                parts = [part for part in consumer.parts if part.kind is kind]
                self._filter.finish_in_job(self._wake_each(control, parts))
                return False
            if idle:
                self._declare_again(consumer, idle, control)
                return False
            access.look_up(consumer.parts)
        control["destination"] = consumer.destination
        return True

    def _wake(self, control: Record, part: Destination) -> None:
        destination = names.destination_of(part)
        self._forward({**control, "destination": destination, "wants_answer": False})

    def _wake_each(self, control: Record, parts: list[Destination]) -> Steps[None]:
        catalog = self._access.catalog
        patterns: list[Callable[[Destination], bool]] = [
            part.matcher() for part in parts if part.wildcard
        ]
        plain = {part: None for part in parts if not part.wildcard}
        for each in catalog.listed() if patterns else plain:
            wanted = each in plain or any(matches(each) for matches in patterns)
            if wanted and catalog.serial(each) is not None:
                self._wake(control, each)
            yield None

    def _declare_again(self, consumer: Consumer, idle: Record, control: Record) -> None:
        """A `failover:` client restores a consumer with no prefetch, maybe on an empty broker."""
        self._access.consume(consumer.parts)
        self._remove_at_broker(consumer)
        asked = {key: control[key] for key in ("command", "wants_answer", "prefetch")}
        self._forward({**idle, **asked})
        self._access.changes.log()

    def _remove_at_broker(self, consumer: Consumer) -> None:
        self._forward({"type": Type.REMOVE, "id": consumer.id, "last_delivered": _DELIVERY_UNKNOWN})

    def _forget(self, key: bytes) -> None:
        self._access.count_reading(-len(self.open.pop(key).parts))
        self.passing.discard(key)

    def remove(self, key: bytes) -> None:
        """The client has removed it."""
        if key in self.open:
            self._forget(key)
            self.removed.add(key)
        if len(self.removed) > 2 * MAX_OPEN:
            raise ProtocolError(f"the broker has yet to remove over {2 * MAX_OPEN} consumers")

    def stop(self, consumer: Consumer) -> None:
        """Cancel it on both sides. The broker takes back what was not acknowledged."""
        self._forget(nested(consumer.id))
        for transaction in consumer.transactions:
            self._transactions.doom(transaction)
        self._remove_at_broker(consumer)
        self._close_at_client(consumer.id, consumer.destination)
        self._report_later(consumer)

    def _report_later(self, consumer: Consumer) -> None:
        self.unreported[nested(consumer.id)] = consumer
        self._access.count_reading(len(consumer.parts))

    def report_restored(self) -> Steps[None]:
        """Send one error for all the stopped consumers that could now be created again."""
        restored = []
        for consumer in list(self.unreported.values()):
            if self._access.may_go_on(consumer.parts, logged=False):
                restored.append(consumer)
            yield None
        if restored:
            self._forget_unreported(restored)
            text = (
                f"The consumer of {','.join(map(str, restored[0].parts))} was closed by a change"
                " of rules, and can now be created again"
            )
            self._answers.notify(frames.failure(None, text, frames.IO_EXCEPTION))

    def end_session(self, session: int | None) -> None:
        """The client has closed this session, or with None all, and so awaits no error."""
        self._forget_unreported(
            [each for each in self.unreported.values() if session in (None, each.id["session"])]
        )

    def _forget_unreported(self, consumers: list[Consumer]) -> None:
        for consumer in consumers:
            del self.unreported[nested(consumer.id)]
            self._access.count_reading(-len(consumer.parts))

    def _close_at_client(self, consumer: Record, destination: Record) -> None:
        if len(self.stopped) >= MAX_OPEN:
            raise ProtocolError(f"more than {MAX_OPEN} consumers were stopped")
        self.stopped.add(nested(consumer))
        self._fast_path.forget()
        control = {"consumer": consumer, "destination": destination, "close": True}
        self._answers.notify(encode({"type": Type.CONSUMER_CONTROL, **control}))
