"""The vhosts that the rules name, in which mqgate tries logins and permissions."""

from collections.abc import Iterable

from mqgate.brokers.rabbitmq.permissions import DEFAULT_VHOST
from mqgate.policy import Rule
from mqgate.runtime.listener_context import ListenerContext
from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES

MAX_PROBED_VHOSTS = 5


def listener_allows(context: ListenerContext) -> list[Rule]:
    listener, rules = context.listener, context.snapshot.policy.rules
    return [rule for rule in rules if rule.allow and rule.holds_on(listener.name, listener.broker)]


def vhosts_of(allows: Iterable[Rule]) -> list[str]:
    """Those that are named without a wildcard."""
    names = {
        name
        for rule in allows
        for name in [pattern.only_name for pattern in rule.vhosts] or [DEFAULT_VHOST]
        if name and len(name.encode()) <= MAX_SHORT_BYTES
    }
    return sorted(names)
