"""The versions of each request that one broker offers."""

import functools

from mqgate.errors import BrokerUnavailable
from mqgate.wire.kafka.codec import Message, requests

# Of the requests that mqgate itself sends. Metadata v0 cannot ask for the brokers alone.
_OLDEST_USABLE = {"Metadata": 1}
_NONE = range(0)


class BrokerVersions:
    """Asked for on each connection, since a cluster's brokers differ during an upgrade."""

    __slots__ = ("_ranges",)

    def __init__(self, response: Message) -> None:
        """From an ApiVersions response."""
        if response.error_code:
            raise BrokerUnavailable(
                f"the broker answers ApiVersions with error {response.error_code}"
            )
        self._ranges = _shared(
            tuple((each.api_key, each.min_version, each.max_version) for each in response.api_keys)
        )

    def newest(self, key: int) -> int:
        """By API key. -1 if the broker lacks that API."""
        return self._ranges.get(key, _NONE).stop - 1

    def offers(self, api: str, at_least: int = 0) -> bool:
        return self.newest(requests(api).schema.api_key) >= at_least

    def nearest(self, api: str, wanted: int) -> int:
        """The version in which to send a request of mqgate's own."""
        schema, oldest = requests(api).schema, _OLDEST_USABLE.get(api, 0)
        offered = self._ranges.get(schema.api_key, _NONE)
        usable = range(max(offered.start, oldest), min(offered.stop, schema.last_version + 1))
        if not usable:
            raise BrokerUnavailable(
                f"the broker lacks {api} v{oldest} to v{schema.last_version}, which mqgate needs"
            )
        return min(max(wanted, usable[0]), usable[-1])


@functools.lru_cache(16)
def _shared(entries: tuple[tuple[int, int, int], ...]) -> dict[int, range]:
    """One table for all the connections to brokers of one release. It takes some 8 KiB."""
    return {key: range(oldest, newest + 1) for key, oldest, newest in entries}
