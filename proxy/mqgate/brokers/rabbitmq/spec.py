"""What the core knows about RabbitMQ."""

from mqgate.brokers.rabbitmq.starter import MQTT_SETTINGS, MQTT_STARTER, STARTER
from mqgate.spec import BrokerSpec, FilterSyntax, GeneratedName, ProtocolSpec, WildcardSyntax

SPEC = BrokerSpec(
    name="rabbitmq",
    kinds=("queue", "exchange", "client_id"),
    protocols={
        "amqp": ProtocolSpec(
            frontend="mqgate.brokers.rabbitmq.amqp.frontend:AmqpFrontend",
            default=True,
            broker_port=5672,
            listen_port=5673,
            mechanisms=("PLAIN", "AMQPLAIN"),
            relayed_mechanisms=("PLAIN", "AMQPLAIN"),
            has_accounts=True,
            sasl=True,
            offers_external=True,
        ),
        "mqtt": ProtocolSpec(
            frontend="mqgate.brokers.rabbitmq.mqtt.frontend:RabbitMqMqttFrontend",
            options="mqgate.brokers.rabbitmq.mqtt.options:RabbitMqMqttOptions",
            broker_port=1883,
            listen_port=1884,
            starter=MQTT_STARTER,
            starter_settings=MQTT_SETTINGS,
            relayed_mechanisms=("PLAIN",),
            has_accounts=True,
            sasl=True,
            offers_external=True,
            offers_oauthbearer=True,
            websocket_subprotocols=("mqtt", "mqttv3.1"),
        ),
    },
    starter=STARTER,
    loopback_users=("guest",),
    has_vhosts=True,
    has_routing_keys=True,
    has_declarers=True,
    wildcard_syntax=WildcardSyntax("routing_key", one="*", many="#"),
    filter_syntax=FilterSyntax(
        "mqtt",
        "routing_key",
        swaps=("/", "."),
        beside="exchange: amq.topic, ",
        respellings=((r"\A(sp[AB]v[0-9]+)\.(?=[0-9]+/)", r"\1___"),),  # with `mqtt.sparkplug`
    ),
    generated_prefixes=("amq.gen-", "amq.rabbitmq.reply-to."),
    generated_names=(
        # 128 bits in base64, with which RabbitMQ and Spring end the names that they make up.
        GeneratedName(
            "a random suffix",
            r"(?:(?<=\.gen-)|(?<=anonymous\.)|(?<=stomp-subscription-))[\w-]{22}\Z",
            "[A-Za-z0-9_-]{22}",
        ),
    ),
    bypass_ports={
        "AMQP port": 5672,
        "AMQP over TLS port": 5671,
        "management port": 15672,
        "management over TLS port": 15671,
        "clustering port": 25672,
        "epmd port": 4369,
        "stream port": 5552,
        "stream over TLS port": 5551,
        "MQTT port": 1883,
        "MQTT over TLS port": 8883,
        "Web MQTT port": 15675,
        "Web MQTT over TLS port": 15676,
        "STOMP port": 61613,
        "STOMP over TLS port": 61614,
        "Web STOMP port": 15674,
        "Web STOMP over TLS port": 15673,
    },
    lint="mqgate.brokers.rabbitmq.lint:find_mistakes",
    also_required="mqgate.brokers.rabbitmq.mqtt.side_effects:also_required",
    importer="mqgate.brokers.rabbitmq.importer:convert",
)
