"""Message schemas, in Kafka's JSON form, for the APIs that the kafka-python package lacks."""

from mqgate.wire.kafka.extra_schemas import consumer_groups, share_groups

EXTRA_SCHEMAS = {**consumer_groups.SCHEMAS, **share_groups.SCHEMAS}
