"""Files and admin requests far past their limits."""

import socket
import subprocess

import pytest

from tests.support.drivers import Amqp
from tests.support.gate import MQGATE, write_file
from tests.support.processes import HOST
from tests.system.limits.conftest import CAPPED, assert_serves


def huge(path):
    with path.open("wb") as file:
        file.truncate(8 << 30)  # a hole, which takes no room on the disk


def nested(path):
    path.write_text("rules:\n" + "- " * 5_000_000)


def alias_bomb(path):
    levels = (f"  - &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12))
    path.write_text("rules:\n  - &a0 [x]\n" + "".join(levels))


def all_faults(path):
    path.write_text("rules: [" + "~," * 5_000_000 + "]")


def endless(path):
    path.symlink_to("/dev/zero")


CAUSES = {
    huge: "larger than 64 MiB",
    nested: "nested more than 20 deep",
    alias_bomb: "anchor",
    all_faults: "1000 faults so far",
    endless: "not a regular file",
}


@pytest.mark.parametrize("make", CAUSES)
def test_a_reload_is_refused_and_the_old_rules_serve_on(gate, make):
    rules, draft = gate.folder / "rules.yaml", gate.folder / "draft"
    good = rules.read_text()
    make(draft)
    try:
        with gate.reloading("reload_failed"):
            draft.replace(rules)
        assert CAUSES[make] in gate.events("reload_failed")[-1]["cause"]
        assert_serves(gate, Amqp)
    finally:
        with gate.reloading():
            write_file(rules, good)


@pytest.mark.parametrize(
    ("command", "cause"),
    [("run", CAUSES[huge]), ("import kafka --out imported", "over 256 MiB")],
)
def test_a_command_refuses_a_huge_file(tmp_path, command, cause):
    huge(path := tmp_path / "huge")
    argv = [*CAPPED, MQGATE, *command.split(), path]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("start", "filling", "status"),
    [
        (b"GET /", b"x", 431),
        (b"GET /healthz HTTP/1.1\r\nX: ", b"x", 431),
        (b"GET /healthz HTTP/1.1\r\n", b"X: x\r\n", 431),
        (b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 8000000000\r\n\r\n", b"x", 413),
    ],
    ids=["path", "header", "headers", "body"],
)
def test_the_admin_server_answers_an_endless_request_from_its_start(gate, start, filling, status):
    def answer(request):
        port = int(gate.settings["admin"]["listen"].rpartition(":")[2])
        with socket.create_connection((HOST, port), 60) as sock, sock.makefile("rb") as stream:
            # No more than a socket holds, so that the send is over however soon the server closes.
            sock.sendall(request[:32768])
            return stream.read()

    refusal = answer(start + filling * 32768)
    assert refusal.startswith(b"HTTP/1.1 %d " % status)
    assert b"over 16384 bytes" in refusal
    assert answer(b"GET /healthz HTTP/1.0\r\n\r\n").endswith(b"ok\n")
