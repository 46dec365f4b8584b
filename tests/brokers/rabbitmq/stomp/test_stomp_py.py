"""stomp.py through mqgate, to RabbitMQ 3 and 4."""

import socket
import uuid

import pytest
import trio

from mqgate.brokers.rabbitmq.stomp.frontend import StompFrontend
from mqgate.config import load
from mqgate.doctor.run import examine
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.broker import Brokers
from mqgate.runtime.listener_context import ListenerContext
from tests.brokers.activemq.stomp_client import WAIT_SECONDS, StompError
from tests.brokers.rabbitmq.conftest import connect, drained
from tests.brokers.rabbitmq.stomp.conftest import listener
from tests.brokers.rabbitmq.stomp.open_connection import GENERATED, frame, send
from tests.support.gate import gate, mqgate, write_files
from tests.support.launchers.rabbitmq import ACCOUNT, PASSWORD
from tests.support.processes import HOST, eventually
from tests.system.logins.issuing import Pki, Signer, trusting

USERS = {name: {"password": f"{name}-pw"} for name in ("alice", "bob", "heir")} | {"visitor": {}}
RULES = [
    {"users": "*", "allow": "all", "queue": "${user}.*", "exchange": "${user}.*"},
    {"users": "visitor", "allow": "all", "queue": "visitor.*"},
    {"users": "*", "allow": "all", "queue": GENERATED, "declarer_only": True},
    {"users": "*", "allow": "write", "queue": ["amq.gen-*", "alice.rpc*"]},
    {
        "users": "*",
        "allow": ["read", "write"],
        "exchange": ["amq.topic", "shared.*"],
        "routing_key": "news.>",
    },
    {"users": "heir", "allow": "all", "queue": "stomp-subscription-*"},
    {"users": "alice", "allow": "all", "queue": "alice.*", "vhost": ["other", "missing"]},
]
DURABLE = {"id": "kept", "durable": "true", "auto-delete": "false"}
SIGNER = Signer()


def named(prefix):
    return prefix + uuid.uuid4().hex


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def running(tmp_path_factory, each_node, pki):
    folder = tmp_path_factory.mktemp("gate")
    listeners = [
        listener(each_node),
        listener(each_node, "amqp"),
        listener(each_node, name="open", anonymous="visitor"),
        listener(each_node, name="tls", tls=pki.tls()),
    ]
    tokens = trusting(folder, SIGNER)
    with gate(folder, listeners, USERS, RULES, workers=1, tokens=tokens) as started:
        yield started


def refusal(client, command, headers):
    """The text of the ERROR with which the frame ends the connection."""
    with pytest.raises(ConnectionResetError):
        client.call(command, headers)
    return client.errors.get(timeout=WAIT_SECONDS).body.decode()


def count(direct, queue):
    return direct.queue_declare(queue, passive=True).method.message_count


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_messages_pass_and_are_acknowledged(running, stomper, direct, version):
    client, queue = stomper(running.port, version=version), named("alice.é/")
    destination, long = "/queue/" + queue.replace("/", "%2F"), bytes(range(256)) * 4000
    client.send(destination, long, **{"user-id": "alice", "content-length": len(long)})
    assert count(direct, queue) == 1
    client.subscribe(destination, ack="client")
    message = client.receive()
    assert (message.body, message.headers["user-id"]) == (long, "alice")
    which = message.headers["message-id"]
    client.call("ACK", {"id" if version == "1.2" else "message-id": which})
    client.close()
    assert drained(direct, queue) == []


def test_a_denial_loses_no_earlier_message_and_forwards_no_later_one(running, direct):
    own, other = (direct.queue_declare(named(it)).method.queue for it in ("alice.", "bob."))
    frames = [send(f"/amq/queue/{own}", receipt=number) for number in range(200)]
    frames += [send(f"/amq/queue/{each}") for each in (own, other, own)]
    with socket.create_connection((HOST, running.port), WAIT_SECONDS) as client:
        client.sendall(frame("CONNECT", login="alice", passcode="alice-pw") + b"".join(frames))
        answers = client.makefile("rb").read()
    assert answers.count(b"RECEIPT\n") == 200
    assert answers.endswith(f"queue '{other}' in vhost '/' refused for user 'alice'\0\n".encode())
    eventually(lambda: count(direct, own) == 201)
    assert count(direct, other) == 0


def test_topics_and_replies(running, stomper):
    alice, bob, rpc = stomper(running.port), stomper(running.port, "bob"), named("alice.rpc")
    alice.subscribe("/topic/news.#")
    bob.send("/topic/news.today", "news")
    assert alice.receive().body == b"news"
    alice.subscribe(f"/queue/{rpc}")
    bob.send(f"/amq/queue/{rpc}", "question", **{"reply-to": "/temp-queue/a"})
    alice.send(alice.receive().headers["reply-to"], "answer")
    assert bob.receive().body == b"answer"


def test_a_queue_name_neither_drains_nor_deletes_anothers_queue(running, stomper, direct):
    victim = direct.queue_declare(named("bob."), durable=True).method.queue
    direct.basic_publish("", victim, b"private")
    naming = {**DURABLE, "destination": "/topic/news.a", "x-queue-name": victim}
    assert victim in refusal(stomper(running.port), "SUBSCRIBE", naming)
    client = stomper(running.port)
    client.subscribe("/topic/news.a", id="kept")
    assert victim in refusal(client, "UNSUBSCRIBE", naming)
    assert drained(direct, victim) == [b"private"]


def test_the_broker_deletes_the_named_queue_if_the_binding_fails(each_node, stomper, direct):
    """That is why such a subscription needs `delete`."""
    queue = direct.queue_declare(named("bob."), durable=True).method.queue
    client = stomper(each_node.plugin_ports["stomp"], ACCOUNT, PASSWORD)
    naming = {**DURABLE, "exclusive": "false", "x-queue-name": queue}
    client.connection.send_frame("SUBSCRIBE", {"destination": "/exchange/missing/a", **naming})
    assert b"no exchange" in client.errors.get(timeout=WAIT_SECONDS).body
    with pytest.raises(Exception, match="no queue"):
        count(direct, queue)


def test_two_users_never_meet_in_a_durable_subscription(running, stomper, direct):
    key = named("news.")
    for user in ("alice", "bob"):
        client = stomper(running.port, user)
        client.subscribe(f"/topic/{key}", **DURABLE)
        client.close()
    direct.basic_publish("amq.topic", key, b"while away")
    for user in ("alice", "bob"):
        client = stomper(running.port, user)
        client.subscribe(f"/topic/{key}", **DURABLE)
        assert client.receive().body == b"while away"
        client.call("UNSUBSCRIBE", DURABLE)
    with pytest.raises(Exception, match="no queue"):
        count(direct, running.wait_for("changed", user="bob", change="delete")["resource"])


def test_a_durable_subscription_from_before_mqgate_is_resumed(running, each_node, stomper, direct):
    key = named("news.é")
    before = stomper(each_node.plugin_ports["stomp"], ACCOUNT, PASSWORD)
    before.subscribe(f"/topic/{key}", **DURABLE)
    before.close()
    direct.basic_publish("amq.topic", key, b"while away")
    client = stomper(running.port, "heir")
    client.subscribe(f"/topic/{key}", **DURABLE)
    assert client.receive().body == b"while away"
    client.call("UNSUBSCRIBE", DURABLE)


def test_the_amqp_listener_tells_the_type_of_an_exchange(running, stomper, direct):
    for kind in ("topic", "fanout"):
        direct.exchange_declare(f"shared.{kind}", kind)
    client = stomper(running.port)
    client.subscribe("/exchange/shared.topic/news.*")
    client.send("/exchange/shared.topic/news.a", "news")
    assert client.receive().body == b"news"
    fanout = {"destination": "/exchange/shared.fanout/news.a", "id": "2"}
    assert "shared.fanout" in refusal(client, "SUBSCRIBE", fanout)


def test_a_reload_stops_consumers_transactions_and_bindings(running, stomper, direct):
    read, written, bound = (direct.queue_declare(named("alice.")).method.queue for _ in range(3))
    direct.basic_publish("", read, b"unacknowledged")
    reader, writer = stomper(running.port), stomper(running.port)
    reader.subscribe(f"/amq/queue/{read}", ack="client")
    reader.receive()
    writer.call("BEGIN", {"transaction": "t"})
    writer.connection.send(f"/amq/queue/{written}", "uncommitted", transaction="t")
    writer.call("BEGIN", {"transaction": "another"})
    with connect(running.ports["amqp"]) as amqp:
        amqp.channel().queue_bind(bound, "amq.topic", "news.lost")
    denies = [
        {"users": "alice", "deny": "all", "queue": [read, written]},
        {"users": "alice", "deny": "read", "exchange": "amq.topic", "routing_key": "news.lost"},
    ]
    running.change(rules=RULES + denies)
    try:
        for client, queue in ((reader, read), (writer, written)):
            assert queue.encode() in client.errors.get(timeout=WAIT_SECONDS).body
        eventually(lambda: count(direct, read) == 1)
        assert count(direct, written) == 0
        through = {"destination": f"/amq/queue/{bound}", "id": "1"}
        assert "amq.topic" in refusal(stomper(running.port), "SUBSCRIBE", through)
    finally:
        running.change(rules=RULES)


def test_the_host_is_the_vhost(running, each_node, stomper):
    queue = named("alice.")
    stomper(running.port, vhost="other").send(f"/queue/{queue}")
    with connect(each_node.port, ACCOUNT, PASSWORD, "other") as other:
        assert drained(other.channel(), queue) == [b"hello"]
    for user, vhost, event in (("bob", "other", "denied"), ("alice", "missing", "broker_refused")):
        with pytest.raises(StompError, match="Bad CONNECT"):
            stomper(running.port, user, vhost=vhost)
        running.wait_for(event, user=user, vhost=vhost)


def first_answer(client, *frames):
    with client:
        client.sendall(b"".join(frames))
        answer = b""
        while b"\0" not in answer:
            answer += (data := client.recv(1000))
            assert data
    return answer.lstrip()


def test_logins_without_a_password(running, stomper, direct, pki):
    def dial(name):
        return socket.create_connection((HOST, running.ports[name]), WAIT_SECONDS)

    message = send(queue := named("visitor."), receipt="1")
    assert b"must log in" in first_answer(dial("stomp"), message)
    assert b"Access refused" in first_answer(dial("stomp"), frame("CONNECT"))
    assert b"does not speak" in first_answer(dial("open"), b"GET / HTTP/1.1\r\n")
    assert first_answer(dial("open"), b"\n", message).startswith(b"RECEIPT")
    assert drained(direct, queue) == [b"hello"]
    stomper(running.port, "anything", SIGNER.token()).send(named("tina."))
    secured = pki.client(pki.ca.issue("CN=alice")).wrap_socket(dial("tls"), server_hostname=HOST)
    assert first_answer(secured, frame("CONNECT")).startswith(b"CONNECTED")
    running.wait_for("login", listener="tls", user="alice")


def test_what_is_observed_is_learned(tmp_path, each_node, stomper):
    def work(port):
        client = stomper(port)
        client.subscribe("/topic/seen.#")
        client.send("/topic/seen.a", **{"reply-to": "/temp-queue/a"})
        client.send("/queue/seen")
        client.close()

    observing = listener(each_node, mode="observe", observe_users="*")
    with gate(tmp_path / "before", observing, USERS, [], workers=1) as before:
        work(before.port)
    learned = mqgate("learn", before.log, "--config", before.config)
    assert learned.returncode == 0, learned.stderr
    with gate(tmp_path / "after", listener(each_node), USERS, learned.stdout, workers=1) as after:
        work(after.port)
        assert "unseen" in refusal(stomper(after.port), "SEND", {"destination": "unseen"})


def findings(folder, listeners, rules):
    found = trio.run(examine, load(write_files(folder, listeners, USERS, rules)))
    return [(it.level, it.text) for name, it in found if name == "stomp"]


def test_doctor(tmp_path, each_node):
    both = [listener(each_node), listener(each_node, "amqp")]
    found = findings(tmp_path, both, RULES)
    assert ("ok", "it may configure, write and read in vhost 'other'") in found
    assert ("ok", "the listener amqp tells it the types of exchanges") in found
    assert [text for level, text in found if level == "problem" and "vhost" in text] == [
        "the broker has no vhost 'missing' that it opens for the account"
    ]
    rules = [{**RULES[4], "vhost": "native"}]
    for account, fault in (("reader", "lacks configure, write"), ("everything", "no impersonator")):
        both[0]["upstream"] |= {"username": account, "password": f"{account}-pw"}
        found = findings(tmp_path, both[:1], rules)
        assert any(level == "problem" and fault in text for level, text in found), found
        assert any("cannot ask for an exchange's type" in text for _, text in found)
    del both[0]["broker_type"]
    assert "needs `broker_type: rabbitmq`" in str(findings(tmp_path, both[:1], []))


def test_readiness_needs_a_login_and_a_vhost(tmp_path, each_node):
    def probe(vhosts, **account):
        entry = listener(each_node)
        entry["upstream"] |= account
        snapshot = load(write_files(tmp_path, entry, USERS, [{**RULES[0], "vhost": vhosts}]))
        trio.run(StompFrontend(ListenerContext(snapshot, "stomp"), Brokers()).probe)

    probe(["missing", "other"])
    with pytest.raises(BrokerUnavailable, match="no vhost 'missing'"):
        probe("missing")
    with pytest.raises(BrokerUnavailable, match="refused the service account"):
        probe("other", password="wrong")


def test_doctor_tries_each_account(tmp_path, each_node):
    entry, rules = listener(each_node), [{**RULES[0], "vhost": "native"}]
    entry["upstream"]["accounts"] = [
        {"users": "alice", "username": "team", "password": "team-pw"},
        {"users": "bob", "username": "reader", "password": "wrong"},
    ]
    levels = {text.split(" in ")[0]: level for level, text in findings(tmp_path, entry, rules)}
    assert levels["account team: it logs"] == "ok"
    assert levels["account reader: the broker refused the service account"] == "problem"


def test_a_listener_of_another_broker_on_the_host_is_not_asked(tmp_path, node, node_4):
    found = findings(tmp_path, [listener(node_4), listener(node, "amqp")], RULES[:5])
    assert any("cannot ask for an exchange's type" in text for _, text in found)
