"""For `doctor`: whether the broker lets an account do what its users' rules allow.

The broker shows its ACLs to nobody, so mqgate tries them. It uses only destinations that exist,
with a producer that sends nothing and a consumer that is sent nothing.
"""

from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.brokers.activemq.faults import Forbidden
from mqgate.brokers.activemq.openwire import names, upstream
from mqgate.policy import Rule
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account
from mqgate.wire.openwire.layouts import Type

MAX_SAMPLES = 100
_MAX_PATTERNS_SEARCHED = 200  # each takes a pass over the broker's destinations


class Sample(NamedTuple):
    action: str
    destination: Destination
    rule: Rule


def samples(allows: Sequence[Rule], existing: Sequence[Destination]) -> list[Sample]:
    """For each pattern that is the same for all users, the first destination that it matches."""
    plain = sorted(
        (each for each in existing if not (each.wildcard or each.name.startswith("ActiveMQ."))),
        key=str,
    )
    patterns = (
        (rule, kind, pattern)
        for rule, kind in product(allows, (Kind.QUEUE, Kind.TOPIC))
        for pattern in rule.patterns_on(kind.name.lower())
        if not pattern.has_user_variable
    )
    found: dict[tuple[str, Destination], Rule] = {}
    for rule, kind, pattern in islice(patterns, _MAX_PATTERNS_SEARCHED):
        matches = (it for it in plain if it.kind is kind and pattern.covers(it.name, ""))
        if destination := next(matches, None):
            for action in sorted(rule.actions_on(kind.name.lower()) & {"read", "write"}):
                found.setdefault((action, destination), rule)
    return [Sample(*key, rule) for key, rule in found.items()][:MAX_SAMPLES]


async def refused(
    context: ListenerContext, account: Account, tried: Sequence[Sample]
) -> list[Sample]:
    found = []
    async with upstream.control_connection(context, account) as own:
        for sample in tried:
            destination = names.destination_of(sample.destination)
            try:
                if sample.action == "write":
                    made = own.new_id(Type.PRODUCER_ID)
                    await own.call(Type.PRODUCER, id=made, destination=destination)
                else:
                    made, browser = (
                        own.new_id(Type.CONSUMER_ID),
                        sample.destination.kind is Kind.QUEUE,
                    )
                    await own.call(
                        Type.CONSUMER, id=made, destination=destination, browser=browser, prefetch=0
                    )
            except Forbidden:
                found.append(sample)
            else:
                await own.call(Type.REMOVE, id=made)
    return found
