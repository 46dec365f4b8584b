"""A real Kafka's own quotas, direct and through mqgate with `login: client`."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.measure import Row
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.launchers.kafka import kafka

QUOTA = 100_000  # bytes a second
RECORD = bytes(20_000)
SECONDS = 12  # the broker measures over 11 s
WARM_UP_TRIPS = 500
# Each flood has a user of its own, since the broker remembers the last one.
NAMES = ("bystander", "limited-direct", "limited-mqgate", "flooder-direct", "flooder-mqgate")
RULES = [{"users": "*", "allow": "write", "topic": "bench"}]


def flood(port, user):
    """In KB a second. The broker stops reading from a client that is over its quota."""
    with Wire(port, user) as wire:
        sent, began = 0, time.monotonic()
        while time.monotonic() - began < SECONDS:
            assert wire.produce("bench", RECORD) == 0
            sent += len(RECORD)
        return sent / 1000 / (time.monotonic() - began)


def round_trip_ms(wire):
    began = time.monotonic()
    assert wire.produce("bench", b"x") == 0
    return 1000 * (time.monotonic() - began)


def wait_beside_flood(port, flooder):
    with Wire(port, "bystander") as wire, ThreadPoolExecutor() as pool:
        for _ in range(WARM_UP_TRIPS):
            round_trip_ms(wire)
        flooding, waits = pool.submit(flood, port, flooder), []
        while not flooding.done():
            waits.append(round_trip_ms(wire))
            time.sleep(0.02)
        flooding.result()
    return statistics.median(waits)


def rows(folder):
    with (
        kafka(folder / "kafka", users={name: f"{name}-pw" for name in NAMES}) as cluster,
        Wire(cluster.port) as admin,
    ):
        node = cluster.nodes[0]
        upstream = {"address": node.sasl_address, "login": "client"}
        with gate(folder, {"protocol": "kafka", "upstream": upstream}, {}, RULES) as running:
            ports = {"mqgate": running.port, "direct": node.sasl_port}
            for way in ports:
                admin.set_quota(f"limited-{way}", QUOTA)
            admin.create("bench")
            ours, theirs = (flood(port, f"limited-{way}") for way, port in ports.items())
            title = "a quota of 100 KB/s on team A: what A gets"
            yield Row(title, "KB/s", [ours], "direct", [theirs], at_most=1.1, at_least=0.9)
            admin.set_quota(None, QUOTA)
            ours, theirs = (
                wait_beside_flood(port, f"flooder-{way}") for way, port in ports.items()
            )
            title = "a default quota of 100 KB/s, and team A floods: team B's median wait"
            yield Row(title, "ms", [ours], "direct", [theirs], at_most=2)
