"""How the broker turns MQTT's topics and filters into its own names, and back."""

import re

from mqgate.brokers.activemq import destinations
from mqgate.brokers.activemq.destinations import BadName, Destination, Kind

_SWAP = str.maketrans("/.+*#>", "./*+>#")
_QOS_NAMES = ("AT_MOST_ONCE", "AT_LEAST_ONCE", "EXACTLY_ONCE")
_STORED_NAME = re.compile(f"(?:{'|'.join(_QOS_NAMES)}):(.*)", re.DOTALL)


def swap(name: str) -> str:
    """The broker's name for an MQTT name, or the reverse."""
    return name.translate(_SWAP)


def read(topic: str) -> Destination:
    """The broker's topic for an MQTT topic or filter. Raises `BadName`."""
    # `a,queue:..b` would reach the topic `a` and the queue `b`.
    if len(destinations.split(topic)) > 1:
        raise BadName("the broker would split an MQTT topic at its comma")
    return destinations.single(Kind.TOPIC, swap(topic))


def stored_name(topic_filter: str, qos: int) -> str:
    """The name of the durable subscription that holds a filter of a stored session."""
    return f"{_QOS_NAMES[qos]}:{topic_filter}"


def restored_from(durable: str) -> Destination | None:
    """What a resumed session subscribes to, if its id has a durable subscription of this name.

    The broker goes by the name alone, and not by the topic that the subscription has.
    """
    stored = _STORED_NAME.fullmatch(durable)
    return Destination(Kind.TOPIC, swap(stored[1])) if stored else None
