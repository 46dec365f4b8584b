"""The codec beside the `mqtt5` package, and the filter under any cut and any cache."""

import contextlib
import itertools

import mqtt5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqgate.errors import ProtocolError
from mqgate.wire.mqtt.codes import V3_1, V3_1_1, V5
from mqgate.wire.mqtt.connect import read_connack, read_connect
from tests.support.mqtt import body_of, split
from tests.unit.mqtt.link import Link, new_harness

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0+#"), min_size=1, max_size=8)
TOPICS = st.sampled_from(["ok/a", "ok/é", "no", "ok/" + "x" * 300]) | TEXT.map("ok/{}".format)
IDS = st.integers(1, 0xFFFF)
BYTES = st.binary(max_size=200)
PAIRS = st.lists(st.tuples(TEXT, TEXT), max_size=3)
QOS = [mqtt5.QoS.AT_MOST_ONCE, mqtt5.QoS.AT_LEAST_ONCE, mqtt5.QoS.EXACTLY_ONCE]
OF_MESSAGE = {
    "retain": st.booleans(),
    "message_expiry_interval": st.none() | IDS,
    "content_type": st.none() | TEXT,
    "response_topic": st.none() | TEXT,
    "correlation_data": st.none() | BYTES,
    "user_properties": PAIRS,
}
OF_HANDSHAKE = {
    "session_expiry_interval": IDS,
    "authentication_method": TEXT,
    "authentication_data": st.none() | BYTES,
    "receive_max": IDS,
    "topic_alias_max": IDS,
    "max_packet_size": st.none() | IDS,
    "user_properties": PAIRS,
}
WILLS = st.builds(
    mqtt5.Will, TEXT, payload=BYTES, qos=st.sampled_from(QOS), will_delay_interval=IDS, **OF_MESSAGE
)
CONNECTS = st.builds(
    mqtt5.ConnectPacket,
    TEXT,
    username=st.none() | TEXT,
    password=st.none() | BYTES,
    clean_start=st.booleans(),
    will=st.none() | WILLS,
    keep_alive=IDS,
    **OF_HANDSHAKE,
)
CONNACKS = st.builds(
    mqtt5.ConnAckPacket,
    session_present=st.booleans(),
    assigned_client_id=st.none() | TEXT,
    server_keep_alive=st.none() | IDS,
    server_reference=st.none() | TEXT,
    retain_available=st.booleans(),
    **OF_HANDSHAKE,
)
PUBLISHES = st.builds(mqtt5.PublishPacket, TOPICS, BYTES, **OF_MESSAGE) | st.builds(
    mqtt5.PublishPacket, TOPICS, BYTES, qos=st.sampled_from(QOS[1:]), packet_id=IDS, **OF_MESSAGE
)
OTHERS = st.one_of(
    st.builds(mqtt5.PubAckPacket, IDS, user_properties=PAIRS),
    st.builds(mqtt5.PubRelPacket, IDS),
    st.builds(mqtt5.UnsubscribePacket, IDS, st.lists(TOPICS, min_size=1, max_size=3)),
    st.builds(
        mqtt5.SubscribePacket,
        IDS,
        st.lists(st.builds(mqtt5.TopicFilter, st.just("ok/+")), min_size=1, max_size=3),
        subscription_id=st.none() | IDS,
        user_properties=PAIRS,
    ),
)
CONVERSATIONS = st.lists(PUBLISHES | OTHERS, max_size=6)


@pytest.fixture(scope="module")
def new_link():
    harness = new_harness(denied_publish="drop")
    session = harness.session()
    return lambda version=V5, will=None: Link(version, harness, session, will=will)


@given(CONNECTS, CONNACKS)
def test_a_handshake_is_written_as_it_was_read(connect, connack):
    found = read_connect(body_of(connect.write()))
    assert (found.client_id, found.password) == (connect.client_id, connect.password)
    assert (found.will and found.will.topic) == (connect.will and connect.will.topic)
    assert found.encode() == connect.write()
    assert read_connack(body_of(connack.write())).encode(V5) == connack.write()


@given(CONVERSATIONS)
def test_exactly_the_allowed_packets_pass(new_link, conversation):
    allowed = [it.write() for it in conversation if getattr(it, "topic", "") != "no"]
    assert split(new_link().client(*(it.write() for it in conversation))[0]) == allowed
    deliveries = [it for it in conversation if isinstance(it, mqtt5.PublishPacket)]
    allowed = [it.write() for it in deliveries if it.topic != "no"]
    assert split(new_link().broker(*(it.write() for it in deliveries))[1]) == allowed


def outcome(link, side, pieces):
    with contextlib.suppress(ProtocolError):
        for piece in pieces:
            getattr(link.filter, f"from_{side}")(piece)
    return link.sent(), link.filter.publishes.owed, link.filter.deliveries.owed


@given(
    st.sampled_from([b"no", b"", b"ok/+", b"ok/#", b"ok/\0ok/", b"ok/\xc3", b"\xa9", b"ok/" * 99]),
    st.integers(0, 400),
    st.sampled_from(["client", "broker"]),
)
def test_one_odd_topic_among_many_new_ones_is_judged_as_on_the_slow_path(new_link, odd, at, side):
    topics = [b"ok/%d" % number for number in range(400)]
    data = b"".join(map(new_link().publish, [*topics[:at], odd, *topics[at:]]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mqgate.protocols.mqtt.fast_path.FastPath.forward_run", lambda *_: 0)
        slow = outcome(new_link(), side, [data])
    assert outcome(link := new_link(), side, [data]) == slow
    assert link.dialect.decisions <= 3


@given(
    CONVERSATIONS,
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 255)), max_size=2),
    st.lists(st.integers(0, 1000), max_size=8),
    st.sampled_from([V3_1, V3_1_1, V5]),
    st.sampled_from([None, "ok/will"]),
    st.sampled_from(["client", "broker"]),
)
def test_any_cut_and_the_fast_path_equal_the_slow_path(
    new_link, conversation, damage, cuts, version, will, side
):
    data = bytearray(b"".join(it.write() for it in conversation) * 2)
    for at, byte in damage:
        data[len(data) // 2 + at : len(data) // 2 + at + 1] = bytes((byte,))
    data = bytes(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mqgate.protocols.mqtt.fast_path.FastPath.forward_run", lambda *_: 0)
        slow = outcome(new_link(version, will), side, [data])
    assert outcome(new_link(version, will), side, [data]) == slow
    edges = itertools.pairwise([0, *sorted(cuts), None])
    assert outcome(new_link(version, will), side, [data[a:b] for a, b in edges]) == slow
