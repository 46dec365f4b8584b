"""Every command that a logged-in client may send, and what is checked or changed in each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, ClassVar

from mqgate.protocols.activemq.access import ROLLED_BACK, Access, Denied
from mqgate.protocols.activemq.destinations import LONGEST_NAME, BadName, Kind, Part
from mqgate.protocols.activemq.filter import MOST_OPEN
from mqgate.protocols.activemq.openwire import frames, maps
from mqgate.protocols.activemq.openwire.codec import Record, decode, encode, nested
from mqgate.protocols.activemq.openwire.fast import USER_PROPERTY, FastPath
from mqgate.protocols.activemq.openwire.layouts import MESSAGES, Type
from mqgate.protocols.activemq.openwire.text import to_java
from mqgate.protocols.activemq.openwire.transactions import Operation, Transactions, is_xa
from mqgate.protocols.errors import ProtocolError

# The Java client will not start without these, nor send to a temporary destination not in them.
_FREE_TOPICS = {Part(Kind.TOPIC, f"ActiveMQ.Advisory.Temp{kind}") for kind in ("Queue", "Topic")}
_ID_SLOTS = ("id", "connection", "producer", "consumer", "transaction")
_ADD, _REMOVE = 0, 1
_MOST_WOKEN = 1000
_MOST_UNPREPARED = 16  # XA transactions that one consumer has worked in
_DELIVERY_UNKNOWN = -2  # has the broker mark all that was dispatched as redelivered


@dataclass(slots=True)
class Consumer:
    id: Record
    destination: Record
    parts: tuple[Part, ...]  # none for the free advisories
    redelivered: bool  # whether the broker keeps what is not acknowledged
    transactions: list[Record] = field(default_factory=list)  # of its latest acknowledgements
    idle: Record | None = None  # its declaration, while it has no prefetch


class Commands:
    """Consumers and producers are keyed by their ids as encoded.

    One is forgotten only when its removal is forwarded. The broker's answers are no guide, since
    the client chooses the numbers that match them to commands.
    """

    def __init__(
        self,
        access: Access,
        version: int,
        login: Record,
        forward: Callable[[bytes], None],
        reply: Callable[[bytes], None],
    ) -> None:
        self._access = access
        self._version = version
        self._connection: bytes = login["id"]["connection"]
        self._reconnected: bool = login["reconnect"]
        self._user = to_java(access.session.user)
        self._forward = forward
        self._reply = reply
        self._producers: dict[bytes, Record] = {}
        self.fast = FastPath(version, self._connection, self._user)
        self.transactions = Transactions(access)
        self.consumers: dict[bytes, Consumer] = {}
        self.stopped: set[bytes] = set()
        # Those that the client removed. A broker that is holding back a producer reads nothing
        # more from that connection and goes on delivering, so their ids are not yet free.
        self.removed: set[bytes] = set()
        self.passing: set[bytes] = set()  # the consumers whose messages go out as they are

    def take(self, frame: bytes) -> None:
        command = decode(frame, self._version, self._HANDLERS)
        self._check_ids(command)
        try:
            try:
                passes = self._HANDLERS[command["type"]](self, command)
            except BadName as error:
                self._access.forbid(str(error))
        except Denied as denial:
            if command["type"] != Type.TRANSACTION:
                self.transactions.doom(command.get("transaction"))
            self._reply(frames.failure(command, str(denial)))
        else:
            if passes:
                self._forward(encode(command, self._version))

    def _check_ids(self, command: Record) -> None:
        """The broker looks many of these up among all connections."""
        for slot in _ID_SLOTS:
            found = command.get(slot)
            if found is None or is_xa(found):
                continue
            if found["type"] == Type.MESSAGE_ID:
                if command["type"] == Type.PULL:
                    continue
                # Under another's id, a message would have the real one dropped as a duplicate.
                found = {} if found.get("text") else found["producer"] or {}
            elif found["type"] == Type.LOCAL_TRANSACTION_ID:
                found = found["connection"]
            if found.get("connection") != self._connection:
                raise ProtocolError("a command carries an id that is not this connection's")

    def _pass(self, command: Record) -> bool:
        return True

    def _settle(self, command: Record) -> bool:
        """Answer for the broker where it has nothing left to do."""
        if command["wants_answer"]:
            self._reply(encode({"type": Type.RESPONSE, "answers": command["command"]}))
        return False

    # Sending

    def _producer(self, info: Record) -> bool:
        key = nested(info["id"])
        # The broker ignores a second declaration, and so would act on the first.
        if self._producers.get(key, info)["destination"] != info["destination"]:
            raise ProtocolError("a producer id is used twice")
        if info["destination"]:
            self._access.send(frames.parts_of(info["destination"]))
        self._open(self._producers, key, info)
        self.fast.forget()
        return True

    def _message(self, message: Record) -> bool:
        parts = frames.parts_of(message["destination"])
        self._access.send(parts)
        producer = self._producers.get(nested(message["producer"]))
        # The broker sends all of such a producer's messages to where its first one went.
        if producer and producer["destination"] not in (None, message["destination"]):
            self._access.forbid("a message is not for its producer's destination")
        answered = any(part.answered_by_broker for part in parts)
        if answered and message["reply_to"]:
            self._access.send(frames.parts_of(message["reply_to"]))
        self.transactions.join(message["transaction"])

        message.update(user=self._user, target=None, bridged=False)
        if message["properties"]:
            # A STOMP consumer gets each name unescaped, and would take these for the user.
            properties = maps.read(message["properties"])
            kept = {key: value for key, value in properties.items() if USER_PROPERTY not in key}
            if len(kept) < len(properties):
                message["properties"] = maps.write(kept)
        if not answered and not is_xa(message["transaction"]):
            self.fast.allow_send(message)
        return True

    # Consuming

    def _consumer(self, info: Record) -> bool:
        key, destination = nested(info["id"]), info["destination"]
        if info["network"]:
            raise ProtocolError("only a network bridge makes network subscriptions")
        known = self.consumers.get(key)
        used = key in self.stopped or key in self.removed
        if used or (known and known.destination != destination):
            raise ProtocolError("a consumer id is used twice")
        parts = frames.parts_of(destination)
        durable = info["subscription"]
        free = destination["type"] == Type.TOPIC and _FREE_TOPICS.issuperset(parts)
        if free and durable is None and not known:
            parts = ()
        try:
            if info["browser"]:
                self._access.browse(frames.KINDS[destination["type"]])
            self._access.consume(parts, durable)
        except Denied:
            # A `failover:` client that is restoring its consumers waits for no answer.
            if self._reconnected and not known:
                self._close_at_client(info["id"], destination)
            raise
        if not known:
            redelivered = destination["type"] == Type.QUEUE or durable is not None
            self._open(self.consumers, key, Consumer(info["id"], destination, parts, redelivered))
            self._access.count_reading(len(parts))
            if parts:
                self.passing.add(key)
            if not info["prefetch"] and len(info["selector"] or b"") <= LONGEST_NAME:
                # Without the client id, which can be long and which the broker fills in.
                self.consumers[key].idle = {**info, "client_id": None} if durable is None else None
        info["client_id"] = info.get("client_id") and self._access.client_id
        return True

    def _ack(self, ack: Record) -> bool:
        key, transaction = nested(ack["consumer"]), ack["transaction"]
        if key in self.stopped:
            # The message has gone back to its queue, so what was done with it must not commit.
            self.transactions.doom(transaction)
            if ack["wants_answer"]:
                self._reply(frames.failure(ack, "the consumer was stopped by a change of rules"))
            return False
        self.transactions.join(transaction)
        if transaction and (consumer := self.consumers.get(key)):
            # A session is in one local transaction at a time, but can move on from an XA one.
            earlier = [
                each for each in consumer.transactions if is_xa(each) and each != transaction
            ]
            consumer.transactions = [*earlier, transaction][-_MOST_UNPREPARED:]
        if ack["poison"]:
            # The broker makes an instance of whatever class is named here.
            ack["poison"] = (b"java.lang.Throwable", ack["poison"][1])
        if not is_xa(transaction):
            self.fast.allow_ack(ack)
        return True

    def _pull(self, pull: Record) -> bool:
        if nested(pull["consumer"]) not in self.stopped:
            return True
        self._reply(encode({**pull, "type": Type.DISPATCH, "wants_answer": False}))
        return self._settle(pull)

    def _consumer_control(self, control: Record) -> bool:
        consumer = self.consumers.get(nested(control["consumer"]))
        if consumer is None:
            return self._settle(control)
        # The broker wakes the destination that is named here, and creates it if it is missing.
        idle, consumer.idle = consumer.idle, None
        if not (to_wake := self._to_wake(consumer)):
            return self._declare_again(consumer, idle, control)
        *others, control["destination"] = to_wake
        for other in others:
            self._forward(encode({**control, "destination": other, "wants_answer": False}))
        return True

    def _to_wake(self, consumer: Consumer) -> list[Record]:
        access, kind = self._access, frames.KINDS[consumer.destination["type"]]
        if not consumer.parts:
            return [frames.destination_of(part) for part in sorted(_FREE_TOPICS, key=str)]
        if not access.may_look_up(consumer.parts):
            found = (access.catalog.matching(part) for part in consumer.parts if part.kind is kind)
            # Any destination of its kind will do to carry the new prefetch.
            parts = [*islice(chain.from_iterable(found), _MOST_WOKEN)]
            stand_ins = parts or filter(None, [access.catalog.any_of(kind)])
            return [frames.destination_of(part) for part in stand_ins]
        return [consumer.destination]

    def _declare_again(self, consumer: Consumer, idle: Record | None, control: Record) -> bool:
        """A `failover:` client restores a consumer with no prefetch, maybe on an empty broker."""
        if idle is None:
            self._access.look_up(consumer.parts)
            control["destination"] = consumer.destination
            return True
        self._access.consume(consumer.parts, None)
        self._remove_at_broker(consumer)
        asked = {key: control[key] for key in ("command", "wants_answer", "prefetch")}
        self._forward(encode({**idle, **asked}, self._version))
        return False

    def _remove_at_broker(self, consumer: Consumer) -> None:
        removal = {"type": Type.REMOVE, "id": consumer.id, "last_delivered": _DELIVERY_UNKNOWN}
        self._forward(encode(removal))

    def _forget_consumer(self, key: bytes) -> None:
        self._access.count_reading(-len(self.consumers.pop(key).parts))
        self.passing.discard(key)

    def stop_consumer(self, consumer: Consumer) -> None:
        """Cancel it on both sides. The broker takes back what was not acknowledged."""
        self._forget_consumer(nested(consumer.id))
        for transaction in consumer.transactions:
            self.transactions.doom(transaction)
        self._remove_at_broker(consumer)
        self._reply(frames.failure(None, self._access.refusal("read", *consumer.parts)))
        self._close_at_client(consumer.id, consumer.destination)

    def _close_at_client(self, consumer: Record, destination: Record) -> None:
        if len(self.stopped) >= MOST_OPEN:
            raise ProtocolError(f"more than {MOST_OPEN} consumers were stopped")
        self.stopped.add(nested(consumer))
        self.fast.forget()
        control = {"consumer": consumer, "destination": destination, "close": True}
        self._reply(encode({"type": Type.CONSUMER_CONTROL, **control}))

    def _unsubscribe(self, info: Record) -> bool:
        self._access.unsubscribe(info["client_id"], info["subscription"])
        return True

    # The rest

    @staticmethod
    def _open(table: dict[bytes, Any], key: bytes, entry: object) -> None:
        table[key] = entry
        if len(table) > MOST_OPEN:
            raise ProtocolError(f"more than {MOST_OPEN} consumers or producers are open")

    def _remove(self, removal: Record) -> bool:
        gone = removal["id"]
        keys = [nested(gone)]
        if keys[0] in self.stopped:
            return self._settle(removal)
        if gone["type"] in (Type.SESSION_ID, Type.CONNECTION_ID):
            ids = [(key, consumer.id) for key, consumer in self.consumers.items()]
            ids += [(key, producer["id"]) for key, producer in self._producers.items()]
            keys = [key for key, each in ids if gone.get("session") in (None, each["session"])]
        for key in keys:
            self._producers.pop(key, None)
            if key in self.consumers:
                self._forget_consumer(key)
                self.removed.add(key)
        if len(self.removed) > 2 * MOST_OPEN:
            raise ProtocolError(f"the broker has yet to remove over {2 * MOST_OPEN} consumers")
        return True

    def _destination(self, info: Record) -> bool:
        if info["operation"] not in (_ADD, _REMOVE) or info["connection"] is None:
            raise ProtocolError("a destination command has no connection or known operation")
        part, *others = frames.parts_of(info["destination"])
        if others:
            raise BadName("a composite destination cannot be created or removed")
        if info["operation"] == _ADD:
            self._access.create(part)
        else:
            self._access.delete(part)
            self.fast.forget()
        return True

    def _transaction(self, info: Record) -> bool:
        if self.transactions.step(info):
            return True
        self._forward(encode({**info, "operation": Operation.ROLL_BACK, "wants_answer": False}))
        if is_xa(info["transaction"]):
            # The client reads the code, XA_RBROLLBACK, out of the text.
            error = f"{ROLLED_BACK}. xaErrorCode:100", b"javax.transaction.xa.XAException"
        else:
            # Clients of Jakarta Messaging translate this name. Older ones know no other.
            error = ROLLED_BACK, b"javax.jms.TransactionRolledBackException"
        self._reply(frames.failure(info, *error))
        return False

    def _connection_control(self, control: Record) -> bool:
        control.update(brokers=None, reconnect_to=None, rebalance=False, token=None)
        return True

    _HANDLERS: ClassVar[dict[int, Callable[["Commands", Record], bool]]] = {
        **dict.fromkeys((Type.SESSION, Type.KEEP_ALIVE, Type.SHUTDOWN, Type.FLUSH), _pass),
        **dict.fromkeys(MESSAGES, _message),
        Type.PRODUCER: _producer,
        Type.CONSUMER: _consumer,
        Type.ACK: _ack,
        Type.PULL: _pull,
        Type.CONSUMER_CONTROL: _consumer_control,
        Type.REMOVE_SUBSCRIPTION: _unsubscribe,
        Type.REMOVE: _remove,
        Type.DESTINATION: _destination,
        Type.TRANSACTION: _transaction,
        Type.CONNECTION_CONTROL: _connection_control,
    }
