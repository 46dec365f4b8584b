"""Warnings for `mqgate check`: rules that are valid, but hardly what their author meant."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from mqgate.faults import Fault, did_you_mean
from mqgate.policy.budget import Undecided
from mqgate.policy.pattern import STRANGE, Pattern
from mqgate.policy.rule import ANY, KINDS, KINDS_OF_BROKER, Rule
from mqgate.policy.shadows import Shadows

_WITHOUT_VHOSTS = KINDS_OF_BROKER.keys() - {"rabbitmq"}
_INTERNAL_EXCHANGES = ("amq.rabbitmq.trace", "amq.rabbitmq.log", "amq.rabbitmq.event")
_READ = frozenset({"read"})
_MOST_SUGGESTIONS = 20  # each one reads every known name


def review(
    rules: Sequence[Rule],
    *,
    users: Mapping[str, frozenset[str]],
    listeners: Mapping[str, str],
    open_world: bool,
) -> list[Fault]:
    """`users` gives each user's groups, and `listeners` each listener's broker.

    In an `open_world`, users and groups may also come from a token or a directory.
    """
    reviewer = _Reviewer(rules, users, listeners, open_world)
    return sorted({Fault(rule.origin, cause) for rule in rules for cause in reviewer.causes(rule)})


class _Reviewer:
    def __init__(
        self,
        rules: Sequence[Rule],
        users: Mapping[str, frozenset[str]],
        listeners: Mapping[str, str],
        open_world: bool,
    ) -> None:
        self._users = users
        self._listeners = listeners
        self._shadows = Shadows(rules, users)
        self._known: dict[str, Collection[str]] = {
            "listener": listeners,
            "broker": set(listeners.values()),
        }
        if not open_world:
            self._known |= {"user": users, "group": frozenset().union(*users.values())}
        self._suggestions: dict[tuple[str, str], str] = {}
        # For each mark, a user whose name holds it: by group, and under `ANY` for everyone.
        self._holders: dict[str, dict[str, str]] = defaultdict(dict)
        for user, groups in users.items():
            for mark in (letter for letter in set(user) if not letter.isalnum()):
                for group in (ANY, *groups):
                    self._holders[mark].setdefault(group, user)

    def causes(self, rule: Rule) -> Iterator[str]:
        yield from self._unknown_names(rule)
        brokers = {
            broker for name, broker in self._listeners.items() if rule.holds_on(name, broker)
        }
        if why := self._never_matches(rule, brokers):
            yield f"this rule never matches: {why}"
        elif rival := self._shadows.over_rule(rule):
            verdict = "allow" if rival.allow else "final deny" if rival.final else "deny"
            yield f"this rule never decides: the {verdict} at {rival.label} overrides it"
        elif rule.allow:
            yield from self._user_clashes(rule)
            if not brokers <= _WITHOUT_VHOSTS:
                yield from self._internal_exchanges(rule)

    def _unknown_names(self, rule: Rule) -> Iterator[str]:
        for what, names in (
            ("user", rule.users),
            ("group", rule.groups),
            ("listener", rule.listeners),
            ("broker", rule.brokers),
        ):
            known = self._known.get(what)
            for name in names:
                if known is None or name == ANY or name in known:
                    continue
                if ANY in name:
                    yield f"unknown {what} {name!r}: {what}s are names, not patterns"
                    continue
                suggestions = self._suggestions
                if (what, name) not in suggestions and len(suggestions) < _MOST_SUGGESTIONS:
                    suggestions[what, name] = did_you_mean(name, known)
                yield f"unknown {what} {name!r}{suggestions.get((what, name), '')}"

    def _never_matches(self, rule: Rule, brokers: set[str]) -> str | None:
        if rule.comes_only_from(rule.not_from):
            return "'not_from' takes in all of 'from'"
        if rule.routing_keys and "exchange" not in rule.kinds:
            return "only a request on an exchange has a routing key"
        if not brokers:
            all_known = set(rule.listeners) <= {ANY, *self._listeners} and all(
                name == ANY or name in self._known["broker"] for name in rule.brokers
            )
            both = rule.listeners and rule.brokers
            return "none of its listeners is on its brokers" if both and all_known else None
        where = " or ".join(sorted(brokers))
        if brokers <= _WITHOUT_VHOSTS and (rule.vhosts or rule.routing_keys):
            return f"no request to {where} has a {'vhost' if rule.vhosts else 'routing key'}"
        offered = {kind for broker in brokers for kind in KINDS_OF_BROKER.get(broker, KINDS)}
        if rule.kinds and offered.isdisjoint(rule.kinds):
            return f"no request to {where} is about a resource of kind {' or '.join(rule.kinds)}"
        return None

    def _user_clashes(self, rule: Rule) -> Iterator[str]:
        for pattern in rule.patterns:
            if "" in pattern.user_borders():
                yield (
                    f"in '{pattern}' nothing parts ${{user}} from the wildcard, so user 'al'"
                    " gets the names of user 'alice' too; put a separator such as '.' between them"
                )
        for mark in sorted(rule.separators):
            holders = self._holders.get(mark, {})
            groups = (ANY,) if ANY in rule.users else rule.groups
            shut_out = [holders[group] for group in groups if group in holders]
            shut_out += [user for user in rule.users if mark in user and user != ANY]
            if shut_out:
                yield (
                    f"${{user}} in this rule matches nothing for a user whose name holds the"
                    f" separator {mark!r}, such as {shut_out[0]!r}"
                )

    def _internal_exchanges(self, rule: Rule) -> Iterator[str]:
        if "read" not in rule.actions_on("exchange"):
            return
        for pattern in rule.patterns_on("exchange"):
            start = pattern.anchor.start
            reached = [
                name
                for name in _INTERNAL_EXCHANGES
                if name.startswith(start)
                and not start.startswith("amq.rabbitmq")  # which shows that it is meant
                and _matches(pattern, name)
                and not self._shadows.over_name(rule, "exchange", Pattern(name), _READ)
            ]
            if reached:
                yield (
                    f"'{pattern}' allows binding to {', '.join(reached)}, where RabbitMQ can"
                    " publish others' messages, its log and its events; deny read on the"
                    " exchanges 'amq.rabbitmq.*' unless that is meant"
                )


def _matches(pattern: Pattern, name: str) -> bool:
    try:
        return pattern.covers(name, STRANGE)
    except Undecided:
        return False
