import itertools
import shutil
import signal
import socket

import pytest
import yaml

from tests.brokers.rabbitmq.conftest import RULES, USERS, drained, guard
from tests.brokers.rabbitmq.frames import Basic, Client, Connection, message, method
from tests.support.gate import mqgate, serve, write_file, write_files
from tests.support.processes import HOST, accepts, eventually, free_port
from tests.system.server.conftest import is_served, is_told_to_leave

BOB_OUT = {"users": "bob", "deny": "connect"}


def is_refused(port, user, password=None):
    with Client(port) as client:
        client.start("PLAIN", f"\0{user}\0{password or f'{user}-pw'}")
        return getattr(client.receive(), "reply_code", None) == 403


def with_bob(**entry):
    return {**USERS, "bob": {**USERS["bob"], **entry}}


def test_each_way_of_withdrawing_a_login_closes_only_that_connection(tmp_path, node):
    withdrawals = [
        {"users": {"alice": USERS["alice"]}},
        {"users": with_bob(password="new")},
        {"users": with_bob(disabled=True)},
        {"users": with_bob(**{"from": "10.0.0.0/8"})},
        {"rules": [*RULES, BOB_OUT]},
        {"rules": [{**rule, "users": "alice"} for rule in RULES]},
    ]
    with guard(tmp_path, node) as gate, Client(gate.port, "alice") as alice:
        for withdrawal in withdrawals:
            with Client(gate.port, "bob") as bob:
                gate.change(**withdrawal)
                assert is_told_to_leave(bob)
            assert is_served(alice)
            gate.change(users=USERS, rules=RULES)
        assert {event["user"] for event in gate.events("revoked")} == {"bob"}


def test_a_rotation_keeps_connections_until_the_old_password_goes(tmp_path, node):
    (tmp_path / "secret").write_text("new\n")
    with guard(tmp_path, node) as gate, Client(gate.port, "bob") as old:
        gate.change(users=with_bob(password=[{"file": "secret"}, "bob-pw"]))
        with Client(gate.port, "bob", "new") as new:
            assert not gate.events("revoked")
            gate.change(users=with_bob(password={"file": "secret"}))
            assert is_told_to_leave(old)
            assert len(gate.events("revoked")) == 1
            with gate.reloading():
                (tmp_path / "secret").write_text("newer\n")
            assert is_told_to_leave(new)


def test_an_address_that_the_listener_drops_is_closed(tmp_path, node):
    with guard(tmp_path, node) as gate, Client(gate.port, "alice") as alice:
        gate.change(settings={"listeners": [{**gate.settings["listeners"][0], "deny_from": HOST}]})
        assert is_told_to_leave(alice)


def test_a_broken_file_holds_back_new_logins_but_not_their_withdrawal(tmp_path, node):
    with (
        guard(tmp_path, node) as gate,
        Client(gate.port, "alice") as alice,
        Client(gate.port, "bob") as bob,
    ):
        with gate.reloading("reload_failed"):
            write_file(tmp_path / "rules.yaml", "rules:\n  - {users: alice, alow: all}\n")
        failure = gate.events("reload_failed")[0]
        assert (failure["file"], failure["line"]) == (str(tmp_path / "rules.yaml"), 2)

        users = {"alice": USERS["alice"], "carol": {"password": "carol-pw"}}
        with gate.reloading("reload_failed"):
            write_file(tmp_path / "users.yaml", {"users": users})
        assert is_told_to_leave(bob)
        assert is_refused(gate.port, "carol")

        with gate.reloading("reload_failed"):
            write_file(tmp_path / "users.yaml", "")
        assert is_refused(gate.port, "bob")
        assert is_served(alice)

        gate.change(users=users, rules=RULES)
        assert not is_refused(gate.port, "carol")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_consumer_is_revoked_while_another_file_is_broken(tmp_path, node, direct, queue, workers):
    name = queue("alice.shared")
    rules = [*RULES, {"groups": "readers", "allow": "read", "queue": name}]
    users = with_bob(groups=["readers"])
    commands = [
        ("user", "groups", "bob", "--remove", "readers"),
        (
            "rule",
            "add",
            "--file",
            tmp_path / "rules.yaml",
            "--user",
            "bob",
            "--deny",
            "read",
            "--queue",
            name,
        ),
    ]
    with guard(tmp_path, node, workers=workers) as gate:
        for command in commands:
            write_file(tmp_path / "other.yaml", "rules: []")
            gate.change(users, rules, {"rules": ["rules.yaml", "other.yaml"]})
            with Client(gate.port, "bob") as bob:
                assert isinstance(bob.call(Basic.Consume(queue=name)), Basic.ConsumeOk)
                with gate.reloading("reload_failed"):
                    write_file(tmp_path / "other.yaml", "rules: [{users: a, alow: all}]")
                with gate.reloading("reload_failed"):
                    assert mqgate(*command, "--config", gate.config).returncode == 0
                assert bob.receive().reply_code == 403
                direct.basic_publish("", name, b"later")
                assert drained(direct, name) == [b"later"]


def test_a_set_that_allows_what_its_test_denies_does_not_start_or_reload(tmp_path, node, queue):
    secret = queue("alice.secret")
    test = {"user": "bob", "action": "read", "queue": secret, "expect": "deny"}
    opened = {"users": "bob", "allow": "read", "queue": "*"}
    with guard(tmp_path, node, yaml.safe_dump({"rules": RULES, "tests": [test]})) as gate:
        with gate.reloading("reload_failed"):
            write_file(tmp_path / "rules.yaml", {"rules": [*RULES, opened], "tests": [test]})
        assert "test failed: expected deny" in gate.events("reload_failed")[0]["cause"]
        with Client(gate.port, "bob") as bob:
            bob.send(method(Basic.Consume(queue=secret)))
            assert bob.receive().reply_code == 403
    refused = mqgate("run", gate.config)
    assert refused.returncode == 2
    assert "test failed: expected deny" in refused.stderr

    write_file(tmp_path / "rules.yaml", {"rules": RULES, "tests": [{**test, "expect": "allow"}]})
    with serve(gate.config) as gate:
        assert "test failed: expected allow" in gate.wait_for("file_warning")["cause"]


def test_a_file_that_is_still_being_written_is_never_used(tmp_path, node, direct, queue):
    secret = queue("alice.secret")
    allow = "rules:\n  - {users: alice, allow: all, resource: 'alice.*'}\n"
    deny = "  - {users: alice, deny: write, queue: 'alice.secret*'}\n"
    with guard(tmp_path, node, allow + deny) as gate:
        with (tmp_path / "rules.yaml").open("w", buffering=1) as file:
            file.write(allow)
            gate.process.send_signal(signal.SIGHUP)
            eventually(lambda: gate.events("reload_failed") or gate.events("reloaded"))
            with Client(gate.port, "alice") as alice:
                alice.send(message("", secret))
                assert alice.receive().reply_code == 403
            file.write(deny)
        gate.wait_for("reloaded", rules=2)
        assert "open for writing" in gate.events("reload_failed")[0]["cause"]
        assert not gate.events("reloaded", rules=1)
    assert drained(direct, secret) == []


def test_a_file_that_never_settles_does_not_hold_back_a_revocation(tmp_path, node):
    edits = itertools.count()

    def revoked():
        write_file(tmp_path / "rules.yaml", f"{yaml.safe_dump({'rules': RULES})}# {next(edits)}\n")
        return gate.events("revoked")

    with guard(tmp_path, node) as gate, Client(gate.port, "bob") as bob:
        revoked()
        write_file(tmp_path / "users.yaml", {"users": with_bob(disabled=True)})
        eventually(revoked)
        assert is_told_to_leave(bob)
        gate.wait_for("reloaded")


def test_a_kubernetes_volume_is_followed_through_its_swaps(tmp_path, node):
    listener = {"protocol": "amqp", "listen": f"{HOST}:{free_port()}", "upstream": node.upstream}

    def publish(version, users, rules):
        config = write_files(tmp_path / f"..{version}", listener, users, rules)
        write_file(config, {**yaml.safe_load(config.read_text()), "users": ".", "rules": "."})
        (tmp_path / "..data_tmp").symlink_to(f"..{version}")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")
        shutil.rmtree(tmp_path / f"..{version - 1}", ignore_errors=True)

    publish(1, USERS, RULES)
    for name in ("mqgate.yaml", "users.yaml", "rules.yaml"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    with serve(tmp_path / "mqgate.yaml") as gate, Client(gate.port, "bob") as bob:
        with gate.reloading():
            publish(2, USERS, [*RULES, BOB_OUT])
        assert is_told_to_leave(bob)
        with gate.reloading():
            publish(3, with_bob(password="new"), RULES)
        with Client(gate.port) as client:
            assert client.try_open("bob", "new").name == "Connection.OpenOk"
        assert not gate.events("reload_failed")


def test_files_come_and_go_in_a_folder(tmp_path, node):
    with guard(tmp_path, node) as gate:
        (tmp_path / "more").mkdir()
        write_file(tmp_path / "more" / "none.yaml", "rules: []")
        gate.change(settings={"rules": ["rules.yaml", "more"]})
        with gate.reloading():
            write_file(tmp_path / "more" / "bob.yaml", {"rules": [BOB_OUT]})
        with Client(gate.port) as client:
            assert client.try_open("bob").reply_code == 530
        with gate.reloading():
            (tmp_path / "more" / "bob.yaml").unlink()
        with Client(gate.port) as client:
            assert client.try_open("bob").name == "Connection.OpenOk"


@pytest.mark.parametrize("workers", [1, 2])
def test_listeners_are_added_and_removed(tmp_path, node, workers):
    with guard(tmp_path, node, workers=workers) as gate, Client(gate.port, "alice") as first:
        [old], port = gate.settings["listeners"], free_port()
        new = {**old, "name": "second", "listen": f"{HOST}:{port}"}
        with socket.create_server((HOST, port)), gate.reloading("reload_failed"):
            write_file(gate.config, {**gate.settings, "listeners": [new]})
        assert "cannot listen" in gate.events("reload_failed")[0]["cause"]
        assert accepts(gate.port)

        gate.change(settings={"listeners": [old, new]})
        with Client(port, "alice") as second:
            assert is_served(first)
            gate.change(settings={"listeners": [new], "workers": 3})
            assert first.expect(Connection.Close).reply_code == 320
            eventually(lambda: not accepts(gate.port))
            assert is_served(second)
        assert gate.events("restart_needed", setting="workers")
