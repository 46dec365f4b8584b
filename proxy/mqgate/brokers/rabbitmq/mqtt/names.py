"""The routing keys and queues that RabbitMQ makes of MQTT's topics and client ids."""

import re

SUBSCRIPTION_START = "mqtt-subscription-"
WILL_START = "mqtt-will-"
# The queues that hold a session's messages, and its delayed will.
RESERVED_STARTS = (SUBSCRIPTION_START, WILL_START)

# RabbitMQ takes longer names over MQTT, but its AMQP 0-9-1 clients cannot be sent them.
MAX_NAME_BYTES = 255
MAX_CLIENT_ID_BYTES = MAX_NAME_BYTES - len(SUBSCRIPTION_START) - len("qos1")

_TO_KEY = bytes.maketrans(b"/+", b".*")
_SPARKPLUG_TOPIC = re.compile(rb"sp[AB]v\d+\.\d+/")
_SPARKPLUG_LOOKALIKE = re.compile(rb"sp[AB]v\d+\.\d+\.")


def reserved_start(queue: str) -> str:
    """How an allow's pattern must start to grant this queue. Empty for any other queue."""
    return next((start for start in RESERVED_STARTS if queue.startswith(start)), "")


def subscription_queue(client_id: bytes, qos: int) -> bytes:
    """QoS 2 is served as QoS 1."""
    return b"%b%bqos%d" % (SUBSCRIPTION_START.encode(), client_id, min(qos, 1))


def routing_key(topic: bytes, sparkplug: bool) -> bytes:
    """Of a topic, or the binding key of a filter. A dot, `*` or `#` stays, and has AMQP's meaning.

    With `mqtt.sparkplug`, the level `spBv1.0` becomes the one word `spBv1___0`.
    """
    if sparkplug and _SPARKPLUG_TOPIC.match(topic):
        topic = topic.replace(b".", b"___", 1)
    return topic.translate(_TO_KEY)


def is_sparkplug_lookalike(topic: bytes) -> bool:
    """Whether it is written like `spBv1/0/a`, which shares the retained message of `spBv1.0/a`.

    The retained store has its own key: the topic with each dot made a slash. That is also the
    topic under which a retained message is delivered.
    """
    return bool(_SPARKPLUG_LOOKALIKE.match(routing_key(topic, sparkplug=True)))
