"""What each destination needs, and that `explain` and the filters agree on it."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.policy import Request
from mqgate.runtime.explain import AccessQuery, evaluate
from mqgate.wire.openwire.layouts import Type
from tests.brokers.activemq import test_openwire_filter as openwire
from tests.brokers.activemq import test_stomp_filter as stomp
from tests.brokers.activemq.commands import consumer, message, openwire_filter, stomp_filter, to
from tests.support.sessions import FilterHarness

ADVISORY = "ActiveMQ.Advisory"
BROAD = [
    {"users": "alice", "allow": "all", "resource": "*"},
    {"users": "alice", "allow": "all", "topic": f"{ADVISORY}.>"},
]
SPELT_OUT = [
    *BROAD,
    {"users": "alice", "allow": "all", "queue": ["ActiveMQ.DLQ.>", "ActiveMQ.Statistics.>"]},
    {"users": "alice", "allow": "read", "topic": f"{ADVISORY}.Expired.>"},
    {"users": "alice", "deny": "all", "queue": "secret", "topic": "VirtualTopic.secret"},
]
CASES = [
    (BROAD, "read queue ActiveMQ.DLQ", False),
    (BROAD, "write queue ActiveMQ.DLQ", False),
    (BROAD, "read queue ActiveMQ.DLQ.Queue.a", False),
    (BROAD, "read topic ActiveMQ.DLQ.Topic.a", False),
    (BROAD, "read queue >", False),
    (BROAD, "read queue *.*", False),
    (BROAD, "read queue a,ActiveMQ.DLQ", False),
    (BROAD, "read queue *.a", True),
    (BROAD, "read queue ActiveMQ.DLQs", True),
    (BROAD, "read topic >", False),
    (BROAD, "read topic *.*.prices", True),
    (BROAD, f"read topic {ADVISORY}.>", False),
    (BROAD, f"read topic {ADVISORY}.*.Queue.a", False),
    (BROAD, f"read topic {ADVISORY}.NoConsumer.Topic.a", False),
    (BROAD, f"read topic {ADVISORY}.MessageDLQd.Queue.a", False),
    (BROAD, f"read topic {ADVISORY}.NetworkBridge.ForwardFailure", False),
    (BROAD, f"read topic {ADVISORY}.Consumer.Queue.>", True),
    (BROAD, f"read topic {ADVISORY}.Queue", True),
    (BROAD, f"write topic {ADVISORY}.Queue", False),
    (BROAD, "write queue ActiveMQ.Statistics.Broker", False),
    (BROAD, "write topic ActiveMQ.Agent", False),
    (BROAD, "read queue Consumer.>", False),
    (BROAD, "write queue a,b", True),
    (SPELT_OUT, "read queue ActiveMQ.DLQ", True),
    (SPELT_OUT, "read queue *.DLQ", True),
    (SPELT_OUT, "read queue ActiveMQ.DLQ.Queue.a", True),
    (SPELT_OUT, "read queue ActiveMQ.DLQ.Queue.secret", False),
    (SPELT_OUT, "read queue ActiveMQ.DLQ.>", False),
    (SPELT_OUT, "read queue DLQ.a", True),
    (SPELT_OUT, "read queue DLQ.secret", False),
    (SPELT_OUT, "read queue DLQ.Consumer.A.VirtualTopic.news", True),
    (SPELT_OUT, "read queue DLQ.Consumer.A.VirtualTopic.secret", False),
    (SPELT_OUT, f"read topic {ADVISORY}.Expired.Queue.Consumer.A.VirtualTopic.secret", False),
    (SPELT_OUT, f"read topic {ADVISORY}.Expired.Queue.a", True),
    (SPELT_OUT, f"read topic {ADVISORY}.Expired.Queue.secret", False),
    (SPELT_OUT, f"read topic {ADVISORY}.Consumer.Queue.a", True),
    (SPELT_OUT, f"read topic {ADVISORY}.Consumer.Queue.>", False),
    (SPELT_OUT, f"read topic {ADVISORY}.Queue", False),
    (SPELT_OUT, "write queue ActiveMQ.Statistics.Destination.a", True),
    (SPELT_OUT, "write queue ActiveMQ.Statistics.Destination.secret", False),
    (SPELT_OUT, "write queue ActiveMQ.Statistics.Destination>", False),
    (SPELT_OUT, "read queue Consumer.A.VirtualTopic.news", True),
    (SPELT_OUT, "read queue Consumer.A.VirtualTopic.secret", False),
    (SPELT_OUT, "write queue Consumer.A.VirtualTopic.secret", False),
    (SPELT_OUT, "read queue a,Consumer.*.VirtualTopic.*", False),
]


def explained(harness, action, kind, name):
    with contextlib.suppress(ValueError):  # what no rule can allow
        query = AccessQuery("alice", Request(action, kind, name))
        return evaluate(harness.context.snapshot, query).decision.allowed
    return False


def over_openwire(harness, action, kind, name):
    destination = to(name, Type[kind.upper()])
    command = (consumer if action == "read" else message)(destination=destination)
    return bool(openwire.say(openwire_filter(harness.session()), command)[0])


def over_stomp(harness, action, kind, name):
    destination = ",".join(f"/{kind}/{part}" for part in name.split(","))
    frame = f"{'SUBSCRIBE' if action == 'read' else 'SEND'}\ndestination:{destination}\n\n\0"
    return bool(stomp.say(stomp_filter(harness.session()), frame.encode())[0])


@pytest.mark.parametrize(("rules", "operation", "allowed"), CASES, ids=[case[1] for case in CASES])
def test_explain_and_both_filters_agree(rules, operation, allowed):
    for protocol, forwarded in (("openwire", over_openwire), ("stomp", over_stomp)):
        harness, words = FilterHarness(protocol, rules), operation.split()
        assert (forwarded(harness, *words), explained(harness, *words)) == (allowed, allowed)


def test_the_free_advisories_need_no_rule_over_openwire_alone():
    words = "read", "topic", f"{ADVISORY}.TempQueue,{ADVISORY}.TempTopic"
    denying = [{"users": "alice", "deny": "all", "topic": "*"}]
    harness = FilterHarness("openwire", denying)
    assert (over_openwire(harness, *words), explained(harness, *words)) == (True, True)
    harness = FilterHarness("stomp", denying)
    assert (over_stomp(harness, *words), explained(harness, *words)) == (False, False)


def test_explain_knows_what_else_an_alias_or_an_xa_id_needs():
    rules = [{"users": "alice", "allow": ["write", "own"], "temp": "*", "xid": "*"}]
    harness = FilterHarness("stomp", rules)
    assert explained(harness, "write", "temp", "ID:other:1")
    assert not explained(harness, "write", "temp", "/temp-queue/a")
    assert not explained(harness, "own", "xid", "1:61:62")


def test_explain_gives_a_marked_client_id_only_by_a_rule_that_names_the_mark():
    rules = [{"users": "alice", "allow": "own", "client_id": ["*", "mqgate/bob/*"]}]
    harness = FilterHarness(
        "openwire", [*rules, {"users": "alice", "deny": "own", "client_id": "b"}]
    )
    ids = ("a", "mqgate/bob/a", "mqgate/bob/b", "mqgate/carol/a")
    assert [each for each in ids if explained(harness, "own", "client_id", each)] == list(ids[:2])
    assert not explained(harness, "own", "client_id", "\udcff")


def test_the_rule_in_a_refusal_allows_the_whole_wildcard():
    harness = FilterHarness("openwire", BROAD)
    text = openwire.refusal(openwire_filter(harness.session()), consumer(">", Type.TOPIC))
    rule = text[text.index("{users") :]
    harness.change_rules(f"rules:\n- {rule}\n- {{users: alice, allow: read, topic: '>'}}")
    assert over_openwire(harness, "read", "topic", ">")


words = st.lists(st.sampled_from("ab*"), min_size=1, max_size=3)
patterns = st.builds(lambda start, end: ".".join(start + end), words, st.sampled_from([[], [">"]]))
names = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(".".join)


@given(patterns | st.just(">"), patterns, names)
def test_an_overlap_stands_for_exactly_the_names_of_both(first, second, name):
    def takes_in(pattern):
        return pattern is not None and pattern.matcher()(Destination(Kind.QUEUE, name))

    one, other = Destination(Kind.QUEUE, first), Destination(Kind.QUEUE, second)
    assert takes_in(one.overlap(second)) == (takes_in(one) and takes_in(other))
