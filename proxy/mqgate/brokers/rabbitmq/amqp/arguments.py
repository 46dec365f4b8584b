"""The arguments of a declare and the headers of a message that RabbitMQ routes by."""

from mqgate.brokers.rabbitmq.permissions import PreconditionFailed, QueueArguments, as_text
from mqgate.wire.amqp091 import tables
from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES

MAX_EXTRA_KEYS = 1000


def queue_arguments(arguments: bytes) -> QueueArguments:
    keys = b"x-dead-letter-exchange", b"x-dead-letter-routing-key", b"x-name-prefix", b"x-overflow"
    return QueueArguments(*_strings(arguments, *keys))


def expires(arguments: bytes) -> bool:
    """Whether the broker deletes the queue when it has gone unused for a time."""
    return bool(_pick(arguments, b"x-expires"))


def names(arguments: bytes) -> list[str]:
    return [as_text(key) for key in tables.keys(arguments)]


def alternate_exchange(arguments: bytes) -> bytes | None:
    return _strings(arguments, b"alternate-exchange")[0]


def extra_keys(headers: bytes) -> list[bytes]:
    """The routing keys in the CC and BCC headers.

    The broker refuses such a header that is not an array, and ignores items that are not strings.
    """
    keys = [
        item.raw
        for header in _pick(headers, b"CC", b"BCC").values()
        if header.kind == tables.ARRAY
        for item in tables.items(header.raw)
        if item.kind == tables.STRING
    ]
    if len(keys) > MAX_EXTRA_KEYS:
        raise PreconditionFailed(f"over {MAX_EXTRA_KEYS} CC and BCC keys")
    return keys


def _strings(arguments: bytes, *keys: bytes) -> list[bytes | None]:
    found = _pick(arguments, *keys)
    for key, value in found.items():
        if value.kind != tables.STRING:
            raise PreconditionFailed(f"invalid arg '{key.decode()}': not a string")
        if len(value.raw) > MAX_SHORT_BYTES:
            raise PreconditionFailed(f"invalid arg '{key.decode()}': too long")
    return [found[key].raw if key in found else None for key in keys]


def _pick(table: bytes, *keys: bytes) -> dict[bytes, tables.FieldValue]:
    """A repeated key closes only the channel."""
    try:
        return tables.pick(table, *keys)
    except tables.RepeatedKey as error:
        raise PreconditionFailed(str(error)) from None
