"""Idempotent and transactional producers."""

from collections.abc import Iterable
from functools import partial

from mqgate.brokers.kafka import open_transactions, permissions
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import groups, offsets
from mqgate.policy import Request
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message

_OFFSETS = "__consumer_offsets"
_FIRST_END_WITH_ABORTABLE = 4
_MAX_INLINE_RULES = 500  # so many can be read within a time slice


def _may_write(call: Call, name: str) -> bool:
    return call.session.allows(permissions.transaction("write", name))


async def _read_rules(call: Call) -> open_transactions.ReadRules:
    session, cache = call.session, call.state.read_rules
    generation = session.generation
    if generation in cache:
        return cache[generation]
    policy = session.context.snapshot.policy
    with_writes = call.state.own_account is not None
    find = partial(open_transactions.read_rules, policy, session.subject, with_writes)
    # On the other thread, it would wait behind other users' large requests.
    rules = find() if len(policy.rules) <= _MAX_INLINE_RULES else await call.in_thread(find)
    return cache.remember(generation, rules)


def _key(call: Call, name: str) -> str:
    """In the table. An account that the broker denies an id must not reach its owner's entry."""
    # An id may hold a NUL, so the service account's have the separator too.
    return f"{call.state.own_account or ''}\0{name}"


def _note(call: Call, name: str, needs: Iterable[Request]) -> None:
    call.broker.transactions.note(call.session.subject.user, _key(call, name), needs)


async def _forward_and_reset(call: Call, request: Message) -> Message:
    """Forward a request after which the producer's next write begins a new transaction."""
    response = await call.forward(request)
    if not response.error_code:
        rules = await _read_rules(call)
        key = _key(call, request.transactional_id)
        call.broker.transactions.begin(call.session.subject.user, key, rules)
    return response


async def init_producer_id(call: Call, request: Message) -> Message:
    session = call.session
    if request.transactional_id is not None:
        if not _may_write(call, request.transactional_id):
            return call.answer(error_code=codes.TRANSACTION_DENIED, producer_epoch=-1)
        return await _forward_and_reset(call, request)
    if not session.needs_any("write", "topic"):
        session.forbid("an idempotent producer needs write on some topic")
        return call.answer(error_code=codes.CLUSTER_DENIED, producer_epoch=-1)
    return await call.forward(request)


async def add_partitions(call: Call, request: Message) -> Message:
    def refusal(code: int, topic: Message) -> Fields:
        results = [
            {"partition_index": index, "partition_error_code": code} for index in topic.partitions
        ]
        return {"name": topic.name, "results_by_partition": results}

    name, topics = request.v3_and_below_transactional_id, request.v3_and_below_topics
    if _may_write(call, name):
        allowed, denied = await call.split(
            topics, lambda topic: permissions.topic("write", topic.name)
        )
        if not denied:
            if not call.versions.offers("DescribeTransactions"):
                _note(call, name, (permissions.topic("write", it.name) for it in topics))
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
    if not _may_write(call, request.transactional_id):
        return call.answer(error_code=codes.TRANSACTION_DENIED)
    response = await groups.as_member(call, request)
    if not response.error_code:
        _note(call, request.transactional_id, [permissions.group("read", request.group_id)])
    return response


async def end(call: Call, request: Message) -> Message:
    if not _may_write(call, request.transactional_id):
        return call.answer(error_code=codes.TRANSACTION_DENIED)
    if request.committed and (code := await _commit_refusal(call, request)):
        return call.answer(error_code=code)
    return await _forward_and_reset(call, request)


async def _commit_refusal(call: Call, request: Message) -> int:
    """The error for a transaction that holds what the rules no longer allow. It can still abort."""
    name, session = request.transactional_id, call.session
    entry = call.broker.transactions.get(_key(call, name))
    if not call.versions.offers("DescribeTransactions"):  # it came with Kafka 3.0
        topics = [_OFFSETS] if any(need.kind == "consumer_group" for need in entry.needs) else []
    else:
        described = await call.ask("DescribeTransactions", 0, transactional_ids=[name])
        [state] = described.transaction_states
        if state.error_code not in (codes.NONE, codes.UNKNOWN_TRANSACTION):
            return int(state.error_code)
        if (state.transaction_state, state.producer_id) != ("Ongoing", request.producer_id):
            return codes.NONE  # a commit that is sent again, or one that the broker will refuse
        topics = [each.topic for each in state.topics]
        entry = call.broker.transactions.get(_key(call, name))  # it may have grown during the wait
    refusal = codes.TOPIC_DENIED
    if call.version >= _FIRST_END_WITH_ABORTABLE:
        refusal = codes.TRANSACTION_ABORTABLE  # Java takes any other error here as fatal
    writes = [permissions.topic("write", topic) for topic in topics if topic != _OFFSETS]
    for need in (*writes, *entry.needs):
        await call.pace()
        if not session.still_allows(need):
            return refusal
    may_hide = call.state.own_account is not None
    if (may_hide or (_OFFSETS in topics and not entry.knows_offsets)) and not session.observing:
        now = await _read_rules(call)
        compare = partial(open_transactions.may_have_lost, entry.rules, now)
        if now != entry.rules and not session.subject.super and await call.in_thread(compare):
            reason = "the transaction holds offsets, and the user has lost a right to read"
            if may_hide:
                reason = "the user has lost a right that the transaction may have used"
            session.log("revoked", kind="transaction", resource=name, reason=reason)
            return refusal
    return codes.NONE


async def offset_commit(call: Call, request: Message) -> Message:
    if not _may_write(call, request.transactional_id):
        return await offsets.refuse_all(call, request, codes.TRANSACTION_DENIED)
    # Noted first: the broker may hold the offsets though the client hangs up before its answer.
    return await offsets.commit(call, request, partial(_note, call, request.transactional_id))


async def describe(call: Call, request: Message) -> Message:
    call.limit_repeats(request.transactional_ids)
    response = await call.serve_part(
        request,
        ("transactional_ids", "transaction_states"),
        partial(permissions.transaction, "describe"),
        lambda name: {"transactional_id": name, "error_code": codes.TRANSACTION_DENIED},
    )
    for state in response.transaction_states:
        state.topics = await call.visible(
            state.topics, lambda topic: permissions.topic("describe", topic.topic)
        )
    return response


async def list_all(call: Call, request: Message) -> Message:
    response = await call.forward(request)
    response.transaction_states = await call.visible(
        response.transaction_states,
        lambda state: permissions.transaction("describe", state.transactional_id),
    )
    return response
