"""What `/readyz` and `doctor` ask the broker."""

import secrets

from mqgate.brokers.rocketmq.grpc.control import GrpcControlConnection
from mqgate.brokers.rocketmq.grpc.schema import UNAUTHORIZED
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext


async def probe(context: ListenerContext) -> None:
    async with context.connect() as stream:
        await GrpcControlConnection(context, stream).greet()


async def examine(context: ListenerContext) -> list[Finding]:
    """Asks for the route of a topic that cannot exist, with the service account and without."""
    topic = f"mqgate-{secrets.token_hex(8)}"
    async with context.connect() as stream:
        client = GrpcControlConnection(context, stream)
        refused = await client.route_status(topic) == UNAUTHORIZED
        guarded = await client.route_status(topic, signed=False) == UNAUTHORIZED
    if refused:
        text = "the RocketMQ proxy refuses the service account, or limits it to some topics"
        remedy = (
            "check upstream.username and upstream.password, and allow that user"
            " Pub and Sub on Topic:* and Sub on Group:*"
        )
        return [Finding("problem", text, remedy)]
    if not guarded:
        text = "the RocketMQ proxy serves clients that have no login"
        remedy = "set authenticationEnabled in its settings, or let only mqgate reach its ports"
        return [Finding("warning", text, remedy)]
    return [Finding("ok", "the RocketMQ proxy accepts the service account, and requires a login")]
