"""Warnings for `mqgate check`: rules that are valid, but probably not what their author meant."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mqgate.diagnostics import Diagnostic, did_you_mean
from mqgate.policy.rule import ANY, KIND_WITH_KEYS, LiteralName, Rule
from mqgate.policy.shadows import Shadows
from mqgate.spec import BrokerSpec

_MAX_SUGGESTIONS = 20  # each one reads every known name


class ListenerBroker(NamedTuple):
    """The broker behind a listener."""

    label: str  # its name in rules
    spec: BrokerSpec


def review(
    rules: Sequence[Rule],
    *,
    users: Mapping[str, frozenset[str]],
    listeners: Mapping[str, ListenerBroker],
    has_external_users: bool,
) -> list[Diagnostic]:
    """`users` gives each user's groups, and `listeners` each listener's broker.

    In an `has_external_users`, users and groups may also come from a token or a directory.
    """
    linter = _Linter(rules, users, listeners, has_external_users)
    return sorted(
        {Diagnostic(rule.origin, cause) for rule in rules for cause in linter.causes(rule)}
    )


class _Linter:
    def __init__(
        self,
        rules: Sequence[Rule],
        users: Mapping[str, frozenset[str]],
        listeners: Mapping[str, ListenerBroker],
        has_external_users: bool,
    ) -> None:
        self._users = users
        self._listeners = listeners
        self._shadows = Shadows(rules, users)
        self._known: dict[str, Collection[str]] = {
            "listener": listeners,
            "broker": {each.label for each in listeners.values()},
        }
        if not has_external_users:
            self._known |= {"user": users, "group": frozenset().union(*users.values())}
        self._suggestions: dict[tuple[str, str], str] = {}
        # For each punctuation mark, one user whose name has it: by group, and under `ANY`.
        self._users_by_separator: dict[str, dict[str, str]] = defaultdict(dict)
        for user, groups in users.items():
            for separator in (letter for letter in set(user) if not letter.isalnum()):
                for group in (ANY, *groups):
                    self._users_by_separator[separator].setdefault(group, user)

    def causes(self, rule: Rule) -> Iterator[str]:
        yield from self._unknown_names(rule)
        if why := why_never_matches(rule, self._listeners):
            yield f"this rule never matches: {why}"
        elif stronger := self._shadows.over_rule(rule):
            verdict = "allow" if stronger.allow else "final deny" if stronger.final else "deny"
            yield f"this rule never decides: the {verdict} at {stronger.label} overrides it"
        elif rule.allow:
            yield from self._user_clashes(rule)

    def _unknown_names(self, rule: Rule) -> Iterator[str]:
        for what, names in (
            ("user", rule.users),
            ("group", rule.groups),
            ("listener", rule.listeners),
            ("broker", rule.brokers),
        ):
            known = self._known.get(what)
            for name in names:
                if known is None or name == ANY or name in known or isinstance(name, LiteralName):
                    continue
                if ANY in name:
                    yield f"unknown {what} {name!r}: {what}s are names, not patterns"
                    continue
                suggestions = self._suggestions
                if (what, name) not in suggestions and len(suggestions) < _MAX_SUGGESTIONS:
                    suggestions[what, name] = did_you_mean(name, known)
                yield f"unknown {what} {name!r}{suggestions.get((what, name), '')}"

    def _user_clashes(self, rule: Rule) -> Iterator[str]:
        for separator in sorted(rule.separators):
            by_group = self._users_by_separator.get(separator, {})
            groups = (ANY,) if ANY in rule.users else rule.groups
            excluded = [by_group[group] for group in groups if group in by_group]
            excluded += [user for user in rule.users if separator in user and user != ANY]
            if excluded:
                yield (
                    f"${{user}} in this rule matches nothing for a user whose name holds the"
                    f" separator {separator!r}, such as {excluded[0]!r}"
                )


def why_never_matches(
    rule: Rule, listeners: Mapping[str, ListenerBroker], *, on_any_sidecar: bool = False
) -> str | None:
    """With `on_any_sidecar`, only causes that hold for other sidecars of these rules too."""
    if rule.comes_only_from(rule.not_from):
        return "'not_from' takes in all of 'from'"
    if rule.routing_keys and KIND_WITH_KEYS not in rule.kinds:
        return "only a request on an exchange has a routing key"
    labels = {each.label for each in listeners.values()}
    if on_any_sidecar and not (rule.brokers and labels.issuperset(rule.brokers)):
        return None
    reached = [each for name, each in listeners.items() if rule.holds_on(name, each.label)]
    if not reached:
        all_known = set(rule.listeners) <= {ANY, *listeners} and set(rule.brokers) <= {ANY, *labels}
        both = rule.listeners and rule.brokers
        return "none of its listeners is on its brokers" if both and all_known else None
    where = " or ".join(sorted({each.label for each in reached}))
    if rule.vhosts and not any(each.spec.has_vhosts for each in reached):
        return f"no request to {where} has a vhost"
    if rule.routing_keys and not any(each.spec.has_routing_keys for each in reached):
        return f"no request to {where} has a routing key"
    if rule.declarer_only and not any(each.spec.has_declarers for each in reached):
        return f"no connection to {where} counts as the declarer of a queue"
    offered = {kind for each in reached for kind in each.spec.kinds}
    if rule.kinds and offered.isdisjoint(rule.kinds):
        return f"no request to {where} is about a resource of kind {' or '.join(rule.kinds)}"
    return None
