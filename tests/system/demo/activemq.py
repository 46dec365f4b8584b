"""A demo of mqgate before a real ActiveMQ, with JMS and STOMP clients."""

from tests.brokers.activemq.environment import contents
from tests.brokers.activemq.jms import JavaError, jvm, receive
from tests.brokers.activemq.stomp_client import WAIT_SECONDS, StompClient
from tests.support.gate import gate
from tests.support.launchers.activemq import activemq
from tests.system.demo.story import story

USERS = {"alice": {"password": "alice-pw"}, "bob": {"password": "bob-pw"}}
RULES = """\
rules:
  - {name: shop, users: alice, from: 127.0.0.0/8, allow: [write, create], queue: orders}
  - {name: warehouse, users: bob, allow: read, queue: orders}
"""
DENY = "  - {name: suspended, users: bob, deny: read, queue: orders}\n"


def error_of(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except JavaError as error:
        return str(error)
    return ""


def tell(demo, java, broker, proxy):
    direct = java.connect(broker.openwire_port)

    demo.step("alice sends an order with the Java JMS client, and bob receives it over STOMP")
    alice = java.connect(proxy.port, "alice")
    alice.send("orders", "order 1")
    bob = StompClient(proxy.ports["stomp"], "bob")
    bob.subscribe("/queue/orders")
    message = bob.receive()
    demo.expect(message.body == b"order 1", "bob has the order")
    demo.expect(message.headers["JMSXUserID"] == "alice", "its JMSXUserID is alice")

    demo.step("alice sends to a queue that no rule gives her")
    error = error_of(alice.send, "payroll")
    demo.expect("JMSSecurityException" in error, error or "the send is refused")
    demo.audit(proxy, "denied", resource="payroll")
    demo.expect(contents(direct, "payroll") == [], "the broker received nothing")

    demo.step("Somebody guesses alice's password")
    error = error_of(java.connect, proxy.port, "alice", password="guess")
    demo.expect("JMSSecurityException" in error, error or "the login is refused")
    demo.audit(proxy, "login_failed")

    demo.step("A line is added to the rules while bob is subscribed")
    demo.say(DENY)
    proxy.change(rules=RULES + DENY)
    error = bob.errors.get(timeout=WAIT_SECONDS).headers["message"]
    demo.expect("not authorized" in error, f"bob gets an ERROR: {error}")
    demo.audit(proxy, "revoked", user="bob")
    bob.close()
    alice.send("orders", "order 2")
    waiting = receive(direct.consumer("orders")).getText()
    demo.expect(waiting == "order 2", "alice carries on, and her next order waits in the queue")
    java.close_all()


def main():
    with story("mqgate before ActiveMQ") as demo:
        demo.step("Start a broker with no logins of its own, and mqgate with these rules")
        demo.say(RULES)
        with activemq(demo.folder / "broker") as broker, jvm(demo.folder) as java:
            listeners = [broker.listener("openwire"), broker.listener("stomp")]
            with gate(demo.folder, listeners, USERS, RULES) as proxy:
                tell(demo, java, broker, proxy)


if __name__ == "__main__":
    main()
