"""Settings of a WebSocket listener that let in too many pages, or not those that were meant."""

from collections.abc import Iterator

from mqgate.config import Listener
from mqgate.policy.rule import ANY
from mqgate.runtime.frontend import Finding


def of_listener(listener: Listener) -> Iterator[Finding]:
    if (settings := listener.websocket) is None:
        return
    takes_certificates = listener.tls and listener.tls.user_from
    if takes_certificates or listener.anonymous:
        login = "by a certificate" if takes_certificates else "as the anonymous user"
        remedy = "list your pages in websocket.origins"
        if settings.origins is None:
            yield Finding("warning", f"no web page can log in {login}", remedy)
        elif ANY in settings.origins:
            yield Finding("warning", f"any site that a browser visits can log in {login}", remedy)
    if any(network.prefixlen == 0 for network in settings.forwarded_from):
        remedy = "list only the reverse proxies in websocket.forwarded_from"
        yield Finding("problem", "any client can choose the address that is checked", remedy)
