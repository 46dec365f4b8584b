"""The shortcuts for sends, signatures and replies agree with the plain way."""

import contextlib
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqgate.brokers.rocketmq.remoting import signing
from mqgate.brokers.rocketmq.remoting.send_templates import SendTemplates
from mqgate.errors import ProtocolError
from mqgate.wire.remoting import frames as wire_frames
from tests.brokers.rocketmq.clients.raw import (
    frame,
    frames,
    java_send,
    packed,
    properties,
    pull_fields,
    signature,
)
from tests.brokers.rocketmq.helpers import RemotingConnection, remoting_harness, run_task
from tests.support.sessions import settle, take

RULES = [
    {"users": "alice", "allow": "write", "topic": ["mine", "ns%mine", "new"]},
    {"users": "alice", "allow": "create", "topic": "new"},
    {"users": "bob", "allow": "write", "topic": "secret"},
]
HARNESSES = [
    remoting_harness(RULES),
    remoting_harness(RULES, upstream={"address": "127.0.0.1:7001"}),
]
POSING = '},"flag":1,"language":"JAVA","opaque":9,'
texts = st.text(max_size=20) | st.just(POSING)
opaques = st.integers(-(2**31), 2**31 - 1)


def outcome(harness, pieces, fast):
    """All that comes out, byte for byte."""
    connection = RemotingConnection(harness)
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(ProtocolError):
        if not fast:
            patch.setattr(SendTemplates, "learn", lambda *_: None)
        for piece in pieces:
            connection.filter.from_client(piece)
            settle(connection.filter, run_task)
    return take(connection.filter.to_client), take(connection.filter.to_broker)


# What a client keeps from one send to the next. Each edit leaves the first of them well signed.
HABITS = [
    *({"topic": topic} for topic in ("mine", "ns%mine", "new", "secret")),
    {"topic": "secret", "user": "bob"},
    *({"a": group} for group in ("%s", "<time>", "é", '"e":"', "-1234567890")),
    *({"f": 769}, {"f": 16}, {"m": "true"}, {"bname": "b"}, {"ee": "x"}, {"SecurityToken": "t"}),
    {"j": "<ti", "k": "me>"},
    {"edit": (b'"version"', b'"flag":2,"version"')},
    {"edit": (b'"version"', b'"code":10,"version"')},
    {"edit": (b'"version"', b'"opaque":3,"version"')},
    {"edit": (b'"extFields":{', b'"extFields":{"b":"secret",')},
    {"edit": (b'"j":', b'"e":"0","j":')},
    {"edit": (b'"j":', b'"\\u0069":"","j":')},
    {
        "edit": (
            b'"extFields":{',
            b'"x":{"d":1,"e":"0","f":"0","g":"1","h":"0","i":""},"extFields":{',
        )
    },
]
WORDS = [*'\1\2\3\\"é%', "\\u0001", "KEYS", "TRAN_MSG\1true\2", "__LITE_TOPIC\1a\2"]
CHANGES = [
    *({"i": word} for word in WORDS),
    *({"opaque": opaque} for opaque in (0, -1, 2**31 - 1)),
    *({"e": 3}, {"e": -1}, {"g": 2}, {"body": b""}, {"secret": "no"}, {"opaque": 2**32 - 1}),
]
habits = st.sampled_from(HABITS).map({"topic": "mine"}.__or__)
messages = st.fixed_dictionaries(
    {"body": st.binary(max_size=9), "opaque": st.integers(0, 99) | opaques},
    optional={"i": st.lists(st.sampled_from(WORDS), max_size=4).map("".join), "g": st.integers(0)},
)


@pytest.mark.parametrize("harness", HARNESSES)
def test_every_change_under_every_habit_comes_out_as_without_templates(harness):
    for habit in HABITS:
        sends = [java_send(**{"topic": "mine"} | habit | change) for change in ({}, *CHANGES)]
        assert outcome(harness, sends, fast=True) == outcome(harness, sends, fast=False), habit


@given(st.sampled_from(HARNESSES), st.lists(habits, min_size=1, max_size=2), st.data())
def test_sends_come_out_the_same_with_and_without_templates(harness, habits, data):
    drawn = data.draw(st.lists(st.tuples(st.sampled_from(habits), messages), max_size=6))
    sends = [java_send(**each) for each in (*habits, *(habit | rest for habit, rest in drawn))]
    stream = b"".join(sends)
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=4))), None]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    assert outcome(harness, pieces, fast=True) == outcome(harness, sends, fast=False)


def test_no_change_of_one_byte_gets_a_send_past_a_template():
    first = java_send("mine", i=properties(KEYS="k"))
    for at, byte in itertools.product(range(len(first)), b'"0'):
        pieces = [first, first[:at] + bytes([byte]) + first[at + 1 :]]
        assert outcome(HARNESSES[0], pieces, fast=True) == outcome(HARNESSES[0], pieces, fast=False)


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_java_producers_later_sends_are_not_decoded(harness, monkeypatch):
    connection = RemotingConnection(harness)
    connection.passed(java_send("ns%mine"))
    monkeypatch.delattr(wire_frames, "decode")
    sent = connection.passed(java_send("ns%mine", b"next", opaque=8, e=3, i=properties(KEYS="k")))
    assert (sent.opaque, sent.fields["i"], sent.fields["c"]) == (8, "KEYS\1k\2", "ns%mine")


def test_a_template_lasts_only_as_long_as_its_rules_and_its_login():
    harness = remoting_harness(RULES)
    mine = java_send("mine")
    connection = RemotingConnection(harness)
    connection.passed(mine)
    harness.change_rules(RULES[1:], connection.filter)
    connection.refused(mine)
    harness.change_rules(RULES, connection.filter)
    connection.passed(mine)
    connection.passed(java_send("secret", user="bob"))
    connection.passed(mine)
    assert connection.filter.session.user == "alice"
    connection.filter.drain()
    connection.refused(mine, wire_frames.GO_AWAY)


def test_a_drain_waits_for_the_replies_to_templated_sends():
    connection = RemotingConnection(HARNESSES[0])
    connection.from_client(java_send("mine") * 3)
    connection.filter.drain()
    for _ in range(3):
        assert not connection.filter.closing
        assert connection.from_broker(packed(b'{"code":0,"flag":1,"language":"JAVA","opaque":1}'))
    assert connection.filter.closing


@given(st.text(min_size=1, max_size=90), st.dictionaries(texts, texts, max_size=4), st.binary())
def test_a_signature_is_hmac_sha1(secret, fields, body):
    request = wire_frames.Command(
        10, {**fields, "Signature": signature(fields, body, secret)}, body
    )
    verifies = signing.take_signature(request)
    assert verifies(secret.encode())
    assert not verifies(b"x" + secret.encode())


@given(st.dictionaries(texts, texts, max_size=3), st.binary(), opaques, st.sampled_from([1, 2]))
def test_a_reply_comes_out_the_same_whether_or_not_it_is_decoded(fields, body, opaque, flag):
    header = {"code": 0, "extFields": fields, "flag": flag, "language": "JAVA", "opaque": opaque}
    brief, spaced = (
        packed(json.dumps(header, separators=marks).encode(), body)
        for marks in ((",", ":"), (", ", ": "))
    )
    expected = frames(brief) if flag == 1 and opaque >= 0 else []
    assert (
        RemotingConnection(HARNESSES[0]).from_broker(brief)
        == RemotingConnection(HARNESSES[0]).from_broker(spaced)
        == expected
    )


@given(st.dictionaries(texts, texts, max_size=3), st.binary(), opaques)
def test_renumbering_a_reply_changes_nothing_else(fields, body, theirs):
    connection = RemotingConnection(HARNESSES[0])
    ours = connection.passed(frame(11, pull_fields("g", "t"), user="root", opaque=theirs)).opaque
    header = {"code": 0, "extFields": fields, "flag": 1, "language": "JAVA", "opaque": ours}
    reply = packed(json.dumps(header, separators=(",", ":")).encode(), body)
    assert connection.from_broker(reply * 2) == [frames(reply)[0]._replace(opaque=theirs)]
