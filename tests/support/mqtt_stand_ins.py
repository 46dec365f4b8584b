"""Stand-ins for the MQTT ports of RabbitMQ and ActiveMQ, with the habits that mqgate looks for."""

from functools import partial

from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, read_connect
from mqgate.wire.mqtt.packets import Suback
from tests.support.mqtt import read_packet


def _result_of(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def _serve(connection, max_qos, user_in, echoes):
    connect = read_connect(read_packet(connection.read).body)
    version, user = connect.version, connect.username and user_in(connect.username.decode())
    if user and not connection.accepts(user, (connect.password or b"").decode()):
        yield Connack(Reason.BAD_LOGIN).encode(version)
        return
    yield Connack(Reason.SUCCESS).encode(version)
    while (packet := read_packet(connection.read)).type is not Type.DISCONNECT:
        if packet.type is Type.PUBLISH:
            message = packet.message(version)
            if message.qos:
                yield packets.ack(Type.PUBACK, message.packet_id)
            if echoes and "?" in message.topic:
                topic = message.topic.partition("?")[0].strip()
                yield packets.publish(version, topic.encode(), message.payload)
        elif packet.type is Type.PINGREQ:
            yield packets.PINGRESP
        elif packet.type is Type.SUBSCRIBE:
            request = _result_of(packets.read_subscribe(packet.body, version))
            granted = bytes(min(each.qos, max_qos) for each in request.subscriptions)
            yield Suback(request.packet_id, granted, {}).encode(version)
            for each in request.subscriptions:
                delivery = partial(
                    packets.publish, version, each.filter.encode(), qos=1, packet_id=1
                )
                connection.add_consumer(each.filter, delivery)
        elif packet.type is Type.UNSUBSCRIBE:
            connection.cancel_consumers()
            yield packets.packet(Type.UNSUBACK, packet.body[:2] + b"\0\0" * (version == V5))


serve_rabbitmq = partial(
    _serve, max_qos=1, user_in=lambda login: login.rpartition(":")[2], echoes=False
)
serve_activemq = partial(_serve, max_qos=2, user_in=str, echoes=True)
