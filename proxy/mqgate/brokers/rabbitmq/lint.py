"""Denies that miss because of how RabbitMQ's names are read."""

from collections.abc import Iterator
from dataclasses import replace

from mqgate.config.mistakes import Mistake
from mqgate.config.spelling import one_or_list, spell
from mqgate.policy import Pattern, Rule

_DEFAULT_EXCHANGE_NAMES = frozenset({"", "amq.default"})


def find_mistakes(deny: Rule) -> Iterator[Mistake]:
    exchanges = {each.only_name for each in deny.resources.get("exchange", ())}
    names_default = not exchanges.isdisjoint(_DEFAULT_EXCHANGE_NAMES)
    if names_default and "write" in deny.actions_on("exchange") and not deny.topic_permission:
        queues = deny.routing_keys or (Pattern("*"),)
        cause = (
            "publishing to the default exchange is `write` on the queue that the key names, so"
            f" this deny never holds; did you mean `queue: {spell(one_or_list(queues))}`?"
        )
        meant = replace(deny, actions=("write",), resources={"queue": queues}, routing_keys=())
        yield Mistake(deny, cause, meant)
