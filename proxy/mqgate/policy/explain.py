"""Why the other rules did not decide. This reads every rule, so it is not for the message path."""

from collections.abc import Iterable, Iterator, Sequence

from mqgate.policy.budget import Undecided
from mqgate.policy.pattern import Pattern
from mqgate.policy.regexes import Regex
from mqgate.policy.request import EVERY_KEY, Request, Subject, Wildcard
from mqgate.policy.rule import ANY, CONNECT, Rule

_MAX_LINES = 20
_DECLARER_ONLY = (
    "holds only for the connection that declared the queue, with no name or as exclusive"
)


def lines(
    rules: Sequence[Rule], subject: Subject, request: Request, decider: Rule | None
) -> list[str]:
    matched, missed = [], []
    for rule in sorted(rules, key=lambda rule: rule.origin):
        which = f"the {'allow' if rule.allow else 'deny'} at {rule.label}"
        try:
            misses = _misses(rule, subject, request)
        except Undecided as error:
            misses = [str(error)]
        if misses is None:
            continue
        if rule is decider:
            matched += [f"{which} {note}" for note in _assumptions(rule, subject, request)]
        elif misses:
            missed.append(f"{which} does not match: {'; '.join(misses)}")
        elif decider:
            matched.append(f"{which} also matches{_why_it_lost(rule, decider)}")
    found = matched + missed
    if len(found) > _MAX_LINES:
        found[_MAX_LINES:] = [f"and {len(found) - _MAX_LINES} more"]
    return found


def _assumptions(rule: Rule, subject: Subject, request: Request) -> Iterator[str]:
    """Notes on what the deciding rule takes for granted about the request."""
    if rule.declarer_only:
        yield _DECLARER_ONLY
    if rule.allow:
        return
    if subject.address is None and (rule.from_ or rule.not_from):
        yield "depends on the address, and none was given"
    for name, patterns in (
        (request.name, rule.patterns_on(request.kind)),
        (rule.key_of(request), rule.routing_keys),
    ):
        if isinstance(name, Wildcard) and _has_regex(patterns, subject.user):
            yield f"has a regex, which is taken to overlap any wildcard, such as {name.text!r}"
        elif isinstance(name, Wildcard) and patterns:
            yield f"overlaps the wildcard {name.text!r}"


def _has_regex(patterns: Sequence[Pattern], user: str) -> bool:
    """Whether one of them cannot be compared with a wildcard."""
    return any(isinstance(pattern.matcher(user), Regex) for pattern in patterns)


def _why_it_lost(rule: Rule, decider: Rule) -> str:
    if rule.allow == decider.allow or rule.strength > decider.strength:
        return ""
    if decider.final:
        return ", but a deny with no priority is final"
    if (rule.priority or 0) == (decider.priority or 0):
        return ", but a deny wins a tie"
    return f", but its priority of {rule.priority or 0} is below {decider.priority or 0}"


def _misses(rule: Rule, subject: Subject, request: Request) -> list[str] | None:
    """Each reason why `rule` does not match, or None if it is not even close."""
    if request.action == CONNECT:
        opens_vhost = rule.allow and request.vhost is not None
        if CONNECT not in rule.actions and not opens_vhost:
            return None
        misses = list(_narrowing_misses(rule, subject, request.vhost))
        if not misses and CONNECT not in rule.actions:
            return None
    else:
        of_name = _name_misses(rule, subject.user, request)
        if of_name is None:
            return None
        misses = [*of_name, *_narrowing_misses(rule, subject, request.vhost)]
        misses += _key_misses(rule, subject.user, request)
        if request.action not in rule.actions_on(request.kind):
            if misses or not rule.allow or not rule.names(subject):
                return None
            misses.append(f"it allows {_listed(rule.actions)}, not {request.action}")
    if rule.names(subject):
        return misses
    if ANY in rule.users:
        return [*misses, 'users: "*" in an allow leaves out anonymous users']
    if misses or not rule.allow or request.action == CONNECT:
        return None
    whom = [*(f"user {user}" for user in rule.users), *(f"group {name}" for name in rule.groups)]
    return [f"it is for {_listed(whom)}"]


def _name_misses(rule: Rule, user: str, request: Request) -> list[str] | None:
    patterns, name = rule.patterns_on(request.kind), request.name
    if any(rule.hits_name(pattern, request, user) for pattern in patterns):
        return []
    as_declarer = request._replace(by_declarer=True)
    if any(rule.hits_name(pattern, as_declarer, user) for pattern in patterns):
        return ["it never allows write" if request.action == "write" else f"it {_DECLARER_ONLY}"]
    for pattern in patterns if rule.allow else ():
        if not pattern.overlaps(name, user):
            if isinstance(name, str) and (pattern.only_name or "").lower() == name.lower() != "":
                return [f"it names {pattern.text!r}, and case matters"]
        elif not rule.usable(pattern, user):
            return [_separator_miss(rule, pattern, user)]
        elif request.reserved:
            return [f"'{pattern}' does not spell out this name, which the broker reserves"]
        elif not pattern.starts_with(request.reserved_start):
            start = request.reserved_start
            return [f"'{pattern}' does not start with {start!r}, which the broker reserves"]
        elif _has_regex([pattern], user):
            return [f"a regex never covers a wildcard such as '{name}'"]
        else:
            return [f"'{pattern}' covers only part of '{name}'"]
    return None


def _separator_miss(rule: Rule, pattern: Pattern, user: str) -> str:
    if pattern.lacks_separator:
        return f"'{pattern}' matches nothing, since no separator stands beside ${{user}}"
    separator = min(each for each in rule.separators if each in user)
    return (
        f"the user's name holds the separator {separator!r}, so '{pattern}' matches nothing:"
        " it could reach into another user's names"
    )


def _narrowing_misses(rule: Rule, subject: Subject, vhost: str | None) -> Iterator[str]:
    for what, names, actual in (
        ("broker", rule.brokers, subject.broker),
        ("listener", rule.listeners, subject.listener),
    ):
        if names and actual not in names and ANY not in names:
            yield f"it holds on {what} {_listed(names)}, not {actual}"
    if not rule.holds_from(subject.address):
        where = [f"from {_listed(rule.from_)}"] if rule.from_ else []
        where += [f"outside {_listed(rule.not_from)}"] if rule.not_from else []
        actual = f"the address is {subject.address}" if subject.address else "no address was given"
        yield f"it holds only {' and '.join(where)}, and {actual}"
    if rule.holds_in(vhost, subject.user):
        return
    if not rule.vhosts:
        yield f"an allow with no vhost holds in '/' only, not in {vhost!r}"
    else:
        yield _pattern_miss(rule, "vhost", rule.vhosts, vhost, subject.user)


def _key_misses(rule: Rule, user: str, request: Request) -> Iterator[str]:
    if rule.hits_key(request, user):
        return
    key = rule.key_of(request)
    if key == EVERY_KEY:
        yield f"it holds for routing key {_listed(rule.routing_keys)}, and every key is needed"
    elif isinstance(key, Wildcard) and _has_regex(rule.routing_keys, user):
        yield f"a regex never covers a binding key such as {key.text!r}; write a glob"
    else:
        yield _pattern_miss(rule, "routing key", rule.routing_keys, key, user)


def _pattern_miss(
    rule: Rule, what: str, patterns: Sequence[Pattern], actual: str | Wildcard | None, user: str
) -> str:
    holds = f"it holds for {what} {_listed(patterns)}"
    if actual is None:
        return f"{holds}, and the request has none"
    for pattern in patterns:
        if not rule.usable(pattern, user) and pattern.overlaps(actual, user):
            return _separator_miss(rule, pattern, user)
    if isinstance(actual, Wildcard) and rule.allow:
        return f"{holds}, which does not cover {actual.text!r}"
    return f"{holds}, not {str(actual)!r}"


def _listed(items: Iterable[object], limit: int = 5) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (
        f" and {len(texts) - limit} more" if len(texts) > limit else ""
    )
