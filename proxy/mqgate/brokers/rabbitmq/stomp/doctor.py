"""For `doctor` and readiness: what each account may do over STOMP. Each trial is invalid."""

import shlex

from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.amqp.upstream import has_one_account, has_service_account
from mqgate.brokers.rabbitmq.doctor import (
    names_every_vhost,
    needs_exchange_types,
    of_login_settings,
)
from mqgate.brokers.rabbitmq.stomp import upstream
from mqgate.brokers.rabbitmq.stomp.sibling import Sibling
from mqgate.brokers.rabbitmq.stomp.topic_exchange import makes_trial
from mqgate.brokers.rabbitmq.vhosts import MAX_PROBED_VHOSTS, listener_allows, vhosts_of
from mqgate.errors import BrokerUnavailable, WrongBroker
from mqgate.policy import Rule
from mqgate.runtime.accounts import allows_by_account
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account
from mqgate.wire.stomp.frames import Headers

_ACCESS_REFUSED, _PRECONDITION_FAILED = "ACCESS_REFUSED", "PRECONDITION_FAILED"


def likely_vhosts(context: ListenerContext) -> list[str]:
    return vhosts_of(listener_allows(context)) or [context.listener.options.default_vhost]


async def probe(context: ListenerContext) -> None:
    """It fails if the broker opens none of the vhosts that the rules could let a client into."""
    if not has_service_account(context.listener):
        async with context.connect():  # the proof that a wrong login is refused does the rest
            return
    vhosts, causes = likely_vhosts(context), []
    for vhost in vhosts[:MAX_PROBED_VHOSTS]:
        try:
            async with upstream.logged_in(context, context.account, vhost) as (stream, _):
                await upstream.log_out(stream)
            return
        except upstream.VhostDenied as error:
            causes.append(str(error))
    is_shared = has_one_account(context.listener)
    if is_shared and len(causes) == len(vhosts) and names_every_vhost(context):
        raise BrokerUnavailable("; ".join(causes))


async def examine(context: ListenerContext, sibling: Sibling) -> list[Finding]:
    listener, account = context.listener, context.account
    findings = list(of_login_settings(context))
    try:
        if has_one_account(listener):
            for vhost in likely_vhosts(context):
                findings += await _examine_vhost(context, account, vhost, needs_everything=True)
        elif has_service_account(listener):
            own = allows_by_account(context.snapshot, listener)[account]
            findings += await examine_account(context, account, own)
    except WrongBroker as error:
        remedy = "point upstream.address at RabbitMQ, or correct broker_type"
        return [Finding("problem", str(error), remedy)]
    if not makes_trial(listener):
        text = f"/topic/ is checked as {listener.options.default_topic_exchange}, with no trial"
        remedy = "if the broker sets stomp.default_topic_exchange, repeat it in the options"
        findings.append(Finding("warning", text, remedy))
    findings += await _examine_sibling(context, sibling)
    return list(dict.fromkeys(findings))


async def examine_account(
    context: ListenerContext, account: Account, allows: list[Rule]
) -> list[Finding]:
    findings = []
    for vhost in vhosts_of(allows) or likely_vhosts(context)[:1]:
        findings += await _examine_vhost(context, account, vhost, needs_everything=False)
    return findings


async def _examine_sibling(context: ListenerContext, sibling: Sibling) -> list[Finding]:
    for vhost in likely_vhosts(context)[:MAX_PROBED_VHOSTS]:
        if other := await sibling.find(vhost):
            name = other.context.listener.name
            return [Finding("ok", f"the listener {name} tells it the types of exchanges")]
    if not needs_exchange_types(context):
        return []
    text = "mqgate cannot ask for an exchange's type, so a subscription to any but the amq.* ones"
    text += " needs `read` for every key"
    remedy = "add an amqp listener of the same broker, and give both a service account"
    return [Finding("warning", text, remedy)]


async def _examine_vhost(
    context: ListenerContext, account: Account, vhost: str, needs_everything: bool
) -> list[Finding]:
    who = "the service account" if account == context.account else "it"
    name = shlex.quote(account.username or "ACCOUNT")
    grant = f"rabbitmqctl set_permissions -p {shlex.quote(vhost)} {name} '.*' '.*' '.*'"

    async def refusal(command: bytes, headers: Headers) -> str:
        async with upstream.logged_in(context, account, vhost) as (stream, _):
            return await upstream.attempt(stream, command, headers) or ""

    try:
        async with upstream.logged_in(context, account, vhost) as (stream, answer):
            published = await upstream.publish_as_another(stream) or ""
    except upstream.VhostDenied as error:
        return [Finding("problem", str(error), f"add the vhost if it is missing, then `{grant}`")]
    broker = answer.get(b"server", b"RabbitMQ").decode(errors="replace").replace("/", " ")
    findings = [Finding("ok", f"{who} logs in to {broker} in vhost {vhost!r}")]
    if needs_everything:
        unused = trials.unused_name().encode()
        declare = {b"destination": b"/queue/" + unused, b"x-expires": b"-1"}
        refusals = {
            "configure": await refusal(b"SUBSCRIBE", declare),
            "write": published,
            "read": await refusal(b"SUBSCRIBE", {b"destination": b"/amq/queue/" + unused}),
        }
        if lacking := [key for key, text in refusals.items() if text.startswith(_ACCESS_REFUSED)]:
            text = f"{who} lacks {', '.join(lacking)} in vhost {vhost!r}"
            findings.append(Finding("problem", text, grant))
        else:
            findings.append(Finding("ok", f"it may configure, write and read in vhost {vhost!r}"))
    if published.startswith(_PRECONDITION_FAILED):
        text = f"{who} is no impersonator, so a message with another user-id is refused"
        remedy = f"rabbitmqctl set_user_tags {name} impersonator"
        findings.append(Finding("problem" if needs_everything else "warning", text, remedy))
    return findings
