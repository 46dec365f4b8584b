"""docs/adopting.md on real brokers: observe with no rules, learn, replay, enforce."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pika
import pytest
from confluent_kafka import KafkaError, TopicPartition

from tests.adoption.commands import run
from tests.brokers import activemq, kafka, rabbitmq, rocketmq
from tests.harness import java
from tests.harness.gate import serve, write_file
from tests.harness.processes import HOST, eventually, free_port, running
from tests.kafka import librdkafka
from tests.rocketmq.clients.java import JavaError, java_client

CLIENTS = Path(__file__).with_name("clients")


def switch(gate, before, after):
    with gate.reloading():
        write_file(gate.config, gate.config.read_text().replace(f": {before}", f": {after}"))


@contextlib.contextmanager
def adopted(folder, protocol, upstream, users, application):
    """mqgate, enforcing what it learned from one run of `application`, after a second run."""
    config, rules = folder / "mqgate.yaml", folder / "rules.yaml"
    listen = f"{HOST}:{free_port()}"
    run("init", protocol, folder, "--observe", "--listen", listen, "--upstream", upstream)
    write_file(rules, "rules: []\n")
    if protocol == "amqp":
        write_file(folder / "broker-password", rabbitmq.PASSWORD)
    for user in users:
        run("user", "add", user, "--password-stdin", "--config", config, stdin=f"{user}-pw")
    findings = json.loads(run("doctor", config, "--json").stdout)
    assert any("only observes" in each["text"] for each in findings)
    with serve(config) as gate:
        application(gate.port)
        with gate.reloading():  # the log is in order, so all before this is in it too
            write_file(rules, "rules: []  # still\n")
        observed = folder / "observed.log"
        observed.write_bytes(gate.log.read_bytes())
        assert "would deny" in run("check", config, "--replay", observed, code=1).stdout
        with gate.reloading():
            write_file(rules, run("learn", observed).stdout)
        run("check", config, "--strict", "--replay", observed)
        switch(gate, "observe", "enforce")
        application(gate.port)
        assert not gate.events("denied", enforced=True), rules.read_text()
        yield gate


def test_a_celery_worker(tmp_path):
    def celery(port):
        def login(user):
            url = f"amqp://{user}:{user}-pw@{HOST}:{port}//"
            return {"env": {**os.environ, "BROKER_URL": url}, "cwd": CLIENTS}

        log = tmp_path / f"worker-{uuid.uuid4()}.log"
        argv = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "--pool=solo", "-linfo"]
        argv += ["--heartbeat-interval=1"]
        with running(argv, log, lambda: "ready." in log.read_text(), **login("worker")):
            caller = [sys.executable, "tasks.py"]
            done = subprocess.run(caller, capture_output=True, text=True, **login("web"))
            # What is not seen is not learned, and a run can be shorter than a heartbeat.
            eventually(lambda: "worker.heartbeat" in (tmp_path / "gate/mqgate.log").read_text())
        assert done.stdout.split() == ["42", "1"], done.stderr

    def channel(stack, port, user, password=None):
        login = pika.PlainCredentials(user, password or f"{user}-pw")
        connection = pika.BlockingConnection(pika.ConnectionParameters(HOST, port, "/", login))
        opened = stack.enter_context(connection).channel()
        opened.confirm_delivery()
        return opened

    with (
        rabbitmq.rabbitmq(tmp_path) as node,
        adopted(tmp_path / "gate", "amqp", node.address, ["worker", "web"], celery) as gate,
        contextlib.ExitStack() as stack,
    ):
        direct = channel(stack, node.port, rabbitmq.ACCOUNT, rabbitmq.PASSWORD)
        direct.queue_declare("payroll")
        for user, attempt in (
            ("web", lambda it: it.basic_get("celery")),
            ("web", lambda it: it.basic_publish("", "payroll", b"x")),
            ("worker", lambda it: it.basic_publish("", "payroll", b"x")),
            ("worker", lambda it: it.queue_delete("celery")),
        ):
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
                attempt(channel(stack, gate.port, user))
        for queue in ("payroll", "celery"):
            assert direct.queue_declare(queue, passive=True).method.message_count == 0

        # The mode can go back and forth under open connections.
        allowed, stray = channel(stack, gate.port, "web"), channel(stack, gate.port, "web")
        switch(gate, "enforce", "observe")
        stray.basic_publish("", "payroll", b"observed")
        switch(gate, "observe", "enforce")
        allowed.basic_publish("", "celery", b"x")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
            stray.basic_publish("", "payroll", b"enforced")
        assert direct.queue_declare("payroll", passive=True).method.message_count == 1


def test_a_transactional_kafka_pipeline(tmp_path):
    rounds = itertools.count()

    def pipeline(port):
        order = f"order {next(rounds)}".encode()
        source = librdkafka.producer(port, "shop", **{"enable.idempotence": True})
        assert librdkafka.deliver(source, "orders", order) is None
        writer = librdkafka.producer(port, "billing", **{"transactional.id": f"b-{uuid.uuid4()}"})
        writer.init_transactions(60)
        with librdkafka.consumer(port, "orders", "billing", **{"enable.auto.commit": False}) as it:
            message = librdkafka.take(it)
            assert message.value() == order  # so the round before committed its offset
            writer.begin_transaction()
            writer.produce("invoices", b"invoice for " + order)
            done = [TopicPartition("orders", 0, message.offset() + 1)]
            writer.send_offsets_to_transaction(done, it.consumer_group_metadata(), 60)
            writer.commit_transaction(60)
        with librdkafka.consumer(port, "invoices", "shop") as reader:
            assert librdkafka.take(reader).value() == b"invoice for " + order

    with kafka.kafka(tmp_path) as cluster:
        direct = librdkafka.producer(cluster.port, None)
        for topic in ("orders", "invoices", "payroll"):
            eventually(lambda name=topic: direct.list_topics(name, 30).topics[name].partitions)
        users = ["shop", "billing"]
        with adopted(tmp_path / "gate", "kafka", cluster.address, users, pipeline) as gate:
            for user, topic in (("billing", "orders"), ("shop", "invoices"), ("shop", "payroll")):
                error = librdkafka.deliver(librdkafka.producer(gate.port, user), topic, b"x")
                assert error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
        with librdkafka.consumer(cluster.port, "orders", None) as reader:
            ends = [
                reader.get_watermark_offsets(TopicPartition(topic, 0), 30)[1]
                for topic in ("orders", "invoices", "payroll")
            ]
        assert ends == [2, 4, 0]  # a transaction ends with a marker


def test_a_jms_request_and_reply(tmp_path):
    classpath = java.compiled(activemq.classpath(), CLIENTS / "Quotes.java")

    def quotes(port, *other):
        argv = [*java.JAVA, "-Xmx64m", "-cp", classpath, "Quotes", f"{HOST}:{port}", *other]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=180)
        assert other or done.stdout == "tea costs 3\n", done.stderr
        return done.stdout

    with activemq.activemq(tmp_path / "broker") as broker:
        upstream, users = broker.address("openwire"), ["shop", "pricing"]
        with adopted(tmp_path / "gate", "openwire", upstream, users, quotes) as gate:
            refusals = quotes(gate.port, broker.address("openwire")).splitlines()
    assert refusals == ["denied", "denied", "denied", "the broker holds nothing"]


def test_a_rocketmq_producer_and_consumer(tmp_path):
    rounds = itertools.count()

    def orders(port):
        server, order = f"{HOST}:{port}", f"order {next(rounds)}"
        client.consume(server, "billing", "billing", "orders")
        client.send(server, "shop", "orders", order)
        eventually(lambda: order in client.received("billing"), 90)
        client.stop_all()

    with rocketmq.rocketmq(tmp_path / "broker") as broker, java_client(tmp_path) as client:
        for topic in ("orders", "payroll"):
            broker.create_topic(topic)
        users = ["shop", "billing"]
        with adopted(tmp_path / "gate", "rocketmq", broker.namesrv, users, orders) as gate:
            for user, topic in (("billing", "orders"), ("shop", "payroll")):
                with pytest.raises(JavaError):
                    client.send(f"{HOST}:{gate.port}", user, topic, "x")
                gate.wait_for("denied", user=user, resource=topic, enforced=True)
        assert (broker.stored("orders"), broker.stored("payroll")) == (2, 0)
