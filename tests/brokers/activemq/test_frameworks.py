"""Spring JMS and pooled-jms, under the ready rules files."""

import contextlib

import pytest
import yaml

from tests.brokers.activemq.environment import SERVICE_ONLY, listeners
from tests.brokers.activemq.jms import FAILOVER, WAIT_SECONDS_MS, JavaError, jvm, receive
from tests.support import gate as harness
from tests.support.java import jars
from tests.support.launchers.activemq import activemq
from tests.support.processes import HOST, ROOT, eventually

LIBRARIES = (
    "org.springframework:spring-jms:7.0.9",
    "org.springframework:spring-context:7.0.9",
    "org.messaginghub:pooled-jms:3.1.7",
)
SPRING = "org.springframework.jms."
GROUPS = {"user": "users", "guest": "guests", "shop": "requesters", "quotes": "responders"}
USERS = {name: {"password": f"{name}-pw", "groups": [group]} for name, group in GROUPS.items()}


def ready_rules(name):
    text = (ROOT / f"rules/activemq-{name}.yaml").read_text()
    return yaml.safe_load(text.replace("10.20.0.0/16", HOST))["rules"]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with activemq(tmp_path_factory.mktemp("broker"), "6", inside=SERVICE_ONLY) as running:
        yield running


@pytest.fixture(scope="module")
def _jvm(tmp_path_factory):
    with jvm(tmp_path_factory.mktemp("jvm"), "6", [jars(*LIBRARIES)]) as running:
        yield running


def factory(java, gate, user, url="tcp://{}"):
    address = url.format(f"{HOST}:{gate.port}")
    return java.new("ActiveMQConnectionFactory", user, f"{user}-pw", address)


def template(java, connections):
    made = java.call(f"{SPRING}core.JmsTemplate", "new", connections)
    made.setReceiveTimeout(WAIT_SECONDS_MS)
    return made


@contextlib.contextmanager
def listening(java, kind, connections, queue):
    """Yields a function that waits for the next message."""
    container = java.call(f"{SPRING}listener.{kind}MessageListenerContainer", "new")
    container.setConnectionFactory(connections)
    container.setDestinationName(queue)
    if kind == "Default":
        container.setRecoveryInterval(200)
    heard = container.collectMessages()
    container.afterPropertiesSet()
    container.start()
    try:
        yield lambda: eventually(heard.poll, what=f"a message on {queue}")
    finally:
        container.shutdown()


def test_a_connection_may_be_first_used_long_after_the_login_time(java, broker, tmp_path):
    rules = ready_rules("users-and-guests")
    with harness.gate(
        tmp_path, listeners(broker), USERS, rules, limits={"login_time": "3s"}
    ) as gate:
        # The client gives up a connection that is silent for a second.
        url = "tcp://{}?wireFormat.maxInactivityDuration=1000"
        plain = factory(java, gate, "user", url + "&wireFormat.maxInactivityDurationInitalDelay=0")
        single = java.call(f"{SPRING}connection.SingleConnectionFactory", "new", plain)
        pool = java.call("org.messaginghub.pooled.jms.JmsPoolConnectionFactory", "new")
        pool.setConnectionFactory(plain)
        single.initConnection()
        pool.createConnection().close()
        reads = plain.createConnection().getTransport().getReceiveCounter
        before = reads()
        eventually(lambda: reads() >= before + 25)  # keep-alives, at up to six a second
        assert gate.events("login") == gate.events("closed") == []
        template(java, single).convertAndSend("USERS.late", "hello")
        assert template(java, pool).receiveAndConvert("USERS.late") == "hello"
        assert len(gate.events("login")) == 2
        single.destroy()
        pool.stop()


def test_listener_containers_recover_from_a_deny_that_is_lifted(java, broker, tmp_path):
    rules = ready_rules("users-and-guests")
    with (
        harness.gate(tmp_path, listeners(broker), USERS, rules) as gate,
        contextlib.ExitStack() as stack,
    ):
        sender, containers = template(java, factory(java, gate, "user")), {}
        for kind in ("Simple", "Default"):
            for setup in ("tcp", "failover", "cached"):
                url = FAILOVER if setup == "failover" else "tcp://{}"
                connections = factory(java, gate, "guest", url)
                if setup == "cached":
                    caching = f"{SPRING}connection.CachingConnectionFactory"
                    connections = java.call(caching, "new", connections)
                    stack.callback(connections.destroy)
                queue = f"GUEST.{kind}.{setup}"
                sender.convertAndSend(queue, "before")
                containers[queue] = stack.enter_context(listening(java, kind, connections, queue))
                assert containers[queue]().getText() == "before"
        assert gate.events("denied") == []

        gate.change(rules=[*rules, {"users": "guest", "deny": "read", "queue": "GUEST.>"}])
        for queue in containers:
            gate.wait_for("revoked", resource=queue)
            sender.convertAndSend(queue, "meanwhile")
        gate.wait_for("denied", user="guest", action="read")  # a container has tried again
        gate.change(rules=rules)
        for next_message in containers.values():
            eventually(lambda take=next_message: take().getText() == "meanwhile")


def test_request_and_reply(java, broker, tmp_path):
    with harness.gate(tmp_path, listeners(broker), USERS, ready_rules("request-reply")) as gate:
        quotes = factory(java, gate, "quotes")
        with listening(java, "Simple", quotes, "SERVICE.quote") as next_request:
            shop = java.connect(gate.port, "shop")
            inbox = shop.session.createTemporaryQueue()
            replies = shop.consumer(inbox)
            shop.send("SERVICE.quote", reply_to=inbox)
            template(java, quotes).convertAndSend(next_request().getJMSReplyTo(), "42")
            assert receive(replies).getText() == "42"
            replies.close()
            inbox.delete()
            assert gate.events("denied") == []
            with pytest.raises(JavaError, match="not authorized to read"):
                template(java, factory(java, gate, "shop")).receive("SERVICE.quote")
