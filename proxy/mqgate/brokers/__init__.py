"""The contract between the server and a protocol, and a folder for each protocol."""

import importlib

from mqgate.runtime.frontend import Frontend

_FRONTENDS = {
    "amqp": "rabbitmq.amqp.frontend:AmqpFrontend",
    "kafka": "kafka.frontend:KafkaFrontend",
    "openwire": "activemq.openwire.frontend:OpenWireFrontend",
    "stomp": "activemq.stomp.frontend:StompFrontend",
    "rocketmq": "rocketmq.remoting.frontend:RemotingFrontend",
    "rocketmq-grpc": "rocketmq.grpc.frontend:GrpcFrontend",
}


def frontend_for(protocol: str) -> type[Frontend]:
    """Imported on first use, so that a protocol that no listener names costs no memory."""
    module, _, name = _FRONTENDS[protocol].partition(":")
    frontend: type[Frontend] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return frontend
