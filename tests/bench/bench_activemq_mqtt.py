"""MQTT to ActiveMQ through mqgate, with 1,000 rules loaded, beside HAProxy.

The topics exist at the broker, and an OpenWire listener tells mqgate so. Otherwise each new topic
would be a creation, with a full decision and a line in the log.
"""

from mqgate.wire.mqtt.codes import V3_1_1
from tests.bench import mqtt_load
from tests.bench.measure import filler_rules, haproxy
from tests.bench.mqtt_load import ALLOWED, TOPICS, USERS
from tests.support.gate import gate
from tests.support.launchers.activemq import activemq
from tests.support.mqtt import MqttSocket
from tests.support.processes import HOST

RULES = [*filler_rules("topic"), {"users": "*", "allow": "all", "topic": ALLOWED}]
ACCOUNT = {"username": "mqgate", "password": "mqgate-pw"}


def create_topics(broker):
    with MqttSocket(broker.mqtt_port) as client:
        client.connect("direct")
        client.send(b"".join(client.publishing(topic, qos=0) for topic in TOPICS))
        client.publish(TOPICS[0])


def rows(folder):
    with activemq(folder, "6", mqtt=True, java=("java", "-Xmx1g")) as broker:
        real, direct = broker.listener("mqtt", **ACCOUNT), broker.mqtt_port
        openwire = broker.listener("openwire", **ACCOUNT)
        with gate(folder, [real, openwire], USERS, RULES) as running:
            yield mqtt_load.throughput_row("ActiveMQ", folder, running.port, direct, ("direct",))
        create_topics(broker)
        with mqtt_load.handing_over(direct) as (port, sockets), haproxy(folder, port) as peer:
            stood_in = broker.listener("mqtt", **ACCOUNT, address=f"{HOST}:{port}")
            with gate(folder, [stood_in, openwire], USERS, RULES) as running:
                sides = (running.port, running.process.pid), peer
                yield from mqtt_load.cpu_rows("ActiveMQ", sockets, sides, (V3_1_1,))
