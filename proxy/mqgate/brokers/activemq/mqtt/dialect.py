"""What MQTT's operations need on ActiveMQ: the same as over OpenWire, under the swapped names."""

from collections.abc import Callable
from functools import partial

from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.denial import Denied
from mqgate.brokers.activemq.destinations import BadName, Destination
from mqgate.brokers.activemq.mqtt import names
from mqgate.brokers.activemq.mqtt.options import why_dropped
from mqgate.brokers.activemq.mqtt.quick_test import QuickTest
from mqgate.policy import Request
from mqgate.protocols.mqtt import client_ids
from mqgate.protocols.mqtt.dialect import Dialect, TopicTest
from mqgate.wire.openwire.text import from_java, to_java


class ActiveMqDialect(Dialect):
    __slots__ = ("_access", "_is_stored", "_usual_id")

    def __init__(self, access: Access, usual_id: client_ids.ClientId, is_stored: bool) -> None:
        super().__init__(access.session, from_java(access.client_id.at_broker))
        self._access = access
        self._usual_id = usual_id
        self._is_stored = is_stored  # whether the broker keeps the session after the connection

    def allows_publish(self, topic: str) -> bool:
        return self._allows("write", topic, self._send)

    def allows_will(self, topic: str) -> bool:
        """Logs no `changed`, since the will may never be sent."""
        return self._allows("write", topic, self._send_later)

    def allows_subscription(self, filter: str, qos: int) -> bool:
        durable = names.stored_name(filter, qos) if self._is_stored and qos else None
        return self._allows("read", filter, partial(self._subscribe, durable))

    def allows_unsubscribe(self, filter: str) -> bool:
        if self._is_stored:
            self.session.changed(
                self._access.client_id.permissions[0], "unbind", subscription=filter
            )
        return True

    def allows_delivery(self, topic: str) -> bool:
        return self._allows("read", topic, self._access.receive)

    def quick_test(self, action: str) -> TopicTest | None:
        session = self.session
        if session.recording or session.context.snapshot.plugins.check_requests:
            return None  # both must hear of each topic
        allows, exist = QuickTest(session, action).allows, self._access.catalog.has_topics
        if action == "read":
            return allows
        return lambda topics: exist(names.swap("\0".join(topics)).split("\0")) and allows(topics)

    def before_read(self) -> None:
        self._access.forget_stale_verdicts()

    def still_allows_client_id(self) -> bool:
        return (
            client_ids.is_still_allowed(self.session, self._usual_id)
            and self._access.client_id.may_go_on()
        )

    def still_allows_will(self, topic: str) -> bool:
        part = names.read(topic)
        return all(map(self.session.still_allows, self._access.required_to_send(part)))

    def still_allows_subscription(self, filter: str, qos: int) -> bool:
        return self._access.may_go_on((names.read(filter),))

    def _allows(self, action: str, topic: str, check: Callable[[Destination], None]) -> bool:
        changes = self._access.changes
        try:
            check(names.read(topic))
        except (BadName, Denied) as cause:
            changes.discard()
            if isinstance(cause, BadName):
                self.session.forbid(str(cause), Request(action, "topic", names.swap(topic)))
            return False
        changes.log()
        return True

    def _send(self, part: Destination) -> None:
        if reason := why_dropped(part.name, self.session.listener):
            self._access.forbid(reason, part.request("write"))
        self._access.send((part,))

    def _send_later(self, part: Destination) -> None:
        self._send(part)
        self._access.changes.discard()

    def _subscribe(self, durable: str | None, part: Destination) -> None:
        self._access.consume((part,), durable is not None)
        if durable is not None:
            self._access.subscribe_durably((part,), to_java(durable))
