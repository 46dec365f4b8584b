"""The names of topics that a request gives by id. Rules know only names.

An id belongs to one name for ever: a topic cannot be renamed, and one that is made again gets a new
id. So a remembered name is never wrong, and the broker itself refuses the id of a deleted topic.

Never forward an id that has no name here. The broker may learn of it a moment later.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar
from uuid import UUID

import trio

from mqgate.brokers.kafka.protocol.call import Call
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message
from mqgate.wire.kafka.framing import UUID_BYTES

T = TypeVar("T")
TopicId = UUID | None  # None is the id of zeros, which no topic has

FIRST_METADATA_BY_ID = 12
# After this, a deleted topic's id is "unknown" even to a user who is denied its name, as at Kafka.
_NAME_SECONDS = 60.0
# After a look-up that left an id without a name, a connection's next one waits this long.
RETRY_SECONDS = 0.1
_MAX_REMEMBERED_FAILURES = 64  # for each connection


class TopicNames(NamedTuple):
    names: dict[TopicId, str]
    hidden: set[TopicId]  # the broker does not let this connection's account describe them

    def refusal_code(self, topic_id: TopicId) -> int:
        """For an id that is not forwarded: because it has no name, or its name is denied."""
        exists = topic_id in self.names or topic_id in self.hidden
        return codes.TOPIC_DENIED if exists else codes.UNKNOWN_TOPIC_ID


def from_bytes(raw: bytes) -> TopicId:
    return UUID(bytes=raw) if any(raw) else None


def to_bytes(topic_id: TopicId) -> bytes:
    return topic_id.bytes if topic_id else bytes(UUID_BYTES)


async def look_up(call: Call, ids: Iterable[TopicId]) -> TopicNames:
    """Sends at most one Metadata request, on the client's own connection to the broker."""
    state, now = call.state, call.session.now()
    found = TopicNames({}, set())
    missing: dict[UUID, None] = {}
    for topic_id in ids:
        await call.pace()
        if topic_id:
            name, until = call.cluster.topic_names.get((state.own_account, topic_id)) or ("", now)
            if now < until:
                found.names[topic_id] = name
            else:
                missing[topic_id] = None
    if not missing:
        return found
    if now < state.next_look_up_at:
        if missing.keys() <= state.failed_look_ups.keys():
            found.hidden.update(each for each in missing if state.failed_look_ups[each])
            return found
        await call.wait(partial(trio.sleep, state.next_look_up_at - now))
    await _ask_broker(call, missing, found)
    if failed := [each for each in missing if each not in found.names]:
        remembered = failed[:_MAX_REMEMBERED_FAILURES]
        state.failed_look_ups = {each: each in found.hidden for each in remembered}
        state.next_look_up_at = call.session.now() + RETRY_SECONDS
    return found


async def describe(call: Call, ids: Iterable[UUID]) -> Message:
    """The broker's Metadata of these topics, and perhaps of others."""
    # Kafka 2.8 and 3.0 have ids, but tell them only by name or in a list of all topics.
    by_id = call.versions.offers("Metadata", FIRST_METADATA_BY_ID)
    topics = [{"topic_id": each, "name": None} for each in ids] if by_id else None
    return await call.ask(
        "Metadata", FIRST_METADATA_BY_ID, topics=topics, allow_auto_topic_creation=False
    )


async def _ask_broker(call: Call, ids: dict[UUID, None], found: TopicNames) -> None:
    response = await describe(call, ids)
    until = call.session.now() + _NAME_SECONDS
    for topic in response.topics:
        await call.pace()
        if topic.error_code == codes.TOPIC_DENIED:
            found.hidden.add(topic.topic_id)
        elif topic.name and topic.topic_id in ids:
            found.names[topic.topic_id] = topic.name
            key = call.state.own_account, topic.topic_id
            call.cluster.topic_names.remember(key, (topic.name, until), call.session.user)


async def split(
    call: Call, entries: Iterable[T], id_of: Callable[[T], TopicId], needs: Callable[[str], Request]
) -> tuple[list[T], list[T], TopicNames]:
    """`Call.split` for entries that have ids: the allowed, the refused, and their names.

    `needs` takes a name. `TopicNames.refusal_code` has the error for each refused entry.
    """
    entries = list(entries)
    found = await look_up(call, map(id_of, entries))
    allowed: list[T] = []
    refused: list[T] = []
    for entry in entries:
        await call.pace()
        name = found.names.get(id_of(entry))
        (allowed if name and call.allows(needs(name)) else refused).append(entry)
    return allowed, refused, found
