"""A demo of mqgate before a real RocketMQ, with its own Java client."""

import re

from tests.brokers.rocketmq.clients.java import JavaError, java_client
from tests.brokers.rocketmq.helpers import address, guarding, users
from tests.support.launchers.rocketmq import rocketmq
from tests.support.processes import eventually
from tests.system.demo.story import story

RULES = """\
rules:
  - {name: shop, users: alice, allow: write, topic: orders}
  - {name: curious, users: alice, allow: describe, topic: payroll}
  - {name: warehouse, users: bob, allow: read, topic: orders, consumer_group: packers}
"""
DENY = "  - {name: suspended, users: bob, deny: read, topic: orders}\n"


def tell(demo, mq, proxy, java):
    def refusal(*message, **login):
        try:
            java.send(address(proxy), *message, **login)
        except JavaError as error:
            return "".join(re.findall(r"CODE: 16 +DESC: .*|No route info.*", str(error))[-1:])
        return ""

    def members():
        return b"@" in mq.request(38, {"consumerGroup": "packers"})[1]

    demo.step("alice sends an order, and bob receives it")
    java.send(address(proxy), "alice", "orders", "order 1")
    java.consume(address(proxy), "bob", "packers", "orders")
    received = java.received("packers", 1)
    demo.expect(received == ["order 1"] and members(), f"bob received {received}")

    demo.step("alice sends to a topic that she may only look at")
    error = refusal("alice", "payroll", "a raise")
    demo.expect("Topic:payroll" in error, error)
    demo.expect(mq.stored("payroll") == 0, "the broker's payroll topic is still empty")
    demo.audit(proxy, "denied", user="alice")

    demo.step("Someone guesses alice's secret key")
    error = refusal("alice", "orders", "a forgery", secret="123456")
    demo.expect("No route info" in error, f"the name server port tells them nothing: {error}")
    demo.expect(mq.stored("orders") == 1, "the broker got no second order")
    demo.audit(proxy, "login_failed")

    demo.step("A line is added to rules.yaml while bob is consuming")
    demo.say(DENY)
    proxy.change(rules=RULES + DENY)
    demo.audit(proxy, "revoked", user="bob")
    demo.expect(eventually(lambda: not members()), "the broker has taken bob out of his group")
    java.send(address(proxy), "alice", "orders", "order 2")
    waiting = mq.stored("orders") - len(java.received("packers"))
    demo.expect(waiting == 1, "order 2 waits in the broker for another consumer")
    java.stop_all()


def main():
    with story("mqgate guards RocketMQ") as demo:
        demo.step("Start RocketMQ, and mqgate with these rules")
        demo.say(RULES)
        with (
            java_client(demo.folder) as java,
            rocketmq(demo.folder / "broker", acl="authentication") as mq,
            guarding(demo.folder, mq, users("alice", "bob"), RULES) as proxy,
        ):
            for topic in ("orders", "payroll"):
                mq.create_topic(topic)
            demo.say(f"clients -> mqgate on {address(proxy)} -> {mq.namesrv} and {mq.broker}")
            tell(demo, mq, proxy, java)


if __name__ == "__main__":
    main()
