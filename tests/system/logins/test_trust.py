"""Which authorities and names TLS trusts, towards clients, brokers and web servers."""

import os
import re
import ssl

import pytest
from cryptography import x509

from mqgate.config import load
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext
from tests.conformance.server import InProcessServer
from tests.support import drivers
from tests.support.gate import write_file, write_files
from tests.support.processes import HOST
from tests.support.stand_ins import stand_in
from tests.system.logins.helpers import NO_BROKER, RULES, USERS, faults, write_settings
from tests.system.logins.issuing import LOOPBACK, serving
from tests.system.logins.web import website

BROKER_NAME = "mq.example.com"


@pytest.fixture
def branches(pki):
    """Two issuing CAs under one root. The first alone is in `trusted.pem`."""
    ours, sibling = (pki.ca.issue(f"CN={name} CA", ca=True) for name in ("Ours", "Sibling"))
    (pki.folder / "trusted.pem").write_text(ours.pem)
    return ours, sibling


def test_an_issuing_ca_admits_its_own_clients_only(pki, branches, tmp_path):
    ours, sibling = branches

    def connect(certificate):
        client = server.dial()
        tls = pki.client(certificate).wrap_socket(client.socket.dup(), server_hostname=HOST)
        tls.sendall(b"AMQP\0\0\x09\x01")
        return tls

    (tmp_path / "crl").write_bytes(ours.crl(revoked := ours.issue("CN=revoked")))
    with stand_in("amqp") as broker:
        listener = broker.listener | {"tls": pki.tls(client_ca="trusted.pem", crl="crl")}
        with InProcessServer(write_files(tmp_path, listener, USERS, RULES), drivers.Amqp) as server:
            for stranger in (sibling.issue("CN=alice"), pki.ca.issue("CN=alice"), revoked):
                with pytest.raises(ssl.SSLError), connect(stranger) as client:
                    client.recv(1)
            with connect(ours.issue("CN=alice")) as client:
                assert client.recv(1) == b"\1"  # connection.start
                write_file(tmp_path / "trusted.pem", sibling.pem + ours.pem)
                server.reload()
                assert not server.events("revoked")
                write_file(tmp_path / "trusted.pem", sibling.pem)
                (tmp_path / "crl").write_bytes(sibling.crl())
                server.reload()
                server.wait_for("revoked", reason="the certificate's CA is no longer in client_ca")


async def dial(folder, server_certificate, **tls):
    """Whether a listener with this `upstream.tls` trusts a server with this certificate."""
    with website(serving(server_certificate, folder)) as site:
        upstream = {"address": f"{HOST}:{site.server_port}", "tls": {"ca": "trusted.pem", **tls}}
        snapshot = load(write_settings(folder, NO_BROKER | {"upstream": upstream}))
        async with ListenerContext(snapshot, "amqp").connect() as stream:
            return stream.chain[0] == server_certificate.der


async def test_an_issuing_ca_vouches_for_its_own_brokers_only(pki, branches, tmp_path):
    ours, sibling = branches
    assert await dial(tmp_path, ours.issue("CN=broker", LOOPBACK))
    for other in (sibling, pki.ca):
        with pytest.raises(BrokerUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await dial(tmp_path, other.issue("CN=broker", LOOPBACK))


async def test_server_name_is_checked_in_place_of_the_address(branches, tmp_path):
    named = branches[0].issue("CN=broker", x509.DNSName(BROKER_NAME))
    assert await dial(tmp_path, named, server_name=BROKER_NAME)
    assert await dial(tmp_path, named, server_name=f"{BROKER_NAME.upper()}.")
    for certificate, tls in (
        (named, {}),
        (named, {"server_name": "other.example.com"}),
        (branches[0].issue("CN=broker", LOOPBACK), {"server_name": BROKER_NAME}),
    ):
        with pytest.raises(BrokerUnavailable, match="mismatch"):
            await dial(tmp_path, certificate, **tls)


@pytest.mark.parametrize("name", ["mq:5671", "*.example.com", ".example.com", "a..b", "x" * 64])
def test_a_server_name_that_no_certificate_could_have_is_a_fault(tmp_path, name):
    upstream = NO_BROKER["upstream"] | {"tls": {"server_name": name}}
    told = faults(tmp_path, {"upstream": upstream})
    assert re.search(r"mqgate.yaml:\d+.*expected one host name", told)


def test_an_issuing_ca_vouches_for_its_own_web_servers_only(branches, tmp_path):
    def source(site):
        return {"url": site.serve("/users", {"users": USERS}), "tls": {"ca": "trusted.pem"}}

    ours, sibling = (serving(each.issue("CN=web", LOOPBACK), tmp_path) for each in branches)
    with website(ours) as site:
        snapshot = load(write_settings(tmp_path, NO_BROKER, user_sources=source(site)))
        assert "alice" in snapshot.users.users
    with website(sibling) as site:
        assert "TLS failed" in faults(tmp_path, user_sources=source(site))


def test_tls_loads_on_a_python_without_memfd_create(pki, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    snapshot = load(write_settings(tmp_path, NO_BROKER | {"tls": pki.tls()}))
    assert snapshot.listeners["amqp"].tls.context().cert_store_stats()["x509_ca"] == 1
