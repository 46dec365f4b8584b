"""The stand-ins for the protocols that several brokers speak, by the name of their driver."""

from tests.conformance import rabbitmq_stomp
from tests.support.mqtt_stand_ins import serve_activemq, serve_rabbitmq

SERVERS = {
    "rabbitmq-stomp": rabbitmq_stomp.serve,
    "rabbitmq-mqtt": serve_rabbitmq,
    "mqtt-websocket": serve_rabbitmq,
    "activemq-mqtt": serve_activemq,
}
