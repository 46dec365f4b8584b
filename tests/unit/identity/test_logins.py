"""PLAIN and SCRAM, and who may come in."""

import re

import pytest
import scramp
import trio

from mqgate.errors import LoginRefused, Refused
from mqgate.identity.hashes import BcryptHash, ScramVerifier
from mqgate.identity.scram import ScramClient
from mqgate.policy import Request
from tests.support.sessions import FilterHarness
from tests.system.logins.helpers import log_in, refusal, run
from tests.unit.identity.test_hashes import HASHES, PASSWORD, blowfish, scram

SCRAMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
ANYTHING = Request("write", "topic", "anything")


def kafka(users, **listener):
    return FilterHarness("kafka", [], users, listener)


def by_scram(harness, mechanism, name, password):
    session = harness.session(None)
    client, exchange = scramp.ScramClient([mechanism], name, password), session.sasl(mechanism)
    client.set_server_first(run(exchange.step, client.get_client_first().encode()).decode())
    client.set_server_final(run(exchange.step, client.get_client_final().encode()).decode())
    assert exchange.done
    return session


@pytest.mark.parametrize("kind", HASHES)
def test_plain_works_with_every_hash(kind):
    harness = kafka({"ann": {"password_hash": HASHES[kind]}})
    exchange = harness.session(None).sasl("PLAIN")
    assert (run(exchange.step, f"ann\0ann\0{PASSWORD}".encode()), exchange.done) == (b"", True)
    assert (
        refusal(harness, harness.session(None).log_in, b"ann", HASHES[kind].encode())
        == "wrong password"
    )


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"\0alice\0wrong", "wrong password"),
        (b"\0Alice\0alice-pw", "unknown user"),
        (b"\0alice\0", "the password is empty"),
        (b"\0open\0x", "the user has no password"),
        (b"root\0alice\0alice-pw", "act as another"),
        (b"\0alice\0alice-pw\0", "malformed"),
        (b"", "malformed"),
        (b"\0\xff\0x", "not UTF-8"),
        (b"\0" + b"a" * 2000 + b"\0x", "over 1024 bytes"),
        (b"\0off\0pw", "disabled"),
        (b"\0root\0pw", "this address"),
    ],
)
def test_every_refusal_looks_alike_and_none_becomes_anonymous(message, reason):
    users = {
        "alice": {"password": "alice-pw"},
        "open": {},
        "off": {"password": "pw", "disabled": True},
        "root": {"password": "pw", "super": True, "from": "192.168.0.0/16"},
    }
    harness = kafka(users, anonymous="open")
    session = harness.session(None)
    with pytest.raises(LoginRefused, match=r"^invalid user name or password$"):
        run(session.sasl("PLAIN").step, message)
    assert session.login is None
    assert reason in harness.events("login_failed")[0]["reason"]


@pytest.mark.parametrize("mechanism", SCRAMS)
@pytest.mark.parametrize("stored", ["password", "password_hash"])
def test_scram_agrees_with_scramp_on_each_of_several_passwords(mechanism, stored):
    words, name = ["new", "old"], "a,b=c é"
    kept = (
        words
        if stored == "password"
        else [scram(mechanism, it, b"one salt for both") for it in words]
    )
    harness = kafka({name: {stored: kept}})
    logins = [by_scram(harness, mechanism, name, word).login for word in words]
    assert [login.uses_old_password for login in logins] == [False, True]
    for who, word in ((name, "wrong"), ("nobody", "new")):
        with pytest.raises(LoginRefused):
            by_scram(harness, mechanism, who, word)


def test_scram_needs_a_verifier_of_its_own_kind():
    harness = kafka({"ann": {"password_hash": [HASHES["$2b"], scram(SCRAMS[0], "pw")]}})
    with pytest.raises(LoginRefused):
        by_scram(harness, SCRAMS[1], "ann", "pw")
    assert "no password or verifier" in harness.events("login_failed")[0]["reason"]


def test_scram_gives_an_unknown_user_a_steady_salt_like_any_other():
    users = {"ann": {"password_hash": scram(SCRAMS[0], salt=b"twenty bytes of salt")}}

    def challenge(name):
        reply = run(kafka(users).session(None).sasl(SCRAMS[0]).step, b"n,,n=%b,r=x" % name)
        return re.fullmatch(rb"r=x\w+,s=(.+),i=4096", reply)[1]

    assert challenge(b"eve") == challenge(b"eve") != challenge(b"mallory")
    assert len(challenge(b"eve")) == len(challenge(b"ann"))


def test_a_recorded_scram_login_cannot_be_replayed():
    harness, client = kafka(None), scramp.ScramClient(SCRAMS[:1], "alice", "alice-pw")
    first, (exchange, again) = (
        client.get_client_first(),
        (harness.session(None).sasl(SCRAMS[0]) for _ in "12"),
    )
    client.set_server_first(run(exchange.step, first.encode()).decode())
    run(again.step, first.encode())
    assert refusal(harness, again.step, client.get_client_final().encode()) == "wrong SCRAM nonce"


@pytest.mark.parametrize(
    "first", [b"p=tls-unique,,n=a,r=x", b"n,a=b,n=a,r=x", b"n,,n=a,r=x,tokenauth=true", b"n,,r=x"]
)
def test_scram_refuses_what_it_does_not_offer(first):
    harness = kafka(None)
    assert refusal(harness, harness.session(None).sasl(SCRAMS[0]).step, first)


@pytest.mark.parametrize("name", SCRAMS)
def test_the_scram_client_agrees_with_scramp_and_checks_the_server(name):
    mechanism = scramp.ScramMechanism(name)
    server = mechanism.make_server(lambda _: mechanism.make_auth_info("pw", 4096))
    client = ScramClient(name, "mqgate", b"pw")
    server.set_client_first(client.first().decode())
    server.set_client_final(run(client.answer, server.get_server_first().encode()).decode())
    client.check(server.get_server_final().encode())
    with pytest.raises(ValueError, match="does not know"):
        client.check(b"v=AAAA")


def test_a_super_user_skips_the_rules_unless_anonymous():
    harness = kafka({"root": {"password": "pw", "super": True}}, anonymous="root")
    assert log_in(harness, "pw", "root").allows(ANYTHING)
    session = harness.session(None)
    run(session.log_in_unnamed)
    assert (session.user, session.allows(ANYTHING)) == ("root", False)


def test_a_reload_ends_only_the_login_whose_password_it_withdraws():
    harness = kafka({"ann": {"password": ["new", "old"]}})
    new, old = log_in(harness, "new", "ann"), log_in(harness, "old", "ann")
    harness.users["ann"]["password"] = "new"
    harness.change_rules([])
    new.review()
    with pytest.raises(Refused, match="withdrawn"):
        old.review()


@pytest.fixture
def hashings(monkeypatch):
    done = []
    for kind, method in ((BcryptHash, "matches"), (ScramVerifier, "derive")):
        real = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *given, real=real: done.append(1) or real(*given))
    return done


def test_good_logins_hash_once_even_across_a_reload(hashings):
    harness = kafka({"ann": {"password_hash": blowfish("$2b", "pw")}, "bob": {"password": "pw"}})
    for _ in range(3):
        log_in(harness, "pw", "ann")
        by_scram(harness, SCRAMS[0], "bob", "pw")
        harness.change_rules([])
    assert len(hashings) == 2


def test_a_crowd_with_one_password_hashes_once_for_each_thread(hashings):
    harness = kafka({"ann": {"password_hash": blowfish("$2b", "pw")}})

    async def crowd():
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(harness.session(None).log_in, b"ann", b"pw")

    trio.run(crowd)
    assert len(harness.events("login")) == 50
    assert len(hashings) <= 2


def test_an_unknown_user_costs_a_hash_even_with_someones_password(hashings):
    harness = kafka({"ann": {"password_hash": blowfish("$2b", "pw")}})
    log_in(harness, "pw", "ann")
    assert refusal(harness, harness.session(None).log_in, b"eve", b"pw") == "unknown user"
    assert len(hashings) == 2
