"""Denies that are spelt well, but that no request can match."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mqgate.config.mistakes.mistake import Mistake
from mqgate.config.spelling import one_or_list, spell
from mqgate.policy import Pattern, Rule
from mqgate.policy.lint import ListenerBroker, why_never_matches
from mqgate.policy.rule import ALL, KIND_WITH_KEYS, RESOURCE
from mqgate.spec import broker_specs


def unmatchable_parts(rule: Rule, listeners: Mapping[str, ListenerBroker]) -> Iterator[Mistake]:
    """Parts of a deny that no request has together."""
    keyless = {k: each for k, each in rule.resources.items() if k not in (KIND_WITH_KEYS, RESOURCE)}
    if rule.routing_keys and keyless:
        every_name = any(each.matches_everything for it in keyless.values() for each in it)
        meant = None if every_name else replace(rule, resources=keyless, routing_keys=())
        cause = (
            f"only a request on an exchange has a routing key, so this deny never holds on"
            f" the {' or '.join(keyless)}: take `routing_key` out, or write `exchange:` instead"
        )
        yield Mistake(rule, cause, meant)
    elif rule.routing_keys and _misses_keys(rule.actions):
        cause = (
            "a routing key goes with `write`, to publish, and with `read`, to bind from the"
            f" exchange; did you mean `deny: {spell(one_or_list(_with_read(rule.actions)))}`?"
        )
        yield Mistake(rule, cause, replace(rule, actions=("read",)))
    elif vhostless := _never_in_a_vhost(rule, listeners):
        cause = (
            f"no request about a {' or '.join(vhostless)} has a vhost, so this deny never holds"
            " on one: give it a rule of its own, with no `vhost` in it or atop its file"
        )
        yield Mistake(rule, cause, replace(rule, resources=vhostless, vhosts=()))
    elif why := why_never_matches(rule, listeners, on_any_sidecar=True):
        yield Mistake(rule, f"this deny never holds: {why}")


def _never_in_a_vhost(
    rule: Rule, listeners: Mapping[str, ListenerBroker]
) -> dict[str, tuple[Pattern, ...]]:
    """The kinds that a rule with a `vhost` names, though no broker with vhosts has them.

    They are let pass if the rule names other kinds too, and reaches no broker that has them.
    """
    if not rule.vhosts:
        return {}
    in_vhosts = {kind for spec in broker_specs().values() if spec.has_vhosts for kind in spec.kinds}
    found = {key: each for key, each in rule.resources.items() if key not in (*in_vhosts, RESOURCE)}
    reachable = any(
        rule.holds_on(name, each.label) and found.keys() & each.spec.kinds
        for name, each in listeners.items()
    )
    return found if reachable or found == rule.resources else {}


def _misses_keys(actions: Sequence[str]) -> bool:
    if ALL in actions or "read" in actions:
        return False
    return "bind" in actions or "write" not in actions


def _with_read(actions: Sequence[str]) -> list[str]:
    return ["read", "write"] if "write" in actions else ["read"]
