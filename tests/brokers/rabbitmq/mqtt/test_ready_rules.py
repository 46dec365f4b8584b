"""rules/rabbitmq-devices.yaml."""

from tests.brokers.rabbitmq.conftest import connect, drained, refused
from tests.brokers.rabbitmq.mqtt.conftest import at_broker, listener
from tests.support import fleet_cases
from tests.support.processes import eventually


def test_a_fleet_with_its_back_end_and_a_dashboard(tmp_path, node_4):
    listeners = [listener(node_4, each) for each in ("mqtt", "stomp", "amqp")]
    with fleet_cases.guard(tmp_path, "rabbitmq", *listeners) as running:
        with at_broker(node_4) as watcher:
            fleet_cases.run_fleet(running, watcher)
        with connect(running.ports["amqp"], "office", heartbeat=0) as connection:
            channel = connection.channel()
            channel.queue_declare("backend.reports", exclusive=True)
            channel.queue_bind("backend.reports", "amq.topic", "devices.*.up.#")
            fleet_cases.watch_over_stomp(running, "devices.*.up.#")
            assert eventually(lambda: drained(channel, "backend.reports")) == [b"900 rpm"]
            with refused():
                channel.queue_bind("backend.reports", "amq.topic", "#")
