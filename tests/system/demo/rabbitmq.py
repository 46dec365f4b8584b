"""A demo of mqgate before a real RabbitMQ, with pika as the client."""

import warnings

import pika
from pika.exceptions import AMQPError

from tests.support.gate import gate
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD, rabbitmq
from tests.support.processes import HOST, eventually
from tests.system.demo.story import story

USERS = {"alice": {"password": "alice-pw"}, "bob": {"password": "bob-pw"}}
RULES = """\
rules:
  - {name: shop, users: alice, allow: write, queue: orders}
  - {name: warehouse, users: bob, allow: read, queue: orders}
"""
DENY = "  - {name: suspended, users: bob, deny: read, queue: orders}\n"


def connect(port, user, password):
    credentials = pika.PlainCredentials(user, password)
    return pika.BlockingConnection(pika.ConnectionParameters(HOST, port, "/", credentials))


def error_of(action):
    try:
        action()
    except AMQPError as error:
        return repr(error)
    return ""


def tell(demo, node, proxy):
    broker = connect(node.port, ACCOUNT, PASSWORD).channel()
    for name in ("orders", "payroll"):
        broker.queue_declare(name)

    def waiting_in(name):
        return broker.queue_declare(name, passive=True).method.message_count

    demo.step("alice sends an order, and bob receives it")
    alice = connect(proxy.port, "alice", "alice-pw").channel()
    alice.confirm_delivery()
    alice.basic_publish("", "orders", b"order 1")
    deliveries = (
        connect(proxy.port, "bob", "bob-pw").channel().consume("orders", inactivity_timeout=30)
    )
    body = next(deliveries)[2]
    demo.expect(body == b"order 1", f"bob received {body!r}, and has not acknowledged it yet")

    demo.step("alice sends to a queue that no rule gives her")
    error = error_of(lambda: alice.basic_publish("", "payroll", b"a raise"))
    demo.expect("403" in error, error)
    demo.expect(waiting_in("payroll") == 0, "the broker's payroll queue is still empty")
    demo.audit(proxy, "denied", user="alice")

    demo.step("Someone guesses alice's password")
    error = error_of(lambda: connect(proxy.port, "alice", "123456"))
    demo.expect("403" in error, error)
    demo.audit(proxy, "login_failed")

    demo.step("A line is added to rules.yaml while bob is consuming")
    demo.say(DENY)
    proxy.change(rules=RULES + DENY)
    error = error_of(lambda: next(deliveries))
    demo.expect("403" in error, error)
    demo.expect(eventually(lambda: waiting_in("orders")) == 1, "the order is back in its queue")
    demo.audit(proxy, "revoked", user="bob")


def main():
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    with story("mqgate guards RabbitMQ") as demo:
        demo.step("Start RabbitMQ, and mqgate with these rules")
        demo.say(RULES)
        with rabbitmq(demo.folder) as node:
            listener = {"protocol": "amqp", "upstream": node.upstream}
            with gate(demo.folder, listener, USERS, RULES, limits={"drain_time": "1s"}) as proxy:
                demo.say(f"clients -> mqgate on {HOST}:{proxy.port} -> RabbitMQ on {node.address}")
                tell(demo, node, proxy)


if __name__ == "__main__":
    main()
