"""Addresses, TLS, the PROXY protocol and the limits: all that comes before a login."""

import contextlib
import resource
import socket
import ssl
import struct
import subprocess

import pytest
import trustme

from tests.bench.measure import haproxy
from tests.brokers.rabbitmq.conftest import RULES, USERS, guard
from tests.brokers.rabbitmq.frames import Client
from tests.support.gate import gate as run_gate
from tests.support.gate import mqgate, write_files
from tests.support.processes import HOST, eventually, free_port
from tests.support.stand_ins import stand_in
from tests.system.server.conftest import hangs_up, is_served, is_told_to_leave, is_told_to_retry

GREETING = b"AMQP\0\0\x09\x01"
V2 = b"\r\n\r\n\0\r\nQUIT\n"


def v1(source, family="TCP4", target="10.0.0.9"):
    return f"PROXY {family} {source} {target} 50000 5672\r\n".encode()


def v2(source, extra=b""):
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    rest = socket.inet_pton(family, source) * 2 + struct.pack("!HH", 50000, 5672) + extra
    return V2 + struct.pack("!BBH", 0x21, 0x21 if ":" in source else 0x11, len(rest)) + rest


def test_the_listener_checks_both_families_of_address(tmp_path, node, broker_logins):
    port = free_port()
    lists = {"allow_from": ["127.0.0.0/8", "::1"], "deny_from": ["127.0.0.2", "::1"]}
    listener = {"listen": f"[::]:{port}", "plaintext": True, **lists}
    with guard(tmp_path, node, listener=listener) as gate:
        assert hangs_up(port, source="127.0.0.2")
        with socket.create_connection(("::1", port), 30) as sock:
            assert sock.recv(1) == b""
        gate.wait_for("refused", peer="127.0.0.2")
        gate.wait_for("refused", peer="::1")
        assert broker_logins(gate) == 0
        with Client(port, "alice"):
            gate.wait_for("login", peer=HOST)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_named_balancer_is_trusted_and_nobody_else(tmp_path, node, broker_logins, workers):
    listener = {"proxy_protocol": HOST, "deny_from": "10.9.0.0/16"}
    with guard(tmp_path, node, listener=listener, workers=workers) as gate:
        for header in (
            b"",
            v1("10.9.0.1"),
            v2("::ffff:10.9.0.1"),
            v1("10.1.0.1", "TCP6"),
            b"PROXY " + b"x" * 200,
            b"PROXY UNKNOWN\r\n",
            V2 + b"\x20\0\0\0",
            V2 + b"\x21\x11\0\1x",
            V2 + b"\x21\x11\xff\xff",
        ):
            assert hangs_up(gate.port, header + GREETING), header
        with socket.create_connection((HOST, gate.port), 30, ("127.0.0.2", 0)) as stranger:
            stranger.sendall(v1("10.1.0.1") + GREETING)
            assert stranger.recv(100) == GREETING  # AMQP's answer to a wrong greeting
        assert broker_logins(gate) == 0

        for peer, header in (
            ("10.1.0.1", v1("10.1.0.1")),
            ("fd00::1", v1("fd00::1", "TCP6", "fd00::9")),
            ("10.1.0.2", v2("10.1.0.2", b"\x04\0\1x")),
            ("fd00::2", v2("fd00::2")),
        ):
            with Client(gate.port) as client:
                for byte in header:
                    client.send(bytes([byte]))
                client.log_in("alice", "alice-pw")
                gate.wait_for("login", peer=peer)


def test_a_balancer_that_is_taken_off_the_list_loses_its_clients(tmp_path, node):
    with (
        guard(tmp_path, node, listener={"proxy_protocol": HOST}) as gate,
        Client(gate.port) as client,
    ):
        client.send(v1("10.1.0.1"))
        client.log_in("alice", "alice-pw")
        settings = tmp_path / "mqgate.yaml"
        with gate.reloading():
            settings.write_text(
                settings.read_text().replace(f"proxy_protocol: {HOST}", "proxy_protocol: 10.0.0.1")
            )
        assert is_told_to_leave(client)
        assert "balancer" in gate.wait_for("revoked", peer="10.1.0.1")["reason"]


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2"])
def test_haproxy_names_a_tls_client(tmp_path, node, authority, option):
    ca, cert, key = authority
    listener = {"proxy_protocol": "127.0.0.3", "tls": {"cert": cert, "key": key}}
    with (
        guard(tmp_path, node, listener=listener) as gate,
        haproxy(tmp_path, gate.port, server_options=f"{option} source 127.0.0.3") as (port, _),
        Client(port, "alice", tls=ssl.create_default_context(cafile=ca)) as client,
    ):
        assert is_served(client)
        gate.wait_for("login", peer=HOST)


@pytest.mark.parametrize("header", ["send-proxy", "send-proxy-v2"])
@pytest.mark.parametrize("uses_tls", [False, True])
def test_haproxys_health_check_passes(tmp_path, authority, header, uses_tls):
    ca, cert, key = authority
    listener = {"protocol": "amqp", "proxy_protocol": "127.0.0.3", "deny_from": "127.0.0.3"}
    options = f"{header} source 127.0.0.3 check inter 200ms"
    if uses_tls:
        listener["tls"] = {"cert": cert, "key": key}
        options += f" ssl ca-file {ca}"
    options += "\n option log-health-checks"
    with (
        stand_in("amqp") as broker,
        run_gate(tmp_path, broker.listener | listener, USERS, RULES) as running,
        haproxy(tmp_path, running.port, server_options=options) as (port, _),
    ):
        log = tmp_path / f"haproxy-{port}.log"
        eventually(lambda: "Health check" in log.read_text())
        with Client(port, "alice"):
            running.wait_for("login", peer=HOST)
        assert f"succeeded, reason: Layer{6 if uses_tls else 4} check passed" in log.read_text()
        assert "failed" not in log.read_text()
        assert not running.events("refused")


@pytest.mark.parametrize("header", [b"PROXY UNKNOWN\r\n", V2 + b"\x20\0\0\0", V2 + b"\x21\0\0\0"])
def test_nobody_is_served_inside_a_health_checks_tls(tmp_path, authority, header):
    ca, cert, key = authority
    listener = {"proxy_protocol": HOST, "tls": {"cert": cert, "key": key}}
    with (
        stand_in("amqp") as broker,
        run_gate(tmp_path, broker.listener | listener, USERS, RULES) as running,
        socket.create_connection((HOST, running.port), 30) as sock,
    ):
        sock.sendall(header)
        with ssl.create_default_context(cafile=ca).wrap_socket(sock, server_hostname=HOST) as tls:
            tls.sendall(GREETING)
            assert tls.recv(1) == b""


def test_a_new_certificate_serves_new_clients_and_a_bad_pair_is_not_used(tmp_path, node):
    def issue(with_key=True):
        authority, context = trustme.CA(), ssl.create_default_context()
        issued = authority.issue_cert(HOST)
        issued.cert_chain_pems[0].write_to_path(tmp_path / "crt")
        if with_key:
            issued.private_key_pem.write_to_path(tmp_path / "key")
        authority.configure_trust(context)
        return context

    first = issue()
    with (
        guard(tmp_path, node, listener={"tls": {"cert": "crt", "key": "key"}}) as gate,
        Client(gate.port, "alice", tls=first) as old,
    ):
        with gate.reloading("reload_failed"):
            issue(with_key=False)
        with Client(gate.port, "alice", tls=first) as client:
            assert is_served(client)
        with gate.reloading():
            second = issue()
        with Client(gate.port, "alice", tls=second) as client:
            assert is_served(client)
        assert is_served(old)
        hangs_up(gate.port)
        eventually(lambda: any("TLS" in event["reason"] for event in gate.events("closed")))


def test_a_broker_that_is_not_trusted_never_gets_the_password(tmp_path, node, authority):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other")
    upstream = {**node.upstream, "address": f"{HOST}:{node.tls_port}", "tls": {"ca": "other"}}
    with guard(tmp_path, node, listener={"upstream": upstream}) as gate:
        assert is_told_to_retry(gate.port)
        assert "CERTIFICATE_VERIFY_FAILED" in gate.wait_for("broker_unavailable")["reason"]
        gate.settings["listeners"][0]["upstream"]["tls"] = {"ca": authority[0]}
        gate.change(settings={})
        with Client(gate.port, "alice") as client:
            assert is_served(client)


def test_time_and_bytes_before_a_login_are_limited(tmp_path, node, broker_logins):
    with guard(tmp_path, node, limits={"login_time": "500ms"}) as gate:
        assert hangs_up(gate.port, b"AMQ")
        gate.wait_for("closed", reason="no login within limits.login_time")
        gate.change(settings={"limits": {"login_bytes": "1KiB"}})
        with Client(gate.port) as client:
            client.start("PLAIN", "\0alice\0" + "x" * 2000)
            gate.wait_for("closed", reason="the client sent over 1024 bytes before its login")
        assert broker_logins(gate) == 0


@pytest.mark.parametrize("limit", ["connections", "connections_per_address"])
def test_connection_limits_cover_all_workers(tmp_path, node, limit):
    with guard(tmp_path, node, limits={limit: 2}, workers=2) as gate, Client(gate.port, "bob"):
        with Client(gate.port, "alice"):
            assert hangs_up(gate.port)
            gate.wait_for("refused", reason=f"limits.{limit}")
        eventually(lambda: not hangs_up(gate.port))


def test_a_users_limit_covers_all_workers_and_is_not_a_failed_login(tmp_path, node):
    with (
        guard(tmp_path, node, limits={"connections_per_user": 1}, workers=2) as gate,
        Client(gate.port, "alice"),
    ):
        assert is_told_to_retry(gate.port)
        with Client(gate.port, "bob"):
            gate.wait_for("refused", user="alice", reason="limits.connections_per_user")


def test_running_out_of_descriptors_pauses_accepting_and_nothing_else(tmp_path, node):
    with guard(tmp_path, node) as gate, Client(gate.port, "alice") as alice:
        resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.ExitStack() as crowd:
            for _ in range(100):
                crowd.enter_context(socket.create_connection((HOST, gate.port)))
            gate.wait_for("accept_paused")
            gate.change(rules=RULES[:1])
            assert is_served(alice)
        with Client(gate.port, "alice") as later:
            assert is_served(later)
        assert not gate.events("reload_failed")


def test_a_port_in_use_stops_the_start_with_its_line(tmp_path, node):
    with socket.create_server((HOST, 0)) as taken:
        listen = f"{HOST}:{taken.getsockname()[1]}"
        listener = {"protocol": "amqp", "listen": listen, "upstream": node.upstream}
        done = mqgate(
            "run", write_files(tmp_path, listener, USERS, RULES), stdin=subprocess.DEVNULL
        )
    assert done.returncode == 2
    assert done.stderr == (
        f"{tmp_path}/mqgate.yaml:2: cannot listen on {listen}: Address already in use\n"
    )
