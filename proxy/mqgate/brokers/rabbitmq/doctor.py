"""For `doctor` and readiness: what the service account may do, found without changing anything."""

import contextlib
import secrets
import shlex
import struct

from mqgate.brokers.rabbitmq.amqp import peer, upstream
from mqgate.brokers.rabbitmq.permissions import DEFAULT_VHOST
from mqgate.brokers.rabbitmq.state import RabbitMq
from mqgate.errors import BrokerUnavailable, WrongBroker
from mqgate.policy import Rule
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.transport.stream import Stream
from mqgate.wire.amqp091 import frames
from mqgate.wire.amqp091.content import BASIC_CLASS, USER_ID
from mqgate.wire.amqp091.frames import NO_FLAGS, TICKET, Method, ReplyCode, short

MAX_PROBED_VHOSTS = 5
_DELETE_IF_UNUSED_AND_EMPTY_NO_WAIT = b"\x07"


async def probe(context: ListenerContext, broker: RabbitMq) -> None:
    """Log in and out, and note the product and version that the broker announces.

    It fails if the broker opens none of the vhosts that the rules could let a client into.
    """
    vhosts, causes = _vhosts(context), []
    for vhost in vhosts[:MAX_PROBED_VHOSTS]:
        try:
            await _open_and_close(context, broker, vhost)
            return
        except (upstream.VhostNotFound, upstream.VhostRefused) as error:
            causes.append(str(error))
    if len(causes) == len(vhosts) and _names_every_vhost(context):
        raise BrokerUnavailable("; ".join(causes))


async def _open_and_close(context: ListenerContext, broker: RabbitMq, vhost: str) -> None:
    async with context.connect() as stream:
        broker.properties, mechanisms = await upstream.greet(stream)
        offer = await upstream.log_in(
            stream, context.account, mechanisms, {"product": "mqgate"}, {}
        )
        with contextlib.suppress(peer.ConnectionClosed):  # as when the vhost is at its limit
            await upstream.open_vhost(stream, offer, vhost.encode())
            await peer.close(stream)


async def examine(context: ListenerContext) -> list[Finding]:
    findings = []
    if context.account.username == "guest":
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


def _allows(context: ListenerContext) -> list[Rule]:
    listener, rules = context.listener, context.snapshot.policy.rules
    return [rule for rule in rules if rule.allow and rule.holds_on(listener.name, listener.broker)]


def _names_every_vhost(context: ListenerContext) -> bool:
    """Whether no client can be let into a vhost other than those of `_vhosts`."""
    allows = _allows(context)
    return (
        bool(allows)
        and context.listener.mode != "observe"
        and all(pattern.only_name for rule in allows for pattern in rule.vhosts)
        and not any(user.super for user in context.snapshot.users.users.values())
    )


def _vhosts(context: ListenerContext) -> list[str]:
    """The vhosts that this listener's allow rules name without a wildcard."""
    names = {
        name
        for rule in _allows(context)
        for name in [pattern.only_name for pattern in rule.vhosts] or [DEFAULT_VHOST]
        if name and len(name.encode()) <= frames.MAX_SHORT_BYTES
    }
    return sorted(names) or [DEFAULT_VHOST]


async def _examine_vhost(context: ListenerContext, vhost: str) -> list[Finding]:
    account = context.account.username or "ACCOUNT"
    grant = f"rabbitmqctl set_permissions -p {shlex.quote(vhost)} {shlex.quote(account)}"
    grant += " '.*' '.*' '.*'"
    remedy = "check upstream.address, upstream.username and upstream.password"
    try:
        async with context.connect() as stream:
            announced, mechanisms = await upstream.greet(stream)
            properties = {"product": "mqgate doctor"}
            offer = await upstream.log_in(stream, context.account, mechanisms, properties, {})
            remedy = f"add the vhost if it is missing, then `{grant}`"
            await upstream.open_vhost(stream, offer._replace(heartbeat=0), vhost.encode())
            lacking = await _lacking(stream)
            await peer.close(stream)
    except WrongBroker as error:
        return [Finding("problem", str(error), "point upstream.address at RabbitMQ")]
    except BrokerUnavailable as error:
        return [Finding("problem", str(error), remedy)]
    broker = " ".join(announced.get(key, "?") for key in ("product", "version"))
    findings = [Finding("ok", f"the service account logs in to {broker}")]
    if "rabbitmq" not in broker.lower():
        text = f"the broker calls itself {broker!r}, and mqgate checks names as RabbitMQ reads them"
        findings.append(Finding("warning", text, "make sure that it is RabbitMQ by another name"))
    if permissions := [each for each in lacking if each != "impersonator"]:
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
    """Each trial names a queue that does not exist, and the broker checks permissions first."""
    absent = short(f"mqgate-doctor-{secrets.token_hex(16)}".encode())
    lacking, refused = [], ReplyCode.ACCESS_REFUSED
    flags = _DELETE_IF_UNUSED_AND_EMPTY_NO_WAIT
    delete = frames.method(1, Method.QUEUE_DELETE, TICKET, absent, flags)
    if await _trial(stream, 1, delete) == refused:
        lacking.append("configure")
    if await _trial(stream, 2, frames.method(2, Method.GET, TICKET, absent, NO_FLAGS)) == refused:
        lacking.append("read")
    # An empty message, whose user_id is not the account's name.
    header = struct.pack(">IQH", BASIC_CLASS, 0, USER_ID) + absent
    publish = frames.method(3, Method.PUBLISH, TICKET, short(b""), absent, NO_FLAGS)
    code = await _trial(stream, 3, publish + frames.frame(frames.HEADER, 3, header))
    if code:
        lacking.append("write" if code == refused else "impersonator")
    return lacking


async def _trial(stream: Stream, channel: int, request: bytes) -> int | None:
    """The code with which the broker refuses these frames, which have no answer otherwise."""
    request += frames.method(channel, Method.TX_SELECT)
    refusal = await peer.attempt(stream, channel, request, Method.TX_SELECT_OK)
    return refusal.reply_code if refusal else None
