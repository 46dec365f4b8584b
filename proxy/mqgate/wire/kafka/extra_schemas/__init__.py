"""Message schemas, in Kafka's JSON form, for the APIs that the kafka-python package lacks."""

from mqgate.wire.kafka.extra_schemas import (
    consumer_groups,
    group_offsets,
    share_groups,
    streams_groups,
)

EXTRA_SCHEMAS = {
    **consumer_groups.SCHEMAS,
    **group_offsets.SCHEMAS,
    **streams_groups.SCHEMAS,
    **share_groups.SCHEMAS,
}
