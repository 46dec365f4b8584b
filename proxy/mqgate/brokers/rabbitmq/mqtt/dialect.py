"""Judges one MQTT connection's topics as routing keys, and its filters as bindings."""

from mqgate.brokers.rabbitmq.mqtt import names
from mqgate.brokers.rabbitmq.mqtt.options import RabbitMqMqttOptions, options_of
from mqgate.brokers.rabbitmq.mqtt.permissions import MqttRequests
from mqgate.policy import Pattern, Request
from mqgate.protocols.mqtt import client_ids
from mqgate.protocols.mqtt.client_ids import ClientId
from mqgate.protocols.mqtt.dialect import Dialect, TopicTest
from mqgate.runtime.session import Session

MAX_TEXT_BINDINGS = 100  # see `RabbitMqDialect._text_bindings`


class RabbitMqDialect(Dialect):
    __slots__ = ("_chosen_id", "_text_bindings", "_vhost")

    has_qos_2 = False

    def __init__(self, session: Session, client_id: ClientId, vhost: str) -> None:
        super().__init__(session, client_id.at_broker)
        self._chosen_id = client_id
        self._vhost = vhost
        # The newest binding keys that only a `topic_permission` allowed. It reads a key as text,
        # so it need not match the keys of the messages that the binding brings.
        self._text_bindings: tuple[str, ...] = ()

    @property
    def _options(self) -> RabbitMqMqttOptions:
        return options_of(self.session.listener)

    @property
    def _requests(self) -> MqttRequests:
        return MqttRequests(self._vhost, self._options.exchange)

    def _key(self, topic: str) -> str:
        return names.routing_key(topic, self._options.sparkplug)

    def allows_publish(self, topic: str) -> bool:
        key = self._key(topic)
        request = self._requests.on_key("write", key)
        return self._is_usable(key, request) and self.session.allows(request)

    def allows_subscription(self, filter: str, qos: int) -> bool:
        session, key = self.session, self._key(filter)
        binding, *on_queue = self._to_subscribe(key, qos)
        if not (self._is_usable(key, binding) and all(map(session.allows, (binding, *on_queue)))):
            return False
        is_as_text = not session.would_allow(binding._replace(binding_key=None))
        if is_as_text and key not in self._text_bindings:
            self._text_bindings = (key, *self._text_bindings)[:MAX_TEXT_BINDINGS]
        self._log_binding("bind", names.subscription_queue(self.client_id, qos), key)
        return True

    def allows_unsubscribe(self, filter: str) -> bool:
        either_queue = names.subscription_queue(self.client_id, 0).removesuffix("0") + "*"
        self._log_binding("unbind", either_queue, self._key(filter))
        return True

    def source_of_deliveries(self) -> tuple[str, str]:
        return "exchange", self._options.exchange

    def allows_delivery(self, topic: str) -> bool:
        session, requests = self.session, self._requests
        key = names.delivered_key(topic, self._options.sparkplug)
        read = requests.on_key("read", key)
        if not session.would_allow(read):
            read = self._allowed_binding_for(key) or read
        # A delivery does not tell which of the session's queues it comes from.
        queues = (names.subscription_queue(self.client_id, qos) for qos in (0, 1))
        on_queues = (requests.on_own_queue("read", queue) for queue in queues)
        return all(map(session.allows, (read, *on_queues)))

    def quick_test(self, action: str) -> TopicTest:
        sparkplug, longest = self._options.sparkplug, names.MAX_NAME_BYTES
        allows = self.session.key_test(self._requests.on_key(action, None))

        def test(topics: list[str]) -> bool:
            text = "\0".join(topics)
            if not text.isascii() or (sparkplug and "\0sp" in f"\0{text}"):
                keys = [names.routing_key(topic, sparkplug) for topic in topics]
                are_usable = not any(names.fault_of_key(key, sparkplug) for key in keys)
            else:  # the same, without the cost of two calls for each
                keys = text.replace("/", ".").split("\0")
                are_usable = max(map(len, keys)) <= longest
            return are_usable and (allows is None or all(map(allows, keys)))

        return test

    def still_allows_client_id(self) -> bool:
        return client_ids.is_still_allowed(self.session, self._chosen_id)

    def still_allows_will(self, topic: str) -> bool:
        return self.session.still_allows(self._requests.on_key("write", self._key(topic)))

    def still_allows_subscription(self, filter: str, qos: int) -> bool:
        """As over AMQP, a consumer outlives the right to create and bind its queue."""
        needs = self._to_subscribe(self._key(filter), qos)
        return all(self.session.still_allows(each) for each in needs if each.action == "read")

    def _to_subscribe(self, key: str, qos: int) -> tuple[Request, ...]:
        requests, queue = self._requests, names.subscription_queue(self.client_id, qos)
        return requests.on_binding(key), *requests.to_fill(queue)

    def _is_usable(self, key: str, request: Request) -> bool:
        if fault := names.fault_of_key(key, self._options.sparkplug):
            self.session.forbid(fault, request)
        return not fault

    def _allowed_binding_for(self, key: str) -> Request | None:
        """A resumed session's bindings are unknown, but `a.#` is the usual one to bring `a`."""
        delivered = Pattern(key, "literal")
        for binding in map(self._requests.on_binding, (f"{key}.#", *self._text_bindings)):
            brings_it = delivered.overlaps(binding.routing_key or "", "")
            if brings_it and self.session.would_allow(binding):
                return binding
        return None

    def _log_binding(self, change: str, queue: str, key: str) -> None:
        request = self._requests.on_own_queue("bind", queue)
        self.session.changed(request, change, source=self._options.exchange, binding_key=key)
