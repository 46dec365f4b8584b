"""Fetch sessions, byte by byte."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqgate.brokers.kafka.protocol import fast_path, fetch_sessions
from mqgate.errors import ProtocolError
from tests.brokers.kafka.harness import (
    RULES,
    FilteredConnection,
    answer_to,
    decoded,
    header_of,
    kafka_harness,
    name_of,
    ticking_session,
)
from tests.brokers.kafka.wire import batch, frame, naming

ID = 77
RECORDS = batch(b"the payload")
USERS = {name: {"password": f"{name}-pw"} for name in ("alice", "bob")}
BOTH = [{**RULES[0], "users": ["alice", "bob"]}]
versions = pytest.mark.parametrize("version", [7, 11, 12, 13, 18])


def denying(*topics):
    return [*BOTH, *({"users": "*", "deny": "read", "topic": name} for name in topics)]


def request(version, session_id, epoch, offsets=(), forget=()):
    """`offsets` is by topic and partition, and `forget` lists such pairs."""
    topics = [
        {**naming(name, "topic"), "partitions": [{"partition": index, "fetch_offset": offset}]}
        for (name, index), offset in dict(offsets).items()
    ]
    forgotten = [{**naming(name, "topic"), "partitions": [index]} for name, index in forget]
    session = {"session_id": session_id, "session_epoch": epoch}
    return frame("Fetch", version, topics=topics, forgotten_topics_data=forgotten, **session)


def offsets_in(sent):
    return {(name_of(t), p.partition): p.fetch_offset for t in sent.topics for p in t.partitions}


def forgotten_in(sent):
    return {(name_of(t), index) for t in sent.forgotten_topics_data for index in t.partitions}


def errors_in(back):
    return {
        (name_of(t), p.partition_index): p.error_code for t in back.responses for p in t.partitions
    }


def records_of(name):
    return [{**naming(name, "topic"), "partitions": [{"records": RECORDS}]}]


@pytest.fixture
def harness():
    return kafka_harness(BOTH, users=USERS)


def opened(harness, version, offsets=None, session=None):
    connection = FilteredConnection(harness, session, names_ids=True)
    offsets = offsets or {("ok", 0): 5, ("ok2", 0): 6}
    sent, back = connection.exchange(request(version, 0, 0, offsets), session_id=ID)
    assert (sent.session_id, sent.session_epoch, back.session_id) == (0, 0, ID)
    return connection


def beside(connection, harness, user):
    """Another connection to the same worker and listener."""
    session = harness.session(user)
    return FilteredConnection(harness, session, names_ids=True, cluster=connection.cluster)


@versions
def test_requests_and_responses_in_a_session_pass_untouched(harness, version, monkeypatch):
    connection = opened(harness, version)
    monkeypatch.setattr(connection.filter, "start_job", None)  # so none takes the slow path
    changes = [((), ()), ({("ok", 0): 9, ("ok", 1): 0}, ()), ((), [("ok2", 0)])]
    for epoch, change in enumerate(changes, 1):
        asked = request(version, ID, epoch, *change)
        assert connection.client(asked) == asked
        answer = answer_to(asked, session_id=ID, responses=records_of("ok"))
        assert connection.broker(answer) == answer
    assert connection.filter.consuming() == ["ok"]


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("owner_has_left", [False, True])
@pytest.mark.parametrize("version", [12, 18])
def test_nobody_else_reads_changes_or_ends_a_session(mode, owner_has_left, version):
    users = {**USERS, "bob": {**USERS["bob"], "super": True}}
    harness = kafka_harness(BOTH, users=users, listener={"mode": mode})
    owner = opened(harness, version)
    if owner_has_left:
        owner.filter.dispose()
        owner = beside(owner, harness, "alice")
    other = beside(owner, harness, "bob")
    for _ in ("checked", "known"):
        for epoch in (1, 2, -2):
            sent, back = other.exchange(request(version, ID, epoch, forget=[("ok", 0)]))
            assert (sent, back.error_code, back.session_id) == (None, 70, 0)
        for epoch in (0, -1):
            sent, _ = other.exchange(request(version, ID, epoch, {("ok", 0): 0}))
            assert (sent.session_id, sent.session_epoch) == (0, epoch)
        sent, _ = other.exchange(request(version, ID, -1))
        assert sent is None or sent.session_id == 0
    assert owner.exchange(request(version, ID, 1), session_id=ID)[0].session_id == ID


@versions
def test_its_user_takes_it_up_on_a_new_connection_under_the_rules_of_then(harness, version):
    first = opened(harness, version)
    first.filter.dispose()
    harness.change_rules(denying("ok2"))
    second = beside(first, harness, "alice")
    sent, back = second.exchange(request(version, ID, 1), session_id=ID)
    assert (sent.session_id, forgotten_in(sent)) == (ID, {("ok2", 0)})
    assert errors_in(back) == {("ok2", 0): 29}


def test_it_is_not_taken_to_another_brokers_port(harness):
    first = opened(harness, 12)
    first.filter.dispose()
    second = beside(first, harness, "alice")
    second.filter.session.local = second.filter.session.local._replace(port=9102)
    assert second.exchange(request(12, ID, 1))[0] is None


@pytest.mark.parametrize(("quoted", "epoch"), [(ID, -1), (ID, 0), (0, 0), (99, 0)])
@pytest.mark.parametrize("topic", ["ok", "ok-new", "no", None])
def test_a_connection_ends_its_session_by_closing_it_or_opening_another(
    harness, quoted, epoch, topic
):
    connection = opened(harness, 12)
    sent, _ = connection.exchange(request(12, quoted, epoch, {(topic, 0): 0} if topic else ()))
    assert sent.session_id == ID
    assert connection.exchange(request(12, ID, 1))[0] is None
    assert connection.filter.held_bytes == 0


@pytest.mark.parametrize(
    ("version", "epoch", "code"), [(12, 2, 71), (12, -2, 71), (13, 1, 106), (11, 1, 70)]
)
def test_a_wrong_epoch_or_version_gets_kafkas_error(harness, version, epoch, code):
    sent, back = opened(harness, 12).exchange(request(version, ID, epoch))
    assert (sent, back.error_code) == (None, code)


@pytest.mark.parametrize("code", [0, 70, 71])
def test_an_id_that_the_broker_has_dropped_is_never_sent_again(harness, code):
    connection = opened(harness, 18, {("ok", 0): 0, ("no", 0): 0})
    _, back = connection.exchange(request(18, ID, 1), error_code=code)
    assert (back.error_code, errors_in(back)) == (code, {} if code else {("no", 0): 29})
    assert connection.exchange(request(18, ID, 2))[0] is None
    assert connection.exchange(request(18, ID, 0, {("ok", 0): 0}))[0].session_id == 0


@versions
@pytest.mark.parametrize("step", [7, 10_000])
def test_an_id_that_the_broker_has_given_to_another_client_reveals_nothing(harness, version, step):
    connection = opened(harness, version)
    sent = connection.client(request(version, ID, 1))
    mine = [{**naming("ok", "topic"), "partitions": [{"records": bytes(5000)}]}]
    answer = answer_to(sent, session_id=ID, responses=mine + records_of("theirs"))

    def send():
        for at in range(0, len(answer), step):
            connection.filter.from_broker(answer[at : at + step])

    with pytest.raises(ProtocolError, match="has a topic that this client's lacks"):
        send()
    assert b"theirs" not in b"".join(connection.filter.to_client)


@versions
def test_a_revoked_topic_leaves_the_session_and_returns_where_it_was(harness, version):
    connection = opened(harness, version)
    connection.exchange(request(version, ID, 1, {("ok2", 1): 8}), session_id=ID)
    waiting = connection.client(request(version, ID, 2))
    harness.change_rules(denying("ok2"), connection.filter)
    back = connection.broker(answer_to(waiting, session_id=ID, responses=records_of("ok2")))
    refused = {("ok2", 0): 29, ("ok2", 1): 29}
    assert RECORDS not in back
    back = header_of(waiting).read_response(back)
    assert (back.session_id, errors_in(back)) == (ID, refused)
    assert [each["resource"] for each in harness.events("revoked")] == ["ok2"]

    sent, back = connection.exchange(request(version, ID, 3, {("ok2", 1): 9}), session_id=ID)
    assert (offsets_in(sent), forgotten_in(sent), errors_in(back)) == ({}, set(refused), refused)
    assert connection.filter.consuming() == ["ok"]
    harness.change_rules(BOTH, connection.filter)
    sent, back = connection.exchange(request(version, ID, 4), session_id=ID)
    assert (offsets_in(sent), errors_in(back)) == ({("ok2", 0): 6, ("ok2", 1): 9}, {})


def test_a_reload_during_the_checks_counts_for_the_topics_already_checked(harness):
    offsets = {(f"ok{number}", 0): 0 for number in range(99)}
    connection = opened(harness, 12, offsets, ticking_session(harness))
    connection.filter.from_client(request(12, ID, 1, {**offsets, ("ok-new", 0): 0}))
    while harness.context.decisions["allowed"] <= len(offsets):  # until ok0 is checked again
        connection.filter.wake()
    harness.change_rules(denying("ok0"), connection.filter)
    sent = connection.forwarded()
    assert RECORDS not in connection.broker(
        answer_to(sent, session_id=ID, responses=records_of("ok0"))
    )
    assert forgotten_in(connection.exchange(request(12, ID, 2), session_id=ID)[0]) == {("ok0", 0)}


def test_requests_in_a_session_go_to_the_broker_one_at_a_time(harness):
    connection = opened(harness, 12)
    first, second = request(12, ID, 1), request(12, ID, 2)
    assert connection.client(first + second) == first
    connection.broker(answer_to(first, error_code=70))
    assert connection.forwarded() == b""


@pytest.mark.parametrize("topic", ["ok", "no"])
def test_a_session_that_outgrows_its_limit_gives_way_to_full_fetches(harness, monkeypatch, topic):
    monkeypatch.setattr(fetch_sessions, "MAX_SESSION_BYTES", 20_000)
    connection = opened(harness, 12)
    assert connection.filter.held_bytes > 0
    many = {("ok", 0): 0} | {(topic, index): 0 for index in range(200)}
    sent, back = connection.exchange(request(12, ID, 1, many))
    assert (sent, back.error_code, connection.filter.held_bytes) == (None, 70, 0)
    for closed in (ID, 0):
        sent, _ = connection.exchange(request(12, 0, 0, many))
        assert (sent.session_id, sent.session_epoch) == (closed, -1)
    assert connection.filter.held_bytes == 0


def test_sessions_leave_most_of_the_memory_budget_to_frames(harness):
    budget = harness.context.memory
    budget.charge("alice", budget.size // 4)
    many = {("ok", index): 0 for index in range(200)}
    alice = FilteredConnection(harness)
    assert alice.exchange(request(12, 0, 0, many))[0].session_epoch == -1
    assert beside(alice, harness, "bob").exchange(request(12, 0, 0, many))[0].session_epoch == 0


def test_one_users_abandoned_sessions_do_not_push_out_anothers(harness):
    first = opened(harness, 12)
    idle = first.cluster.idle_fetch_sessions = fetch_sessions.IdleSessions(20_000)
    for number, user in enumerate(["alice", *["bob"] * 50]):
        connection = beside(first, harness, user)
        connection.exchange(request(12, 0, 0, {("ok", 0): 0}), session_id=ID + number)
        connection.filter.dispose()
    assert len(idle) < 20
    assert beside(first, harness, "alice").exchange(request(12, ID, 1))[0].session_id == ID


NAMES = ["ok", "ok2", "ok3", "no"]
PARTITIONS = st.tuples(st.sampled_from(NAMES), st.integers(0, 2))
STEPS = st.tuples(
    st.dictionaries(PARTITIONS, st.integers(0, 99), max_size=3),
    st.sets(PARTITIONS, max_size=3),
    st.none() | st.sets(st.sampled_from(NAMES[1:3])),  # a reload that denies these
)
HARNESS = kafka_harness(BOTH, users=USERS)


@settings(max_examples=50)
@given(st.sampled_from([7, 12, 18]), st.lists(STEPS, max_size=8), st.booleans())
def test_the_broker_has_the_allowed_part_of_what_the_client_has(version, steps, fast):
    HARNESS.change_rules(BOTH)
    wanted, denied = {("ok", 9): 0}, {"no"}
    connection, at_broker = opened(HARNESS, version, wanted), dict(wanted)
    with pytest.MonkeyPatch.context() as patch:
        if not fast:
            patch.setattr(fast_path, "fetch", lambda *_: None)
        for epoch, (offsets, forget, reload) in enumerate(steps, 1):
            if reload is not None:
                HARNESS.change_rules(denying(*reload), connection.filter)
                denied = {"no", *reload}
            sent = decoded(raw := connection.client(request(version, ID, epoch, offsets, forget)))
            back = header_of(raw).read_response(connection.broker(answer_to(raw, session_id=ID)))
            wanted = {key: at for key, at in (wanted | offsets).items() if key not in forget}
            at_broker |= offsets_in(sent)
            at_broker = {key: at for key, at in at_broker.items() if key not in forgotten_in(sent)}
            assert at_broker == {key: at for key, at in wanted.items() if key[0] not in denied}
            assert errors_in(back) == {key: 29 for key in wanted if key[0] in denied}
