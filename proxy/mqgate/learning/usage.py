"""Who used what, folded as it is read, and the fewest rules that say the same."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from mqgate.diagnostics import Origin
from mqgate.learning import families
from mqgate.learning.bounds import Bound, Bounds, Narrowing
from mqgate.learning.families import Names, TooManyNames
from mqgate.learning.folding import BY_BROKER, Fold, exactly
from mqgate.learning.log import Sighting
from mqgate.learning.register import Place, Register
from mqgate.policy import KINDS, Pattern, Rule, Wildcard
from mqgate.policy.rule import CONNECT

MAX_EXCEPTED_CHARACTERS = 8000  # of the names that one pattern leaves out: some 200 UUIDs

_CLUSTER = Fold(Pattern("*"))
_NO_NAME = Fold(Pattern("", "literal"), why_not="a client that sent nothing needs this to start")

Examples = dict[Fold, str | Wildcard]


class Scope(NamedTuple):
    broker: str
    vhost: str | None
    user: str


class _Use(NamedTuple):
    """One action on one kind of resource."""

    kind: str
    action: str
    keyed: bool
    exact: bool  # its names are never widened
    any_name: bool
    bound: Bound


@dataclass(frozen=True)
class Grant:
    """One rule. With no `kind`, it only opens a vhost."""

    broker: str
    vhost: str | None
    actions: tuple[str, ...]
    narrowing: Narrowing
    kind: str = ""
    names: tuple[Fold, ...] = ()
    keys: tuple[Fold, ...] = ()
    users: tuple[str, ...] = field(default=(), compare=False)
    examples: tuple[Sighting, ...] = field(default=(), compare=False)  # of its first user


class Usage:
    """Raises `TooManyNames`."""

    def __init__(self, register: Register, bounds: Bounds | None, *, exact: bool) -> None:
        self._register = register
        self._bounds = bounds
        self._exact = exact
        self._uses: dict[Scope, dict[_Use, tuple[Sighting, Names]]] = defaultdict(dict)

    def add(self, sighting: Sighting) -> None:
        request = sighting.request
        if request.action == CONNECT and request.vhost is None:
            return  # a login needs no rule
        bounded = None if sighting.refused else self._bounded(sighting)
        sighting, bound = bounded or (sighting, Bound())
        request = sighting.request
        exact = self._exact or sighting.listed or request.is_reserved
        if not (self._exact or sighting.any_name):
            self._register.add(sighting, used=bool(bounded) and not exact)
        if not bounded:
            return
        key = None if bound.narrowing.routing_keys else request.routing_key
        use = _Use(request.kind, request.action, key is not None, exact, sighting.any_name, bound)
        uses = self._uses[Scope(sighting.broker, request.vhost, sighting.user)]
        if use not in uses:
            uses[use] = sighting, Names(exact)
        uses[use][1].add(request.name, request.kind, key)

    def _bounded(self, sighting: Sighting) -> tuple[Sighting, Bound] | None:
        if self._bounds:
            return self._bounds.of(sighting)
        return None if sighting.request.unless_denied else (sighting, Bound())

    def grants(self) -> list[Grant]:
        """Users who did the same share a rule."""
        shared: dict[Grant, list[str]] = defaultdict(list)
        for scope in sorted(self._uses, key=lambda it: (it.broker, it.vhost or "", it.user)):
            for grant in self._grants_of(scope):
                shared[grant].append(scope.user)
        return [replace(grant, users=tuple(users)) for grant, users in shared.items()]

    def _grants_of(self, scope: Scope) -> Iterator[Grant]:
        # First the actions that each name needs, then the names that need the same actions.
        needs: dict[tuple[Grant, Fold], dict[str, Sighting]] = defaultdict(dict)
        for use, (first, names) in self._uses[scope].items():
            grant = Grant(scope.broker, scope.vhost, (), use.bound.narrowing, use.kind)
            if self._goes_without_saying(scope, use):
                continue
            if use.action == CONNECT:
                yield replace(grant, actions=(CONNECT,), examples=(first,))
                continue
            for name, example, keys in self._patterns(scope, use, names):
                ordered = tuple(sorted(keys, key=_order))
                key = keys[ordered[0]] if keys else first.request.routing_key
                seen = first._replace(request=first.request._replace(name=example, routing_key=key))
                needs[replace(grant, keys=ordered), name][use.action] = seen
        alike: dict[Grant, dict[Fold, Sighting]] = defaultdict(dict)
        for (grant, name), sightings in needs.items():
            actions = _fewest(grant.kind, set(sightings))
            alike[replace(grant, actions=actions)][name] = sightings[actions[0]]
        grants = []
        for grant, examples in alike.items():
            folds = tuple(sorted(examples, key=_order))
            # Each pattern that widens gets a test, and so does the rule's first name.
            tested = [examples[name] for name in folds if name.why or name is folds[0]]
            grants.append(replace(grant, names=folds, examples=tuple(tested)))
        yield from sorted(grants, key=lambda it: (it.kind, _order(it.names[0]), it.actions))

    def _goes_without_saying(self, scope: Scope, use: _Use) -> bool:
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
        self, scope: Scope, use: _Use, names: Names
    ) -> Iterator[tuple[Fold, str | Wildcard, Examples]]:
        """Each with a name that it fits, and with its routing keys."""
        if use.any_name or use.kind == "cluster":
            yield _NO_NAME if use.any_name else _CLUSTER, "", {}
            return
        place, widest = Place(*scope, use.kind, use.action), use.bound.pattern
        for found, example in names.examples.items():
            keys: Examples = {}
            for key, seen in names.keys[found].examples.items() if use.keyed else ():
                keys |= self._settle(place._replace(keys=True), key, seen)
            if widest and found.why and not found.within(widest, scope.user):
                why = "as wide as the rule that allowed it" if widest.only_name is None else ""
                yield Fold(widest, why), example, keys
            else:
                yield from ((*it, keys) for it in self._settle(place, found, example).items())

    def _settle(self, place: Place, found: Fold, example: str | Wildcard) -> Examples:
        """`found`, unless it matches names that the log shows are not this user's."""
        foreign, size = [], 0
        for name in self._register.foreign(place, found.pattern) if found.parts else ():
            foreign.append(name)
            if (size := size + len(name) + 1) > MAX_EXCEPTED_CHARACTERS:
                return {found: example} if found.why == BY_BROKER else self._spelt_out(place, found)
        return {found.without(foreign) if foreign else found._replace(parts=()): example}

    def _spelt_out(self, place: Place, found: Fold) -> Examples:
        names = [*islice(self._register.used(place, found.pattern), families.MAX_PATTERNS + 1)]
        if len(names) > families.MAX_PATTERNS:
            raise TooManyNames
        why_not = "not widened: too many names that are not this user's look the same"
        return {Fold(exactly(name), why_not=why_not): name for name in names}


def _order(fold: Fold) -> tuple[bool, str, str]:
    return bool(fold.why), fold.pattern.text, fold.pattern.form


def _fewest(kind: str, actions: set[str]) -> tuple[str, ...]:
    """Without those that the others imply."""
    implied = {
        each
        for action in actions
        for each in Rule(origin=Origin(""), allow=True, actions=(action,)).actions_on(kind)
        if each != action
    }
    return tuple(action for action in KINDS[kind] if action in actions - implied)
