import pytest

from mqgate.config import Snapshot
from mqgate.config.plugins import failure
from mqgate.errors import ProtocolError
from mqgate.policy import Decision
from mqgate.policy.budget import BUDGET_EXHAUSTED
from mqgate.wire.mqtt.codes import V3_1, V3_1_1, V5, Reason
from mqgate.wire.mqtt.packets import MAX_FILTERS, Suback, Unsubscribe, disconnect
from tests.support.mqtt import subscribe
from tests.unit.mqtt.link import DISCONNECT, RULES, Link, denying

DENIED = Reason.NOT_AUTHORIZED


def suback(version, packet_id, *codes):
    return Suback(packet_id, bytes(codes), {}).encode(version)


@pytest.mark.parametrize(("version", "code"), [(V3_1_1, 0x80), (V5, DENIED)])
def test_refusals_are_put_in_their_places(version, code):
    link = Link(version)
    mixed = subscribe(version, 1, "no", "ok/a", "#", "ok/+/#")
    allowed = subscribe(version, 2, "ok/b")
    assert link.client(mixed, allowed) == (subscribe(version, 1, "ok/a", "ok/+/#") + allowed, b"")
    answers = suback(version, 2, 1), suback(version, 1, 0, 1)
    assert link.broker(*answers) == (b"", answers[0] + suback(version, 1, code, 0, code, 1))
    assert link.filter.consuming() == ["ok/+/#", "ok/a", "ok/b"]


def test_a_subscribe_with_nothing_allowed_is_answered_here():
    link = Link(V5)
    filters = "+/a", "$share/g/ok/a", "ok/#/a", "ok/a+", "ok/a#", ""
    codes = DENIED, Reason.NO_SHARED_SUBSCRIPTIONS, *[Reason.BAD_TOPIC_FILTER] * 4
    assert link.client(subscribe(V5, 9, *filters)) == (b"", suback(V5, 9, *codes))
    assert len(link.harness.events("denied")) == len(filters)


def test_mqtt_3_1_is_closed_since_its_suback_cannot_refuse():
    link = Link(V3_1)
    assert link.client(subscribe(V3_1, 1, "ok/a", "no")) == (b"", b"")
    assert link.filter.closing == "a subscription was denied"


def test_subscriptions_are_limited(monkeypatch):
    monkeypatch.setattr("mqgate.protocols.mqtt.subscriptions.MAX_SUBSCRIPTIONS", 2)
    link = Link(V5)
    link.client(subscribe(V5, 1, "ok/a", "ok/b"))
    assert link.client(subscribe(V5, 2, "ok/c")) == (b"", suback(V5, 2, Reason.QUOTA_EXCEEDED))
    again = subscribe(V5, 3, "ok/a") + Unsubscribe(4, ["ok/b"], {}).encode(V5)
    assert link.client(data := again + subscribe(V5, 5, "ok/c")) == (data, b"")
    with pytest.raises(ProtocolError, match="filters"):
        link.client(subscribe(V5, 6, *["ok/a"] * (MAX_FILTERS + 1)))


@pytest.mark.parametrize("version", [V3_1_1, V5])
def test_a_revoked_subscription_is_removed_and_the_client_disconnected(version):
    link = Link(version, will="ok/will")
    link.client(subscribe(version, 1, "ok/a/#", "ok/b"))
    assert link.reload(RULES) == (b"", b"")
    to_broker, to_client = link.reload(denying("read", "ok.a.secret"))
    assert to_broker == Unsubscribe(0xFFFF, ["ok/a/#"], {}).encode(version) + DISCONNECT
    assert to_client == disconnect(DENIED) * (version == V5)
    assert link.filter.closing == "a subscription was revoked"


def test_a_subscription_that_was_ended_is_not_revoked():
    link = Link(V5)
    link.client(subscribe(V5, 1, "ok/a"), Unsubscribe(2, ["ok/a"], {}).encode(V5))
    assert link.reload(denying("read", "ok.a")) == (b"", b"")


def test_a_reload_in_the_middle_of_a_subscribe_holds_for_all_of_it(monkeypatch):
    link = Link(V5)
    with monkeypatch.context() as patch:
        patch.setattr("mqgate.runtime.time_slice.SLICE_SECONDS", 0)
        link.filter.from_client(subscribe(V5, 1, "ok/a", "ok/b"))
    assert link.filter.consuming() == ["ok/a"]
    to_broker, _ = link.reload(denying("read", "ok.a"))
    assert to_broker == Unsubscribe(0xFFFF, ["ok/a"], {}).encode(V5) + DISCONNECT


@pytest.mark.parametrize("cause", [BUDGET_EXHAUSTED, failure("directory", TimeoutError())])
def test_a_delivery_that_cannot_be_checked_is_left_with_the_broker(monkeypatch, cause):
    link = Link(V5, will="ok/will")
    monkeypatch.setattr(Snapshot, "decide", lambda *_: Decision(False, None, cause))
    assert link.broker(link.publish("ok/a")) == (b"", b"")
    assert link.broker(link.publish("ok/a", 1)) == (DISCONNECT, disconnect(Reason.SERVER_BUSY))


@pytest.mark.parametrize("is_subscribe", [True, False])
@pytest.mark.parametrize("is_put_off", [True, False])
def test_a_long_list_of_filters_is_read_over_several_turns(monkeypatch, is_subscribe, is_put_off):
    """Its last filter is malformed, which shows when it has been read."""
    link, filters = Link(V5), ["ok/a"] * 2000 + ["\0"]
    data = subscribe(V5, 1, *filters) if is_subscribe else Unsubscribe(1, filters, {}).encode(V5)
    if is_put_off:
        with monkeypatch.context() as patch:
            patch.setattr("mqgate.runtime.time_slice.SLICE_SECONDS", 0)
            link.filter.from_client(data)
    with pytest.raises(ProtocolError, match="NUL"):
        link.sent() if is_put_off else link.client(data)
    assert not link.filter.to_broker
    assert b"".join(link.filter.to_client) == disconnect(Reason.MALFORMED_PACKET)
