"""The `options` of an MQTT listener. A broker may add its own in a subclass."""

from typing import Annotated, Literal

from pydantic import Field

from mqgate.config import Listener
from mqgate.config.fields import Model, Seconds, one_of


class MqttOptions(Model):
    client_ids: Annotated[Literal["prefix", "keep"], one_of(("prefix", "keep"))] = Field(
        "prefix",
        description="With `keep`, ids reach the broker unchanged, and each needs `own`.",
    )
    denied_publish: Annotated[Literal["refuse", "drop"], one_of(("refuse", "drop"))] = Field(
        "refuse",
        description="With `drop`, a client that cannot be told is acknowledged, not closed.",
    )
    max_will_delay: Seconds = Field(300, description="A longer Will Delay Interval is cut to this.")
    check_response_topics: bool = Field(
        False, description="Whether a publisher needs `read` on the Response Topic that it names."
    )


def options_of(listener: Listener) -> MqttOptions:
    if not isinstance(listener.options, MqttOptions):
        raise TypeError("the spec of an MQTT protocol must name MqttOptions or a subclass")
    return listener.options
