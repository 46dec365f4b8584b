"""For `doctor`: what each account may do over MQTT, and whether the options fit the broker.

It publishes nothing. Its subscriptions are to topics that nobody uses, and end with it.
"""

import shlex

from mqgate.brokers.rabbitmq import trials
from mqgate.brokers.rabbitmq.amqp.upstream import has_one_account, has_service_account
from mqgate.brokers.rabbitmq.doctor import of_login_settings
from mqgate.brokers.rabbitmq.mqtt import option_trials, upstream
from mqgate.brokers.rabbitmq.mqtt.options import options_of
from mqgate.brokers.rabbitmq.permissions import DEFAULT_EXCHANGE
from mqgate.brokers.rabbitmq.vhosts import listener_allows, vhosts_of
from mqgate.config import Listener
from mqgate.errors import WrongBroker
from mqgate.policy import Rule
from mqgate.protocols.mqtt.upstream import connect
from mqgate.runtime.accounts import allows_by_account
from mqgate.runtime.frontend import Finding
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account
from mqgate.wire.amqp091.frames import ReplyCode
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import Reason

MAX_VHOSTS = 8  # the broker takes 3 s over each that it refuses
_BOTH = "options.exchange and options.sparkplug are"


def vhosts_to_try(listener: Listener, account: Account, allows: list[Rule]) -> list[str]:
    """Those of the allows that can hold on the MQTT exchange. The listener's own comes first."""
    own = options_of(listener).vhost
    named = vhosts_of(rule for rule in allows if rule.patterns_on("exchange"))
    if not named or not upstream.can_name_vhost(listener, account):
        return [own]
    return sorted(named, key=lambda vhost: vhost != own)


async def examine(context: ListenerContext) -> list[Finding]:
    listener, account = context.listener, context.account
    findings = list(of_login_settings(context))
    if not has_service_account(listener):
        remedy = "set upstream.username and upstream.password"
        return [*findings, _on_trust(_BOTH, "mqgate has no service account", remedy)]
    if account.username is None and not (listener.upstream.tls and listener.upstream.tls.cert):
        text = "mqgate logs in to the broker as its anonymous user, which is usually guest"
        findings.append(Finding("warning", text, "set upstream.username and upstream.password"))
    allows = listener_allows(context)
    if not has_one_account(listener):
        allows = allows_by_account(context.snapshot, listener)[account]
    of_account = await examine_account(context, account, allows)
    if of_account[0].level == "ok":
        vhost = vhosts_to_try(listener, account, allows)[0]
        of_account += await _examine_options(context, vhost)
    return findings + of_account


def _on_trust(what: str, cause: str, remedy: str = "compare with rabbitmq.conf") -> Finding:
    """For each case in which `OptionGuard` lets clients in unchecked."""
    return Finding("warning", f"{what} taken on trust: {cause}", remedy)


async def _examine_options(context: ListenerContext, vhost: str) -> list[Finding]:
    options, amqp = options_of(context.listener), option_trials.amqp_beside(context)
    outcome = await option_trials.run(context, vhost)
    findings = list(outcome.mismatches(options))
    if outcome.is_sparkplug is None:
        findings.append(_on_trust(_BOTH, "the broker has no MQTT 5, which came in RabbitMQ 3.13"))
    if amqp is None:
        cause = "only an AMQP listener with a service account on the same host lets mqgate check"
        return [*findings, _on_trust(_BOTH, cause)]
    if outcome.missing and outcome.missing.reply_code == ReplyCode.NOT_FOUND:
        text = f"a subscription's queue is not in vhost {vhost!r} of {amqp.listener.name}'s broker"
        findings.append(Finding("problem", text, "set options.vhost to the broker's mqtt.vhost"))
    if outcome.refused:
        findings.append(_on_trust("options.exchange is", outcome.refused.text))
    elif outcome.is_same_exchange:
        findings.append(Finding("ok", f"the broker's mqtt.exchange is {options.exchange!r}"))
    if amqp.account == context.account:
        findings += await _examine_writes(amqp, vhost, options.exchange)
    return findings


async def _examine_writes(amqp: ListenerContext, vhost: str, exchange: str) -> list[Finding]:
    """A delayed will waits in a queue, to which it is sent through the default exchange."""
    async with option_trials.amqp_connection(amqp, vhost) as stream:
        written = exchange, DEFAULT_EXCHANGE
        lacking = [it for it in written if not await trials.has_permission(stream, "write", it)]
    text = f"the service account lacks write on {' and '.join(lacking)} in vhost {vhost!r}"
    remedy = "grant it, for publishes and delayed wills"
    return [Finding("problem", text, remedy)] if lacking else []


async def examine_account(
    context: ListenerContext, account: Account, allows: list[Rule]
) -> list[Finding]:
    vhosts = vhosts_to_try(context.listener, account, allows)[:MAX_VHOSTS]
    return [await _examine_vhost(context, account, vhost) for vhost in vhosts]


async def _examine_vhost(context: ListenerContext, account: Account, vhost: str) -> Finding:
    is_service = account == context.account
    who = "the service account" if is_service else "it"
    name = shlex.quote(account.username or "ACCOUNT")
    grant = f"rabbitmqctl set_permissions -p {shlex.quote(vhost)} {name} '.*' '.*' '.*'"
    try:
        async with context.connect() as stream:
            answer = await connect(stream, upstream.own_connect(context.listener, account, vhost))
            if not answer.reason and await upstream.subscribe(stream, upstream.unused_topic()):
                await stream.send_all(packets.disconnect())
                return Finding("ok", f"{who} logs in to RabbitMQ and subscribes in vhost {vhost!r}")
    except WrongBroker as error:
        return Finding("problem", str(error), "correct broker_type or upstream.address")
    if answer.reason == Reason.BAD_LOGIN:
        login = "upstream.username and upstream.password" if is_service else "upstream.accounts"
        remedy = f"check {login}, that the vhost exists, and options.ignore_colons_in_username"
        return Finding("problem", f"the broker refused {who} in vhost {vhost!r}", remedy)
    if answer.reason == Reason.NOT_AUTHORIZED:
        text = f"{who} has no permissions in vhost {vhost!r}, or a connection limit is reached"
        return Finding("problem", text, grant)
    if answer.reason:
        text = f"the broker refused the connection, with code {answer.reason:#04x}"
        return Finding("problem", text, "see the broker's log")
    of_trial = vhosts_to_try(context.listener, account, listener_allows(context))[0]
    on_trust = f". Until it can, {_BOTH} taken on trust" if is_service and vhost == of_trial else ""
    # A team's account may well be kept from a made-up topic by its topic permissions.
    return Finding(
        "problem" if has_one_account(context.listener) else "warning",
        f"{who} cannot subscribe in vhost {vhost!r}: it needs configure, write and read on"
        f" mqtt-subscription-*, and read on the broker's mqtt.exchange, which must exist{on_trust}",
        grant,
    )
