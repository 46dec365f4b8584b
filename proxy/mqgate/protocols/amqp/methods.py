"""Judges a client's methods on an open channel, but for publishing and closing."""

import secrets
from collections.abc import Callable

from mqgate.protocols.amqp import wire
from mqgate.protocols.amqp.channel import Channel
from mqgate.protocols.amqp.rights import REPLY_TO, Rights, queue_arguments, sample_names, strip
from mqgate.protocols.amqp.stream import NotYet
from mqgate.protocols.amqp.wire import Code, Method, Reader, Refusal, Violation, short

MOST_AWAITED_DECLARES = 16  # on one channel; the next waits its turn
_TICKET = b"\0\0"  # a reserved field that most methods begin with
_PASSIVE = 0x01
_DECLARE_NO_WAIT = 0x10
_CONSUME_NO_ACK = 0x02
_GET_NO_ACK = 0x01

# A judge raises `Refusal`, or returns the fields to forward in place of the client's, or None.
Judge = Callable[[Rights, Channel, Reader], bytes | None]


def _first_name(fields: Reader) -> bytes:
    fields.take(len(_TICKET))
    return fields.name()


def _flags_and_arguments(fields: Reader) -> tuple[int, bytes]:
    flags, arguments = fields.number(1), fields.long()
    fields.finish()
    return flags, arguments


def _last_flags(fields: Reader) -> bytes:
    flags = fields.take(1)
    fields.finish()
    return flags


def _queue(channel: Channel, written: bytes) -> bytes:
    """The queue that a method names. It is forwarded spelt out, so the broker cannot differ."""
    name = written or channel.last_queue
    if name is None:
        raise NotYet
    if not name:
        raise Refusal(Code.NOT_FOUND, "no previously declared queue")
    return name


def _declare_exchange(rights: Rights, channel: Channel, fields: Reader) -> None:
    name = strip(_first_name(fields))
    fields.name()  # its type
    flags, arguments = _flags_and_arguments(fields)
    if flags & _PASSIVE:
        rights.need(rights.on_exchange("describe", name))
    else:
        rights.need_to_declare_exchange(name, arguments)


def _delete_exchange(rights: Rights, channel: Channel, fields: Reader) -> None:
    name = strip(_first_name(fields))
    _last_flags(fields)
    rights.need(rights.on_exchange("delete", name))


def _need_exchange_binding(rights: Rights, fields: Reader) -> bytes:
    destination, source, key = strip(_first_name(fields)), strip(fields.name()), fields.name()
    _flags_and_arguments(fields)
    rights.need(rights.on_exchange("bind", destination))
    rights.need_source(source, key)
    return destination


def _bind_exchange(rights: Rights, channel: Channel, fields: Reader) -> None:
    # Whatever enters the source can reach the destination, under any key.
    rights.need(rights.to_publish(_need_exchange_binding(rights, fields), None))


def _unbind_exchange(rights: Rights, channel: Channel, fields: Reader) -> None:
    _need_exchange_binding(rights, fields)


def _declare_queue(rights: Rights, channel: Channel, fields: Reader) -> None:
    if len(channel.declares) >= MOST_AWAITED_DECLARES:
        raise NotYet
    written = _first_name(fields)
    name = strip(written)
    flags, table = _flags_and_arguments(fields)
    arguments = {} if flags & _PASSIVE else queue_arguments(table)
    unnamed = not name and not flags & _PASSIVE
    if written.startswith(REPLY_TO):
        pass  # only asks whether a caller is still there
    elif flags & _PASSIVE:
        rights.need(rights.on_queue("describe", name))
    else:
        for candidate in sample_names(arguments) if unnamed else [name]:
            rights.need_to_declare_queue(candidate, arguments)
    channel.last_queue = name
    if not flags & _DECLARE_NO_WAIT:
        channel.declares.append(arguments if unnamed else None)
        if unnamed:
            channel.last_queue = None


def _queue_binding(has_flags: bool) -> Judge:
    def judge(rights: Rights, channel: Channel, fields: Reader) -> bytes:
        written = _first_name(fields)
        queue, exchange, key = _queue(channel, written), fields.name(), fields.name()
        rest = fields.take(has_flags) + wire.long(fields.long())
        fields.finish()
        if not written and not key:
            key = queue
        rights.need(rights.on_queue("bind", strip(queue)))
        rights.need_source(strip(exchange), key)
        return _TICKET + short(queue) + short(exchange) + short(key) + rest

    return judge


def _purge_queue(rights: Rights, channel: Channel, fields: Reader) -> bytes:
    queue, flags = _queue(channel, _first_name(fields)), _last_flags(fields)
    rights.need(rights.on_queue("purge", queue))
    return _TICKET + short(queue) + flags


def _delete_queue(rights: Rights, channel: Channel, fields: Reader) -> bytes:
    queue, flags = _queue(channel, _first_name(fields)), _last_flags(fields)
    rights.need(rights.on_queue("delete", strip(queue)))
    return _TICKET + short(queue) + flags


def _get(rights: Rights, channel: Channel, fields: Reader) -> bytes:
    queue, flags = _queue(channel, _first_name(fields)), _last_flags(fields)
    rights.need(rights.on_queue("read", queue))
    if flags[0] & _GET_NO_ACK:
        channel.auto_ack = channel.fetching = True
    return _TICKET + short(queue) + flags


def _consume(rights: Rights, channel: Channel, fields: Reader) -> bytes:
    queue = _queue(channel, _first_name(fields))
    # Made up here and not by the broker, whose answers need not come in order, or at all.
    tag = fields.name() or f"amq.ctag-{secrets.token_urlsafe(16)}".encode()
    flags, arguments = _flags_and_arguments(fields)
    if queue != REPLY_TO:
        rights.need(rights.on_queue("read", queue))
    channel.consumers.add(tag, queue)
    channel.auto_ack |= bool(flags & _CONSUME_NO_ACK)
    return _TICKET + short(queue) + short(tag) + bytes([flags]) + wire.long(arguments)


def _cancel(rights: Rights, channel: Channel, fields: Reader) -> bytes:
    tag, no_wait = fields.name(), _last_flags(fields)[0] & 1
    channel.consumers.cancel(tag, hidden=bool(no_wait))
    return short(tag) + b"\0"


def _settlement(may_be_multiple: bool) -> Judge:
    def judge(rights: Rights, channel: Channel, fields: Reader) -> None:
        tag, flags = fields.number(8), _last_flags(fields)[0]
        channel.settle(tag, flags & may_be_multiple)

    return judge


def _recover(rights: Rights, channel: Channel, fields: Reader) -> None:
    _last_flags(fields)
    channel.settled = channel.delivered


def _commit(rights: Rights, channel: Channel, fields: Reader) -> None:
    fields.finish()
    channel.committing = True


def _access_request(rights: Rights, channel: Channel, fields: Reader) -> None:
    fields.name()  # a relic of AMQP 0-8, which the broker answers and ignores
    _last_flags(fields)


def _free(size: int) -> Judge:
    """For a method that names nothing, and has `size` bytes of fields."""

    def judge(rights: Rights, channel: Channel, fields: Reader) -> None:
        fields.take(size)
        fields.finish()

    return judge


_JUDGES: dict[int, Judge] = {
    Method.EXCHANGE_DECLARE: _declare_exchange,
    Method.EXCHANGE_DELETE: _delete_exchange,
    Method.EXCHANGE_BIND: _bind_exchange,
    Method.EXCHANGE_UNBIND: _unbind_exchange,
    Method.QUEUE_DECLARE: _declare_queue,
    Method.QUEUE_BIND: _queue_binding(has_flags=True),
    Method.QUEUE_UNBIND: _queue_binding(has_flags=False),
    Method.QUEUE_PURGE: _purge_queue,
    Method.QUEUE_DELETE: _delete_queue,
    Method.GET: _get,
    Method.CONSUME: _consume,
    Method.CANCEL: _cancel,
    Method.ACK: _settlement(may_be_multiple=True),
    Method.NACK: _settlement(may_be_multiple=True),
    Method.REJECT: _settlement(may_be_multiple=False),
    Method.RECOVER: _recover,
    Method.RECOVER_ASYNC: _recover,
    Method.TX_COMMIT: _commit,
    Method.ACCESS_REQUEST: _access_request,
    Method.QOS: _free(7),
    Method.CHANNEL_FLOW: _free(1),
    Method.CHANNEL_FLOW_OK: _free(1),
    Method.CONFIRM_SELECT: _free(1),
    Method.TX_SELECT: _free(0),
    Method.TX_ROLLBACK: _free(0),
}


def judge(rights: Rights, channel: Channel, frame: bytes) -> bytes:
    """The frame to forward. Raises `Refusal`, `Violation` or `NotYet`."""
    method_id, fields = wire.read_method(frame)
    if method_id not in _JUDGES:
        class_id, index = divmod(method_id, 1 << 16)
        raise Violation(f"a client may not send method {class_id}/{index}", Code.COMMAND_INVALID)
    rewritten = _JUDGES[method_id](rights, channel, fields)
    return frame if rewritten is None else wire.method(channel.number, method_id, rewritten)
