"""The broker discards the will if it gets `DISCONNECT`, and else publishes it."""

import pytest

from mqgate.runtime.filter import CloseReason
from mqgate.wire.mqtt.codes import V3_1_1, V5, Reason
from mqgate.wire.mqtt.packets import PINGREQ, PINGRESP, disconnect
from mqgate.wire.mqtt.properties import Property
from tests.unit.mqtt.link import DISCONNECT, Link, denying, puback

LEAVING = PINGREQ + DISCONNECT
SHUTTING_DOWN = disconnect(Reason.SERVER_SHUTTING_DOWN)


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_revoked_will_is_discarded_even_in_the_middle_of_a_packet(is_cached):
    link = Link(V5, will="ok/will")
    link.client(link.publish("ok/a") * is_cached)
    assert link.client(link.publish("ok/a", payload=bytes(1000))[:500]) == (b"", b"")
    told = disconnect(Reason.NOT_AUTHORIZED)
    assert link.reload(denying("write", "ok.will")) == (DISCONNECT, told)
    assert link.filter.closing == "the will was revoked"


@pytest.mark.parametrize(
    ("reason", "to_broker", "code"),
    [
        (CloseReason.REVOKED, DISCONNECT, Reason.NOT_AUTHORIZED),
        (CloseReason.SHUTDOWN, DISCONNECT, Reason.SERVER_SHUTTING_DOWN),
        (CloseReason.CLOSED, b"", Reason.ADMINISTRATIVE_ACTION),
    ],
)
def test_an_ending_waits_for_the_delivery_that_is_under_way(reason, to_broker, code):
    link = Link(V5, will="ok/will")
    data = link.publish("ok/a", payload=bytes(1000))
    link.broker(data[:500])
    link.filter.end(reason, "why")
    assert link.sent() == (to_broker, b"")
    assert link.client(data) == (b"", b"")
    assert link.broker(data[500:], data) == (b"", data[500:] + disconnect(code))
    assert link.filter.closing == "why"


@pytest.mark.parametrize("version", [V3_1_1, V5])
def test_a_drain_waits_for_both_sides_and_then_discards_the_will(version):
    link = Link(version, will="ok/will")
    data = link.publish("ok/a", 1)
    link.client(data), link.broker(data)
    link.filter.start_drain()
    assert link.wait(0.3) == (b"", b"")
    assert link.broker(puback(1)) == (b"", puback(1))
    assert link.wait(0.3) == (b"", b"")
    assert link.client(puback(1)) == (puback(1), b"")
    assert link.wait(0.3) == (LEAVING, b"")
    last = link.publish("ok/a")
    assert link.broker(last, PINGRESP) == (b"", last + SHUTTING_DOWN * (version == V5))
    assert link.filter.closing == "shutting down"


def test_a_drain_acknowledges_all_that_it_forwards_of_a_busy_publisher():
    link = Link(V5, will="ok/will")
    link.filter.start_drain()
    forwarded = []
    for packet_id in range(1, 100):
        if link.client(link.publish("ok/a", 1, packet_id))[0]:
            forwarded.append(packet_id)
        if link.wait(0.05)[0]:
            break
        if packet_id - 3 in forwarded:
            assert link.broker(puback(packet_id - 3))[1] == puback(packet_id - 3)
    assert forwarded == list(range(1, len(forwarded) + 1))
    assert 10 < len(forwarded) <= packet_id - 4
    assert link.broker(PINGRESP) == (b"", SHUTTING_DOWN)


def test_a_drain_that_cannot_finish_still_discards_the_will_in_time():
    link = Link(V5, will="ok/will")
    link.client(link.publish("ok/a", 1))
    link.filter.start_drain()
    assert link.wait(link.filter.session.limits.drain_time - 1) == (DISCONNECT, SHUTTING_DOWN)


@pytest.mark.parametrize(("given", "forwarded"), [(0, 0), (4, 4), (0x87, 4)])
def test_a_clients_own_disconnect_is_the_last_that_the_broker_gets(given, forwarded):
    link, expiry = Link(V5), {Property.SESSION_EXPIRY: 5}
    sent = link.client(disconnect(given, expiry), link.publish("ok/a"))
    assert sent == (disconnect(forwarded, expiry), b"")
    link.filter.end(CloseReason.SHUTDOWN, "why")
    assert link.sent()[0] == b""


@pytest.mark.parametrize(("given", "told"), [(0x9C, 0x8B), (0x9D, 0x8B), (0x8E, 0x8E)])
def test_a_brokers_disconnect_names_no_other_server(given, told):
    link = Link(V5)
    data = disconnect(given, {Property.SERVER_REFERENCE: "elsewhere", Property.REASON_STRING: "x"})
    assert link.broker(data) == (b"", disconnect(told))
    assert link.filter.closing
