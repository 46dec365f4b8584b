"""An issuer begins to sign with a key that mqgate has not fetched."""

import contextlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import trio

from mqgate.config import SourceCache, load
from mqgate.server import source_refresher
from tests.conformance.adapters import Amqp, Kafka, OpenWire, Stomp
from tests.conformance.server import InProcessServer
from tests.support.drivers.base import Refusal
from tests.support.gate import gate, write_file, write_files
from tests.support.stand_ins import stand_in
from tests.system.logins.helpers import NO_BROKER, RULES, USERS, write_settings
from tests.system.logins.issuing import ISSUER, Signer, jwks, trusting

ANYTHING = [{"groups": "team", "allow": "all", "resource": "ok-*", "brokers": "*"}]
# What tells each protocol's clients to try again.
TOLD_TO_RETRY = {
    Amqp: "CONNECTION_FORCED.*try again",
    Kafka: "ConnectionResetError",
    OpenWire: "ConnectionError.*try again",  # and not a security exception
    Stomp: "try again",
}


def from_url(web, *signers):
    source = {"url": web.serve("/keys", jwks(*signers)), "every": "1h"}
    return {"issuer": ISSUER, "audience": "mq", "jwks": source}


@pytest.mark.parametrize("adapter", [each() for each in TOLD_TO_RETRY], ids=str)
def test_an_unknown_key_is_refused_in_a_way_that_clients_retry(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr("mqgate.runtime.login.KEY_WAIT_SECONDS", 0)
    old, new = Signer(), Signer()
    tokens, expected = trusting(tmp_path, old), TOLD_TO_RETRY[type(adapter)]
    with adapter.stand_in() as broker:
        config = write_files(tmp_path, broker.listener, USERS, ANYTHING, tokens=tokens)
        with InProcessServer(config, adapter.driver) as server:
            with pytest.raises((Refusal, ConnectionError)) as told:
                server.connect("tina", new.token()).send("ok-1", b"too early")
            assert re.search(expected, repr(told.value))
            if adapter.second_login:
                client = server.connect("tina", old.token())
                with pytest.raises((Refusal, ConnectionError, AssertionError)) as told:
                    adapter.log_in_again(client, "tina", new.token())
                assert re.search(expected, repr(told.value))
            assert not any(b"too early" in each.received for each in broker.connections)
            write_file(tmp_path / tokens["jwks"], json.dumps(jwks(old, new)))
            server.reload()
            server.connect("tina", new.token()).send("ok-1", b"served")


def test_a_login_waits_for_its_key(tmp_path, monkeypatch):
    monkeypatch.setattr("mqgate.runtime.login.KEY_WAIT_SECONDS", 30)
    new, tokens = Signer(), trusting(tmp_path, Signer())
    with stand_in("amqp") as broker, ThreadPoolExecutor() as pool:
        config = write_files(tmp_path, broker.listener, USERS, RULES, tokens=tokens)
        with InProcessServer(config, Amqp.driver) as server:
            client = pool.submit(server.connect, "tina", new.token())
            server.wait_for("token_key_unknown", issuer=ISSUER)
            write_file(tmp_path / tokens["jwks"], json.dumps(jwks(new)))
            server.reload()
            client.result().send("ok-1", b"served")
            assert not server.events("login_failed")


def test_an_unknown_key_in_any_worker_causes_a_poll(web, tmp_path):
    old, new = Signer(), Signer()
    with (
        stand_in("amqp") as broker,
        gate(tmp_path, broker.listener, USERS, RULES, tokens=from_url(web, old), workers=2) as it,
    ):
        web.serve("/keys", jwks(old, new))
        with Amqp.driver.connect(it.port, "tina", old.token()):
            assert len(web.seen) == 1
        with it.reloading(), contextlib.suppress(Refusal), Amqp.driver(it.port) as first:
            first.log_in("tina", new.token())
        with Amqp.driver.connect(it.port, "tina", new.token()):
            assert len(web.seen) == 2


async def test_early_polls_are_spaced_out_and_none_is_forgotten(
    web, tmp_path, monkeypatch, autojump_clock, nursery
):
    cache, polls = SourceCache(), []
    config = write_settings(tmp_path, NO_BROKER, tokens=from_url(web, Signer()))
    supervisor = SimpleNamespace(snapshot=load(config, None, cache), observers=[])
    [copy] = cache.held.values()

    async def refresh():
        polls.append(trio.current_time())

    copy.refresh, copy.asked, copy.confirmed = refresh, 0, 0
    clock = SimpleNamespace(monotonic=trio.current_time, time=time.time)
    monkeypatch.setattr(source_refresher, "time", clock)
    nursery.start_soon(source_refresher.SourceRefresher(supervisor, cache, None).run)
    [observe] = supervisor.observers
    for _ in range(1200):
        observe("token_key_unknown", {"issuer": ISSUER})
        await trio.sleep(0.01)
    await trio.sleep(60)
    assert polls == pytest.approx([0, 5, 10, 15], abs=0.5)
