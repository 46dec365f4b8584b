"""The client's packets, one at a time."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from mqgate.errors import Refused, TemporaryRefusal
from mqgate.protocols.mqtt.ack_order import PacketIds
from mqgate.protocols.mqtt.fast_path import FastPath
from mqgate.protocols.mqtt.options import options_of
from mqgate.runtime.buffer import FrameBuffer
from mqgate.runtime.jobs import Steps
from mqgate.runtime.login import SaslExchange
from mqgate.wire.mqtt import packets, properties, topics
from mqgate.wire.mqtt.codes import V3_1, V5, Reason, Type
from mqgate.wire.mqtt.fields import PacketError, Reader, as_text
from mqgate.wire.mqtt.packets import Auth, Header, PublishHead, Suback
from mqgate.wire.mqtt.properties import Property

if TYPE_CHECKING:
    from mqgate.protocols.mqtt.filter import MqttFilter

MAX_HEAD_BYTES = 2**20  # of a PUBLISH without its payload, or of any other packet


def _response_topic(block: bytes) -> str | None:
    """Checks the properties of a client's PUBLISH."""
    found = properties.read(Reader(block), properties.OF_CLIENT_PUBLISH)
    if Property.TOPIC_ALIAS in found:
        raise PacketError("the client used a topic alias", Reason.BAD_TOPIC_ALIAS)
    topic = found.get(Property.RESPONSE_TOPIC)
    return None if topic is None else topics.check_name(topic)


def _too_large(what: str, limit: object) -> PacketError:
    return PacketError(f"the client sent {what} of over {limit}", Reason.PACKET_TOO_LARGE)


class ClientStream:
    __slots__ = ("_dropped", "_exchange", "_fast_path", "_filter", "takes_publishes")

    def __init__(self, filter: "MqttFilter") -> None:
        self.takes_publishes = True  # if not, those that the client would send again are dropped
        self._filter = filter
        self._dropped = PacketIds()  # of the publishes at QoS 2 whose PUBREC was mqgate's
        self._exchange: SaslExchange | None = None
        self._fast_path = fast_path = FastPath(filter.dialect, "write", filter.version == V5)
        fast_path.max_size = filter.session.limits.frame_size
        # A will is discarded by a DISCONNECT, which cannot be sent in the middle of a packet.
        fast_path.holds_packets = filter.terms.will_topic is not None
        if filter.version == V5:
            fast_path.accepts_properties = self._needs_no_decision

    def follow_reload(self) -> None:
        self._fast_path.max_size = self._filter.session.limits.frame_size

    def may_finish_publish(self) -> bool:
        """A client could otherwise keep one unfinished, and end it long after a revocation."""
        filter, topic = self._filter, self._fast_path.streamed_topic
        is_streaming = filter.client_buffer.is_forwarding
        return not is_streaming or filter.dialect.allows_publish(topic.decode())

    def dispose(self) -> None:
        self._fast_path.accepts_properties = None

    def read(self, buffer: FrameBuffer) -> None:
        filter, end = self._filter, len(buffer.data)
        while buffer.at < end:
            if filter.ignores_client:
                buffer.drop(end - buffer.at)
                return
            if self.takes_publishes:
                filter.session.messages_in += self._fast_path.forward_run(
                    buffer, filter.publishes, filter.deliveries, filter.time_slice
                )
                if buffer.at == end:
                    return
            self._read_packet(buffer)
            if not buffer.is_readable or filter.time_slice.is_over():
                break
        if buffer.needed:
            filter.ping_for_client()

    def _read_packet(self, buffer: FrameBuffer) -> None:
        header = packets.read_header(buffer.data, buffer.at, self._filter.version)
        if header is None:
            buffer.need(len(buffer.data) - buffer.at + 1)
        elif header.size > self._fast_path.max_size:
            raise _too_large("a packet", "limits.frame_size")
        elif header.type is Type.PUBLISH:
            self._on_publish(buffer, header)
        elif (handler := self._HANDLERS.get(header.type)) is None:
            raise PacketError(f"the client sent an MQTT {header.type.name}", Reason.PROTOCOL_ERROR)
        elif header.size > MAX_HEAD_BYTES:
            raise _too_large(f"an MQTT {header.type.name}", f"{MAX_HEAD_BYTES} bytes")
        elif buffer.need(header.size):
            handler(self, header, bytes(buffer.take(header.size)[header.length :]))

    def _on_publish(self, buffer: FrameBuffer, header: Header) -> None:
        filter = self._filter
        head = packets.read_publish_head(buffer.data, buffer.at, header, filter.version == V5)
        size = head if isinstance(head, int) else len(head.topic) + len(head.properties)
        if size > MAX_HEAD_BYTES:
            raise _too_large("the properties of a PUBLISH", f"{MAX_HEAD_BYTES} bytes")
        if isinstance(head, int):
            buffer.need(head)
        elif header.qos and not self.takes_publishes:
            buffer.drop(header.size)
        elif not self._allows(head):
            buffer.drop(header.size)
            self._refuse_publish(header.qos, head.packet_id)
        elif not self._fast_path.holds_packets or buffer.need(header.size):
            buffer.forward(header.size)
            if buffer.is_forwarding:
                self._fast_path.streamed_topic = head.topic
            filter.publishes.owed += bool(header.qos)
            filter.session.messages_in += 1

    def _allows(self, head: PublishHead) -> bool:
        dialect = self._filter.dialect
        response_topic = _response_topic(head.properties) if head.properties else None
        if not self._fast_path.knows(head.topic):
            if not dialect.allows_publish(topics.check_name(as_text(head.topic))):
                return False
            self._fast_path.remember(head.topic)
        if response_topic is None or not self._checks_response_topics:
            return True
        return dialect.allows_delivery(response_topic)

    @property
    def _checks_response_topics(self) -> bool:
        return options_of(self._filter.session.listener).check_response_topics

    def _needs_no_decision(self, block: bytes) -> bool:
        try:
            return _response_topic(block) is None or not self._checks_response_topics
        except PacketError:
            return False

    def _refuse_publish(self, qos: int, packet_id: int) -> None:
        filter = self._filter
        kind = Type.PUBREC if qos == 2 else Type.PUBACK
        if qos and filter.version == V5:
            filter.answer_publish(packets.ack(kind, packet_id, Reason.NOT_AUTHORIZED))
        elif options_of(filter.session.listener).denied_publish == "refuse":
            filter.refuse("a publish was denied")
        elif qos:
            if qos == 2:
                self._dropped.add(packet_id)
            filter.answer_publish(packets.ack(kind, packet_id))
        filter.ping_for_client()

    def _forward(self, header: Header, body: bytes) -> None:
        self._filter.client_buffer.insert(packets.packet(header.type, body))

    def _on_ack(self, header: Header, body: bytes) -> None:
        filter = self._filter
        packet_id = packets.read_ack(body, filter.version)
        is_release = header.type is Type.PUBREL
        if is_release and (self._dropped.take(packet_id) or not filter.dialect.has_qos_2):
            filter.broker_buffer.insert(packets.ack(Type.PUBCOMP, packet_id))
            filter.ping_for_client()
            return
        self._forward(header, body)
        if header.type in (Type.PUBACK, Type.PUBREC):
            filter.deliveries.acknowledged()

    def _on_ping(self, header: Header, body: bytes) -> None:
        Reader(body).finish()
        self._forward(header, body)

    def _start_job(self, steps: Steps[None]) -> None:
        self._filter.start_job(self._telling_faults(steps), (self._filter.client_buffer,))

    def _telling_faults(self, steps: Steps[None]) -> Steps[None]:
        """A job's later turns do not run inside `on_client`, which would tell the client."""
        try:
            yield from steps
        except PacketError as error:
            self._filter.tell_client(error.reason)
            raise

    def _on_subscribe(self, header: Header, body: bytes) -> None:
        self._start_job(self._subscribe(header, body))

    def _subscribe(self, header: Header, body: bytes) -> Steps[None]:
        filter, version = self._filter, self._filter.version
        request = yield from packets.read_subscribe(body, version)
        codes = yield from filter.subscriptions.judge(request.subscriptions)
        allowed = [it for it, code in zip(request.subscriptions, codes, strict=True) if not code]
        if not any(codes):
            self._forward(header, body)
        elif version == V3_1:  # its SUBACK has no code for a failure
            filter.refuse("a subscription was denied")
        elif not allowed:
            filter.broker_buffer.insert(Suback(request.packet_id, codes, {}).encode(version))
            filter.ping_for_client()
        else:
            filter.subscriptions.await_suback(request.packet_id, codes)
            filter.client_buffer.insert(request._replace(subscriptions=allowed).encode(version))

    def _on_unsubscribe(self, header: Header, body: bytes) -> None:
        self._start_job(self._unsubscribe(header, body))

    def _unsubscribe(self, header: Header, body: bytes) -> Steps[None]:
        filter = self._filter
        request = yield from packets.read_unsubscribe(body, filter.version)
        for text in request.filters:
            if not filter.dialect.allows_unsubscribe(text):
                filter.refuse("an UNSUBSCRIBE was denied")
                return
            yield None
        for text in request.filters:
            filter.subscriptions.forget(text)
        self._forward(header, body)

    def _on_disconnect(self, header: Header, body: bytes) -> None:
        reason, found = packets.read_disconnect(body, self._filter.version)
        # By the standard every other reason publishes the will too, but brokers disagree.
        reason = reason and Reason.DISCONNECT_WITH_WILL
        kept = properties.without(found, Property.SERVER_REFERENCE)
        self._filter.client_buffer.close(packets.disconnect(reason, kept))

    def _on_auth(self, header: Header, body: bytes) -> None:
        filter, session = self._filter, self._filter.session
        if header.size > session.limits.login_bytes:
            raise _too_large("an MQTT AUTH", "limits.login_bytes")
        request = packets.read_auth(body)
        expected = Reason.CONTINUE_AUTHENTICATION if self._exchange else Reason.REAUTHENTICATE
        if (request.reason, request.method) != (expected, filter.terms.authentication_method):
            raise PacketError("the client sent an AUTH out of turn", Reason.PROTOCOL_ERROR)
        self._exchange = self._exchange or session.sasl(request.method)
        filter.ping_for_client()
        self._start_job(self._authenticate(self._exchange, request))

    def _authenticate(self, exchange: SaslExchange, request: Auth) -> Steps[None]:
        filter = self._filter
        try:
            reply = yield from filter.wait_for(partial(exchange.step, request.data))
        except TemporaryRefusal as refusal:
            filter.disconnect(Reason.SERVER_BUSY, str(refusal))
        except Refused as refusal:
            filter.disconnect(Reason.NOT_AUTHORIZED, str(refusal))
        else:
            self._exchange = None if exchange.done else exchange
            reason = Reason.SUCCESS if exchange.done else Reason.CONTINUE_AUTHENTICATION
            filter.broker_buffer.insert(Auth(reason, request.method, reply).encode())

    # Any other type is an error.
    _HANDLERS: ClassVar[dict[Type, Callable[["ClientStream", Header, bytes], None]]] = {
        Type.PUBACK: _on_ack,
        Type.PUBREC: _on_ack,
        Type.PUBREL: _on_ack,
        Type.PUBCOMP: _on_ack,
        Type.PINGREQ: _on_ping,
        Type.SUBSCRIBE: _on_subscribe,
        Type.UNSUBSCRIBE: _on_unsubscribe,
        Type.DISCONNECT: _on_disconnect,
        Type.AUTH: _on_auth,
    }
