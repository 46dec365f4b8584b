"""mqgate at work before a real broker: creation, revocation, reloads and faults."""

import os
import signal

import psutil
import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.librdkafka import Numbered, consumer, take
from tests.brokers.kafka.wire import Wire, batch, fetching, frame, producing, values
from tests.support.gate import gate, serve, write_files
from tests.support.processes import eventually


def test_naming_a_topic_creates_it_only_for_one_who_may_create(shared_gate, direct):
    for version in (0, 3, 12):
        name = f"ok-named-{version}"
        with Wire(shared_gate.port, "reader") as wire:
            answer = wire.ask("Metadata", version, topics=[{"name": f"{name}-by-reader"}])
            assert answer.topics[0].error_code == 29
        with Wire(shared_gate.port, "alice") as wire:
            wire.ask("Metadata", version, topics=[{"name": f"no-{name}"}, {"name": name}])
        eventually(lambda name=name: direct.metadata(name).topics[0].error_code == 0)
        others = direct.metadata(f"{name}-by-reader", f"no-{name}").topics
        assert [topic.error_code for topic in others] == [3, 3]


def test_a_partly_denied_deletion_deletes_only_its_allowed_part(shared_gate, direct, topics):
    known = direct.ask("Metadata", 12, topics=[{"name": name} for name in topics]).topics
    with Wire(shared_gate.port, "alice") as wire:
        ids = [{"topic_id": topic.topic_id} for topic in known]
        answer = wire.ask("DeleteTopics", 6, topics=ids, timeout_ms=30_000)
    assert {(each.name, each.error_code) for each in answer.responses} == {
        (topics[0], 0),
        (None, 29),
    }
    eventually(lambda: direct.metadata(topics[0]).topics[0].error_code == 3)
    assert direct.metadata(topics[1]).topics[0].error_code == 0


def test_no_setting_shows_the_brokers_address(shared_gate, broker):
    everything = {"resource_type": 4, "resource_name": "1", "configuration_keys": None}
    with Wire(shared_gate.port, "root") as wire:
        wire.send("DescribeConfigs", 4, resources=[everything], include_synonyms=True)
        answer = wire.read_frame()
    assert b"num.io.threads" in answer
    for port in (broker.port, broker.nodes[0].sasl_port, broker.controller_port):
        assert b":%d" % port not in answer


def test_replacing_a_brokers_settings_does_not_remove_a_listeners(shared_gate, direct):
    node, name = {"resource_type": 4, "resource_name": "1"}, "listener.name.ssl.max.connections"

    def change(operation):
        configs = [{"name": name, "config_operation": operation, "value": "500"}]
        direct.ask("IncrementalAlterConfigs", 1, resources=[{**node, "configs": configs}])

    def is_set():
        answer = direct.ask("DescribeConfigs", 4, resources=[{**node, "configuration_keys": None}])
        return any(each.name == name for each in answer.results[0].configs)

    with Wire(shared_gate.port, "root") as wire:
        change(0)
        eventually(is_set)
        assert wire.ask("AlterConfigs", 2, resources=[node]).responses[0].error_code == 31
        assert is_set()
        change(1)
        eventually(lambda: not is_set())
        assert wire.ask("AlterConfigs", 2, resources=[node]).responses[0].error_code == 0


def test_a_large_batch_with_acks_0_survives_a_prompt_hang_up(shared_gate, direct, topics):
    payload = bytes(100_000)
    with Wire(shared_gate.port, "alice") as wire:
        wire.send("Produce", 9, **producing(topics[0], records=batch(payload), acks=0))
    assert eventually(lambda: direct.read(topics[0])) == [payload]


@pytest.mark.parametrize("version", [7, 12])
def test_a_large_produce_stores_only_its_allowed_part(shared_gate, direct, topics, version):
    allowed, denied = topics
    payload = bytes(600_000)
    with Wire(shared_gate.port, "alice") as wire:
        for names in ([allowed], [denied], [denied, allowed], [allowed, denied]):
            answer = wire.ask("Produce", version, **producing(*names, records=batch(payload)))
            codes = {each.name: each.partition_responses[0].error_code for each in answer.responses}
            assert codes == {name: 0 if name == allowed else 29 for name in names}
    assert (direct.read(allowed), direct.read(denied)) == ([payload] * 3, [])


def test_the_broker_stores_none_of_a_streamed_produce_that_is_revoked(
    broker, direct, topics, tmp_path
):
    request = frame("Produce", 7, **producing(topics[0], records=batch(bytes(600_000))))
    with (
        gate(tmp_path, listener(broker, mode="record"), USERS, RULES) as running,
        Wire(running.port, "alice") as wire,
    ):
        wire.socket.sendall(request[:-1])
        running.wait_for("allowed", action="write", resource=topics[0])
        running.change(rules=[])
        assert wire.read_frame() is None
        running.wait_for("revoked", action="write", resource=topics[0])
    assert direct.read(topics[0]) == []


def test_a_client_cut_off_in_mid_frame_loses_only_that_frame(shared_gate, direct, topics):
    with Wire(shared_gate.port, "alice") as wire:
        assert wire.produce(topics[0], b"whole") == 0
        wire.socket.sendall(frame("Produce", 9, **producing(topics[0]))[:-1])
    with Wire(shared_gate.port, "alice") as wire:
        assert wire.produce(topics[0], b"next") == 0
    assert direct.read(topics[0]) == [b"whole", b"next"]


def test_a_revoked_consumer_gets_nothing_more_even_in_a_long_poll(broker, direct, topics, tmp_path):
    topic = topics[0]
    with (
        gate(tmp_path, listener(broker), USERS, RULES) as running,
        Wire(running.port, "reader") as polling,
        Wire(running.port, "alice") as bystander,
        consumer(running.port, topic, "reader") as application,
    ):
        direct.produce(topic, b"before")
        assert take(application).value() == b"before"
        polling.send("Fetch", 12, **fetching(topic, offset=1, wait=60_000))
        running.change(rules=[*RULES, {"users": "reader", "deny": "read", "topic": topic}])
        assert bystander.produce(topic, b"after") == 0
        partition = polling.receive("Fetch", 12).responses[0].partitions[0]
        assert (partition.error_code, partition.records) == (29, b"")
        assert take(application).error().name() == "TOPIC_AUTHORIZATION_FAILED"
        running.wait_for("revoked", user="reader", resource=topic)
        running.change(users={**USERS, "alice": {"password": "another"}})
        assert bystander.read_frame() is None


def test_observe_mode_forwards_and_logs_what_the_rules_would_deny(broker, direct, topics, tmp_path):
    observing = listener(broker, mode="observe", observe_users="nobody")
    with gate(tmp_path, observing, USERS, []) as running:
        with Wire(running.port, "nobody") as wire:
            assert wire.produce(topics[1], b"seen") == 0
        running.wait_for("denied", action="write", resource=topics[1], enforced=False)
    assert direct.read(topics[1]) == [b"seen"]


def test_reloads_and_a_drain_under_load_lose_nothing(broker, direct, topics, tmp_path):
    config = write_files(tmp_path, listener(broker), USERS, RULES)
    with serve(config) as running:
        numbered = Numbered(running.port, topics[0])
        for number in range(3):
            with running.reloading():
                extra = {"users": "nobody", "allow": "read", "topic": f"other-{number}"}
                write_files(tmp_path, running.settings["listeners"], USERS, [*RULES, extra])
                numbered.keep_on(600)
        numbered.send()
        running.process.terminate()
        eventually(lambda: numbered.send() or running.process.poll() is not None)
        assert running.process.returncode == 0
    with serve(config):
        numbered.keep_on()
        assert numbered.finish() == direct.read(topics[0])


def test_a_killed_worker_loses_nothing_acknowledged(broker, direct, topics, tmp_path):
    with gate(tmp_path, listener(broker), USERS, RULES, workers=2) as running:
        numbered = Numbered(running.port, topics[0])
        numbered.keep_on()
        eventually(lambda: len(running.events("worker_started")) == 2)
        numbered.send()
        for started in running.events("worker_started"):
            os.kill(started["pid"], signal.SIGKILL)
        eventually(lambda: len(running.events("worker_started")) == 4, 60)
        numbered.keep_on()
        assert numbered.finish() == direct.read(topics[0])


def test_a_consumer_that_stops_reading_holds_up_only_itself(shared_gate, direct, topics):
    payload, polls = bytes(900_000), 100
    assert direct.produce(topics[0], payload) == 0
    memory = psutil.Process(shared_gate.process.pid).memory_info
    with Wire(shared_gate.port, "reader") as stalled, Wire(shared_gate.port, "alice") as other:
        assert stalled.read(topics[0]) == [payload]
        before = memory().rss
        stalled.socket.sendall(frame("Fetch", 12, **fetching(topics[0])) * polls)
        # As long as it takes to read all that the first has asked for.
        for _ in range(polls):
            other.send("Fetch", 12, **fetching(topics[0]))
            assert len(other.read_frame()) > len(payload)
        assert memory().rss - before < polls * len(payload) / 4
        for _ in range(polls):
            records = stalled.receive("Fetch", 12).responses[0].partitions[0].records
            assert values(records) == [payload]
