"""Tokens and certificates over OpenWire and STOMP, to a real broker."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from tests.brokers.activemq import jms
from tests.brokers.activemq.stomp_client import StompClient, StompError
from tests.support.gate import gate
from tests.support.launchers.activemq import activemq
from tests.support.processes import HOST
from tests.system.logins.helpers import RULES, USERS
from tests.system.logins.issuing import Pki, Signer, trusting


@pytest.fixture(scope="module")
def pki(folder):
    return Pki(folder)


@pytest.fixture(scope="module")
def broker(folder):
    with activemq(folder / "broker") as started:
        yield started


@pytest.fixture(scope="module")
def running(folder, broker, signer, pki):
    listeners = [broker.listener(protocol) for protocol in ("openwire", "stomp")]
    listeners += [
        each | {"name": f"{each['protocol']}-tls", "tls": pki.tls()} for each in listeners
    ]
    with gate(folder, listeners, USERS, RULES, tokens=trusting(folder, signer)) as started:
        yield started


@pytest.fixture(scope="module")
def java(folder):
    with jms.jvm(folder) as started:
        yield started


def first_in(broker, queue):
    """Read straight from the broker."""
    reader = StompClient(broker.stomp_port)
    reader.subscribe(f"/queue/{queue}")
    body = reader.receive().body
    reader.close()
    return body


def test_a_token_is_a_jms_password_until_it_expires(java, running, broker, signer):
    port = running.ports["openwire"]
    for bad in (signer.token(life=-5), signer.token(aud="other"), Signer(kid=signer.kid).token()):
        with pytest.raises(jms.JavaError, match="JMSSecurityException"):
            java.connect(port, "x", password=bad)
    app = java.connect(port, "x", password=signer.token())
    app.send("ok-jms-token", "by token")
    with pytest.raises(jms.JavaError, match="JMSSecurityException"):
        app.send("no-1")
    assert first_in(broker, "ok-jms-token") == b"by token"
    assert java.connect(port, "x", password=signer.token("brief", 3)).next_exception()
    running.wait_for("revoked", listener="openwire", user="brief", reason="the login has expired")


def test_a_failover_client_waits_for_a_new_signing_key(java, broker, tmp_path):
    new, tokens = Signer(), trusting(tmp_path, Signer())
    with (
        ThreadPoolExecutor() as pool,
        gate(tmp_path, broker.listener("openwire"), USERS, RULES, tokens=tokens) as own,
    ):
        app = pool.submit(java.connect, own.port, "x", password=new.token(), url=jms.FAILOVER)
        own.wait_for("closed", reason="the token's key is not known yet; try again later")
        own.change(settings={"tokens": trusting(tmp_path, new)})
        app.result().send("ok-new-key", "after the wait")
        app.result().close()
    assert first_in(broker, "ok-new-key") == b"after the wait"


def test_a_token_is_a_stomp_passcode_until_it_expires(running, broker, signer):
    port = running.ports["stomp"]
    with pytest.raises(StompError):
        StompClient(port, "x", signer.token(life=-5))
    StompClient(port, "x", signer.token()).send("/queue/ok-stomp-token", "by token")
    assert first_in(broker, "ok-stomp-token") == b"by token"
    assert StompClient(port, "x", signer.token("brief", 3)).errors.get(timeout=60)
    running.wait_for("revoked", listener="stomp", user="brief", reason="the login has expired")


def test_a_certificate_is_the_login_of_a_jms_client(java, running, broker, pki, folder):
    def connect(subject):
        own, secret = pki.ca.issue(subject), BestAvailableEncryption(b"changeit")
        keys = pkcs12.serialize_key_and_certificates(b"me", own.key, own.x509, None, secret)
        (folder / "keys.p12").write_bytes(keys)
        url = f"ssl://{HOST}:{running.ports['openwire-tls']}"
        factory = java.new("ActiveMQSslConnectionFactory", url)
        for store, name in (("KeyStore", "keys.p12"), ("TrustStore", "trust.p12")):
            getattr(factory, f"set{store}")(str(folder / name))
            getattr(factory, f"set{store}Password")("changeit")
        return factory.createConnection().createSession(False, jms.AUTO)

    trusted = [pkcs12.PKCS12Certificate(pki.ca.x509, b"ca")]
    store = pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(b"changeit"))
    (folder / "trust.p12").write_bytes(store)
    with pytest.raises(jms.JavaError, match="JMSSecurityException"):
        connect("CN=eve")
    session = connect("CN=alice")
    session.createProducer(session.createQueue("ok-jms-tls")).send(session.createTextMessage("hi"))
    assert first_in(broker, "ok-jms-tls") == b"hi"
    running.wait_for("login", listener="openwire-tls", user="alice", mechanism="EXTERNAL")


def test_a_certificate_is_the_login_of_a_stomp_client(running, broker, pki):
    def send(subject):
        plain = socket.create_connection((HOST, running.ports["stomp-tls"]), 60)
        with pki.client(pki.ca.issue(subject)).wrap_socket(plain, server_hostname=HOST) as sock:
            sock.sendall(b"CONNECT\n\n\0SEND\ndestination:/queue/ok-tls\nreceipt:1\n\n")
            sock.sendall(subject.encode() + b"\0")
            answers = (line.strip(b"\0\n") for line in sock.makefile("rb"))
            return next(line for line in answers if line in (b"RECEIPT", b"ERROR"))

    assert (send("CN=eve"), send("CN=alice")) == (b"ERROR", b"RECEIPT")
    assert first_in(broker, "ok-tls") == b"CN=alice"
