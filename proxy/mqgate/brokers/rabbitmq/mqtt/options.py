"""The `options` of an MQTT listener in front of RabbitMQ: settings that MQTT cannot ask for."""

from typing import Annotated

from pydantic import AfterValidator, Field

from mqgate.brokers.rabbitmq.mqtt import names
from mqgate.brokers.rabbitmq.permissions import DEFAULT_EXCHANGE, DEFAULT_VHOST
from mqgate.config import Listener
from mqgate.config.fields import Text
from mqgate.protocols.mqtt.options import MqttOptions


def _name(text: str) -> str:
    if not names.is_plain(text):
        raise ValueError(f"expected a printable name of at most {names.MAX_NAME_BYTES} bytes")
    return text


def _exchange(text: str) -> str:
    if text == DEFAULT_EXCHANGE:
        raise ValueError("MQTT cannot use the default exchange")
    return _name(text)


Vhost = Annotated[Text, AfterValidator(_name)]


class RabbitMqMqttOptions(MqttOptions):
    exchange: Annotated[Text, AfterValidator(_exchange)] = Field(
        names.USUAL_EXCHANGE, description="The broker's `mqtt.exchange`."
    )
    vhost: Vhost = Field(DEFAULT_VHOST, description="For a client whose login names none.")
    user_vhosts: dict[Text, Vhost] = Field(
        {}, description="By user, a vhost that holds whatever their login names."
    )
    sparkplug: bool = Field(False, description="The broker's `mqtt.sparkplug`.")
    ignore_colons_in_username: bool = Field(
        False, description="The broker's setting of this name: a login is never `VHOST:USER`."
    )


def options_of(listener: Listener) -> RabbitMqMqttOptions:
    if not isinstance(listener.options, RabbitMqMqttOptions):
        raise TypeError("this is no MQTT listener in front of RabbitMQ")
    return listener.options
