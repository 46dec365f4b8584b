"""The clients that people use, unchanged, through mqgate."""

import subprocess
from pathlib import Path

import confluent_kafka
import kafka
import pytest

from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.followers import go_client
from tests.brokers.kafka.librdkafka import consumer, deliver, producer, take
from tests.brokers.kafka.wire import Wire
from tests.support.gate import gate
from tests.support.java import JAVA, compiled, jars, run_tool
from tests.support.launchers.kafka import CURRENT, LOGGER, classpath
from tests.support.processes import HOST, eventually

CLIENTS = Path(__file__).with_name("clients")


def outcomes(argv):
    return dict(line.split("=", 1) for line in run_tool(argv, timeout=240).splitlines())


def test_java(shared_gate, direct):
    direct.create("ok-java", "ok-java-out", "no-java")
    program = compiled(classpath(CURRENT), CLIENTS / "Scenarios.java")
    addresses = [f"{HOST}:{shared_gate.ports[name]}" for name in ("kafka", "tls")]
    argv = [*JAVA, "-cp", program, "Scenarios", *addresses, shared_gate.folder / "ca.pem"]
    assert outcomes(argv) == {
        **dict.fromkeys(("idempotent", "compressed", "tls", "acks0"), "sent"),
        "classic": "[a, b, c, d]",
        "new": "[a, b, c, d]",
        "client pattern": "[ok-java-0]",
        "broker pattern": "[ok-java-0]",
        "transaction": "[committed]",
        "admin": "[true, false, 1]",
        "wrong password": "SaslAuthenticationException",
        "denied write": "TopicAuthorizationException",
        "denied read": "TopicAuthorizationException",
        "denied group": "GroupAuthorizationException",
        "denied transaction": "TransactionalIdAuthorizationException",
    }
    assert direct.read("no-java") == []


def test_java_0_10_against_kafka_3_9(old_broker, tmp_path):
    library = jars("org.apache.kafka:kafka-clients:0.10.2.2", LOGGER)
    program = compiled(library, CLIENTS / "Ancient.java")
    with Wire(old_broker.port) as direct, gate(tmp_path, listener(old_broker), USERS, RULES) as g:
        direct.create("ok-ancient", "no-ancient")
        seen = outcomes([*JAVA, "-cp", program, "Ancient", f"{HOST}:{g.port}"])
        assert seen == {"denied": "TopicAuthorizationException", "read": "hello"}
        assert direct.read("no-ancient") == []


def test_franz_go(shared_gate, direct):
    direct.create("ok-go", "no-go")
    program = go_client()
    assert outcomes([program, f"{HOST}:{shared_gate.port}"]) == {"denied": "true", "read": "hello"}
    assert direct.read("no-go") == []


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_confluent_kafka(shared_gate, direct, topics, protocol):
    allowed, denied = topics
    scram = {"sasl.mechanism": "SCRAM-SHA-256", "compression.type": "lz4"}
    writer = producer(shared_gate.port, **scram, **{"transactional.id": allowed})
    writer.init_transactions(60)
    writer.begin_transaction()
    writer.produce(allowed, b"hello")
    writer.commit_transaction(60)
    error = deliver(producer(shared_gate.port), denied, b"never")
    assert error.code() == confluent_kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED
    with consumer(shared_gate.port, allowed, **{"group.protocol": protocol}) as reader:
        assert take(reader).value() == b"hello"
        reader.commit(asynchronous=False)
    assert direct.read(denied) == []


def test_kafka_python(shared_gate, direct, topics):
    allowed, denied = topics
    login = {
        "bootstrap_servers": f"{HOST}:{shared_gate.port}",
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "alice",
        "sasl_plain_password": "alice-pw",
    }
    writer = kafka.KafkaProducer(**login, compression_type="gzip")
    writer.send(allowed, b"hello").get(60)
    with pytest.raises(kafka.errors.TopicAuthorizationFailedError):
        writer.send(denied, b"never").get(60)
    writer.close()
    reader = kafka.KafkaConsumer(allowed, **login, group_id=allowed, auto_offset_reset="earliest")
    polled = eventually(lambda: reader.poll(200), 60)
    assert [record.value for records in polled.values() for record in records] == [b"hello"]
    assert allowed in reader.topics()
    assert denied not in reader.topics()
    reader.close()
    assert direct.read(denied) == []


def test_kcat(shared_gate, direct, topics):
    allowed, denied = topics

    def kcat(port, *arguments, text=None):
        argv = ["kcat", "-b", f"{HOST}:{shared_gate.ports[port]}", *arguments]
        return subprocess.run(argv, input=text, capture_output=True, text=True, timeout=60)

    settings = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": shared_gate.folder / "ca.pem",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "alice",
        "sasl.password": "alice-pw",
    }
    login = [f"-X{key}={value}" for key, value in settings.items()]
    assert kcat("tls", *login, "-P", "-z", "snappy", "-t", allowed, text="hello\n").returncode == 0
    assert "authorization failed" in kcat("tls", *login, "-P", "-t", denied, text="no\n").stderr
    # The anonymous user may read, and only that.
    assert kcat("open", "-C", "-c1", "-t", allowed).stdout == "hello\n"
    assert "authorization failed" in kcat("open", "-P", "-t", allowed, text="no\n").stderr
    assert (direct.read(allowed), direct.read(denied)) == ([b"hello"], [])
