"""STOMP's spelling of destinations."""

from collections.abc import Sequence

from mqgate.brokers.activemq import destinations
from mqgate.brokers.activemq.destinations import PADDING, BadName, Destination, Kind

_PREFIXES = {
    Kind.QUEUE: "/queue/",
    Kind.TOPIC: "/topic/",
    Kind.TEMP_QUEUE: "/remote-temp-queue/",
    Kind.TEMP_TOPIC: "/remote-temp-topic/",
}
_ALIASES = {Kind.TEMP_QUEUE: "/temp-queue/", Kind.TEMP_TOPIC: "/temp-topic/"}


def _part(piece: str) -> Destination:
    for kind, prefix in _ALIASES.items():
        if piece.startswith(prefix):
            return Destination(kind, piece, alias=True)
    kind = next((kind for kind in Kind if piece.startswith(_PREFIXES[kind])), Kind.QUEUE)
    name = piece.removeprefix(_PREFIXES[kind])
    # The broker joins the parts into one name and reads that again, where this would count.
    if destinations.qualified(name):
        raise BadName("a STOMP destination cannot also have a prefix such as queue://")
    return destinations.single(kind, name)


def read(value: bytes) -> tuple[Destination, ...]:
    try:
        *others, last = destinations.split(value.decode().strip(PADDING))
    except UnicodeDecodeError:
        raise BadName("a destination is not UTF-8") from None
    # Options such as `?consumer.exclusive=true` are for the Java client. The broker cuts them off
    # and acts on none, so they are cut off here. They are a part of an alias, though.
    if not last.startswith(tuple(_ALIASES.values())):
        last = last.partition("?")[0]
    return tuple(map(_part, (*others, last)))


def aliases(value: bytes) -> tuple[Destination, ...]:
    """What a reply-to would create. The rest of it is any text, for the receiver to act on."""
    pieces = destinations.split(value.decode(errors="replace").strip(PADDING))
    return tuple(_part(piece) for piece in pieces if piece.startswith(tuple(_ALIASES.values())))


def write(parts: Sequence[Destination]) -> bytes:
    return ",".join(
        part.name if part.alias else _PREFIXES[part.kind] + part.name for part in parts
    ).encode()
