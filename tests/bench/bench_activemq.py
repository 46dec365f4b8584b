"""ActiveMQ 5.17 with one producer and one consumer of non-persistent 1 KB messages on a queue.

OpenWire is driven by the Java client with its default settings, and STOMP by bare sockets.
"""

import contextlib
import socket
import subprocess
import threading
import time
from collections import defaultdict

import psutil

from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.support.gate import gate
from tests.support.java import compiled
from tests.support.launchers.activemq import activemq, classpath
from tests.support.processes import HOST, ROOT

ROUNDS = 15  # single rounds differ by a factor of two
MESSAGES = 60_000
PINGS = 3000
USERS = {"bench": {"password": "bench-pw"}}
RULES = [*filler_rules("queue"), {"users": "bench", "allow": "all", "queue": "bench"}]
# With the optimising compiler, as in production.
JAVA = ("java", "-XX:+UseSerialGC", "-Xmx768m")


@contextlib.contextmanager
def jms_load():
    path = compiled(classpath(), ROOT / "tests/brokers/activemq/clients/Load.java")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*JAVA, "-cp", path, "Load"], text=True, **pipes) as process:

        def run(*words):
            print(*words, file=process.stdin, flush=True)
            return [float(number) for number in process.stdout.readline().split()]

        try:
            yield run
        finally:
            process.kill()


def stomp_socket(port):
    link = socket.create_connection((HOST, port), timeout=120)
    link.sendall(b"CONNECT\naccept-version:1.2\nlogin:bench\npasscode:bench-pw\n\n\0")
    while b"\0" not in (answer := link.recv(4096)):
        assert answer
    return link


def stomp_stream(port, count):
    batch = (b"SEND\ndestination:/queue/bench\ncontent-length:1024\n\n" + b"x" * 1024 + b"\0") * 100
    with stomp_socket(port) as producer, stomp_socket(port) as consumer:
        consumer.sendall(b"SUBSCRIBE\nid:1\ndestination:/queue/bench\n\n\0")
        sender = threading.Thread(
            target=lambda: [producer.sendall(batch) for _ in range(count // 100)]
        )
        began = time.perf_counter()
        sender.start()
        left = count
        while left > 0:
            data = consumer.recv(1 << 18)
            assert data
            left -= data.count(b"\0")
        sender.join()
        return time.perf_counter() - began


def throughput(title, stream, ports, proxy, broker):
    rates, ours, brokers = defaultdict(list), [], []
    for port in [*ports.values()] * 2:
        stream(port, MESSAGES // 2)
    for _ in range(ROUNDS):
        for way, port in ports.items():
            before = cpu_seconds(proxy.process.pid), process_seconds(broker)
            rates[way].append(MESSAGES / stream(port, MESSAGES))
            if way == "mqgate":
                ours.append((cpu_seconds(proxy.process.pid) - before[0]) / MESSAGES * 1e6)
                brokers.append((process_seconds(broker) - before[1]) / MESSAGES * 1e6)
    for peer, target in (("direct", 0.7), ("HAProxy", 0.8)):
        name = f"{title} throughput, 1 KB"
        yield Row(name, "messages/s", rates["mqgate"], peer, rates[peer], at_least=target)
    yield Row(f"{title} CPU a message, 1 KB", "µs", ours, "the broker", brokers, at_most=1)


def process_seconds(broker):
    """Unlike `cpu_seconds`, this counts the threads that ended with their connections."""
    return sum(psutil.Process(broker.process.pid).cpu_times()[:2])


def latency(load, ports):
    added = defaultdict(list)
    for _ in range(ROUNDS):
        times = {way: load("ping", port, PINGS) for way, port in ports.items()}
        for way in ("mqgate", "HAProxy"):
            for index, label in enumerate(("median", "p99")):
                # Noise can put a proxy ahead of the direct connection.
                added[way, label].append(max(times[way][index] - times["direct"][index], 1))
    for label in ("median", "p99"):
        name = f"ActiveMQ OpenWire added round trip, {label}"
        yield Row(name, "µs", added["mqgate", label], "HAProxy", added["HAProxy", label], at_most=3)


def rows(folder):
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(activemq(folder / "broker", java=JAVA))
        listeners = [broker.listener("openwire"), broker.listener("stomp")]
        proxy = stack.enter_context(gate(folder, listeners, USERS, RULES))
        load = stack.enter_context(jms_load())

        def ways(protocol, direct):
            plain, _ = stack.enter_context(haproxy(folder, direct))
            return {"direct": direct, "HAProxy": plain, "mqgate": proxy.ports[protocol]}

        def jms_stream(port, count):
            return load("stream", port, count)[0]

        ports = ways("openwire", broker.openwire_port)
        yield from throughput("ActiveMQ OpenWire", jms_stream, ports, proxy, broker)
        yield from latency(load, ports)
        ports = ways("stomp", broker.stomp_port)
        yield from throughput("ActiveMQ STOMP", stomp_stream, ports, proxy, broker)
