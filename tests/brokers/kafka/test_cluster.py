"""Several real brokers, behind one proxy or a sidecar each."""

import contextlib
import signal

import psutil
import pytest

from tests.brokers.kafka.conftest import RULES, USERS
from tests.brokers.kafka.librdkafka import Numbered, consumer, take
from tests.brokers.kafka.wire import Wire, batch, producing
from tests.support.gate import gate, serve, write_files
from tests.support.launchers.kafka import kafka
from tests.support.processes import HOST, accepts, eventually, free_port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {"min.insync.replicas": 2, "auto.leader.rebalance.enable": "false"}
    with kafka(tmp_path_factory.mktemp("cluster"), nodes=3, settings=settings) as running:
        yield running


def behind(node, **more):
    return {"protocol": "kafka", "upstream": {"address": node.address}, **more}


def advertised_addresses(port):
    with Wire(port, "alice") as wire:
        return {each.node_id: (each.host, each.port) for each in wire.metadata().brokers}


def partition_of(cluster, topic):
    with Wire(cluster.port) as wire:
        return wire.metadata(topic).topics[0].partitions[0]


def replicated(cluster, topic, brokers):
    with Wire(cluster.port) as wire:
        eventually(lambda: len(wire.metadata().brokers) >= 3, 60)
        wire.create(topic, brokers=brokers)
    eventually(lambda: len(partition_of(cluster, topic).isr_nodes) == len(brokers), 60)


def refusal_of(topic, port, user=None):
    """The answer to a Produce that even a leader would not store, since its checksum is wrong."""
    with Wire(port, user) as wire:
        return wire.ask("Produce", 11, **producing(topic, records=batch(b"x")[:-2] + b"y\0"))


def dialled_directly(cluster):
    """This process's connections to any broker's own port."""
    ports = {node.port for node in cluster.nodes}
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port in ports]


def read_back(port, topic, count):
    with consumer(port, topic) as reader:
        return [take(reader).value() for _ in range(count)]


def test_sidecars_send_clients_to_each_other(cluster, tmp_path):
    replicated(cluster, "ok-sidecars", [3, 1, 2])
    tens = free_port(20) // 10 + 1
    ports = {node.id: tens * 10 + node.id for node in cluster.nodes}
    with contextlib.ExitStack() as stack:
        for node in cluster.nodes:
            shape = {"listen": f"{HOST}:{ports[node.id]}", "sidecars": f"{HOST}:{tens}{{id}}"}
            stack.enter_context(gate(tmp_path / str(node.id), behind(node, **shape), USERS, RULES))
        assert advertised_addresses(ports[1]) == {
            node: (HOST, port) for node, port in ports.items()
        }
        numbered = Numbered(ports[1], "ok-sidecars")
        numbered.keep_on()
        sent = numbered.finish()
        assert read_back(ports[2], "ok-sidecars", len(sent)) == sent
        assert not dialled_directly(cluster)


def test_a_leader_stops_under_load_and_no_acknowledged_record_is_lost(cluster, tmp_path):
    topic, first = "ok-failover", free_port(10)
    replicated(cluster, topic, [2, 3, 1])
    shape = behind(cluster.nodes[0], broker_ports=f"{first}-{first + 9}")
    with gate(tmp_path, shape, USERS, RULES, workers=2) as running:
        # The broker's refusal names the leader's address here, and mqgate's does not.
        eventually(lambda: refusal_of(topic, cluster.port).node_endpoints, 60)
        ours = refusal_of(topic, running.port, "alice")
        assert (ours.responses[0].partition_responses[0].error_code, ours.node_endpoints) == (6, [])

        def in_sync():
            numbered.send()  # the load goes on while the cluster is watched
            return partition_of(cluster, topic).isr_nodes

        numbered = Numbered(running.port, topic)
        numbered.keep_on()
        # Node 2 leads, and hands over to node 3.
        for node, how in ((cluster.nodes[1], signal.SIGTERM), (cluster.nodes[2], signal.SIGKILL)):
            node.process.send_signal(how)
            eventually(lambda node=node: node.id not in in_sync(), 120)
            node.process.wait(120)
            node.start()
            eventually(lambda: len(partition_of(cluster, topic).isr_nodes) == 3, 120)
            numbered.keep_on()
        sent = numbered.finish()
        assert read_back(running.port, topic, len(sent)) == sent
        assert not dialled_directly(cluster)


def test_a_broker_that_joins_gets_a_port_and_keeps_it_across_restarts(cluster, tmp_path):
    first = free_port(10)
    shape = behind(cluster.nodes[0], broker_ports=f"{first}-{first + 9}")
    config = write_files(tmp_path, shape, USERS, RULES)
    with serve(config) as running:
        assert 4 not in advertised_addresses(running.port)
        cluster.add_node().start()
        assert eventually(lambda: advertised_addresses(running.port).get(4), 60) == (
            HOST,
            first + 4,
        )
        replicated(cluster, "ok-joined", [4, 1])
    with serve(config):
        eventually(lambda: accepts(first + 4))
        with Wire(first + 4, "alice") as wire:
            eventually(lambda: wire.produce("ok-joined", b"x") == 0)
