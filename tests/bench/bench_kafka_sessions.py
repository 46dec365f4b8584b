"""Kafka: the Java consumer of 500 mostly idle partitions, direct and through mqgate."""

import contextlib
import subprocess
from pathlib import Path

from tests.bench.bench_kafka import JAVA, RULES, USERS, start_broker
from tests.bench.measure import Row
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.java import compiled
from tests.support.launchers.kafka import classpath
from tests.support.processes import HOST, eventually

TOPIC, PARTITIONS = "bench-idle", 500
RECORDS = 100  # in a round
ROUNDS = 5
WARM_UP_ROUNDS = 2


def create_topic(node):
    topic = {"name": TOPIC, "num_partitions": PARTITIONS, "replication_factor": 1}
    latest = [{"partition_index": index, "timestamp": -1} for index in range(PARTITIONS)]

    def is_ready():
        answer = wire.ask(
            "ListOffsets", 7, replica_id=-1, topics=[{"name": TOPIC, "partitions": latest}]
        )
        return not any(each.error_code for each in answer.topics[0].partitions)

    with Wire(node.port) as wire:
        wire.ask("CreateTopics", 5, topics=[topic])
        eventually(is_ready, 300)


def rows(folder):
    program = compiled(classpath(), Path(__file__).parent / "clients" / "IdleConsumer.java")
    with contextlib.ExitStack() as stack:
        node = start_broker(stack, folder / "kafka", {})
        create_topic(node)
        listener = {"protocol": "kafka", "upstream": {"address": node.address}}
        users = {name: {"password": password} for name, password in USERS.items()}
        ours = stack.enter_context(gate(folder / "gate", listener, users, RULES))
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
        argv = [
            *JAVA,
            quiet,
            "-cp",
            program,
            "IdleConsumer",
            node.sasl_address,
            TOPIC,
            str(PARTITIONS),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        client = stack.enter_context(subprocess.Popen(argv, **pipes))
        samples = {ours.port: [], node.sasl_port: []}
        for turn in range(WARM_UP_ROUNDS + ROUNDS):
            for port in sorted(samples, reverse=bool(turn % 2)):
                print(f"{HOST}:{port}", RECORDS, file=client.stdin, flush=True)
                samples[port].append([float(word) for word in client.stdout.readline().split()])
    figures = (("bytes for each record", "bytes", 1.2), ("latency", "ms", None))
    for place, (name, unit, target) in enumerate(figures):
        through, direct = ([each[place] for each in it[WARM_UP_ROUNDS:]] for it in samples.values())
        title = f"Kafka consumer of {PARTITIONS} idle partitions, {name}"
        yield Row(title, unit, through, "direct", direct, at_most=target)
