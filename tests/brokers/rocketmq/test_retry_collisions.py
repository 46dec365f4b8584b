"""Groups whose retry topics are spelled alike. Each connection is to a newly started mqgate."""

import pytest
import trio

from mqgate.brokers.rocketmq.remoting import info_cache
from mqgate.brokers.rocketmq.remoting.control import ControlConnection
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.brokers.rocketmq.state import RocketMqState
from mqgate.runtime.listener_context import ListenerContext
from mqgate.wire.remoting.frames import Command
from tests.brokers.rocketmq.clients import raw
from tests.brokers.rocketmq.clients.raw import (
    DENIED,
    Client,
    frame,
    properties,
    pull_fields,
    stored,
)
from tests.brokers.rocketmq.grpc.connection import grpc_harness
from tests.brokers.rocketmq.helpers import (
    FakeBroker,
    RemotingConnection,
    guarding,
    remoting_harness,
    users,
)
from tests.brokers.rocketmq.test_filter import reply_to, send
from tests.support.processes import eventually

SHARED = "%RETRY%depot_eu_parcels"
RULES = [
    {"users": "alice", "allow": "read", "topic": "eu_parcels", "consumer_group": "depot"},
    {"users": "bob", "allow": ["read", "delete"], "topic": "parcels", "consumer_group": "depot_*"},
    {"users": "bob", "allow": ["create", "alter"], "consumer_group": "depot_*"},
]
HARNESS = remoting_harness(RULES)
POPPED = stored(SHARED, b"hers", properties(**{"1ST_POP_TIME": 1}))
HANDED_BACK = stored(SHARED, b"his", properties(RETRY_TOPIC="parcels"))
HER_POP = frame(200050, pull_fields("depot", "eu_parcels"))


def his(code, fields=None, **more):
    return frame(code, fields or pull_fields("depot_eu", "parcels"), user="bob", **more)


def knowing(**offsets):
    fake_broker = FakeBroker()
    fake_broker.offsets |= offsets
    return RemotingConnection(HARNESS, fake_broker=fake_broker)


def test_every_way_to_spell_a_retry_topic_is_a_collision():
    assert RetryUse("a", "b_c").possible_collisions() == [RetryUse("a_b_c"), RetryUse("a_b", "c")]
    assert RetryUse("_a_b_").possible_collisions() == [RetryUse("_a", "b_")]
    assert RetryUse("g", "%RETRY%a_b").possible_collisions() == [
        RetryUse("a_b"),
        RetryUse("a", "b"),
    ]
    assert RetryUse("g", "%RETRY%a_b+c").possible_collisions() == []


def test_a_pop_is_refused_beside_a_colliding_group_that_exists():
    for code in (200050, 200052, 200053):
        knowing(depot=["other"], depot_eu=["parcels"]).passed(his(code))
        assert SHARED in knowing(depot=["eu_parcels"]).refused(his(code)).remark
    knowing(depot=["eu_parcels"]).passed(HER_POP)
    knowing(depot_eu_parcels=[]).refused(HER_POP)


def test_a_deleted_group_is_a_colliding_group_while_its_offset_in_the_retry_topic_lasts():
    connection = knowing()
    connection.fake_broker.deleted["depot"] = [SHARED]
    for data in (his(200050), his(200053), send(SHARED, user="bob")):
        assert SHARED in connection.refused(data).remark


def test_whoever_may_read_both_is_served():
    knowing(depot_eu_parcels=["parcels"]).passed(his(200050))


def test_a_colliding_group_that_reads_the_same_topic_stops_no_retry():
    """As when `depot` only pulls, and its user is another than that of `depot_parcels`."""
    retry = send("%RETRY%depot_parcels", user="bob", i=properties(RETRY_TOPIC="parcels"))
    knowing(depot=["parcels"], depot_parcels=["parcels"]).passed(retry)


@pytest.mark.parametrize(("old_ones_read", "code"), [("true", [DENIED]), ("false", [])])
def test_the_newer_spelling_ends_the_doubt_once_the_old_is_not_read(old_ones_read, code):
    connection = knowing(depot=["eu_parcels"])
    connection.fake_broker.settings["enableRetryTopicV2"] = "true"
    connection.fake_broker.settings["retrieveMessageFromPopRetryTopicV1"] = old_ones_read
    answers, forwarded = connection.from_client(his(200050))
    assert ([answer.code for answer in answers], len(forwarded)) == (code, 1 - len(code))


def test_a_broker_that_will_not_tell_serves_no_pop():
    async def call(request):
        return Command(DENIED)

    connection = knowing()
    connection.fake_broker.call = call
    connection.refused(HER_POP, 14)


def test_a_colliding_group_that_appears_during_a_poll_is_noticed(monkeypatch):
    monkeypatch.setattr(info_cache, "FRESH_SECONDS", 0)
    for poll, offsets, body in [
        (his(200050), {"depot": ["eu_parcels"]}, POPPED),
        (HER_POP, {"depot_eu_parcels": []}, stored(SHARED, written="RETRY_TOPIC\1eu_parcels")),
    ]:
        connection = knowing()
        first, second = connection.passed(poll), connection.passed(poll)
        assert connection.from_broker(reply_to(first, body=body))[0].body == body
        connection.fake_broker.offsets |= offsets
        [answer] = connection.from_broker(reply_to(second, body=body))
        assert (answer.code, answer.body) == (DENIED, b"")


@pytest.mark.parametrize(("body", "allowed"), [(POPPED, False), (HANDED_BACK, True)])
def test_a_groups_own_retry_topic_gives_it_no_popped_message_of_another(monkeypatch, body, allowed):
    """The other may only pull, as when `billing` and `billing_parcels` both read `parcels`."""

    async def call(control, request, **_):
        return Command(
            0, body=body if request.code == 33 else b'{"queueData":[{"physicOffset":7}]}'
        )

    monkeypatch.setattr(ControlConnection, "call", call)
    connection = knowing(depot=["eu_parcels"])
    for code in (11, 361, 12):
        asked = connection.passed(his(code, pull_fields("depot_eu_parcels", SHARED)))
        assert connection.from_broker(reply_to(asked, body=body))[0].body == (
            body if allowed else b""
        )
    for code in (33, 36):
        (connection.passed if allowed else connection.refused)(
            his(code, {"group": "depot_x", "offset": 7})
        )


def test_nobody_adds_to_alters_or_deletes_a_retry_topic_that_anothers_pops_draw_on(monkeypatch):
    async def call(control, request, **_):
        queue = b'{"queueData":[{"physicOffset":7}]}'
        return Command(0, body=stored("parcels") if request.code == 33 else queue)

    monkeypatch.setattr(ControlConnection, "call", call)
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
def test_deleting_a_topic_takes_no_colliding_groups_retries_along(retried, offsets, allowed):
    for data in (his(215, {"topic": "parcels"}), his(5002, body={"topicList": ["parcels"]})):
        connection = knowing(**offsets)
        connection.fake_broker.topics.append(retried)
        (connection.passed if allowed else connection.refused)(data)


def test_a_listeners_cluster_info_covers_all_its_brokers():
    connection = knowing(depot=["eu_parcels"])
    info = connection.frontend.shared.cluster_info
    connection.frontend.cluster.masters = ["other", None]
    info.of("other").control = FakeBroker()
    found = trio.run(info.retry_topic_collisions, RetryUse("depot_eu", "parcels"))
    assert found == [RetryUse("depot", "eu_parcels")]


def test_a_grpc_listener_finds_the_remoting_listener_that_the_settings_pair_it_with():
    def reload(context, **changes):
        context.listener = context.listener.model_copy(update=changes)

    grpc, state = grpc_harness().context, RocketMqState()
    draining, current = (ListenerContext(grpc.snapshot, "rocketmq") for _ in range(2))
    reload(draining)
    with state.offering(draining, "old"):
        assert state.cluster_info(grpc) == "old"
        with state.offering(current, "new"):
            assert state.cluster_info(grpc) == "new"
            reload(grpc, named_broker="billing")
            assert state.cluster_info(grpc) is None
            reload(current, named_broker="billing")
            assert state.cluster_info(grpc) == "new"
            reload(current, sidecars="{name}:1")
            assert state.cluster_info(grpc) is None
            reload(current, sidecars=None)
        assert state.cluster_info(grpc) is None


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
