"""Which of the traffic that a log records a set of files would deny."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from mqgate.config import Snapshot
from mqgate.config.spelling import spell
from mqgate.learning.log import LoggedAccess
from mqgate.learning.patterns import pattern_for
from mqgate.policy import Decision
from mqgate.runtime.explain import AccessQuery, Evaluation, evaluate

MAX_REPORTED = 1000


def evaluate_logged(snapshot: Snapshot, access: LoggedAccess) -> Evaluation:
    """What these files say to the very request that was logged. Raises `ValueError`."""
    # The listener may have had another name when the log was written.
    known = access.listener in snapshot.listeners
    query = AccessQuery(
        access.user,
        access.request,
        access.peer,
        access.listener if known else None,
        (access.broker,),
        None if access.user in snapshot.users.users else access.groups,
        access.anonymous,
    )
    answer = evaluate(snapshot, query)
    subject, typed, logged = answer.subject, answer.request, access.request
    if answer.decision != snapshot.decide(subject, typed):
        return answer  # the user would not have got in
    # `evaluate` reads a request as a person would mean it: a login as entering the default vhost,
    # or one right as all those of an operation. So the logged request is decided again as it is,
    # and only the fields that the log lacks are taken from the one that `evaluate` built.
    same = (typed.action, typed.kind, typed.name) == (logged.action, logged.kind, logged.name)
    if same and not logged.unless_denied:
        logged = logged._replace(
            or_cluster=typed.or_cluster,
            reserved=typed.reserved or (logged.reserved and not typed.reserved_start),
            reserved_start=typed.reserved_start,
        )
    if access.any_name:
        allowed = snapshot.policy.allows_any(subject, logged.action, logged.kind)
        decision = Decision(allowed, None, f"it needs {logged.action} on some {logged.kind}")
    else:
        decision = snapshot.decide(subject, logged)
    return answer._replace(decision=decision, request=logged)


class Replay:
    def __init__(self, snapshot: Snapshot) -> None:
        self.lines = 0
        self.denied = 0
        self._snapshot = snapshot
        self._refusal = lru_cache(maxsize=10_000)(self._denial_reason)
        # Denials that differ only in a generated name are one, shown by the first of them.
        self._shown: dict[object, str] = {}
        self._counts: Counter[object] = Counter()

    def add(self, access: LoggedAccess) -> None:
        if access.refused:
            return
        self.lines += 1
        reason = self._refusal(access)
        if reason is None:
            return
        self.denied += 1
        request, key = access.request, access.request.routing_key
        patterns = (
            pattern_for(request.name, request.kind),
            None if key is None else pattern_for(key),
        )
        operation = request.action, request.kind, request.vhost
        alike = (access.user, access.listener, operation, patterns, reason)
        if alike not in self._shown and len(self._shown) < MAX_REPORTED:
            self._shown[alike] = f"{_describe(access)}: {reason}"
        self._counts[alike if alike in self._shown else None] += 1

    def _denial_reason(self, access: LoggedAccess) -> str | None:
        try:
            decision = evaluate_logged(self._snapshot, access).decision
        except ValueError as error:
            return str(error)
        if decision.allowed:
            return None
        return f"{decision.reason}: {decision.rule.label}" if decision.rule else decision.reason

    def report(self) -> Iterator[str]:
        for alike, text in sorted(self._shown.items(), key=lambda each: each[1]):
            count = self._counts[alike]
            yield f"would deny: {text}" + (f" ({count} lines)" if count > 1 else "")
        if self._counts[None]:
            yield f"and {self._counts[None]} more lines"
        yield f"replayed {self.lines} lines of traffic, of which {self.denied} would be denied"


def _describe(access: LoggedAccess) -> str:
    request = access.request
    words = [spell(access.user), request.action, request.kind]
    if request.kind not in ("", "cluster") and not access.any_name:
        words.append(spell(str(request.name)))
    for label, value in (
        ("with key", request.routing_key),
        ("in vhost", request.vhost),
        ("on", access.listener),
    ):
        if value is not None:
            words += [label, spell(str(value))]
    return " ".join(filter(None, words)) + f" from {access.peer}"
