"""docs/guides/adopting.md on real brokers: record or observe, learn, replay, enforce."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pika
import pytest
from confluent_kafka import KafkaError, TopicPartition

from tests.brokers.kafka import librdkafka
from tests.brokers.kafka.conftest import SERVICE_ACLS
from tests.brokers.kafka.wire import CLUSTER, GROUP, TOPIC, TRANSACTION, Wire, fetching
from tests.brokers.rocketmq.clients.java import JavaError, java_client
from tests.support import java
from tests.support.gate import serve, write_file
from tests.support.launchers import activemq, kafka, rabbitmq, rocketmq
from tests.support.processes import HOST, eventually, free_port, running
from tests.system.adoption.commands import run

CLIENTS = Path(__file__).with_name("clients")
TEAM_TOPICS = ("teama.orders", f"teama.{uuid.UUID(int=1)}")
DENIED_TOPIC = f"teama.{uuid.UUID(int=2)}"  # which no client asks for
KAFKA_ACLS = [
    *SERVICE_ACLS,
    *(("teama", "allow", action, TOPIC, "teama.*") for action in ("read", "write")),
    *(("teama", "deny", "all", TOPIC, name) for name in ("teama.secret", DENIED_TOPIC)),
    ("auditor", "allow", "describe", TOPIC, "*"),
    ("auditor", "allow", "describe", CLUSTER, "kafka-cluster"),
    *(("streams", "allow", "all", kind, "streams.*") for kind in (TOPIC, GROUP, TRANSACTION)),
]


def switch(gate, before, after):
    with gate.reloading():
        write_file(gate.config, gate.config.read_text().replace(f": {before}", f": {after}"))


def log_so_far(gate):
    rules, copy = gate.folder / "rules.yaml", gate.folder / "recorded.log"
    with gate.reloading():  # the log is in order, so all before this is in it too
        write_file(rules, rules.read_text() + "# still\n")
    copy.write_bytes(gate.log.read_bytes())
    return copy


@contextlib.contextmanager
def adopted(folder, protocol, upstream, users, application):
    """mqgate, enforcing what it learned from one run of `application`, after a second run."""
    config, rules = folder / "mqgate.yaml", folder / "rules.yaml"
    listen = f"{HOST}:{free_port()}"
    run("init", protocol, folder, "--observe", "--listen", listen, "--upstream", upstream)
    write_file(rules, "rules: []\n")
    if protocol == "amqp":
        write_file(config, config.read_text().replace("users: [app]", f"users: {users}"))
        write_file(folder / "broker-password", rabbitmq.PASSWORD)
    for user in users:
        run("user", "add", user, "--password-stdin", "--config", config, stdin=f"{user}-pw")
    findings = json.loads(run("doctor", config, "--json").stdout)
    assert any("only observes" in each["text"] for each in findings)
    with serve(config) as gate:
        application(gate.port)
        observed = log_so_far(gate)
        assert "would deny" in run("check", config, "--replay", observed, code=1).stdout
        with gate.reloading():
            write_file(rules, run("learn", observed, "--config", config).stdout)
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


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its SASL port has users and ACLs. Its JAAS file has a user whom the settings override."""
    folder = tmp_path_factory.mktemp("kafka")
    static = folder / "jaas.conf"
    static.write_text(
        f'KafkaServer {{ {kafka.PLAIN_MODULE} required user_retired="retired-pw"; }};'
    )
    users = {name: f"{name}-pw" for name in ("mqgate", "teama", "auditor", "streams")}
    jvm = [*java.JAVA, "-Xmx384m", f"-Djava.security.auth.login.config={static}"]
    with kafka.kafka(folder, users=users, authorizer=True, java=jvm) as started:
        with Wire(started.port) as direct:
            direct.add_acls(KAFKA_ACLS)
            direct.create(*TEAM_TOPICS, "teama.secret", "payroll", "streams.in", "streams.out")
            more = [{"name": "streams.in", "count": 2, "assignments": None}]  # one for each thread
            direct.ask("CreatePartitions", 3, topics=more, timeout_ms=30_000)
            direct.wake_coordinators()
        tool = [*java.JAVA, "-cp", kafka.classpath(), "org.apache.kafka.tools.AclCommand"]
        listing = java.run_tool([*tool, "--bootstrap-server", started.address, "--list"])
        (folder / "acls.txt").write_text(listing)
        yield started


@contextlib.contextmanager
def recording(folder, cluster):
    """mqgate in record mode, with the broker's own users and ACLs."""
    node, config = cluster.nodes[0], folder / "mqgate.yaml"
    listen = f"{HOST}:{free_port()}"
    run("init", "kafka", folder, "--record", "--listen", listen, "--upstream", node.sasl_address)
    write_file(config, re.sub("# (username|password):", r"\1:", config.read_text()))
    write_file(folder / "broker-password", "mqgate-pw")
    own = (
        cluster.folder / "jaas.conf",
        node.folder / "server.properties",
        cluster.folder / "acls.txt",
    )
    run("import", "kafka", *own, "--out", folder, "--force")
    with serve(config) as gate:
        yield gate


def learn_and_enforce(gate):
    recorded = log_so_far(gate)
    with gate.reloading():
        write_file(
            gate.folder / "rules.yaml", run("learn", recorded, "--config", gate.config).stdout
        )
    run("check", gate.config, "--replay", recorded)
    switch(gate, "record", "enforce")


def test_a_kafka_with_acls_is_never_opened(tmp_path, cluster):
    def listed(port):
        with Wire(port, "auditor") as wire:
            topics = wire.ask("Metadata", 9, topics=None).topics
            groups = wire.ask("ListGroups", 4).groups
        return {each.name for each in topics}, {each.group_id for each in groups}

    def work_and_trespass(port):
        with Wire(port, "teama") as wire:
            assert wire.produce(TEAM_TOPICS[0], b"ours") == 0
            assert wire.read(TEAM_TOPICS[1]) == []
            for topic in ("payroll", "teama.secret"):
                [partition] = wire.ask("Fetch", 12, **fetching(topic)).responses[0].partitions
                assert (partition.error_code, partition.records) == (29, b"")
            doomed = ["payroll", TEAM_TOPICS[0]]
            deletion = wire.ask("DeleteTopics", 5, topic_names=doomed, timeout_ms=30_000)
            assert [each.error_code for each in deletion.responses] == [29, 29]
        with Wire(port) as wire:
            assert wire.log_in("retired").error_code == 58

    with Wire(cluster.port) as direct:
        assert direct.produce("payroll", b"salaries") == 0
        offsets = [{"name": "payroll", "partitions": [{"partition_index": 0}]}]
        direct.ask("OffsetCommit", 8, group_id="hr", topics=offsets)
    work_and_trespass(cluster.nodes[0].sasl_port)
    visible = listed(cluster.nodes[0].sasl_port)
    assert "payroll" in visible[0]
    assert "hr" in visible[1]
    with recording(tmp_path, cluster) as gate:
        work_and_trespass(gate.port)
        assert listed(gate.port) == visible
        learn_and_enforce(gate)
        work_and_trespass(gate.port)
        assert listed(gate.port) == visible
        for user, action, topic, code in (
            ("teama", "read", f"teama.{uuid.uuid4()}", 0),
            ("teama", "read", DENIED_TOPIC, 1),
            ("teama", "read", TEAM_TOPICS[0], 1),  # it only wrote there
            ("auditor", "read", "payroll", 1),
        ):
            run("explain", gate.config, "--user", user, action, "topic", topic, code=code)
    with Wire(cluster.port) as direct:
        assert direct.read("payroll") == [b"salaries"]
        assert direct.read(TEAM_TOPICS[0]) == [b"ours"] * 3


def test_kafka_streams_may_add_threads_after_it_was_recorded(tmp_path, cluster):
    library = java.jars(f"org.apache.kafka:kafka-streams:{kafka.CURRENT}", kafka.LOGGER)
    classpath = java.compiled(library, CLIENTS / "Shouting.java")

    def shout(gate, threads, word):
        log, state = tmp_path / f"{word}.log", tmp_path / word
        argv = [*java.JAVA, "-Xmx128m", "-cp", classpath, "Shouting", f"{HOST}:{gate.port}"]
        with running([*argv, str(threads), state], log, lambda: "state RUNNING" in log.read_text()):
            assert direct.produce("streams.in", word.encode()) == 0
            assert librdkafka.take(reader).value() == word.upper().encode()
            eventually(lambda: threads == 1 or any(it.endswith("-2") for it in transactions()))
        assert "state ERROR" not in log.read_text()

    def transactions():
        return [it.transactional_id for it in direct.ask("ListTransactions", 0).transaction_states]

    with (
        recording(tmp_path / "gate", cluster) as gate,
        Wire(cluster.port) as direct,
        librdkafka.consumer(cluster.port, "streams.out", None) as reader,
    ):
        shout(gate, 1, "one")
        learn_and_enforce(gate)
        shout(gate, 2, "two")
        assert not gate.events("denied")
        run(
            "explain", gate.config, "--user", "streams", "write", "transaction", "streams.x", code=1
        )


def test_a_transactional_kafka_pipeline(tmp_path, cluster):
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

    direct = librdkafka.producer(cluster.port, None)
    for topic in ("orders", "invoices", "accounts"):
        eventually(lambda name=topic: direct.list_topics(name, 30).topics[name].partitions)
    users = ["shop", "billing"]
    with adopted(tmp_path / "gate", "kafka", cluster.address, users, pipeline) as gate:
        for user, topic in (("billing", "orders"), ("shop", "invoices"), ("shop", "accounts")):
            error = librdkafka.deliver(librdkafka.producer(gate.port, user), topic, b"x")
            assert error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    with librdkafka.consumer(cluster.port, "orders", None) as reader:
        ends = [
            reader.get_watermark_offsets(TopicPartition(topic, 0), 30)[1]
            for topic in ("orders", "invoices", "accounts")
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
