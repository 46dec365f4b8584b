"""Which proxy the environment names for an https request.

httpx can read the environment too, but takes each entry of NO_PROXY for a URL: it fails on an IPv6
block, and ignores an IPv4 one.
"""

import contextlib
import ipaddress
from urllib.request import getproxies_environment

from mqgate.addresses import Endpoint, parse_ip


def proxy_for(server: Endpoint) -> str | None:
    """The URL in HTTPS_PROXY or ALL_PROXY, unless NO_PROXY covers `server`."""
    variables = getproxies_environment()
    proxy = (variables.get("https") or variables.get("all", "")).strip()
    exceptions = variables.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_covers(entry, server) for entry in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, server: Endpoint) -> bool:
    """An entry that makes no sense covers nothing: it may be meant for another program."""
    host = entry.removeprefix("https://").removeprefix("all://").rstrip("/")
    with contextlib.suppress(ValueError):
        host, port = Endpoint.parse(host)
        if port != server.port:
            return False
    if host == "*":
        return True
    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(host.replace("[", "").replace("]", ""), strict=False)
        return parse_ip(server.host) in network
    name, domain = server.host.rstrip("."), host.removeprefix("*").rstrip(".")
    return name == domain or name.endswith(f".{domain.removeprefix('.')}")
