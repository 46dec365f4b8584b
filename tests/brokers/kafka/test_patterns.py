"""Subscriptions by a pattern that the client leaves to the broker."""

import contextlib
from types import SimpleNamespace

import pytest
import trio
from confluent_kafka import Consumer

from mqgate.brokers.kafka import group_tables, subscriptions
from mqgate.brokers.kafka.protocol.checks import consumer_groups
from mqgate.brokers.kafka.subscriptions import Subscription
from tests.brokers.kafka.conftest import RULES, USERS, listener
from tests.brokers.kafka.group_requests import Member, joining
from tests.brokers.kafka.harness import (
    FilteredConnection,
    answer_to,
    decoded,
    header_of,
    kafka_harness,
)
from tests.brokers.kafka.librdkafka import settings, take
from tests.brokers.kafka.wire import GROUP, TOPIC, Wire, frame
from tests.support.gate import gate
from tests.support.processes import eventually

API = "ConsumerGroupHeartbeat"


@pytest.fixture(scope="module")
def changing_gate(tmp_path_factory, broker):
    relayed = {"address": broker.nodes[0].sasl_address, "login": "client"}
    listeners = [listener(broker), listener(broker, name="relayed", upstream=relayed)]
    with gate(tmp_path_factory.mktemp("gate"), listeners, USERS, RULES) as running:
        yield running


def consumer(wire, *arguments, **more):
    member = Member(API, wire, joining(*arguments, **more))
    assert member.joined.error_code == 0
    return member


def wait_for_topics(direct, member, *expected):
    ids = {topic.topic_id for topic in direct.ask("Metadata", 12, topics=_named(expected)).topics}

    def is_assigned():
        assert member.beat().error_code == 0
        return {topic.topic_id for topic in member.assignment} == ids

    eventually(is_assigned, what=expected)


def _named(names):
    return [{"name": name} for name in names]


def described(wire, group):
    [found] = wire.ask("ConsumerGroupDescribe", 1, group_ids=[group]).groups
    return found


def subscription(wire, group):
    [member] = described(wire, group).members
    return sorted(member.subscribed_topic_names), member.subscribed_topic_regex


@pytest.mark.parametrize(("way", "user"), [("kafka", "alice"), ("relayed", "reader")])
def test_librdkafka_follows_new_topics_and_reloads(changing_gate, direct, way, user):
    first, second, named, hidden = (f"ok-{way}-{it}" for it in ("1", "2", "named", "3"))
    direct.add_acls([("reader", "allow", "read", kind, "ok-relayed*") for kind in (TOPIC, GROUP)])
    direct.add_acls([("reader", "deny", "all", TOPIC, "ok-relayed-4")])
    direct.create(first, named, hidden, f"no-{way}-1", "ok-relayed-4")
    rules = [*RULES, {"users": "*", "deny": "all", "topic": hidden}]
    changing_gate.change(rules=rules)
    errors = []
    group = {"group.id": first, "group.protocol": "consumer", "auto.offset.reset": "earliest"}
    login = settings(changing_gate.ports[way], user)
    with contextlib.closing(Consumer({**login, **group})) as reader:

        def has(*names):
            if event := reader.poll(0.05):
                errors.append((event.topic(), event.error().code()))
            return {each.topic for each in reader.assignment()} == set(names)

        reader.subscribe([rf"^..-{way}-\d", named])
        eventually(lambda: has(first, named))
        direct.create(second)
        eventually(lambda: has(first, second, named))
        assert direct.produce(second, b"new") == 0
        assert take(reader).value() == b"new"
        changing_gate.change(rules=RULES)
        eventually(lambda: has(first, second, named, hidden))
        assert not errors
        changing_gate.change(rules=rules)
        eventually(lambda: has(first, second, named))
    assert set(errors) <= {(hidden, 29)}  # a fetch may come before the next heartbeat


def test_another_process_takes_over_a_member_who_does_not_repeat_its_pattern(
    shared_gate, changing_gate, direct
):
    direct.create("ok-moved-1", "ok-moved", "no-moved-1")
    with Wire(shared_gate.port, "alice") as before:
        member = consumer(before, "ok-moved", r".*-moved-\d", ["ok-moved"])
        wait_for_topics(direct, member, "ok-moved", "ok-moved-1")
    direct.create("ok-moved-2", "no-moved-2")
    with Wire(changing_gate.port, "alice") as member.wire:
        wait_for_topics(direct, member, "ok-moved", "ok-moved-1", "ok-moved-2")
        assert subscription(member.wire, "ok-moved") == (["ok-moved"], r".*-moved-\d")


def test_a_member_who_joined_at_the_broker_loses_what_its_user_may_not_describe(
    shared_gate, direct
):
    direct.create("ok-came", "no-came")
    member = consumer(direct, "ok-came", "..-came")
    wait_for_topics(direct, member, "ok-came", "no-came")
    with Wire(shared_gate.port, "alice") as member.wire:
        wait_for_topics(direct, member, "ok-came")


def test_the_names_and_the_pattern_change_separately(shared_gate, direct):
    a, b, c = names = "ok-apart-a", "ok-apart-b", "ok-apart-c"
    direct.create(*names)
    steps = [
        ({"subscribed_topic_regex": ".*apart-[ab]"}, ([a], ".*apart-[ab]"), [a, b]),
        ({"subscribed_topic_regex": ".*apart-c"}, ([a], ".*apart-c"), [a, c]),
        ({"subscribed_topic_names": [b]}, ([b], ".*apart-c"), [b, c]),
        ({"subscribed_topic_regex": ""}, ([b], ""), [b]),
    ]
    with Wire(shared_gate.port, "alice") as wire:
        member = consumer(wire, "ok-apart", None, [a])
        for change, shown, assigned in steps:
            assert member.beat(**change).error_code == 0
            assert subscription(wire, "ok-apart") == shown
            wait_for_topics(direct, member, *assigned)


def test_members_with_one_pattern_each_get_what_their_own_user_may_describe(shared_gate, direct):
    direct.create("ok-both", "no-both")
    with Wire(shared_gate.port, "alice") as narrow, Wire(shared_gate.port, "admin") as wide:
        alice = consumer(narrow, "ok-both", "..-both")
        wait_for_topics(direct, alice, "ok-both")
        admin = consumer(wide, "ok-both", "..-both", member_id="admin")
        wait_for_topics(direct, admin, "no-both")
        wait_for_topics(direct, alice, "ok-both")
        assert described(narrow, "ok-both").error_code == 29
        assert [it.subscribed_topic_names for it in described(wide, "ok-both").members] == [[], []]


def test_a_forged_member_gets_kafkas_error_and_changes_nothing(shared_gate, direct):
    direct.create("ok-forged", "no-forged")
    with Wire(shared_gate.port, "alice") as wire, Wire(shared_gate.port, "admin") as forger:
        member = consumer(wire, "ok-forged", "..-forged")
        wait_for_topics(direct, member, "ok-forged")
        held = subscription(direct, "ok-forged")
        for name, code in ("member", 110), ("stranger", 25):
            for pattern in None, ".*":
                fields = {"member_id": name, "subscribed_topic_regex": pattern, "member_epoch": 99}
                assert forger.ask(API, 1, group_id="ok-forged", **fields).error_code == code
        assert subscription(direct, "ok-forged") == held
        wait_for_topics(direct, member, "ok-forged")


DIALECT_TOPICS = ("dia", "dia.1", "dia-1", "dia-12", "DIA-x", "x-dia", "dia_b")
DIALECT = [
    *("dia", "dia.1", r"dia\.1", "^dia.*$", "dia|dia-12", "(?i)dia-[a-z]", "(^dia-.*)|(^x-dia)"),
    *(r"\Qdia.1\E", r"dia-\d{2}", r"dia\pP\pN+?", "dia[[:punct:]][[:^digit:]]", r"\Adia\b.*\z"),
    *("(?P<n>dia)_b", "(?<n>dia)_b", r"\x64ia", r"\x{64}ia", "dia{,1}", "dia_b{1,1000}", "diaé?"),
    *("(?!x)dia", r"(dia)\1", "dia*+", "dia{1001}", "[dia", "*dia", r"dia\Z", "dia\\"),
    *(r"\Qmqgate: dia.* dia\E", r"dia[^\s\S]", r"dia\\C", r"dia|\Q\C\E"),
]


def test_a_pattern_means_what_it_means_to_the_broker(shared_gate, direct):
    direct.create(*DIALECT_TOPICS)
    with Wire(shared_gate.port, "admin") as wire:
        for number, pattern in enumerate(DIALECT):
            both = (
                f"x-dia|{pattern}"  # one name always matches, which shows when the broker is done
            )
            theirs = Member(API, direct, joining(f"dialect-{number}", both))
            ours = Member(API, wire, joining(f"our-dialect-{number}", both))
            assert ours.joined.error_code == theirs.joined.error_code, pattern
            if not theirs.joined.error_code:
                for member in theirs, ours:
                    eventually(lambda member=member: member.beat() and member.assignment)
                assigned = [{it.topic_id for it in each.assignment} for each in (theirs, ours)]
                assert assigned[0] == assigned[1], pattern
                for member in theirs, ours:
                    member.beat(member_epoch=-1)


def test_the_broker_takes_the_longest_marker(shared_gate, direct):
    direct.create("ok-long")
    names = [f"ok-{number:027}" for number in range(1030)]
    with Wire(shared_gate.port, "alice") as wire:
        member = consumer(wire, "ok-long", "ok-lon.", names)
        wait_for_topics(direct, member, "ok-long")
        assert member.beat(subscribed_topic_names=names * 2).error_code == 128
        assert subscription(wire, "ok-long") == (names, "ok-lon.")


@pytest.mark.parametrize("pattern", [r"a\E|.*|\Q", "a b%20\n", r"\Qmqgate: .* no\E", "é\\"])
def test_a_marker_holds_any_text_and_matches_no_topic(pattern):
    given = Subscription(("", "a b", r"\E|.*|\Q"), pattern)
    assert Subscription.from_broker(["matched"], given.marker()) == given
    literal = given.marker()[2:-2]
    matches = subscriptions.compile_pattern(given.marker())
    assert list(filter(matches, ["", "a", "no", literal])) == [literal]


class Scripted:
    """A filter, in front of a broker that has these `topics` and answers with these `errors`."""

    def __init__(self, harness, user="alice", cluster=None):
        self.connection = FilteredConnection(harness, harness.session(user))
        self.topics, self.errors, self.describe_error = ["ok-1", "no-1"], [], 0
        if cluster:
            self.connection.cluster.groups = cluster.groups

    def beat(self, **fields):
        """The requests that the broker got, the last heartbeat among them, and the error."""
        request = frame(API, 1, **{"group_id": "ok", "member_id": "m", "member_epoch": 1, **fields})
        apis, last, sent = [], None, self.connection.client(request)
        back = self.connection.answered()
        while sent:
            apis.append(api := header_of(sent).api)
            if api == API:
                last = decoded(sent)
                answer = {"member_epoch": 1, "error_code": self.errors.pop() if self.errors else 0}
            elif api == "Metadata":
                answer = {"topics": _named(self.topics)}
            else:
                answer = {"groups": [{"error_code": self.describe_error}]}
            back = self.connection.broker(answer_to(sent, **answer))
            sent = self.connection.forwarded()
        return apis, last, header_of(request).read_response(back).error_code

    def join(self, pattern=".*", **more):
        return self.beat(**joining("ok", pattern, **{"member_id": "m", **more}), member_epoch=0)


def test_the_broker_hears_of_a_subscription_only_when_it_changes():
    harness = kafka_harness()
    script = Scripted(harness)
    assert script.join()[1].subscribed_topic_names == ["ok-1"]
    apis, sent, _ = script.beat()
    assert (apis, sent.subscribed_topic_names, sent.subscribed_topic_regex) == ([API], None, None)
    for topics, names in [
        (["ok-1", "no-2"], None),
        (["ok-1", "ok-2"], ["ok-1", "ok-2"]),
        (["ok-2"], ["ok-2"]),
    ]:
        script.topics = topics
        harness.time += 2
        apis, sent, _ = script.beat()
        assert (apis, sent.subscribed_topic_names) == (["Metadata", API], names)
    harness.change_rules(
        [{"users": "alice", "allow": "read", "consumer_group": "ok"}], script.connection.filter
    )
    assert script.beat()[1].subscribed_topic_names == []
    assert not harness.events("denied")


@pytest.mark.parametrize(
    "pattern",
    [
        *("(", "(?:[a-z]{1000}){1000}", "[a-z]{1000}" * 60, "a" * 32_500),
        *("a{0,1000}" * 24, "a?" * 15_000, r"\pL{0}" * 3000),  # each is slow to compile
    ],
    ids=lambda pattern: pattern[:20],
)
def test_a_bad_or_huge_pattern_does_not_reach_the_broker(pattern, capfd):
    assert Scripted(kafka_harness()).join(pattern)[1:] == (None, 128)
    assert not capfd.readouterr().err


def test_a_list_of_hundreds_of_names_is_a_valid_pattern():
    script = Scripted(kafka_harness())
    script.topics = [f"ok-{number}-of-many-topics" for number in range(400)]
    _, sent, _ = script.join("|".join(script.topics))
    assert sent.subscribed_topic_names == sorted(script.topics)


def test_a_costly_pattern_is_matched_in_turns_and_only_its_user_rests(monkeypatch):
    harness = kafka_harness([{**RULES[0], "users": "*", "consumer_group": "*"}], users=USERS)
    alice = Scripted(harness)
    other = Scripted(harness, "nobody", alice.connection.cluster)
    alice.topics, rests = ["ok-1", "ok-2", "ok-3"], []
    clock = SimpleNamespace(thread_time=lambda: spent)

    def compile_slowly(pattern):
        def matches(name):
            nonlocal spent
            spent += 1 if pattern == "costly" else 0
            return True

        return matches

    async def rest(seconds):
        rests.append(seconds)

    spent = 0
    monkeypatch.setattr(consumer_groups, "time", clock)
    monkeypatch.setattr(consumer_groups, "compile_pattern", compile_slowly)
    monkeypatch.setattr(trio, "sleep", rest)
    assert alice.join("costly")[1].subscribed_topic_names == alice.topics
    assert other.join("cheap")[1].subscribed_topic_names == alice.topics
    assert [bool(each) for each in rests] == [False, False, True, True, False, False]


def test_a_client_that_sends_a_marker_gets_it_matched_like_any_pattern():
    forged = Subscription(("no-1",), ".*").marker()
    _, sent, _ = Scripted(kafka_harness()).join(forged)
    assert sent.subscribed_topic_names == []
    assert Subscription.from_broker([], sent.subscribed_topic_regex) == Subscription((), forged)


def test_a_member_by_name_costs_one_look_up_on_a_new_connection():
    script = Scripted(kafka_harness())
    assert script.beat()[0] == ["ConsumerGroupDescribe", API]
    assert script.beat()[0] == script.beat(subscribed_topic_names=["ok-1"])[0] == [API]
    assert script.beat(member_epoch=2)[0] == ["ConsumerGroupDescribe", API]  # it was elsewhere


def test_the_client_is_asked_once_if_the_account_may_not_describe_the_group():
    script = Scripted(kafka_harness())
    script.describe_error = 29
    assert script.beat()[1:] == (None, 15)
    assert script.beat()[::2] == ([API], 0)


def test_a_topic_that_the_broker_has_just_denied_the_account_is_left_out():
    script = Scripted(kafka_harness())
    script.join()
    script.topics, script.errors = ["ok-2"], [29]
    _, sent, code = script.beat(subscribed_topic_regex=".*")
    assert (sent.subscribed_topic_names, code) == (["ok-2"], 0)


def test_members_are_bounded_and_no_user_evicts_anothers(monkeypatch):
    monkeypatch.setattr(group_tables, "MAX_TABLE_BYTES", 20_000)
    harness = kafka_harness([{**RULES[0], "users": "*", "consumer_group": "*"}], users=USERS)
    alice = Scripted(harness)
    other = Scripted(harness, "nobody", alice.connection.cluster)
    alice.join()
    for number in range(50):
        other.join(member_id=str(number))
    assert alice.beat()[0] == [API]
    assert other.beat(member_id="0")[0] == ["ConsumerGroupDescribe", API]
