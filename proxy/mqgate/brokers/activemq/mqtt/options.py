"""The `options` of an MQTT listener in front of ActiveMQ."""

from pydantic import Field

from mqgate.config import Listener
from mqgate.protocols.mqtt.options import MqttOptions


class ActiveMqMqttOptions(MqttOptions):
    publish_dollar_topics: bool = Field(
        False,
        description="Set it if the broker's connector has `transport.publishDollarTopics=true`.",
    )


def publishes_dollar_topics(listener: Listener) -> bool:
    options = listener.options
    return isinstance(options, ActiveMqMqttOptions) and options.publish_dollar_topics


def why_dropped(topic: str, listener: Listener) -> str | None:
    """Why no rule can allow a publish to this topic."""
    if not topic.startswith("$") or publishes_dollar_topics(listener):
        return None
    return (
        "the broker would acknowledge a publish to a topic that starts with $, and drop it;"
        " if its connector has publishDollarTopics, set options.publish_dollar_topics"
    )
