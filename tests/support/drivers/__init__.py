"""One small client for each protocol, all with the methods of `base.Driver`."""

from tests.support.drivers.activemq import OpenWire, Stomp
from tests.support.drivers.kafka import Kafka
from tests.support.drivers.rabbitmq import Amqp
from tests.support.drivers.rocketmq import Grpc, Remoting

DRIVERS = (Amqp, Kafka, OpenWire, Stomp, Remoting, Grpc)
