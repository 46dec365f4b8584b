"""Writing, locating and deleting records."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import topic_ids
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.brokers.kafka.protocol.connection import cache_topic
from mqgate.brokers.kafka.protocol.fast_path import FIRST_BY_TOPIC_ID
from mqgate.wire import Chunk
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message
from mqgate.wire.kafka.records import count_records


def by_partition(topic: Message, code: int, **values: object) -> Fields:
    """The refusal of a topic, in the form that most responses share."""
    partitions = [
        {"partition_index": each.partition_index, "error_code": code, **values}
        for each in topic.partitions
    ]
    return {"name": topic.name, "partitions": partitions}


class DeniedTopic(NamedTuple):
    """Of a Produce request. It has a name or an id, by the request's version."""

    name: str
    topic_id: topic_ids.TopicId
    code: int
    partitions: Iterable[int]


def _produce_refusal(topic: DeniedTopic) -> Fields:
    partitions = [
        {"index": index, "error_code": topic.code, "base_offset": -1} for index in topic.partitions
    ]
    return {"name": topic.name, "topic_id": topic.topic_id, "partition_responses": partitions}


async def _split_writable(
    call: Call, topics: list[Message]
) -> tuple[list[Message], list[Message], Callable[[topic_ids.TopicId], int]]:
    """The allowed topics, the others, and what gives their error codes."""
    writes = partial(permissions.topic, "write")
    if call.version < FIRST_BY_TOPIC_ID:
        allowed, denied = await call.split(topics, lambda topic: writes(topic.name))
        call.cache_allowed(call.state.writable_topics, (topic.name for topic in allowed))
        return allowed, denied, lambda _: codes.TOPIC_DENIED
    allowed, denied, found = await topic_ids.split(call, topics, lambda it: it.topic_id, writes)
    for topic in allowed if call.generation == call.session.generation else ():
        name = found.names[topic.topic_id].encode()
        cache_topic(call.state.writable_ids, topic.topic_id.bytes, name)
    return allowed, denied, found.refusal_code


async def produce(call: Call, request: Message) -> Outcome:
    name = request.transactional_id
    # The broker itself refuses a transactional batch that comes without an id.
    if name is None or call.session.allows(permissions.transaction("write", name)):
        if name is not None:
            call.cache_allowed(call.state.writable_transactions, [name])
        allowed, denied, code_of = await _split_writable(call, request.topic_data)
    else:
        allowed, denied, code_of = [], request.topic_data, lambda _: codes.TRANSACTION_DENIED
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
        DeniedTopic(
            it.name, it.topic_id, code_of(it.topic_id), [p.index for p in it.partition_data]
        )
        for it in denied
    ]
    return await finish_produce(call, request.acks, pieces, refused)


async def finish_produce(
    call: Call, acks: int, pieces: list[Chunk], denied: list[DeniedTopic]
) -> Outcome:
    """Send the request for the allowed topics, if there is one, and refuse the others."""
    if acks == 0:
        if denied:
            # Closing is Kafka's only way to say so.
            call.close_reason = "a Produce request with acks=0 was denied"
        return Unanswered(pieces)
    response = await call.send(pieces, call.header) if pieces else call.answer()
    await call.rewrite_leader_hints(response)
    return await call.refuse(response, "responses", denied, _produce_refusal)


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
