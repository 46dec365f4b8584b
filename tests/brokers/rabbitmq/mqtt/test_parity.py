"""The same MQTT operations against RabbitMQ's own permissions, and against their import."""

import contextlib
import json

import pytest

from mqgate.wire.mqtt.codes import Type
from tests.brokers.rabbitmq.mqtt.conftest import guard, tapping
from tests.brokers.rabbitmq.parity_cases import NATIVE, PROXIED, RIGHTS, definitions
from tests.support.mqtt import MqttSocket
from tests.system.adoption.commands import run

TOPICS = ("topical.user/a", "topical/user/a", "topical/user", "public/a", "other/a", "*", "/")
FILTERS = (*TOPICS, "topical/user/#", "public/#", "public/+", "public.*", "+/a", "#", "$SYS/#")
# What each subscription may bring.
KEYS = ("topical.user.a", "topical.user", "public", "public.a", "other.a", "$SYS.a")


@pytest.fixture(scope="module")
def imported(tmp_path_factory, node_4):
    folder = tmp_path_factory.mktemp("parity")
    (folder / "definitions.json").write_text(json.dumps(definitions()))
    run("import", "rabbitmq", folder / "definitions.json", "--out", folder / "out")
    users, rules = ((folder / "out" / name).read_text() for name in ("users.yaml", "rules.yaml"))
    with guard(folder, node_4, rules, users) as gate:
        yield gate


@contextlib.contextmanager
def logged_in(port, user, vhost, version):
    with MqttSocket(port, version) as client:
        assert client.connect(f"{vhost}:{user}", f"{user}-pw").reason == 0
        yield client


def publishes(client, tap, topic):
    """Whether it was acknowledged, and the keys that the broker routed."""
    try:
        answer = client.publish(topic)
    except ConnectionResetError:
        return False, tap.keys()
    return answer.type is Type.PUBACK and not answer.reason, tap.keys()


def subscribes(client, tap, topic_filter):
    """The code of the SUBACK, and the topics that then arrive."""
    (code,) = client.subscribe(topic_filter, qos=0)
    if code:
        return code, []
    for key in KEYS:
        tap.publish(key)
    tap.publish(topic_filter.replace("/", ".").replace("+", "z").replace("#", "z"), b"last")
    topics = []
    while (message := client.delivery()).payload != b"last":
        topics.append(message.topic)
    return code, topics


def outcomes(node, port, user, vhost, version):
    found = {}
    with tapping(node, vhost) as tap:
        for operation, names in ((publishes, TOPICS), (subscribes, FILTERS)):
            for name in names:
                with logged_in(port, user, vhost, version) as client:
                    found[operation.__name__, name] = operation(client, tap, name)
    return found


@pytest.mark.parametrize(
    ("user", "version"), [*((user, 5) for user in RIGHTS), ("topical.user", 4), ("reader", 4)]
)
def test_operations_end_alike(node_4, imported, user, version):
    theirs = outcomes(node_4, node_4.plugin_ports["mqtt"], user, NATIVE, version)
    assert outcomes(node_4, imported.port, user, PROXIED, version) == theirs
    if user == "topical.user":
        assert theirs["subscribes", "public/#"] == (0, ["public", "public/a"])
        assert theirs["publishes", "other/a"] == (False, [])
