"""What a request needs because it reaches a retry or dead-letter topic.

Such a topic's name stands only for its group. The messages in it stay those of the topics that they
came from, so reading, adding or discarding one needs `read` on its origin too.
"""

from collections.abc import Iterable

from mqgate.brokers.rocketmq import broker_info, origins, permissions, retries
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting import messages, offsets
from mqgate.brokers.rocketmq.remoting.info_cache import BrokerInfoCache
from mqgate.brokers.rocketmq.remoting.messages import Stored
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.policy import Request
from mqgate.runtime.session import Session


def _not_denied(action: str, topics: Iterable[str]) -> Required:
    reading = origins.reading(topics)
    return tuple(need._replace(action=action, unless_denied=True) for need in reading)


def _with_namespace(origin: str, group: str, consumed: set[str]) -> str:
    """Java's orderly consumer leaves its namespace out of an origin, and so names another topic.

    It can hand a message back before its first commit, when `consumed` has neither name.
    """
    namespace, separator, _ = group.partition("%")
    full_name = f"{namespace}%{origin}"
    is_bare = "%" not in origin and origin not in consumed
    return full_name if separator and (full_name in consumed or is_bare) else origin


class RetryGuard:
    """Its coroutines raise `ValueError` if the user may not read a colliding group's retries."""

    __slots__ = ("_info", "_session")

    def __init__(self, session: Session, info: BrokerInfoCache) -> None:
        self._session = session
        self._info = info

    def is_plain(self, use: RetryUse) -> bool:
        return broker_info.is_plain(self._info, use)

    async def popping(self, use: RetryUse) -> Required:
        return await broker_info.popping(self._session, self._info, use)

    async def receiving(self, stored: bytes, pop: RetryUse | None) -> Required:
        # Another group may have come to use the same retry topic while a pop waited.
        needs = await self.popping(pop) if pop else ()
        return needs + origins.reading(messages.origins_in(stored, pop))

    async def discarding_unseen(self, topics: Iterable[str]) -> Required:
        """To acknowledge in these topics, or to set a group's filter on them."""
        each = [await broker_info.taking(self._info, topic) for topic in topics]
        return tuple(need for needs in each for need in needs)

    async def committing(self, group: str, topic: str, queue: int, offset: int) -> Required:
        found, saw_all = await offsets.passed_over(self._info.control, group, topic, queue, offset)
        if not saw_all:  # such as those that have yet to arrive
            await self._check_poppers(topic)
            found |= await broker_info.sources(self._info, topic)
        return origins.reading(found)

    async def handing_back(self, group: str, message: Stored) -> Required:
        # What the broker will note in the copy, whether that is retried or dead-lettered.
        noted = {origins.HANDED_BACK_FROM: message.topic}
        noted |= messages.read_properties(message.properties)
        return await self._adding(
            permissions.RETRY + group, origins.of(permissions.DEAD_LETTERS + group, noted)
        )

    async def sending(self, topic: str, fields: dict[str, str], key: str) -> Required:
        """A consumer may hand a message back by a send. `fields[key]` has its properties."""
        properties = messages.read_properties(fields.get(key, ""))
        if noted := properties.get(origins.HANDED_BACK_FROM):
            consumed = await broker_info.sources(self._info, topic)
            if (meant := _with_namespace(noted, origins.owner(topic) or "", consumed)) != noted:
                properties[origins.HANDED_BACK_FROM] = meant
                fields[key] = messages.write_properties(properties)
        return await self._adding(topic, origins.of(topic, properties))

    async def _adding(self, topic: str, came_from: list[str]) -> Required:
        """The group's consumers take whatever they find there for one of their own messages.

        So does a colliding group. An ordinary retry needs no allow on the group's other topics,
        because offsets outlast subscriptions. But any member can commit an offset and so make
        its own topic one of the group's, which is why a deny on the others still holds.
        """
        await self._check_poppers(topic)
        wanted = set(came_from)
        if use := retries.owner(topic):
            wanted |= {
                collision.topic for collision in await self._info.retry_topic_collisions(use)
            }
        consumed = await broker_info.sources(self._info, topic)
        if not (came_from and consumed.issuperset(came_from)):
            wanted |= consumed
        return origins.reading(wanted) + _not_denied("read", consumed - wanted)

    async def managing(self, action: str, topic: str) -> Required:
        """To alter or delete a topic. A deny of that on what its group consumes holds here too."""
        await self._check_poppers(topic)
        return _not_denied(action, await broker_info.sources(self._info, topic))

    async def removing_offsets(self, groups: Iterable[str]) -> Required:
        """A group's offsets are what ties its retries and dead letters to its topics."""
        needs: list[Request] = []
        for group in groups:
            if shared := await self._info.shared_retry_topics(group):
                raise ValueError(
                    f"delete the topic {min(shared)} first: without this group's offset there,"
                    " a group with a similar name could pop its messages"
                )
            needs += await self.managing("delete", permissions.DEAD_LETTERS + group)
        return tuple(dict.fromkeys(needs))

    async def deleting(self, topic: str) -> Required:
        """The broker deletes the retry topics of a topic's pops along with it."""
        session = self._session

        def may(needs: Required) -> bool:
            return all(map(session.would_allow, needs))

        needs = await self.managing("delete", topic)
        for other in await self._info.deleted_along_with(topic, lambda use: may(use.needs)):
            if may(deleting_group := permissions.group("delete", other.group)):
                needs += deleting_group
            else:
                retries.check(session, [other])
        return needs

    async def _check_poppers(self, topic: str) -> None:
        if use := retries.owner(topic):
            retries.check(self._session, await self._info.poppers(use))
