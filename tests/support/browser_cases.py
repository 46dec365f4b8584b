"""What a browser must be able to do, and not do, through mqgate in front of any broker."""

import contextlib

import trustme

from tests.support.browser import page_with_clients
from tests.support.gate import gate
from tests.support.processes import HOST

USERS = {"alice": {"password": "alice-pw"}, "visitor": {}}
STOMP_LOGIN = {"login": "alice", "passcode": "alice-pw"}


class Shop:
    """A page, and listeners `mqtt` and `stomp` with TLS, and `…-kiosk` that list its origin."""

    def __init__(self, page, running):
        self._page, self._ports = page, running.ports

    def run(self, function, listener, *arguments):
        url = f"{'ws' if 'kiosk' in listener else 'wss'}://{HOST}:{self._ports[listener]}/ws"
        return self._page.evaluate(function, [url, *arguments])


@contextlib.contextmanager
def shop(folder, listeners, rules):
    """The rules allow the topics `shop/#`, and nothing else."""
    trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    (folder / "site").mkdir()
    with page_with_clients(folder / "site") as (page, origin):
        secure = {"websocket": True, "tls": {"cert": "tls.pem", "key": "tls.pem"}}
        kiosk = {"websocket": {"path": "/ws", "origins": origin}}
        every = [
            {**each, **keys, "name": each["protocol"] + suffix, "anonymous": "visitor"}
            for each in listeners
            for suffix, keys in (("", secure), ("-kiosk", kiosk))
        ]
        with gate(folder, every, USERS, rules) as running:
            yield Shop(page, running)


@contextlib.contextmanager
def _only_the_kiosks_news_arrives(watcher):
    """`watcher` is a paho client at the broker itself."""
    watcher.subscribe("shop/news", "vault/news")
    yield
    assert watcher.receive() == ("shop/news", b"from a page")
    watcher.publish("shop/news", b"end")
    assert watcher.receive() == ("shop/news", b"end")


def mqtt_js(shop, level, watcher):
    login = {"username": "alice", "password": "alice-pw", "protocolVersion": level}
    no_login = {"protocolVersion": level}
    assert shop.run("mqttEcho", "mqtt", login, f"shop/echo/{level}") == [5, 400_000]
    with _only_the_kiosks_news_arrives(watcher):
        refusal = "Publish error: Not authorized" if level == 5 else "closed"
        assert shop.run("mqttPublish", "mqtt", login, "vault/news") == refusal
        assert "Connection refused" in shop.run("mqttPublish", "mqtt", no_login, "shop/news")
        assert shop.run("mqttPublish", "mqtt-kiosk", no_login, "shop/news") == "acknowledged"


def stomp_js(shop, watcher):
    assert shop.run("stompEcho", "stomp", STOMP_LOGIN, "/topic/shop.echo") == [True, True]
    with _only_the_kiosks_news_arrives(watcher):
        assert shop.run("stompSend", "stomp", STOMP_LOGIN, "/topic/vault.news").startswith("ERROR")
        assert shop.run("stompSend", "stomp", {}, "/topic/shop.news").startswith("ERROR")
        assert shop.run("stompSend", "stomp-kiosk", {}, "/topic/shop.news") == "acknowledged"
