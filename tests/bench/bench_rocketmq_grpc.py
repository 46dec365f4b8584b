"""RocketMQ over gRPC: the official Java producer, direct, through HAProxy and through mqgate."""

import contextlib
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.bench.measure import Row, filler_rules, haproxy
from tests.brokers.rocketmq import GRPC_PORT, PASSWORD, USERNAME, rocketmq
from tests.harness.processes import HOST
from tests.rocketmq.grpc.java import program
from tests.rocketmq.grpc.real import everything, guarding

ROUNDS = 5
WARM_UP = 60_000
MESSAGES = 10_000
IN_FLIGHT = 64
ONE_BY_ONE = 1000
TOPIC = "bench"
# With the optimising compiler, unlike in the tests: a slow peer would flatter mqgate.
JAVA = ("java", "-XX:+UseSerialGC")


@contextlib.contextmanager
def producer(folder):
    """Yields a function that sends messages to an endpoint, and returns the seconds it took."""
    argv = [*JAVA, *program(Path(__file__).parent / "clients" / "GrpcLoad.java", folder)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def send(endpoint, count, in_flight):
            print(
                endpoint, USERNAME, PASSWORD, TOPIC, count, in_flight, file=load.stdin, flush=True
            )
            return float(load.stdout.readline())

        yield send


def measure(folder, mode, send):
    """For each way to the broker: messages a second and round trips in µs."""
    rules = [everything(USERNAME, TOPIC), *filler_rules("topic")]
    with contextlib.ExitStack() as stack:
        mq = stack.enter_context(
            rocketmq(folder / "broker", grpc=mode, acl="authentication", java=(*JAVA, "-Xmx1g"))
        )
        mq.create_topic(TOPIC, queues=4)
        people = {USERNAME: {"password": PASSWORD}}
        gate = stack.enter_context(guarding(folder / "gate", mq, people, rules))
        ways = {"direct": mq.grpc, "mqgate": f"{HOST}:{gate.port}"}
        # A local proxy's routes name its own address, so clients would go round HAProxy.
        if mode == "cluster":
            port, _ = stack.enter_context(haproxy(folder, GRPC_PORT, upstream_host=mq.host))
            ways["HAProxy"] = f"{HOST}:{port}"
        send(mq.grpc, WARM_UP, IN_FLIGHT)
        rates, trips = defaultdict(list), defaultdict(list)
        for endpoint in ways.values():
            send(endpoint, MESSAGES, IN_FLIGHT)
        for _ in range(ROUNDS):
            for way, endpoint in ways.items():
                rates[way].append(MESSAGES / send(endpoint, MESSAGES, IN_FLIGHT))
                trips[way].append(send(endpoint, ONE_BY_ONE, 1) / ONE_BY_ONE * 1e6)
        sent = WARM_UP + len(ways) * (MESSAGES + ROUNDS * (MESSAGES + ONE_BY_ONE))
        assert mq.stored(TOPIC, queues=4) == sent
    return rates, trips


def rows(folder):
    with producer(folder) as send:
        for mode in ("local", "cluster"):
            rates, trips = measure(Path(folder) / mode, mode, send)
            name = f"RocketMQ gRPC, {mode} proxy, 1 KB"
            for peer, least in (("direct", 0.6), ("HAProxy", 0.7)):
                if peer in rates:
                    ours, theirs = rates["mqgate"], rates[peer]
                    yield Row(f"{name}: throughput", "msg/s", ours, peer, theirs, at_least=least)
            yield Row(f"{name}: mean round trip", "µs", trips["mqgate"], "direct", trips["direct"])
