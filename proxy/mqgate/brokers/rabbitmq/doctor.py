"""For `doctor` and readiness: what the service account may do, found without changing anything."""

import contextlib
import secrets
import shlex

from mqgate.brokers.rabbitmq.amqp import peer, upstream
from mqgate.brokers.rabbitmq.permissions import DEFAULT_VHOST
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.content import BASIC_CLASS
from mqgate.wire.amqp091.frames import Method, ReplyCode, short

_USER_ID_FLAG = b"\x00\x10"


async def probe(context: ListenerContext) -> dict[str, str]:
    """Log in and out, and return what the broker says it is."""
    with await context.dial() as stream, upstream.asking_broker():
        announced, mechanisms = await upstream.greet(stream)
        offer = await upstream.log_in(
            stream, context.listener, mechanisms, {"product": "mqgate"}, {}
        )
        # The broker takes a goodbye only in a vhost. One that is missing leaves the rest usable.
        with contextlib.suppress(peer.ConnectionClosed):
            await upstream.open_vhost(stream, offer, _vhosts(context)[0].encode())
            await stream.send_all(frames.NORMAL_CLOSE)
            await peer.expect(stream, Method.CLOSE_OK)
    return announced


async def examine(context: ListenerContext) -> list[Finding]:
    findings = []
    if context.listener.upstream.username == "guest":
        findings.append(
            Finding(
                "warning",
                "the service account is guest, whose name and default password are well known",
                "add an account for mqgate alone, and `rabbitmqctl delete_user guest`",
            )
        )
    for vhost in _vhosts(context):
        findings += await _examine_vhost(context, vhost)
    return list(dict.fromkeys(findings))


def _vhosts(context: ListenerContext) -> list[str]:
    """Those that this listener's allows name outright."""
    listener = context.listener
    names = {
        name
        for rule in context.snapshot.policy.rules
        if rule.allow and rule.holds_on(listener.name, listener.broker)
        for name in [pattern.only_name for pattern in rule.vhosts] or [DEFAULT_VHOST]
        if name and len(name.encode()) < 256
    }
    return sorted(names) or [DEFAULT_VHOST]


async def _examine_vhost(context: ListenerContext, vhost: str) -> list[Finding]:
    account = context.listener.upstream.username or "ACCOUNT"
    grant = f"rabbitmqctl set_permissions -p {shlex.quote(vhost)} {shlex.quote(account)}"
    grant += " '.*' '.*' '.*'"
    remedy = "check upstream.address, upstream.username and upstream.password"
    try:
        with await context.dial() as stream, upstream.asking_broker():
            announced, mechanisms = await upstream.greet(stream)
            properties = {"product": "mqgate doctor"}
            offer = await upstream.log_in(stream, context.listener, mechanisms, properties, {})
            remedy = f"add the vhost if it is missing, then `{grant}`"
            await upstream.open_vhost(stream, offer._replace(heartbeat=0), vhost.encode())
            lacking = await _lacking(stream)
            await stream.send_all(frames.NORMAL_CLOSE)
            await peer.expect(stream, Method.CLOSE_OK)
    except upstream.WrongBroker as error:
        return [Finding("problem", str(error), "point upstream.address at RabbitMQ")]
    except BrokerUnavailable as error:
        return [Finding("problem", str(error), remedy)]
    broker = " ".join(announced.get(key, "?") for key in ("product", "version"))
    findings = [Finding("ok", f"the service account logs in to {broker}")]
    if "rabbitmq" not in broker.lower():
        text = f"the broker calls itself {broker!r}, and mqgate checks names as RabbitMQ reads them"
        findings.append(Finding("warning", text, "make sure that it is RabbitMQ by another name"))
    if permissions := [right for right in lacking if right != "impersonator"]:
        text = f"the service account lacks {', '.join(permissions)} in vhost {vhost!r}"
        findings.append(Finding("problem", text, grant))
    else:
        findings.append(Finding("ok", f"it may configure, write and read in vhost {vhost!r}"))
    if "impersonator" in lacking:
        text = "the service account is no impersonator, so every message with a user_id is refused"
        remedy = f"rabbitmqctl set_user_tags {shlex.quote(account)} impersonator"
        findings.append(Finding("problem", text, remedy))
    return findings


async def _lacking(stream: Stream) -> list[str]:
    """Each trial names a queue that does not exist, and the broker checks rights first."""
    absent = short(f"mqgate-doctor-{secrets.token_hex(16)}".encode())
    lacking, refused = [], ReplyCode.ACCESS_REFUSED
    if (
        await _trial(stream, 1, frames.method(1, Method.QUEUE_DELETE, b"\0\0", absent, b"\x07"))
        == refused
    ):
        lacking.append("configure")
    if await _trial(stream, 2, frames.method(2, Method.GET, b"\0\0", absent, b"\0")) == refused:
        lacking.append("read")
    header = BASIC_CLASS.to_bytes(4) + bytes(8) + _USER_ID_FLAG + absent
    publish = frames.method(3, Method.PUBLISH, b"\0\0", short(b""), absent, b"\0")
    code = await _trial(stream, 3, publish + frames.frame(frames.HEADER, 3, header))
    if code:
        lacking.append("write" if code == refused else "impersonator")
    return lacking


async def _trial(stream: Stream, channel: int, request: bytes) -> int | None:
    """The code with which the broker refuses these frames, which have no answer otherwise."""
    request += frames.method(channel, Method.TX_SELECT)
    refusal = await peer.attempt(stream, channel, request, Method.TX_SELECT_OK)
    return refusal.reply_code if refusal else None
