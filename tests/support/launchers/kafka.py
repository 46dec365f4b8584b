"""Real Kafka nodes in KRaft mode, from their Maven Central jars, on loopback."""

import base64
import contextlib
import subprocess
import uuid
from pathlib import Path

from tests.support.java import JAVA, compiled, jars
from tests.support.processes import HOST, accepts, eventually, free_port

CURRENT = "4.4.0"
PREVIOUS = "3.9.1"
LOGGER = "org.slf4j:slf4j-simple:1.7.36"
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
# Test topics are small, and nothing should wait for a default made for a large cluster.
QUICK = {
    "log.retention.ms": -1,  # the raw client's records carry a fixed, old time
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.share.heartbeat.interval.ms": 500,
    "group.share.min.heartbeat.interval.ms": 500,
    "group.streams.heartbeat.interval.ms": 500,
    "group.streams.min.heartbeat.interval.ms": 500,
    "group.streams.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "log.index.size.max.bytes": 1 << 18,
    "broker.heartbeat.interval.ms": 500,
    "num.network.threads": 1,
    "num.io.threads": 2,
}


def classpath(version=CURRENT):
    """The broker and the client; for the current version, the command-line tools too."""
    tools = [f"org.apache.kafka:kafka-tools:{version}"] if version == CURRENT else []
    return jars(f"org.apache.kafka:kafka_2.13:{version}", *tools, LOGGER)


class Node:
    """`port` needs no login. `sasl_port` is open if the cluster has `users`."""

    def __init__(self, cluster, number, port=None):
        self.cluster = cluster
        self.id = number
        self.port = port or free_port()
        self.sasl_port = free_port()
        self.tls_port = free_port()
        self.other_ports = {name: free_port() for name in cluster.advertising}
        self.address = f"{HOST}:{self.port}"
        self.sasl_address = f"{HOST}:{self.sasl_port}"
        self.folder = cluster.folder / f"node{number}"
        self.log = self.folder / "kafka.log"
        self.process = None

    def settings(self):
        cluster = self.cluster
        listeners = {"PLAINTEXT": self.port}
        with_logins = ("SASL_PLAINTEXT", *self.other_ports)
        copies = min(len(cluster.nodes), 3)
        settings = {
            **QUICK,
            "node.id": self.id,
            # One controller is enough, so any other node can be stopped without an election.
            "process.roles": "broker,controller" if self.id == 1 else "broker",
            "controller.quorum.voters": f"1@{HOST}:{cluster.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL"
            + "".join(f",{name}:SASL_PLAINTEXT" for name in with_logins),
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "share.coordinator.state.topic.replication.factor": copies,
        }
        if cluster.users:
            listeners["SASL_PLAINTEXT"] = self.sasl_port
            entries = " ".join(f'user_{name}="{word}"' for name, word in cluster.users.items())
            settings["sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
            for name in with_logins:
                jaas = f"listener.name.{name.lower()}.{{}}.sasl.jaas.config".format
                settings |= {
                    jaas("plain"): f"{PLAIN_MODULE} required {entries};",
                    jaas("scram-sha-256"): f"{SCRAM_MODULE} required;",
                    jaas("scram-sha-512"): f"{SCRAM_MODULE} required;",
                }
        if "ssl.keystore.location" in cluster.settings:
            listeners["SSL"] = self.tls_port
        settings["advertised.listeners"] = _listed(listeners | cluster.advertising)
        listeners |= self.other_ports
        if self.id == 1:
            listeners["CONTROLLER"] = cluster.controller_port
        return {**settings, "listeners": _listed(listeners), **cluster.settings}

    def launch(self):
        cluster = self.cluster
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings().items()))
        program = compiled(classpath(cluster.version), Path(__file__).with_name("KafkaNode.java"))
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        argv = [*cluster.prefix, *cluster.java, quiet, "-cp", program, "KafkaNode"]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*argv, properties, cluster.id],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def wait(self):
        def settled():
            return self.process.poll() is not None or b"node is serving" in self.log.read_bytes()

        with contextlib.suppress(TimeoutError):
            eventually(settled, 240)
        if self.process.poll() is not None or not (self.cluster.prefix or accepts(self.port)):
            raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-4000:]}")

    def start(self):
        self.launch()
        self.wait()

    def stop(self):
        """A controlled shutdown, in which the node hands its partitions over."""
        self.process.terminate()
        self.process.wait(120)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def _listed(listeners):
    return ",".join(f"{name}://{HOST}:{port}" for name, port in listeners.items())


class Cluster:
    def __init__(self, folder, version, users, settings, advertising, java, prefix):
        self.folder = Path(folder)
        self.version = version
        self.users = users
        self.settings = settings
        self.advertising = advertising
        self.java = java
        self.prefix = prefix
        self.id = base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")
        self.controller_port = free_port()
        self.nodes = []

    def add_node(self, port=None):
        """One more node, not yet started."""
        self.nodes.append(Node(self, len(self.nodes) + 1, port))
        return self.nodes[-1]

    @property
    def port(self):
        return self.nodes[0].port

    @property
    def address(self):
        return self.nodes[0].address


@contextlib.contextmanager
def kafka(
    folder,
    version=CURRENT,
    nodes=1,
    *,
    users=None,
    authorizer=False,
    settings=None,
    advertising=None,
    port=None,
    java=(*JAVA, "-Xmx384m"),
    prefix=(),
):
    """A running cluster. `users` maps names to PLAIN passwords; `prefix` goes before `java`.

    With `authorizer`, Kafka's own ACLs hold for those users, and `port` is a super user's way in.
    `advertising` adds SASL listeners, each by name with the port of a relay that it sends clients
    to; `Node.other_ports` has the ports that they listen on.
    """
    settings = dict(settings or {})
    if authorizer:
        settings["authorizer.class.name"] = (
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        )
        settings.setdefault("super.users", "User:ANONYMOUS")
    cluster = Cluster(folder, version, users, settings, advertising or {}, java, prefix)
    for number in range(nodes):
        cluster.add_node(port if number == 0 else None)
    try:
        for node in cluster.nodes:
            node.launch()
        for node in cluster.nodes:
            node.wait()
        yield cluster
    finally:
        for node in cluster.nodes:
            node.kill()
