"""What the standard lets a client write as a topic name or a topic filter."""

from mqgate.wire.mqtt.codes import Reason
from mqgate.wire.mqtt.fields import PacketError

SHARED_PREFIX = "$share/"


def check_name(topic: str) -> str:
    if not topic or "+" in topic or "#" in topic:
        raise PacketError("an MQTT topic is empty, or holds a wildcard", Reason.BAD_TOPIC_NAME)
    return topic


def is_filter(text: str) -> bool:
    """Whether each `+` is a whole level, and any `#` is the whole last level."""
    levels = text.split("/")
    return (
        bool(text)
        and text.count("+") == levels.count("+")
        and text.count("#") == (levels[-1] == "#")
    )
