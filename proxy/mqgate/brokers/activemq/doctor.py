"""What `mqgate doctor` checks on ActiveMQ."""

from typing import TYPE_CHECKING

import trio

from mqgate.brokers.activemq.faults import BROKER_FAULTS
from mqgate.brokers.activemq.openwire.upstream import keeps_jmsx_user_id
from mqgate.errors import WrongBroker
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext

if TYPE_CHECKING:
    from mqgate.brokers.activemq.frontend import ActiveMqFrontend


async def examine(frontend: "ActiveMqFrontend") -> list[Finding]:
    try:
        await frontend.log_in_once(as_service=True)
    except WrongBroker as error:
        return [Finding("problem", str(error), "point upstream.address at ActiveMQ Classic")]
    return [
        Finding("ok", "the broker accepts mqgate's login"),
        await _examine_watch(frontend),
        await _examine_durables(frontend),
        await _examine_anonymous(frontend),
        *await frontend.examine_protocol(),
    ]


async def _examine_watch(frontend: "ActiveMqFrontend") -> Finding:
    try:
        with trio.CancelScope() as scope:
            await frontend.watch(scope.cancel)
    except BROKER_FAULTS as error:
        return Finding(
            "warning",
            f"mqgate cannot learn which destinations exist ({error}),"
            " so every producer and consumer needs `create`",
            "leave advisorySupport on, and let the service account use ActiveMQ.Advisory.>;"
            " beside a stomp listener, add an openwire listener of the same broker",
        )
    return Finding("ok", "the broker tells mqgate which destinations exist")


async def _examine_durables(frontend: "ActiveMqFrontend") -> Finding:
    try:
        durables = await frontend.list_durables()
    except BROKER_FAULTS as error:
        return Finding(
            "problem",
            f"no client can log in with a client id of its choice: {error}",
            "look for the cause in the broker's log, and remove subscriptions that nobody uses",
        )
    if durables is not None:
        return Finding("ok", "the broker tells mqgate which durable subscriptions exist")
    return Finding(
        "warning",
        "mqgate cannot learn which durable subscriptions exist,"
        " so each needs a rule that allows `own` on its client id",
        "use ActiveMQ 5.14 or later;"
        " beside a stomp listener, add an openwire listener of the same broker",
    )


async def _examine_anonymous(frontend: "ActiveMqFrontend") -> Finding:
    try:
        await frontend.log_in_once(as_service=False)
    except BROKER_FAULTS:
        return Finding("ok", "the broker refuses clients that have no login")
    return Finding(
        "warning",
        "the broker accepts clients that have no login",
        "bind its connectors to loopback, or give it an authentication plugin",
    )


async def examine_jmsx_user_id(context: ListenerContext) -> Finding:
    try:
        kept = await keeps_jmsx_user_id(context)
    except BROKER_FAULTS as error:
        return Finding(
            "problem",
            f"the service account cannot use temporary destinations: {error}",
            "name its group in the broker's tempDestinationAuthorizationEntry",
        )
    if kept:
        return Finding("ok", "JMSXUserID names the real user")
    return Finding(
        "problem",
        "the broker overwrites JMSXUserID with the service account",
        "remove populateJMSXUserID from <broker>",
    )
