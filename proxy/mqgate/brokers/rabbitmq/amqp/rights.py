"""What each AMQP operation needs of the rules, and RabbitMQ's words for refusing it."""

import enum
from typing import NamedTuple

from mqgate.brokers.rabbitmq.amqp.wire import STRING, Code, Refusal, as_text, pick
from mqgate.policy.request import EVERY_KEY, Request, Wildcard
from mqgate.runtime.session import Session

DEFAULT_VHOST = "/"
DEFAULT_EXCHANGE = "amq.default"
REPLY_TO = b"amq.rabbitmq.reply-to"
# They carry every message of the vhost, the broker's log, and its events.
RESERVED_EXCHANGES = (b"amq.rabbitmq.trace", b"amq.rabbitmq.log", b"amq.rabbitmq.event")
_MAX_NAME_LENGTH = 255
# The end of a name that the broker is yet to make up: a dash and 22 characters.
_SAMPLE_SUFFIX = b"-Sample0Name1Of2A3Queue"
_ALTERNATE_EXCHANGE = b"alternate-exchange"


class ExchangeType(enum.Enum):
    """How an exchange reads the keys of its bindings."""

    TOPIC = enum.auto()  # `*` and `#` are wildcards
    DIRECT = enum.auto()  # as text
    OTHER = enum.auto()  # fanout, headers and plug-ins: any key may reach the binding
    MISSING = enum.auto()  # there is no such exchange


# No client can delete these, or create them with another type.
BUILT_IN_TYPES = {
    b"": ExchangeType.DIRECT,
    b"amq.direct": ExchangeType.DIRECT,
    **dict.fromkeys((b"amq.topic", *RESERVED_EXCHANGES), ExchangeType.TOPIC),
    **dict.fromkeys((b"amq.fanout", b"amq.headers", b"amq.match"), ExchangeType.OTHER),
}


class QueueArguments(NamedTuple):
    """Those that bear on access."""

    dead_letter_exchange: bytes | None = None
    dead_letter_key: bytes | None = None
    name_prefix: bytes | None = None
    overflow: bytes | None = None

    @property
    def rejects_publishes(self) -> bool:
        """Whether the queue, once full, has the broker nack every message that is routed to it."""
        return self.overflow not in (None, b"drop-head")


def strip(name: bytes) -> bytes:
    """The name that declare, delete, bind and unbind act on. Other methods keep CR and LF."""
    return name.translate(None, b"\r\n")


def _strings(arguments: bytes, *keys: bytes) -> list[bytes | None]:
    found = pick(arguments, *keys)
    for key, value in found.items():
        if value.kind != STRING:
            raise Refusal(Code.PRECONDITION_FAILED, f"invalid arg '{key.decode()}': not a string")
        if len(value.raw) > _MAX_NAME_LENGTH:
            raise Refusal(Code.PRECONDITION_FAILED, f"invalid arg '{key.decode()}': too long")
    return [found[key].raw if key in found else None for key in keys]


def queue_arguments(arguments: bytes) -> QueueArguments:
    keys = b"x-dead-letter-exchange", b"x-dead-letter-routing-key", b"x-name-prefix", b"x-overflow"
    return QueueArguments(*_strings(arguments, *keys))


def alternate_exchange(arguments: bytes) -> bytes | None:
    return _strings(arguments, _ALTERNATE_EXCHANGE)[0]


def sample_names(arguments: QueueArguments) -> list[bytes]:
    """What a queue declared with no name may be called. Only some brokers heed the prefix."""
    prefix = arguments.name_prefix
    prefixes = [b"amq.gen", strip(prefix)] if prefix else [b"amq.gen"]
    return [prefix + _SAMPLE_SUFFIX for prefix in prefixes]


class Requests:
    """Makes the requests of one vhost, for the filter and for `explain` alike."""

    def __init__(self, vhost: str) -> None:
        self.vhost = vhost

    def on_queue(self, action: str, name: bytes) -> Request:
        return Request(action, "queue", as_text(name), self.vhost)

    def on_exchange(self, action: str, name: bytes, key: str | Wildcard | None = None) -> Request:
        text, reserved = as_text(name) or DEFAULT_EXCHANGE, name in RESERVED_EXCHANGES
        return Request(action, "exchange", text, self.vhost, key, reserved=reserved)

    def on_binding(self, action: str, exchange: bytes, key: bytes, kind: ExchangeType) -> Request:
        """`action` for all the keys that reach a binding from an exchange of this type."""
        written = as_text(key)
        received: str | Wildcard = written
        if kind is ExchangeType.OTHER:
            received = EVERY_KEY
        elif kind is not ExchangeType.DIRECT:
            received = Wildcard.read(written, one="*", many="#")
        return self.on_exchange(action, exchange, received)._replace(binding_key=written)

    def to_publish(self, exchange: bytes, key: bytes | None) -> Request:
        """With no `key`, under every key. The default exchange's keys are names of queues."""
        text = EVERY_KEY if key is None else as_text(key)
        if exchange:
            return self.on_exchange("write", exchange, text)
        return Request("write", "queue", text, self.vhost)


class Rights(Requests):
    """Each `need…` method raises `Refusal` unless the session's user has what it takes."""

    def __init__(self, session: Session, vhost: str) -> None:
        super().__init__(vhost)
        self._session = session

    def need(self, request: Request) -> None:
        if not self._session.allows(request):
            raise self.refusal(request)

    def need_to_declare_queue(self, name: bytes, found: QueueArguments) -> None:
        self.need(self.on_queue("create", name))
        if found.dead_letter_exchange is not None:
            self.need(self.on_queue("read", name))
            self.need(self.to_publish(found.dead_letter_exchange, found.dead_letter_key))
        if found.rejects_publishes and self._session.would_allow(self.on_queue("bind", name)):
            # It may be bound through another worker, which will not know these arguments. So a
            # user who only reads gets no such queue. RabbitMQ's write permission on a name is
            # imported as `write` on the exchange of that name, so that will do too.
            write = self.on_queue("write", name)
            choices = write, self.on_exchange("write", name)
            self.need(next(filter(self._session.would_allow, choices), write))

    def need_to_declare_exchange(self, name: bytes, alternate: bytes | None) -> None:
        self.need(self.on_exchange("create", name))
        if alternate is not None:
            self.need(self.on_exchange("read", name, EVERY_KEY))
            self.need(self.to_publish(alternate, None))

    def refusal(self, request: Request) -> Refusal:
        what = f"{request.kind} '{request.name}'"
        key = request.routing_key
        # RabbitMQ names the key only if the exchange itself is open to the user.
        keyless = request._replace(routing_key=None, binding_key=None)
        if key is not None and self._session.would_allow(keyless):
            what = f"topic '{key}' in {what}"
        return Refusal(
            Code.ACCESS_REFUSED,
            f"access to {what} in vhost '{self.vhost}' refused for user '{self._session.user}'",
        )
