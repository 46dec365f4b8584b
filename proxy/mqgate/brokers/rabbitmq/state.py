"""What one listener and worker knows of its broker, for all its connections."""

from mqgate.brokers.rabbitmq.amqp.look_ups import LookUps
from mqgate.brokers.rabbitmq.rejecting_queues import RejectingQueues
from mqgate.brokers.rabbitmq.topology import Topology
from mqgate.runtime.listener_context import ListenerContext


class BrokerState:
    def __init__(self, context: ListenerContext) -> None:
        # Clients adapt to these (Celery's prefetch does), and hear them before the broker is
        # dialled. Until a first login or probe has shown better, they name the oldest release
        # supported.
        self.properties = {"product": "RabbitMQ", "version": "3.10.0"}
        self.topology = Topology()
        self.rejecting_queues = RejectingQueues()
        self.look_ups = LookUps(context)
