"""What the MQTT benchmarks of both brokers share: CPU a message, and a real broker's throughput."""

import contextlib
import queue
import random
import select
import socket
import time
from functools import partial

from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, read_connect
from tests.bench.amqp_load import STREAM_BYTES, pump
from tests.bench.bench_rabbitmq import in_turns
from tests.bench.measure import Row, cpu_seconds, haproxy
from tests.support.mqtt import MqttSocket, read_packet
from tests.support.processes import HOST
from tests.support.stand_ins import stand_in

USERS = {"alice": {"password": "alice-pw"}}
ALLOWED = {"mqtt": "site/+/#"}
TOPICS = [b"site/7/sensor-%d/temperature" % number for number in range(STREAM_BYTES // 1000)]
USUAL_TOPICS = 16
TIMES = 15  # that a stream is sent in one round
CLIENT_ID = "bench-device"
BATCH, BATCHES_IN_FLIGHT = 50, 3  # under the 200 at which RabbitMQ may drop QoS 0
SECONDS, ROUNDS = 1, 9


@contextlib.contextmanager
def handing_over(broker_port):
    """A port, and a queue that is given the socket of each client that has logged in there.

    mqgate's own checks are passed on to the real broker.
    """
    sockets = queue.Queue()

    def serve(connection):
        connect = read_connect(read_packet(connection.read).body)
        if connect.client_id.endswith(CLIENT_ID):
            yield Connack(Reason.SUCCESS).encode(connect.version)
            sockets.put(connection.socket.dup())
            connection.server.connections.remove(connection)  # which keeps a descriptor open
            return
        with socket.create_connection((HOST, broker_port)) as real:
            real.sendall(connect.encode())
            other = {real: connection.socket, connection.socket: real}
            while data := (ready := select.select(other, [], [])[0][0]).recv(4096):
                other[ready].sendall(data)

    with stand_in("mqtt", serve) as broker:
        broker.shutdown_request = broker.close_request  # the copy of the socket must stay open
        yield broker.server_address[1], sockets


def publishes(version, qos, topics):
    """Of about 1 KB. Sizes vary by a tenth, so that no two in a row need look alike."""
    chance = random.Random(1)
    return [
        packets.publish(
            version, TOPICS[number % topics], bytes(chance.randint(900, 1100)), qos, number + 1
        )
        for number in range(len(TOPICS))
    ]


def cpu_row(broker, sockets, sides, is_publish, version, qos, topics=USUAL_TOPICS):
    messages = publishes(version, qos, topics)
    stream = b"".join(messages)
    acks = b"".join(packets.ack(Type.PUBACK, it + 1) for it in range(len(messages) * qos))

    def measure(port, pid):
        with MqttSocket(port, version) as client:
            client.connect("alice", client_id=CLIENT_ID)
            with sockets.get() as upstream:
                ends = (client.socket, upstream) if is_publish else (upstream, client.socket)
                pump(*ends, stream, 1)
                before = cpu_seconds(pid)
                pump(*ends, stream, TIMES)
                pump(*reversed(ends), acks, TIMES)
                return (cpu_seconds(pid) - before) / (len(messages) * TIMES) * 1e6

    ours, theirs = in_turns(measure, sides)
    is_new = topics == len(TOPICS)
    name = f"{broker} CPU a message, MQTT {'5' if version == V5 else '3.1.1'}, 1 KB, QoS {qos}"
    name += f", {'publish' if is_publish else 'deliver'}{' with every topic new' * is_new}"
    return Row(name, "µs", ours, "HAProxy", theirs, at_most=4 if is_new else 2.5)


def cpu_rows(broker, sockets, sides, versions):
    for is_publish in (True, False):
        row = partial(cpu_row, broker, sockets, sides, is_publish)
        yield row(V3_1_1, 0)
        yield from (row(version, 1) for version in versions)
        yield row(V3_1_1, 0, topics=len(TOPICS))


def messages_a_second(port, login):
    """Published at QoS 1, and delivered to one subscriber at QoS 0."""
    topic, payload = TOPICS[0], bytes(1000)
    with MqttSocket(port) as publisher, MqttSocket(port) as subscriber:
        for client in (publisher, subscriber):
            client.connect(*login)
        subscriber.subscribe(topic.decode(), qos=0)
        batches = [
            b"".join(publisher.publishing(topic, payload) for _ in range(BATCH))
            for _ in range(BATCHES_IN_FLIGHT)
        ]
        publisher.send(b"".join(batches))
        began, count = time.monotonic(), 0
        while (seconds := time.monotonic() - began) < SECONDS:
            publisher._read(BATCH * len(packets.ack(Type.PUBACK, 1)))
            subscriber._read(BATCH * len(packets.publish(V3_1_1, topic, payload)))
            publisher.send(batches[count % BATCHES_IN_FLIGHT])
            count += 1
        return count * BATCH / seconds


def throughput_row(broker, folder, port, broker_port, account):
    with haproxy(folder, broker_port) as (peer, _):
        sides = [(port, ("alice",)), (peer, account)]
        in_turns(messages_a_second, sides, 5)  # warms the broker up
        ours, theirs = in_turns(messages_a_second, sides, ROUNDS)
    name = f"{broker} throughput, MQTT 3.1.1, 1 KB"
    return Row(name, "messages/s", ours, "HAProxy", theirs, at_least=0.9)
