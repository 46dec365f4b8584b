"""For `doctor`: whether the options name the broker's own exchange, vhost and Sparkplug setting.

MQTT tells none of them. So mqgate stores a session, looks for its queue and binding through an AMQP
listener, and then resumes the session to see which of its subscriptions are left.
"""

import contextlib
from dataclasses import replace

from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.amqp import peer
from mqgate.brokers.rabbitmq.amqp import upstream as amqp_upstream
from mqgate.brokers.rabbitmq.amqp.look_ups import CHANNEL
from mqgate.brokers.rabbitmq.mqtt import names, upstream
from mqgate.brokers.rabbitmq.mqtt.options import options_of
from mqgate.brokers.rabbitmq.permissions import DEFAULT_EXCHANGE
from mqgate.errors import BrokerUnavailable
from mqgate.protocols.mqtt.upstream import connect, expect, leave, refusal
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames, tables
from mqgate.wire.amqp091.frames import TICKET, Method, ReplyCode, short
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V5, Type
from mqgate.wire.mqtt.connect import Connect
from mqgate.wire.mqtt.properties import Property

_SPARKPLUG_LEVEL = "spAv0.0"
_SESSION_SECONDS = 60


async def examine(context: ListenerContext, vhost: str) -> list[Finding]:
    """For a service account that can subscribe in `vhost`."""
    options, login = options_of(context.listener), context.account
    clean = upstream.own_connect(context.listener, login, vhost)
    stored = replace(clean, clean=False)
    topic = upstream.unused_topic()
    # On resuming, the broker spells this filter as it was only if it translates for Sparkplug.
    topics = [topic, f"{_SPARKPLUG_LEVEL}/{topic}"]
    try:
        async with context.connect() as stream:
            await _log_in(stream, stored)
            if await upstream.subscribe(stream, *topics):
                await leave(stream)
        findings, is_unbound = await _unbind(context, vhost, stored.client_id, topic)
        left = await _subscriptions_left(context, stored, topics)
    finally:
        with contextlib.suppress(BrokerUnavailable):
            async with context.connect() as stream:
                await _log_in(stream, clean)  # which deletes the session
                await leave(stream)
    if left is None:
        text = "the broker has no MQTT 5, without which mqgate cannot check its options"
        return [*findings, Finding("warning", text, "compare them with its mqtt.* settings")]
    is_still_bound, is_sparkplug = left
    if is_unbound and is_still_bound:
        text = f"the broker's mqtt.exchange is not {options.exchange!r}, whose rules mqgate applies"
        findings.append(Finding("problem", text, "set options.exchange to the broker's"))
    elif is_unbound:
        findings.append(Finding("ok", f"the broker's mqtt.exchange is {options.exchange!r}"))
    if is_sparkplug != options.sparkplug:
        text = f"the broker's mqtt.sparkplug is {str(is_sparkplug).lower()}"
        findings.append(Finding("problem", text, "set options.sparkplug to the same"))
    return findings


async def _log_in(stream: Stream, request: Connect) -> None:
    if (answer := await connect(stream, request)).reason:
        raise refusal(answer)


async def _subscriptions_left(
    context: ListenerContext, stored: Connect, topics: list[str]
) -> list[bool] | None:
    """Only MQTT 5 says whether an UNSUBSCRIBE found anything."""
    request = replace(stored, version=V5, properties={Property.SESSION_EXPIRY: _SESSION_SECONDS})
    with contextlib.suppress(BrokerUnavailable):
        async with context.connect() as stream:
            await _log_in(stream, request)
            await stream.send_all(packets.Unsubscribe(1, topics, {}).encode(V5))
            codes = packets.read_suback(await expect(stream, Type.UNSUBACK, V5), V5).codes
            await leave(stream)
            return [not code for code in codes] if len(codes) == len(topics) else None
    return None


def _amqp_beside(context: ListenerContext) -> ListenerContext | None:
    """An AMQP listener with a service account, whose broker is on the same host."""
    hosts = {address.host for address in context.listener.upstream.address}
    for listener in context.snapshot.listeners.values():
        if (
            (listener.broker_type, listener.protocol) == ("rabbitmq", "amqp")
            and listener.broker == context.listener.broker
            and amqp_upstream.has_service_account(listener)
            and any(address.host in hosts for address in listener.upstream.address)
        ):
            return ListenerContext(context.snapshot, listener.name)
    return None


async def _unbind(
    context: ListenerContext, vhost: str, client_id: str, topic: str
) -> tuple[list[Finding], bool]:
    """Remove the binding that the options say `topic` has. Also returns whether that was tried."""
    exchange = options_of(context.listener).exchange
    if (amqp := _amqp_beside(context)) is None:
        text = f"only an AMQP listener could check that the broker's mqtt.exchange is {exchange!r}"
        return [Finding("warning", text, "compare options.exchange with rabbitmq.conf")], False
    queue = short(names.subscription_queue(client_id, 1).encode())
    binding = short(exchange.encode()), short(names.routing_key(topic, sparkplug=False).encode())
    async with amqp.connect() as stream:
        _, mechanisms = await amqp_upstream.greet(stream)
        properties = {"product": "mqgate doctor"}
        offer = await amqp_upstream.log_in(stream, amqp.account, mechanisms, properties, {})
        await amqp_upstream.open_vhost(stream, offer._replace(heartbeat=0), vhost.encode())
        missing = await _call(stream, Method.QUEUE_DECLARE, queue, frames.PASSIVE_ONLY)
        refused = missing or await _call(stream, Method.QUEUE_UNBIND, queue, *binding)
        # A delayed will waits in a queue, to which it is sent through the default exchange.
        written = (exchange, DEFAULT_EXCHANGE) if amqp.account == context.account else ()
        lacking = [it for it in written if not await trials.has_permission(stream, "write", it)]
        await peer.close(stream)
    findings = []
    if missing and missing.reply_code == ReplyCode.NOT_FOUND:
        text = f"a subscription's queue is not in vhost {vhost!r} of {amqp.listener.name}'s broker"
        findings.append(Finding("problem", text, "set options.vhost to the broker's mqtt.vhost"))
    elif refused:
        text = f"mqgate cannot check the broker's mqtt.exchange: {refused.text}"
        findings.append(Finding("warning", text, "compare options.exchange with rabbitmq.conf"))
    if lacking:
        text = f"the service account lacks write on {' and '.join(lacking)} in vhost {vhost!r}"
        findings.append(Finding("problem", text, "grant it, for publishes and delayed wills"))
    return findings, not refused


async def _call(stream: Stream, method: Method, *fields: bytes) -> peer.ChannelClosed | None:
    """A queue method with no arguments. Its reply has the next number."""
    request = frames.method(CHANNEL, method, TICKET, *fields, tables.table({}))
    return await peer.attempt(stream, CHANNEL, request, Method(method + 1))
