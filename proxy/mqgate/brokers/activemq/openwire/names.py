"""OpenWire's spelling of destinations."""

from mqgate.brokers.activemq import destinations
from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.wire.openwire.codec import Record
from mqgate.wire.openwire.layouts import DESTINATIONS
from mqgate.wire.openwire.text import from_java, to_java

KINDS: dict[int, Kind] = dict(zip(DESTINATIONS, Kind, strict=True))


def destination_of(part: Destination) -> Record:
    number = next(number for number, kind in KINDS.items() if kind is part.kind)
    return {"type": number, "name": to_java(part.name)}


def parts_of(destination: Record) -> tuple[Destination, ...]:
    return destinations.read(KINDS[destination["type"]], from_java(destination["name"]))
