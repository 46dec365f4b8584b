"""What one worker knows of one RabbitMQ, for all the listeners and connections in front of it."""

from mqgate.brokers.rabbitmq.rejecting_queues import RejectingQueues
from mqgate.brokers.rabbitmq.topology import Topology
from mqgate.runtime.broker import Broker


class RabbitMq(Broker):
    def __init__(self) -> None:
        super().__init__()
        # The product, version and platform that the broker last announced. None until it has.
        self.properties: dict[str, str] | None = None
        self.topology = Topology()
        self.rejecting_queues = RejectingQueues()
