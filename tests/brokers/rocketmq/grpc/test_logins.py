"""Each call's own login, and the service account's."""

import hmac
import re

import pytest

from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.official import SERVER_ERROR, UNAUTHORIZED, api, login, send
from tests.brokers.rocketmq.grpc.wire import RULES, USERS, Wire, framed, rig


def altered(old, new):
    metadata = login("alice")
    return {**metadata, "authorization": re.sub(old, new, metadata["authorization"])}


BAD = {
    "wrong password": login("alice", "guess"),
    "unknown user": login("mallory"),
    "another's signature": altered("alice", "root"),
    "another date": {**login("alice"), "x-mq-date-time": "20250101T000001Z"},
    "no date": login("alice", date=""),
    "no signature": altered(", Signature=.*", ""),
    "nonsense": altered(".+", "Bearer x"),
    "no login": login(None),
}


@pytest.mark.parametrize("logged_in", [False, True])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_login_is_refused_and_the_connection_lives_on(case, logged_in):
    wire = Wire(rig())
    if logged_in:
        wire.call("SendMessage", send("orders"))
    assert wire.call("SendMessage", send("orders"), BAD[case]).statuses == [UNAUTHORIZED]
    assert len(wire.forwarded) == logged_in
    assert len(wire.rig.events("login_failed")) == 1
    wire.call("SendMessage", send("orders"))
    assert len(wire.forwarded) == logged_in + 1


def test_the_spellings_of_other_clients_log_in_once():
    wire = Wire(rig())
    for metadata in (
        altered("(?<=Signature=).*", lambda match: match[0].upper()),
        altered("alice", "alice//Rocketmq"),
        login("alice", date="2025-01-01T00:00:00+08:00"),
    ):
        wire.call("SendMessage", send("orders"), metadata)
    assert len(wire.forwarded) == 3
    [event] = wire.rig.events("login")
    assert (event["user"], event["client"]) == ("alice", "JAVA")


def test_a_client_without_a_key_is_anonymous_and_a_wrong_one_never_is():
    wire = Wire(rig(anonymous="guest"))
    assert wire.call("SendMessage", send("news"), login("guest")).statuses == [UNAUTHORIZED]
    assert wire.forwarded == []
    for metadata in (login(None), login("")):
        wire.call("SendMessage", send("news"), metadata)
    assert len(wire.forwarded) == 2
    wire.call("SendMessage", send("orders"), login("alice"))
    assert wire.call("SendMessage", send("orders"), login(None)).statuses == [UNAUTHORIZED]
    assert len(wire.forwarded) == 3


def test_a_call_keeps_the_rights_of_who_signed_it():
    wire = Wire(rig())
    bobs = wire.call("SendMessage", None, login("bob"), end=False)
    bobs_stream = wire.last
    wire.client.call("SendMessage", send("orders", b"alice's"), login("alice"))
    wire.client.write(bobs_stream, framed(send("orders", b"bob's")), True)
    wire.pump()
    assert bobs.headers["grpc-status"] == "14"
    assert [b"alice's" in each.data for each in wire.forwarded] == [True]


def test_an_anonymous_call_does_not_gain_the_rights_of_its_users_login():
    rules = [{"users": "*", "allow": "write", "topic": "orders"}]
    wire = Wire(rig(rules, anonymous="bob"))
    unsigned = wire.call("SendMessage", None, login(None), end=False)
    unsigned_stream = wire.last
    wire.client.call("SendMessage", send("orders", b"signed"), login("bob"))
    wire.client.write(unsigned_stream, framed(send("orders")), True)
    wire.pump()
    assert [b"signed" in each.data for each in wire.forwarded] == [True]
    assert unsigned.headers["grpc-status"] == "14"


def test_the_broker_sees_the_service_account_and_no_header_that_it_would_believe():
    wire = Wire(rig())
    claims = {"x-mq-authorization-ak": "root", "rpc-remote-address": "10.9.9.9:1"}
    more = {"x-mq-channel-id": "1", "x-mq-namespace": "other", "grpc-timeout": "3S"}
    wire.call("SendMessage", send("orders"), {**login("alice"), **claims, **more})
    headers = wire.forwarded[0].headers
    assert headers.keys() & {*claims, *more} == {"grpc-timeout"}
    assert headers["x-mq-client-id"] == "alice/client-1"
    signature = hmac.digest(b"mqgate-pw", headers["x-mq-date-time"].encode(), "sha1").hex()
    assert headers["authorization"] == (
        "MQv2-HMAC-SHA1 Credential=mqgate, SignedHeaders=x-mq-date-time,"
        f" Signature={signature.upper()}"
    )


def test_a_broker_without_logins_gets_none():
    wire = Wire(rig(upstream={"address": "127.0.0.1:7001"}))
    wire.call("SendMessage", send("orders"))
    assert "authorization" not in wire.forwarded[0].headers


def test_a_refusal_of_the_service_account_is_not_the_clients():
    wire = Wire(rig())
    seen = wire.call("SendMessage", send("orders"))
    wire.reply(api.SendMessageResponse(status={"code": UNAUTHORIZED, "message": "User:service"}))
    assert seen.statuses == [SERVER_ERROR]
    assert b"User:service" not in seen.data


def test_both_passwords_serve_during_a_rotation_and_the_old_one_not_after():
    wire = Wire(rig(users={**USERS, "alice": {"password": ["new", "alice-pw"]}}))
    wire.call("SendMessage", send("orders"), login("alice"))
    stream = wire.call("Telemetry", official.publishing("orders"), login("alice", "new"))
    wire.rig.users["alice"] = {"password": "new"}
    wire.rig.change_rules(RULES, wire.filter)
    assert wire.call("SendMessage", send("orders"), login("alice")).statuses == [UNAUTHORIZED]
    assert (len(wire.forwarded), stream.ended) == (2, False)
