"""MQTT.js and stomp.js, in Chromium, over WebSocket."""

import pytest

from tests.brokers.activemq.environment import SERVICE
from tests.support import browser_cases
from tests.support.paho_client import Paho

RULES = [{"users": ["alice", "visitor"], "allow": "all", "topic": {"mqtt": "shop/#"}}]


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    listeners = [broker.listener(each, **SERVICE) for each in ("mqtt", "stomp")]
    with browser_cases.shop(tmp_path_factory.mktemp("shop"), listeners, RULES) as running:
        yield running


@pytest.fixture
def watcher(broker):
    with Paho(broker.mqtt_port, "direct", client_id="watcher") as client:
        yield client


def test_mqtt_js(shop, watcher):
    browser_cases.mqtt_js(shop, 4, watcher)


def test_stomp_js(shop, watcher):
    browser_cases.stomp_js(shop, watcher)
