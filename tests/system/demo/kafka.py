"""`make demo BROKER=kafka`: a Kafka with no security of its own gets logins and ACLs."""

from confluent_kafka import KafkaError

from tests.brokers.kafka.librdkafka import consumer, deliver, producer, take
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.launchers.kafka import CURRENT, kafka
from tests.system.demo.story import story

USERS = {name: {"password": f"{name}-pw"} for name in ("shop", "billing")}
RULES = """\
rules:
  - {name: shop-writes, users: shop, allow: write, topic: orders}
  - {name: billing-reads, users: billing, allow: read, topic: orders, consumer_group: orders}
"""
REVOCATION = "  - {name: billing-paused, users: billing, deny: read, topic: orders}\n"
DENIED = KafkaError.TOPIC_AUTHORIZATION_FAILED


def tell(s, direct, running):
    shop = producer(running.port, "shop")
    with consumer(running.port, "orders", "billing") as billing:
        s.step("shop writes to orders, and billing reads it")
        s.expect(deliver(shop, "orders", b"order 1") is None, "the broker acknowledged it")
        s.expect(take(billing).value() == b"order 1", "billing received 'order 1'")

        s.step("shop writes to payroll")
        error = deliver(shop, "payroll", b"a raise")
        s.expect(error and error.code() == DENIED, "shop got TOPIC_AUTHORIZATION_FAILED")
        s.expect(direct.read("payroll") == [], "the topic is still empty")
        s.audit(running, "denied", resource="payroll")

        s.step("Someone guesses shop's password")
        with Wire(running.port) as wire:
            answer = wire.log_in("shop", "guess")
        s.expect(answer.error_code == 58, answer.error_message)
        s.audit(running, "login_failed")

        s.step("A line is added to rules.yaml while billing is reading")
        s.say(REVOCATION)
        running.change(rules=RULES + REVOCATION)
        s.expect(deliver(shop, "orders", b"order 2") is None, "shop still writes")
        error = take(billing).error()
        s.expect(error and error.code() == DENIED, "billing got an error in place of 'order 2'")


def main():
    with story("mqgate in front of Kafka") as s:
        s.step(f"Start Kafka {CURRENT} with no logins, and mqgate with these rules")
        s.say(RULES)
        with kafka(s.folder / "kafka") as broker, Wire(broker.port) as direct:
            direct.create("orders", "payroll")
            listener = {"protocol": "kafka", "upstream": {"address": broker.address}}
            with gate(s.folder / "mqgate", listener, USERS, RULES) as running:
                tell(s, direct, running)


if __name__ == "__main__":
    main()
