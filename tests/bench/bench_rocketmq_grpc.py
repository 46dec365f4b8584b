"""RocketMQ over gRPC: the official Java producer, direct, through HAProxy and through mqgate."""

import contextlib
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.brokers.rocketmq.grpc.java import program
from tests.brokers.rocketmq.grpc.real import everything, guarding
from tests.support.launchers.rocketmq import GRPC_PORT, PASSWORD, USERNAME, rocketmq
from tests.support.processes import HOST

ROUNDS = 5
WARM_UP = 60_000
MESSAGES = 10_000
IN_FLIGHT = 64
ONE_BY_ONE = 5000
TOPIC = "bench"
# With the optimising compiler, unlike in the tests: a slow peer would flatter mqgate.
JAVA = ("java", "-XX:+UseSerialGC")


@contextlib.contextmanager
def producer(folder):
    """Yields a function that gives GrpcLoad an order and returns its figures."""
    source = Path(__file__).parent / "clients" / "GrpcLoad.java"
    argv = [*JAVA, *program(source, folder), USERNAME, PASSWORD, TOPIC]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def order(*words):
            print(*words, file=load.stdin, flush=True)
            return [float(word) for word in load.stdout.readline().split()]

        yield order


def added_trips(order, ways):
    """What each way adds to the direct round trip, which noise can make negative."""
    times = order("trips", ONE_BY_ONE, *ways.values())
    for which, each in (("median", times[::2]), ("p99", times[1::2])):
        trips = dict(zip(ways, each, strict=True))
        for way, trip in trips.items():
            yield (which, way), max(1, trip - trips["direct"])


def measure(folder, mode, order):
    """The rounds' figures, by what was measured and by the way to the broker."""
    rules = [everything(USERNAME, TOPIC), *filler_rules("topic")]
    people = {USERNAME: {"password": PASSWORD}}
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        start, java = stack.enter_context, (*JAVA, "-Xmx1g")
        mq = start(rocketmq(folder / "broker", grpc=mode, acl="authentication", java=java))
        mq.create_topic(TOPIC, queues=4)
        gate = start(guarding(folder / "gate", mq, people, rules))
        ways = {"direct": mq.grpc, "mqgate": f"{HOST}:{gate.port}"}
        pids = {"direct": mq.process.pid, "mqgate": gate.process.pid}
        # A local proxy's routes name its own address, so clients would go round HAProxy.
        if mode == "cluster":
            port, pids["HAProxy"] = start(haproxy(folder, GRPC_PORT, upstream_host=mq.host))
            ways["HAProxy"] = f"{HOST}:{port}"
        order("send", WARM_UP, IN_FLIGHT, mq.grpc)
        for endpoint in ways.values():
            order("send", MESSAGES, IN_FLIGHT, endpoint)
        for _ in range(ROUNDS):
            for way, endpoint in ways.items():
                before = cpu_seconds(pids[way])
                [seconds] = order("send", MESSAGES, IN_FLIGHT, endpoint)
                figures["rate", way].append(MESSAGES / seconds)
                figures["CPU", way].append((cpu_seconds(pids[way]) - before) / MESSAGES * 1e6)
            for key, added in added_trips(order, ways) if "HAProxy" in ways else ():
                figures[key].append(added)
        trips = len(figures["median", "mqgate"]) * ONE_BY_ONE
        assert mq.stored(TOPIC, queues=4) == WARM_UP + len(ways) * ((1 + ROUNDS) * MESSAGES + trips)
    return figures


def rows(folder):
    with producer(folder) as order:
        figures = {mode: measure(Path(folder) / mode, mode, order) for mode in ("local", "cluster")}

    def row(mode, name, unit, key, peer, **target):
        ours, theirs = figures[mode][key, "mqgate"], figures[mode][key, peer]
        return Row(f"RocketMQ gRPC, {mode} proxy, 1 KB: {name}", unit, ours, peer, theirs, **target)

    for mode in figures:
        yield row(mode, "throughput", "msg/s", "rate", "direct", at_least=0.6)
    yield row("cluster", "throughput", "msg/s", "rate", "HAProxy", at_least=0.7)
    yield row("cluster", "CPU", "µs/msg", "CPU", "HAProxy")
    for which in ("median", "p99"):
        yield row(
            "cluster", f"added round trip, {which}", "µs", which, "HAProxy", at_most=3, floor=1
        )
