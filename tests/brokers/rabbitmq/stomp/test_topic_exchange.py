"""`/topic/` is checked as the exchange that the broker uses, whatever the options say."""

import pytest

from tests.brokers.activemq.stomp_client import WAIT_SECONDS
from tests.brokers.rabbitmq.conftest import drained
from tests.brokers.rabbitmq.stomp.conftest import listener
from tests.brokers.rabbitmq.stomp.test_stomp_py import USERS, named, refusal
from tests.support.gate import gate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD

EXCHANGE = "news/a: 100%"
RULES = [
    {"users": "*", "allow": "all", "queue": "stomp-subscription-*", "vhost": "*"},
    {"users": "alice", "allow": "all", "exchange": "amq.topic", "vhost": "*"},
    {"users": "bob", "allow": "all", "exchange": EXCHANGE},
]
SET = "application:set_env(rabbitmq_stomp, default_topic_exchange, <<{}>>)."


def use(node, exchange):
    node.ctl("eval", SET.format(",".join(map(str, exchange.encode()))))


def listening(direct, exchange):
    queue = direct.queue_declare(named("all."), exclusive=True).method.queue
    direct.queue_bind(queue, exchange, "#")
    return queue


def test_the_brokers_own_setting_is_checked(tmp_path, each_node, stomper, direct):
    direct.exchange_declare(EXCHANGE, "topic")
    everything = listening(direct, EXCHANGE)
    use(each_node, EXCHANGE)
    try:
        with gate(tmp_path, listener(each_node), USERS, RULES, workers=1) as running:
            # In the vhost `other` there is no such exchange, so only a refusal names it.
            for vhost, destination in [("other", "/topic/a"), ("/", "/exchange/amq.topic/a")]:
                for command in ("SEND", "SUBSCRIBE"):
                    alice = stomper(running.port, vhost=vhost)
                    text = refusal(alice, command, {"destination": destination})
                    assert f"access to exchange '{EXCHANGE}'" in text
            bob = stomper(running.port, "bob")
            bob.subscribe("/topic/#")
            stomper(running.port, "bob").send("/topic/a", "allowed")
            assert bob.receive().body == b"allowed"
    finally:
        use(each_node, "amq.topic")
    assert drained(direct, everything) == [b"allowed"]


@pytest.mark.parametrize(("finds", "trials"), [(True, 1), (False, 0)])
def test_at_most_one_trial_is_sent(tmp_path, node_4, stomper, finds, trials):
    entry = listener(node_4, options={"find_topic_exchange": finds})
    watcher = stomper(node_4.plugin_ports["stomp"], ACCOUNT, PASSWORD)
    watcher.subscribe("/topic/#")
    with gate(tmp_path, entry, USERS, RULES, workers=1) as running:
        for _ in range(2):
            stomper(running.port).send("/topic/a", "real")
    bodies = [watcher.receive().body for _ in range(trials + 2)]
    assert bodies == [b""] * trials + [b"real"] * 2


def test_topics_are_closed_if_the_trial_fails(tmp_path, node_4, stomper):
    entry = listener(node_4)
    entry["upstream"] |= {"username": "reader", "password": "reader-pw"}
    with gate(tmp_path, entry, USERS, RULES, workers=1) as running:
        client = stomper(running.port, vhost="native")
        client.connection.send("/topic/a", "")
        assert b"unavailable" in client.errors.get(timeout=WAIT_SECONDS).body
        assert "find_topic_exchange" in running.wait_for("broker_unavailable")["reason"]
