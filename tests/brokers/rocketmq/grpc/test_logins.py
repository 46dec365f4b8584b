"""Each call's own login, and the service account's."""

import hmac
import re

import pytest

from tests.brokers.rocketmq.grpc import official
from tests.brokers.rocketmq.grpc.connection import (
    RULES,
    USERS,
    GrpcConnection,
    framed,
    grpc_harness,
)
from tests.brokers.rocketmq.grpc.official import SERVER_ERROR, UNAUTHORIZED, api, login, send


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
    connection = GrpcConnection(grpc_harness())
    if logged_in:
        connection.call("SendMessage", send("orders"))
    assert connection.call("SendMessage", send("orders"), BAD[case]).statuses == [UNAUTHORIZED]
    assert len(connection.forwarded) == logged_in
    assert len(connection.harness.events("login_failed")) == 1
    connection.call("SendMessage", send("orders"))
    assert len(connection.forwarded) == logged_in + 1


def test_the_spellings_of_other_clients_log_in_once():
    connection = GrpcConnection(grpc_harness())
    for metadata in (
        altered("(?<=Signature=).*", lambda match: match[0].upper()),
        altered("alice", "alice//Rocketmq"),
        login("alice", date="2025-01-01T00:00:00+08:00"),
    ):
        connection.call("SendMessage", send("orders"), metadata)
    assert len(connection.forwarded) == 3
    [event] = connection.harness.events("login")
    assert (event["user"], event["client"]) == ("alice", "JAVA")


def test_a_client_without_a_key_is_anonymous_and_a_wrong_one_never_is():
    connection = GrpcConnection(grpc_harness(anonymous="guest"))
    assert connection.call("SendMessage", send("news"), login("guest")).statuses == [UNAUTHORIZED]
    assert connection.forwarded == []
    for metadata in (login(None), login("")):
        connection.call("SendMessage", send("news"), metadata)
    assert len(connection.forwarded) == 2
    connection.call("SendMessage", send("orders"), login("alice"))
    assert connection.call("SendMessage", send("orders"), login(None)).statuses == [UNAUTHORIZED]
    assert len(connection.forwarded) == 3


def test_a_call_keeps_the_rights_of_who_signed_it():
    connection = GrpcConnection(grpc_harness())
    bobs = connection.call("SendMessage", None, login("bob"), end=False)
    bobs_stream = connection.last
    connection.client.call("SendMessage", send("orders", b"alice's"), login("alice"))
    connection.client.write(bobs_stream, framed(send("orders", b"bob's")), True)
    connection.pump()
    assert bobs.headers["grpc-status"] == "14"
    assert [b"alice's" in each.data for each in connection.forwarded] == [True]


def test_an_anonymous_call_does_not_gain_the_rights_of_its_users_login():
    rules = [{"users": "*", "allow": "write", "topic": "orders"}]
    connection = GrpcConnection(grpc_harness(rules, anonymous="bob"))
    unsigned = connection.call("SendMessage", None, login(None), end=False)
    unsigned_stream = connection.last
    connection.client.call("SendMessage", send("orders", b"signed"), login("bob"))
    connection.client.write(unsigned_stream, framed(send("orders")), True)
    connection.pump()
    assert [b"signed" in each.data for each in connection.forwarded] == [True]
    assert unsigned.headers["grpc-status"] == "14"


def test_the_broker_sees_the_service_account_and_no_header_that_it_would_believe():
    connection = GrpcConnection(grpc_harness())
    claims = {"x-mq-authorization-ak": "root", "rpc-remote-address": "10.9.9.9:1"}
    more = {"x-mq-channel-id": "1", "x-mq-namespace": "other", "grpc-timeout": "3S"}
    connection.call("SendMessage", send("orders"), {**login("alice"), **claims, **more})
    headers = connection.forwarded[0].headers
    assert headers.keys() & {*claims, *more} == {"grpc-timeout"}
    assert headers["x-mq-client-id"] == "alice/client-1"
    signature = hmac.digest(b"mqgate-pw", headers["x-mq-date-time"].encode(), "sha1").hex()
    assert headers["authorization"] == (
        "MQv2-HMAC-SHA1 Credential=mqgate, SignedHeaders=x-mq-date-time,"
        f" Signature={signature.upper()}"
    )


def test_a_broker_without_logins_gets_none():
    connection = GrpcConnection(grpc_harness(upstream={"address": "127.0.0.1:7001"}))
    connection.call("SendMessage", send("orders"))
    assert "authorization" not in connection.forwarded[0].headers


def test_a_refusal_of_the_service_account_is_not_the_clients():
    connection = GrpcConnection(grpc_harness())
    seen = connection.call("SendMessage", send("orders"))
    connection.reply(
        api.SendMessageResponse(status={"code": UNAUTHORIZED, "message": "User:service"})
    )
    assert seen.statuses == [SERVER_ERROR]
    assert b"User:service" not in seen.data


def test_both_passwords_serve_during_a_rotation_and_the_old_one_not_after():
    connection = GrpcConnection(
        grpc_harness(users={**USERS, "alice": {"password": ["new", "alice-pw"]}})
    )
    connection.call("SendMessage", send("orders"), login("alice"))
    stream = connection.call("Telemetry", official.publishing("orders"), login("alice", "new"))
    connection.harness.users["alice"] = {"password": "new"}
    connection.harness.change_rules(RULES, connection.filter)
    assert connection.call("SendMessage", send("orders"), login("alice")).statuses == [UNAUTHORIZED]
    assert (len(connection.forwarded), stream.ended) == (2, False)
