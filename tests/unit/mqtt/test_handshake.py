"""Logins, client ids and wills, through a whole mqgate."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import scramp
import trustme

from mqgate.protocols.mqtt.client_ids import prefix
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1, V3_1_1, V5, Reason, Type
from mqgate.wire.mqtt.connect import Connack, Connect, Will, read_connack
from mqgate.wire.mqtt.packets import Auth
from mqgate.wire.mqtt.properties import Property
from tests.conformance.server import WAIT_SECONDS, wait_until
from tests.support.gate import write_file
from tests.support.mqtt_stand_ins import serve_rabbitmq
from tests.support.processes import HOST
from tests.system.logins.issuing import Signer, trusting
from tests.unit.mqtt.conftest import EVERYONE, USERS

SCRAM = "SCRAM-SHA-256"
METHOD, DATA = Property.AUTHENTICATION_METHOD, Property.AUTHENTICATION_DATA
KEEP = {"client_ids": "keep"}
OWN_IDS = {"users": "*", "allow": "own", "client_id": "${user}-*"}


def will_on(topic, properties=()):
    return Will(topic, b"gone", 1, True, dict(properties))


def answering(connack):
    """A broker that gives this answer to a client's CONNECT."""

    def serve(connection):
        answers = serve_rabbitmq(connection)
        accepted = next(answers)
        yield accepted if b"mqgate/check-" in connection.received else connack
        yield from answers

    return serve


@pytest.mark.parametrize("version", [V3_1, V3_1_1, V5])
def test_the_broker_gets_the_clients_connect_under_the_account(start, version):
    site, will = start(), will_on("ok/will")
    site.connect("alice", client_id="d1", clean=False, keep_alive=7, will=will, version=version)
    at_broker = prefix("alice") + "d1"
    assert site.connects() == [
        Connect(version, at_broker, False, 7, b"/:service", b"service-pw", will)
    ]
    assert site.server.connections()[0]["client_id"] == "d1"


@pytest.mark.parametrize("version", [V3_1_1, V5])
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"user": "alice", "password": "wrong"}, Reason.BAD_LOGIN),
        ({"user": "alice", "password": ""}, Reason.BAD_LOGIN),
        ({}, Reason.BAD_LOGIN),
        ({"user": "bob"}, Reason.NOT_AUTHORIZED),
        ({"user": "alice", "will": will_on("no")}, Reason.NOT_AUTHORIZED),
        ({"user": "alice", "client_id": "barred"}, Reason.NOT_AUTHORIZED),
        ({"user": "alice", "client_id": "x" * 2000}, Reason.BAD_CLIENT_ID),
    ],
)
def test_a_refusal_has_its_code_and_reaches_no_broker(start, version, fields, reason):
    barred = {"users": "*", "deny": "own", "client_id": "barred"}
    site = start([barred, {"users": "bob", "deny": "connect"}])
    assert site.dial(version).connect(**fields).reason == reason
    assert not site.connects()


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (packets.packet(Type.CONNECT, b"\0\4MQTT\x84\2\0\0\0\0"), b"\0\1"),
        (packets.packet(Type.CONNECT, b"\0\4MQTT\3\2\0\0\0\0"), b"\0\1"),
        (Connect(V3_1, "").encode(), b"\0\2"),
        (Connect(V3_1_1, "", clean=False).encode(), b"\0\2"),
        (packets.packet(Type.CONNECT, b"\0\4MQTT\5\3\0\0\0\0\0"), b"\0\x81\0"),
        (packets.packet(Type.CONNECT, b"\0\4MQTT\4\2\0\0\0\1\xff"), None),
        (Connect(V5, "a", will=will_on("ok/#")).encode(), b"\0\x90\0"),
        (Connect(V5, "a", properties={METHOD: "GSSAPI"}).encode(), b"\0\x8c\0"),
        (b"\x10\xff\xff\xff\x7f", None),
        (packets.PINGREQ, None),
        (b"GET / HTTP/1.1\r\n\r\n", None),
    ],
)
def test_a_bad_connect_ends_with_its_cause(start, data, answer):
    site = start(anonymous="guest")
    (client := site.dial()).send(data)
    assert [packet.body for packet in client.rest()] == ([answer] if answer else [])
    assert site.server.wait_for("closed")["reason"]
    assert not site.connects()


def test_no_two_users_share_a_client_id(start):
    site = start(anonymous="guest")
    for user in ("alice", "bob", "guest", None):
        site.connect(user, client_id="d1")
    site.connect("bob", client_id=prefix("alice") + "d1")
    assert len({each.client_id.lower() for each in site.connects()}) == 5


@pytest.mark.parametrize("options", [{}, KEEP])
def test_an_assigned_id_leads_back_to_its_session(start, options):
    site = start(options=options)
    assigned = site.dial().connect("alice", client_id="").properties[Property.ASSIGNED_CLIENT_ID]
    for user in ("alice", "bob"):
        site.connect(user, client_id=assigned)
    expected = [prefix(user) + assigned for user in ("alice", "alice", "bob")]
    assert [each.client_id for each in site.connects()] == expected


@pytest.mark.parametrize("mode", [{}, {"mode": "observe", "observe_users": "*"}])
def test_a_kept_id_needs_own_in_every_mode(start, mode):
    site = start([OWN_IDS], options=KEEP, **mode)
    assert site.dial().connect("bob", client_id="alice-1").reason == Reason.NOT_AUTHORIZED
    client = site.connect("alice", client_id="alice-1")
    assert [each.client_id for each in site.connects()] == ["alice-1"]
    site.server.reload([EVERYONE])
    assert [packet.reason for packet in client.rest()] == [Reason.NOT_AUTHORIZED]


def test_a_kept_id_cannot_have_a_prefix(start):
    site = start([{"users": "*", "allow": "own", "client_id": "*"}], options=KEEP)
    for spelling in (str, str.upper, " {}".format):
        answer = site.dial().connect("bob", client_id=spelling(prefix("alice") + "d1"))
        assert answer.reason == Reason.BAD_CLIENT_ID
    assert not site.connects()


def test_aliases_redirects_and_limits_are_edited_out_of_the_handshake(start):
    hidden = {
        Property.TOPIC_ALIAS_MAXIMUM: 16,
        Property.SERVER_REFERENCE: "elsewhere",
        Property.RESPONSE_INFORMATION: "x",
        Property.MAXIMUM_PACKET_SIZE: 2**24,
    }
    kept = {Property.MAXIMUM_QOS: 1, Property.RECEIVE_MAXIMUM: 5}
    serve = answering(Connack(0, True, hidden | kept).encode(V5))
    site = start(serve=serve, settings={"limits": {"frame_size": 2**20}})
    asked = {Property.TOPIC_ALIAS_MAXIMUM: 9, Property.SESSION_EXPIRY: 60}
    will = will_on("ok/will", {Property.WILL_DELAY: 86400})
    added = {Property.MAXIMUM_PACKET_SIZE: 2**20, Property.SHARED_SUBSCRIPTIONS_AVAILABLE: 0}
    assert site.dial().connect("alice", properties=asked, will=will) == Connack(
        0, True, kept | added
    )
    [connect] = site.connects()
    assert connect.properties == {Property.SESSION_EXPIRY: 60}
    assert connect.will.properties == {Property.WILL_DELAY: 300}


@pytest.mark.parametrize(
    ("connack", "told"),
    [
        (Connack(0x9C, False, {Property.SERVER_REFERENCE: "elsewhere"}).encode(V5), 0x88),
        (Connack(Reason.BAD_LOGIN).encode(V5), Reason.SERVER_UNAVAILABLE),
        (Connack(0x9B).encode(V5), 0x9B),
        (Connack(Reason.UNSUPPORTED_VERSION).encode(V3_1_1), Reason.UNSUPPORTED_VERSION),
    ],
)
def test_the_brokers_refusal_is_passed_on_unless_it_is_mqgates_fault(start, connack, told):
    assert start(serve=answering(connack)).dial().connect("alice") == Connack(told)


def scram(client, user, password, begin):
    """Returns the packet that ends the exchange."""
    exchange = scramp.ScramClient([SCRAM], user, password)
    begin(exchange.get_client_first().encode())
    if (packet := client.receive()).type is not Type.AUTH:
        return packet
    exchange.set_server_first(packets.read_auth(packet.body).data.decode())
    final = exchange.get_client_final().encode()
    client.send(Auth(Reason.CONTINUE_AUTHENTICATION, SCRAM, final).encode())
    if (packet := client.receive()).type is Type.AUTH:
        exchange.set_server_final(packets.read_auth(packet.body).data.decode())
    elif packet.type is Type.CONNACK and not read_connack(packet.body).reason:
        exchange.set_server_final(read_connack(packet.body).properties[DATA].decode())
    return packet


def test_scram_ends_at_mqgate_and_can_be_repeated_by_the_same_user(start):
    site = start(mechanisms=[SCRAM])
    assert site.dial().connect("alice").reason == Reason.BAD_LOGIN

    def connect(first):
        client.send_connect(properties={METHOD: SCRAM, DATA: first})

    def again(first):
        client.send(Auth(Reason.REAUTHENTICATE, SCRAM, first).encode())

    client = site.dial()
    assert read_connack(scram(client, "alice", "no", connect).body).reason == Reason.BAD_LOGIN
    client = site.dial()
    assert read_connack(scram(client, "alice", "alice-pw", connect).body).reason == 0
    assert packets.read_auth(scram(client, "alice", "alice-pw", again).body).reason == 0
    assert client.publish("ok/a").reason == 0
    refusal = scram(client, "bob", "bob-pw", again)
    assert (refusal.type, refusal.reason) == (Type.DISCONNECT, Reason.NOT_AUTHORIZED)
    assert [each.properties for each in site.connects()] == [{}]
    assert not any(SCRAM.encode() in each.received for each in site.broker.connections)


def test_a_token_is_a_password_until_it_expires(start, tmp_path):
    signer = Signer()
    site = start(settings={"tokens": [trusting(tmp_path, signer)]})
    client = site.connect("any", signer.token(life=4), will=will_on("ok/will"), version=V3_1_1)
    assert client.rest() == []
    site.server.wait_for("revoked", user="tina", reason="the login has expired")
    assert site.fired_wills() == []


@pytest.mark.parametrize("user", [None, "bob"])
def test_a_certificate_names_a_client_that_gives_no_password(start, tmp_path, user):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("alice", common_name="alice").configure_cert(context)
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    site = start(tls={"cert": "tls.pem", "key": "tls.pem", "client_ca": ca, "user_from": "cn"})
    assert site.dial(V3_1_1, context).connect(user, "", client_id="d1").reason == 0
    assert [each.client_id for each in site.connects()] == [prefix("alice") + "d1"]


def test_a_relayed_login_is_judged_before_its_id_and_will_are_sent(start):
    site = start(upstream={"login": "client"})
    site.broker.judge = lambda user, password: password == f"{user}-pw"
    assert site.dial().connect("alice", "no", client_id="d1").reason == Reason.BAD_LOGIN
    assert site.dial().connect("alice", will=will_on("no")).reason == Reason.NOT_AUTHORIZED
    assert not site.connects()
    site.connect("alice", client_id="d1")
    login = [(it.client_id, it.username, it.password) for it in site.connects()]
    assert login == [(prefix("alice") + "d1", b"/:alice", b"alice-pw")]


def drain(site):
    site.server.drain()


def remove_user(site):
    write_file(site.server.config.with_name("users.yaml"), {"users": {"bob": USERS["bob"]}})
    site.server.reload()


def revoke_write(site):
    site.server.reload([EVERYONE, {"users": "alice", "deny": "write", "exchange": "*"}])


def editing(old, new):
    def edit_settings(site):
        write_file(site.server.config, site.server.config.read_text().replace(old, new))
        site.server.reload()

    return edit_settings


ENDINGS = [
    drain,
    remove_user,
    revoke_write,
    editing("username: service", "username: other"),
    editing("name: mqtt", "name: other"),
]


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_the_will_of_a_client_that_vanishes_fires(start, ending):
    site = start()
    site.connect("alice", will=will_on("ok/vanished")).__exit__()
    site.server.wait_for("closed")
    client = site.connect("alice", will=will_on("ok/alive"))
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(ending, site)
        with client:
            assert [packet.type for packet in client.rest()] == [Type.DISCONNECT]
        ended.result(WAIT_SECONDS)
    assert site.fired_wills() == ["ok/vanished"]


@pytest.mark.parametrize("ending", ENDINGS[:3])
def test_a_will_does_not_fire_for_an_ending_during_the_handshake(start, ending):
    site = start()
    site.connect("bob").__exit__()  # so that mqgate's own check of the broker is over
    with ThreadPoolExecutor(1) as thread, site.dial() as client:
        with site.broker.holding_answers():
            client.send_connect("alice", will=will_on("ok/alive"))
            wait_until(lambda: any(b"gone" in each.received for each in site.broker.connections))
            thread.submit(ending, site).result(WAIT_SECONDS)
        client.rest()
    assert site.fired_wills() == []


@pytest.mark.parametrize("publishes", [False, True])
def test_a_client_that_gave_up_reaches_the_broker_only_with_a_message(
    start, monkeypatch, publishes
):
    monkeypatch.setattr("mqgate.transport.stream._ABANDONED_MS", -1)
    site = start()
    with site.broker.holding_answers(), site.dial() as client:  # which holds up the first dial
        client.send_connect("alice")
        if publishes:
            client.send(client.publishing("ok/news", b"pipelined", qos=0))
    closed = site.server.wait_for("closed")
    assert ("gave up" in closed["reason"]) != publishes
    wait_until(lambda: all(each.ended for each in site.broker.connections))
    assert len(site.connects()) == publishes
    assert any(b"pipelined" in each.received for each in site.broker.connections) == publishes
