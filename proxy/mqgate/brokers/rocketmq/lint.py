"""Denies that miss because of how RocketMQ's names are read."""

from collections.abc import Iterator
from dataclasses import replace

from mqgate.config.mistakes import Mistake
from mqgate.config.spelling import one_or_list, spell
from mqgate.policy import Pattern, Rule

_RETRY_PREFIX = "%RETRY%"


def find_mistakes(deny: Rule) -> Iterator[Mistake]:
    groups = tuple(
        Pattern(topic.text.removeprefix(_RETRY_PREFIX) or "*", topic.form)
        for topic in deny.resources.get("topic", ())
        if topic.starts_with(_RETRY_PREFIX)
    )
    if groups:
        cause = (
            "the rules are asked about the group of a retry topic, so this deny never holds;"
            f" did you mean `consumer_group: {spell(one_or_list(groups))}`?"
        )
        yield Mistake(deny, cause, replace(deny, resources={"consumer_group": groups}))
