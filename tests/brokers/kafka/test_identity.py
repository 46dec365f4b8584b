"""Each client's identity at a real broker that has ACLs and quotas of its own."""

import json
import time

import jwt
import pytest
import trio
import yaml
from confluent_kafka import Producer
from cryptography.hazmat.primitives.asymmetric import rsa

from mqgate.brokers.kafka.importer import convert
from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.doctor.run import examine
from tests.brokers.kafka import librdkafka
from tests.brokers.kafka.conftest import EVERY_KIND, SERVICE_ACLS
from tests.brokers.kafka.wire import CLUSTER, TOPIC, TRANSACTION, Wire, batch, producing
from tests.support.gate import gate, mqgate, write_files
from tests.support.java import JAVA, run_tool
from tests.support.launchers.kafka import classpath, kafka
from tests.support.processes import HOST, eventually, free_port

NAMES = ("mqgate", "alice", "bob", "operator", "flooder-1", "flooder-2", "limited")
OAUTH = "org.apache.kafka.common.security.oauthbearer"
CLAIM = "preferred_username"
KEY = rsa.generate_private_key(65537, 2048)
LOGIN_SECONDS = 3  # of SCRAM-SHA-512 and OAUTHBEARER
RULES = [
    {"users": "*", "allow": "all", **EVERY_KIND},
    {"users": "*", "deny": "all", "topic": "ok-secret"},
]
ACLS = [
    *SERVICE_ACLS,
    *((name, "allow", "all", kind, "ok-*") for name in NAMES for kind in (TOPIC, TRANSACTION)),
    ("operator", "allow", "alter", CLUSTER, "kafka-cluster"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its listener UNSIGNED takes tokens by Kafka's default validator, which checks nothing."""
    folder = tmp_path_factory.mktemp("kafka")
    public = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
    (keys := folder / "keys.json").write_text(json.dumps({"keys": [{**public, "kid": "1"}]}))
    main, module = "listener.name.sasl_plaintext", f"{OAUTH}.OAuthBearerLoginModule required;"
    settings = {
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.unsigned.oauthbearer.sasl.jaas.config": module,
        f"{main}.oauthbearer.sasl.jaas.config": module,
        f"{main}.oauthbearer.sasl.server.callback.handler.class": (
            f"{OAUTH}.OAuthBearerValidatorCallbackHandler"
        ),
        "sasl.oauthbearer.jwks.endpoint.url": f"file:{keys}",
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "test",
        "sasl.oauthbearer.sub.claim.name": CLAIM,
        f"{main}.oauthbearer.connections.max.reauth.ms": LOGIN_SECONDS * 1000,
        f"{main}.scram-sha-512.connections.max.reauth.ms": LOGIN_SECONDS * 1000,
        "max.connections.per.ip": 500,
        "metadata.log.max.record.bytes.between.snapshots": 2048,
        "delegation.token.secret.key": "token-key",
    }
    java = (
        *JAVA,
        "-Xmx384m",
        f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{keys}",
        "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=debug",
    )
    users = {name: f"{name}-pw" for name in NAMES}
    more = {"settings": settings, "advertising": {"UNSIGNED": free_port()}, "java": java}
    with kafka(folder, users=users, authorizer=True, **more) as running:
        with Wire(running.port) as direct:
            direct.add_acls(ACLS)
            direct.add_acls([("bob", "deny", "read", TOPIC, "ok-far")], host="192.0.2.1")
            direct.set_quota(None, 100_000)
            direct.set_quota("limited", 1000)
            direct.add_scram("alice", 256)
            direct.add_scram("alice", 512)
            direct.create("ok-1", "ok-secret", "no-1")  # once these are there, so is all the above
            direct.wake_coordinators()
        yield running


def listeners(cluster):
    node = cluster.nodes[0]
    client = {"address": node.sasl_address, "login": "client"}
    service = {"address": node.sasl_address, "username": "mqgate", "password": "mqgate-pw"}
    team = {"users": "carol", "username": "bob", "password": "bob-pw"}
    tokens = {"mechanisms": ["OAUTHBEARER"]}
    unsigned = f"{HOST}:{node.other_ports['UNSIGNED']}"
    port = free_port()
    ways = {
        "client": {"upstream": client},
        "ports": {"upstream": client | service, "broker_ports": {1: port}},
        "tokens": {"upstream": {**client, "user_claim": CLAIM}, **tokens},
        "other-claim": {"upstream": client, **tokens},
        "unsigned": {"upstream": {**client, "address": unsigned}, **tokens},
        "no-logins": {"upstream": {**client, "address": node.address}},
        "accounts": {"upstream": {**service, "accounts": [team]}},
    }
    return [{"protocol": "kafka", "name": name, **way} for name, way in ways.items()]


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, cluster):
    users = {"carol": {"password": "carol-pw"}}
    with gate(tmp_path_factory.mktemp("gate"), listeners(cluster), users, RULES) as running:
        yield running


@pytest.fixture
def direct(cluster):
    with Wire(cluster.port) as wire:
        yield wire


def audited(cluster, user, operation, topic):
    """Whether the broker's own log says that it allowed this."""
    words = f"User:{user} is Allowed operation = {operation}", f"Topic:LITERAL:{topic} "
    lines = cluster.nodes[0].log.read_text().splitlines()
    return any(all(word in line for word in words) for line in lines)


def token(user, algorithm="RS256", **claims):
    now = int(time.time())
    claims = {CLAIM: user, "aud": "kafka", "iss": "test", "iat": now, "exp": now + 600, **claims}
    return jwt.encode(claims, KEY if algorithm == "RS256" else "", algorithm, {"kid": "1"})


def bearer_login(wire, bearer, acting_as=""):
    assert wire.ask("SaslHandshake", 1, mechanism="OAUTHBEARER").error_code == 0
    message = f"n,{acting_as and 'a=' + acting_as},\x01auth=Bearer {bearer}\x01\x01"
    return wire.ask("SaslAuthenticate", 2, auth_bytes=message.encode())


@pytest.mark.parametrize(
    ("way", "user", "account"),
    [("client", "alice", "alice"), ("ports", "alice", "alice"), ("accounts", "carol", "bob")],
)
def test_what_either_side_forbids_is_refused(cluster, proxy, direct, way, user, account):
    direct.create(topic := f"ok-{way}")
    writer = librdkafka.producer(proxy.ports[way], user, **{"client.id": f"till-{way}"})
    assert librdkafka.deliver(writer, topic, b"x") is None
    assert audited(cluster, account, "WRITE", topic)
    assert proxy.events("login", user=user, account=account, client_id=f"till-{way}")
    with Wire(proxy.ports[way], user) as wire:
        assert [wire.produce(name, b"x") for name in ("ok-secret", "no-1")] == [29, 29]
    assert direct.read("ok-secret") == direct.read("no-1") == []


def test_both_sides_record_who_deleted_a_topic(cluster, proxy, direct):
    direct.create("ok-doomed")
    with Wire(proxy.ports["client"], "operator") as wire:
        answer = wire.ask("DeleteTopics", 5, topic_names=["ok-doomed"], timeout_ms=30_000)
    assert answer.responses[0].error_code == 0
    assert audited(cluster, "operator", "DELETE", "ok-doomed")
    who = {"user": "operator", "account": "operator", "client_id": "test"}
    proxy.wait_for("changed", change="delete", resource="ok-doomed", **who)


def throttle_time(port, user, size):
    with Wire(port, user) as wire:
        records = batch(bytes(size))
        answer = wire.ask("Produce", 9, **producing("ok-1", records=records))
        assert answer.responses[0].partition_responses[0].error_code == 0
        return answer.throttle_time_ms


def test_the_brokers_quotas_throttle_the_same_users_as_direct(cluster, proxy):
    ways = {"flooder-1": cluster.nodes[0].sasl_port, "flooder-2": proxy.ports["client"]}
    for flooder, port in ways.items():
        assert any(throttle_time(port, flooder, 900_000) for _ in range(10))  # the default quota
        assert throttle_time(port, "bob", 50_000) == 0
    assert throttle_time(proxy.ports["client"], "limited", 50_000) > 0  # a quota of its own


def test_mqgates_own_quota_tells_a_stock_client_and_loses_nothing(cluster, direct, tmp_path):
    direct.create("ok-slowed")
    rules = json.dumps({"rules": RULES, "quotas": [{"users": "alice", "bytes_in": "20KB/s"}]})
    # All of it is within the broker's quota, so only mqgate can set a throttle time.
    sent, told = [b"%d" % number + bytes(2000) for number in range(30)], []
    with gate(tmp_path, listeners(cluster)[0], {}, rules) as running:
        more = {"batch.num.messages": 3, "enable.idempotence": True, "throttle_cb": told.append}
        writer = librdkafka.producer(running.port, **more)
        for value in sent:
            writer.produce("ok-slowed", value)
        assert writer.flush(60) == 0
        running.wait_for("throttled", user="alice", reason="bytes_in")
        assert direct.read("ok-slowed") == sent
        assert any(each.throttle_time > 0 for each in told)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "OAUTHBEARER"])
def test_a_stock_client_logs_in_again_on_the_same_connection(cluster, proxy, direct, mechanism):
    direct.create(topic := f"ok-{mechanism}")
    port = proxy.ports["tokens" if mechanism == "OAUTHBEARER" else "client"]
    settings = librdkafka.settings(port, "alice") | {"sasl.mechanism": mechanism}
    if mechanism == "OAUTHBEARER":
        settings["oauth_cb"] = lambda _: (token("alice"), time.time() + 600)
    writer = Producer({**settings, "client.id": topic})
    writer.poll(0)

    def was_renewed():
        assert librdkafka.deliver(writer, topic, b"x") is None
        logins = proxy.events("login", user="alice", mechanism=mechanism, client_id=topic)
        return len(logins) > len({each["connection"] for each in logins})

    eventually(was_renewed, 60)
    assert librdkafka.deliver(writer, topic, b"x") is None
    assert audited(cluster, "alice", "WRITE", topic)


def test_a_client_cannot_log_in_again_as_another(proxy):
    with Wire(proxy.ports["tokens"]) as wire:
        assert 0 < bearer_login(wire, token("alice")).session_lifetime_ms <= LOGIN_SECONDS * 1000
        assert bearer_login(wire, token("bob")).error_code == 58
        assert wire.read_frame() is None
    with Wire(proxy.ports["client"], "alice") as wire:  # the broker renews no PLAIN login here
        assert wire.ask("SaslHandshake", 1, mechanism="PLAIN").error_code == 34


@pytest.mark.parametrize(
    ("way", "bearer", "acting_as", "reason"),
    [
        ("tokens", lambda: token("alice"), "bob", "act as another"),
        ("tokens", lambda: token("alice", "none"), "", "not signed"),
        ("tokens", lambda: token("alice", aud="other"), "", "the broker refused"),
        ("tokens", lambda: token("a,b"), "", "holds no name"),
        ("tokens", lambda: "opaque", "alice", "not a JWT"),
        ("other-claim", lambda: token("alice", sub="bob"), "", "the broker refused"),
    ],
)
def test_a_token_gives_no_name_but_the_brokers(proxy, way, bearer, acting_as, reason):
    logins = len(proxy.events("login", listener=way))
    with Wire(proxy.ports[way]) as wire:
        assert bearer_login(wire, bearer(), acting_as).error_code == 58
    eventually(
        lambda: any(reason in it["reason"] for it in proxy.events("login_failed", listener=way))
    )
    assert len(proxy.events("login", listener=way)) == logins


def test_a_login_again_that_the_broker_refuses_is_answered_and_logged(proxy):
    with Wire(proxy.ports["other-claim"]) as wire:
        assert bearer_login(wire, token("operator", sub="operator")).error_code == 0
        answer = bearer_login(wire, token("bob", sub="operator"))  # the broker answers and closes
        assert answer is not None
        assert answer.error_code == 58
        assert wire.read_frame() is None
    connection = proxy.wait_for("login", listener="other-claim", user="operator")["connection"]
    proxy.wait_for("login_failed", connection=connection, reason="the broker refused the login")


@pytest.mark.parametrize(
    ("mechanism", "message", "reason"),
    [
        ("PLAIN", b"\0eve\0wrong", "the broker refused the login"),
        ("PLAIN", b"bob\0alice\0alice-pw", "act as another"),
        ("SCRAM-SHA-256", b"n,a=bob,n=alice,r=x", "act as another"),
        ("SCRAM-SHA-256", b"n,,n=alice,r=x,tokenauth=true", "delegation token"),
    ],
)
def test_a_wrong_login_or_one_for_another_user_is_refused(proxy, mechanism, message, reason):
    with Wire(proxy.ports["client"]) as wire:
        wire.ask("SaslHandshake", 1, mechanism=mechanism)
        assert wire.ask("SaslAuthenticate", 2, auth_bytes=message).error_code == 58
        assert wire.read_frame() is None
    eventually(
        lambda: any(
            reason in it["reason"] for it in proxy.events("login_failed", mechanism=mechanism)
        )
    )


def test_a_broker_that_checks_no_logins_lets_nobody_in(proxy):
    with Wire(proxy.ports["no-logins"]) as wire:
        assert wire.log_in("alice") is None
    assert "offers no login" in proxy.wait_for("broker_unavailable", listener="no-logins")["reason"]
    with Wire(proxy.ports["unsigned"]) as wire:
        assert bearer_login(wire, token("alice", sub="alice")) is None
    assert "made-up" in proxy.wait_for("broker_unavailable", listener="unsigned")["reason"]


def test_a_commit_is_checked_though_the_broker_hides_its_topic(cluster, direct, tmp_path):
    direct.create("ok-hidden")
    with gate(tmp_path, listeners(cluster)[0], {}, RULES) as running:
        writer = librdkafka.producer(running.port, "operator", **{"transactional.id": "ok-t"})
        writer.init_transactions(60)
        for last in (False, True):
            writer.begin_transaction()
            assert librdkafka.deliver(writer, "ok-hidden", b"x") is None
            if not last:
                writer.commit_transaction(60)
        direct.add_acls([("operator", "deny", "describe", TOPIC, "ok-hidden")])
        running.change(rules=[*RULES, {"users": "operator", "deny": "write", "topic": "ok-hidden"}])
        with pytest.raises(librdkafka.KafkaException):
            writer.commit_transaction(60)
        running.wait_for("revoked", kind="transaction", resource="ok-t")


def test_an_election_for_all_skips_a_denied_topic_that_the_broker_hides(cluster, tmp_path):
    rules = [RULES[0], {"users": "operator", "deny": "alter", "topic": "no-1"}]
    with (
        gate(tmp_path, listeners(cluster)[0], {}, rules) as running,
        Wire(running.port, "operator") as wire,
    ):
        answer = wire.ask("ElectLeaders", 2, topic_partitions=None, timeout_ms=30_000)
        assert answer.error_code == 0
        answered = {each.topic for each in answer.replica_election_results}
    assert "ok-1" in answered
    assert all(name.startswith("ok-") for name in answered)


def test_doctor_reports_what_would_be_merged_or_lost(cluster, tmp_path):
    users = {"carol": {"password": "x"}, "dave": {"password": "x"}}
    rules = [
        {"users": "carol", "allow": "write", "topic": ["ok-*", "carols"]},
        {"users": "dave", "allow": "write", "topic": "daves"},
    ]
    found = trio.run(examine, load(write_files(tmp_path, listeners(cluster), users, rules)))

    def told(way, level="warning"):
        return "\n".join(it.text for name, it in found if (name, it.level) == (way, level))

    for way in ("accounts", "ports"):
        assert "denies User:bob ok-far from 192.0.2.1" in told(way)
        assert "max.connections.per.ip=500" in told(way)
    assert "account bob: Kafka denies User:bob what the rules allow on topic carols" in told(
        "accounts"
    )
    assert told("accounts").count("Kafka denies") == 1
    assert "for each user is shared" in told("accounts")
    assert "for User:limited is lost" in told("accounts")
    assert "quota" not in told("ports")
    assert "does not carry: delegation tokens" in told("ports")
    assert "Kafka API" not in told("ports")  # each of this broker's APIs is known
    assert "UpdateFeatures" in told("client", "ok")
    assert "made-up OAUTHBEARER" in told("unsigned", "problem")
    assert not any(told(way, "problem") for way in ("client", "ports", "tokens", "accounts"))


@pytest.mark.parametrize(
    ("more", "upstream", "cause"),
    [
        ({"broker_ports": "9100-9199"}, {}, "takes a login"),
        ({}, {"user_claim": "a"}, "OAUTHBEARER"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, more, upstream, cause):
    upstream = {"address": f"{HOST}:1", "login": "client", **upstream}
    with pytest.raises(ConfigError, match=cause):
        load(write_files(tmp_path, {"protocol": "kafka", "upstream": upstream, **more}, {}, RULES))


def test_import_reports_limits_by_address_and_a_principal_builder(tmp_path):
    (path := tmp_path / "server.properties").write_text(
        "node.id=1\nmax.connections.per.ip=9\nprincipal.builder.class=com.example.Names\n"
    )
    notes = "\n".join(convert([path]).notes)
    assert "max.connections.per.ip=9 counts all" in notes
    assert "com.example.Names may give a user another name" in notes


def test_what_the_brokers_tools_print_is_imported_and_its_verifiers_log_in(
    cluster, direct, tmp_path
):
    def printed(name, tool, *arguments):
        argv = [*JAVA, "-cp", classpath(), f"org.apache.kafka.tools.{tool}", *arguments]
        (tmp_path / name).write_text(run_tool(argv))
        return tmp_path / name

    folder = cluster.nodes[0].folder / "data" / "__cluster_metadata-0"
    direct.add_scram("removed", 256)
    before = max(folder.glob("*.checkpoint"))
    direct.create(*(f"filler-{number}" for number in range(20)))
    eventually(lambda: max(folder.glob("*.checkpoint")) > before)
    files = ",".join(map(str, [max(folder.glob("*.checkpoint")), *folder.glob("*.log")]))
    direct.ask("AlterUserScramCredentials", 0, deletions=[{"name": "removed", "mechanism": 1}])
    dump = printed("dump", "DumpLogSegments", "--cluster-metadata-decoder", "--files", files)
    describe = ["--bootstrap-server", cluster.address, "--describe", "--entity-type", "users"]
    quotas = convert([printed("quotas", "ConfigCommand", *describe)]).quotas
    assert {each["users"]: each["bytes_in"] for each in quotas} == {
        "*": "100000B/s",
        "limited": "1000B/s",
    }

    done = mqgate("import", "kafka", dump, "--out", tmp_path / "out")
    assert "rules and 2 quotas" in done.stdout
    users, rules = ((tmp_path / "out" / name).read_text() for name in ("users.yaml", "rules.yaml"))
    assert '"name":"removed"' in dump.read_text()
    assert "removed" not in users
    assert yaml.safe_load(rules)["quotas"] == quotas
    listener = {"protocol": "kafka", "upstream": {"address": cluster.address}}
    with gate(tmp_path, listener, users, rules) as running:
        for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
            writer = librdkafka.producer(running.port, **{"sasl.mechanism": mechanism})
            assert librdkafka.deliver(writer, "ok-1", b"imported") is None
        with Wire(running.port, "alice") as wire:
            assert wire.produce("no-1", b"never") == 29
        with Wire(running.port) as wire:
            assert wire.log_in("alice", "wrong").error_code == 58
    assert b"never" not in direct.read("no-1")
