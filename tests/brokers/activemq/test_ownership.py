"""Whose client ids, durable subscriptions and prepared transactions are whose, at a real broker.

`gate` and `own_gate` share nothing but the broker, as replicas do, or one mqgate and its restart.
"""

import contextlib
import re

import pytest
import yaml

from mqgate.brokers.activemq.openwire.durables import BRIDGE
from mqgate.wire.openwire.codec import decode_subscriptions, encode
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import commands
from tests.brokers.activemq.environment import (
    RULES,
    SERVICE,
    SERVICE_ONLY,
    USERS,
    contents,
    listeners,
)
from tests.brokers.activemq.jms import JavaError, text
from tests.brokers.activemq.stomp_client import StompError
from tests.brokers.activemq.test_jms import TMSTARTRSCAN, denied, in_xa
from tests.support import gate as harness
from tests.support.launchers.activemq import activemq

DURABLE = "activemq.subscriptionName"


@pytest.fixture(scope="module")
def another(version, tmp_path_factory):
    """A second broker, with a store."""
    folder, kept = tmp_path_factory.mktemp("another"), 'persistent="true" dataDirectory="data"'
    with activemq(folder, version, inside=SERVICE_ONLY, attributes=kept) as running:
        yield running


def printed_rule(refusal):
    return yaml.safe_load(re.search(r"\{users: .*\}", str(refusal.value))[0])


def leave_subscription(java, port, user, name, body="kept", client_id=None):
    """An idle one to the topic `name` that holds a message."""
    app = java.connect(port, user, client_id=client_id or name)
    app.durable(f"topic://{name}", "s").close()
    app.send(f"topic://{name}", body)
    app.close()


def first_in_subscription(java, port, user, name, client_id=None):
    app = java.connect(port, user, client_id=client_id or name)
    found = text(app.durable(f"topic://{name}", "s"))
    app.close()
    return found


def subscriptions_to(broker, topic):
    """The names of its durable subscriptions, as the broker lists them."""
    with contextlib.closing(commands.OpenWireSocket(broker.openwire_port)) as direct:
        direct.socket.sendall(
            encode(BRIDGE) + encode(commands.login("direct", f"lister-{topic}".encode()))
        )
        while (frame := direct.read_frame())[4] != Type.SUBSCRIPTION_LIST:
            pass
    listed = decode_subscriptions(frame)
    return [
        it["subscription"].decode() for it in listed if it["destination"]["name"] == topic.encode()
    ]


def test_another_mqgate_knows_whose_a_subscription_is(java, stomper, broker, gate, name, tmp_path):
    leave_subscription(java, gate.port, "alice", name)
    renamed = [{**each, "broker": f"renamed-{each['protocol']}"} for each in listeners(broker)]
    rules = [{**rule, "brokers": "*"} for rule in RULES]
    with harness.gate(tmp_path, renamed, USERS, rules) as other:
        with denied("another user's"):
            java.connect(other.port, "bob", client_id=name)
        with pytest.raises(StompError, match="another user's"):
            stomper(other.ports["stomp"], "bob", headers={"client-id": name})
        # Nor does it help to write the id as the broker has it.
        with denied("another user's"):
            java.connect(other.port, "bob", client_id=f"mqgate/alice/{name}")

        alice = stomper(other.ports["stomp"], "alice", headers={"client-id": name})
        alice.subscribe(f"/topic/{name}", **{DURABLE: "s"})
        assert alice.receive().body == b"kept"
        alice.close()


def test_an_older_subscription_waits_for_the_rule_that_the_refusal_prints(
    java, stomper, broker, own_gate, name
):
    leave_subscription(java, broker.openwire_port, "direct", name)
    with pytest.raises(StompError, match="no owner's mark"):
        stomper(own_gate.ports["stomp"], "alice", headers={"client-id": name})
    with denied("no owner's mark") as refusal:
        java.connect(own_gate.port, "alice", client_id=name)
    own_gate.wait_for("denied", user="alice", action="own", kind="client_id", resource=name)

    own_gate.change(rules=[*RULES, printed_rule(refusal)])
    with denied("no owner's mark"):
        java.connect(own_gate.port, "bob", client_id=name)
    alice = java.connect(own_gate.port, "alice", client_id=name)
    assert text(alice.durable(f"topic://{name}", "s")) == "kept"
    own_gate.change(rules=RULES)
    assert "revoked" in alice.next_exception("revoked")


def test_no_rule_about_a_client_id_opens_an_empty_subscription(java, broker, own_gate, name):
    marked, unmarked = f"{name}.a", f"{name}.b"
    leave_subscription(java, own_gate.port, "alice", marked)
    own = {"groups": "staff", "allow": "own", "client_id": f"{name}.*"}
    own_gate.change(rules=[*RULES, own])
    leave_subscription(java, own_gate.port, "alice", unmarked)

    assert first_in_subscription(java, own_gate.port, "alice", marked) == "kept"
    assert first_in_subscription(java, broker.openwire_port, "direct", unmarked) == "kept"


@pytest.mark.parametrize("mark", ["", "mqgate/bob/"])
def test_only_a_rule_that_names_the_mark_leads_to_another_users_subscription(
    java, own_gate, name, mark
):
    """Or bob could take an id ahead of its owner, and remove her subscriptions later."""
    leave_subscription(java, own_gate.port, "bob", name)
    rules = [*RULES, {"users": "alice", "allow": "own", "client_id": [name, "*"]}]
    own_gate.change(rules=rules)
    with denied("another user's") as refusal:
        java.connect(own_gate.port, "alice", client_id=mark + name)
    own_gate.change(rules=[*rules, printed_rule(refusal)])
    assert first_in_subscription(java, own_gate.port, "alice", name, mark + name) == "kept"


def test_a_super_user_reaches_anothers_subscription_only_by_the_marked_id(java, own_gate, name):
    leave_subscription(java, own_gate.port, "bob", name)
    own_gate.change(users={**USERS, "alice": {**USERS["alice"], "super": True}})
    with denied(f"another user's; to reach it, connect as mqgate/bob/{name}"):
        java.connect(own_gate.port, "alice", client_id=name)
    assert first_in_subscription(java, own_gate.port, "alice", name, f"mqgate/bob/{name}") == "kept"


def test_marking_only_the_client_id_opens_no_empty_subscription(java, broker, gate, name):
    topic, marked = f"topic://{name}", f"mqgate/alice/{name}"
    app = java.connect(gate.port, "alice", client_id=name)
    app.durable(topic, name).close()
    app.send(topic, "kept")
    app.close()
    app = java.connect(gate.port, "alice", client_id=marked)
    with denied(f"name it {marked}"):
        app.durable(topic, name)
    assert text(app.durable(topic, marked)) == "kept"
    assert subscriptions_to(broker, name) == [marked]


def test_a_deny_of_own_holds_for_a_stomp_client_with_no_id(stomper, broker, own_gate, name):
    alice = stomper(own_gate.ports["stomp"], "alice")
    alice.subscribe(f"/topic/{name}", **{DURABLE: f"{name}:allowed"})
    own_gate.change(rules=[*RULES, {"users": "bob", "deny": "own", "client_id": "*"}])
    with pytest.raises(StompError, match="not authorized to own"):
        stomper(own_gate.ports["stomp"], "bob").subscribe(f"/topic/{name}", **{DURABLE: name})
    assert subscriptions_to(broker, name) == [f"{name}:allowed"]


def test_an_id_that_looks_generated_keeps_its_subscription(java, broker, name, tmp_path):
    older, newer = (java.new("util.IdGenerator").generateId() for _ in range(2))
    leave_subscription(java, broker.openwire_port, "direct", name, client_id=older)
    with harness.gate(tmp_path, listeners(broker), USERS, RULES) as gate:
        with denied("no owner's mark"):
            java.connect(gate.port, "alice", client_id=older)
        leave_subscription(java, gate.port, "alice", name, client_id=newer)
        gate.change(rules=[*RULES, {"users": "alice", "allow": "own", "client_id": "ID:*"}])
        for client_id in (newer, older):
            assert first_in_subscription(java, gate.port, "alice", name, client_id) == "kept"


def unlistable(raw, user, name):
    """Log in as the client `name`. Returns a durable consumer that the broker could not list.

    It would write each zero byte of the selector as two, which are too many for a string.
    """
    own = name.encode()
    assert raw.call(commands.login(user, own)) is None
    assert raw.call(commands.command(Type.SESSION, id=commands.an_id(Type.SESSION_ID, own))) is None
    fields = {"subscription": b"s", "selector": b"a = '%b'" % bytes(40_000)}
    return commands.consumer(name, Type.TOPIC, id=commands.an_id(Type.CONSUMER_ID, own), **fields)


def test_no_selector_keeps_the_broker_from_listing_its_subscriptions(broker, gate, name):
    with contextlib.closing(commands.OpenWireSocket(gate.port)) as bob:
        durable = unlistable(bob, "bob", name)
        with pytest.raises(ConnectionResetError):
            bob.call(durable)
    assert subscriptions_to(broker, name) == []


def test_a_list_that_fails_opens_no_empty_subscription(java, broker, own_gate, name):
    leave_subscription(java, own_gate.port, "alice", name)
    own_gate.change(rules=[*RULES, {"users": "alice", "allow": "own", "client_id": name}])
    with contextlib.closing(commands.OpenWireSocket(broker.openwire_port)) as direct:
        durable = unlistable(direct, "direct", f"{name}.other")
        assert direct.call(durable) is None
        try:
            with pytest.raises(JavaError):
                java.connect(own_gate.port, "alice", client_id=name)
            own_gate.wait_for("broker_unavailable", user="alice")
            java.connect(own_gate.port, "alice").send(name)
        finally:
            own = durable["id"]["connection"]
            direct.call(commands.command(Type.REMOVE, id=durable["id"]))
            ids = {"connection": commands.an_id(Type.CONNECTION_ID, own), "client_id": own}
            direct.call(commands.command(Type.REMOVE_SUBSCRIPTION, subscription=b"s", **ids))
    assert first_in_subscription(java, own_gate.port, "alice", name) == "kept"


def test_a_marked_id_reaches_its_subscription_with_or_without_mqgate(java, broker, gate, name):
    for port, user in ((gate.port, "alice"), (broker.openwire_port, "direct")):
        leave_subscription(java, gate.port, "alice", name, user)
        assert first_in_subscription(java, port, user, name, f"mqgate/alice/{name}") == user


def test_stomp_1_0_removes_the_subscription_that_is_named_like_its_client(stomper, gate, name):
    alice = stomper(gate.ports["stomp"], "alice", version="1.0", headers={"client-id": name})
    alice.call("UNSUBSCRIBE", {"id": alice.subscribe(f"/topic/{name}", **{DURABLE: name})})
    alice.call("UNSUBSCRIBE", {"id": "any", DURABLE: name})
    alice.close()
    stomper(gate.ports["stomp"], "bob", headers={"client-id": name})


def test_a_stomp_listener_believes_only_its_own_broker_and_alone_needs_a_rule(
    java, stomper, another, broker, name, tmp_path
):
    leave_subscription(java, broker.openwire_port, "direct", name)
    both = [another.listener("openwire", **SERVICE), broker.listener("stomp", **SERVICE)]
    with harness.gate(tmp_path, both, USERS, RULES) as gate:
        # The same client id at the other broker is another, and free.
        leave_subscription(java, gate.port, "bob", name)
        alice = stomper(gate.ports["stomp"], "alice", headers={"client-id": name})
        with pytest.raises(StompError, match="add an openwire listener") as refusal:
            alice.subscribe(f"/topic/{name}", **{DURABLE: "s"})
        alice.close()
        gate.change(rules=[*RULES, printed_rule(refusal)])
        alice = stomper(gate.ports["stomp"], "alice", headers={"client-id": name})
        alice.subscribe(f"/topic/{name}", **{DURABLE: "s"})
        assert alice.receive().body == b"kept"
        alice.close()


def resource(java, port, user):
    return java.connect(port, user, xa=True).session.getXAResource()


def leave_prepared(java, port, user, name):
    xid, app = java.xid(name), java.connect(port, user, xa=True)
    assert in_xa(app, xid, name).prepare(xid) == 0
    app.close()
    return xid


def test_another_mqgate_knows_whose_a_prepared_transaction_is(java, gate, own_gate, direct, name):
    xid = leave_prepared(java, gate.port, "alice", name)
    alice, bob = (resource(java, own_gate.port, user) for user in ("alice", "bob"))
    assert not bob.recover(TMSTARTRSCAN).contains(xid)
    with pytest.raises(JavaError, match="not begun by this user"):
        bob.rollback(xid)
    assert alice.recover(TMSTARTRSCAN).contains(xid)
    alice.commit(xid, False)
    assert contents(direct, name) == ["hello"]
    assert alice.isSameRM(resource(java, gate.port, "alice"))
    assert not alice.isSameRM(bob)


@pytest.mark.parametrize("older", [True, False])
def test_a_rule_gives_a_user_an_older_transaction_or_anothers(
    java, broker, own_gate, direct, name, older
):
    port, user = (broker.openwire_port, "direct") if older else (own_gate.port, "bob")
    xid = leave_prepared(java, port, user, name)
    alice = resource(java, own_gate.port, "alice")
    # XAER_RMFAIL has a transaction manager try again.
    with pytest.raises(JavaError, match="XAException -7") as refusal:
        alice.commit(xid, False)
    assert alice.recover(TMSTARTRSCAN).contains(xid) == older
    own_gate.change(rules=[*RULES, printed_rule(refusal)])
    assert alice.recover(TMSTARTRSCAN).contains(xid)
    alice.commit(xid, False)
    assert contents(direct, name) == ["hello"]


def test_no_rule_settles_an_id_that_several_other_users_have_prepared(java, own_gate, direct, name):
    """Or a commit could go to a copy of the id, and the real transaction be rolled back later."""
    xid = leave_prepared(java, own_gate.port, "alice", name)
    leave_prepared(java, own_gate.port, "bob", name)
    recovers = [{"allow": "own", "xid": "*"}, {"allow": "write", "transaction": "xa"}]
    own_gate.change(rules=[*RULES, *({"users": "carol", **rule} for rule in recovers)])
    carol = resource(java, own_gate.port, "carol")
    with pytest.raises(JavaError, match=r"XAException -7.*several users"):
        carol.commit(xid, False)
    assert contents(direct, name) == []
    resource(java, own_gate.port, "bob").rollback(xid)
    carol.commit(xid, False)
    assert contents(direct, name) == ["hello"]


def test_the_marks_outlast_a_crash_of_the_broker(java, another, name, tmp_path):
    with harness.gate(tmp_path, listeners(another), USERS, RULES) as gate:
        leave_subscription(java, gate.port, "alice", name)
        leave_subscription(java, another.openwire_port, "direct", f"{name}.older")
        xid = java.xid("g" * 64)
        xid.setBranchQualifier(b"b" * 64)
        app = java.connect(gate.port, "alice", xa=True)
        in_xa(app, xid, name).prepare(xid)
    another.kill()
    another.start()
    with harness.gate(tmp_path, listeners(another), USERS, RULES) as gate:
        for client_id in (name, f"{name}.older"):
            with denied("another user's|no owner's mark"):
                java.connect(gate.port, "bob", client_id=client_id)
        with pytest.raises(JavaError, match="not begun by this user"):
            resource(java, gate.port, "bob").rollback(xid)
        assert first_in_subscription(java, gate.port, "alice", name) == "kept"
        alice = resource(java, gate.port, "alice")
        assert alice.recover(TMSTARTRSCAN).contains(xid)
        alice.commit(xid, False)
        assert text(java.connect(gate.port, "alice").consumer(name)) == "hello"
        java.close_all()
