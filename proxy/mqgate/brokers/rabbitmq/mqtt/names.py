"""The routing keys and queues that RabbitMQ makes of MQTT's topics and client ids."""

import re
import unicodedata

USUAL_EXCHANGE = "amq.topic"
SUBSCRIPTION_START = "mqtt-subscription-"
WILL_START = "mqtt-will-"
# The queues that hold a session's messages, and its delayed will.
RESERVED_STARTS = (SUBSCRIPTION_START, WILL_START)
# Those of a client id with a user's prefix, which only mqgate makes.
_PREFIXED_STARTS = tuple(f"{start}mqgate/#" for start in RESERVED_STARTS)

# RabbitMQ takes longer names over MQTT, but its AMQP 0-9-1 clients cannot be sent them.
MAX_NAME_BYTES = 255
MAX_CLIENT_ID_BYTES = MAX_NAME_BYTES - len(SUBSCRIPTION_START) - len("qos1")

_SPARKPLUG_TOPIC = re.compile(r"sp[AB]v[0-9]+\.[0-9]+/")
_SPARKPLUG_LOOKALIKE = re.compile(r"sp[AB]v[0-9]+\.[0-9]+\.")

_SEPARATOR = re.compile(r"[./](?=(.?))", re.DOTALL)
# What Unicode joins to the character before it, besides the marks.
_OTHER_JOINERS = re.compile(
    r"[\u0e33\u0eb3\u200c\u200d\uff9e\uff9f\U0001f3fb-\U0001f3ff\U000e0000-\U000e0fff]"
)
_FIRST_EMOJI = "\U0001f000"  # an unassigned character below it may be a mark in a later Unicode


def reserved_start(queue: str, has_mqtt_listener: bool) -> str:
    """How an allow's pattern must start to grant this queue. Empty for any other queue.

    With no MQTT listener, `mqtt-will-handler` is some application's queue. But another mqgate may
    have such a listener, so its prefixed sessions are reserved all the same.
    """
    if not (has_mqtt_listener or queue.startswith(_PREFIXED_STARTS)):
        return ""
    return next((start for start in RESERVED_STARTS if queue.startswith(start)), "")


def _joins(character: str) -> bool:
    """Erlang takes a separator and such a character for one, so the broker does not translate it.

    The topic `a/b/Xc`, where X is a combining accent, becomes the key `a.b/Xc`, of two words.
    """
    if character.isascii():
        return False
    category = unicodedata.category(character)
    is_mark = category.startswith("M") or (category == "Cn" and character < _FIRST_EMOJI)
    return is_mark or bool(_OTHER_JOINERS.match(character))


def as_seen(key: str) -> str:
    """The key whose words are the levels that subscribers see in a message with this key."""
    if key.isascii():
        return key.replace("/", ".")
    return _SEPARATOR.sub(lambda found: "/" if _joins(found[1]) else ".", key)


def subscription_queue(client_id: str, qos: int) -> str:
    """QoS 2 is served as QoS 1."""
    return f"{SUBSCRIPTION_START}{client_id}qos{min(qos, 1)}"


def routing_key(topic: str, sparkplug: bool) -> str:
    """Of a topic, or the binding key of a filter. A dot or `*` stays, and has AMQP's meaning.

    With `mqtt.sparkplug`, the level `spBv1.0` becomes the one word `spBv1___0`.
    """
    if sparkplug and _SPARKPLUG_TOPIC.match(topic):
        topic = topic.replace(".", "___", 1)
    return topic.replace("/", ".").replace("+", "*")


def delivered_key(topic: str, sparkplug: bool) -> str:
    """The routing key of a delivery. The retained message of `spBv1.0/a` comes as `spBv1/0/a`."""
    key = routing_key(topic, sparkplug)
    return key.replace(".", "___", 1) if sparkplug and _SPARKPLUG_LOOKALIKE.match(key) else key


def fault_of_key(key: str, sparkplug: bool) -> str | None:
    """Why no client may publish or subscribe with a topic that becomes this key."""
    if len(key.encode()) > MAX_NAME_BYTES:
        return f"the topic's routing key is over {MAX_NAME_BYTES} bytes"
    if as_seen(key) != key:
        return "a level of the topic starts with a combining character"
    # The retained store has its own key: the topic with each dot made a slash.
    if sparkplug and _SPARKPLUG_LOOKALIKE.match(key):
        return "the topic would share its retained message with a Sparkplug topic"
    return None


def fault_of_client_id(at_broker: str) -> str | None:
    if (excess := len(at_broker.encode()) - MAX_CLIENT_ID_BYTES) > 0:
        return f"the client id is {excess} bytes too long for the name of a queue"
    # RabbitMQ 3.10 drops them from a queue's name, which can then be another session's.
    if "\r" in at_broker or "\n" in at_broker:
        return "the client id holds a line break"
    return None


def is_plain(name: str) -> bool:
    """For a vhost or exchange. A line break would move the split of `VHOST:USER`."""
    return name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES
