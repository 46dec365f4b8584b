"""What each AMQP operation needs of the rules, and RabbitMQ's words for refusing it."""

from mqgate.policy.request import EVERY_KEY, Request, Wildcard
from mqgate.protocols.amqp.wire import STRING, Code, Refusal, as_text, pick
from mqgate.protocols.session import Session

DEFAULT_VHOST = "/"
DEFAULT_EXCHANGE = "amq.default"
REPLY_TO = b"amq.rabbitmq.reply-to"
# The end of a name that the broker is yet to make up: a dash and 22 characters.
_SAMPLE_SUFFIX = b"-Sample0Name1Of2A3Queue"
_DEAD_LETTER_EXCHANGE = b"x-dead-letter-exchange"
_DEAD_LETTER_KEY = b"x-dead-letter-routing-key"
_ALTERNATE_EXCHANGE = b"alternate-exchange"
_NAME_PREFIX = b"x-name-prefix"
_LONGEST_NAME = 255

QueueArguments = dict[bytes, bytes]


def strip(name: bytes) -> bytes:
    """The name that declare, delete, bind and unbind act on. Other methods keep CR and LF."""
    return name.translate(None, b"\r\n")


def binding_key(key: str) -> str | Wildcard:
    return Wildcard.read(key, one="*", many="#")


def _strings(arguments: bytes, *keys: bytes) -> dict[bytes, bytes]:
    found = pick(arguments, *keys)
    for key, value in found.items():
        if value.kind != STRING:
            raise Refusal(Code.PRECONDITION_FAILED, f"invalid arg '{key.decode()}': not a string")
        if len(value.raw) > _LONGEST_NAME:
            raise Refusal(Code.PRECONDITION_FAILED, f"invalid arg '{key.decode()}': too long")
    return {key: value.raw for key, value in found.items()}


def queue_arguments(arguments: bytes) -> QueueArguments:
    """Those that bear on access."""
    return _strings(arguments, _DEAD_LETTER_EXCHANGE, _DEAD_LETTER_KEY, _NAME_PREFIX)


def sample_names(arguments: QueueArguments) -> list[bytes]:
    """What a queue declared with no name may be called. Only some brokers heed the prefix."""
    prefix = arguments.get(_NAME_PREFIX)
    prefixes = [b"amq.gen", strip(prefix)] if prefix else [b"amq.gen"]
    return [prefix + _SAMPLE_SUFFIX for prefix in prefixes]


class Rights:
    """Each `need…` method raises `Refusal` unless the session's user has what it takes."""

    def __init__(self, session: Session, vhost: str) -> None:
        self._session = session
        self._vhost = vhost

    def on_queue(self, action: str, name: bytes) -> Request:
        return Request(action, "queue", as_text(name), self._vhost)

    def on_exchange(self, action: str, name: bytes, key: str | Wildcard | None = None) -> Request:
        return Request(action, "exchange", as_text(name) or DEFAULT_EXCHANGE, self._vhost, key)

    def to_publish(self, exchange: bytes, key: bytes | None) -> Request:
        """With no `key`, under every key. The default exchange's keys are names of queues."""
        text = EVERY_KEY if key is None else as_text(key)
        if exchange:
            return self.on_exchange("write", exchange, text)
        return Request("write", "queue", text, self._vhost)

    def need(self, request: Request) -> None:
        if not self._session.allows(request):
            raise self.refusal(request)

    def need_to_declare_queue(self, name: bytes, found: QueueArguments) -> None:
        self.need(self.on_queue("create", name))
        if _DEAD_LETTER_EXCHANGE in found:
            self.need(self.on_queue("read", name))
            self.need(self.to_publish(found[_DEAD_LETTER_EXCHANGE], found.get(_DEAD_LETTER_KEY)))

    def need_to_declare_exchange(self, name: bytes, arguments: bytes) -> None:
        self.need(self.on_exchange("create", name))
        for alternate in _strings(arguments, _ALTERNATE_EXCHANGE).values():
            self.need(self.on_exchange("read", name, EVERY_KEY))
            self.need(self.to_publish(alternate, None))

    def need_source(self, exchange: bytes, key: bytes) -> None:
        """For a binding from `exchange`."""
        self.need(self.on_exchange("read", exchange, binding_key(as_text(key))))

    def refusal(self, request: Request) -> Refusal:
        what = f"{request.kind} '{request.name}'"
        key = request.routing_key
        # RabbitMQ names the key only if the exchange itself is open to the user.
        if key is not None and self._session.would_allow(request._replace(routing_key=None)):
            what = f"topic '{key}' in {what}"
        return Refusal(
            Code.ACCESS_REFUSED,
            f"access to {what} in vhost '{self._vhost}' refused for user '{self._session.user}'",
        )


def as_sent(request: Request) -> Request:
    """The request that a client would cause by doing what a person has typed."""
    if request.kind not in ("queue", "exchange"):
        return request
    name, key = str(request.name), request.routing_key
    request = request._replace(vhost=request.vhost or DEFAULT_VHOST)
    if request.action in ("create", "delete", "bind", "describe"):
        return request._replace(name=name.replace("\r", "").replace("\n", ""))
    if request.kind == "exchange" and request.action == "read" and isinstance(key, str):
        return request._replace(routing_key=binding_key(key))
    if request.kind == "exchange" and request.action == "write" and name in ("", DEFAULT_EXCHANGE):
        return Request("write", "queue", EVERY_KEY if key is None else key, request.vhost)
    return request
