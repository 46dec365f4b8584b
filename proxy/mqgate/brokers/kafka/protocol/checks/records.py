"""Writing, reading and locating records."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.brokers.kafka.protocol.connection import PendingFetch
from mqgate.wire import Chunk
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message
from mqgate.wire.kafka.records import count_records

_CONSUMER = -1  # as a replica id
_FULL_FETCH_EPOCHS = (0, -1)  # of a request that begins a session, and of one that has none


def by_partition(topic: Message, code: int, **values: object) -> Fields:
    """The refusal of a topic, in the form that most responses share."""
    partitions = [
        {"partition_index": each.partition_index, "error_code": code, **values}
        for each in topic.partitions
    ]
    return {"name": topic.name, "partitions": partitions}


class DeniedTopic(NamedTuple):
    """Of a Produce request."""

    name: str
    partitions: Iterable[int]


def _produce_refusal(code: int, topic: DeniedTopic) -> Fields:
    partitions = [
        {"index": index, "error_code": code, "base_offset": -1} for index in topic.partitions
    ]
    return {"name": topic.name, "partition_responses": partitions}


def without_leaders(response: Message) -> Message:
    """Take the hints at new leaders out of a Produce response. The client asks Metadata instead."""
    response.node_endpoints = []
    for topic in response.responses:
        for partition in topic.partition_responses:
            partition.current_leader = None
    return response


async def produce(call: Call, request: Message) -> Outcome:
    name = request.transactional_id
    # The broker itself refuses a transactional batch that comes without an id.
    if name is None or call.session.allows(permissions.transaction("write", name)):
        if name is not None:
            call.cache_allowed(call.state.writable_transactions, [name])
        code = codes.TOPIC_DENIED
        allowed, denied = await call.split(
            request.topic_data, lambda topic: permissions.topic("write", topic.name)
        )
    else:
        code, allowed, denied = codes.TRANSACTION_DENIED, [], request.topic_data
    call.cache_allowed(call.state.writable_topics, (topic.name for topic in allowed))
    request.topic_data = allowed
    if call.session.counts_messages:
        for partition in (each for topic in allowed for each in topic.partition_data):
            batch = partition.records or b""
            call.session.messages_in += count_records(batch, 0, len(batch))
            await call.pace()
    pieces: list[Chunk] = (
        [await call.compute(call.header.write_request, request)] if allowed else []
    )
    refused = [
        DeniedTopic(topic.name, [each.index for each in topic.partition_data]) for topic in denied
    ]
    return await finish_produce(call, request.acks, pieces, refused, code)


async def finish_produce(
    call: Call, acks: int, pieces: list[Chunk], denied: list[DeniedTopic], code: int
) -> Outcome:
    """Send the request for the allowed topics, if there is one, and refuse the others by `code`."""
    if acks == 0:
        if denied:
            # Closing is Kafka's only way to say so.
            call.close_reason = "a Produce request with acks=0 was denied"
        return Unanswered(pieces)
    response = await call.send(pieces, call.header) if pieces else call.answer()
    await call.compute(without_leaders, response)
    return await call.refuse(response, "responses", denied, partial(_produce_refusal, code))


def fetch_refusal(code: int, topic: Message) -> Fields:
    """The refusal of one topic in a Fetch."""
    partitions = [
        {"partition_index": each.partition, "error_code": code, "high_watermark": -1}
        for each in topic.partitions
    ]
    return {"topic": topic.topic, "partitions": partitions}


async def fetch(call: Call, request: Message) -> Outcome:
    # A broker's fetch sessions have no owner: anyone who quotes one reads its topics or ends it.
    # So none is ever made, and each request names all that it reads.
    if request.session_epoch not in _FULL_FETCH_EPOCHS:
        return call.answer(error_code=codes.FETCH_SESSION_NOT_FOUND)
    request.session_id, request.session_epoch, request.forgotten_topics_data = 0, -1, []
    if request.replica_id == _CONSUMER:
        allowed, denied = await call.split(
            request.topics, lambda topic: permissions.topic("read", topic.topic)
        )
    else:
        call.session.forbid(
            "only brokers may fetch as a replica", permissions.cluster("cluster-action")
        )
        allowed, denied = [], request.topics
    refusal = partial(fetch_refusal, codes.TOPIC_DENIED)
    refusals = await call.refuse(call.answer(), "responses", denied, refusal)
    if not allowed:
        return refusals
    call.cache_allowed(call.state.readable_topics, (topic.topic for topic in allowed))
    request.topics = allowed
    frame = await call.compute(call.header.write_request, request)
    pending = PendingFetch(frame, [topic.topic.encode() for topic in allowed])
    if denied:
        pending.refusals = await call.compute(call.header.write_response, refusals)
    return pending


async def list_offsets(call: Call, request: Message) -> Message:
    return await call.serve_part(
        request,
        ("topics", "topics"),
        lambda topic: permissions.topic("describe", topic.name),
        lambda topic: by_partition(topic, codes.TOPIC_DENIED),
    )


async def offset_for_leader_epoch(call: Call, request: Message) -> Message:
    def refusal(topic: Message) -> Fields:
        partitions = [
            {"partition": each.partition, "error_code": codes.TOPIC_DENIED}
            for each in topic.partitions
        ]
        return {"topic": topic.topic, "partitions": partitions}

    return await call.serve_part(
        request,
        ("topics", "topics"),
        lambda topic: permissions.topic("describe", topic.topic),
        refusal,
    )


async def delete_records(call: Call, request: Message) -> Message:
    return await call.serve_part(
        request,
        ("topics", "topics"),
        # The cluster's `delete` covers whole topics only.
        lambda topic: permissions.on_name("delete", "topic", topic.name),
        lambda topic: by_partition(topic, codes.TOPIC_DENIED, low_watermark=-1),
        "purge",
    )


async def describe_producers(call: Call, request: Message) -> Message:
    def refusal(topic: Message) -> Fields:
        partitions = [
            {"partition_index": index, "error_code": codes.TOPIC_DENIED}
            for index in topic.partition_indexes
        ]
        return {"name": topic.name, "partitions": partitions}

    return await call.serve_part(
        request, ("topics", "topics"), lambda topic: permissions.topic("read", topic.name), refusal
    )
