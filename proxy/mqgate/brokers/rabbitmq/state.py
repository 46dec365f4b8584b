"""What one worker knows of one RabbitMQ, for all the listeners and connections in front of it."""

import re

from mqgate.brokers.rabbitmq.rejecting_queues import RejectingQueues
from mqgate.brokers.rabbitmq.topology import Topology
from mqgate.runtime.broker import Broker


def release(version: str) -> tuple[int, ...]:
    """The numbers of a version such as "4.1.0-rc.1", for comparing."""
    return tuple(int(number) for number in re.findall(r"\d{1,6}", version)[:3])


class RabbitMq(Broker):
    def __init__(self) -> None:
        super().__init__()
        # The product, version and platform that the broker last announced. None until it has.
        self.properties: dict[str, str] | None = None
        self.topology = Topology()
        self.rejecting_queues = RejectingQueues()
