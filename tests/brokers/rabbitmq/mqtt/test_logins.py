"""Each kind of login, and the vhost that it leads to, on a real broker."""

import pytest
import scramp

from mqgate.protocols.mqtt.client_ids import prefix
from mqgate.wire.mqtt.codes import V5, Reason
from mqgate.wire.mqtt.connect import read_connack
from mqgate.wire.mqtt.packets import Auth, read_auth
from mqgate.wire.mqtt.properties import Property
from tests.brokers.rabbitmq.mqtt.conftest import ON_TOPICS, RULES, USERS, listener, tapping
from tests.brokers.rabbitmq.parity_cases import NATIVE
from tests.support.gate import gate
from tests.support.hivemq import HiveMqError, hivemq
from tests.support.mqtt import MqttSocket
from tests.support.paho_client import Closed, Paho, Refused
from tests.support.processes import eventually
from tests.system.logins.issuing import Pki, Signer, trusting

BAD_LOGIN, NOT_AUTHORIZED = "0x86", "0x87"
SIGNER = Signer()


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def logins(pki, node_4):
    upstream = node_4.upstream_for("mqtt")
    account = {"users": "alice", "username": "topical.user", "password": "topical.user-pw"}
    in_native = {"options": {"vhost": NATIVE}}
    listeners = [
        listener(node_4, anonymous="visitor"),
        listener(node_4, name="scram", mechanisms="SCRAM-SHA-256"),
        listener(node_4, name="tls", tls=pki.tls(), options={"user_vhosts": {"alice": "other"}}),
        listener(node_4, name="ws", websocket=True),
        listener(
            node_4,
            name="own",
            upstream={"address": upstream["address"], "login": "client"},
            **in_native,
        ),
        listener(node_4, name="teams", upstream={**upstream, "accounts": [account]}, **in_native),
    ]
    rules = [
        *RULES,
        {"users": "visitor", "allow": "write", **ON_TOPICS, "routing_key": "guestbook"},
        {"users": "*", "allow": "all", **ON_TOPICS, "vhost": NATIVE},
        {"users": "*", "deny": "all", **ON_TOPICS, "routing_key": "topical.user.secret"},
    ]
    tokens = {**trusting(pki.folder, SIGNER), "listeners": ["mqtt"]}
    with gate(pki.folder, listeners, {**USERS, "visitor": {}}, rules, tokens=tokens) as running:
        yield running


def test_passwords_tokens_and_no_login(logins, tap):
    with pytest.raises(Refused, match=BAD_LOGIN):
        Paho(logins.port, "alice", "wrong")
    clients = {
        "site/1/alice": Paho(logins.port, "alice", level=5),
        "site/1/tina": Paho(logins.port, "ignored", SIGNER.token(), level=5),
        "guestbook": Paho(logins.port, None, level=5),
        "site/1/bob": Paho(logins.ports["ws"], "bob", level=5, transport="websockets"),
    }
    for own, client in clients.items():
        with client:
            assert [topic for topic in clients if client.publish(topic) == 0] == [own]
    assert tap.keys() == [topic.replace("/", ".") for topic in clients]


def test_enhanced_authentication_ends_at_mqgate(logins, node_4, tap):
    bearer = f"n,,\1auth=Bearer {SIGNER.token()}\1\1".encode()
    by_token = {"AuthenticationMethod": "OAUTHBEARER", "AuthenticationData": bearer}
    with Paho(logins.port, None, level=5, **by_token) as tina:
        assert tina.publish("site/1/tina") == 0
    assert tap.keys() == ["site.1.tina"]

    method = "SCRAM-SHA-256"
    scram = scramp.ScramClient([method], "alice", "alice-pw")
    first = scram.get_client_first().encode()
    with MqttSocket(logins.ports["scram"], V5) as alice, tapping(node_4, "other") as other:
        block = {Property.AUTHENTICATION_METHOD: method, Property.AUTHENTICATION_DATA: first}
        alice.send_connect("other:", "unused", properties=block)
        scram.set_server_first(read_auth(alice.receive().body).data.decode())
        final = scram.get_client_final().encode()
        alice.send(Auth(Reason.CONTINUE_AUTHENTICATION, method, final).encode())
        proof = read_connack(alice.receive().body).properties[Property.AUTHENTICATION_DATA]
        scram.set_server_final(proof.decode())
        alice.publish("by/scram")
        assert other.keys() == ["by.scram"]


def test_the_vhost_comes_from_the_login_or_the_options(logins, pki, node_4, tap):
    def by_certificate(user):
        return Paho(logins.ports["tls"], None, tls=pki.client(pki.ca.issue(f"CN={user}")))

    with tapping(node_4, "other") as other:
        with Paho(logins.port, "other:alice") as named, by_certificate("alice") as mapped:
            named.publish("named")
            mapped.publish("mapped")
        with Paho(logins.port, "/:bob") as named, by_certificate("bob") as unmapped:
            named.publish("open/named")
            unmapped.publish("open/unmapped")
        for name in ("other:bob", ":bob", "/:other:alice", "other\n:alice"):
            with pytest.raises(Refused, match=NOT_AUTHORIZED):
                Paho(logins.port, name, will="open/will")
        assert (other.keys(), tap.keys()) == (["named", "mapped"], ["open.named", "open.unmapped"])


@pytest.mark.parametrize(("name", "user"), [("own", "topical.user"), ("teams", "alice")])
def test_the_brokers_own_permissions_stay_in_force(logins, node_4, name, user):
    with tapping(node_4, NATIVE) as tap, Paho(logins.ports[name], user, level=5) as client:
        assert client.publish("topical/user/a") == 0
        assert client.publish("topical/user/secret") == 0x87
        with pytest.raises(Closed):
            client.publish("anothers")
        assert tap.keys() == ["topical.user.a"]


def test_a_login_that_the_broker_does_not_confirm_takes_no_session_over(logins, node_4, unique):
    port = logins.ports["own"]
    with Paho(port, f"{NATIVE}:everything", client_id=unique, clean=False) as owner:
        owner.subscribe("a")
        for password in ("wrong", SIGNER.token("everything")):
            with pytest.raises(Refused, match=BAD_LOGIN):
                Paho(port, "everything", password, client_id=unique)
        with tapping(node_4, NATIVE) as tap:
            tap.publish("a")
            assert tap.waiting_in(f"mqtt-subscription-{prefix('everything')}{unique}qos1") == 0
        assert owner.receive() == ("a", b"x")


@pytest.fixture(scope="module")
def jvm():
    with hivemq() as running:
        yield running


@pytest.mark.parametrize("level", [4, 5])
def test_hivemq(mqtt_gate, jvm, tap, unique, level):
    port, topic = mqtt_gate.port, f"open/{unique}"
    with pytest.raises(HiveMqError, match="CONNACK BAD_USER_NAME_OR_PASSWORD"):
        jvm.connect(port, "alice", "wrong", level=level)
    with pytest.raises(HiveMqError, match="CONNACK NOT_AUTHORIZED"):
        jvm.connect(port, "alice", level=level, will="open/secret")

    alice = jvm.connect(port, "alice", level=level, client_id=unique, clean=False)
    assert alice.subscribe(topic) == 1
    with pytest.raises(HiveMqError, match=r"SUBACK (FAILURE|NOT_AUTHORIZED)"):
        alice.subscribe("open/#")
    alice.disconnect()

    bob = jvm.connect(port, "bob", level=level, client_id=unique)
    for number in range(3):  # from the second on, it would use an alias if it were offered one
        bob.publish(topic, f"é{number}")
    with pytest.raises(HiveMqError, match="PUBACK NOT_AUTHORIZED" if level == 5 else "Expired"):
        bob.publish("open/secret", "x")
    assert tap.keys() == [topic.replace("/", ".")] * 3

    alice = jvm.connect(port, "alice", level=level, client_id=unique, clean=False)
    assert alice.session_present
    assert [alice.receive() for _ in range(3)] == [(topic, f"é{number}") for number in range(3)]
    alice.disconnect()
    jvm.connect(port, "carol", level=level, client_id=unique, will="open/taken-over")
    jvm.connect(port, "carol", level=level, client_id=unique).disconnect()
    assert eventually(tap.keys) == ["open.taken-over"]
