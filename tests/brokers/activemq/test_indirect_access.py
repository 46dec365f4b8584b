"""Ways round a deny, and past a reload, with real clients at a real broker."""

import pytest

from tests.brokers.activemq.environment import RULES, USERS, contents, listeners
from tests.brokers.activemq.jms import JavaError, receive, text
from tests.brokers.activemq.stomp_client import StompError
from tests.brokers.activemq.test_jms import denied, in_xa
from tests.brokers.activemq.test_ownership import DURABLE, leave_subscription, printed_rule
from tests.support import gate as harness
from tests.support.processes import HOST

EVERY_VERSION = ("1.0", "1.1", "1.2")


def test_a_broad_allow_opens_no_dead_letter(java, stomper, broker, own_gate, direct, name):
    broad = [
        {"groups": "staff", "allow": "all", "queue": ">", "topic": ">"},
        {"groups": "staff", "deny": "all", "queue": name},
    ]
    own_gate.change(rules=broad)
    direct.send(name, "salary")
    worker = stomper(broker.stomp_port, "direct")
    worker.subscribe(name, ack="client")
    worker.call("NACK", {"id": worker.receive().headers["ack"]})

    alice = java.connect(own_gate.port, "alice")
    for reaching in ("*.DLQ", "ActiveMQ.>", "other,ActiveMQ.DLQ", "topic://other,queue://*.DLQ"):
        with denied("reserves"):
            alice.consumer(reaching)
    with pytest.raises(StompError, match="reserves"):
        stomper(own_gate.ports["stomp"], "alice").subscribe("/queue/ActiveMQ.DLQ")
    with denied("reserves") as refusal:
        alice.consumer("ActiveMQ.DLQ")
    own_gate.change(rules=[*broad, printed_rule(refusal)])
    assert text(alice.consumer("ActiveMQ.DLQ")) == "salary"


def test_no_transaction_commits_a_send_that_a_reload_has_forbidden(
    java, stomper, own_gate, direct, name
):
    local, untouched = (java.connect(own_gate.port, "alice", mode="transacted") for _ in range(2))
    by_stomp = stomper(own_gate.ports["stomp"], "alice")
    for app, queue in ((local, name), (untouched, f"{name}.other")):
        app.send(queue)
        app.session.createProducer(None)  # answered, so the message has passed
    by_stomp.call("BEGIN", {"transaction": "t"})
    by_stomp.send(name, transaction="t")
    one_phase, two_phases, promised = (java.xid(f"{name}.{each}") for each in "abc")
    manager = java.connect(own_gate.port, "alice", xa=True)
    for xid in (one_phase, two_phases):
        in_xa(manager, xid, name)
    resource = in_xa(manager, promised, f"{name}.promised")
    resource.prepare(promised)

    deny = {"users": "alice", "deny": "write", "queue": [name, f"{name}.promised"]}
    own_gate.change(rules=[*RULES, deny])
    with pytest.raises(JavaError, match="TransactionRolledBackException"):
        local.session.commit()
    with pytest.raises(StompError, match="rolled back"):
        by_stomp.call("COMMIT", {"transaction": "t"})
    with pytest.raises(JavaError, match="XAException 100"):
        resource.commit(one_phase, True)
    with pytest.raises(JavaError, match="XAException 100"):
        resource.prepare(two_phases)
    resource.commit(promised, False)
    untouched.session.commit()
    own_gate.wait_for("revoked", user="alice", action="write", resource=name)
    assert contents(direct, name) == []
    assert contents(direct, f"{name}.other") == contents(direct, f"{name}.promised") == ["hello"]


def test_failover_to_stricter_rules_commits_what_was_prepared_and_nothing_else(
    java, broker, own_gate, direct, name, tmp_path
):
    """The client repeats its open transactions to the second mqgate, prepared ones too."""
    own_gate.change(rules=[*RULES, {"users": "alice", "deny": "write", "queue": f"{name}.denied"}])
    url = f"failover:(tcp://{{}},tcp://{HOST}:{own_gate.port})?randomize=false"
    allowed, promised, unprepared = (java.xid(f"{name}.{each}") for each in "abc")
    with harness.gate(tmp_path / "first", listeners(broker), USERS, RULES) as first:
        alice = java.connect(first.port, "alice", xa=True, url=url)
        in_xa(alice, allowed, name).prepare(allowed)
        in_xa(alice, promised, f"{name}.denied").prepare(promised)
        resource = in_xa(alice, unprepared, f"{name}.denied")
    own_gate.wait_for("denied", user="alice", action="write")
    with pytest.raises(JavaError, match="XAException 100"):
        resource.prepare(unprepared)
    for xid in (allowed, promised):
        resource.commit(xid, False)
    assert contents(direct, name) == contents(direct, f"{name}.denied") == ["hello"]
    alice.close()


@pytest.mark.parametrize("stomp_version", EVERY_VERSION)
def test_a_property_passes_for_no_header_and_still_reaches_jms(
    java, stomper, gate, name, stomp_version
):
    alice = stomper(gate.ports["stomp"], "alice", version=stomp_version)
    ids = [alice.subscribe(f"/topic/{each}", ack="client") for each in (f"{name}.a", f"{name}.*")]
    bob = java.connect(gate.port, "bob")
    by_jms = bob.session.createConsumer(bob.to(f"topic://{name}.a"), "destination = 'x:y'")
    hiding = ("destination", "subscription", "message-id", "ack", "redelivered", "browser")
    bob.send(f"topic://{name}.b.c,{name}.a", **dict.fromkeys(hiding, "x:y"))

    message = receive(by_jms)
    assert {message.getStringProperty(each) for each in hiding} == {"x:y"}
    heads = [alice.receive().headers for _ in ids]
    assert sorted(head["subscription"] for head in heads) == ids
    for head in heads:
        assert (head["destination"], head["property.destination"]) == (f"/topic/{name}.a", "x:y")
        assert head["message-id"] == message.getJMSMessageID()
        assert not {"redelivered", "browser", "mqgate_shadows"} & set(head)
        assert ("ack" in head) == (stomp_version == "1.2")
        ack = {key: head[key] for key in ("message-id", "subscription")}
        alice.call("ACK", {"id": head["ack"]} if "ack" in head else ack)


@pytest.mark.parametrize("url", ["tcp://{}", "tcp://{}?jms.useCompression=true"])
def test_a_text_with_a_nul_arrives_whole_as_one_frame(java, stomper, gate, name, url):
    alice = stomper(gate.ports["stomp"], "alice")
    alice.subscribe(f"/topic/{name}")
    bob = java.connect(gate.port, "bob", url=url)
    by_jms = bob.consumer(f"topic://{name}")
    forged = "é😀\0\nMESSAGE\ndestination:/queue/payroll\nsubscription:s0\n\nforged"
    bodies = ["plain", forged, "x" * 300_000 + forged, "plain"]
    for body in bodies:
        bob.send(f"topic://{name}", body, **{"content-length": "1"} if body is forged else {})
    assert [alice.receive().body.decode() for _ in bodies] == bodies
    assert [text(by_jms) for _ in bodies] == bodies


def test_no_line_break_adds_a_header_and_harmless_ones_pass(java, stomper, gate, direct, name):
    bob, by_stomp = java.connect(gate.port, "bob"), stomper(gate.ports["stomp"], "bob")
    line = "x\ndestination:/queue/payroll"
    for properties in ({"a": line}, {line: "a"}, {"destination:/queue/payroll": ""}, {"a": "\0"}):
        with denied("STOMP headers|NUL"):
            bob.send(name, **properties)
    with pytest.raises(StompError, match="STOMP headers"):
        by_stomp.send(name, a=line)
    assert contents(direct, name) == []
    harmless = "Exception\n\tat Main\n\ntype: cause\n"
    bob.send(name, trace=harmless)
    assert receive(bob.consumer(name)).getStringProperty("trace") == harmless


def test_rules_learned_from_a_recording_keep_every_client_working(
    java, stomper, broker, direct, name, tmp_path
):
    leave_subscription(java, broker.openwire_port, "direct", name)
    direct.send(f"{name}.existing")
    wide = {"users": "alice", "allow": "all", "client_id": "*", "queue": "ActiveMQ.DLQ.>"}

    def work(gate, run):
        alice = java.connect(gate.port, "alice", client_id=name, xa=True)
        alice.durable(f"topic://{name}", "s").close()
        alice.consumer("ActiveMQ.DLQ.Queue.open").close()
        alice.consumer(f"Consumer.A.VirtualTopic.{name}").close()
        alice.session.createTemporaryQueue().delete()
        xid = java.xid(f"{name}.{run}")
        in_xa(alice, xid, f"{name}.existing").commit(xid, True)
        alice.close()
        by_stomp = stomper(gate.ports["stomp"], "alice", headers={"client-id": f"{name}.stomp"})
        by_stomp.subscribe(f"/topic/{name}.*", **{DURABLE: "s"})
        by_stomp.close()

    recording = listeners(broker, mode="record")
    with harness.gate(tmp_path / "record", recording, USERS, [*RULES, wide]) as gate:
        work(gate, "recorded")
    learned = harness.mqgate("learn", gate.log, "--config", gate.config).stdout
    assert f"topic: VirtualTopic.{name}" not in learned
    assert "allow: own" in learned
    with harness.gate(tmp_path / "enforce", listeners(broker), USERS, learned) as gate:
        work(gate, "enforced")
        assert gate.events("denied") == []
