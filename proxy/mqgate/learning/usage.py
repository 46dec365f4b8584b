"""Who used what, generalized as it is read, and the fewest rules that say the same."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from mqgate.diagnostics import Origin
from mqgate.learning import families, fleets
from mqgate.learning.bounds import Bound, Bounds, Narrowing
from mqgate.learning.families import NamePatterns, TooManyNames
from mqgate.learning.log import LoggedAccess
from mqgate.learning.name_index import NameIndex, NameUse
from mqgate.learning.patterns import BY_BROKER, LearnedPattern, exactly
from mqgate.policy import KINDS, Pattern, Rule, Wildcard
from mqgate.policy.rule import CONNECT

MAX_EXCEPTED_CHARACTERS = 8000  # of the names that one pattern leaves out: some 200 UUIDs

_CLUSTER = LearnedPattern(Pattern("*"))
_NO_NAME = LearnedPattern(
    Pattern("", "literal"), remark="a client that sent nothing needs this to start"
)

Examples = dict[LearnedPattern, str | Wildcard]


class Scope(NamedTuple):
    broker: str
    vhost: str | None
    user: str


class _Use(NamedTuple):
    """One action on one kind of resource."""

    kind: str
    action: str
    keyed: bool  # with a routing key
    exact: bool  # its names are never widened
    any_name: bool  # needed on some name, whichever it is
    bound: Bound


@dataclass(frozen=True)
class Grant:
    """One rule. With no `kind`, it only opens a vhost."""

    broker: str
    vhost: str | None
    actions: tuple[str, ...]
    narrowing: Narrowing
    kind: str = ""
    names: tuple[LearnedPattern, ...] = ()
    keys: tuple[LearnedPattern, ...] = ()
    users: tuple[str, ...] = field(default=(), compare=False)
    examples: tuple[LoggedAccess, ...] = field(default=(), compare=False)  # of its first user


class Usage:
    """Raises `TooManyNames`."""

    def __init__(self, name_index: NameIndex, bounds: Bounds | None, *, exact: bool) -> None:
        self._name_index = name_index
        self._bounds = bounds
        self._exact = exact
        self._uses: dict[Scope, dict[_Use, tuple[LoggedAccess, NamePatterns]]] = defaultdict(dict)

    def add(self, access: LoggedAccess) -> None:
        request = access.request
        if request.action == CONNECT and request.vhost is None:
            return  # a login needs no rule
        bounded = None if access.refused else self._bounded(access)
        access, bound = bounded or (access, Bound())
        request = access.request
        exact = self._exact or access.listed or request.is_reserved
        if not (self._exact or access.any_name):
            self._name_index.add(access, used=bool(bounded) and not exact)
        if not bounded:
            return
        key = None if bound.narrowing.routing_keys else request.routing_key
        use = _Use(request.kind, request.action, key is not None, exact, access.any_name, bound)
        uses = self._uses[Scope(access.broker, request.vhost, access.user)]
        if use not in uses:
            uses[use] = access, NamePatterns(exact)
        uses[use][1].add(request.name, request.kind, key)

    def _bounded(self, access: LoggedAccess) -> tuple[LoggedAccess, Bound] | None:
        if self._bounds:
            return self._bounds.of(access)
        return None if access.request.unless_denied else (access, Bound())

    def grants(self) -> list[Grant]:
        """Users who did the same share a rule."""
        scopes = sorted(self._uses, key=lambda it: (it.broker, it.vhost or "", it.user))
        grants = [(scope.user, grant) for scope in scopes for grant in self._grants_of(scope)]
        # Two rules with `${user}` can keep each other from some users. See `share_separators`.
        in_force = self._bounds.snapshot.policy.rules if self._bounds else ()
        if not any(each.has_user_variable for rule in in_force for each in rule.patterns):
            grants = fleets.with_user_variable(grants)
        shared: dict[Grant, list[str]] = defaultdict(list)
        for user, grant in grants:
            shared[grant].append(user)
        return [replace(grant, users=tuple(users)) for grant, users in shared.items()]

    def _grants_of(self, scope: Scope) -> Iterator[Grant]:
        # First the actions that each name needs, then the names that need the same actions.
        needs: dict[tuple[Grant, LearnedPattern], dict[str, LoggedAccess]] = defaultdict(dict)
        for use, (first, names) in self._uses[scope].items():
            grant = Grant(scope.broker, scope.vhost, (), use.bound.narrowing, use.kind)
            if self._is_implied(scope, use):
                continue
            if use.action == CONNECT:
                yield replace(grant, actions=(CONNECT,), examples=(first,))
                continue
            for name, example, keys in self._patterns(scope, use, names):
                ordered = tuple(sorted(keys, key=LearnedPattern.sort_key))
                key = keys[ordered[0]] if keys else first.request.routing_key
                seen = first._replace(request=first.request._replace(name=example, routing_key=key))
                needs[replace(grant, keys=ordered), name][use.action] = seen
        alike: dict[Grant, dict[LearnedPattern, LoggedAccess]] = defaultdict(dict)
        for (grant, name), accesses in needs.items():
            actions = _without_implied(grant.kind, set(accesses))
            alike[replace(grant, actions=actions)][name] = accesses[actions[0]]
        grants = []
        for grant, examples in alike.items():
            patterns = tuple(sorted(examples, key=LearnedPattern.sort_key))
            # Each pattern that widens gets a test, and so does the rule's first name.
            tested = [examples[name] for name in patterns if name.widened or name is patterns[0]]
            grants.append(replace(grant, names=patterns, examples=tuple(tested)))
        yield from sorted(grants, key=lambda it: (it.kind, it.names[0].sort_key(), it.actions))

    def _is_implied(self, scope: Scope, use: _Use) -> bool:
        """Any right opens its vhost, and a right on one name is a right on some name."""
        others = (
            it
            for it in self._uses[scope]
            if it.action != CONNECT
            and not it.any_name
            and it.bound.narrowing.admits_all_of(use.bound.narrowing)
        )
        if use.action == CONNECT:
            return any(others)
        return use.any_name and any((it.kind, it.action) == (use.kind, use.action) for it in others)

    def _patterns(
        self, scope: Scope, use: _Use, names: NamePatterns
    ) -> Iterator[tuple[LearnedPattern, str | Wildcard, Examples]]:
        """Each with a name that it fits, and with its routing keys."""
        if use.any_name or use.kind == "cluster":
            yield _NO_NAME if use.any_name else _CLUSTER, "", {}
            return
        name_use, widest = NameUse(*scope, use.kind, use.action), use.bound.pattern
        for found, example in names.examples.items():
            keys: Examples = {}
            for key, seen in names.keys[found].examples.items() if use.keyed else ():
                keys |= self._without_foreign_names(name_use._replace(keys=True), key, seen)
            if widest and found.widened and not found.within(widest, scope.user):
                why = "as wide as the rule that allowed it" if widest.only_name is None else ""
                yield LearnedPattern(widest, why), example, keys
            else:
                yield from (
                    (*it, keys)
                    for it in self._without_foreign_names(name_use, found, example).items()
                )

    def _without_foreign_names(
        self, name_use: NameUse, found: LearnedPattern, example: str | Wildcard
    ) -> Examples:
        """`found`, unless it matches names that the log shows are not this user's."""
        foreign, size = [], 0
        for name in self._name_index.foreign(name_use, found.pattern) if found.parts else ():
            foreign.append(name)
            if (size := size + len(name) + 1) > MAX_EXCEPTED_CHARACTERS:
                return (
                    {found: example}
                    if found.widened == BY_BROKER
                    else self._spelt_out(name_use, found)
                )
        return {found.without(foreign) if foreign else found._replace(parts=()): example}

    def _spelt_out(self, name_use: NameUse, found: LearnedPattern) -> Examples:
        names = [*islice(self._name_index.used(name_use, found.pattern), families.MAX_PATTERNS + 1)]
        if len(names) > families.MAX_PATTERNS:
            raise TooManyNames
        remark = "not widened: too many names that are not this user's look the same"
        return {LearnedPattern(exactly(name), remark=remark): name for name in names}


def _without_implied(kind: str, actions: set[str]) -> tuple[str, ...]:
    implied = {
        each
        for action in actions
        for each in Rule(origin=Origin(""), allow=True, actions=(action,)).actions_on(kind)
        if each != action
    }
    return tuple(action for action in KINDS[kind] if action in actions - implied)
