"""Record and observe modes, which every protocol gets from its session."""

import pytest

from mqgate.diagnostics import ConfigError
from mqgate.policy import Request
from tests.support.sessions import FilterHarness

USERS = {name: {"password": "pw", "groups": [f"{name}s"]} for name in ("alice", "bob")}
RULES = [{"users": "*", "allow": "read", "topic": "open"}]
ACCOUNT = {"upstream": {"address": "127.0.0.1:7001", "username": "mqgate", "password": "pw"}}
OPEN, PAYROLL = (Request("read", "topic", name) for name in ("open", "payroll"))


def harness(**listener):
    return FilterHarness("kafka", RULES, USERS, listener)


def logged(harness):
    lines = (each for each in harness.log if "resource" in each)
    return [(each["event"], each["resource"], each.get("enforced")) for each in lines]


def test_record_mode_enforces_and_logs_each_access():
    recording = harness(mode="record", **ACCOUNT)
    session = recording.session()
    assert (session.allows(OPEN), session.allows(PAYROLL)) == (True, False)
    assert logged(recording) == [("allowed", "open", None), ("denied", "payroll", True)]


@pytest.mark.parametrize(
    ("keys", "mode", "limited"),
    [
        ({}, "record", None),
        ({"from": "10.0.0.0/8"}, "record", True),
        ({"from": "10.0.0.0/8"}, "observe", None),
    ],
)
def test_the_log_tells_whether_limits_were_in_force(keys, mode, limited):
    recording = FilterHarness("kafka", [RULES[0] | keys], USERS, {"mode": mode})
    assert recording.session().allows(OPEN)
    assert recording.events("allowed")[-1].get("limited") == limited


def test_observing_with_an_account_needs_names():
    with pytest.raises(ConfigError, match=r"write `mode: record`.*`observe_users: \"\*\"`"):
        harness(mode="observe", **ACCOUNT)


@pytest.mark.parametrize(
    ("keys", "observed"),
    [
        ({}, [True, True]),
        ({"observe_users": "*", **ACCOUNT}, [True, True]),
        ({"observe_users": "alice", **ACCOUNT}, [True, False]),
        ({"observe_groups": "bobs", **ACCOUNT}, [False, True]),
        ({"observe_users": "*", "mode": "record"}, [False, False]),
    ],
)
def test_only_those_who_are_observed_pass_a_denial(keys, observed):
    observing = harness(**{"mode": "observe", **keys})
    sessions = [observing.session(name) for name in USERS]
    for ask in ("allows", "would_allow", "still_allows", "shows"):
        assert [getattr(session, ask)(PAYROLL) for session in sessions] == observed
    assert [session.allows_any("write", "topic") for session in sessions] == observed
    assert all(session.allows(OPEN) for session in sessions)
    assert [each["user"] for each in observing.events("allowed") if "resource" in each] == [*USERS]


def test_a_consumer_that_began_before_the_recording_is_recorded():
    recording = harness(mode="record")
    assert recording.session().still_allows(OPEN)
    assert logged(recording) == [("allowed", "open", None)]


@pytest.mark.parametrize(
    ("mode", "lines"),
    [
        ("enforce", []),
        ("record", [("allowed", "open", None)]),
        ("observe", [("allowed", "open", None), ("denied", "payroll", False)]),
    ],
)
def test_what_a_list_shows_is_recorded_and_what_it_hides_is_no_denial(mode, lines):
    listing = harness(mode=mode)
    session = listing.session()
    assert (session.shows(OPEN), session.shows(PAYROLL)) == (True, mode == "observe")
    assert logged(listing) == lines
    assert all(each["listed"] for each in listing.log if "resource" in each)
