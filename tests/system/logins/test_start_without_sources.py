"""A start at which a source of users, rules or keys is down."""

import socket

import httpx
import pytest

from mqgate.config import load
from mqgate.server import reading
from tests.support import drivers
from tests.support.drivers.base import Refusal
from tests.support.gate import serve, write_file
from tests.support.processes import HOST, eventually, free_port
from tests.support.stand_ins import stand_in
from tests.system.logins.helpers import NO_BROKER, RULES, run, write_settings
from tests.system.logins.issuing import ISSUER

DENY = {"rules": [{"users": "alice", "deny": "write", "queue": "ok-secret"}]}


@pytest.fixture
def broker():
    with stand_in("amqp") as running:
        yield running


def naming(role, url):
    """Settings with one remote source, beside local files that let alice in by themselves."""
    source = {"url": url, "every": "100ms"}
    return {
        "users": {"user_sources": ["users.yaml", source]},
        "rules": {"rule_sources": ["rules.yaml", source]},
        "keys": {"tokens": {"issuer": ISSUER, "audience": "mq", "jwks": source}},
    }[role]


def send(gate, queue, body):
    with drivers.Amqp(gate.port) as client:
        client.log_in("alice", "alice-pw")
        client.send(queue, body)


def assert_told_to_retry(gate, broker):
    with pytest.raises(Refusal, match=r"CONNECTION_FORCED.*not ready"):
        send(gate, "ok-secret", b"too early")
    assert not any(b"too early" in each.received for each in broker.connections)


@pytest.mark.parametrize(("role", "workers"), [("users", 1), ("rules", 2)])
def test_it_is_live_but_refuses_logins_until_the_first_good_reply(
    role, workers, broker, web, tmp_path
):
    def get(path):
        url = f"http://{admin['listen']}{path}"
        return httpx.get(url, auth=("alice", "alice-pw"), trust_env=False, timeout=30)

    admin, url = {"listen": f"{HOST}:{free_port()}", "groups": "team"}, web.serve("/it", 503)
    settings = {"admin": admin, "workers": workers, **naming(role, url)}
    with serve(write_settings(tmp_path, broker.listener, **settings)) as gate:
        gate.wait_for("source_failed", source=url, reason="the server answered 503")
        assert get("/healthz").status_code == 200
        eventually(lambda: get("/readyz").text == f"a source of {role} has not been read yet\n")
        assert get("/readyz").status_code == get("/api/status").status_code == 503
        assert_told_to_retry(gate, broker)

        replies = {"users": {"users": {"dora": {}}}, "rules": DENY}
        with gate.reloading():
            web.serve("/it", replies[role])
        assert get("/readyz").status_code == get("/api/status").status_code == 200
        send(gate, "ok-1", b"in time")

        failures = len(gate.events("source_failed"))
        web.serve("/it", 503)
        eventually(lambda: len(gate.events("source_failed")) > failures)
        assert get("/readyz").status_code == 200  # the copy outlasts a later outage


def test_keys_that_are_down_hold_back_no_password_login(broker, web, tmp_path):
    config = write_settings(tmp_path, broker.listener, **naming("keys", web.serve("/it", 503)))
    with serve(config) as gate:
        gate.wait_for("source_failed")
        send(gate, "ok-1", b"by password")
        assert any(b"by password" in each.received for each in broker.connections)


def test_no_reload_opens_it_without_the_source_s_denies(broker, web, tmp_path):
    config = write_settings(tmp_path, broker.listener, **naming("rules", web.serve("/it", 503)))
    with serve(config) as gate:
        gate.change(rules=RULES * 2)
        assert_told_to_retry(gate, broker)
        with gate.reloading("reload_failed"):
            write_file(tmp_path / "rules.yaml", "rules: [")
        with gate.reloading("reload_failed"):
            web.serve("/it", DENY)
        assert_told_to_retry(gate, broker)
        gate.change(rules=RULES)
        send(gate, "ok-1", b"allowed")
        with pytest.raises(Refusal, match="ACCESS_REFUSED"):
            send(gate, "ok-secret", b"denied")
        assert not any(b"denied" in each.received for each in broker.connections)


def test_what_depends_on_the_missing_users_does_not_stop_the_start(web, tmp_path):
    url = web.serve("/it", {"users": {"dora": {"groups": "team"}}})
    config = write_settings(tmp_path, {**NO_BROKER, "anonymous": "dora"}, **naming("users", url))
    test = {"user": "dora", "action": "read", "queue": "ok-1", "expect": "allow"}
    write_file(tmp_path / "rules.yaml", {"rules": RULES, "tests": [test]})
    assert not load(config).awaited
    web.serve("/it", 503)
    first = run(reading.first_reading, config, reading.ServerSourceCache())
    assert first.snapshot.awaited == ("users",)
    assert [each.cause for each in first.warnings] == [
        f"no login is accepted until {url} can be used: the server answered 503"
    ]


def test_the_start_does_not_wait_for_a_source_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FIRST_FETCH_SECONDS", 0.2)
    with socket.create_server((HOST, 0)) as silent:
        url = f"http://{HOST}:{silent.getsockname()[1]}/users"
        config = write_settings(tmp_path, NO_BROKER, **naming("users", url))
        first = run(reading.first_reading, config, reading.ServerSourceCache())
    assert first.snapshot.awaited == ("users",)
    assert first.warnings[0].cause.endswith("no answer yet")
