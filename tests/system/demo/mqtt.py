"""A demo of mqgate before a real RabbitMQ's MQTT port, with paho as the client."""

from tests.support.gate import gate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD, rabbitmq
from tests.support.paho_client import Closed, Paho, Refused
from tests.support.processes import HOST
from tests.system.demo.story import story

USERS = {
    "pump": {"password": "pump-pw", "groups": "devices"},
    "fan": {"password": "fan-pw", "groups": "devices"},
    "screen": {"password": "screen-pw"},
}
RULES = """\
rules:
  - {groups: devices, allow: write, exchange: amq.topic, routing_key: {mqtt: "plant/${user}/#"}}
  - {users: screen, allow: read, exchange: amq.topic, routing_key: {mqtt: "plant/#"}}
"""
DENY = "  - {name: suspended, users: screen, deny: read, exchange: amq.topic}\n"


def error_of(action):
    try:
        action()
    except Closed:
        return "the connection was closed"
    except Refused as refusal:
        return f"the connection was refused with {refusal}"
    return ""


def tell(demo, node, proxy):
    port = proxy.ports["devices"]
    broker = Paho(node.plugin_ports["mqtt"], ACCOUNT, PASSWORD)
    broker.subscribe("#")

    demo.step("The pump reports, and a screen sees it over WebSocket")
    screen = Paho(proxy.ports["browsers"], "screen", transport="websockets")
    screen.subscribe("plant/#")
    pump = Paho(port, "pump", will="plant/pump/status")
    pump.publish("plant/pump/pressure", b"3 bar")
    topic, payload = screen.receive()
    demo.expect(broker.receive()[1] == payload == b"3 bar", f"{payload!r} on {topic}")

    demo.step("The fan publishes on the pump's topic, and then subscribes to everything")
    error = error_of(lambda: Paho(port, "fan").publish("plant/pump/pressure", b"0 bar"))
    demo.expect(error, f"{error}, with no acknowledgement")
    demo.audit(proxy, "denied", user="fan")
    with Paho(port, "fan") as fan:
        demo.expect(fan.subscribe("#") == [0x80], "the subscription was refused")

    demo.step("The pump loses power")
    pump.vanish()
    topic, payload = screen.receive()
    demo.expect(payload == b"gone", f"its will arrived: {payload!r} on {topic}")
    demo.expect(broker.receive()[1] == payload, "the broker never got the fan's message")

    demo.step("Someone guesses the pump's password")
    error = error_of(lambda: Paho(port, "pump", "123456"))
    demo.expect("refused" in error, error)
    demo.audit(proxy, "login_failed")

    demo.step("A line is added to rules.yaml while the screen is subscribed")
    demo.say(DENY)
    proxy.change(rules=RULES + DENY)
    error = error_of(screen.receive)
    demo.expect(error, error)
    demo.audit(proxy, "revoked", user="screen")


def main():
    with story("mqgate guards MQTT") as demo:
        demo.step("Start RabbitMQ with its MQTT plug-in, and mqgate with these rules")
        demo.say(RULES)
        with rabbitmq(demo.folder, protocols=("mqtt",)) as node:
            upstream = node.upstream_for("mqtt")
            mqtt = {"protocol": "mqtt", "broker_type": "rabbitmq", "upstream": upstream}
            listeners = [
                {**mqtt, "name": "devices"},
                {**mqtt, "name": "browsers", "websocket": True},
            ]
            with gate(demo.folder, listeners, USERS, RULES, limits={"drain_time": "1s"}) as proxy:
                for name, port in proxy.ports.items():
                    demo.say(
                        f"{name} -> mqgate on {HOST}:{port} -> RabbitMQ on {upstream['address']}"
                    )
                tell(demo, node, proxy)


if __name__ == "__main__":
    main()
