"""Users, rules and keys that are fetched."""

import threading

import pytest
import trio
from pamqp.commands import Channel, Connection, Queue

from mqgate.config import SourceCache, load
from mqgate.config import web as config_web
from mqgate.config.sources import HttpSource
from mqgate.plugins import SourceError
from tests.brokers.rabbitmq.frames import Client, method
from tests.support import drivers
from tests.support.drivers.base import Refusal
from tests.support.gate import mqgate, serve, write_file
from tests.support.processes import HOST, eventually, free_port
from tests.system.logins.helpers import (
    NO_BROKER,
    RULES,
    amqp,
    faults,
    is_cut_off,
    is_refused,
    round_trip_works,
    write_settings,
)
from tests.system.logins.issuing import ISSUER, Signer, jwks, serving
from tests.system.logins.web import website


def people(*names):
    return {"users": {name: {"password": f"{name}-pw", "groups": ["team"]} for name in names}}


def polled(url, **more):
    return {"url": url, "every": "100ms", **more}


def test_a_directory_is_polled_and_its_changes_take_effect(rabbit, web, tmp_path):
    url = web.serve("/users", people("dora", "dan"))
    source = polled(f"{url}?key=query-secret", token="bearer-secret")
    config = write_settings(tmp_path, amqp(rabbit), user_sources=["users.yaml", source], workers=2)
    with serve(config) as running:
        alice, dora, dan = (Client(running.port, name) for name in ("alice", "dora", "dan"))
        eventually(lambda: sum(each.status == 304 for each in web.seen) > 2)
        assert {each.headers["Authorization"] for each in web.seen} == {"Bearer bearer-secret"}
        assert not running.events("reloaded")

        with running.reloading():
            web.serve("/users", b"users:\r\n  dan: {password: dan-pw, groups: team}\r\n")
        assert is_cut_off(dora)
        assert is_refused(running.port, "dora")

        for bad, reason in (
            (503, "the server answered 503"),
            (b"<html>", "line 1: expected `key: value` pairs, such as `rules:` or `users:`"),
            ({"error": "busy"}, "line 1: expected `users:` in this document"),
        ):
            web.serve("/users", bad)
            running.wait_for("source_failed", source=url, reason=reason)
        running.change(users=people("alice", "amy")["users"])  # files reload during the outage
        assert round_trip_works(dan)
        assert round_trip_works(Client(running.port, "dan"))

        with running.reloading():
            web.serve("/users", people("alice"))
        assert "'alice' is already defined" in running.wait_for("file_warning")["cause"]
        running.wait_for("source_recovered", source=url)
        assert is_cut_off(dan)
        assert round_trip_works(alice)
        assert "-secret" not in running.log.read_text()


def test_no_password_causes_a_request_but_sighup_does(rabbit, web, tmp_path):
    source = {"url": web.serve("/users", people("dora")), "every": "1h"}
    with serve(write_settings(tmp_path, amqp(rabbit), user_sources=source)) as running:
        web.serve("/users", people("dora", "dan"))
        assert round_trip_works(Client(running.port, "dora"))
        assert is_refused(running.port, "dan")
        assert len(web.seen) == 1
        running.process.send_signal(1)
        running.wait_for("reloaded", users=2)


@pytest.mark.parametrize("broken", [False, True])
def test_at_its_maximum_age_a_copy_grants_nothing_and_still_denies(rabbit, web, tmp_path, broken):
    rules = [
        {"users": "alice", "allow": "all", "queue": "remote"},
        {"users": "alice", "deny": "all", "queue": "ok-secret"},
    ]
    document = people("dora") | {"rules": rules}
    source = polled(web.serve("/all", document))
    sources = {"user_sources": ["users.yaml", source], "rule_sources": ["rules.yaml", source]}

    def may_declare(queue):
        with Client(running.port, "alice") as client:
            client.send(method(Queue.Declare(queue=queue)))
            return not isinstance(client.receive(), Channel.Close)

    with serve(write_settings(tmp_path, amqp(rabbit), **sources)) as running:
        # The age is cut only now, since a slow start would use it up.
        eventually(lambda: len(web.seen) > 2)
        for key in ("users", "rules"):
            running.settings[key][1]["max_age"] = "3s"
        running.change(settings={})
        assert may_declare("remote")
        dora = Client(running.port, "dora")
        if broken:
            with running.reloading("reload_failed"):
                write_file(tmp_path / "rules.yaml", "rules: [")
        web.serve("/all", 500)
        assert is_cut_off(dora)
        assert "max_age" in running.wait_for("revoked", user="dora")["reason"]
        running.wait_for("source_expired")
        assert is_refused(running.port, "dora")
        assert [*map(may_declare, ("remote", "ok-secret", "ok-1"))] == [False, False, True]

        write_file(tmp_path / "rules.yaml", {"rules": RULES})
        web.serve("/all", document)
        eventually(lambda: may_declare("remote"))
        assert round_trip_works(Client(running.port, "dora"))


def test_a_source_added_while_it_is_down_comes_into_force_by_itself(rabbit, web, tmp_path):
    with serve(write_settings(tmp_path, amqp(rabbit))) as running:
        with running.reloading("reload_failed"):
            sources = ["users.yaml", polled(web.serve("/users", 503))]
            write_file(running.config, running.settings | {"users": sources})
        with running.reloading():
            web.serve("/users", people("dora"))
        assert round_trip_works(Client(running.port, "dora"))


def test_keys_are_refreshed_and_a_withdrawn_one_ends_its_connections(rabbit, web, tmp_path):
    old, new = Signer(), Signer()
    tokens = {"issuer": ISSUER, "audience": "mq", "jwks": polled(web.serve("/keys", 503))}
    with serve(write_settings(tmp_path, amqp(rabbit), tokens=tokens, workers=2)) as running:
        running.wait_for("source_failed")
        assert round_trip_works(Client(running.port, "alice"))
        with pytest.raises(Refusal, match="CONNECTION_FORCED"):
            drivers.Amqp.connect(running.port, "x", old.token())
        with running.reloading():
            web.serve("/keys", jwks(old, new))
        first, second = (Client(running.port, "x", each.token()) for each in (old, new))
        with running.reloading("reload_failed"):
            write_file(tmp_path / "rules.yaml", "rules: [")
        web.serve("/keys", jwks(new))
        assert is_cut_off(first)
        running.wait_for("revoked", user="tina", reason="the token's key was withdrawn")
        assert round_trip_works(second)


def test_a_token_is_renewed_by_update_secret_or_its_connection_ends(rabbit, web, signer, tmp_path):
    tokens = {"issuer": ISSUER, "audience": "mq", "jwks": {"url": web.serve("/k", jwks(signer))}}

    def update(client, token):
        client.send(method(Connection.UpdateSecret(token, "renewal"), 0))
        return client.receive()

    with serve(write_settings(tmp_path, amqp(rabbit), tokens=tokens)) as running:
        # These go first, so that no first use of anything falls within the brief token's life.
        for bad in (signer.token("eve"), signer.token(life=-5), Signer(kid=signer.kid).token()):
            assert update(Client(running.port, "x", signer.token()), bad).reply_code == 530
        brief = signer.token(life=4)
        renewed = Client(running.port, "x", brief)
        assert isinstance(update(renewed, signer.token()), Connection.UpdateSecretOk)
        left = Client(running.port, "x", brief)
        assert is_cut_off(left)
        running.wait_for("revoked", reason="the login has expired")
        assert round_trip_works(renewed)
        assert is_refused(running.port, "x", brief)


def test_the_commands_read_remote_sources(web, tmp_path):
    test = {"user": "dora", "action": "read", "queue": "ok-1", "expect": "allow"}
    rules = {"url": web.serve("/rules", {"rules": RULES, "tests": [test]})}
    users = {"url": web.serve("/users", people("dora"))}
    config = write_settings(tmp_path, NO_BROKER, user_sources=users, rule_sources=rules)
    assert "1 of 1 tests passed" in mqgate("check", config).stdout
    assert (
        rules["url"] in mqgate("explain", config, "--user", "dora", "read", "queue", "ok-1").stdout
    )
    web.serve("/rules", 404)
    done = mqgate("check", config)
    assert done.returncode == 2
    assert f"cannot use {rules['url']}: the server answered 404" in done.stderr


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"users": {"x": {"password": {"file": "users.yaml"}}}}, "cannot name a local file"),
        ({"users": {"x": {"password": {"env": "HOME"}}}}, "cannot name an environment variable"),
        (people("x") | {"rules": RULES}, "this holds rules"),
        (b"", "the file is empty"),
        (302, "the server answered 302"),
        (304, "the server answered 304"),
        (lambda out: out.write(b"HTTP/1.0 200 OK\r\n\r\nusers: {}"), "to prove it whole"),
        (
            lambda out: out.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nusers: {}"),
            "broke off",
        ),
    ],
)
def test_a_bad_reply_is_refused(web, tmp_path, page, cause):
    sources = ["users.yaml", {"url": web.serve("/users", page)}]
    assert cause in faults(tmp_path, user_sources=sources)
    assert len(web.seen) == 1


def test_a_reply_is_bounded_in_size_and_time(web, tmp_path, monkeypatch):
    def endless(out):
        out.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            out.write(b" " * 65536)

    copies, released = SourceCache(), threading.Event()
    source = {"url": web.serve("/users", people())}
    (source,) = load(write_settings(tmp_path, NO_BROKER, user_sources=source), None, copies).sources
    web.serve("/users", endless)
    with pytest.raises(SourceError, match="larger than 1 MiB"):
        trio.run(HttpSource(source, 2**20).fetch, None)
    web.serve("/users", lambda out: released.wait(60))
    monkeypatch.setattr(config_web, "REQUEST_SECONDS", 0.2)
    with pytest.raises(SourceError, match="no complete answer"):
        trio.run(HttpSource(source).fetch, None)
    released.set()


def test_https_is_verified(pki, tmp_path):
    with website(serving(pki.server, tmp_path)) as site:
        source = {"url": site.serve("/users", people("dora")), "token": "t"}
        assert "TLS failed" in faults(tmp_path, user_sources=source)
        assert not site.seen
        source["tls"] = {"ca": str(pki.ca_file)}
        assert "dora" in load(write_settings(tmp_path, NO_BROKER, user_sources=source)).users.users


def test_no_fault_shows_a_secret_of_a_url(tmp_path, monkeypatch):
    server = f"{HOST}:{free_port()}"
    monkeypatch.setenv("DIRECTORY", f"http://{server}/hidden")
    for source, cause in (
        ({"url": f"http://me:hidden@{server}/u?hidden#hidden"}, f"http://{server}/u: cannot conn"),
        ({"url": {"env": "DIRECTORY"}}, "url in DIRECTORY: cannot connect"),
        ({"url": f"http://{server}/hidden", "name": "staff"}, "staff: cannot connect"),
        ({"url": f"ftp://me:hidden@{server}"}, "starts with https://"),
        ({"url": "http://me:hidden/"}, "starts with https://"),
        ({"url": f"http://{server}", "token": "hidden\nX: y"}, "printable ASCII"),
        (f"http://me:hidden@{server}", "write a URL as {url: …}"),
    ):
        told = faults(tmp_path, user_sources=source)
        assert cause in told
        assert "hidden" not in told


def test_faults_in_the_settings_name_their_cause(web, tmp_path):
    url = web.root + "/users"
    for sources, cause in (
        ({"url": url, "every": "2h", "max_age": "1h"}, "less than max_age"),
        ({"url": url, "evry": "2h"}, "did you mean 'every'"),
        ({"every": "2h"}, "give a url or a plugin"),
        ([{"url": url + "?a"}, {"url": url + "?b"}], "give one a `name`"),
        ([{"url": url}, {"url": url, "every": "1m"}], "named twice"),
        ({"plugin": "ldap"}, "not switched on"),
    ):
        assert cause in faults(tmp_path, user_sources=sources)
    assert not web.seen


def test_plain_http_beyond_loopback_needs_consent():
    # The settings alone are validated, so nothing is dialled.
    url = {"url": "http://directory.invalid/users"}
    with pytest.raises(ValueError, match="plaintext: true"):
        config_web.WebEndpoint.model_validate(url)
    assert config_web.WebEndpoint.model_validate(url | {"plaintext": "true"}).plaintext
