import json
import os

import pytest

from mqgate.server.log import MAX_TEXT, Log, describe_bug


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = Log(file.fileno())

        def lines():
            log.print_repeats()
            log.output.flush(30)
            return [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]

        log.lines = lines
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
