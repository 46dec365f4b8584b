"""aio-pika, Celery and the Java client, through mqgate to the real broker."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import aio_pika
import pytest

from tests.bench.measure import haproxy
from tests.brokers.rabbitmq.conftest import drained, guard
from tests.support import java
from tests.support.processes import HOST, ROOT, eventually, free_port, running

CLIENTS = Path(__file__).with_name("clients")
JAVA_CLIENT = "com.rabbitmq:amqp-client:5.38.0"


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


def test_celery_under_the_ready_rules(tmp_path, node):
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
            done = subprocess.run(
                [sys.executable, "celery_tasks.py"], capture_output=True, text=True, **options
            )
        assert done.stdout.split() == ["5", "9", "1"], done.stderr
        assert not gate.events("denied")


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
