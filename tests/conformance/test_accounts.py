"""`upstream.accounts`, on every protocol whose spec has them, and their refusal on the others."""

import pytest
import trio

from mqgate.config import load
from mqgate.diagnostics import ConfigError
from mqgate.doctor.run import examine
from mqgate.runtime.accounts import allows_by_account
from mqgate.spec import broker_for
from tests.conformance.adapters import Toy, adapters_where
from tests.conformance.server import wait_until
from tests.support.gate import write_file

USERS = {
    "alice": {"password": "alice-pw", "groups": ["a", "b"]},
    "bob": {"password": "bob-pw", "groups": ["b"]},
    "carol": {"password": "carol-pw"},
}
RULES = [
    {"name": "for-a", "groups": "a", "allow": "all", "resource": "a-*", "brokers": "*"},
    {"name": "for-all", "users": "*", "allow": "all", "resource": "ok-*", "brokers": "*"},
]
UPSTREAM = {
    "username": "service",
    "password": "service-pw",
    "accounts": [{"groups": it, "username": f"team-{it}", "password": f"{it}-pw"} for it in "ab"],
}
with_accounts = pytest.mark.parametrize(
    "adapter", adapters_where(lambda spec: spec.has_accounts), ids=str
)


@pytest.fixture
def teams(start):
    return start(RULES, users=USERS, upstream=UPSTREAM)


def use(server, user):
    client = server.connect(user)
    client.socket.sendall(client.message("ok-1", b"hello"))
    client.await_acknowledgement()
    return client


@with_accounts
@pytest.mark.parametrize(
    ("user", "account"), [("alice", "team-a"), ("bob", "team-b"), ("carol", "service")]
)
def test_the_first_match_is_the_account(teams, broker, user, account):
    use(teams, user)
    assert {each.user for each in broker.connections if b"hello" in each.received} == {account}
    assert [row["account"] for row in teams.connections()] == [account]


@with_accounts
def test_only_a_client_whose_account_changes_must_reconnect(teams, broker):
    use(teams, "alice")
    use(teams, "bob")
    moved = USERS | {"alice": {"password": "alice-pw", "groups": ["b"]}}
    write_file(teams.config.with_name("users.yaml"), {"users": moved})
    write_file(teams.config, teams.config.read_text().replace("b-pw", "rotated"))
    teams.reload()
    teams.wait_for("account_changed", user="alice", account="team-a", new_account="team-b")
    wait_until(lambda: [row["user"] for row in teams.connections()] == ["bob"])
    assert not teams.events("revoked")
    use(teams, "alice")
    assert [row["account"] for row in teams.connections()] == ["team-b", "team-b"]


@with_accounts
def test_each_account_is_given_only_its_own_users_rules(teams):
    snapshot = load(teams.config)
    found = allows_by_account(snapshot, snapshot.settings.listeners[0])
    assert {it.username: [rule.name for rule in rules] for it, rules in found.items()} == {
        "service": ["for-all"],
        "team-a": ["for-a", "for-all"],
        "team-b": ["for-all"],
    }


def test_a_setting_is_refused_unless_the_spec_has_it(start, adapter):
    spec = broker_for(adapter.protocol, adapter.broker_type).protocols[adapter.protocol]
    for upstream, has_it, cause in (
        (UPSTREAM, spec.has_accounts, "has no `accounts`"),
        ({"login": "client"}, spec.relayed_mechanisms, "cannot pass on"),
    ):
        if has_it:
            assert start(upstream=upstream).port
        else:
            with pytest.raises(ConfigError, match=cause):
                start(upstream=upstream)


@pytest.mark.parametrize("adapter", [Toy()], ids=str)
class TestOnTheToy:
    def test_doctor_examines_each_account(self, teams, broker):
        broker.judge = lambda user, password: user != "team-b"
        found = [(it.level, it.text) for _, it in trio.run(examine, load(teams.config))]
        assert ("ok", "account team-a: serves for-a, for-all") in found
        assert ("problem", "account team-b: the broker refused the service account") in found

    def test_a_client_that_must_reconnect_gets_its_answers_first(self, teams, broker, forwarded):
        client = teams.connect("alice")
        broker.held_answers = []
        client.socket.sendall(client.message("ok-1", b"in flight"))
        [(connection, answer)] = wait_until(lambda: broker.held_answers)
        write_file(teams.config, teams.config.read_text().replace("team-a", "renamed"))
        teams.reload()
        teams.wait_for("account_changed")
        connection.socket.sendall(answer)
        client.await_acknowledgement()
        teams.wait_for("closed", user="alice")

    def test_a_broker_that_never_answers_does_not_keep_the_old_account(self, start, broker):
        server = start(RULES, users=USERS, upstream=UPSTREAM, limits={"drain_time": "0.1s"})
        client = server.connect("alice")
        broker.held_answers = []
        client.socket.sendall(client.message("ok-1", b"in flight"))
        wait_until(lambda: broker.held_answers)
        write_file(server.config, server.config.read_text().replace("team-a", "renamed"))
        server.reload()
        assert "drain_time" in server.wait_for("closed", user="alice")["reason"]

    def test_only_an_allowed_change_is_logged_as_one(self, teams):
        client = teams.connect("alice")
        client.socket.sendall(b"DEL a-1\nDEL other\n")
        teams.wait_for("denied", resource="other")
        [event] = teams.events("changed")
        expected = {"user": "alice", "account": "team-a", "change": "delete", "resource": "a-1"}
        assert expected.items() <= event.items()
