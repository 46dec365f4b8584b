"""The broker's packets, one at a time."""

from functools import partial
from typing import TYPE_CHECKING

from mqgate.errors import ProtocolError
from mqgate.protocols.mqtt.ack_order import PacketIds
from mqgate.protocols.mqtt.fast_path import FastPath
from mqgate.protocols.mqtt.upstream import MAX_ANSWER_BYTES
from mqgate.runtime.buffer import FrameBuffer
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import REDIRECTS, V5, Reason, Type
from mqgate.wire.mqtt.packets import Header

if TYPE_CHECKING:
    from mqgate.protocols.mqtt.filter import MqttFilter


class BrokerStream:
    __slots__ = ("_dropped", "_fast_path", "_filter")

    def __init__(self, filter: "MqttFilter") -> None:
        self._filter = filter
        self._dropped = PacketIds()  # of the deliveries at QoS 2 whose PUBREC was mqgate's
        self._fast_path = FastPath(filter.dialect, "read", filter.version == V5)

    def read(self, buffer: FrameBuffer) -> None:
        filter, end = self._filter, len(buffer.data)
        while buffer.at < end:
            self._fast_path.forward_run(
                buffer, filter.deliveries, filter.publishes, filter.time_slice
            )
            if buffer.at == end:
                return
            self._read_packet(buffer)
            if not buffer.is_readable or filter.time_slice.is_over():
                return

    def _read_packet(self, buffer: FrameBuffer) -> None:
        header = packets.read_header(buffer.data, buffer.at, self._filter.version)
        if header is None:
            buffer.need(len(buffer.data) - buffer.at + 1)
        elif header.type is Type.PUBLISH:
            self._on_delivery(buffer, header)
        elif header.size > MAX_ANSWER_BYTES:
            raise ProtocolError(f"the broker sent a packet of over {MAX_ANSWER_BYTES} bytes")
        elif buffer.need(header.size):
            self._on_control(buffer, header.type, bytes(buffer.take(header.size)[header.length :]))

    def _on_delivery(self, buffer: FrameBuffer, header: Header) -> None:
        """A stored subscription or a retained message can outlive a right, so each is checked."""
        filter, undecided = self._filter, self._filter.session.undecided
        head = packets.read_publish_head(buffer.data, buffer.at, header, with_properties=False)
        if isinstance(head, int):
            buffer.need(head)
        elif self._allows(head.topic):
            buffer.forward(header.size)
            filter.deliveries.owed += bool(header.qos)
        elif header.qos and filter.session.undecided != undecided:
            # The user may well have the right. Unacknowledged, it stays in a stored session.
            buffer.drop(header.size)
            filter.disconnect(Reason.SERVER_BUSY, "a delivery could not be checked")
        else:
            buffer.drop(header.size)
            if header.qos == 2:
                self._dropped.add(head.packet_id)
            if header.qos:  # or it would keep a place in the broker's window for ever
                ack = packets.ack(Type.PUBREC if header.qos == 2 else Type.PUBACK, head.packet_id)
                filter.deliveries.when_due(partial(filter.client_buffer.insert, ack))

    def _allows(self, topic: bytes) -> bool:
        if self._fast_path.knows(topic):
            return True
        is_allowed = self._filter.dialect.allows_delivery(topic.decode(errors="surrogateescape"))
        if is_allowed:
            self._fast_path.remember(topic)
        return is_allowed

    def _on_control(self, buffer: FrameBuffer, kind: Type, body: bytes) -> None:
        filter = self._filter
        if kind in (Type.PUBACK, Type.PUBREC):
            buffer.insert(packets.packet(kind, body))
            filter.on_publish_acknowledged()
        elif kind is Type.PUBREL and self._dropped.take(packet_id := int.from_bytes(body[:2])):
            filter.client_buffer.insert(packets.ack(Type.PUBCOMP, packet_id))
        elif kind in (Type.PUBREL, Type.PUBCOMP, Type.UNSUBACK):
            buffer.insert(packets.packet(kind, body))
        elif kind is Type.SUBACK:
            buffer.insert(filter.subscriptions.complete_suback(body))
        elif kind is Type.PINGRESP:
            filter.on_ping_answered()
        elif kind is Type.DISCONNECT:
            # Its properties can name another server, mqgate's account or the prefixed client id.
            reason, _ = packets.read_disconnect(body, filter.version)
            told = Reason.SERVER_SHUTTING_DOWN if reason in REDIRECTS else reason
            filter.hang_up(told, f"the broker disconnected, with code {reason:#04x}")
        else:
            raise ProtocolError(f"the broker sent an MQTT {kind.name}")
