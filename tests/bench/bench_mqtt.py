"""MQTT through mqgate, with 1,000 rules loaded, beside HAProxy. The broker only moves bytes."""

import contextlib
import queue
import random
import resource
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import trustme

from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, Will, read_connect
from mqgate.wire.mqtt.packets import Suback
from tests.bench.amqp_load import STREAM_BYTES, pump
from tests.bench.bench_rabbitmq import in_turns
from tests.bench.bench_server import bounded
from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy, resident_mb
from tests.support.gate import gate
from tests.support.mqtt import MqttSocket, read_packet, subscribe
from tests.support.processes import HOST
from tests.support.stand_ins import stand_in

TIMES = 15  # that a stream is sent in one round
IDLE_DEVICES = 10_000
AT_ONCE = 50  # devices that connect together
USERS = {"alice": {"password": "alice-pw"}}
RULES = [
    *filler_rules("exchange"),
    {"users": "*", "allow": "all", "exchange": "amq.topic", "routing_key": {"mqtt": "site/+/#"}},
]


@contextlib.contextmanager
def handing_over():
    """A broker's port, and a queue that is given the socket of each client that has logged in."""
    sockets = queue.Queue()

    def serve(connection):
        connect = read_connect(read_packet(connection.read).body)
        yield Connack(Reason.SUCCESS).encode(connect.version)
        if "device" in connect.client_id:
            sockets.put(connection.socket.dup())
            connection.server.connections.remove(connection)  # which keeps a descriptor open
        elif (packet := read_packet(connection.read)).type is Type.SUBSCRIBE:  # mqgate's own check
            yield Suback(packet.packet_id, b"\1", {}).encode(connect.version)

    with stand_in("mqtt", serve) as broker:
        broker.shutdown_request = broker.close_request  # the copy of the socket must stay open
        yield broker.server_address[1], sockets


def guarding(folder, port, **keys):
    upstream = {"address": f"{HOST}:{port}", "username": "mqgate", "password": "mqgate-pw"}
    listener = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": upstream, **keys}
    return gate(folder, listener, USERS, RULES)


def publishes(version, qos, topics):
    """Of about 1 KB. Sizes vary by a tenth, so that no two in a row need look alike."""
    chance = random.Random(1)
    return [
        packets.publish(
            version,
            b"site/7/sensor-%d/temperature" % (number % topics),
            bytes(chance.randint(900, 1100)),
            qos,
            number + 1,
        )
        for number in range(STREAM_BYTES // 1000)
    ]


def cpu_row(sockets, sides, is_publish, version, qos, topics=16):
    messages = publishes(version, qos, topics)
    stream = b"".join(messages)
    acks = b"".join(packets.ack(Type.PUBACK, it + 1) for it in range(len(messages) * qos))

    def measure(port, pid):
        with MqttSocket(port, version) as client:
            client.connect("alice", client_id="device")
            with sockets.get() as broker:
                ends = (client.socket, broker) if is_publish else (broker, client.socket)
                pump(*ends, stream, 1)
                before = cpu_seconds(pid)
                pump(*ends, stream, TIMES)
                pump(*reversed(ends), acks, TIMES)
                return (cpu_seconds(pid) - before) / (len(messages) * TIMES) * 1e6

    ours, theirs = in_turns(measure, sides)
    is_new = topics >= len(messages)
    name = f"MQTT {'5' if version == V5 else '3.1.1'} CPU a message, 1 KB, QoS {qos}"
    name += f", {'publish' if is_publish else 'deliver'}{' with every topic new' * is_new}"
    return Row(name, "µs", ours, "HAProxy", theirs, at_most=4 if is_new else 2.5)


def cpu_rows(folder):
    with (
        handing_over() as (port, sockets),
        guarding(folder, port) as ours,
        haproxy(folder, port) as peer,
    ):
        sides = (ours.port, ours.process.pid), peer
        for is_publish in (True, False):
            for version, qos in ((V3_1_1, 0), (V3_1_1, 1), (V5, 1)):
                yield cpu_row(sockets, sides, is_publish, version, qos)
            yield cpu_row(sockets, sides, is_publish, V3_1_1, 0, topics=STREAM_BYTES)


def _connect_device(port, number, tls):
    client = MqttSocket(port, V5, tls)
    will = Will(f"site/7/{number}/status", b"offline", 1, True, {})
    connack = client.connect("alice", client_id=f"device-{number}", keep_alive=60, will=will)
    assert connack.reason == Reason.SUCCESS
    client.send(subscribe(V5, 1, f"site/7/{number}/commands/#"))
    client.publish(will.topic, b"online", qos=0)
    return client


def fleet_rows(folder, has_tls):
    """Each device has a will and a subscription, and has published."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    count, keys, context = min(IDLE_DEVICES, most // 2 - 200), {}, None
    if has_tls:
        authority, context, pem = trustme.CA(), ssl.create_default_context(), folder / "tls.pem"
        authority.configure_trust(context)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
        keys = {"tls": {"cert": str(pem), "key": str(pem)}}
    with (
        contextlib.ExitStack() as crowd,
        handing_over() as (port, sockets),
        guarding(folder, port, **keys) as running,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        before, began = resident_mb(running.process.pid), time.monotonic()
        for client in pool.map(lambda it: _connect_device(running.port, it, context), range(count)):
            crowd.enter_context(client)
        seconds = time.monotonic() - began
        for _ in range(count):
            crowd.enter_context(sockets.get()).recv(1)
        each = (resident_mb(running.process.pid) - before) * 1000 / count
    devices = f"{count:,} {'TLS ' * has_tls}devices"
    yield bounded(f"MQTT memory for each of {devices}, idle", "KB", [each], 40 if has_tls else 15)
    yield bounded(f"MQTT time for {devices} to connect after a start", "s", [seconds], 30)


def rows(folder):
    yield from cpu_rows(folder)
    for has_tls in (False, True):
        yield from fleet_rows(folder, has_tls)
