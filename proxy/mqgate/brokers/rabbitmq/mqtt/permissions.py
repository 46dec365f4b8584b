"""The permissions that MQTT's operations require, for the filter and for `explain` alike."""

from mqgate.brokers.rabbitmq import explain
from mqgate.brokers.rabbitmq.mqtt import names
from mqgate.brokers.rabbitmq.permissions import (
    BUILT_IN_TYPES,
    DEFAULT_VHOST,
    ExchangeType,
    VhostRequests,
)
from mqgate.policy import Request

_SAMPLE_CLIENT_ID = "any-client"


class MqttRequests:
    """Makes the requests on one exchange of one vhost."""

    def __init__(self, vhost: str, exchange: str) -> None:
        self._requests = VhostRequests(vhost, is_declarer=lambda name: False)
        self._exchange = exchange.encode()

    def on_key(self, action: str, key: str | None) -> Request:
        """`write` to publish under it, or `read` to be delivered a message."""
        return self._requests.on_exchange(action, self._exchange, key)

    def on_binding(self, key: str) -> Request:
        """Any exchange but a built-in one counts as a topic exchange.

        If it is of another type and routes more, the check of each delivery holds that back.
        """
        kind = BUILT_IN_TYPES.get(self._exchange, ExchangeType.TOPIC)
        return self._requests.on_binding("read", self._exchange, _encoded(key), kind)

    def on_own_queue(self, action: str, queue: str) -> Request:
        """The session is the user's by its client id, so this needs no allow. A deny holds."""
        return Request(action, "queue", queue, self._requests.vhost, unless_denied=True)

    def to_fill(self, queue: str) -> tuple[Request, ...]:
        """What a subscription does with its session's queue."""
        return tuple(self.on_own_queue(action, queue) for action in ("create", "bind", "read"))


def required(typed: Request) -> tuple[Request, ...]:
    """To `read` an exchange is to subscribe. Other names read as they do for AMQP."""
    vhost = DEFAULT_VHOST if typed.vhost is None else typed.vhost
    if typed.kind == "client_id" or typed.unless_denied:  # the second comes from a log
        return (typed._replace(vhost=vhost),)
    needs = explain.required(typed)
    if (typed.action, typed.kind) == ("read", "exchange"):
        queue = names.subscription_queue(_SAMPLE_CLIENT_ID, qos=1)
        needs += MqttRequests(vhost, names.USUAL_EXCHANGE).to_fill(queue)
    return needs


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogateescape")
