"""Denies that are spelt well, but that no request can match."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mqgate.config.mistakes.mistake import Mistake
from mqgate.config.spelling import one_or_list, spell
from mqgate.policy import Pattern, Rule
from mqgate.policy.lint import ListenerBroker, why_never_matches
from mqgate.policy.rule import ALL, KIND_WITH_KEYS, RESOURCE
from mqgate.spec import broker_specs

# Brokers with vhosts have it too, but a deny that names one is most likely meant for the others.
_SELDOM_IN_A_VHOST = "client_id"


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
        if _SELDOM_IN_A_VHOST in vhostless:
            cause += ", or name in `brokers` only those that have vhosts"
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
    reached = [each.spec for name, each in listeners.items() if rule.holds_on(name, each.label)]
    if (patterns := rule.resources.get(_SELDOM_IN_A_VHOST)) and any(
        _SELDOM_IN_A_VHOST in spec.kinds and not spec.has_vhosts for spec in reached
    ):
        found[_SELDOM_IN_A_VHOST] = patterns
    reachable = any(found.keys() & spec.kinds for spec in reached)
    return found if reachable or found == rule.resources else {}


def _misses_keys(actions: Sequence[str]) -> bool:
    if ALL in actions or "read" in actions:
        return False
    return "bind" in actions or "write" not in actions


def _with_read(actions: Sequence[str]) -> list[str]:
    return ["read", "write"] if "write" in actions else ["read"]
