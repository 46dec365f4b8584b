"""What `doctor` finds for every protocol. It runs in a namespace that holds only our own ports.

What it asks of each broker is tested with that broker, and in test_whole_path.py.
"""

import contextlib
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from tests.support import netns
from tests.support.gate import MQGATE, write_files

# Listens on each HOST:PORT, and hangs up on whoever calls, until its input ends.
HOLDER = """
import socket, ssl, sys, threading
def serve(server):
    while True:
        try:
            server.accept()[0].close()
        except OSError:
            pass
for address in sys.argv[2:]:
    host, port = address.rsplit(":", 1)
    server = socket.create_server((host, int(port)))
    if sys.argv[1]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[1])
        server = context.wrap_socket(server, server_side=True)
    threading.Thread(target=serve, args=(server,), daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def host():
    with netns.namespace() as space:
        yield space


@contextlib.contextmanager
def listening(space, *addresses, pem=""):
    argv = [*space.prefix, sys.executable, "-c", HOLDER, pem, *addresses]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield


def doctor(space, config):
    """Each finding's level by its text."""
    argv = [*space.prefix, MQGATE, "doctor", config, "--json"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")  # none of these is a real broker
    assert "hush" not in done.stdout
    findings = json.loads(done.stdout)
    assert all(each["remedy"] for each in findings if each["level"] != "ok")
    return {each["text"]: each["level"] for each in findings}


def amqp(address, tls=None, **listener):
    upstream = {"address": address, "username": "mqgate", "password": "hush"}
    return {"protocol": "amqp", "upstream": upstream | ({"tls": tls} if tls else {}), **listener}


def about(findings, word):
    return {text: level for text, level in findings.items() if word in text}


def test_ports_open_beside_a_sidecar(tmp_path, host):
    listener = amqp("127.0.0.1:5673", listen="0.0.0.0:5672", plaintext=True)
    config = write_files(tmp_path, listener, {}, [])
    # The first is mqgate's own.
    with listening(host, "0.0.0.0:5672", "0.0.0.0:5673", "0.0.0.0:15672", "127.0.0.1:25672"):
        findings = doctor(host, config)
    assert about(findings, "beside the proxy") == {
        "the broker's client port is open beside the proxy, on 0.0.0.0:5673": "problem",
        "the broker's management port is open beside the proxy, on 0.0.0.0:15672": "warning",
    }
    assert about(findings, "without TLS") == {
        "clients' passwords and messages reach 0.0.0.0:5672 without TLS": "warning"
    }
    findings = doctor(host, config)
    assert [*about(findings, "beside the proxy").values()] == ["ok"]
    assert [*about(findings, "cannot reach the broker at 127.0.0.1:5673").values()] == ["problem"]


def test_a_broker_on_another_host(tmp_path, host):
    with netns.namespace() as other:
        _, far = netns.join(host, other)
        with listening(other, f"{far}:5672", f"{far}:25672", "127.0.0.1:15672"):
            findings = doctor(host, write_files(tmp_path, amqp(f"{far}:5672"), {}, []))
    assert [text.split(" is open")[0] for text in about(findings, "is open to")] == [
        f"the broker's clustering port {far}:25672",
        f"the broker's client port {far}:5672",
    ]
    assert about(findings, f"login and all messages go to {far}:5672 without TLS")


def test_certificates_that_expire_soon(tmp_path, host):
    authority, now = trustme.CA(), datetime.now(UTC)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, days in (("listener", -1), ("broker", 10), ("admin", 400)):
        issued = authority.issue_cert("127.0.0.1", not_after=now + timedelta(days))
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    tls = {name: {"cert": f"{name}.pem", "key": f"{name}.pem"} for name in ("listener", "admin")}
    listener = amqp("127.0.0.1:5671", {"ca": "ca.pem"}) | {"tls": tls["listener"]}
    admin = {"listen": "127.0.0.1:9464", "tls": tls["admin"]}
    with listening(host, "127.0.0.1:5671", pem=tmp_path / "broker.pem"):
        findings = doctor(host, write_files(tmp_path, listener, {}, [], admin=admin))
    assert [*about(findings, f"expired on {now - timedelta(1):%F}").values()] == ["problem"]
    assert [*about(findings, "the broker's certificate").values()] == ["warning"]
    assert [*about(findings, "is valid until").values()] == ["ok", "ok"]
    assert not about(findings, "without TLS")
