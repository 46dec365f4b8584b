"""stomp.py, through mqgate, against the real broker."""

import contextlib
import itertools
import queue
import socket

import pytest
import trio

from mqgate.config import load
from mqgate.doctor.run import examine
from tests.brokers.activemq.environment import RULES, SERVICE, USERS, contents, listeners
from tests.brokers.activemq.jms import JavaError, receive
from tests.brokers.activemq.stomp_client import WAIT_SECONDS, StompError
from tests.support import gate as harness
from tests.support.processes import HOST, eventually

every_version = pytest.mark.parametrize("stomp_version", ["1.0", "1.1", "1.2"])


@pytest.fixture
def port(gate):
    return gate.ports["stomp"]


def denied(about="not authorized"):
    return pytest.raises(StompError, match=about)


def send_once_known(client, name):
    """A login waits only so long for the listener to learn what exists."""

    def sent():
        with contextlib.suppress(StompError):
            client.send(name)
            return True

    eventually(sent)


@every_version
def test_text_and_binary_bodies_arrive(stomper, port, name, stomp_version):
    alice = stomper(port, "alice", version=stomp_version)
    alice.subscribe(f"/queue/{name}")
    binary = b"\0\n\nSEND\ndestination:/queue/closed.g\n\n\0" + bytes(range(256)) * 2000
    alice.send(f"/queue/{name}", binary, **{"content-length": len(binary)})
    alice.send(name, "text", note="a:b")
    assert alice.receive().body == binary
    message = alice.receive()
    assert (message.body, message.headers["note"]) == (b"text", "a:b")
    assert "content-length" not in message.headers


@pytest.mark.parametrize(("user", "password"), [("alice", "no"), ("remote", None), (None, None)])
def test_bad_logins_are_refused(stomper, port, user, password):
    with denied("invalid user name or password"):
        stomper(port, user, password)


@every_version
def test_a_denial_is_an_error_with_the_receipt_id(stomper, port, direct, name, stomp_version):
    alice = stomper(port, "alice", version=stomp_version)
    with denied("User alice is not authorized to write to: queue://closed.h"):
        alice.send(f"/queue/{name},/queue/closed.h")
    with denied("read from: topic://closed.h"):
        alice.subscribe("/topic/closed.h")
    with denied("create"):
        alice.send("/queue/existing.not")
    send_once_known(alice, "/queue/existing.q")
    alice.send(f"/queue/{name}", "allowed")
    assert contents(direct, name) == ["allowed"]
    assert contents(direct, "closed.h") == []


@pytest.mark.parametrize("receipt", [{}, {"receipt": "r0"}])
def test_half_a_transaction_never_commits(stomper, port, direct, name, receipt):
    alice = stomper(port, "alice")
    alice.connection.begin("t")
    alice.connection.send(name, "half", transaction="t")
    if receipt:
        with denied():
            alice.send("closed.i", transaction="t")
    else:
        alice.connection.send("closed.i", "denied", transaction="t")
    with denied("rolled back"):
        alice.call("COMMIT", {"transaction": "t"})
    alice.connection.begin("t")
    alice.send(name, "whole", transaction="t")
    alice.call("COMMIT", {"transaction": "t"})
    assert contents(direct, name) == ["whole"]


def test_request_and_reply(stomper, port, name):
    alice, bob = stomper(port, "alice"), stomper(port, "bob")
    alice.subscribe("/temp-queue/answers")
    bob.subscribe(name)
    alice.send(name, "ping", **{"reply-to": "/temp-queue/answers"})
    reply_to = bob.receive().headers["reply-to"]
    with denied("another connection"):
        bob.subscribe(reply_to)
    bob.send(reply_to, "pong")
    assert alice.receive().body == b"pong"
    with denied("create"):
        stomper(port, "carol").send("open.public.q", **{"reply-to": "/temp-queue/mine"})


def test_nobody_can_claim_another_user_in_jmsxuserid(java, stomper, gate, port, direct, name):
    alice = stomper(port, "alice")
    alice.send(name, JMSXUserID="root")
    consumer = direct.consumer(name)
    assert receive(consumer).getStringProperty("JMSXUserID") is None
    consumer.close()
    alice.subscribe(name)
    java.connect(gate.port, "bob").send(name, JMSXUserID="root")
    assert alice.receive().headers["JMSXUserID"] == "bob"


def test_nobody_can_add_a_jmsxuserid_line_for_a_1_0_consumer(java, stomper, gate, port, name):
    alice = stomper(port, "alice", version="1.0")
    alice.subscribe(name)
    bob, forged = java.connect(gate.port, "bob"), "x\nJMSXUserID:root"
    with pytest.raises(JavaError, match="JMSXUserID"):
        bob.send(name, "forged", note=forged)
    with denied("JMSXUserID"):
        stomper(port, "bob").send(name, "forged", note=forged)
    bob.send(name)
    message = alice.receive()
    assert (message.body, message.headers["JMSXUserID"]) == (b"hello", "bob")


def test_no_other_split_of_client_id_and_name_reaches_a_durable(java, stomper, gate, port, name):
    alice = stomper(port, "alice", headers={"client-id": f"{name}:b"})
    alice.subscribe(f"/topic/{name}", **{"activemq.subscriptionName": "c😀"})
    alice.close()
    bob = java.connect(gate.port, "bob", client_id=name)
    bob.send(f"topic://{name}", "for alice")
    subscriber = bob.durable(f"topic://{name}", "b:c😀")
    bob.send(f"topic://{name}", "for both")
    assert receive(subscriber).getText() == "for both"
    subscriber.close()
    bob.session.unsubscribe("b:c😀")
    alice = java.connect(gate.port, "alice", client_id=f"{name}:b")
    assert receive(alice.durable(f"topic://{name}", "c😀")).getText() == "for alice"


def test_durable_subscriptions_stay_with_their_user(java, stomper, gate, port, name):
    durable, client = {"activemq.subscriptionName": name}, {"client-id": name}
    alice = stomper(port, "alice", headers=client)
    alice.subscribe(f"/topic/{name}", **durable)
    with denied("already connected"):
        stomper(port, "alice", headers=client)
    alice.close()
    bob = stomper(port, "bob", version="1.0")
    bob.send(f"/topic/{name}")
    with denied("another client id"):
        bob.call("UNSUBSCRIBE", {"id": "1", **durable})
    with denied("is another user's"):
        stomper(port, "bob", headers=client)

    alice = stomper(port, "alice", headers=client)
    subscription = alice.subscribe(f"/topic/{name}", **durable)
    assert alice.receive().body == b"hello"
    alice.call("UNSUBSCRIBE", {"id": subscription})
    alice.call("UNSUBSCRIBE", {"id": subscription, **durable})


def test_the_brokers_heart_beats_arrive(stomper, port, name):
    alice = stomper(port, "alice", heartbeats=(60_000, 200), heart_beat_receive_scale=300)
    beats = queue.Queue()
    alice.on_heartbeat = lambda: beats.put(None)
    for _ in range(4):
        beats.get(timeout=WAIT_SECONDS)
    alice.send(name)


def test_revocation_stops_one_subscription(stomper, own_gate, direct, name):
    alice = stomper(own_gate.ports["stomp"], "alice", version="1.0")
    alice.call("SUBSCRIBE", {"destination": name, "ack": "client"})
    alice.subscribe(f"{name}.other")
    alice.send(name, "unacknowledged")
    alice.receive()
    own_gate.change(rules=[*RULES, {"users": "alice", "deny": "read", "queue": name}])
    assert "not authorized to read" in alice.errors.get(timeout=WAIT_SECONDS).headers["message"]
    alice.send(f"{name}.other")
    assert alice.receive().body == b"hello"
    assert contents(direct, name) == ["unacknowledged"]
    stomper(own_gate.ports["stomp"]).send("open.public.anonymous-stomp")


def test_observe_then_enforce(stomper, broker, direct, name, tmp_path):
    name = f"closed.{name}"
    observing = listeners(broker, mode="observe", observe_users="alice")
    with harness.gate(tmp_path, observing, USERS, RULES) as gate:
        alice = stomper(gate.ports["stomp"], "alice")
        alice.subscribe(name)
        alice.send(name, "observed")
        assert alice.receive().body == b"observed"
        for action in ("read", "write"):
            gate.wait_for("denied", user="alice", action=action, resource=name, enforced=False)

        enforcing = [
            {key: value for key, value in each.items() if key not in ("mode", "observe_users")}
            for each in gate.settings["listeners"]
        ]
        gate.change(settings={"listeners": enforcing})
        assert "not authorized to read" in alice.errors.get(timeout=WAIT_SECONDS).headers["message"]
        with denied("write to"):
            alice.send(name, "enforced")
        alice.close()
    assert "enforced" not in contents(direct, name)


def test_a_stomp_listener_alone_needs_xstream_to_know_what_exists(stomper, broker, tmp_path):
    with harness.gate(tmp_path, broker.listener("stomp", **SERVICE), USERS, RULES) as gate:
        alice = stomper(gate.port, "alice")
        if broker.version == "6":
            send_once_known(alice, "existing.q")
        else:
            assert "XStream" in gate.wait_for("destinations_unknown")["reason"]
            with denied("create"):
                alice.send("existing.q")


@every_version
def test_acknowledged_messages_are_gone_and_unsubscribing_is_unnoticed(
    stomper, port, direct, name, stomp_version
):
    alice = stomper(port, "alice", version=stomp_version)
    many = ",".join(f"{name}.{number}" for number in range(100))
    for _ in range(4):  # enough for mqgate to have the broker confirm them
        alice.call("UNSUBSCRIBE", {"id": alice.subscribe(many)})
    subscription = alice.subscribe(name, ack="client-individual")
    for body in ("acknowledged", "left"):
        alice.send(name, body)
    headers = alice.receive().headers
    ids = {"message-id": headers["message-id"], "subscription": subscription}
    alice.connection.send_frame("ACK", {"id": headers["ack"]} if "ack" in headers else ids)
    alice.call("UNSUBSCRIBE", {"id": subscription})
    assert contents(direct, name) == ["left"]
    assert alice.errors.empty()


def frames_from(sock):
    """The frames that come on a socket, none of which may have a NUL in its body."""
    data = b""
    while True:
        while b"\0" not in data:
            data += (more := sock.recv(65536))
            assert more
        frame, _, data = data.partition(b"\0")
        yield frame.lstrip(b"\n")


CONNECT = b"CONNECT\naccept-version:1.2\nlogin:alice\npasscode:alice-pw\n\n\0"


def test_a_pipelined_client_gets_its_answers_in_order(port, name):
    sends = (
        b"SEND\ndestination:%s\nreceipt:%d\npersistent:true\n\n\0" % (to.encode(), number)
        for number, to in enumerate(["closed.j", name] * 5)
    )
    with socket.create_connection((HOST, port), WAIT_SECONDS) as sock:
        sock.sendall(CONNECT + b"".join(sends))
        connected, *answers = itertools.islice(frames_from(sock), 11)
    assert connected.startswith(b"CONNECTED\n")
    assert [each.split()[0] for each in answers] == [b"ERROR", b"RECEIPT"] * 5
    assert all(b"\nreceipt-id:%d\n" % number in each for number, each in enumerate(answers))


def test_the_broker_discards_a_streamed_message_that_is_revoked_before_its_nul(
    own_gate, direct, name
):
    start = b"SEND\ndestination:%s\ncontent-length:1000000\n\n" % name.encode()
    first = b"SEND\ndestination:%s\nreceipt:1\n\nfirst\0" % name.encode()
    with socket.create_connection((HOST, own_gate.ports["stomp"]), WAIT_SECONDS) as sock:
        sock.sendall(CONNECT + first + start + b"x" * 1_000_000)
        frames = frames_from(sock)
        assert [next(frames).split()[0] for _ in range(2)] == [b"CONNECTED", b"RECEIPT"]
        own_gate.change(rules=[*RULES, {"users": "alice", "deny": "write", "queue": name}])
        assert b"not authorized to write" in next(frames)
    own_gate.wait_for("closed", reason="a message was denied while it was sent")
    assert contents(direct, name) == ["first"]


@pytest.mark.parametrize("is_guarded", [True, False], ids=["mqgate", "direct"])
def test_options_and_the_old_spelling_do_what_they_do_at_the_broker(
    stomper, gate, broker, name, is_guarded
):
    login = (gate.ports["stomp"], "alice") if is_guarded else (broker.stomp_port, "direct")
    client = stomper(*login, headers={"client-id": name})
    spellings = {"activemq.subscriptionName": "s", "activemq.subcriptionName": "s"}
    first = client.subscribe(f"/topic/{name}?consumer.exclusive=true", **spellings)
    client.call("UNSUBSCRIBE", {"id": first})
    client.send(f"/topic/{name}?producer.dispatchAsync=true", persistent="true")
    client.subscribe(f"/topic/{name}", **spellings)
    assert client.receive().headers["destination"] == f"/topic/{name}"


@pytest.mark.parametrize("password", [SERVICE["password"], "wrong"])
def test_a_listener_for_rabbitmq_knows_activemq(broker, tmp_path, password):
    listener = broker.listener("stomp", username=SERVICE["username"], password=password)
    config = harness.write_files(tmp_path, {**listener, "broker_type": "rabbitmq"}, USERS, [])
    found = trio.run(examine, load(config))
    assert any(it.level == "problem" and "the broker is ActiveMQ" in it.text for _, it in found)
