"""Several real brokers, behind one proxy or a sidecar each."""

import contextlib
import signal

import psutil
import pytest
from confluent_kafka import ShareConsumer

from tests.brokers.kafka.conftest import RULES, USERS
from tests.brokers.kafka.followers import PROGRAMS, follower
from tests.brokers.kafka.librdkafka import Numbered, consumer, settings, take
from tests.brokers.kafka.share_requests import COPIES, configure, create_group
from tests.brokers.kafka.wire import Wire, batch, fetching, producing
from tests.support.gate import gate, serve, write_files
from tests.support.launchers.kafka import kafka
from tests.support.processes import HOST, accepts, eventually, free_port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    more = {"min.insync.replicas": 2, "auto.leader.rebalance.enable": "false"}
    with kafka(tmp_path_factory.mktemp("cluster"), nodes=3, settings=more) as running:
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


def refusal_of(topic, port, user=None, version=11):
    """The answer to a Produce that even a leader would not store, since its checksum is wrong."""
    with Wire(port, user) as wire:
        return wire.ask("Produce", version, **producing(topic, records=batch(b"x")[:-2] + b"y\0"))


def dialled_directly(cluster, pid=None):
    """A process's connections to any broker's own port."""
    ports = {node.port for node in cluster.nodes}
    return [c for c in psutil.Process(pid).net_connections() if c.raddr and c.raddr.port in ports]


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


def hand_over(cluster, topic, replicas):
    """Make the first of these the leader."""
    with Wire(cluster.port) as wire:
        moved = [{"name": topic, "partitions": [{"partition_index": 0, "replicas": replicas}]}]
        wire.ask("AlterPartitionReassignments", 0, topics=moved)
        wire.ask("ElectLeaders", 2, topic_partitions=[{"topic": topic, "partitions": [0]}])
    eventually(lambda: partition_of(cluster, topic).leader_id == replicas[0], 60)


def test_clients_follow_a_new_leader_to_its_port_at_mqgate(cluster, tmp_path):
    topic, first = "ok-moving", free_port(10)
    replicated(cluster, topic, [2, 3])
    shape = behind(cluster.nodes[0], broker_ports=f"{first}-{first + 9}")
    with gate(tmp_path, shape, USERS, RULES, workers=2) as running, contextlib.ExitStack() as stack:
        clients = {
            library: stack.enter_context(follower(library, tmp_path, running.port, topic))
            for library in PROGRAMS
        }
        sent = []
        for turn, replicas in enumerate(([2, 3], [3, 2], [2, 3])):
            hand_over(cluster, topic, replicas)
            for library, client in clients.items():
                sent.append(f"{library}-{turn}")
                client.round_trip(topic, sent[-1])
        for client in clients.values():
            client.wait_for(topic, sent[-1])
            assert client.seen(topic) == sent
            assert not dialled_directly(cluster, client.process.pid)

        # Node 3 leads only the second topic, so the address comes after streamed records.
        replicated(cluster, "ok-staying", [3])
        with Wire(first + 3, "alice") as wire:
            eventually(lambda: wire.produce("ok-staying", bytes(900_000)) == 0)
            named = [{"name": name} for name in (topic, "ok-staying")]
            ids = {
                each.name: each.topic_id for each in wire.ask("Metadata", 12, topics=named).topics
            }
            stale = fetching(ids[topic])["topics"]
            stale[0]["partitions"][0]["current_leader_epoch"] = 0
            fetched = wire.ask("Fetch", 18, topics=stale + fetching(ids["ok-staying"])["topics"])
        assert max(len(each.partitions[0].records or b"") for each in fetched.responses) > 900_000
        refusals = (
            refusal_of(topic, first + 3, "alice"),
            refusal_of(ids[topic], first + 3, "alice", 13),
        )
        for answer in (fetched, *refusals):
            hints = [(each.node_id, each.host, each.port) for each in answer.node_endpoints]
            assert hints == [(2, HOST, first + 2)]


def test_a_share_consumer_reads_from_several_brokers_and_follows_a_leader(cluster, tmp_path):
    names, first = ("ok-queue-1", "ok-queue-2"), free_port(10)
    replicated(cluster, names[0], [2, 3])
    replicated(cluster, names[1], [3, 1])
    with Wire(cluster.port) as wire:
        eventually(lambda: not wire.ask("FindCoordinator", 3, key="ok-queue").error_code, 60)
        coordinator = wire.ask("FindCoordinator", 3, key="ok-queue").port
    with Wire(coordinator) as wire:
        create_group(wire, "ok-queue", *names)
    shape = behind(cluster.nodes[0], broker_ports=f"{first}-{first + 9}")
    with gate(tmp_path, shape, USERS, RULES, workers=2) as running:
        with ShareConsumer({**settings(running.port, "alice"), "group.id": "ok-queue"}) as reader:
            reader.subscribe(list(names))
            seen = set()

            def round_trip(topic, leader, value):
                def has_come():
                    seen.update(each.value() for each in reader.poll(0.1))
                    return value in seen

                with Wire(first + leader, "alice") as wire:
                    eventually(lambda: wire.produce(topic, value) == 0, 60)
                eventually(has_come, 60)

            round_trip(names[0], 2, b"first")
            round_trip(names[1], 3, b"second")
            hand_over(cluster, names[0], [3, 2])
            round_trip(names[0], 3, b"third")
            assert not dialled_directly(cluster)

        # Only the coordinator can list the group's topics, whichever broker gets the change.
        rules = [*RULES, {"users": "alice", "deny": "read", "topic": names[1]}]
        for current, code in (rules, 29), (RULES, 0):
            running.change(rules=current)
            for node in cluster.nodes:
                with Wire(first + node.id, "alice") as wire:
                    assert configure(wire, "ok-queue", {COPIES: True}) == code


def test_a_leader_stops_under_load_and_no_acknowledged_record_is_lost(cluster, tmp_path):
    topic, first = "ok-failover", free_port(10)
    replicated(cluster, topic, [2, 3, 1])
    shape = behind(cluster.nodes[0], broker_ports=f"{first}-{first + 9}")
    with gate(tmp_path, shape, USERS, RULES, workers=2) as running:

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
