"""One small client for each protocol, all with the methods of `base.Driver`."""

from tests.soak.drivers.activemq import OpenWire, Stomp
from tests.soak.drivers.kafka import Kafka
from tests.soak.drivers.rabbitmq import Amqp
from tests.soak.drivers.rocketmq import Grpc, Remoting

DRIVERS = (Amqp, Kafka, OpenWire, Stomp, Remoting, Grpc)
