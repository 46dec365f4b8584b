"""Publishes and deliveries: what passes, and how a refusal is told."""

import pytest

from mqgate.errors import ProtocolError
from mqgate.protocols.mqtt.ack_order import MAX_WAITING
from mqgate.protocols.mqtt.filter import MAX_ACK_SECONDS
from mqgate.wire.mqtt.codes import V3_1, V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.packets import PINGREQ, PINGRESP, ack, disconnect, packet
from mqgate.wire.mqtt.properties import MAX_PROPERTIES, Property
from tests.unit.mqtt.link import Link, denying, new_harness, puback

DENIED = Reason.NOT_AUTHORIZED
each_version = pytest.mark.parametrize("version", [V3_1, V3_1_1, V5])


@each_version
@pytest.mark.parametrize("size", [0, 200, 20_000, 3_000_000])
def test_what_is_allowed_passes_unchanged(version, size):
    link = Link(version)
    for qos in (0, 1, 2):
        for topic in ("ok/a", "ok/" + "é" * 300):
            data = link.publish(topic, qos, payload=bytes(size), retain=True) * 2
            assert link.client(data) == (data, b"")
            assert link.broker(data) == (b"", data)
    assert link.filter.session.messages_in == 12


@each_version
def test_new_topics_take_no_decision(version):
    link = Link(version)
    data = b"".join(link.publish(f"ok/{number}") for number in range(2000))
    assert (link.client(data), link.broker(data)) == ((data, b""), (b"", data))
    assert link.dialect.decisions == 4  # two on each side
    assert link.broker(link.publish("no/1")) == (b"", b"")


def test_a_recording_has_every_topic():
    link = Link(V5, new_harness(mode="record"))
    link.client(link.publish("ok/1"), link.publish("ok/2"), link.publish("ok/2"))
    writes = [it for it in link.harness.events("allowed") if it["action"] == "write"]
    assert [it["routing_key"] for it in writes] == ["ok.1", "ok.2"]


def test_observe_mode_forwards_what_is_denied():
    link = Link(V3_1_1, new_harness(mode="observe"))
    assert link.client(data := link.publish("no", 1)) == (data, b"")
    assert [it["enforced"] for it in link.harness.events("denied")] == [False]


def test_mqtt_5_is_refused_in_the_order_of_its_publishes():
    link = Link(V5)
    first, third = link.publish("ok/a", 1, 1), link.publish("ok/a", 1, 3)
    sent = link.client(first, link.publish("no", 1, 2), third, link.publish("no", 2, 4))
    assert sent == (first + third, b"")
    answers = puback(1) + puback(2, DENIED) + puback(3, 0x10) + ack(Type.PUBREC, 4, DENIED)
    assert link.broker(puback(1), puback(3, 0x10)) == (b"", answers)
    assert link.client(link.publish("no", 1, 5)) == (b"", puback(5, DENIED))


@pytest.mark.parametrize(("version", "qos"), [(V3_1, 1), (V3_1_1, 0), (V3_1_1, 2), (V5, 0)])
def test_a_client_that_cannot_be_answered_is_closed_after_its_earlier_acks(version, qos):
    link = Link(version, will="ok/will")
    first = link.publish("ok/a", 1, 1)
    assert link.client(first, link.publish("no", qos, 2), link.publish("ok/a", 1, 3))[0] == first
    assert not link.filter.closing
    assert link.broker(puback(1)) == (b"", puback(1) + disconnect(DENIED) * (version == V5))
    assert link.filter.closing == "a publish was denied"


def test_a_refusal_does_not_wait_for_ever():
    link = Link(V5)
    link.client(link.publish("ok/a", 1, 1), link.publish("no", 1, 2))
    link.filter.broker_held = True
    assert link.wait(3 * MAX_ACK_SECONDS) == (b"", b"")
    link.filter.broker_held = False
    assert link.wait(MAX_ACK_SECONDS) == (b"", puback(2, DENIED))
    assert link.client(link.publish("no", 1, 3)) == (b"", puback(3, DENIED))


def test_a_client_with_many_waiting_refusals_is_not_read():
    link, ids = Link(V5), range(2, 3 * MAX_WAITING)
    link.client(link.publish("ok/a", 1, 1), *(link.publish("no", 1, each) for each in ids))
    assert link.filter.client_paused
    assert len(link.filter.publishes.waiting) == MAX_WAITING
    assert link.broker(puback(1))[1] == puback(1) + b"".join(puback(it, DENIED) for it in ids)
    assert not link.filter.client_paused


def test_with_drop_a_denied_publish_is_acknowledged_unless_it_can_be_refused():
    link = Link(V3_1_1, harness := new_harness(denied_publish="drop"))
    assert link.client(link.publish("no"), link.publish("no", 1, 7)) == (b"", puback(7))
    assert link.client(link.publish("no", 2, 8)) == (b"", ack(Type.PUBREC, 8))
    assert link.client(release := ack(Type.PUBREL, 8)) == (b"", ack(Type.PUBCOMP, 8))
    assert link.client(release) == (release, b"")
    link.dialect.has_qos_2 = False
    assert link.client(release) == (b"", ack(Type.PUBCOMP, 8))
    link = Link(V5, harness)
    assert link.client(link.publish("no"), link.publish("no", 1, 7)) == (b"", puback(7, DENIED))


def test_qos_2_passes_both_ways():
    link = Link(V3_1_1)
    for step, kind in enumerate((Type.PUBREC, Type.PUBREL, Type.PUBCOMP)):
        data = ack(kind, step + 1)
        assert (link.client(data), link.broker(data)) == ((data, b""), (b"", data))


@each_version
def test_a_denied_delivery_is_acknowledged_after_the_earlier_ones(version):
    link = Link(version)
    first = link.publish("ok/a", 1, 1)
    denied = link.publish("no", 1, 2, retain=True) + link.publish("no", 2, 3) + link.publish("no")
    assert link.broker(first, denied) == (b"", first)
    assert link.client(puback(1)) == (puback(1) + puback(2) + ack(Type.PUBREC, 3), b"")
    assert link.broker(ack(Type.PUBREL, 3)) == (ack(Type.PUBCOMP, 3), b"")


@pytest.mark.parametrize("topic", [b"ok/+", b"ok/\0", b"ok/\xff", b"ok/#", b""])
def test_no_topic_of_a_delivery_ends_its_subscriber(topic):
    link = Link(V5)
    link.broker(link.publish("ok/a"))
    data = link.publish(topic, 1)
    assert link.broker(data) == ((b"", data) if topic else (puback(1), b""))


def test_a_reload_holds_for_the_next_publish_and_delivery():
    link = Link(V5)
    data = link.publish("ok/a", 1)
    link.client(data, data), link.broker(data, data, puback(1), puback(1))
    link.client(puback(1), puback(1))
    link.reload(denying(["read", "write"], "ok.a"))
    link.client(link.publish("ok/b")), link.broker(link.publish("ok/b"))
    assert (link.client(data), link.broker(data)) == ((b"", puback(1, DENIED)), (puback(1), b""))


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_publish_that_is_revoked_halfway_never_ends(is_cached):
    link = Link(V5)
    data = link.publish("ok/a", payload=bytes(1000))
    link.client(data * is_cached, link.publish("ok/b"), data[:500])
    assert link.reload(denying("write", "ok.b")) == (b"", b"")
    assert link.reload(denying("write", "ok.a")) == (b"", disconnect(DENIED))
    assert link.filter.closing


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_response_topic_can_need_read(is_checked):
    link = Link(V5, new_harness(check_response_topics=is_checked))
    for _ in range(2):
        own = link.publish("ok/a", block={Property.RESPONSE_TOPIC: "ok/reply"})
        assert link.client(own) == (own, b"")
        other = link.publish("ok/a", 1, block={Property.RESPONSE_TOPIC: "no"})
        assert link.client(other) == ((b"", puback(1, DENIED)) if is_checked else (other, b""))


def test_the_broker_hears_of_a_client_whose_packets_are_dropped():
    link = Link(V5, keep_alive=4)
    link.client(link.publish("no", 1))
    assert link.wait(10) == (PINGREQ, b"")
    assert link.client(PINGREQ) == (PINGREQ, b"")
    assert link.broker(PINGRESP, PINGRESP) == (b"", PINGRESP)


def test_the_broker_hears_of_a_client_whose_packet_is_held():
    link = Link(V5, keep_alive=4, will="ok/will")
    data = link.publish("ok/a", payload=bytes(1000))
    link.client(data[:100])
    assert link.wait(3) == (PINGREQ * 3, b"")
    assert link.client(data[100:]) == (data, b"")


def test_a_quota_pause_has_four_pings_in_each_keep_alive():
    link = Link(V5, keep_alive=4)
    for _ in range(16):
        link.filter.keep_alive(link.filter.client_buffer)
        link.filter.keep_alive(link.filter.broker_buffer)
        link.harness.time += link.filter.keep_alive_seconds
    assert link.sent() == (PINGREQ * 4, PINGRESP * 4)
    assert link.broker(PINGRESP) == (b"", PINGRESP)


def with_properties(block):
    return packet(Type.PUBLISH, b"\0\4ok/a" + bytes((len(block),)) + block)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (with_properties(b"\x23\0\1"), Reason.BAD_TOPIC_ALIAS),
        (packet(Type.PUBLISH, b"\0\0\3\x23\0\1"), Reason.BAD_TOPIC_ALIAS),
        (packet(Type.PUBLISH, b"\0\0\0"), Reason.BAD_TOPIC_NAME),
        (packet(Type.PUBLISH, b"\0\4ok/+\0"), Reason.BAD_TOPIC_NAME),
        (packet(Type.PUBLISH, b"\0\4ok/#\0"), Reason.BAD_TOPIC_NAME),
        (with_properties(b"\x08\0\1#"), Reason.BAD_TOPIC_NAME),
        (packet(Type.PUBLISH, b"\0\4ok/\0\0"), Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\4ok/\xff\0"), Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\6ok/\xed\xa0\x80\0"), Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\4ok/a\0\0\0", flags=2), Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\4ok/a\0\1\0", flags=6), Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\4ok/a") + b"\0", Reason.MALFORMED_PACKET),
        (packet(Type.PUBLISH, b"\0\4ok") + b"/a\0", Reason.MALFORMED_PACKET),
        (with_properties(b"\x03\0\1\xff"), Reason.MALFORMED_PACKET),
        (with_properties(b"\x0b\1"), Reason.MALFORMED_PACKET),
        (with_properties(b"\1\1\1\1"), Reason.PROTOCOL_ERROR),
        (b"\x30\x87\0\0\4ok/a\0", Reason.MALFORMED_PACKET),
        (b"\x30\xff\xff\xff\xff\1", Reason.MALFORMED_PACKET),
        (b"\x30\xff\xff\xff\x7f", Reason.PACKET_TOO_LARGE),
        (b"\x82\xff\xff\x7f", Reason.PACKET_TOO_LARGE),
        (b"\x30\xff\xff\x7f\0\4ok/a\xff\xff\x70", Reason.PACKET_TOO_LARGE),
        (b"\0\0", Reason.MALFORMED_PACKET),
        (b"\xc1\0", Reason.MALFORMED_PACKET),
        (b"\xc0\1\0", Reason.MALFORMED_PACKET),
        (puback(0), Reason.MALFORMED_PACKET),
        (packet(Type.CONNECT), Reason.PROTOCOL_ERROR),
        (packet(Type.AUTH, b"\x19"), Reason.PROTOCOL_ERROR),
        (packet(Type.SUBSCRIBE, b"\0\1\0"), Reason.MALFORMED_PACKET),
        (packet(Type.SUBSCRIBE, b"\0\1\0\0\4ok/a\3"), Reason.MALFORMED_PACKET),
    ],
)
@pytest.mark.parametrize("is_cached", [False, True])
def test_bad_input_is_told_its_cause_and_goes_no_further(data, reason, is_cached):
    link = Link(V5)
    link.client(link.publish("ok/a") * is_cached)
    with pytest.raises(ProtocolError):
        link.client(data)
    assert link.sent() == (b"", disconnect(reason))


def test_the_limits_hold_for_a_cached_topic():
    link = Link(V5, new_harness(limits={"frame_size": 1000}))
    largest = link.publish("ok/a", payload=bytes(990))
    assert link.client(largest, largest) == (largest * 2, b"")
    assert len(largest) == 1000
    with pytest.raises(ProtocolError, match=r"limits\.frame_size"):
        link.client(link.publish("ok/a", payload=bytes(991)))
    many = {Property.USER: [("", "")] * (MAX_PROPERTIES + 1)}
    with pytest.raises(ProtocolError, match="properties"):
        Link(V5).client(link.publish("ok/a", block=many))
