"""Finds a stronger rule of the opposite verdict that matches wherever a given rule does."""

from collections.abc import Mapping, Sequence

from mqgate.policy.index import Index
from mqgate.policy.pattern import PLACEHOLDER, Pattern
from mqgate.policy.request import Subject
from mqgate.policy.rule import ANY, CONNECT, DEFAULT_VHOST, Rule

# Only the strongest few of each list in the index are tried, which keeps `check` linear.
_MAX_RIVALS = 20
_HOME = (Pattern(DEFAULT_VHOST),)


class Shadows:
    """It may miss a shadow, such as one that several rules cast together on one pattern."""

    def __init__(self, rules: Sequence[Rule], users: Mapping[str, frozenset[str]]) -> None:
        self._users = users
        self._rivals = {
            True: Index([rule for rule in rules if not rule.allow]),
            False: Index([rule for rule in rules if rule.allow and rule.priority is not None]),
        }

    def over_rule(self, rule: Rule) -> Rule | None:
        """One of the rules that between them leave `rule` nothing to decide."""
        if CONNECT in rule.actions:
            rivals = self._rivals[rule.allow].connects(*self._visitor(rule), most=_MAX_RIVALS)
            return next((each for _, each in rivals if self._outweighs(each, rule)), None)
        found = None
        for kind in rule.kinds:
            for pattern in rule.patterns_on(kind):
                found = self.over_name(rule, kind, pattern, rule.actions_on(kind, implied=False))
                if not found:
                    return None
        return found

    def over_name(
        self, rule: Rule, kind: str, pattern: Pattern, actions: frozenset[str]
    ) -> Rule | None:
        subject, vhost = self._visitor(rule)
        name = pattern.sample(subject.user)
        for _, _, rival, wider in self._rivals[rule.allow].about(
            subject, vhost, kind, name, most=_MAX_RIVALS
        ):
            if (
                actions <= rival.actions_on(kind)
                and _all_within((pattern,), (wider,), rival)
                and self._outweighs(rival, rule)
            ):
                return rival
        return None

    def _visitor(self, rule: Rule) -> tuple[Subject, str]:
        """Someone, somewhere, whom `rule` speaks of. Any shadow speaks of them too."""
        user = rule.users[0] if rule.users else PLACEHOLDER
        groups = self._users.get(user, frozenset()) if rule.users else frozenset(rule.groups[:1])
        return Subject(user, groups, None, "", ""), (rule.vhosts or _HOME)[0].sample(user)

    def _outweighs(self, rival: Rule, rule: Rule) -> bool:
        return (
            rival.strength > rule.strength
            and self._names_all(rival, rule)
            and _lists_all(rival.brokers, rule.brokers)
            and _lists_all(rival.listeners, rule.listeners)
            and _holds_from_all(rival, rule)
            and _holds_in_all(rival, rule)
            and (
                not rival.routing_keys or _all_within(rule.routing_keys, rival.routing_keys, rival)
            )
        )

    def _names_all(self, rival: Rule, rule: Rule) -> bool:
        if ANY in rule.users:  # which in a deny takes in anonymous users, as no allow's does
            return ANY in rival.users and rule.allow
        return (ANY in rival.users or set(rule.groups).issubset(rival.groups)) and all(
            rival.names(Subject(user, self._users.get(user, frozenset()), None, "", ""))
            for user in rule.users
        )


def _lists_all(wider: Sequence[str], names: Sequence[str]) -> bool:
    return not wider or ANY in wider or (bool(names) and set(names).issubset(wider))


def _holds_from_all(rival: Rule, rule: Rule) -> bool:
    return set(rival.not_from).issubset(rule.not_from) and (
        not rival.from_ or rule.comes_only_from(rival.from_)
    )


def _holds_in_all(rival: Rule, rule: Rule) -> bool:
    if not rival.vhosts:
        return not rival.allow or _all_within(rule.vhosts, _HOME, rival)
    return _all_within(rule.vhosts, rival.vhosts, rival)


def _all_within(patterns: Sequence[Pattern], wider: Sequence[Pattern], owner: Rule) -> bool:
    """False for no `patterns`, since a rule that leaves them out is not narrowed."""
    sure = [each for each in wider[:_MAX_RIVALS] if not (each.personal and owner.separators)]
    return bool(patterns) and all(
        any(pattern.within(each) for each in sure) for pattern in patterns
    )
