"""Ports of a broker that let a client go round the proxy.

A broker on this host is looked up in the kernel's table of listening sockets, which tells who else
can reach it. One elsewhere is dialled, which only tells that this host can.
"""

import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio

from mqgate.addresses import Endpoint, IPAddress, parse_ip
from mqgate.config import Listener, Settings
from mqgate.runtime.frontend import Finding

_DIAL_SECONDS = 2
_TABLES = {"/proc/net/tcp": socket.AF_INET, "/proc/net/tcp6": socket.AF_INET6}
_LISTEN = "0A"  # the state of a listening socket in those tables


async def examine(
    settings: Settings, listener: Listener, bypass_ports: Iterable[tuple[str, Endpoint]]
) -> list[Finding]:
    descriptions = {endpoint: what for what, endpoint in bypass_ports}
    descriptions |= dict.fromkeys(listener.upstream.address, "client port")
    own = [(each.listen, each.ports) for each in settings.listeners]
    own += (
        [(settings.admin.listen, frozenset({settings.admin.listen.port}))] if settings.admin else []
    )
    bound = [
        (address, port)
        for address, port in _listening()
        if not any(port in ports and listen.host == str(address) for listen, ports in own)
    ]
    is_local = {
        host: await _is_local(host) for host in {endpoint.host for endpoint in descriptions}
    }
    found: dict[Endpoint, Finding] = {}

    async def try_port(endpoint: Endpoint) -> None:
        if await _accepts(endpoint):
            what = descriptions[endpoint]
            text = f"the broker's {what} {endpoint} is open to this host, and maybe others"
            remedy = "have a firewall or a network policy admit only mqgate and the broker's peers"
            found[endpoint] = Finding("warning", text, remedy)

    async with trio.open_nursery() as nursery:
        for endpoint, what in descriptions.items():
            if not is_local[endpoint.host]:
                nursery.start_soon(try_port, endpoint)
            elif open_at := [a for a, port in bound if port == endpoint.port and not a.is_loopback]:
                where = ", ".join(str(Endpoint(str(each), endpoint.port)) for each in open_at)
                # Another program may hold a usual port, but the upstream is surely the broker.
                found[endpoint] = Finding(
                    "problem" if endpoint in listener.upstream.address else "warning",
                    f"the broker's {what} is open beside the proxy, on {where}",
                    "bind it to 127.0.0.1 in the broker's settings, turn it off, or firewall it",
                )
    findings = [found[endpoint] for endpoint in descriptions if endpoint in found]
    return findings or [Finding("ok", "none of the broker's usual ports is open beside the proxy")]


def _listening() -> Iterator[tuple[IPAddress, int]]:
    for name, family in _TABLES.items():
        table = Path(name)
        for line in table.read_text().splitlines()[1:] if table.exists() else ():
            _, local, _, state, *_ = line.split()
            if state == _LISTEN:
                words, _, port = local.partition(":")
                packed = b"".join(
                    int(words[at : at + 8], 16).to_bytes(4, sys.byteorder)
                    for at in range(0, len(words), 8)
                )
                yield parse_ip(socket.inet_ntop(family, packed)), int(port, 16)


async def _is_local(host: str) -> bool:
    """Only an address of this host can be bound."""
    try:
        family, *_, address = (await trio.socket.getaddrinfo(host, 0))[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, UnicodeError):
        return False
    return True


async def _accepts(endpoint: Endpoint) -> bool:
    try:
        with trio.fail_after(_DIAL_SECONDS):
            await (await trio.open_tcp_stream(*endpoint)).aclose()
    except (OSError, UnicodeError, trio.TooSlowError):
        return False
    return True
