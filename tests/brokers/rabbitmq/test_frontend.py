"""What the commands and the admin server ask of the protocol, and the ready rules files."""

import contextlib
import socketserver
import threading

import pytest
import trio
from pika.exceptions import AMQPConnectionError

from mqgate.brokers.rabbitmq.amqp.frontend import AmqpFrontend
from mqgate.errors import BrokerUnavailable
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.explain import AccessQuery, evaluate
from tests.brokers.rabbitmq.conftest import RULES, USERS, connect, guard
from tests.brokers.rabbitmq.frames import (
    Basic,
    Client,
    Connection,
    Exchange,
    Queue,
    method,
    raw_method,
    short,
)
from tests.brokers.rabbitmq.open_connection import OpenConnection
from tests.brokers.rabbitmq.parity_cases import NATIVE
from tests.support.gate import gate, mqgate, write_files
from tests.support.processes import HOST, ROOT, eventually, free_port
from tests.support.sessions import FilterHarness


def frontend(upstream, vhost="/"):
    rules = [{"users": "alice", "allow": "read", "queue": "q", "vhost": vhost}]
    return AmqpFrontend(
        FilterHarness("amqp", rules, listener={"upstream": upstream}).context, Brokers()
    )


def problems(node, account, vhost=NATIVE):
    upstream = {"address": node.address, "username": account, "password": f"{account}-pw"}
    findings = trio.run(frontend(upstream, vhost).examine)
    return " | ".join(each.text for each in findings if each.level == "problem" and each.remedy)


def test_a_complete_service_account_is_in_order(node):
    assert {finding.level for finding in trio.run(frontend(node.upstream).examine)} == {"ok"}


@pytest.mark.parametrize(
    ("account", "vhost", "words"),
    [
        ("everything", NATIVE, "is no impersonator"),
        ("reader", NATIVE, "lacks configure, write in"),
        ("writer", NATIVE, "lacks configure, read in"),
        ("everything", "other", "has no permissions in vhost 'other'"),
        ("stranger", NATIVE, "refused the service account"),
    ],
)
def test_what_the_service_account_lacks_is_named(node, account, vhost, words):
    assert words in problems(node, account, vhost)


def test_the_probe_needs_a_broker_its_login_and_one_vhost(node):
    trio.run(frontend(node.upstream).probe)
    trio.run(frontend(node.upstream, ["absent", "other"]).probe)
    trio.run(frontend(node.upstream, ["absent", "tenant-*"]).probe)
    account = {"address": node.address, "username": "team", "password": "team-pw"}
    with pytest.raises(BrokerUnavailable, match=r"no vhost 'absent'.*permissions in vhost 'other'"):
        trio.run(frontend(account, ["absent", "other"]).probe)
    with pytest.raises(BrokerUnavailable, match="refused the service account"):
        trio.run(frontend({**node.upstream, "password": "wrong"}).probe)
    with pytest.raises(BrokerUnavailable):
        trio.run(frontend({"address": f"{HOST}:{free_port()}"}).probe)


def test_bypass_ports_are_on_the_brokers_host():
    ports = dict(frontend({"address": "127.0.0.2:5672"}).bypass_ports())
    assert str(ports["management port"]) == "127.0.0.2:15672"
    assert "AMQP port" not in ports


def test_a_typed_request_is_read_as_a_client_would_send_it():
    def read(request):
        return AmqpFrontend.required(request)[0]

    assert read(Request("write", "exchange", "", None, "q")) == Request("write", "queue", "q", "/")
    assert read(Request("delete", "queue", "a\nb", "v")) == Request("delete", "queue", "ab", "v")
    assert not isinstance(read(Request("read", "exchange", "x", "/", "a.#")).routing_key, str)
    assert read(Request("write", "exchange", "x", "/", "a.#")).routing_key == "a.#"


TYPED_RULES = [
    {"users": "alice", "allow": "all", "queue": "amq.gen-*", "exchange": "*"},
    {"users": "alice", "deny": "read", "exchange": ["x", "amq.fanout"], "routing_key": "secret"},
    {"users": "alice", "deny": "write", "exchange": "sealed"},
    {"users": "alice", "deny": "all", "exchange": "closed"},
    {"users": "bob", "allow": "all", "queue": "*", "vhost": "shop"},
]


@pytest.mark.parametrize(
    ("typed", "sent", "allowed"),
    [
        (("read", "exchange", "amq.topic", None, "a.#"), ("amq.topic", "a.#"), True),
        (("read", "exchange", "amq.fanout", None, "a"), ("amq.fanout", "a"), False),
        (("read", "exchange", "amq.fanout"), ("amq.fanout", ""), False),
        (("read", "exchange", "clo\nsed", None, "a"), ("clo\nsed", "a"), False),
        (("read", "exchange", "amq.rabbitmq.log", None, "#"), ("amq.rabbitmq.log", "#"), False),
        (("bind", "exchange", "sealed"), Exchange.Bind(destination="sealed", source="y"), False),
        (("create", "queue", ""), Queue.Declare(queue=""), True),
        (
            ("read", "queue", "amq.rabbitmq.reply-to"),
            Basic.Consume(0, "amq.rabbitmq.reply-to", "t", no_ack=True),
            True,
        ),
    ],
)
def test_explain_and_the_filter_agree(typed, sent, allowed):
    harness = FilterHarness("amqp", TYPED_RULES)
    answer = evaluate(harness.context.snapshot, AccessQuery("alice", Request(*typed)))
    assert answer.decision.allowed == allowed
    if isinstance(sent, tuple):
        frame = raw_method(1, 50, 20, b"\0\0", *map(short, ("amq.gen-1", *sent)), bytes(5))
    else:
        frame = method(sent)
    assert (OpenConnection(harness.session()).client(frame) == frame) == allowed


def test_connect_with_no_vhost_asks_about_the_default_one():
    harness = FilterHarness("amqp", TYPED_RULES, {"bob": {"password": "pw"}})
    for vhost, allowed in ((None, False), ("shop", True)):
        answer = evaluate(
            harness.context.snapshot, AccessQuery("bob", Request("connect", "", vhost=vhost))
        )
        assert answer.decision.allowed == harness.session("bob").open_vhost(vhost or "/") == allowed


@contextlib.contextmanager
def greeting_as(properties, port=0):
    """A server that sends connection.start. Yields its address, and all that it gets in answer."""
    answers = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            if self.rfile.read(8):
                start = Connection.Start(server_properties=properties, mechanisms="PLAIN")
                self.wfile.write(method(start, 0))
                answers.append(self.rfile.read(1))

    with socketserver.ThreadingTCPServer((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"{HOST}:{server.server_address[1]}", answers
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("properties", "name"),
    [
        ({"product": "LavinMQ"}, "LavinMQ"),
        ({"product": "unknown", "qpid.instance_name": "Broker"}, "Qpid Broker-J"),
    ],
)
def test_a_broker_that_reads_names_differently_gets_no_clients(tmp_path, properties, name):
    with greeting_as(properties) as (address, answers):
        upstream = {"address": address, "username": "mqgate", "password": "pw"}
        with pytest.raises(BrokerUnavailable, match=name):
            trio.run(frontend(upstream).probe)
        [finding] = trio.run(frontend(upstream).examine)
        assert (finding.level, name in finding.text) == ("problem", True)
        with gate(tmp_path, {"protocol": "amqp", "upstream": upstream}, USERS, RULES) as running:
            with pytest.raises(AMQPConnectionError, match="320"), connect(running.port):
                pass
            assert name in running.wait_for("broker_unavailable")["reason"]
    assert set(answers) == {b""}


def announced_version(port):
    with Client(port) as client:
        client.send(b"AMQP\0\0\x09\x01")
        return client.expect(Connection.Start).server_properties["version"]


def test_each_workers_first_client_is_told_the_brokers_version(tmp_path, node):
    with guard(tmp_path, node, workers=2) as running:
        assert {announced_version(running.port) for _ in range(4)} == {announced_version(node.port)}


def test_a_late_broker_is_asked_for_its_version_once_and_never_for_a_refused_login(tmp_path):
    port = free_port()
    upstream = {"address": f"{HOST}:{port}", "username": "mqgate", "password": "pw"}
    listener = {"protocol": "amqp", "upstream": upstream}
    with gate(tmp_path, listener, USERS, RULES, workers=1) as running:
        assert announced_version(running.port) == "3.10.0"
        with greeting_as({"product": "RabbitMQ", "version": "4.1.2"}, port) as (_, answers):
            eventually(lambda: answers)
            with Client(running.port) as client:
                client.start("PLAIN", "\0alice\0wrong")
                assert client.greeting.server_properties["version"] == "4.1.2"
                assert client.expect(Connection.Close).reply_code == 403
    assert len(answers) == 1


def test_the_ready_rules_pass_their_own_tests(tmp_path):
    listener = {"protocol": "amqp", "upstream": {"address": f"{HOST}:{free_port()}"}}
    for path in [*ROOT.glob("rules/rabbitmq-*.yaml"), ROOT / "rules" / "logins-only.yaml"]:
        config = write_files(tmp_path, listener, {"alice": {"password": "pw"}}, path.read_text())
        done = mqgate("check", config)
        assert done.returncode == 0, (path.name, done.stdout, done.stderr)
