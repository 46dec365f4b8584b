"""MQTT to RabbitMQ through mqgate, with 1,000 rules loaded, beside HAProxy."""

import websocket
from websocket import ABNF

from mqgate.wire.mqtt.codes import V3_1_1, V5
from mqgate.wire.mqtt.connect import Connect
from tests.bench import mqtt_load
from tests.bench.amqp_load import pump
from tests.bench.bench_rabbitmq import in_turns
from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.bench.mqtt_load import ALLOWED, CLIENT_ID, USERS, USUAL_TOPICS
from tests.support.gate import gate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD, RELEASE_4, rabbitmq
from tests.support.mqtt import MqttSocket
from tests.support.processes import HOST

RULES = [
    *filler_rules("exchange"),
    {"users": "*", "allow": "all", "exchange": "amq.topic", "routing_key": ALLOWED},
]


def websocket_row(sockets, ours, theirs):
    """Each publish is a frame of its own, as from a browser. HAProxy passes the frames unread."""
    messages = mqtt_load.publishes(V3_1_1, 0, USUAL_TOPICS)
    frames = b"".join(ABNF.create_frame(it, ABNF.OPCODE_BINARY).format() for it in messages)
    login = Connect(V3_1_1, CLIENT_ID, True, 0, b"alice", b"alice-pw").encode()

    def measure(port, pid, is_ours):
        if is_ours:
            url = f"ws://{HOST}:{port}"
            client = websocket.create_connection(url, subprotocols=["mqtt"], http_no_proxy=[HOST])
            client.send_binary(login)
            client.recv()
            source, size = client.sock, sum(map(len, messages))
        else:
            client = MqttSocket(port)
            client.connect("alice", client_id=CLIENT_ID)
            source, size = client.socket, len(frames)
        with source, sockets.get() as upstream:
            before = cpu_seconds(pid)
            pump(source, upstream, frames, 1, size)
            return (cpu_seconds(pid) - before) / len(messages) * 1e6

    results = in_turns(measure, [(*ours, True), (*theirs, False)])
    name = "RabbitMQ CPU a message, MQTT 3.1.1 over WebSocket, 1 KB, QoS 0, publish"
    return Row(name, "µs", results[0], "HAProxy", results[1])


def rows(folder):
    with rabbitmq(folder, release=RELEASE_4, protocols=["mqtt"]) as node:
        upstream, direct = node.upstream_for("mqtt"), node.plugin_ports["mqtt"]
        real = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": upstream}
        with gate(folder, real, USERS, RULES) as running:
            account = ACCOUNT, PASSWORD
            yield mqtt_load.throughput_row("RabbitMQ", folder, running.port, direct, account)
        with mqtt_load.handing_over(direct) as (port, sockets), haproxy(folder, port) as peer:
            plain = {**real, "upstream": {**upstream, "address": f"{HOST}:{port}"}}
            listeners = [plain, {**plain, "name": "browsers", "websocket": True}]
            with gate(folder, listeners, USERS, RULES) as running:
                pid = running.process.pid
                sides = (running.ports["mqtt"], pid), peer
                yield from mqtt_load.cpu_rows("RabbitMQ", sockets, sides, (V3_1_1, V5))
                yield websocket_row(sockets, (running.ports["browsers"], pid), peer)
