"""Acquiring and acknowledging a share group's records, and releasing those of a revoked right.

As at Kafka, a denied partition stays in the client's session. It is refused in each response, and
is served as soon as it is allowed. The broker's session has only the allowed ones.
"""

from functools import partial
from uuid import UUID

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import topic_ids
from mqgate.brokers.kafka.protocol.call import Call, Outcome, Unanswered
from mqgate.brokers.kafka.protocol.checks.share_groups import refuse_member
from mqgate.brokers.kafka.protocol.connection import ConnectionState, PendingFetch
from mqgate.brokers.kafka.protocol.share_session import CLOSE, OPEN, SessionTopic, ShareSession
from mqgate.brokers.kafka.protocol.topic_ids import TopicId
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message, extend

# While a fetch waits, the broker neither reads the connection nor notices that it has closed, so
# nothing can release the member's records. This is how long the stock clients wait by default.
MAX_WAIT_MS = 500


def _indexes(topic: Message) -> set[int]:
    return {each.partition_index for each in topic.partitions}


def _entry(topic_id: UUID | None, indexes: set[int]) -> Fields:
    return {"topic_id": topic_id, "partitions": [{"partition_index": each} for each in indexes]}


def _own_session(call: Call, request: Message) -> ShareSession | None:
    share = call.state.share_session
    is_named = share and (share.group, share.member) == (request.group_id, request.member_id)
    return share if is_named else None


def _continue(call: Call, request: Message) -> ShareSession | int:
    """The session that a request goes on with, or else an error code."""
    if share := _own_session(call, request):
        return share.refusal_code(request.share_session_epoch) or share
    return codes.SHARE_SESSION_NOT_FOUND


async def _open(call: Call, request: Message) -> ShareSession:
    if share := _own_session(call, request):
        for topic_id, topic in share.topics.items():
            share.forget(topic_id, topic.partitions.copy())
            await call.pace()
        return share
    earlier = call.state.share_session
    share = ShareSession(call.state.filter, request.group_id, request.member_id)
    call.state.share_session = share
    if earlier:  # a broker ends only a connection's last session, and keeps the others for ever
        await _close(call, earlier)
        earlier.discard()
    return share


def _address(request: Message, share: ShareSession) -> None:
    request.member_id = share.member_at_broker
    request.share_session_epoch = share.advance(request.share_session_epoch)


def _note_outcome(
    state: ConnectionState, epoch: int, error_code: int, _session_id: int = 0
) -> None:
    if share := state.share_session:
        if epoch == CLOSE and error_code in (codes.NONE, codes.SHARE_SESSION_NOT_FOUND):
            share.discard()
            state.share_session = None
        elif error_code:
            share.epoch = None


async def fetch(call: Call, request: Message) -> Outcome:
    if refusal := await refuse_member(call, request):
        return refusal
    epoch = request.share_session_epoch
    acknowledges = any(
        each.acknowledgement_batches for topic in request.topics for each in topic.partitions
    )
    if epoch == OPEN and acknowledges:
        return call.answer(error_code=codes.INVALID_REQUEST)
    share = await _open(call, request) if epoch == OPEN else _continue(call, request)
    if isinstance(share, int):
        return call.answer(error_code=share)

    asked: dict[TopicId, set[int]] = {}
    for topic in request.topics:
        asked.setdefault(topic.topic_id, set()).update(_indexes(topic))
        await call.pace()
    for topic_id, indexes in asked.items():
        share.topics.setdefault(topic_id, SessionTopic()).partitions.update(indexes)
        await call.pace()
    admitted, refused = await _judge_topics(call, share)
    # Partitions that the client asked for earlier, while they were denied.
    waiting = {each: share.topics[each].partitions - asked.get(each, set()) for each in admitted}
    forgotten = request.forgotten_topics_data if epoch not in (OPEN, CLOSE) else []
    for topic in forgotten:
        share.forget(topic.topic_id, set(topic.partitions))
        await call.pace()
    request.forgotten_topics_data = [each for each in forgotten if each.topic_id not in refused]
    request.topics = [each for each in request.topics if each.topic_id not in refused]
    call.note_size(0, sum(len(share.topics[each].partitions) for each in (*admitted, *refused)))
    if admitted:
        await call.compute(_add_partitions, request, waiting)

    refusals = b""
    is_fetching = not (epoch == CLOSE or request.is_renew_ack)
    if refused:
        unread = {each: share.topics[each].partitions for each in refused} if is_fetching else {}
        refusals = await call.compute(
            _write_refusals, call, refused, unread, asked if acknowledges else {}
        )
    share.trim()
    names = [each.name.encode() for each in share.topics.values() if each.name and each.partitions]
    _address(request, share)
    request.max_wait_ms = min(request.max_wait_ms, MAX_WAIT_MS)
    frame = await call.compute(call.header.write_request, request)
    on_response = partial(_note_outcome, call.state, epoch)
    return PendingFetch(frame, [] if epoch == CLOSE else names, refusals, on_response=on_response)


async def _judge_topics(
    call: Call, share: ShareSession
) -> tuple[list[TopicId], dict[TopicId, int]]:
    """Of the topics that were not allowed so far: those that are now, and the others' errors."""
    unnamed = [topic_id for topic_id, topic in share.topics.items() if not topic.name]
    found = await topic_ids.look_up(call, unnamed)
    admitted, refused = [], {}
    for topic_id in unnamed:
        await call.pace()
        name = found.names.get(topic_id)
        if name and call.allows(permissions.topic("read", name)):
            share.topics[topic_id].name = name  # at once, so that a reload finds it
            admitted.append(topic_id)
        else:
            refused[topic_id] = found.refusal_code(topic_id)
    return admitted, refused


def _add_partitions(request: Message, added: dict[TopicId, set[int]]) -> None:
    """Each topic is listed once, since a broker's list of them is keyed by id."""
    listed = {topic.topic_id: topic for topic in request.topics}
    for topic_id in added.keys() & listed.keys():
        extend(listed[topic_id], "partitions", _entry(topic_id, added[topic_id])["partitions"])
    new = [_entry(each, added[each]) for each in added.keys() - listed.keys()]
    extend(request, "topics", new)


def _write_refusals(
    call: Call,
    refused: dict[TopicId, int],
    unread: dict[TopicId, set[int]],
    unacknowledged: dict[TopicId, set[int]],
) -> bytes:
    """A ShareFetch response with the refused topics. Each partition has two error codes."""
    topics = []
    for topic_id, code in refused.items():
        reads, acknowledgements = unread.get(topic_id, set()), unacknowledged.get(topic_id, set())
        partitions = [
            {
                "partition_index": index,
                "error_code": code if index in reads else codes.NONE,
                "acknowledge_error_code": code if index in acknowledgements else codes.NONE,
            }
            for index in reads | acknowledgements
        ]
        if partitions:
            topics.append({"topic_id": topic_id, "partitions": partitions})
    return call.header.write_response(call.answer(responses=topics)) if topics else b""


async def acknowledge(call: Call, request: Message) -> Message:
    if answer := await refuse_member(call, request):
        return answer
    epoch = request.share_session_epoch
    share = codes.INVALID_SHARE_SESSION_EPOCH if epoch == OPEN else _continue(call, request)
    if isinstance(share, int):
        return call.answer(error_code=share)
    request.topics, refused, found = await topic_ids.split(
        call, request.topics, lambda topic: topic.topic_id, partial(permissions.topic, "read")
    )
    _address(request, share)
    response = await call.forward(request)
    _note_outcome(call.state, epoch, response.error_code)
    await call.rewrite_leader_hints(response)

    def refusal(topic: Message) -> Fields:
        code = found.refusal_code(topic.topic_id)
        partitions = [{"partition_index": each, "error_code": code} for each in _indexes(topic)]
        return {"topic_id": topic.topic_id, "partitions": partitions}

    return await call.refuse(response, "responses", [] if response.error_code else refused, refusal)


async def release_revoked(call: Call) -> Outcome:
    """Hand back the records that the user may no longer read, and keep the member's others.

    Closing a session releases the member's records in that session's partitions, and opening one
    releases nothing. So the session is opened with the revoked partitions, closed, and opened
    again with the rest.
    """
    share = call.state.share_session
    assert share is not None
    if share.is_group_revoked:
        share.revoked = {topic_id for topic_id, topic in share.topics.items() if topic.name}
    share.watch_release()
    revoked = {each: share.topics[each] for each in share.revoked}
    held = {each: topic.partitions | topic.forgotten for each, topic in revoked.items()}
    is_done = await _reopen(call, share, held) and await _close(call, share)
    for topic in revoked.values():
        topic.name, topic.forgotten = None, set()
    share.revoked = set()
    if share.is_group_revoked:
        share.discard()
        call.state.share_session = None
    elif is_done:
        share.trim()
        kept = {each: topic.partitions for each, topic in share.topics.items() if topic.name}
        share.epoch_at_broker = OPEN + 1
        is_done = await _reopen(call, share, kept)
    if not is_done:
        call.close_reason = "the broker would not release a share session's revoked records"
    return Unanswered([])


async def _reopen(call: Call, share: ShareSession, partitions: dict[TopicId, set[int]]) -> bool:
    """Replace the broker's session by one with these partitions, and acquire nothing."""
    call.note_size(0, sum(map(len, partitions.values())))
    topics = await call.compute(lambda: [_entry(*each) for each in partitions.items() if each[1]])
    return await _ask(call, "ShareFetch", share, OPEN, topics=topics, max_bytes=0, max_records=0)


async def _close(call: Call, share: ShareSession) -> bool:
    return await _ask(call, "ShareAcknowledge", share, CLOSE)


async def _ask(call: Call, api: str, share: ShareSession, epoch: int, **fields: object) -> bool:
    """Returns whether it succeeded."""
    key = {"group_id": share.group, "member_id": share.member_at_broker}
    response = await call.ask(api, 1, **key, share_session_epoch=epoch, **fields)
    return not response.error_code
