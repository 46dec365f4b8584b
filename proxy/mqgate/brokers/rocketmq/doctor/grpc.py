"""What `/readyz` and `doctor` ask the broker."""

from mqgate.brokers.rocketmq import refusals
from mqgate.brokers.rocketmq.grpc.control import GrpcControlConnection
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account


async def probe(context: ListenerContext) -> None:
    async with context.connect() as stream:
        await GrpcControlConnection(context, stream).greet()
    await refusals.probe_logins(context)


async def examine_account(context: ListenerContext, account: Account) -> list[Finding]:
    """gRPC does not tell an account's ACL."""
    async with context.connect() as stream:
        refused = await GrpcControlConnection(context, stream).refuses_login(account)
    if refused:
        remedy = "check its entry in upstream.accounts"
        return [Finding("problem", "the RocketMQ proxy refuses it", remedy)]
    return [Finding("ok", "the RocketMQ proxy accepts it")]


async def examine(context: ListenerContext) -> list[Finding]:
    async with context.connect() as stream:
        client = GrpcControlConnection(context, stream)
        refused = await client.refusal(context.account) is not None
        guarded = await client.refusal(None) is not None
    if context.listener.upstream.login == "client":  # the service account makes no call then
        if guarded:
            return [Finding("ok", "the RocketMQ proxy requires a login")]
        text = "the RocketMQ proxy asks for no login, so with `login: client` no client is let in"
        return [Finding("problem", text, "set authenticationEnabled in its settings")]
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
