"""A fleet of MQTT devices across a restart of mqgate: the time until all are back, and memory.

Each device has its own address, user and password hash, under the ready rules for devices.
The broker only acknowledges. clients/mqtt_fleet.go has what a device does.
"""

import contextlib
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trustme

from mqgate.config import Limits
from mqgate.editing.users import stored
from mqgate.identity.hashes import ScramVerifier
from mqgate.wire.mqtt.codes import V3_1_1, V5
from tests.bench.bench_server import bounded
from tests.bench.measure import resident_mb
from tests.support.gate import serve, write_files
from tests.support.java import cached, run_tool
from tests.support.processes import HOST, ROOT, accepts, eventually, free_port, running

DEVICES = 10_000
MAX_SECONDS = 120
SPARE_DESCRIPTORS = 100
# The newest protocol level and the highest QoS of each.
BROKERS = {"RabbitMQ": (V5, 1), "ActiveMQ": (V3_1_1, 2)}
SOURCE = Path(__file__).with_name("clients") / "mqtt_fleet.go"


def program():
    def build(folder):
        run_tool(["go", "build", "-o", folder / "mqtt_fleet", SOURCE])

    return cached([SOURCE.read_text()], build) / "mqtt_fleet"


def users_file(count):
    """As `mqgate user add` writes it, but with one second hash for all: no login here needs it."""
    _, second = stored(b"unused", recoverable=False)["password_hash"]

    def entry(number):
        first = ScramVerifier.derive("SCRAM-SHA-256", b"device-%d-pw" % number).text
        hashes = f"    password_hash:\n      - {first}\n      - {second}\n"
        return f"  device-{number}:\n{hashes}    groups: [devices]\n"

    with ThreadPoolExecutor() as pool:
        return "users:\n" + "".join(pool.map(entry, range(count)))


@contextlib.contextmanager
def acknowledging(folder, max_qos):
    """The port of a broker that is as quick as can be."""
    port = free_port()
    argv = [program(), "broker", str(port), str(max_qos)]
    with running(argv, folder / "broker.log", lambda: accepts(port)):
        yield port


def settings(folder, broker, port, users, authority):
    upstream = {"address": f"{HOST}:{port}", "username": "mqgate", "password": "mqgate-pw"}
    listener = {"protocol": "mqtt", "broker_type": broker.lower(), "upstream": upstream}
    if authority:
        pem = folder / "tls.pem"
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem)
        listener["tls"] = {"cert": str(pem), "key": str(pem)}
    rules = (ROOT / "rules" / f"{broker.lower()}-devices.yaml").read_text()
    return write_files(folder, listener, users, rules)


@contextlib.contextmanager
def devices(folder, port, count, version, authority):
    """Yields a function that waits until all are online."""
    argv, log = [program(), "devices", str(port), str(count), str(version)], folder / "devices.log"
    if authority:
        authority.cert_pem.write_to_path(folder / "ca.pem")
        argv.append(folder / "ca.pem")

    log.write_text("")
    with running(argv, log, lambda: True):
        yield lambda: eventually(lambda: "failed_attempts" in log.read_text(), MAX_SECONDS)


def restart_rows(folder, broker, count, users, has_tls):
    """The two halves of a restart, in the order that has the fleet connect only once.

    mqgate starts while every device is dialling its closed port. When all are in, it is drained.
    """
    (version, max_qos), authority = BROKERS[broker], trustme.CA() if has_tls else None
    with acknowledging(folder, max_qos) as port:
        config = settings(folder, broker, port, users, authority)
        with serve(config) as old, devices(folder, old.port, 1, version, authority) as wait:
            wait()  # the first login loads code, which is no cost of a device
            empty = resident_mb(old.process.pid)
        with devices(folder, old.port, count, version, authority) as wait:
            began = time.monotonic()
            with serve(config) as new:
                wait()
                until_back = time.monotonic() - began
                each = (resident_mb(new.process.pid) - empty) * 1000 / count
                began = time.monotonic()
                new.process.terminate()
                new.process.wait()
                drain = time.monotonic() - began
    fleet = f"{count:,} {'TLS ' * has_tls}devices on {broker}"
    yield bounded(f"MQTT time from a restart until {fleet} are back", "s", [until_back], 30)
    yield bounded(f"MQTT time to drain {fleet}", "s", [drain], Limits().drain_time)
    yield bounded(f"MQTT memory for each of {fleet}, idle", "KB", [each], 40 if has_tls else 15)


def rows(folder):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = min(DEVICES, (most - SPARE_DESCRIPTORS) // 2)
    users = users_file(count)
    for broker in BROKERS:
        for has_tls in (False, True):
            (own := folder / f"{broker}{'-tls' * has_tls}").mkdir()
            yield from restart_rows(own, broker, count, users, has_tls)
