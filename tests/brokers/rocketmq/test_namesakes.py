"""Groups whose retry topics are spelled alike. Each `Tap` is an mqgate that has just started."""

import pytest
import trio

from mqgate.brokers.rocketmq import witness
from mqgate.brokers.rocketmq.remoting import census
from mqgate.brokers.rocketmq.remoting.line import Line
from mqgate.brokers.rocketmq.remoting.wire import Command
from mqgate.brokers.rocketmq.retries import Use
from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.raw import (
    DENIED,
    Client,
    frame,
    properties,
    pull_fields,
    stored,
)
from tests.brokers.rocketmq.setting import Ledger, Tap, guarding, remoting_rig, users
from tests.brokers.rocketmq.test_filter import reply_to, send
from tests.support.processes import eventually

SHARED = "%RETRY%depot_eu_parcels"
RULES = [
    {"users": "alice", "allow": "read", "topic": "eu_parcels", "consumer_group": "depot"},
    {"users": "bob", "allow": ["read", "delete"], "topic": "parcels", "consumer_group": "depot_*"},
    {"users": "bob", "allow": ["create", "alter"], "consumer_group": "depot_*"},
]
RIG = remoting_rig(RULES)
POPPED = stored(SHARED, b"hers", properties(**{"1ST_POP_TIME": 1}))
HANDED_BACK = stored(SHARED, b"his", properties(RETRY_TOPIC="parcels"))
HER_POP = frame(200050, pull_fields("depot", "eu_parcels"))


def his(code, fields=None, **more):
    return frame(code, fields or pull_fields("depot_eu", "parcels"), user="bob", **more)


def knowing(**offsets):
    ledger = Ledger()
    ledger.offsets |= offsets
    return Tap(RIG, ledger=ledger)


def test_every_way_to_spell_a_retry_topic_is_a_namesake():
    assert Use("a", "b_c").namesakes() == [Use("a_b_c"), Use("a_b", "c")]
    assert Use("_a_b_").namesakes() == [Use("_a", "b_")]
    assert Use("g", "%RETRY%a_b").namesakes() == [Use("a_b"), Use("a", "b")]
    assert Use("g", "%RETRY%a_b+c").namesakes() == []


def test_a_pop_is_refused_beside_a_namesake_that_exists():
    for code in (200050, 200052, 200053):
        knowing(depot=["other"], depot_eu=["parcels"]).passed(his(code))
        assert SHARED in knowing(depot=["eu_parcels"]).refused(his(code)).remark
    knowing(depot=["eu_parcels"]).passed(HER_POP)
    knowing(depot_eu_parcels=[]).refused(HER_POP)


def test_a_deleted_group_is_a_namesake_while_its_offset_in_the_retry_topic_lasts():
    tap = knowing()
    tap.ledger.deleted["depot"] = [SHARED]
    for data in (his(200050), his(200053), send(SHARED, user="bob")):
        assert SHARED in tap.refused(data).remark


def test_whoever_may_read_both_is_served():
    knowing(depot_eu_parcels=["parcels"]).passed(his(200050))


def test_a_namesake_that_reads_the_same_topic_stops_no_retry():
    """As when `depot` only pulls, and its user is another than that of `depot_parcels`."""
    retry = send("%RETRY%depot_parcels", user="bob", i=properties(RETRY_TOPIC="parcels"))
    knowing(depot=["parcels"], depot_parcels=["parcels"]).passed(retry)


@pytest.mark.parametrize(("old_ones_read", "code"), [("true", [DENIED]), ("false", [])])
def test_the_newer_spelling_ends_the_doubt_once_the_old_is_not_read(old_ones_read, code):
    tap = knowing(depot=["eu_parcels"])
    tap.ledger.settings["enableRetryTopicV2"] = "true"
    tap.ledger.settings["retrieveMessageFromPopRetryTopicV1"] = old_ones_read
    answers, forwarded = tap.from_client(his(200050))
    assert ([answer.code for answer in answers], len(forwarded)) == (code, 1 - len(code))


def test_a_broker_that_will_not_tell_serves_no_pop():
    async def call(request):
        return Command(DENIED)

    tap = knowing()
    tap.ledger.call = call
    tap.refused(HER_POP, 14)


def test_a_namesake_that_appears_during_a_poll_is_noticed(monkeypatch):
    monkeypatch.setattr(census, "FRESH_SECONDS", 0)
    for poll, offsets, body in [
        (his(200050), {"depot": ["eu_parcels"]}, POPPED),
        (HER_POP, {"depot_eu_parcels": []}, stored(SHARED, written="RETRY_TOPIC\1eu_parcels")),
    ]:
        tap = knowing()
        first, second = tap.passed(poll), tap.passed(poll)
        assert tap.from_broker(reply_to(first, body=body))[0].body == body
        tap.ledger.offsets |= offsets
        [answer] = tap.from_broker(reply_to(second, body=body))
        assert (answer.code, answer.body) == (DENIED, b"")


@pytest.mark.parametrize(("body", "allowed"), [(POPPED, False), (HANDED_BACK, True)])
def test_a_groups_own_retry_topic_gives_it_no_popped_message_of_another(monkeypatch, body, allowed):
    """The other may only pull, as when `billing` and `billing_parcels` both read `parcels`."""

    async def call(line, request, **_):
        return Command(
            0, body=body if request.code == 33 else b'{"queueData":[{"physicOffset":7}]}'
        )

    monkeypatch.setattr(Line, "call", call)
    tap = knowing(depot=["eu_parcels"])
    for code in (11, 361, 12):
        asked = tap.passed(his(code, pull_fields("depot_eu_parcels", SHARED)))
        assert tap.from_broker(reply_to(asked, body=body))[0].body == (body if allowed else b"")
    for code in (33, 36):
        (tap.passed if allowed else tap.refused)(his(code, {"group": "depot_x", "offset": 7}))


def test_nobody_adds_to_alters_or_deletes_a_retry_topic_that_anothers_pops_draw_on(monkeypatch):
    async def call(line, request, **_):
        queue = b'{"queueData":[{"physicOffset":7}]}'
        return Command(0, body=stored("parcels") if request.code == 33 else queue)

    monkeypatch.setattr(Line, "call", call)
    for data in (
        send(SHARED, user="bob"),
        his(36, {"group": "depot_eu_parcels", "offset": 7}),
        his(17, {"topic": SHARED, "readQueueNums": 0}),
        his(18, body={"topicConfigList": [{"topicName": SHARED, "readQueueNums": 0}]}),
        his(215, {"topic": SHARED}),
        his(5002, body={"topicList": ["parcels", SHARED]}),
    ):
        knowing(depot=["other"]).passed(data)
        assert SHARED in knowing(depot=["eu_parcels", SHARED]).refused(data).remark


@pytest.mark.parametrize(
    ("retried", "offsets", "allowed"),
    [
        (SHARED, {"depot": ["eu_parcels"]}, False),  # he could commit as `depot_eu` at any moment
        (SHARED, {"depot": ["other"], "depot_eu": ["parcels"]}, True),
        (SHARED, {"depot_eu_parcels": []}, True),
        ("%RETRY%post_parcels", {"post_parcels": [], "post": ["parcels"]}, False),
        ("%RETRY%post_parcels", {"post_parcels": ["parcels"]}, True),
        ("%RETRY%post_parcels", {"post": ["parcels"]}, True),
    ],
)
def test_deleting_a_topic_takes_no_namesakes_retries_along(retried, offsets, allowed):
    for data in (his(215, {"topic": "parcels"}), his(5002, body={"topicList": ["parcels"]})):
        tap = knowing(**offsets)
        tap.ledger.topics.append(retried)
        (tap.passed if allowed else tap.refused)(data)


def test_a_listener_speaks_for_all_its_brokers_to_those_beside_it():
    tap = knowing(depot=["eu_parcels"])
    censuses = tap.frontend.shared.censuses
    tap.frontend.directory.masters = ["other", None]
    censuses.of("other").line = Ledger()
    with witness.offering(RIG.context, censuses):
        assert witness.beside(remoting_rig([]).context) is None
        found = trio.run(witness.beside(RIG.context).rivals, Use("depot_eu", "parcels"))
    assert found == [Use("depot", "eu_parcels")]
    assert witness.beside(RIG.context) is None


def test_the_real_broker_remembers_what_mqgate_never_saw(broker, tmp_path):
    def popping(group, topic):
        times = {"invisibleTime": 1000, "pollTime": 0, "bornTime": 2**60, "initMode": 0}
        return {"consumerGroup": group, "topic": topic, "queueId": -1, "maxMsgNums": 9, **times}

    for topic in ("eu_parcels", "parcels"):
        broker.create_topic(topic)
    broker.request(310, raw.send_fields("eu_parcels"), b"hers")
    eventually(lambda: broker.stored("eu_parcels"))
    assert raw.bodies_in(broker.request(200050, popping("depot", "eu_parcels"))[1]) == [b"hers"]
    eventually(lambda: broker.stored(SHARED), what="the retry")
    with guarding(tmp_path, broker, users("alice", "bob"), RULES) as gate:
        with Client(gate.port) as alice:
            assert alice.call(200050, popping("depot", "eu_parcels")).code != DENIED
        with Client(gate.port, "bob") as bob:
            for code, fields in [
                (200050, popping("depot_eu", "parcels")),
                (11, pull_fields("depot_x", SHARED)),
            ]:
                refused = bob.call(code, fields)
                assert (refused.code, refused.body) == (DENIED, b"")
            assert bob.send(SHARED).code == DENIED
            assert SHARED in bob.call(215, {"topic": "parcels"}).remark
            assert b'"depot_eu' not in broker.request(201)[1]
            assert bob.call(200050, popping("depot_us", "parcels")).code != DENIED
    leaked = broker.request(200050, popping("depot_eu", "parcels"))[1]
    assert b"hers" in raw.bodies_in(leaked)  # the broker alone falls for it
