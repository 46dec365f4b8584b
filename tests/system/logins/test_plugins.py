"""The plug-in interface, and the example that is built on it."""

import hashlib
import hmac
import json
import subprocess
import sys
import time

import pytest
from pamqp.commands import Connection

from mqgate.policy import Request
from tests.brokers.rabbitmq.frames import Client, method
from tests.support.gate import mqgate, serve, write_file
from tests.support.sessions import FilterHarness
from tests.system.logins.helpers import (
    NO_BROKER,
    RULES,
    USERS,
    amqp,
    faults,
    is_cut_off,
    log_in,
    refusal,
    round_trip_works,
    run,
    write_settings,
)

pytestmark = pytest.mark.usefixtures("plugins")
CHECKS = {"name": "checks", "options": {"word": "hidden"}}
LEGACY = b"\0alice\0" + hashlib.sha256(b"\0alice\0alice-pw").digest()


def abc(plugin="abc", users=USERS):
    return FilterHarness("kafka", RULES, users, {"mechanisms": "abc"}, plugins=plugin)


def challenged(harness):
    exchange = harness.session(None).sasl("ABC")
    return exchange, run(exchange.step, b"")


def answer(challenge, name=b"alice", password=b"alice-pw"):
    return b"\0%b\0%b" % (name, hmac.digest(password, challenge + name, "sha256"))


def test_abc_logs_in_once_for_each_challenge():
    harness = abc()
    exchange, challenge = challenged(harness)
    nonce, stamp = challenge.split(b",")
    assert len(bytes.fromhex(nonce.decode())) == 16
    assert abs(int(stamp) / 1000 - time.time()) < 600
    assert (run(exchange.step, answer(challenge)), exchange.done) == (b"", True)
    assert harness.events("login")[0]["mechanism"] == "ABC"
    assert refusal(harness, challenged(harness)[0].step, answer(challenge)) == "wrong signature"


def test_abc_refuses_every_other_answer():
    harness = abc(users=USERS | {"bob": {"password": "alice-pw"}})
    for make, reason in (
        (lambda it: answer(it, password=b"wrong"), "wrong signature"),
        (lambda it: answer(it).replace(b"alice", b"bob", 1), "wrong signature"),
        (lambda it: answer(it, b"eve"), "unknown user"),
        (lambda it: b"\0alice\0", "wrong signature"),
        (lambda it: answer(it)[1:7], "malformed ABC message"),
        (lambda it: LEGACY, "wrong signature"),
    ):
        exchange, challenge = challenged(harness)
        assert refusal(harness, exchange.step, make(challenge)) == reason
    assert "must be empty" in refusal(harness, harness.session(None).sasl("ABC").step, LEGACY)


def test_the_older_answer_works_when_named_and_shows_in_the_log():
    harness = abc("abc-legacy")
    run(challenged(harness)[0].step, LEGACY)
    exchange, challenge = challenged(harness)
    run(exchange.step, answer(challenge))
    assert [each["mechanism"] for each in harness.events("login")] == ["ABC-LEGACY", "ABC"]


@pytest.mark.parametrize(
    ("token", "error"), [(b"hidden", "RuntimeError"), (b"nonsense", "TypeError")]
)
def test_a_mechanism_that_fails_denies(token, error):
    harness = FilterHarness("kafka", RULES, USERS, {"mechanisms": "CRASH"}, plugins="faulty")
    reason = refusal(harness, harness.session(None).sasl("CRASH").step, token)
    assert reason == f"the plug-in faulty failed with {error}"


@pytest.mark.parametrize(
    ("name", "peer", "reason"),
    [
        ("alice", "10.6.6.6", "the plug-in checks refuses: not from there"),
        ("crash", "10.0.0.1", "the plug-in checks failed with KeyError"),
        ("slow", "10.0.0.1", "the plug-in checks failed with TooSlowError"),
    ],
)
def test_a_login_check_refuses_and_so_does_one_that_fails(name, peer, reason):
    harness = FilterHarness("amqp", RULES, {name: {"password": "pw"}}, plugins=CHECKS)
    assert refusal(harness, harness.session(None, peer).log_in, name.encode(), b"pw") == reason


def test_a_request_check_can_only_take_away():
    rules = [{"users": "alice", "allow": "write", "exchange": ["ok*", "crash"]}]
    harness = FilterHarness("amqp", rules, plugins=CHECKS)
    session = log_in(harness, "alice-pw", "alice")
    names = ("ok", "ok-hidden", "crash", "other")
    asked = [Request("write", "exchange", name, "/") for name in names]
    assert [*map(session.allows, asked)] == [True, False, False, False]
    assert [each.get("reason") for each in harness.events("denied")] == [
        "the plug-in checks denies it: a barred word",
        "the plug-in checks failed with KeyError",
        None,
    ]
    assert not session.key_test(asked[0])("hidden")  # the fast path does not get round it
    assert not session.allows(asked[0]._replace(routing_key="hidden"))


def test_explain_asks_the_plug_ins_too(tmp_path):
    config = write_settings(tmp_path, NO_BROKER, plugins=CHECKS)
    done = mqgate("explain", config, "--user", "alice", "read", "queue", "ok-hidden")
    assert (done.returncode, "the plug-in checks denies it" in done.stdout) == (1, True)


def test_a_plug_in_is_off_until_named_and_a_wrong_one_stops_the_load(tmp_path):
    assert "no mechanism 'ABC'" in faults(tmp_path, {"mechanisms": "ABC"})
    for plugins, cause in (
        ("abd", "did you mean 'abc'"),
        ("checks", "cannot start: give the option `word`"),
        ("inventory", "cannot start: KeyError"),
        ({"name": "abc", "options": {"a": "b"}}, "it takes no options"),
        ("claimsplain", "which is taken"),
        (["abc", "abc-legacy"], "which is taken"),
        ("notaplugin", "not a subclass"),
    ):
        assert cause in faults(tmp_path, plugins=plugins)
    assert "not a source" in faults(tmp_path, plugins="abc", user_sources={"plugin": "abc"})


def test_a_source_and_a_mechanism_work_together_in_workers(rabbit, tmp_path):
    staff = tmp_path / "staff.txt"
    staff.write_text("alice:alice-pw")
    config = write_settings(
        tmp_path,
        amqp(rabbit, mechanisms=["ABC"]),
        user_sources={"plugin": "inventory", "every": "100ms"},
        plugins=["abc", {"name": "inventory", "options": {"path": str(staff)}}],
        workers=2,
    )
    with serve(config) as running, Client(running.port) as client:
        client.start("ABC", "")
        challenge = client.expect(Connection.Secure).challenge.encode()
        response = answer(challenge)
        template = method(Connection.SecureOk("x" * len(response)), 0)
        client.send(template.replace(b"x" * len(response), response))
        client.open()
        staff.unlink()
        running.wait_for(
            "source_failed", reason="the plug-in inventory failed with FileNotFoundError"
        )
        assert round_trip_works(client)
        write_file(staff, "alice:another")
        assert is_cut_off(client)
        assert "alice-pw" not in json.dumps(running.events())


def test_optional_parts_are_not_imported_until_they_are_set(tmp_path):
    program = (
        "import pathlib, sys, mqgate.config, mqgate.server.main;"
        "mqgate.config.load(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    argv = [sys.executable, "-c", program, write_settings(tmp_path, NO_BROKER)]
    loaded = set(subprocess.check_output(argv, text=True).split())
    assert "mqgate.config.plugins" in loaded
    assert loaded.isdisjoint({"httpx", "jwt", "cryptography", "argon2", "bcrypt", "mqgate_abc"})
