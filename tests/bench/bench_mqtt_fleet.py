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
    """Yields a function that waits until all have come online for the nth time."""
    argv, log = [program(), "devices", str(port), str(count), str(version)], folder / "devices.log"
    if authority:
        authority.cert_pem.write_to_path(folder / "ca.pem")
        argv.append(folder / "ca.pem")

    def wait_until_online(times):
        eventually(lambda: log.read_text().count("\n") >= times, MAX_SECONDS, "all devices")

    log.write_text("")
    with running(argv, log, lambda: True):
        yield wait_until_online


def restart_rows(folder, broker, count, users, has_tls):
    """The old process drains all devices, and the new one is started when it has ended."""
    (version, max_qos), authority = BROKERS[broker], trustme.CA() if has_tls else None
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(acknowledging(folder, max_qos))
        config = settings(folder, broker, port, users, authority)
        with serve(config) as old:
            with devices(folder, old.port, 1, version, authority) as wait_until_online:
                wait_until_online(1)  # the first login loads code, which is no cost of a device
            empty = resident_mb(old.process.pid)
            fleet = devices(folder, old.port, count, version, authority)
            wait_until_online = stack.enter_context(fleet)
            wait_until_online(1)
            signalled = time.monotonic()
            old.process.terminate()
            old.process.wait()
            ended = time.monotonic()
        with serve(config) as new:
            wait_until_online(2)
            seconds = time.monotonic() - ended
            each = (resident_mb(new.process.pid) - empty) * 1000 / count
            new.process.kill()
    fleet = f"{count:,} {'TLS ' * has_tls}devices on {broker}"
    drain_time = Limits().drain_time
    yield bounded(f"MQTT time to drain {fleet}", "s", [ended - signalled], drain_time)
    yield bounded(f"MQTT time from the next start until {fleet} are back", "s", [seconds], 30)
    yield bounded(f"MQTT memory for each of {fleet}, idle", "KB", [each], 40 if has_tls else 15)


def rows(folder):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = min(DEVICES, (most - SPARE_DESCRIPTORS) // 2)
    users = users_file(count)
    for broker in BROKERS:
        for has_tls in (False, True):
            (own := folder / f"{broker}{'-tls' * has_tls}").mkdir()
            yield from restart_rows(own, broker, count, users, has_tls)
