"""Stands in for a `witness`, where the server has no remoting listener for the broker.

Over gRPC a broker tells which topics exist, but not which groups do, nor how it spells retry
topics. A namesake whose topic exists is therefore only a suspect, until a receipt handle shows
that the broker does keep retries under the spelling that the two share.
"""

import time
from collections.abc import Awaitable, Callable

import trio

from mqgate.protocols.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.protocols.rocketmq import names
from mqgate.protocols.rocketmq.grpc.client import Client
from mqgate.protocols.rocketmq.grpc.schema import TOPIC_NOT_FOUND
from mqgate.protocols.rocketmq.retries import Use
from mqgate.protocols.site import Site

_FRESH_SECONDS = 5
_PATIENCE_SECONDS = 5
_MOST_KEPT = 1024


async def existing(site: Site, topics: list[str]) -> list[str]:
    """Those of `topics` that the broker does not deny having. Raises `BrokerUnavailable`."""
    try:
        with trio.fail_after(_PATIENCE_SECONDS), await site.dial() as link:
            client = Client(site, link)
            return [each for each in topics if await client.route_status(each) != TOPIC_NOT_FOUND]
    except (trio.TooSlowError, Disconnected, ProtocolError):
        raise BrokerUnavailable("the broker did not say which topics it has") from None


def _is_possible(use: Use) -> bool:
    try:
        return bool(use.topic and names.consume(*use))
    except ValueError:
        return False


class Lookout:
    def __init__(self, existing: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        # Never forgotten: it has no more entries than the broker has retry topics.
        self.shared: set[Use] = set()
        self._existing = existing
        self._suspects: dict[Use, tuple[float, list[Use]]] = {}

    def recent(self, use: Use) -> list[Use] | None:
        if "_" not in use.group + use.topic:
            return []
        fresh_until, suspects = self._suspects.get(use, (0, []))
        return suspects if time.monotonic() < fresh_until else None

    async def rivals(self, use: Use) -> list[Use]:
        others = {other.topic: other for other in use.namesakes() if _is_possible(other)}
        suspects = [others[topic] for topic in await self._existing(list(others))]
        if len(self._suspects) >= _MOST_KEPT:
            self._suspects.clear()
        self._suspects[use] = time.monotonic() + _FRESH_SECONDS, suspects
        return suspects
