"""RabbitMQ's addresses such as `/queue/orders`: STOMP's destinations, and AMQP 1.0's version 1."""

import enum
from typing import NamedTuple

from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES

TOPIC_EXCHANGE = b"amq.topic"


class BadAddress(ValueError):
    pass


class Form(enum.Enum):
    QUEUE = b"/queue/"  # or a bare name. Using it declares the queue.
    EXISTING_QUEUE = b"/amq/queue/"
    REPLY_QUEUE = b"/reply-queue/"  # likewise, but its name may hold slashes
    TEMP_QUEUE = b"/temp-queue/"  # an alias for a queue that the broker names
    TOPIC = b"/topic/"
    EXCHANGE = b"/exchange/"


class Address(NamedTuple):
    """Where a message for it is published. A queue's name is its key on the default exchange."""

    form: Form
    exchange: bytes
    key: bytes | None  # None for `/exchange/NAME`, whose key each protocol takes from elsewhere


def read(address: bytes) -> Address:
    """Raises `BadAddress`. The only escape is `%2F`, in upper case, for a slash."""
    form = next((each for each in Form if address.startswith(each.value)), None)
    rest = address.removeprefix(form.value) if form else address
    parts = [rest] if form is Form.REPLY_QUEUE else rest.split(b"/")
    if not parts[0] or len(parts) > (2 if form is Form.EXCHANGE else 1):
        forms = ", ".join(each.value.decode() for each in Form)
        raise BadAddress(f"not a valid destination; the forms are {forms}")
    name, *key = (checked(part.replace(b"%2F", b"/")) for part in parts)
    if form is Form.EXCHANGE:
        return Address(form, resource_name(name), key[0] if key else None)
    if form is Form.TOPIC:
        return Address(form, TOPIC_EXCHANGE, name)
    return Address(form or Form.QUEUE, b"", resource_name(name))


def checked(text: bytes) -> bytes:
    """The broker takes a longer name or key from its plug-ins, though AMQP 0-9-1 cannot hold it."""
    if len(text) > MAX_SHORT_BYTES:
        raise BadAddress(f"a name or key is longer than {MAX_SHORT_BYTES} bytes")
    return text


def resource_name(name: bytes) -> bytes:
    """The broker drops line breaks to declare and bind, but keeps them to consume and publish."""
    if b"\r" in name or b"\n" in name:
        raise BadAddress("the name of a queue or exchange holds a line break")
    return checked(name)
