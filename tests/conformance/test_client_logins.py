"""`upstream.login: client`, on every protocol whose spec says that it relays a password."""

import pytest
import trio

from mqgate.addresses import parse_ip
from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.doctor.run import examine
from mqgate.policy import Request
from mqgate.runtime import login_proofs
from mqgate.runtime.explain import AccessQuery, evaluate
from mqgate.runtime.rule_tests import failures
from tests.conformance.adapters import adapters_where
from tests.conformance.server import wait_until
from tests.support.drivers.base import Refusal
from tests.support.gate import mqgate, write_file

CLIENT = {"login": "client"}
EVERYONE = {"users": "*", "allow": "all", "resource": "ok-*", "brokers": "*"}
NOT_ALICE = {"users": "alice", "deny": "all", "resource": "ok-secret"}
REFUSED = (Refusal, ConnectionError)


@pytest.fixture(params=adapters_where(lambda spec: "PLAIN" in spec.relayed_mechanisms), ids=str)
def adapter(request):
    return request.param


@pytest.fixture
def relay(start, broker):
    """The broker ignores letter case, and each user's password is NAME-pw."""
    broker.judge = lambda user, password: password == f"{user.lower()}-pw"

    def relay(rules=(EVERYONE,), users=None, upstream=(), **more):
        return start(list(rules), users=users or {}, upstream=CLIENT | dict(upstream), **more)

    return relay


def names_seen(broker, probes=False):
    names = [each.user for each in broker.connections if each.user]
    return [each for each in names if each.startswith(login_proofs.PROBE_NAME_PREFIX) == probes]


def accepted(adapter, *users):
    """What `names_seen` holds after each of these has connected."""
    return [user for user in users for _ in range(adapter.upstream_logins)]


def send(client, destination):
    client.socket.sendall(client.message(destination, b"hello"))
    client.await_acknowledgement()


def test_the_broker_judges_a_user_who_is_in_no_file(relay, broker, adapter):
    server = relay()
    send(server.connect("carol"), "ok-1")
    with pytest.raises(REFUSED):
        server.connect("carol", "wrong")
    assert server.wait_for("login_failed", user="carol")["reason"] == "the broker refused the login"
    assert names_seen(broker) == [*accepted(adapter, "carol"), "carol"]
    assert [each["account"] for each in server.events("login")] == ["carol"]
    assert "carol" in [row["account"] for row in server.connections()]


def test_a_password_in_the_users_file_is_no_login(relay):
    server = relay(users={"alice": {"password": "local"}})
    with pytest.raises(REFUSED):
        server.connect("alice", "local")
    server.connect("alice")


def test_the_users_file_adds_groups_but_no_super_user(relay, forwarded):
    team = {"groups": "team", "allow": "all", "resource": "ok-*", "brokers": "*"}
    server = relay([team], {"alice": {"groups": ["team"]}, "bob": {"super": True}})
    send(server.connect("alice"), "ok-alice")
    with pytest.raises(REFUSED):
        send(server.connect("bob"), "ok-bob")
    assert forwarded(b"ok-alice")
    assert not forwarded(b"ok-bob")


@pytest.mark.parametrize(
    ("user", "password"),
    [("off", "off-pw"), ("far", "far-pw"), ("locked", "locked-pw"), ("OFF", "off-pw"), ("a", " ")],
)
def test_a_barred_user_or_a_blank_password_reaches_no_broker(relay, broker, user, password):
    users = {"off": {"disabled": True}, "far": {"from": ["192.0.2.0/24"]}}
    server = relay([EVERYONE, {"users": "locked", "deny": "connect"}], users)
    with pytest.raises(REFUSED):
        server.connect(user, password)
    server.wait_for("login_failed")
    assert not names_seen(broker)


def test_a_broker_that_accepts_anyone_is_sent_no_login(relay, broker):
    server = relay()
    broker.judge = lambda user, password: True
    with pytest.raises(REFUSED):
        server.connect("alice")
    assert "accepts a made-up" in server.wait_for("broker_unavailable")["reason"]
    assert not names_seen(broker)
    assert not server.events("login")
    found = trio.run(examine, load(server.config))
    assert any(it.level == "problem" and "accepts a made-up" in it.text for _, it in found)


def test_a_proof_is_shared_while_a_client_is_connected_and_no_longer(relay, broker, adapter):
    server = relay()
    with server.connect("alice"), server.connect("bob"):
        assert len(names_seen(broker, probes=True)) == adapter.made_up_logins
    wait_until(lambda: not server.connections())
    broker.judge = lambda user, password: True  # as after a restart with its logins off
    with pytest.raises(REFUSED):
        server.connect("carol")
    assert names_seen(broker) == accepted(adapter, "alice", "bob")


def test_a_proof_grows_old(relay, broker, adapter, monkeypatch):
    server = relay()
    server.connect("alice")
    monkeypatch.setattr(login_proofs, "PROOF_SECONDS", 0)
    broker.judge = lambda user, password: True
    with pytest.raises(REFUSED):
        server.connect("bob")
    assert names_seen(broker) == accepted(adapter, "alice")


def test_another_spelling_of_a_named_user_is_refused(relay, broker):
    server = relay([EVERYONE, NOT_ALICE])
    with pytest.raises(REFUSED):
        server.connect("ALICE", "alice-pw")
    assert not names_seen(broker)


def test_a_new_deny_ends_a_connection_under_another_spelling(relay):
    server = relay()
    server.connect("ALICE", "alice-pw")
    server.reload([EVERYONE, NOT_ALICE])
    server.wait_for("revoked", user="ALICE")


def test_with_ignore_case_a_deny_holds_for_every_spelling(relay, forwarded):
    server = relay([EVERYONE, NOT_ALICE], upstream={"ignore_case": True})
    with pytest.raises(REFUSED):
        send(server.connect("ALICE", "alice-pw"), "ok-secret")
    assert server.events("denied", user="alice")
    assert not forwarded(b"ok-secret")


def test_disabling_a_user_ends_their_connection(relay):
    server = relay()
    server.connect("carol")
    write_file(server.config.with_name("users.yaml"), {"users": {"carol": {"disabled": True}}})
    server.reload()
    server.wait_for("revoked", user="carol", reason="the user is disabled")


def test_observe_mode_needs_no_list_of_users(relay, forwarded):
    server = relay(keys={"mode": "observe"})
    send(server.connect("carol"), "other")
    assert forwarded(b"other")


def test_explain_and_rule_tests_need_no_users_file(relay, adapter):
    config = relay([EVERYONE, NOT_ALICE], upstream={"loopback_users": "guest"}).config
    write_file(config, config.read_text().replace("users: users.yaml\n", ""))
    test = {"user": "carol", "action": "write", **adapter.named("ok-1"), "expect": "allow"}
    rules = adapter.adapt([EVERYONE, NOT_ALICE])
    write_file(config.with_name("rules.yaml"), {"rules": rules, "tests": [test]})
    snapshot = load(config)

    def allowed(user, address):
        request = Request("write", adapter.kind, test[adapter.kind], None, test.get("routing_key"))
        query = AccessQuery(user, request, parse_ip(address))
        return evaluate(snapshot, query).decision.allowed

    assert not list(failures(snapshot))
    assert allowed("carol", "192.0.2.1")
    assert allowed("guest", "127.0.0.1")
    assert not allowed("guest", "192.0.2.1")
    assert not allowed("Guest", "192.0.2.1")
    assert not allowed("ALICE", "192.0.2.1")
    checked = mqgate("check", config)
    assert checked.returncode == 0
    assert "unknown user" not in checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"keys": {"anonymous": "alice"}}, "no login to pass on"),
        ({"keys": {"mechanisms": "ANONYMOUS"}}, "passes on only"),
        ({"upstream": {"accounts": {"users": "a", "username": "a", "password": "b"}}}, "not both"),
    ],
)
def test_settings_that_do_not_fit_are_refused(relay, more, cause):
    with pytest.raises(ConfigError, match=cause):
        relay(**more)


def test_init_writes_a_set_that_passes_its_own_tests(adapter, tmp_path):
    arguments = adapter.protocol, tmp_path, "--broker-type", adapter.broker_type
    assert mqgate("init", *arguments, "--client-logins", "--observe").returncode == 0
    snapshot = load(tmp_path / "mqgate.yaml")
    assert snapshot.settings.relays_logins
    assert not snapshot.users.users
    assert not list(failures(snapshot))
