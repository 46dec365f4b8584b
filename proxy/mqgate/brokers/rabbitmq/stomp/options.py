"""A listener's `options`: what mqgate must know of the broker's plug-in."""

from typing import Annotated

from pydantic import AfterValidator, Field

from mqgate.brokers.rabbitmq import addresses
from mqgate.config.fields import Model, Text


def _name(text: str) -> str:
    addresses.resource_name(text.encode())
    return text


class RabbitMqStompOptions(Model):
    default_vhost: Annotated[Text, AfterValidator(_name)] = Field(
        "/", description="The vhost of a client that sends no `host` header."
    )
    find_topic_exchange: bool = Field(
        True, description="Find the broker's stomp.default_topic_exchange by a trial message."
    )
    default_topic_exchange: Annotated[Text, AfterValidator(_name)] = Field(
        addresses.TOPIC_EXCHANGE.decode(), description="That setting, where there is no trial."
    )
