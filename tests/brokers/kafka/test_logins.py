"""Logins from the client to mqgate, and from mqgate to the broker."""

import socket
import ssl
import time

import pytest
import trio

from mqgate.brokers.kafka.protocol.frontend import KafkaFrontend
from mqgate.runtime.broker import Brokers
from mqgate.wire.kafka.framing import framed
from tests.brokers.kafka.conftest import RENEWAL_SECONDS, RULES, USERS, listener, upstream
from tests.brokers.kafka.harness import kafka_harness
from tests.brokers.kafka.wire import Wire, frame, producing
from tests.support.gate import gate
from tests.support.processes import HOST, eventually, free_port


def test_a_wrong_password_is_refused_and_never_becomes_anonymous(shared_gate):
    with Wire(shared_gate.ports["open"]) as wire:
        assert wire.log_in("alice", "wrong").error_code == 58
        assert wire.read_frame() is None


def test_an_unknown_mechanism_is_answered_with_those_on_offer(shared_gate):
    with Wire(shared_gate.port) as wire:
        answer = wire.ask("SaslHandshake", 1, mechanism="GSSAPI")
        assert answer.error_code == 33
        assert answer.mechanisms == ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
        assert wire.read_frame() is None


@pytest.mark.parametrize("begun", [False, True])
def test_nothing_is_served_before_a_login(shared_gate, direct, topics, begun):
    with Wire(shared_gate.port) as wire:
        if begun:
            wire.ask("SaslHandshake", 1, mechanism="PLAIN")
        assert wire.ask("Produce", 9, **producing(topics[0])) is None
    assert direct.read(topics[0]) == []


@pytest.mark.parametrize(("password", "answer"), [(b"alice-pw", framed(b"")), (b"wrong", None)])
def test_the_old_handshake_takes_bare_tokens(shared_gate, password, answer):
    with Wire(shared_gate.port) as wire:
        assert wire.ask("SaslHandshake", 0, mechanism="PLAIN").error_code == 0
        wire.socket.sendall(framed(b"\0alice\0" + password))
        assert wire.read_frame() == answer


@pytest.mark.parametrize("user", [None, "alice"])
def test_a_client_from_the_future_is_told_which_version_to_ask_in(shared_gate, user):
    with Wire(shared_gate.port, user) as wire:
        wire.send("ApiVersions", 99)
        answer = wire.receive("ApiVersions", 0)
        assert (answer.error_code, answer.api_keys[0].max_version) == (35, 4)
        answer = wire.ask("ApiVersions", 4, client_software_name="a", client_software_version="1")
        offer = {each.api_key: each for each in answer.api_keys}
        assert (offer[0].min_version, offer[0].max_version, offer[1].max_version) == (0, 13, 18)
        assert offer.keys().isdisjoint({38, 58, 71, 83})


def test_a_client_may_log_in_again_but_not_as_another(shared_gate, topics):
    with Wire(shared_gate.port, "alice") as wire:
        assert wire.log_in("alice").error_code == 0
        assert wire.produce(topics[0], b"x") == 0
    with Wire(shared_gate.port, "alice") as wire:
        assert wire.log_in("admin").error_code == 58
        assert wire.read_frame() is None
    with Wire(shared_gate.ports["open"]) as wire:
        wire.metadata()
        assert wire.ask("SaslHandshake", 1, mechanism="PLAIN") is None


def test_a_login_left_half_done_stops_all_requests(shared_gate, direct, topics):
    with Wire(shared_gate.port, "alice") as wire:
        assert wire.produce(topics[0], b"before") == 0
        wire.ask("SaslHandshake", 1, mechanism="PLAIN")
        assert wire.ask("Produce", 9, **producing(topics[0])) is None
    assert direct.read(topics[0]) == [b"before"]


def test_bad_input_ends_only_its_own_connection(shared_gate, topics):
    with Wire(shared_gate.port, "alice") as good, Wire(shared_gate.port, "alice") as bad:
        with (
            socket.create_connection((HOST, shared_gate.port)) as plain,
            pytest.raises(OSError, match=r"."),
        ):
            ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
        bad.socket.sendall(framed(frame("Metadata", 12)[4:19] + b"\xff\xff\xff\xff\x0f"))
        assert bad.read_frame() is None
        assert good.produce(topics[0], b"x") == 0
    for cause in ("speaks TLS", "malformed MetadataRequest v12: an array count"):
        eventually(lambda cause=cause: cause in shared_gate.log.read_text())


def add_scram(broker, direct, bits):
    direct.add_scram("mqgate", bits)

    def is_known():  # the controller answers before the broker has heard
        with Wire(broker.nodes[0].sasl_port) as wire:
            wire.ask("SaslHandshake", 1, mechanism=f"SCRAM-SHA-{bits}")
            answer = wire.ask("SaslAuthenticate", 1, auth_bytes=b"n,,n=mqgate,r=nonce")
            return answer and answer.error_code == 0

    eventually(is_known, 60)


def test_every_kind_of_upstream_login_works_and_is_renewed(
    broker, direct, topics, authority, tmp_path
):
    add_scram(broker, direct, 256)
    add_scram(broker, direct, 512)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("mqgate.test", common_name="mqgate")
    own.private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    tls = {"ca": "ca.pem", "cert": "me.pem", "key": "me.pem"}
    ways = {
        "none": {"address": broker.address},
        "scram-256": {**upstream(broker), "mechanism": "SCRAM-SHA-256"},
        "scram-512": {**upstream(broker), "mechanism": "SCRAM-SHA-512"},
        "certificate": {"address": f"{HOST}:{broker.nodes[0].tls_port}", "tls": tls},
    }
    listeners = [listener(broker, name=name, upstream=way) for name, way in ways.items()]
    with gate(tmp_path, listeners, USERS, RULES) as running:
        for name in ways:
            with Wire(running.ports[name], "alice") as wire:
                assert wire.produce(topics[0], name.encode()) == 0
                if name == "scram-512":  # which this broker lets live for a few seconds
                    time.sleep(RENEWAL_SECONDS + 0.2)
                    assert wire.produce(topics[0], b"renewed") == 0
    assert direct.read(topics[0]) == [
        b"none",
        b"scram-256",
        b"scram-512",
        b"renewed",
        b"certificate",
    ]


def test_a_broker_that_is_down_or_refuses_mqgate_is_not_a_refused_login(broker, tmp_path):
    listeners = [
        listener(broker, name="down", upstream={"address": f"{HOST}:{free_port()}"}),
        listener(broker, name="refused", upstream={**upstream(broker), "password": "stale-secret"}),
    ]
    with gate(tmp_path, listeners, USERS, RULES) as running:
        for port in running.ports.values():
            with Wire(port) as wire:
                assert wire.log_in("alice") is None
        eventually(lambda: "refuses the service account" in running.log.read_text())
        assert "stale-secret" not in running.log.read_text()


def test_doctor_accepts_the_advised_account_and_faults_others(broker):
    def findings(**way):
        context = kafka_harness(listener={"upstream": {**upstream(broker), **way}}).context
        findings = trio.run(KafkaFrontend(context, Brokers()).examine)
        return [each for each in findings if "carry" not in each.text]

    assert [finding.level for finding in findings()] == ["ok"]
    narrow = findings(username="nobody", password="nobody-pw")
    assert [finding.level for finding in narrow] == ["ok", *["warning"] * 4]
    assert "--topic ok --resource-pattern-type prefixed" in narrow[1].remedy
    assert "does not show its quotas, ACLs, settings" in narrow[4].text
