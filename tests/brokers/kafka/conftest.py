import contextlib
import itertools

import pytest
import trustme
from cryptography.hazmat.primitives import serialization as forms

from tests.brokers.kafka.wire import CLUSTER, GROUP, TOPIC, TRANSACTION, Wire
from tests.support.gate import gate
from tests.support.launchers.kafka import CURRENT, PREVIOUS, kafka

NAMES = ("alice", "reader", "admin", "nobody")
USERS = {name: {"password": f"{name}-pw"} for name in NAMES}
EVERY_KIND = dict.fromkeys(("topic", "consumer_group", "transaction", "cluster"), "*")
RULES = [
    {"users": "alice", "allow": "all", **dict.fromkeys(list(EVERY_KIND)[:3], "ok-*")},
    {"users": "reader", "allow": "read", "topic": "ok-*", "consumer_group": "ok-*"},
    {"users": "admin", "allow": "all", **EVERY_KIND},
]
# What docs/reference/kafka.md tells an operator to grant.
SERVICE_ACLS = [
    *(("mqgate", "allow", "all", kind, "*") for kind in (TOPIC, GROUP, TRANSACTION)),
    ("mqgate", "allow", "all", CLUSTER, "kafka-cluster"),
    ("mqgate", "deny", "cluster-action", CLUSTER, "kafka-cluster"),
]
RENEWAL_SECONDS = 6  # long enough that a stalled machine does not let a fresh login lapse


def upstream(cluster):
    return {"address": cluster.nodes[0].sasl_address, "username": "mqgate", "password": "mqgate-pw"}


def listener(cluster, **more):
    return {"protocol": "kafka", "upstream": upstream(cluster), **more}


@pytest.fixture(scope="package")
def authority():
    return trustme.CA()


@contextlib.contextmanager
def guarded_kafka(folder, version, authority):
    """One node with its own authorizer, so that the service account is as narrow as advised."""
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "node.pem")
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pkcs8(folder / "node.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "quota.window.num": 2,  # so that a quota holds from its first second
        "ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/,DEFAULT",
        "listener.name.sasl_plaintext.scram-sha-512.connections.max.reauth.ms": (
            RENEWAL_SECONDS * 1000
        ),
    }
    users = {name: f"{name}-pw" for name in (*NAMES, "mqgate")}
    with kafka(folder, version, users=users, authorizer=True, settings=settings) as cluster:
        with Wire(cluster.port) as direct:
            direct.add_acls(SERVICE_ACLS)
            direct.wake_coordinators()
        yield cluster


def pkcs8(path):
    """Java reads no other form of private key."""
    text = path.read_bytes()
    key = forms.load_pem_private_key(text, None)
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    path.write_bytes(private + text[text.index(b"-----BEGIN CERTIFICATE") :])
    return path


@pytest.fixture(scope="package")
def broker(tmp_path_factory, authority):
    with guarded_kafka(tmp_path_factory.mktemp("kafka"), CURRENT, authority) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def old_broker(tmp_path_factory, authority):
    with guarded_kafka(tmp_path_factory.mktemp("kafka"), PREVIOUS, authority) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def shared_gate(tmp_path_factory, broker, authority):
    """For tests that change no files. It has a plain listener, a TLS one and an anonymous one."""
    folder = tmp_path_factory.mktemp("gate")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    listeners = [
        listener(broker),
        listener(broker, name="tls", tls={"cert": "tls.crt", "key": "tls.key"}),
        listener(broker, name="open", anonymous="reader"),
    ]
    users = {**USERS, "root": {"password": "root-pw", "super": True}}
    with gate(folder, listeners, users, RULES) as running:
        yield running


@pytest.fixture
def direct(broker):
    """The broker itself, as a super user."""
    with Wire(broker.port) as wire:
        yield wire


_numbers = itertools.count()


@pytest.fixture
def topics(direct):
    """Two new topics: one that alice may use, and one that she may not."""
    number = next(_numbers)
    names = f"ok-{number}", f"no-{number}"
    direct.create(*names)
    return names
