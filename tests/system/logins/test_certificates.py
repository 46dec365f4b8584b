"""Client certificates as logins, and their revocation."""

import contextlib
import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pamqp.commands import Connection

from mqgate.errors import Refused
from tests.brokers.rabbitmq.frames import Client
from tests.support.gate import gate, write_file
from tests.support.sessions import FilterHarness
from tests.system.logins.helpers import (
    RULES,
    USERS,
    amqp,
    faults,
    is_cut_off,
    presenting,
    refusal,
    round_trip_works,
    run,
)
from tests.system.logins.issuing import Certificate

SPIFFE = "spiffe://example.com/ns/shop/sa/orders"
URI, DNS = x509.UniformResourceIdentifier, x509.DNSName
TEAM = {name: {"groups": "team"} for name in ("alice", "bob", "carol")}


@pytest.mark.parametrize(
    ("tls", "name"),
    [
        ({"user_from": "cn"}, "alice"),
        ({"user_from": "Subject"}, "CN=alice,OU=Orders,O=Shop"),
        ({"user_from": "subject", "user_pattern": "CN=[a-z]+,OU=(.*),O=Shop"}, "Orders"),
        ({"user_from": "dns"}, "b.example.com"),
        ({"user_from": "email"}, "a@example.com"),
        ({"user_from": "uri"}, SPIFFE),
        ({"user_from": "spiffe"}, SPIFFE),
        ({"user_from": "spiffe", "user_pattern": "spiffe://example.com/ns/shop/sa/(.+)"}, "orders"),
    ],
)
def test_the_user_comes_from_the_named_part(pki, tls, name):
    names = DNS("a.example.com"), DNS("b.example.com"), x509.RFC822Name("a@example.com")
    certificate = pki.ca.issue("CN=alice,OU=Orders,O=Shop", *names, URI(SPIFFE))
    harness = FilterHarness("stomp", RULES, {name: {"groups": "team"}}, {"tls": pki.tls(**tls)})
    session = presenting(harness, certificate)
    run(session.log_in_unnamed)
    assert (session.user, session.subject.groups) == (name, {"team"})
    assert not session.subject.anonymous
    assert session.login.expires == certificate.x509.not_valid_after_utc.timestamp()


@pytest.mark.parametrize(
    ("tls", "subject", "names", "reason"),
    [
        ({}, "CN=eve", (), "unknown user"),
        ({}, "CN=off", (), "disabled"),
        ({}, "CN=near", (), "this address"),
        ({}, "CN=alice,CN=bob", (), "more than one cn"),
        ({}, "O=alice", (), "no cn"),
        ({"user_pattern": "(ali)"}, "CN=alice", (), "no cn"),
        ({"user_from": "dns"}, "CN=alice", (), "no dns"),
        ({"user_from": "spiffe"}, "CN=a", (URI(SPIFFE), URI("urn:x")), "no spiffe"),
        ({"user_from": "spiffe"}, "CN=a", (URI("urn:x"),), "no spiffe"),
        ({"unlisted_users": True}, "CN=*", (), "no cn"),
        ({"unlisted_users": True}, "CN=off", (), "disabled"),
    ],
)
def test_a_certificate_that_names_nobody_is_not_anonymous(pki, tls, subject, names, reason):
    users = TEAM | {"off": {"disabled": True}, "near": {"from": "10.1.0.0/16"}}
    harness = FilterHarness("stomp", RULES, users, {"tls": pki.tls(**tls), "anonymous": "bob"})
    session = presenting(harness, pki.ca.issue(subject, *names))
    assert reason in refusal(harness, session.log_in_unnamed)


def test_unlisted_users_come_in_until_that_is_switched_off(pki):
    harness = FilterHarness("stomp", RULES, TEAM, {"tls": pki.tls(unlisted_users=True)})
    session = presenting(harness, pki.ca.issue("CN=eve"))
    run(session.log_in_unnamed)
    assert (session.user, session.subject.groups) == ("eve", set())
    assert harness.context.snapshot.has_external_users
    harness.listener["tls"] = pki.tls()
    harness.change_rules(RULES)
    with pytest.raises(Refused, match="unknown user"):
        session.review()


def test_a_certificate_alone_is_no_login_without_user_from(pki):
    tls = pki.tls()
    del tls["user_from"]
    harness = FilterHarness("amqp", RULES, TEAM, {"tls": tls})
    session = presenting(harness, pki.ca.issue("CN=alice"))
    assert "gave no login" in refusal(harness, session.log_in_unnamed)
    assert "does not offer" in refusal(harness, session.sasl("EXTERNAL").step, b"")


def test_faults_in_the_settings_name_their_cause(pki, tmp_path):
    def with_crl(content):
        (tmp_path / "crl").write_bytes(content)
        return faults(tmp_path, {"tls": pki.tls(crl="crl")})

    assert "expected a certificate revocation list" in with_crl(b"")
    assert "expected a certificate revocation list" in with_crl(pki.ca.pem.encode())
    assert "cut short" in with_crl(pki.ca.crl() + pki.ca.crl()[:-40])
    assert "not signed by a CA in client_ca" in with_crl(Certificate("CN=Test CA").crl())
    assert "one group" in faults(tmp_path, {"tls": pki.tls(user_pattern="(a)(b)")})
    assert "did you mean 'spiffe'" in faults(tmp_path, {"tls": pki.tls(user_from="spife")})
    assert "EXTERNAL needs" in faults(tmp_path, {"mechanisms": "EXTERNAL"})


def external(running, pki, certificate):
    client = Client(running.port, tls=pki.client(certificate))
    client.start("EXTERNAL", "")
    client.open()
    return client


def is_rejected(running, pki, certificate):
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        Client(running.port, tls=pki.client(certificate)) as client,
    ):
        client.send(b"AMQP\0\0\x09\x01")
        return client.receive() is None
    return True


def test_a_crl_ends_connections_and_bars_new_ones(rabbit, pki, tmp_path):
    branch = pki.ca.issue("CN=Branch CA", ca=True)
    alice, bob, carol = pki.ca.issue("CN=alice"), pki.ca.issue("CN=bob"), branch.issue("CN=carol")
    pki.ca_file.write_text(pki.ca.pem + branch.pem)
    crl = tmp_path / "crl.pem"
    crl.write_bytes(pki.ca.crl() + branch.crl().replace(b"\n", b"\r\n"))
    listener = amqp(rabbit, tls=pki.tls(crl="crl.pem"))
    with gate(tmp_path, listener, TEAM, RULES, workers=2) as running:
        clients = [external(running, pki, each) for each in (alice, bob, carol)]
        assert all(map(round_trip_works, clients))
        assert is_rejected(running, pki, None)
        assert is_rejected(running, pki, Certificate("CN=Test CA").issue("CN=alice"))

        write_file(crl, (pki.ca.crl(alice, branch) + branch.crl()).decode())
        for index, name in ((0, "alice"), (2, "carol")):
            assert is_cut_off(clients[index])
            running.wait_for("revoked", user=name, reason="the certificate is revoked")
        running.wait_for("reloaded")
        assert is_rejected(running, pki, alice)
        assert is_rejected(running, pki, carol)
        assert round_trip_works(clients[1])

        with running.reloading("reload_failed"):
            write_file(tmp_path / "rules.yaml", "rules: [")
        crl.write_bytes(pki.ca.crl(bob, encoding=Encoding.DER))
        assert is_cut_off(clients[1])
        assert len(running.events("login")) == 3


def test_a_crl_past_its_date_admits_nobody(rabbit, pki, tmp_path):
    (tmp_path / "crl.pem").write_bytes(pki.ca.crl(life=-60))
    with gate(tmp_path, amqp(rabbit, tls=pki.tls(crl="crl.pem")), TEAM, RULES) as running:
        assert is_rejected(running, pki, pki.ca.issue("CN=alice"))
        assert "CRL has expired" in running.wait_for("closed")["reason"]


def test_a_new_client_ca_ends_only_the_connections_that_it_leaves_out(rabbit, pki, tmp_path):
    renewed = Certificate("CN=Test CA")  # the same name, with another key
    pki.ca_file.write_text(pki.ca.pem + renewed.pem)
    bob = renewed.issue("CN=Branch CA", ca=True).issue("CN=bob")
    with gate(tmp_path, amqp(rabbit, tls=pki.tls()), TEAM | USERS, RULES) as running:
        by_password = Client(running.port, "alice", tls=pki.client(pki.ca.issue("CN=x")))
        old, new = external(running, pki, pki.ca.issue("CN=alice")), external(running, pki, bob)
        assert b"EXTERNAL" in str(new.greeting.mechanisms).encode()
        with running.reloading():
            write_file(pki.ca_file, renewed.pem)
        assert is_cut_off(old)
        assert is_cut_off(by_password)
        assert round_trip_works(new)


def test_a_connection_ends_with_its_certificate(rabbit, pki, tmp_path):
    with gate(tmp_path, amqp(rabbit, tls=pki.tls()), TEAM, RULES) as running:
        certificate = pki.ca.issue("CN=alice", life=4)
        with external(running, pki, certificate) as client:
            client.expect(Connection.Close)
        assert time.time() >= certificate.x509.not_valid_after_utc.timestamp()
        running.wait_for("revoked", user="alice", reason="the login has expired")
