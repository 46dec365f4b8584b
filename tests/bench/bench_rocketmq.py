"""RocketMQ over remoting: the stock Java client, direct, through HAProxy and through mqgate."""

import contextlib
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.brokers.rocketmq import BROKER_PORT, PASSWORD, USERNAME, classpath, rocketmq
from tests.harness.java import compiled
from tests.harness.processes import HOST
from tests.rocketmq.setting import guarding

ROUNDS = 5
TOPIC = "bench"
# Messages in a round, and the threads that share them. 64 is the default of RocketMQ's own tool.
LOADS = {"send": (32_000, 64), "pull": (160_000, 4)}
WARM_UP = 3
ONE_BY_ONE = 2000
# With the optimising compiler, unlike in the tests: a slow peer would flatter mqgate.
JAVA = ("java", "-XX:+UseSerialGC")


@contextlib.contextmanager
def client(folder, mq):
    """Yields a function that gives RemotingLoad an order and returns its figures."""
    source = Path(__file__).parent / "clients" / "RemotingLoad.java"
    argv = [*JAVA, f"-Duser.home={folder}", "-cp", compiled(classpath(), source), source.stem]
    argv += [mq.namesrv, USERNAME, PASSWORD, TOPIC]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def order(*words):
            print(*words, file=load.stdin, flush=True)
            return [float(word) for word in load.stdout.readline().split()]

        yield order


def measure(folder):
    """The rounds' figures, by what was measured and by the way to the broker."""
    own = {"users": USERNAME, "allow": ["read", "write"], "topic": TOPIC, "consumer_group": "load"}
    people = {USERNAME: {"password": PASSWORD}}
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        mq = start(rocketmq(folder / "broker", acl="authentication", java=(*JAVA, "-Xmx1g")))
        mq.create_topic(TOPIC, queues=4)
        gate = start(guarding(folder / "gate", mq, people, [own, *filler_rules("topic")]))
        port, pid = start(haproxy(folder, BROKER_PORT, upstream_host=mq.host))
        ways = {"direct": mq.broker, "HAProxy": f"{HOST}:{port}", "mqgate": f"{HOST}:{gate.port}"}
        pids = {"direct": mq.process.pid, "HAProxy": pid, "mqgate": gate.process.pid}
        order = start(client(folder, mq))
        for what, load in [*LOADS.items()] * WARM_UP:
            order(what, mq.broker, *load)
        for _ in range(ROUNDS):
            for what, (count, threads) in LOADS.items():
                for way, address in ways.items():
                    before = cpu_seconds(pids[way])
                    [seconds] = order(what, address, count, threads)
                    figures[what, way].append(count / seconds)
                    used = cpu_seconds(pids[way]) - before
                    figures[f"{what} CPU", way].append(used / count * 1e6)
            trips = {way: order("trip", address, ONE_BY_ONE, 1) for way, address in ways.items()}
            for way, (median, slowest) in trips.items():
                figures["added median", way].append(max(1, median - trips["direct"][0]))
                figures["p99", way].append(slowest)
        sends = LOADS["send"][0]
        expected = 1 + WARM_UP * sends + ROUNDS * len(ways) * (sends + ONE_BY_ONE)
        assert mq.stored(TOPIC, queues=4) == expected
        assert len(gate.events("login")) == 2, "the producer or the consumer went round mqgate"
    return figures


def rows(folder):
    figures = measure(Path(folder))

    def row(name, unit, key, peer, **target):
        ours, theirs = figures[key, "mqgate"], figures[key, peer]
        return Row(f"RocketMQ remoting, 1 KB: {name}", unit, ours, peer, theirs, **target)

    for what in LOADS:
        yield row(f"{what} throughput", "msg/s", what, "direct", at_least=0.6)
        yield row(f"{what} throughput", "msg/s", what, "HAProxy", at_least=0.7)
        yield row(f"{what} CPU", "µs/msg", f"{what} CPU", "HAProxy")
    yield row("added round trip, median", "µs", "added median", "HAProxy", at_most=3)
    yield row("round trip, p99", "µs", "p99", "HAProxy")
