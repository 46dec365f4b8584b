"""rules/activemq-devices.yaml."""

from tests.brokers.activemq.environment import with_mqtt
from tests.support import fleet_cases

TESTS_FOR_5_17 = ()


def test_a_fleet_with_its_back_end_and_a_dashboard(tmp_path, broker, paho):
    openwire, stomp, mqtt = with_mqtt(broker)
    with fleet_cases.guard(tmp_path, "activemq", mqtt, stomp, openwire) as running:
        fleet_cases.run_fleet(running, paho(broker.mqtt_port, "direct"))
        fleet_cases.watch_over_stomp(running, "devices.*.up.>")
