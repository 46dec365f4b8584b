"""What a call needs because of a stored message, whose properties gRPC does not show.

Each function raises `ValueError` for what nobody may do, or `BrokerUnavailable`.
"""

from mqgate.brokers.rocketmq import broker_info, origins, permissions
from mqgate.brokers.rocketmq.broker_info import ClusterInfo
from mqgate.brokers.rocketmq.grpc.deliveries import place_of
from mqgate.brokers.rocketmq.permissions import Required
from mqgate.brokers.rocketmq.remoting.messages import read_properties
from mqgate.brokers.rocketmq.retries import RetryUse
from mqgate.runtime.session import Session


async def receiving(session: Session, use: RetryUse, handle: bytes, info: ClusterInfo) -> Required:
    """To be given a retried or dead-lettered message."""
    # Another group may have come to use the same retry topic while the poll waited.
    needs = await broker_info.popping(session, info, use)
    broker, offset, position = place_of(handle)
    message = await info.stored_at(broker, offset)
    topics = use.topic, use.retry_topic, f"{permissions.RETRY}{use.group}+{use.topic}"
    if message.topic not in topics or message.position != position:
        raise ValueError("the `rocketmq` listener's broker does not hold the delivered message")
    properties = read_properties(message.properties)
    return needs + origins.reading(origins.of(message.topic, properties, use.group))


async def committing(topic: str, transaction_id: str, info: ClusterInfo) -> Required:
    """To commit whatever this id stands for in the producer group that is named like `topic`.

    A remoting producer can use that group for any topic. Once the broker has asked about such a
    transaction, the RocketMQ proxy commits it for a call that names only `topic`.
    """
    needs: Required = ()
    for message in await info.half_messages(transaction_id):
        if read_properties(message.properties).get("PGROUP") == topic:
            needs += permissions.topic("write", message.destination)
    return tuple(dict.fromkeys(needs))
