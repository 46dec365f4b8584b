"""rules/kafka-connect.yaml, under a real distributed worker with a source and a sink."""

import contextlib
import json
import urllib.error
import urllib.request

from tests.brokers.kafka.conftest import listener
from tests.brokers.kafka.ready_rules import (
    GROUP_DENIED,
    TOPIC_DENIED,
    client_settings,
    commit,
    committed,
    connect_classpath,
    java_program,
    login,
    members,
    prefixed,
    properties,
    ready_rules,
)
from tests.brokers.kafka.wire import Wire, fetching
from tests.support.gate import gate
from tests.support.processes import HOST, free_port

WORKER = "org.apache.kafka.connect.cli.ConnectDistributed"
USERS = members(worker=["connect-workers"], crm=["connect-sources"], lake=["connect-sinks"])
CLIENTS = ("producer", "consumer", "admin")
LEADS = "crm.public.leads"
NO_DEAD_LETTERS_YET = "lake.dead-letters doesn't exist. Will attempt to create topic."


def worker_settings(guard, port):
    settings = client_settings(guard, "worker")
    for client in CLIENTS:
        settings |= prefixed(client, client_settings(guard, "worker"))
    for store, topic in (("config", "configs"), ("offset", "offsets"), ("status", "status")):
        settings[f"{store}.storage.topic"] = f"connect-{topic}"
        settings[f"{store}.storage.replication.factor"] = 1
    return settings | {
        "listeners": f"http://{HOST}:{port}",
        "group.id": "connect-cluster",
        "exactly.once.source.support": "enabled",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
        "offset.flush.interval.ms": 200,
        "plugin.discovery": "service_load",
    }


def put_connector(port, name, settings):
    """False while the worker is starting or rebalancing."""
    user = name.partition(".")[0]
    logins = {f"{client}.override.sasl.jaas.config": login(user) for client in CLIENTS}
    request = urllib.request.Request(
        f"http://{HOST}:{port}/connectors/{name}/config",
        json.dumps(settings | logins).encode(),
        {"Content-Type": "application/json"},
        method="PUT",
    )
    with contextlib.suppress(urllib.error.URLError), urllib.request.urlopen(request, timeout=120):
        return True
    return False


def test_connect_moves_records_from_a_source_to_a_sink(broker, direct, tmp_path):
    library = connect_classpath()
    read, written, port = tmp_path / "in.txt", tmp_path / "out.txt", free_port()
    read.write_text("1\nno JSON\n2\n")
    written.touch()
    source = {
        "connector.class": "FileStreamSource",
        "file": str(read),
        "topic": LEADS,
        "exactly.once.support": "required",
        "offsets.storage.topic": "crm.connect-offsets",
        "topic.creation.default.partitions": "1",
        "topic.creation.default.replication.factor": "1",
    }
    sink = {
        "connector.class": "FileStreamSink",
        "file": str(written),
        "topics": LEADS,
        "consumer.override.isolation.level": "read_committed",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "lake.dead-letters",
        "errors.deadletterqueue.topic.replication.factor": "1",
    }
    with gate(tmp_path / "gate", listener(broker), USERS, ready_rules("connect")) as guard:
        settings = properties(tmp_path / "worker.properties", worker_settings(guard, port))
        with java_program(
            tmp_path, [guard], library, WORKER, settings, harmless_error=NO_DEAD_LETTERS_YET
        ) as worker:
            worker.wait_for(lambda: put_connector(port, "crm.file", source))
            # A sink that names a missing topic asks to create it, which is denied.
            worker.wait_for(lambda: direct.metadata(LEADS).topics[0].error_code == 0)
            worker.wait_for(lambda: put_connector(port, "lake.file", sink))
            worker.wait_for(lambda: written.read_text() == "1\n2\n")
            worker.wait_for(lambda: committed(direct, "connect-lake.file", LEADS) >= 3)
            assert worker.wait_for(lambda: direct.read("lake.dead-letters")) == [b"no JSON"]

        with Wire(guard.port, "crm") as wire:
            passwords = wire.ask("Fetch", 12, **fetching("connect-configs")).responses[0]
            assert passwords.partitions[0].error_code == TOPIC_DENIED
            assert not passwords.partitions[0].records
        with Wire(guard.port, "lake") as wire:
            assert wire.produce(LEADS, b"forged") == TOPIC_DENIED
            assert commit(wire, "connect-crm.file", LEADS, 1) == GROUP_DENIED
    assert b"forged" not in direct.read(LEADS)
    assert committed(direct, "connect-crm.file", LEADS) == -1
