"""aio-pika, Celery, the Java client and Spring, through mqgate to the real broker."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import aio_pika
import pika
import pytest

from tests.bench.measure import haproxy
from tests.brokers.rabbitmq.conftest import USERS, confirming, connect, drained, guard, refused
from tests.support import java
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.processes import HOST, ROOT, eventually, free_port, running

CLIENTS = Path(__file__).with_name("clients")
JAVA_CLIENT = "com.rabbitmq:amqp-client:5.38.0"
SPRING = "org.springframework.amqp:spring-rabbit:3.2.8"


def test_aio_pika(guarded, direct, queue):
    theirs = queue("bob.")

    async def scenario():
        with pytest.raises(aio_pika.exceptions.ProbableAuthenticationError):
            await aio_pika.connect(f"amqp://alice:wrong@{HOST}:{guarded.port}/")
        async with await aio_pika.connect(
            f"amqp://alice:alice-pw@{HOST}:{guarded.port}/"
        ) as opened:
            denied, channel = await opened.channel(), await opened.channel()
            with pytest.raises(aio_pika.exceptions.ChannelClosed, match="ACCESS_REFUSED"):
                await denied.default_exchange.publish(aio_pika.Message(b"denied"), theirs)
            exchange = await channel.declare_exchange("alice.aio", "topic", auto_delete=True)
            inbox = await channel.declare_queue(exclusive=True)
            await inbox.bind(exchange, "#")
            messages = [aio_pika.Message(b"%d" % number, user_id="alice") for number in range(100)]
            await asyncio.gather(*(exchange.publish(each, "key") for each in messages))
            async with inbox.iterator() as deliveries:
                for sent in messages:
                    received = await anext(deliveries)
                    await received.ack()
                    assert received.body == sent.body

    asyncio.run(scenario())
    assert drained(direct, theirs) == []


def test_celery_under_the_ready_rules_and_after_a_lock_out(tmp_path, node):
    rules = (ROOT / "rules" / "rabbitmq-celery.yaml").read_text().replace("billing", "celery")
    users = {"app": {"password": "pw", "groups": ["celery"]}}
    with guard(tmp_path, node, rules, users) as gate:
        options = {
            "env": {**os.environ, "BROKER_URL": f"amqp://app:pw@{HOST}:{gate.port}/celery"},
            "cwd": CLIENTS,
        }
        worker = [sys.executable, "-m", "celery", "-A", "celery_tasks", "worker"]
        log = tmp_path / "worker.log"
        with running(
            [*worker, "--pool=solo", "--loglevel=info", "--task-events"],
            log,
            lambda: "ready." in log.read_text(),
            **options,
        ):
            gate.change(
                rules=rules.replace(
                    "rules:\n", "rules:\n  - {users: app, deny: connect}\n"
                ).partition("tests:")[0]
            )
            gate.wait_for("login_failed")
            gate.change(rules=rules)
            eventually(lambda: log.read_text().count("Connected to") > 1)
            done = subprocess.run(
                [sys.executable, "celery_tasks.py"], capture_output=True, text=True, **options
            )
        assert done.stdout.split() == ["5", "9", "1"], done.stderr
        assert {each["action"] for each in gate.events("denied")} == {"connect"}


def test_the_java_client_works_and_recovers_from_an_outage(tmp_path, node, direct, queue):
    theirs = queue("bob.")
    direct.basic_publish("", theirs, b"kept")
    classpath = java.compiled(java.jars(JAVA_CLIENT), CLIENTS / "Scenarios.java")
    log = tmp_path / "java.log"
    # The client's way to the broker, which the test can take away.
    port = free_port()
    listener = {"upstream": {**node.upstream, "address": f"{HOST}:{port}"}}
    with guard(tmp_path, node, listener=listener) as gate, contextlib.ExitStack() as stack:
        argv = [*java.JAVA, "-Xmx64m", "-cp", classpath, "Scenarios", str(gate.port), theirs]
        with haproxy(tmp_path, node.port, port):
            client = stack.enter_context(running(argv, log, lambda: "waiting" in log.read_text()))
        eventually(lambda: len(gate.events("login")) > 1)
        with haproxy(tmp_path, node.port, port):
            assert client.wait(60) == 0, log.read_text()
    lines = [line for line in log.read_text().splitlines() if not line.startswith("SLF4J")]
    assert lines == ["login refused", "received 1000", "purge 403", "waiting", "received again"]
    assert drained(direct, theirs) == [b"kept"]


def test_spring_under_the_ready_rules_and_after_each_kind_of_deny(tmp_path, node_4):
    rules = (ROOT / "rules" / "rabbitmq-team-prefixes.yaml").read_text().partition("tests:")[0]
    users = {"ann": {"password": "ann-pw", "groups": ["orders"]}}
    classpath = java.compiled(java.jars(SPRING), CLIENTS / "SpringApplication.java")
    log, text = tmp_path / "java.log", pika.BasicProperties("text/plain")
    with (
        guard(tmp_path, node_4, rules, users) as gate,
        connect(node_4.port, ACCOUNT, PASSWORD, heartbeat=0) as direct,
    ):
        channel = direct.channel()

        def receives(words, exchange, key):
            channel.basic_publish(exchange, key, words, text)
            return f"received {words}" in log.read_text()

        def both_listeners_work(case):
            eventually(lambda: receives(f"work {case}", "", "orders.work"))
            eventually(lambda: receives(f"event {case}", "amq.topic", "billing.public.paid"))

        def deny_for_a_while(deny, attempts):
            before = len(gate.events("denied"))
            gate.change(rules=f"{rules}  - {{users: ann, {deny}}}\n")
            eventually(lambda: len(gate.events("denied")) >= before + attempts)
            gate.change(rules=rules)
            both_listeners_work(deny)

        argv = [*java.JAVA, "-Xmx96m", "-cp", classpath, "SpringApplication", str(gate.port)]
        with running(argv, log, lambda: "waiting" in log.read_text()):
            assert "answer REQUEST" in log.read_text()
            both_listeners_work("at first")
            assert not gate.events("denied")
            deny_for_a_while("deny: read, queue: orders.work", attempts=6)
            deny_for_a_while('deny: all, queue: "*"', attempts=30)
            deny_for_a_while("deny: connect", attempts=3)


def test_pika_under_the_other_ready_rules(tmp_path, node, direct, queue):
    users = {
        **USERS,
        "guest": {"password": "guest-pw"},
        "rita": {"password": "rita-pw", "groups": ["readers"]},
    }
    private_inboxes, read_only, loopback_guest = (
        (ROOT / "rules" / f"rabbitmq-{name}.yaml").read_text()
        for name in ("private-inboxes", "read-only", "loopback-guest")
    )
    direct.confirm_delivery()
    with guard(tmp_path, node, private_inboxes, users) as gate:
        with connect(gate.port) as alice, connect(gate.port, "bob") as bob:
            alice.channel().queue_declare("inbox.alice", exclusive=True)
            confirming(bob).basic_publish("", "inbox.alice", b"letter")
            with refused():
                bob.channel().basic_get("inbox.alice")
            assert drained(alice.channel(), "inbox.alice") == [b"letter"]
        gate.change(rules=read_only)
        with connect(gate.port, "rita") as rita:
            channel = confirming(rita)
            watching = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(watching, "amq.topic", "news.#")
            direct.basic_publish("amq.topic", "news.today", b"news")
            with refused():
                channel.basic_publish("amq.topic", "news.today", b"forged")
            assert drained(rita.channel(), watching) == [b"news"]
        gate.change(rules=loopback_guest)
        with connect(gate.port, "guest") as guest:
            confirming(guest).basic_publish("", name := queue(), b"local")
        assert drained(direct, name) == [b"local"]
