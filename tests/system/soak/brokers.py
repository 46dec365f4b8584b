"""All four brokers at once."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.support.launchers.activemq import Broker, activemq
from tests.support.launchers.kafka import Cluster, kafka
from tests.support.launchers.rabbitmq import Node, rabbitmq
from tests.support.launchers.rocketmq import RocketMq, rocketmq


class Brokers(NamedTuple):
    rabbitmq: Node
    kafka: Cluster
    activemq: Broker
    rocketmq: RocketMq

    def listeners(self):
        upstreams = {
            "amqp": self.rabbitmq.upstream,
            "kafka": {"address": self.kafka.address},
            "openwire": {"address": self.activemq.address("openwire")},
            "stomp": {"address": self.activemq.address("stomp")},
            "rocketmq": {"address": self.rocketmq.namesrv},
            "rocketmq-grpc": {"address": self.rocketmq.grpc},
        }
        listeners = [{"protocol": name, "upstream": each} for name, each in upstreams.items()]
        return (
            [*listeners, self.activemq.listener("mqtt")] if self.activemq.mqtt_port else listeners
        )


@contextlib.contextmanager
def all_brokers(folder, mqtt=False):
    """They start side by side."""
    launchers = [
        rabbitmq(folder / "rabbitmq"),
        kafka(folder / "kafka"),
        activemq(folder / "activemq", mqtt=mqtt),
        rocketmq(folder / "rocketmq", grpc=True),
    ]
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(stack.enter_context, launcher) for launcher in launchers]
        yield Brokers(*(start.result() for start in starts))
