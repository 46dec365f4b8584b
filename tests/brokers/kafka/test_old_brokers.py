"""Real brokers from before KRaft, and librdkafka's mock cluster."""

import contextlib

import confluent_kafka
import kafka
import pytest
import trio

from mqgate.brokers.kafka.importer import convert
from mqgate.brokers.kafka.protocol.frontend import KafkaFrontend
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.broker import Brokers
from tests.brokers.kafka.conftest import RULES, USERS
from tests.brokers.kafka.harness import kafka_harness
from tests.brokers.kafka.librdkafka import consumer, deliver, producer, take
from tests.brokers.kafka.wire import Wire, batch, fetching, producing, values
from tests.support.gate import gate
from tests.support.java import run_tool
from tests.support.launchers.kafka_zookeeper import RELEASES, old_kafka
from tests.support.processes import HOST, eventually

DENIED = confluent_kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED


def account(node, **changes):
    return {"address": node.sasl_address, "username": "mqgate", "password": "mqgate-pw", **changes}


def frontend(upstream, **more):
    return KafkaFrontend(kafka_harness(listener={"upstream": upstream, **more}).context, Brokers())


@pytest.fixture(scope="module", params=RELEASES)
def node(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old-kafka")
    with old_kafka(folder, request.param, {"mqgate": "mqgate-pw"}) as running:
        with Wire(running.port) as direct:
            named = [{"name": name} for name in ("ok-a", "ok-b", "no-a")]

            def ready():  # naming the topics creates them
                direct.ask("Metadata", 1, topics=named)
                answer = direct.ask("Fetch", 2, **fetching("ok-a", "ok-b", "no-a"))
                codes = [topic.partitions[0].error_code for topic in answer.responses]
                return not any([*codes, direct.ask("FindCoordinator", 0, key="x").error_code])

            eventually(ready, 60)
        yield running


@pytest.fixture(scope="module")
def port(node, tmp_path_factory):
    listener = {"protocol": "kafka", "upstream": account(node)}
    with gate(tmp_path_factory.mktemp("gate"), listener, USERS, RULES) as running:
        yield running.port
        assert not running.events("broker_unavailable")


def stored(port, topic):
    with Wire(port) as direct:
        partition = direct.ask("Fetch", 2, **fetching(topic)).responses[0].partitions[0]
    assert partition.error_code == 0
    return values(partition.records)


def topics_at(node):
    with Wire(node.port) as direct:
        return {topic.name for topic in direct.ask("Metadata", 1, topics=None).topics}


def test_librdkafka_produces_joins_a_group_and_is_denied(node, port):
    large = bytes(600_000)
    assert deliver(producer(port), "ok-a", large) is None
    assert deliver(producer(port), "no-a", b"never").code() == DENIED
    with consumer(port, "ok-a") as reader:
        assert take(reader).value() == large
        [committed] = reader.commit(asynchronous=False)
        assert (committed.error, committed.offset) == (None, 1)
    assert stored(node.port, "no-a") == []


def test_kafka_python_produces_and_joins_a_group(node, port):
    login = {
        "bootstrap_servers": f"{HOST}:{port}",
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": "alice",
        "sasl_plain_password": "alice-pw",
    }
    with contextlib.closing(kafka.KafkaProducer(**login, enable_idempotence=False)) as writer:
        writer.send("ok-b", b"hello").get(60)
    group = {"group_id": "ok-b", "auto_offset_reset": "earliest"}
    with contextlib.closing(kafka.KafkaConsumer("ok-b", **login, **group)) as reader:
        # With no delay before a first rebalance, it would join before it knows of any partition.
        assert reader.partitions_for_topic("ok-b") == {0}
        polled = eventually(lambda: reader.poll(5000), 60)
    assert [record.value for records in polled.values() for record in records] == [b"hello"]


def test_a_denied_request_in_an_old_version_does_not_reach_the_broker(node, port):
    with Wire(port, "alice") as wire:
        answer = wire.ask("Produce", 2, **producing("no-a", records=batch(b"never", magic=1)))
        assert answer.responses[0].partition_responses[0].error_code == 29
        answer = wire.ask("Fetch", 2, **fetching("no-a", "ok-b"))
        codes = {topic.topic: topic.partitions[0].error_code for topic in answer.responses}
        assert codes == {"no-a": 29, "ok-b": 0}
        assert wire.ask("JoinGroup", 0, group_id="no-a").error_code == 30
        offer = wire.ask("ApiVersions", 4, client_software_name="a", client_software_version="1")
        assert offer.error_code == 0
    assert stored(node.port, "no-a") == []


@pytest.mark.parametrize("version", [0, 1])
def test_only_who_may_create_a_topic_does_so_by_naming_it(node, port, version):
    wanted = f"ok-named-{version}"
    named = [{"name": name} for name in ("ok-a", "no-named", wanted)]
    with Wire(port, "reader") as wire:
        codes = {
            it.name: it.error_code for it in wire.ask("Metadata", version, topics=named).topics
        }
        missing = 3 if node.version.startswith("0.10") else 29  # 0.10 does not tell its settings
        assert codes == {"ok-a": 0, "no-named": 29, wanted: missing}
        [refusal] = wire.ask("DeleteTopics", 0, topic_names=[wanted]).responses
        assert refusal.error_code == 3
    with Wire(port, "alice") as wire:  # so a topic that was created above would be listed by now
        wire.ask("Metadata", version, topics=[{"name": f"{wanted}-later"}])
    eventually(lambda: f"{wanted}-later" in topics_at(node))
    assert topics_at(node).isdisjoint({wanted, "no-named"})


def test_the_probe_and_the_doctor_accept_it_and_change_nothing(node):
    trio.run(frontend(account(node)).probe)
    findings = trio.run(frontend(account(node)).examine)
    findings = [each for each in findings if each.level != "ok" or "carry" not in each.text]
    # With no authorizer, the account may act as a broker.
    expected = "before 2.3" if node.version.startswith("0.10") else "ClusterAction"
    assert [finding.level for finding in findings] == ["ok", "warning"]
    assert expected in findings[1].text
    assert not any("mqgate" in name for name in topics_at(node))


def test_a_refused_service_account_is_named(node):
    for changes, cause in (
        ({"password": "stale"}, "refuses the service account"),
        ({"mechanism": "SCRAM-SHA-512"}, "on this port, not SCRAM-SHA-512"),
        ({"address": node.address}, "offers no login on this port"),
    ):
        with pytest.raises(BrokerUnavailable, match=cause):
            trio.run(frontend(account(node, **changes)).probe)


def test_zookeepers_users_are_imported_and_their_verifiers_log_in(node, tmp_path):
    name, path = "an n+1", "/config/users/an%20n%2B1"
    users = ["ConfigCommand", "--zookeeper", node.zookeeper, "--entity-type", "users"]
    entry = f"SCRAM-SHA-512=[iterations=8192,password={name}-pw],producer_byte_rate=100000"
    node.tool(*users, "--alter", "--entity-name", name, "--add-config", entry)
    (described := tmp_path / "described").write_text(node.tool(*users, "--describe"))
    imported = convert([described])
    if node.version == max(RELEASES):  # the nodes are the same in every release
        shell = [*node.java, "org.apache.zookeeper.ZooKeeperMain", "-server", node.zookeeper]
        (got := tmp_path / "got").write_text(f"{path}\n{run_tool([*shell, 'get', path])}")
        assert convert([got]).users[name] == imported.users[name]
    assert imported.quotas == [{"brokers": "kafka", "users": name, "bytes_in": "100000B/s"}]
    listener = {"protocol": "kafka", "upstream": account(node)}
    rules = [{"users": name, "allow": "write", "topic": "ok-a"}]
    with gate(tmp_path, listener, imported.users, rules) as running:
        writer = producer(running.port, name, **{"sasl.mechanism": "SCRAM-SHA-512"})
        assert deliver(writer, "no-a", b"never").code() == DENIED
        assert running.wait_for("login", user=name)["mechanism"] == "SCRAM-SHA-512"


def test_it_judges_a_clients_own_login(node, tmp_path):
    upstream = {"address": node.sasl_address, "login": "client"}
    rules = [{"users": "mqgate", "allow": "describe", "topic": "ok-a"}]
    with gate(tmp_path, {"protocol": "kafka", "upstream": upstream}, {}, rules) as running:
        with Wire(running.port) as wire:
            assert wire.log_in("mqgate", "wrong").error_code == 58
        with Wire(running.port, "mqgate") as wire:
            assert [it.name for it in wire.ask("Metadata", 1, topics=None).topics] == ["ok-a"]


def test_what_is_particular_to_each_release(node, port):
    {"0.10.2.2": scram_with_bare_tokens, "2.3.1": transaction, "2.8.2": deletion_by_id}[
        node.version
    ](node, port)


def scram_with_bare_tokens(node, port):
    user = ["--entity-type", "users", "--entity-name", "mqgate"]
    password = ["--add-config", "SCRAM-SHA-256=[password=mqgate-pw]"]
    node.tool("ConfigCommand", "--zookeeper", node.zookeeper, "--alter", *password, *user)

    def logs_in():
        with contextlib.suppress(BrokerUnavailable):
            return trio.run(frontend(account(node, mechanism="SCRAM-SHA-256")).probe) is None

    eventually(logs_in)


def transaction(node, port):
    writer = producer(port, **{"transactional.id": "ok-t"})
    writer.init_transactions(60)
    writer.begin_transaction()
    writer.produce("ok-t", b"committed")
    writer.commit_transaction(60)
    with consumer(port, "ok-t") as reader:
        assert take(reader).value() == b"committed"


def deletion_by_id(node, port):
    with Wire(node.port) as direct, Wire(port, "alice") as wire:
        direct.create("ok-id", "no-id")
        ids = {it.name: it.topic_id for it in direct.ask("Metadata", 10, topics=None).topics}
        wanted = [{"name": None, "topic_id": ids[name]} for name in ("ok-id", "no-id")]
        answer = wire.ask("DeleteTopics", 6, topics=wanted, timeout_ms=30_000)
    codes = {each.topic_id: each.error_code for each in answer.responses}
    assert codes == {ids["ok-id"]: 0, ids["no-id"]: 29}
    assert "no-id" in topics_at(node)


def mock_cluster(brokers):
    """It lives as long as the client that owns it."""
    owner = confluent_kafka.Producer({"test.mock.num.brokers": brokers, "log_level": 0})
    first = owner.list_topics(timeout=30).brokers[1]
    return owner, {"address": f"{first.host}:{first.port}"}


def test_the_probe_fails_for_a_cluster_that_the_listener_has_no_ports_for():
    _owner, upstream = mock_cluster(3)
    trio.run(frontend(upstream, broker_ports="9100-9109").probe)
    with pytest.raises(BrokerUnavailable, match="3 brokers: set broker_ports or sidecars"):
        trio.run(frontend(upstream).probe)


def test_librdkafkas_mock_cluster(tmp_path):
    owner, upstream = mock_cluster(1)
    trio.run(frontend(upstream).probe)
    with pytest.raises(BrokerUnavailable, match="the broker lacks SaslHandshake"):
        trio.run(frontend({**upstream, "username": "mqgate", "password": "mqgate-pw"}).probe)
    with gate(tmp_path, {"protocol": "kafka", "upstream": upstream}, USERS, RULES) as running:
        assert deliver(producer(running.port), "ok-a", b"hello") is None
        assert deliver(producer(running.port), "no-a", b"never").code() == DENIED
        with consumer(running.port, "ok-a") as reader:
            assert take(reader).value() == b"hello"
    assert set(owner.list_topics(timeout=30).topics) == {"ok-a"}
