"""Idempotent and transactional producers."""

from functools import partial

from mqgate.protocols.kafka import codes, rights
from mqgate.protocols.kafka.call import Call
from mqgate.protocols.kafka.checks import groups
from mqgate.protocols.kafka.codec import Fields, Message


def _owns(call: Call, name: str) -> bool:
    return call.session.allows(rights.transaction("write", name))


async def init_producer_id(call: Call, request: Message) -> Message:
    if request.transactional_id is not None:
        if not _owns(call, request.transactional_id):
            return call.answer(error_code=codes.TRANSACTION_DENIED, producer_epoch=-1)
    elif not call.session.allows_any("write", "topic"):
        call.session.forbid("an idempotent producer needs write on some topic")
        return call.answer(error_code=codes.CLUSTER_DENIED, producer_epoch=-1)
    return await call.forward(request)


async def add_partitions(call: Call, request: Message) -> Message:
    def refusal(code: int, topic: Message) -> Fields:
        results = [
            {"partition_index": index, "partition_error_code": code} for index in topic.partitions
        ]
        return {"name": topic.name, "results_by_partition": results}

    topics = request.v3_and_below_topics
    if _owns(call, request.v3_and_below_transactional_id):
        allowed, denied = await call.split(topics, lambda topic: rights.topic("write", topic.name))
        if not denied:
            return await call.forward(request)
        outcomes = {codes.NOT_ATTEMPTED: allowed, codes.TOPIC_DENIED: denied}
    else:
        outcomes = {codes.TRANSACTION_DENIED: topics}
    response = call.answer()
    for code, refused in outcomes.items():
        array = "results_by_topic_v3_and_below"
        await call.refuse(response, array, refused, partial(refusal, code))
    return response


async def add_offsets(call: Call, request: Message) -> Message:
    if not _owns(call, request.transactional_id):
        return call.answer(error_code=codes.TRANSACTION_DENIED)
    return await groups.as_member(call, request)


async def end(call: Call, request: Message) -> Message:
    if not _owns(call, request.transactional_id):
        return call.answer(error_code=codes.TRANSACTION_DENIED)
    return await call.forward(request)


async def offset_commit(call: Call, request: Message) -> Message:
    if not _owns(call, request.transactional_id):
        return await groups.refuse_offsets(call, request, codes.TRANSACTION_DENIED)
    return await groups.offset_commit(call, request)


async def describe(call: Call, request: Message) -> Message:
    call.limit_repeats(request.transactional_ids)
    response = await call.serve_part(
        request,
        ("transactional_ids", "transaction_states"),
        partial(rights.transaction, "describe"),
        lambda name: {"transactional_id": name, "error_code": codes.TRANSACTION_DENIED},
    )
    for state in response.transaction_states:
        state.topics = await call.visible(
            state.topics, lambda topic: rights.topic("describe", topic.topic)
        )
    return response


async def list_all(call: Call, request: Message) -> Message:
    response = await call.forward(request)
    response.transaction_states = await call.visible(
        response.transaction_states,
        lambda state: rights.transaction("describe", state.transactional_id),
    )
    return response
