"""The `options` of an MQTT listener in front of ActiveMQ."""

from pydantic import Field

from mqgate.protocols.mqtt.options import MqttOptions


class ActiveMqMqttOptions(MqttOptions):
    publish_dollar_topics: bool = Field(
        False,
        description="Set it if the broker's connector has `transport.publishDollarTopics=true`.",
    )
