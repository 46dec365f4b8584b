"""Who used what, folded as it is read, and the fewest rules that say the same."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mqgate.faults import Origin
from mqgate.learning.folding import Fold, Names, exactly
from mqgate.learning.log import Sighting
from mqgate.policy import KINDS, Pattern, Request, Rule
from mqgate.policy.rule import CONNECT

_CLUSTER = Fold(Pattern("*"))


class Scope(NamedTuple):
    broker: str
    vhost: str | None
    user: str


@dataclass(frozen=True)
class Grant:
    """One rule. With no `kind`, it only opens a vhost."""

    broker: str
    vhost: str | None
    actions: tuple[str, ...]
    kind: str = ""
    names: tuple[Fold, ...] = ()
    keys: tuple[Fold, ...] = ()
    users: tuple[str, ...] = field(default=(), compare=False)
    examples: tuple[Request, ...] = field(default=(), compare=False)  # of its first user


class _Use:
    """One action on one kind of resource, by one user."""

    def __init__(self) -> None:
        self.names = Names()
        self.reserved: dict[Fold, str] = {}  # which only their own spelling grants

    def add(self, request: Request) -> None:
        if request.kind == "cluster":
            self.reserved[_CLUSTER] = ""
        elif request.reserved and isinstance(request.name, str):
            self.reserved[Fold(exactly(request.name))] = request.name
        else:
            self.names.add(request.name, request.kind, request.routing_key)


class Usage:
    def __init__(self) -> None:
        # By kind, action and whether the request has a routing key.
        self._uses: dict[Scope, dict[tuple[str, str, bool], _Use]] = {}

    def add(self, sighting: Sighting) -> None:
        request = sighting.request
        if request.action == CONNECT and request.vhost is None:
            return  # a login needs no rule
        uses = self._uses.setdefault(Scope(sighting.broker, request.vhost, sighting.user), {})
        if request.action != CONNECT:
            key = (request.kind, request.action, request.routing_key is not None)
            if key not in uses:
                uses[key] = _Use()
            uses[key].add(request)

    def grants(self) -> list[Grant]:
        """Users who did the same share a rule."""
        shared: dict[Grant, list[str]] = defaultdict(list)
        for scope in sorted(self._uses, key=lambda it: (it.broker, it.vhost or "", it.user)):
            for grant in self._grants_of(scope):
                shared[grant].append(scope.user)
        return [replace(grant, users=tuple(users)) for grant, users in shared.items()]

    def _grants_of(self, scope: Scope) -> Iterator[Grant]:
        if not self._uses[scope]:
            entry = Request(CONNECT, "", vhost=scope.vhost)
            yield Grant(scope.broker, scope.vhost, (CONNECT,), examples=(entry,))
        # First the actions that each name needs, then the names that need the same actions.
        needs: dict[tuple[str, Fold, tuple[Fold, ...]], dict[str, Request]] = defaultdict(dict)
        for (kind, action, _), use in self._uses[scope].items():
            for name, example in (use.names.examples | use.reserved).items():
                keys = use.names.keys[name].examples if name in use.names.keys else {}
                ordered = tuple(sorted(keys, key=_order))
                key = keys[ordered[0]] if keys else None
                needs[kind, name, ordered][action] = Request(
                    action, kind, example, scope.vhost, key
                )
        alike: dict[Grant, dict[Fold, Request]] = defaultdict(dict)
        for (kind, name, ordered), requests in needs.items():
            actions = _fewest(kind, set(requests))
            grant = Grant(scope.broker, scope.vhost, actions, kind, keys=ordered)
            alike[grant][name] = requests[actions[0]]
        grants = []
        for grant, examples in alike.items():
            names = tuple(sorted(examples, key=_order))
            # Each pattern that widens gets a test, and so does the rule's first name.
            tested = [examples[name] for name in names if name.why or name is names[0]]
            grants.append(replace(grant, names=names, examples=tuple(tested)))
        yield from sorted(grants, key=lambda it: (it.kind, _order(it.names[0]), it.actions))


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
