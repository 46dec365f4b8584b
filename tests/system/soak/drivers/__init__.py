"""One small client for each protocol, all with the methods of `base.Driver`."""

from tests.system.soak.drivers.activemq import OpenWire, Stomp
from tests.system.soak.drivers.kafka import Kafka
from tests.system.soak.drivers.rabbitmq import Amqp
from tests.system.soak.drivers.rocketmq import Grpc, Remoting

DRIVERS = (Amqp, Kafka, OpenWire, Stomp, Remoting, Grpc)
