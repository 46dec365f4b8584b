"""RocketMQ over remoting: the stock Java client, direct, through HAProxy and through mqgate."""

import contextlib
import random
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from tests.bench.measure import Row, cpu_seconds, filler_rules, haproxy
from tests.brokers.rocketmq.clients.raw import Client, java_send, properties, read_frame
from tests.brokers.rocketmq.helpers import guarding
from tests.support.java import compiled
from tests.support.launchers.rocketmq import BROKER_PORT, PASSWORD, USERNAME, classpath, rocketmq
from tests.support.processes import HOST, eventually

ROUNDS = 5
TOPIC = "bench"
# Messages in a round, and the threads that share them. 64 is the default of RocketMQ's own tool.
LOADS = {"send": (32_000, 64), "pull": (160_000, 4)}
WARM_UP = 3
ONE_BY_ONE = 4000  # round trips on each way in a round
# With the optimising compiler, unlike in the tests: a slow peer would flatter mqgate.
JAVA = ("java", "-XX:+UseSerialGC")


@contextlib.contextmanager
def client(folder, mq):
    """Yields a function that gives RemotingLoad an order and returns the seconds it took."""
    source = Path(__file__).parent / "clients" / "RemotingLoad.java"
    argv = [*JAVA, f"-Duser.home={folder}", "-cp", compiled(classpath(), source), source.stem]
    argv += [mq.namesrv, USERNAME, PASSWORD, TOPIC]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:

        def order(*words):
            print(*words, file=load.stdin, flush=True)
            return float(load.stdout.readline())

        yield order


def added_round_trips(ways):
    """In µs, over a direct connection's. The ways take turns, so that all meet the same pauses.

    These use bare sockets: the Java client's hand-overs between threads vary more than a hop costs.
    """
    times, turns, shuffle = {way: [] for way in ways}, list(ways), random.Random(0).shuffle
    with contextlib.ExitStack() as stack:
        ends = {way: address.split(":") for way, address in ways.items()}
        clients = {way: stack.enter_context(Client(int(p), host=h)) for way, (h, p) in ends.items()}
        for number in range(ONE_BY_ONE):
            written = properties(UNIQ_KEY=f"{number:032X}", WAIT="true")
            request = java_send(TOPIC, bytes(1024), USERNAME, PASSWORD, number, i=written)
            shuffle(turns)
            for way in turns:
                began = time.perf_counter()
                clients[way].socket.sendall(request)
                clients[way].stream.peek(1)
                times[way].append((time.perf_counter() - began) * 1e6)
                assert read_frame(clients[way].stream).code == 0
    points = {way: statistics.quantiles(taken, n=100) for way, taken in times.items()}
    # Noise can put a proxy's time under that of the direct connection.
    return {
        (which, way): max(points[way][place] - points["direct"][place], 1)
        for which, place in (("median", 49), ("p99", 98))
        for way in ways
    }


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
                    seconds = order(what, address, count, threads)
                    figures[what, way].append(count / seconds)
                    used = cpu_seconds(pids[way]) - before
                    figures[f"{what} CPU", way].append(used / count * 1e6)
            for key, added in added_round_trips(ways).items():
                figures[key].append(added)
        sends = LOADS["send"][0]
        expected = 1 + WARM_UP * sends + ROUNDS * len(ways) * (sends + ONE_BY_ONE)
        eventually(lambda: mq.stored(TOPIC, queues=4) == expected)
        assert len(gate.events("login")) == 2 + ROUNDS, "a client went round mqgate"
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
    for which in ("median", "p99"):
        yield row(f"added round trip, {which}", "µs", which, "HAProxy", at_most=3)
