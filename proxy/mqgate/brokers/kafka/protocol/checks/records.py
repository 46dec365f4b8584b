"""Writing, reading and locating records."""

from functools import partial

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol.call import Call, PendingFetch, Unanswered, remember
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message

_CONSUMER = -1
_FULL_FETCH_EPOCHS = (0, -1)


def by_partition(topic: Message, code: int, **values: object) -> Fields:
    """The refusal of a topic, in the form that most responses share."""
    partitions = [
        {"partition_index": each.partition_index, "error_code": code, **values}
        for each in topic.partitions
    ]
    return {"name": topic.name, "partitions": partitions}


def _unwritten(code: int, topic: Message) -> Fields:
    partitions = [
        {"index": each.index, "error_code": code, "base_offset": -1}
        for each in topic.partition_data
    ]
    return {"name": topic.name, "partition_responses": partitions}


def without_leaders(response: Message) -> Message:
    """Take the hints at new leaders out of a Produce response. The client asks Metadata instead."""
    response.node_endpoints = []
    for topic in response.responses:
        for partition in topic.partition_responses:
            partition.current_leader = None
    return response


async def produce(call: Call, request: Message) -> Message:
    name = request.transactional_id
    # The broker itself refuses a transactional batch that comes without an id.
    if name is None or call.session.allows(permissions.transaction("write", name)):
        if name is not None:
            remember(call.allowed.transactions, name)
        code = codes.TOPIC_DENIED
        allowed, denied = await call.split(
            request.topic_data, lambda topic: permissions.topic("write", topic.name)
        )
    else:
        code, allowed, denied = codes.TRANSACTION_DENIED, [], request.topic_data
    for topic in allowed:
        remember(call.allowed.writes, topic.name)
    request.topic_data = allowed
    if request.acks == 0:
        if denied:
            call.hang_up = "a Produce request with acks=0 was denied"  # Kafka's only way to say so
        frame = await call.compute(call.header.write_request, request) if allowed else b""
        return Unanswered(frame)
    response = await call.forward(request) if allowed else call.answer()
    await call.compute(without_leaders, response)
    return await call.refuse(response, "responses", denied, partial(_unwritten, code))


def unread(code: int, topic: Message) -> Fields:
    """The refusal of one topic in a Fetch."""
    partitions = [
        {"partition_index": each.partition, "error_code": code, "high_watermark": -1}
        for each in topic.partitions
    ]
    return {"topic": topic.topic, "partitions": partitions}


async def fetch(call: Call, request: Message) -> Message:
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
    refusal = partial(unread, codes.TOPIC_DENIED)
    refusals = await call.refuse(call.answer(), "responses", denied, refusal)
    if not allowed:
        return refusals
    for topic in allowed:
        remember(call.allowed.reads, topic.topic)
    request.topics = allowed
    frame = await call.compute(call.header.write_request, request)
    poll = PendingFetch(frame, [topic.topic.encode() for topic in allowed])
    if denied:
        poll.refusals = await call.compute(call.header.write_response, refusals)
    return poll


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
