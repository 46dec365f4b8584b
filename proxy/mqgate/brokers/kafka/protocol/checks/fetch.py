"""Fetch requests. `fetch_sessions` says how sessions are kept apart."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.protocol import fast_path, topic_ids
from mqgate.brokers.kafka.protocol.call import Call, Outcome
from mqgate.brokers.kafka.protocol.connection import ConnectionState, PendingFetch, cache_topic
from mqgate.brokers.kafka.protocol.fast_path import FIRST_BY_TOPIC_ID, SESSION
from mqgate.brokers.kafka.protocol.fetch_sessions import (
    NO_SESSION,
    OPENING,
    SESSIONLESS,
    FetchSession,
    partition_layout,
)
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Fields, Message, extend, responses
from mqgate.wire.kafka.framing import INT32
from mqgate.wire.kafka.messages import Header

_CONSUMER = -1  # as a replica id


class _Refusal(NamedTuple):
    key: bytes
    partitions: Iterable[int]
    code: int


class _Verdicts(NamedTuple):
    """By key."""

    names: dict[bytes, bytes]  # of the allowed topics
    errors: dict[bytes, int]  # of the others


def _key(version: int, topic: Message) -> bytes:
    by_id = version >= FIRST_BY_TOPIC_ID
    return topic_ids.to_bytes(topic.topic_id) if by_id else topic.topic.encode()


def _naming(version: int, key: bytes) -> Fields:
    by_id = version >= FIRST_BY_TOPIC_ID
    return {"topic_id": topic_ids.from_bytes(key)} if by_id else {"topic": key.decode()}


def _refusal_of(version: int, topic: Message, code: int) -> _Refusal:
    return _Refusal(_key(version, topic), (each.partition for each in topic.partitions), code)


def _refusal_fields(version: int, refusal: _Refusal) -> Fields:
    partitions = [
        {"partition_index": index, "error_code": refusal.code, "high_watermark": -1}
        for index in refusal.partitions
    ]
    return {**_naming(version, refusal.key), "partitions": partitions}


def pass_known(state: ConnectionState, frame: bytes) -> PendingFetch | None:
    """The fast path, for a request whose topics, and its session's, are all known to be allowed."""
    try:
        request = fast_path.fetch(frame, state.readable_topics, state.readable_ids)
    except fast_path.OVERRUN:
        return None
    if request is None:
        return None
    session_id, epoch = request.session_id, request.epoch
    if session_id == NO_SESSION and epoch == SESSIONLESS:
        return PendingFetch(frame, request.names.values(), names=request.names)
    if state.pending:
        return None
    sessions, generation = state.fetch_sessions, state.filter.session.generation
    if epoch in (OPENING, SESSIONLESS):
        pending = PendingFetch(frame, request.names.values(), names=request.names)
        session_id = sessions.close(session_id, epoch)
        if epoch == OPENING:
            opened = FetchSession(request.version, generation)
            _update_known(opened, request.partitions, request.names)
            if sessions.open(opened):
                pending.on_response = sessions.on_response
            else:
                epoch = SESSIONLESS
        at = request.session_at
        pending.frame = frame[:at] + SESSION.pack(session_id, epoch) + frame[at + SESSION.size :]
        return pending
    session = sessions.current
    if session is None or len(session.names) < len(session.partitions):
        return None
    expected = session.id, session.epoch, session.version, session.generation
    if (session_id, epoch, request.version, generation) != expected:
        return None
    _update_known(session, request.partitions, request.names)
    for key, indexes in request.forgotten:
        session.forget(key, indexes)
    if not sessions.charge():
        return None
    session.advance(epoch)
    return _pending_in(session, state, frame)


def _update_known(
    session: FetchSession, partitions: list[tuple[bytes, bytes]], names: dict[bytes, bytes]
) -> None:
    for key, entries in partitions:
        if entries:
            session.add(key, entries)
            session.names[key] = names[key]


def _pending_in(session: FetchSession, state: ConnectionState, frame: bytes) -> PendingFetch:
    names, on_response = session.names, state.fetch_sessions.on_response
    return PendingFetch(frame, names.values(), b"", on_response, names, session)


async def fetch(call: Call, request: Message) -> Outcome:
    replica = request.replica_state or request
    if replica.replica_id != _CONSUMER:
        call.session.forbid(
            "only brokers may fetch as a replica", permissions.cluster("cluster-action")
        )
        denied = (_refusal_of(call.version, each, codes.TOPIC_DENIED) for each in request.topics)
        return await _answer(call, denied)
    await call.compute(_drop_tagged_fields, request, call.version)
    if request.session_epoch in (OPENING, SESSIONLESS):
        return await _full_fetch(call, request)
    session = call.state.fetch_sessions.find(request.session_id)
    if session is None or session.epoch is None:
        return call.answer(error_code=codes.FETCH_SESSION_NOT_FOUND)
    if session.epoch != request.session_epoch:
        return call.answer(error_code=codes.INVALID_FETCH_SESSION_EPOCH)
    if (session.version >= FIRST_BY_TOPIC_ID) != (call.version >= FIRST_BY_TOPIC_ID):
        return call.answer(error_code=codes.FETCH_SESSION_TOPIC_ID_ERROR)
    if session.version != call.version:  # the copy's entries have the other version's fields
        call.state.fetch_sessions.retire()
        return call.answer(error_code=codes.FETCH_SESSION_NOT_FOUND)
    return await _incremental_fetch(call, request, session)


def _drop_tagged_fields(request: Message, version: int) -> None:
    """Only brokers have a use for them."""
    partitions = [each for topic in request.topics for each in topic.partitions]
    for records in ([request], partitions):
        for field in records[0].fields_in(version)[1] if records else ():
            for record in records:
                setattr(record, field.name, field.default)


async def _full_fetch(call: Call, request: Message) -> Outcome:
    sessions, version = call.state.fetch_sessions, call.version
    keys = await _keys(call, request.topics)
    names, errors = await _judge(call, keys)
    request.session_id = sessions.close(request.session_id, request.session_epoch)
    request.forgotten_topics_data = []
    opens = request.session_epoch == OPENING and bool(names)
    if opens:
        session = FetchSession(version, call.generation)
        await _update(call, session, request)
        session.names = {key: name for key, name in names.items() if key in session.partitions}
        opens = sessions.open(session)
    request.session_epoch = OPENING if opens else SESSIONLESS
    topics = list(zip(keys, request.topics, strict=True))
    refused = (_refusal_of(version, topic, errors[key]) for key, topic in topics if key in errors)
    refusals = await _answer(call, refused)
    if not names and request.session_id == NO_SESSION:
        return refusals
    request.topics = [topic for key, topic in topics if key in names]
    frame = await call.compute(call.header.write_request, request)
    pending = PendingFetch(frame, names.values(), names=names)
    pending.on_response = sessions.on_response if opens else None
    if errors:
        pending.refusals = await call.compute(call.header.write_response, refusals)
    return pending


async def _incremental_fetch(call: Call, request: Message, session: FetchSession) -> Outcome:
    version, at_broker = call.version, set(session.names)
    session.epoch = None  # in case the connection ends while the copy differs from the broker's
    await _update(call, session, request)
    if not call.state.fetch_sessions.charge():
        return call.answer(error_code=codes.FETCH_SESSION_NOT_FOUND)
    keys = await _keys(call, request.topics)
    still_allowed = at_broker.difference(keys) if session.generation == call.generation else set()
    doubtful = [key for key in session.partitions if key not in still_allowed]
    names, errors = await _judge(call, doubtful)
    admitted = [key for key in names if key not in at_broker]
    revoked = [key for key in errors if key in at_broker]
    session.names.update(names)
    for key in revoked:
        del session.names[key]
    call.note_size(0, sum(len(session.partitions[key]) for key in (*admitted, *errors)))

    def write_request() -> bytes:
        topics = zip(keys, request.topics, strict=True)
        request.topics = [topic for key, topic in topics if key in names and key in at_broker]
        extend(request, "topics", (_whole_topic(session, key) for key in admitted))
        forgotten = request.forgotten_topics_data
        request.forgotten_topics_data = [t for t in forgotten if _key(version, t) in at_broker]
        leaving = ({**_naming(version, key), "partitions": session.indexes(key)} for key in revoked)
        extend(request, "forgotten_topics_data", leaving)
        return call.header.write_request(request)

    pending = _pending_in(session, call.state, await call.compute(write_request))
    if errors:
        refused = (_Refusal(key, session.indexes(key), code) for key, code in errors.items())
        refusals = await _answer(call, refused)
        pending.refusals = await call.compute(call.header.write_response, refusals)
    session.generation = call.generation
    session.advance(request.session_epoch)
    return pending


async def _keys(call: Call, topics: list[Message]) -> list[bytes]:
    return await call.compute(lambda: [_key(call.version, topic) for topic in topics])


async def _judge(call: Call, keys: list[bytes]) -> _Verdicts:
    verdicts, state = _Verdicts({}, {}), call.state
    by_id = call.version >= FIRST_BY_TOPIC_ID
    cache = state.readable_ids if by_id else state.readable_topics
    found = await topic_ids.look_up(call, map(topic_ids.from_bytes, keys) if by_id else ())
    for key in dict.fromkeys(keys):
        await call.pace()
        topic_id = topic_ids.from_bytes(key) if by_id else None
        name = found.names.get(topic_id) if by_id else key.decode()
        if name is not None and call.allows(permissions.topic("read", name)):
            verdicts.names[key] = name.encode() if by_id else key
            if call.generation == call.session.generation:
                cache_topic(cache, key, verdicts.names[key])
        else:
            verdicts.errors[key] = found.refusal_code(topic_id) if by_id else codes.TOPIC_DENIED
    return verdicts


async def _update(call: Call, session: FetchSession, request: Message) -> None:
    """Do to the copy what the request would do to a session at the broker."""
    fields, entry = partition_layout(call.version)
    for topic in request.topics:
        await call.pace()
        key = _key(call.version, topic)
        for partition in topic.partitions:
            await call.pace()
            session.add(key, entry.pack(*(getattr(partition, name) for name in fields)))
    for topic in request.forgotten_topics_data:
        await call.pace()
        key = _key(call.version, topic)
        for index in topic.partitions:
            await call.pace()
            session.forget(key, INT32.pack(index))


def _whole_topic(session: FetchSession, key: bytes) -> Fields:
    """For a request: all of a topic's partitions, as the client last gave each."""
    fields, entry = partition_layout(session.version)
    entries = session.partitions[key].values()
    partitions = [dict(zip(fields, entry.unpack(each), strict=True)) for each in entries]
    return {**_naming(session.version, key), "partitions": partitions}


async def _answer(call: Call, refusals: Iterable[_Refusal]) -> Message:
    fields = partial(_refusal_fields, call.version)
    return await call.refuse(call.answer(), "responses", refusals, fields)


def revoked_answer(pending: PendingFetch, error_code: int, session_id: int) -> bytes:
    """What takes the place of the broker's response once a topic is revoked. It has no records.

    In a session the other topics are left out, and a full fetch tells them to try again.
    """
    header = Header.of("Fetch", pending.frame)
    if error_code:
        return header.write_response(responses("Fetch")(error_code=error_code))
    response = header.read_response(pending.refusals) if pending.refusals else responses("Fetch")()
    revoked = {key for key, name in pending.names.items() if name in pending.revoked}
    if session := pending.session:
        refusals = [_Refusal(key, session.indexes(key), codes.TOPIC_DENIED) for key in revoked]
    else:
        refusals = []
        for topic in header.read_request(pending.frame).topics:
            code = (
                codes.TOPIC_DENIED if _key(header.version, topic) in revoked else codes.NOT_LEADER
            )
            refusals.append(_refusal_of(header.version, topic, code))
    extend(response, "responses", (_refusal_fields(header.version, each) for each in refusals))
    response.session_id = session_id
    return header.write_response(response)
