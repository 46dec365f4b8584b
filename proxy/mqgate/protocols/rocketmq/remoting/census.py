"""Asks brokers who uses their retry topics, and how they are set.

The broker is the only record, so restarts and further copies of mqgate all see the same.
"""

import re
import time
from collections.abc import Callable, Iterable

import trio

from mqgate.addresses import Endpoint
from mqgate.protocols.errors import BrokerUnavailable
from mqgate.protocols.rocketmq import names
from mqgate.protocols.rocketmq.remoting import wire
from mqgate.protocols.rocketmq.remoting.directory import Directory
from mqgate.protocols.rocketmq.remoting.line import Line
from mqgate.protocols.rocketmq.remoting.wire import Command
from mqgate.protocols.rocketmq.retries import Use
from mqgate.protocols.site import Site

# A group that has only just appeared needs longer than this to have a message retried.
FRESH_SECONDS = 1.0

# Asking for one group would create it, so all are listed.
_TOPICS, _SETTINGS, _GROUPS, _TOPICS_OF_GROUP = 21, 26, 201, 343
_WORDS = {
    _TOPICS: re.compile(r'"topicName":"%RETRY%([^"+]+)"'),  # only retry topics, less their prefix
    _SETTINGS: re.compile(r"(?m)^\w+=(?:true|false)"),
    _GROUPS: re.compile(r'"groupName":"([^"]+)"'),
    _TOPICS_OF_GROUP: re.compile(r'(?<=[\[,])"([^"]+)"(?=[\],])'),
}
_RETRIES_APART = {"enableRetryTopicV2=true", "retrieveMessageFromPopRetryTopicV1=false"}
_RECALLS_BY_ID = {"appendTopicForTimerDeleteKey=false", "timerRocksDBEnable=true"}


class Census:
    """The `Witness` for one broker. All of a listener's connections share it."""

    def __init__(self, site: Site, address: Endpoint | None) -> None:
        self.line = Line(site, address, [])
        self._asking = trio.Lock()
        self._fresh_until = 0.0
        self._answers: dict[tuple[int, str], frozenset[str]] = {}
        self._rivals: dict[Use, list[Use]] = {}

    def recent(self, use: Use) -> list[Use] | None:
        return self._rivals.get(use) if time.monotonic() < self._fresh_until else None

    async def rivals(self, use: Use) -> list[Use]:
        """A group gets an offset in a topic at its first pop there, before any message."""
        async with self._asking:
            found = await self._in_use(await self._of_known_groups(use.namesakes()))
            self._rivals[use] = found
            return found

    async def poppers(self, use: Use) -> list[Use]:
        """The rivals that are seen to draw on the retry topic: no group that only pulls."""
        async with self._asking:
            return [
                other
                for other in await self._of_known_groups(use.namesakes())
                if other.topic and await self._has_offsets(other, use.retry_topic)
            ]

    async def bystanders(self, topic: str, may_start: Callable[[Use], bool]) -> list[Use]:
        """The namesakes whose retries would be deleted along with `topic`.

        The broker deletes the retry topic, in both spellings, of each group that has an offset in
        `topic`. A use that `may_start` could get one between this answer and the deletion.
        """
        async with self._asking:
            settings, found = await self._settings(), list[Use]()
            if "clearRetryTopicWhenDeleteTopic=false" in settings or topic.startswith(names.RETRY):
                return found
            ending = f"_{topic}"
            for name in await self._ask(_TOPICS):
                if not name.endswith(ending, 1):
                    continue
                use = Use(name.removesuffix(ending), topic)
                others = await self._in_use(await self._listed(use.namesakes()))
                if others and (may_start(use) or await self._has_offsets(use, topic)):
                    found += others
            return found

    async def scopes_recalls(self) -> bool:
        """Brokers from before these settings always go by topic and id."""
        async with self._asking:
            return _RECALLS_BY_ID.isdisjoint(await self._settings())

    async def _of_known_groups(self, uses: list[Use]) -> list[Use]:
        if await self._settings() >= _RETRIES_APART or not uses:
            return []
        return await self._listed(uses)

    async def _listed(self, uses: list[Use]) -> list[Use]:
        if not (groups := await self._ask(_GROUPS)):  # a broker always has some of its own
            raise BrokerUnavailable("the broker did not list its groups")
        return [use for use in uses if use.group in groups]

    async def _in_use(self, uses: list[Use]) -> list[Use]:
        return [
            use
            for use in uses
            if not use.topic or await self._has_offsets(use, use.topic, use.retry_topic)
        ]

    async def _has_offsets(self, use: Use, *topics: str) -> bool:
        return not (await self._ask(_TOPICS_OF_GROUP, use.group)).isdisjoint(topics)

    async def _settings(self) -> frozenset[str]:
        """Every question starts here, so this is where old answers are dropped."""
        if time.monotonic() >= self._fresh_until:
            self._answers, self._rivals = {}, {}
            await self._ask(_SETTINGS)
            self._fresh_until = time.monotonic() + FRESH_SECONDS
        return self._answers[_SETTINGS, ""]

    async def _ask(self, code: int, group: str = "") -> frozenset[str]:
        if (code, group) not in self._answers:
            reply = await self.line.call(Command(code, {"group": group} if group else {}))
            if reply.code != wire.SUCCESS:
                raise BrokerUnavailable(f"the broker answers request {code} with {reply.code}")
            words = _WORDS[code].findall(reply.body.decode(errors="replace"))
            self._answers[code, group] = frozenset(words)
        return self._answers[code, group]


class Censuses:
    """Each broker's census, and the `Witness` for all of them together."""

    def __init__(self, site: Site, directory: Directory) -> None:
        self._site = site
        self._directory = directory
        self._each: dict[Endpoint | None, Census] = {}

    def of(self, address: Endpoint | None) -> Census:
        if address not in self._each:
            self._each[address] = Census(self._site, address)
        return self._each[address]

    def recent(self, use: Use) -> list[Use] | None:
        known = [census.recent(use) for census in self._masters()]
        if not known or None in known:
            return None
        return [rival for rivals in known for rival in rivals or ()]

    async def rivals(self, use: Use) -> list[Use]:
        return [rival for census in await self._all() for rival in await census.rivals(use)]

    async def scopes_recalls(self) -> bool:
        return all([await census.scopes_recalls() for census in await self._all()])

    def close(self, keeping: Iterable[Endpoint | None] = ()) -> None:
        for address in self._each.keys() - keeping:
            self._each.pop(address).line.close()

    def _masters(self) -> list[Census]:
        directory = self._directory
        if directory.is_name_server is False:
            return [self.of(None)]
        return [self.of(address) for address in directory.masters]

    async def _all(self) -> list[Census]:
        if not self._masters():
            await self._directory.refresh()
        if not (masters := self._masters()):
            raise BrokerUnavailable("the name server knows no broker")
        return masters
