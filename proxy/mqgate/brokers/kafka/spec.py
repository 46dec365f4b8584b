"""What the core knows about Kafka."""

from mqgate.brokers.kafka.starter import CLUSTER_SETTINGS, STARTER
from mqgate.spec import BrokerSpec, GeneratedName, ProtocolSpec

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_AFTER_UUID = r"(?<=(?<![A-Za-z0-9])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}-)"

SPEC = BrokerSpec(
    name="kafka",
    kinds=("topic", "consumer_group", "transaction", "cluster"),
    protocols={
        "kafka": ProtocolSpec(
            frontend="mqgate.brokers.kafka.protocol.frontend:KafkaFrontend",
            default=True,
            broker_port=9092,
            listen_port=9292,
            starter_settings=CLUSTER_SETTINGS,
            mechanisms=_MECHANISMS,
            sasl=True,
            offers_oauthbearer=True,
            upstream_mechanisms=_MECHANISMS,
            relayed_mechanisms=(*_MECHANISMS, "OAUTHBEARER"),
            has_accounts=True,
            advertises=True,
            broker_placeholder="{id}",
            numeric_broker_ids=True,
        ),
    },
    starter=STARTER,
    generated_names=(
        GeneratedName("a console consumer's number", r"(?<=\Aconsole-consumer-)[0-9]+\Z", "[0-9]+"),
        # Kafka Streams names a transaction APPLICATION-PROCESS-THREAD, where PROCESS is a UUID.
        GeneratedName("a thread's number", rf"{_AFTER_UUID}[0-9]+\Z", "[0-9]+", "transaction"),
    ),
    bypass_ports={"client port": 9092, "controller port": 9093, "JMX port": 9999},
    importer="mqgate.brokers.kafka.importer:convert",
)
