"""RabbitMQ's MQTT throughput through mqgate, with 1,000 rules loaded, beside HAProxy."""

import time

from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, Type
from tests.bench.bench_mqtt import RULES
from tests.bench.bench_rabbitmq import USERS, in_turns
from tests.bench.measure import Row, haproxy
from tests.support.gate import gate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD, RELEASE_4, rabbitmq
from tests.support.mqtt import MqttSocket

TOPIC, PAYLOAD = b"site/7/temperature", bytes(1000)
BATCH, BATCHES_IN_FLIGHT = 50, 3  # under the 200 at which the broker may drop QoS 0
SECONDS, ROUNDS = 2, 9


def messages_a_second(port):
    """Published at QoS 1, and delivered to one subscriber at QoS 0."""
    with MqttSocket(port) as publisher, MqttSocket(port) as subscriber:
        for client in (publisher, subscriber):
            client.connect(ACCOUNT, PASSWORD)
        subscriber.subscribe(TOPIC.decode(), qos=0)
        batches = [
            b"".join(publisher.publishing(TOPIC, PAYLOAD) for _ in range(BATCH))
            for _ in range(BATCHES_IN_FLIGHT)
        ]
        publisher.send(b"".join(batches))
        began, count = time.monotonic(), 0
        while (seconds := time.monotonic() - began) < SECONDS:
            publisher._read(BATCH * len(packets.ack(Type.PUBACK, 1)))
            subscriber._read(BATCH * len(packets.publish(V3_1_1, TOPIC, PAYLOAD)))
            publisher.send(batches[count % BATCHES_IN_FLIGHT])
            count += 1
        return count * BATCH / seconds


def beside_haproxy(folder, node):
    upstream, direct = node.upstream_for("mqtt"), node.plugin_ports["mqtt"]
    listener = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": upstream}
    with gate(folder, listener, USERS, RULES) as running, haproxy(folder, direct) as (peer, _):
        ours, theirs = in_turns(messages_a_second, [(running.port,), (peer,)], ROUNDS)
    name = "RabbitMQ throughput, MQTT 3.1.1, 1 KB"
    return Row(name, "messages/s", ours, "HAProxy", theirs, at_least=0.9)


def rows(folder):
    with rabbitmq(folder, release=RELEASE_4, protocols=["mqtt"]) as node:
        yield beside_haproxy(folder, node)
