"""Asks brokers who uses their retry topics, and how they are set.

The broker is the only record, so restarts and further copies of mqgate all see the same.
"""

import re
import time
from collections.abc import Callable, Iterable

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.rocketmq import names
from mqgate.brokers.rocketmq.remoting import messages, wire
from mqgate.brokers.rocketmq.remoting.directory import Directory
from mqgate.brokers.rocketmq.remoting.line import Line
from mqgate.brokers.rocketmq.remoting.messages import Stored
from mqgate.brokers.rocketmq.remoting.wire import Command
from mqgate.brokers.rocketmq.retries import Use
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.listener_context import ListenerContext

# A group that has only just appeared needs longer than this to have a message retried.
FRESH_SECONDS = 1.0

# Asking for one group would create it, so all are listed.
_TOPICS, _SETTINGS, _GROUPS, _GROUPS_OF_TOPIC, _TOPICS_OF_GROUP = 21, 26, 201, 300, 343
_BY_KEY, _BY_OFFSET, _TOPIC_SETTINGS = 12, 33, 351
# A broker finds no more by one key. Each of a transaction's 15 checks adds a copy of its message.
MAX_HALF_MESSAGES = 64
_LISTED = re.compile(r'(?<=[\[,])"([^"]+)"(?=[\],])')
_WORDS = {
    _TOPICS: re.compile(r'"topicName":"%RETRY%([^"+]+)"'),  # only retry topics, less their prefix
    _SETTINGS: re.compile(r"(?m)^\w+=(?:true|false)"),
    _GROUPS: re.compile(r'"groupName":"([^"]+)"'),
    _GROUPS_OF_TOPIC: _LISTED,
    _TOPICS_OF_GROUP: _LISTED,
}
_RETRIES_APART = {"enableRetryTopicV2=true", "retrieveMessageFromPopRetryTopicV1=false"}
_RECALLS_BY_ID = {"appendTopicForTimerDeleteKey=false", "timerRocksDBEnable=true"}


class Census:
    """The `Witness` for one broker. All of a listener's connections share it."""

    def __init__(self, context: ListenerContext, address: Endpoint | None) -> None:
        self.line = Line(context, address, [])
        self._asking = trio.Lock()
        self._fresh_until = 0.0
        self._answers: dict[tuple[object, ...], frozenset[str]] = {}
        self._rivals: dict[Use, list[Use]] = {}

    def recent(self, use: Use) -> list[Use] | None:
        return self._rivals.get(use) if time.monotonic() < self._fresh_until else None

    async def rivals(self, use: Use) -> list[Use]:
        """A group gets an offset in a topic at its first pop there, before any message."""
        async with self._asking:
            found = self._rivals[use] = await self._in_use(await self._sharing(use))
            return found

    async def poppers(self, use: Use) -> list[Use]:
        """The rivals that are seen to draw on the retry topic: no group that only pulls."""
        async with self._asking:
            return [other for other in await self._sharing(use) if await self._has_retried(other)]

    async def topics_of(self, group: str) -> frozenset[str]:
        async with self._asking:
            await self._settings()
            return await self._ask(_TOPICS_OF_GROUP, group=group)

    async def shared_retry_topics(self, group: str) -> list[str]:
        """Those in which this group's pops were retried, and which another's pops would draw on."""
        async with self._asking:
            await self._settings()
            found = []
            for topic in await self._ask(_TOPICS_OF_GROUP, group=group):
                use = Use(group, names.popped(group, topic))
                if use.topic != topic and any(other.topic for other in await self._sharing(use)):
                    found.append(topic)
            return found

    async def has_topic(self, topic: str) -> bool:
        reply = await self.line.call(Command(_TOPIC_SETTINGS, {"topic": topic}))
        return reply.code == wire.SUCCESS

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
                others = await self._in_use(use.namesakes())
                if others and (may_start(use) or await self._has_offsets(use)):
                    found += others
            return found

    async def scopes_recalls(self) -> bool:
        """Brokers from before these settings always go by topic and id."""
        async with self._asking:
            return _RECALLS_BY_ID.isdisjoint(await self._settings())

    async def _sharing(self, use: Use) -> list[Use]:
        return [] if await self._settings() >= _RETRIES_APART else use.namesakes()

    async def _in_use(self, uses: list[Use]) -> list[Use]:
        return [use for use in uses if await self._is_active(use) or await self._has_retried(use)]

    async def _is_active(self, use: Use) -> bool:
        if not (groups := await self._ask(_GROUPS)):  # a broker always has some of its own
            raise BrokerUnavailable("the broker did not list its groups")
        return use.group in groups and (not use.topic or await self._has_offsets(use))

    async def _has_offsets(self, use: Use) -> bool:
        return use.topic in await self._ask(_TOPICS_OF_GROUP, group=use.group)

    async def _has_retried(self, use: Use) -> bool:
        """Whether pops have drawn on the retry topic. That offset outlasts a deleted group."""
        if not use.topic:
            return False
        return use.group in await self._ask(_GROUPS_OF_TOPIC, topic=use.retry_topic)

    async def _settings(self) -> frozenset[str]:
        """Every question starts here, so this is where old answers are dropped."""
        if time.monotonic() >= self._fresh_until:
            self._answers, self._rivals = {}, {}
            await self._ask(_SETTINGS)
            self._fresh_until = time.monotonic() + FRESH_SECONDS
        return self._answers[(_SETTINGS,)]

    async def _ask(self, code: int, **fields: str) -> frozenset[str]:
        question = code, *fields.values()
        if question not in self._answers:
            reply = await self.line.call(Command(code, fields))
            if reply.code != wire.SUCCESS:
                raise BrokerUnavailable(f"the broker answers request {code} with {reply.code}")
            words = _WORDS[code].findall(reply.body.decode(errors="replace"))
            self._answers[question] = frozenset(words)
        return self._answers[question]


class Censuses:
    """Each broker's census, and the `ClusterWitness`."""

    def __init__(self, context: ListenerContext, directory: Directory) -> None:
        self._context = context
        self._directory = directory
        self._each: dict[Endpoint | None, Census] = {}

    def of(self, address: Endpoint | None) -> Census:
        if address not in self._each:
            self._each[address] = Census(self._context, address)
        return self._each[address]

    def recent(self, use: Use) -> list[Use] | None:
        known = [census.recent(use) for census in self._masters()]
        if not known or None in known:
            return None
        return [rival for rivals in known for rival in rivals or ()]

    async def rivals(self, use: Use) -> list[Use]:
        return [rival for census in await self._all() for rival in await census.rivals(use)]

    async def topics_of(self, group: str) -> frozenset[str]:
        return frozenset().union(*[await census.topics_of(group) for census in await self._all()])

    async def stored_at(self, broker: str, offset: int) -> Stored:
        await self._all()
        directory, address = self._directory, None
        if directory.is_name_server is not False:
            if not (replicas := [each for each in directory.addresses if each.name == broker]):
                raise BrokerUnavailable("the name server does not know the message's broker")
            address = directory.addresses[min(replicas)]
        request = Command(_BY_OFFSET, {"offset": str(offset)})
        reply = await self.of(address).line.call(request, largest=wire.MAX_FRAME_BYTES)
        return messages.read_stored(reply.body)

    async def half_messages(self, transaction_id: str) -> list[Stored]:
        query = {"topic": messages.HALF_TOPIC, "key": transaction_id, "beginTimestamp": "0"}
        query |= {"endTimestamp": str(2**63 - 1), "maxNum": str(MAX_HALF_MESSAGES)}
        found: list[Stored] = []
        for census in await self._all():
            reply = await census.line.call(Command(_BY_KEY, dict(query)))
            if reply.code not in (wire.SUCCESS, wire.NOT_FOUND):
                raise BrokerUnavailable(f"the broker answers request {_BY_KEY} with {reply.code}")
            found += (message for message, _ in messages.each_stored(reply.body))
        if len(found) >= MAX_HALF_MESSAGES:
            raise ValueError("too many transactions have this id")
        return found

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
