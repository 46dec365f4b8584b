"""Kafka: the Java client and a real broker, direct, through HAProxy and through mqgate."""

import contextlib
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import trustme

from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.brokers.kafka import classpath, kafka
from tests.harness.gate import gate
from tests.harness.java import compiled
from tests.harness.processes import HOST, free_port
from tests.kafka.wire import Wire

ROUNDS = 5
STORED = 50_000  # records of 1 KB in the topic that is read
RECORDS = {"produce": 50_000, "fetch": 4 * STORED}
ONE_BY_ONE = 1000
# With the optimising compiler, unlike in the tests: a slow peer would flatter mqgate.
JAVA = ("java", "-XX:+UseSerialGC", "-Xmx1g")
USERS = {"alice": "alice-pw"}
RULES = [{"users": "alice", "allow": ["read", "write"], "topic": "bench-*"}, *filler_rules("topic")]


class Way(NamedTuple):
    port: int
    pid: int | None = None
    protocol: str = "SASL_PLAINTEXT"


@contextlib.contextmanager
def client(authority_file):
    """Yields a function that runs one job, and returns its seconds."""
    program = compiled(classpath(), Path(__file__).parent / "clients" / "KafkaLoad.java")
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    argv = [*JAVA, quiet, "-cp", program, "KafkaLoad", authority_file]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def run(job, way, topic, count):
            print(
                job, f"{HOST}:{way.port}", way.protocol, topic, count, file=load.stdin, flush=True
            )
            return [float(word) for word in load.stdout.readline().split()]

        yield run


def start_ways(stack, folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    pem = folder / "proxy.pem"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
    relayed = {"RELAYED": free_port(), "RELAYEDTLS": free_port()}
    cluster = stack.enter_context(
        kafka(
            folder / "kafka",
            users=USERS,
            java=JAVA,
            advertising=relayed,
            settings={
                "log.retention.check.interval.ms": 1000,
                "log.segment.delete.delay.ms": 0,
                "log.initial.task.delay.ms": 0,
            },
        )
    )
    node = cluster.nodes[0]
    with Wire(node.port) as wire:
        wire.create("bench-read")
        wire.create("bench-written", settings={"retention.bytes": 1, "segment.bytes": 256 << 20})
    plain = haproxy(folder, node.other_ports["RELAYED"], relayed["RELAYED"])
    secure = haproxy(folder, node.other_ports["RELAYEDTLS"], relayed["RELAYEDTLS"], pem)
    listener = {"protocol": "kafka", "upstream": {"address": node.address}}
    listeners = [listener, {**listener, "name": "tls", "tls": {"cert": str(pem), "key": str(pem)}}]
    users = {name: {"password": password} for name, password in USERS.items()}
    ours = stack.enter_context(gate(folder / "gate", listeners, users, RULES))
    return {
        "direct": Way(node.sasl_port),
        "HAProxy": Way(*stack.enter_context(plain)),
        "mqgate": Way(ours.port, ours.process.pid),
        "HAProxy, TLS": Way(*stack.enter_context(secure), "SASL_SSL"),
        "mqgate, TLS": Way(ours.ports["tls"], ours.process.pid, "SASL_SSL"),
    }


def one_round(run, ways, figures):
    for job, topic in (("produce", "bench-written"), ("fetch", "bench-read")):
        megabytes = RECORDS[job] / 1000
        for name, way in ways.items():
            before = way.pid and cpu_seconds(way.pid)
            (seconds,) = run(job, way, topic, RECORDS[job])
            figures[job, "rate", name].append(megabytes / seconds)
            if way.pid:
                figures[job, "cpu", name].append((cpu_seconds(way.pid) - before) * 1e3 / megabytes)
    for name in ("direct", "HAProxy", "mqgate"):
        times = run("one-by-one", ways[name], "bench-written", ONE_BY_ONE)
        for which, seconds in zip(("median", "p99"), times, strict=True):
            figures["trip", which, name].append(seconds * 1e6)


def rows(folder):
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        ways = start_ways(stack, Path(folder))
        run = stack.enter_context(client(Path(folder) / "ca.pem"))
        run("produce", ways["direct"], "bench-read", STORED)
        one_round(run, ways, defaultdict(list))  # to warm the JVMs
        for _ in range(ROUNDS):
            one_round(run, ways, figures)

    def row(name, unit, key, peer, ours="mqgate", **target):
        return Row(f"Kafka {name}", unit, figures[*key, ours], peer, figures[*key, peer], **target)

    for job in RECORDS:
        cpu, rate = (job, "cpu"), (job, "rate")
        yield row(f"{job}, CPU", "ms/MB", cpu, "HAProxy", at_most=2)
        yield row(f"{job} with TLS, CPU", "ms/MB", cpu, "HAProxy, TLS", "mqgate, TLS", at_most=2)
        yield row(f"{job}, throughput", "MB/s", rate, "HAProxy", at_least=0.9)
        yield row(f"{job}, throughput", "MB/s", rate, "direct")
    for which in ("median", "p99"):
        direct = figures["trip", which, "direct"]
        # Noise can put a proxy's time under that of the direct connection.
        ours, theirs = (
            [
                max(via - base, 1)
                for via, base in zip(figures["trip", which, way], direct, strict=True)
            ]
            for way in ("mqgate", "HAProxy")
        )
        yield Row(f"Kafka added round trip, {which}", "µs", ours, "HAProxy", theirs, at_most=3)
