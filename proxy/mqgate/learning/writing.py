"""Grants as a rules file, with tests, and a mark wherever it allows more than was seen."""

from collections.abc import Iterator, Sequence

from mqgate.config.document import Document
from mqgate.config.rules_file import read_rules
from mqgate.editing.spelling import one_or_list, spell
from mqgate.learning.folding import Fold, exactly, spellable
from mqgate.learning.usage import Grant
from mqgate.policy import EVERY_KEY, Policy, Request, Subject, Wildcard

_HEAD = """\
# Written by `mqgate learn`. These rules allow what was seen, whether or not it should have been:
# read them before you enforce them. `widened` marks each pattern that allows more than was seen.
"""
_UNSEEN = "never-seen"
_WIDTH = 100


def rules_file(grants: Sequence[Grant]) -> str:
    if not grants:
        return f"{_HEAD}rules: []\n"
    text = _HEAD + "".join(f"{line}\n" for line in _rules(grants))
    policy = Policy(read_rules(Document.parse("the learned rules", text.encode())).rules)
    tests = "".join(f"  - {spell(test)}\n" for test in _tests(grants, policy))
    return f"{text}tests:\n{tests}" if tests else text


def _rules(grants: Sequence[Grant]) -> Iterator[str]:
    yield "rules:"
    for grant in grants:
        yield f"  - users: {spell(one_or_list(grant.users))}"
        yield f"    brokers: {spell(grant.broker)}"
        if grant.vhost is not None:
            yield f"    vhost: {spell(exactly(grant.vhost))}"
        yield f"    allow: {spell(one_or_list(grant.actions))}"
        yield from _patterns(grant.kind, grant.names)
        yield from _patterns("routing_key", grant.keys)


def _patterns(key: str, folds: Sequence[Fold]) -> Iterator[str]:
    marks = [f"  # widened: {fold.why}" if fold.why else "" for fold in folds]
    line = f"    {key}: {spell(one_or_list([fold.pattern for fold in folds]))}"
    if len(folds) == 1 or (folds and not any(marks) and len(line) <= _WIDTH):
        yield line + marks[0]
    elif folds:
        yield f"    {key}:"
        for fold, mark in zip(folds, marks, strict=True):
            yield f"      - {spell(fold.pattern)}{mark}"


def _tests(grants: Sequence[Grant], policy: Policy) -> Iterator[dict[str, object]]:
    refused = set()
    for grant in grants:
        for request in grant.examples:
            yield from _test(grant.users[0], grant.broker, request, "allow")
        if grant.kind in ("", "cluster"):
            continue
        # For each user, one test that the rules stop somewhere.
        other = grant.examples[0]._replace(name=_UNSEEN)
        for user in grant.users:
            subject = Subject(user, frozenset(), None, "", grant.broker)
            scope = (user, grant.broker, grant.vhost)
            if scope not in refused and not policy.decide(subject, other).allowed:
                refused.add(scope)
                yield from _test(user, grant.broker, other, "deny")


def _test(user: str, broker: str, request: Request, expect: str) -> Iterator[dict[str, object]]:
    """Nothing, if a test cannot spell the request. With `groups`, the user need not exist."""
    texts = {
        "broker": broker,
        "vhost": request.vhost,
        "action": request.action,
        request.kind: "*" if request.kind == "cluster" else _typed(request.name),
        "routing_key": _typed(request.routing_key),
    }
    known = {key: text for key, text in texts.items() if key and text is not None}
    if all(map(spellable, known.values())) and request.vhost != "":
        yield {"user": user, "groups": [], **known, "expect": expect}


def _typed(name: str | Wildcard | None) -> str | None:
    return None if name is None else "any" if name == EVERY_KEY else str(name)
