"""How closely a quota holds, what a bystander notices of it, and what it costs.

AMQP, to a stand-in for the broker that has a process for each connection.
"""

import contextlib
import itertools
import json
import math
import statistics
import time

import httpx

from tests.bench.bench_fairness import ForkingStandIn, forked, round_trip_ms, send
from tests.bench.measure import Row, cpu_seconds
from tests.support.drivers import Amqp
from tests.support.gate import gate
from tests.support.processes import HOST, free_port
from tests.system.admin.helpers import metric
from tests.system.soak.traffic import RULES, USERS

FLOOD_SECONDS = 20
FLOODERS = 4
FLOODS = {"bytes_in": (1_000_000, "B/s"), "messages_in": (2000, "messages/s")}
BODY = b"." * 200
ROUNDS = 15
ROUND_TRIPS = 3000
UNREACHED = {"bytes_in": "1GB/s", "bytes_out": "1GB/s", "messages_in": "10000000/s"}


def rules_with(quota):
    return json.dumps({"rules": RULES, "quotas": [{"users": "alice", **quota}]})


def flood(port):
    client = Amqp.connect(port, "alice")
    send(client.socket, itertools.repeat(client.message("ok-1", BODY) * 100), math.inf)


def median_round_trip(bystander, seconds):
    waits, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        waits.append(round_trip_ms(bystander))
        time.sleep(0.002)
    return statistics.median(waits)


def flood_rows(folder, listener, key):
    rate, unit = FLOODS[key]
    admin = {"listen": f"{HOST}:{free_port()}", "user_metrics": 2}
    rules = rules_with({key: f"{rate}/s"})
    with contextlib.ExitStack() as stack:
        running = stack.enter_context(gate(folder, listener, USERS, rules, workers=2, admin=admin))
        bystander = stack.enter_context(Amqp.connect(running.port, "bob"))
        alone = median_round_trip(bystander, FLOOD_SECONDS / 4)
        began = time.monotonic()
        for _ in range(FLOODERS):
            stack.enter_context(forked(flood, running.port))
        beside = median_round_trip(bystander, FLOOD_SECONDS)
        seconds = time.monotonic() - began
        text = httpx.get(f"http://{admin['listen']}/metrics", trust_env=False).text
    if key == "bytes_in":
        used = metric(text, "user_bytes_total", user="alice", direction="in")
    else:
        used = metric(text, "user_messages_total", user="alice")
    title = f"{key}: a flood on {FLOODERS} connections and 2 workers, over {FLOOD_SECONDS} s"
    yield Row(title, unit, [used / seconds], "the quota", [rate], at_most=1.1, at_least=0.9)
    yield Row(f"{key}: a bystander's median round trip", "ms", [beside], "alone", [alone], 2)


def cpu_row(folder, listener):
    """One message at a time, since a quota is paid for on each read. Two users of one process."""
    with (
        gate(folder, listener, USERS, rules_with(UNREACHED)) as running,
        Amqp.connect(running.port, "alice") as limited,
        Amqp.connect(running.port, "bob") as free,
    ):
        costs = {limited: [], free: []}
        for _, client in itertools.product(range(ROUNDS), costs):
            before = cpu_seconds(running.process.pid)
            for _ in range(ROUND_TRIPS):
                round_trip_ms(client)
            costs[client].append(1e6 * (cpu_seconds(running.process.pid) - before) / ROUND_TRIPS)
        assert not running.events("throttled")
    title = "CPU of a confirmed message, with no quota reached"
    return Row(title, "µs", costs[limited], "none set", costs[free], at_most=1.05)


def rows(folder):
    with ForkingStandIn("amqp") as broker, forked(broker.serve_forever):
        for key in FLOODS:
            yield from flood_rows(folder / key, broker.listener, key)
        yield cpu_row(folder / "cpu", broker.listener)
