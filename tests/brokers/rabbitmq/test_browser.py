"""MQTT.js and stomp.js, in Chromium, over WebSocket."""

import pytest

from tests.support import browser_cases
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.paho_client import Paho

SUBJECTS = {"users": ["alice", "visitor"]}
RULES = [
    {
        **SUBJECTS,
        "allow": ["read", "write"],
        "exchange": "amq.topic",
        "routing_key": {"mqtt": "shop/#"},
    },
    {**SUBJECTS, "allow": "all", "queue": "stomp-subscription-*"},
]


@pytest.fixture(scope="module")
def shop(node_4, tmp_path_factory):
    listeners = [
        {"protocol": each, "broker_type": "rabbitmq", "upstream": node_4.upstream_for(each)}
        for each in ("mqtt", "stomp")
    ]
    with browser_cases.shop(tmp_path_factory.mktemp("shop"), listeners, RULES) as running:
        yield running


@pytest.fixture
def watcher(node_4):
    with Paho(node_4.plugin_ports["mqtt"], ACCOUNT, PASSWORD) as client:
        yield client


@pytest.mark.parametrize("level", [4, 5])
def test_mqtt_js(shop, level, watcher):
    browser_cases.mqtt_js(shop, level, watcher)


def test_stomp_js(shop, watcher):
    browser_cases.stomp_js(shop, watcher)
