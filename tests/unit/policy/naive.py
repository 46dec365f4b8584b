"""The rules language as docs/reference/rules.md states it, with no index or optimisation."""

import functools
import itertools
import re

from mqgate.policy import KINDS, Words

UNKNOWN_WORD = "z"  # no generated pattern holds it
REGEXES_THAT_ARE_GLOBS = (".*", r"a\..*", r"^a\..*$", r"${user}\..*")


@functools.cache
def _as_regex(pattern, user):
    if pattern.form == "literal":
        return re.compile(re.escape(pattern.text))
    if pattern.form == "regex":
        return re.compile(pattern.text.replace("${user}", f"(?:{re.escape(user)})"), re.DOTALL)
    words = pattern.text.split(".")
    if words == [">"]:
        words = ["*"]
    tail = r"(\..*)?" if words[-1] == ">" else ""
    pieces = [
        r"[^.]*"
        if word == "+"
        else ".*".join(re.escape(text.replace("${user}", user)) for text in word.split("*"))
        for word in (words[:-1] if tail else words)
    ]
    return re.compile(r"\.".join(pieces) + tail, re.DOTALL)


def matches(pattern, name, user=""):
    return _as_regex(pattern, user).fullmatch(name) is not None


@functools.cache
def names_of(wildcard, words, depth):
    """Each name made by putting `words` in the wildcard, up to `depth` of them for an `ANY`."""
    runs = [run for count in range(depth + 1) for run in itertools.product(words, repeat=count)]
    choices = {Words.ONE: [(word,) for word in words], Words.ANY: runs}
    chosen = itertools.product(*(choices.get(word, [(word,)]) for word in wildcard.words))
    return {".".join(itertools.chain(*each)) for each in chosen}


def _hits(rule, pattern, name, user):
    personal = pattern.form != "literal" and "${user}" in pattern.text
    if rule.allow and personal and rule.separators & set(user):
        return False
    if isinstance(name, str):
        return matches(pattern, name, user)
    if pattern.form == "regex" and pattern.text not in REGEXES_THAT_ARE_GLOBS:
        return not rule.allow
    names = names_of(name, ("a", "b", "", "ab", "a\n", UNKNOWN_WORD), 3)
    return (all if rule.allow else any)(matches(pattern, each, user) for each in names)


def _applies(rule, subject, vhost):
    everyone = "*" in rule.users and not (rule.allow and subject.anonymous)
    if not (everyone or subject.user in rule.users or subject.groups & set(rule.groups)):
        return False
    for names, actual in ((rule.brokers, subject.broker), (rule.listeners, subject.listener)):
        if names and not {actual, "*"} & set(names):
            return False
    if subject.address is None:
        if rule.allow and (rule.from_ or rule.not_from):
            return False
    elif any(subject.address in each for each in rule.not_from) or (
        rule.from_ and not any(subject.address in each for each in rule.from_)
    ):
        return False
    if rule.vhosts:
        return vhost is not None and any(_hits(rule, v, vhost, subject.user) for v in rule.vhosts)
    return not rule.allow or vhost in (None, "/")


def rule_matches(rule, subject, request):
    actions = {each for each in KINDS[request.kind] if {each, "all"} & set(rule.actions)}
    if rule.allow and actions & {"read", "write", "delete", "alter"}:
        actions.add("describe")
    if rule.allow and "alter-configs" in actions:
        actions.add("describe-configs")
    if request.action not in actions or not _applies(rule, subject, request.vhost):
        return False
    if rule.declarer_only and not request.by_declarer:
        return False
    key, user = request.routing_key, subject.user
    if rule.topic_permission and request.binding_key is not None:
        key = request.binding_key
    if rule.routing_keys and (
        key is None or not any(_hits(rule, each, key, user) for each in rule.routing_keys)
    ):
        return False
    keys = [request.kind] if request.kind == "cluster" else [request.kind, "resource"]
    patterns = [pattern for key in keys for pattern in rule.resources.get(key, ())]
    if request.reserved and rule.allow:
        patterns = [
            each
            for each in patterns
            if isinstance(request.name, str)
            and (each.form == "literal" or (each.form == "glob" and not set(each.text) & {*"*+>$"}))
        ]
    if request.reserved_start and rule.allow:
        patterns = [
            each for each in patterns if each.anchor.start.startswith(request.reserved_start)
        ]
    return any(_hits(rule, each, request.name, user) for each in patterns)


def _verdict(matching):
    if not matching:
        return None
    if any(not rule.allow and rule.priority is None for rule in matching):
        return False
    top = max(rule.priority or 0 for rule in matching)
    return all(rule.allow for rule in matching if (rule.priority or 0) == top)


def decide(rules, subject, request):
    verdict = _verdict([rule for rule in rules if rule_matches(rule, subject, request)])
    if verdict is None and request.unless_denied:
        return True
    if verdict is None and request.or_cluster and not (request.reserved or request.reserved_start):
        cluster = type(request)(request.or_cluster, "cluster", vhost=request.vhost)
        return decide(rules, subject, cluster)
    return bool(verdict)


def connect(rules, subject, vhost):
    applying = [rule for rule in rules if _applies(rule, subject, vhost)]
    if _verdict([rule for rule in applying if "connect" in rule.actions]) is False:
        return False
    return vhost is None or any(rule.allow for rule in applying)
