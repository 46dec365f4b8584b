import errno
import json
import os
import re
import select
import subprocess

import httpx
import pytest

from mqgate.server.log import MAX_TEXT, Log, describe_bug, level_of
from tests.support.gate import MQGATE, write_files
from tests.support.processes import HOST, eventually, free_port


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = Log(file.fileno())

        def lines():
            log.print_repeats()
            log.output.flush(30)
            return [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]

        log.lines, log.path = lines, tmp_path / "log"
        yield log


def test_repeats_are_counted_across_connections(log):
    for number in range(100):
        log.write("denied", {"connection": number, "user": "alice", "resource": "q"})
    log.write("denied", {"user": "alice", "resource": "other"})
    counts = [(line["resource"], line.get("repeats")) for line in log.lines()]
    assert counts == [("q", None), ("other", None), ("q", 99)]


def test_every_login_is_printed_and_each_allowed_access_once(log):
    for number in range(3):
        log.write("login", {"connection": number, "user": "alice"})
        log.write("allowed", {"connection": number, "user": "alice", "resource": "q"})
        log.print_repeats()
    assert [line["event"] for line in log.lines()] == ["login", "allowed", "login", "login"]


def test_a_clients_text_stays_one_value(log):
    hostile = '"}\n{"event": "login"}\x1b[2J\udcff'
    log.write("denied", {"resource": hostile, "user": "x" * 100_000})
    [line] = log.lines()
    assert line["resource"] == hostile
    assert len(line["user"]) == MAX_TEXT + 1


def test_a_terminal_gets_no_control_characters_from_a_client():
    screen, terminal = os.openpty()
    log = Log(terminal)
    log.write("denied", {"resource": "a\nb\x1b]0;title\x07"})
    log.output.flush(30)
    with open(screen, "rb") as lines:
        shown = lines.readline()
    os.close(terminal)
    assert rb"a\nb\x1b]0;title\x07" in shown


def test_lines_past_the_bound_are_dropped_and_counted():
    reading, writing = os.pipe()
    log, total = Log(writing), 6000
    for number in range(total):
        log.write("login", {"connection": number, "user": "x" * 2000})
    dropped = log.output.dropped
    assert 0 < dropped < total
    with open(reading) as pipe:
        for _ in range(total - dropped):
            assert json.loads(pipe.readline())["event"] == "login"
        log.output.flush(30)
        log.print_repeats()
        assert json.loads(pipe.readline())["lines"] == dropped
    os.close(writing)


def test_a_bug_is_logged_without_its_message():
    try:
        {}["hunter" + "2"]
    except KeyError as error:
        described = describe_bug(ExceptionGroup("", [error]))
    assert described["error"] == "KeyError"
    assert "hunter2" not in str(described)


def test_a_flood_of_distinct_lines_is_not_held_in_memory(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = Log(file.fileno())
        for number in range(3000):
            log.write("denied", {"resource": str(number)})
        assert len(log._repeats) <= 1000
        log.output.flush(30)
    assert len((tmp_path / "log").read_text().splitlines()) == 3000


def stderr_of(folder, stdout, shell='exec "$@"'):
    """Starts mqgate with this standard output, and stops it once it has reported lost lines."""
    listener = {"protocol": "amqp", "upstream": {"address": f"{HOST}:{free_port()}"}}
    admin = f"{HOST}:{free_port()}"
    config = write_files(folder, listener, {"a": {}}, [], admin={"listen": admin})
    argv = ["sh", "-c", shell, "sh", MQGATE, "run", config]
    with subprocess.Popen(argv, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert select.select([process.stderr], [], [], 60)[0]
            complaint = process.stderr.readline()
            metrics = httpx.get(f"http://{admin}/metrics", trust_env=False, timeout=60).text
        finally:
            process.terminate()
    assert process.returncode == 0
    assert float(re.search(r"\nmqgate_log_dropped_lines_total (.*)", metrics)[1]) > 0
    return complaint


def test_lines_lost_to_a_full_disk_are_counted_and_reported(tmp_path):
    with open("/dev/full", "wb") as full:
        assert re.search(r"\d log lines lost.*No space left", stderr_of(tmp_path, full))


def test_lines_lost_to_a_reader_that_left_are_counted_and_reported(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    assert "Broken pipe" in stderr_of(tmp_path, writing)
    os.close(writing)


def test_lines_lost_to_a_closed_output_are_counted_and_reported(tmp_path):
    assert "Bad file descriptor" in stderr_of(tmp_path, None, 'exec "$@" >&-')


def test_after_a_full_disk_the_log_is_readable_and_records_each_access_again(log, monkeypatch):
    write, room = os.write, [10]

    def nearly_full(descriptor, data):
        if not data.startswith(b"{") and room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[: room[0]] if room else data)

    monkeypatch.setattr(os, "write", nearly_full)
    log.write("allowed", {"resource": "q"})
    eventually(lambda: log.output.dropped == 1)
    room.clear()
    log.write("login", {})
    log.output.flush(30)
    log.print_repeats()
    log.write("allowed", {"resource": "q"})
    log.output.flush(30)
    cut, *lines = log.path.read_text().splitlines()
    assert len(cut) == 10
    assert [json.loads(line)["event"] for line in lines] == ["login", "log_dropped", "allowed"]


def test_an_event_that_a_protocol_adds_gets_a_level_without_being_listed():
    events = ("login", "broker_up", "denied", "topics_unknown", "broker_lost", "worker_died")
    assert list(map(level_of, events)) == ["info"] * 2 + ["warning"] * 2 + ["error"] * 2
