"""Which of the traffic that a log records a set of files would deny."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from mqgate.config import Snapshot
from mqgate.config.spelling import spell
from mqgate.learning.folding import fold
from mqgate.learning.log import Sighting
from mqgate.policy import Decision
from mqgate.runtime.explain import AccessQuery, Evaluation, evaluate

MAX_REPORTED = 1000


def judge(snapshot: Snapshot, sighting: Sighting) -> Evaluation:
    """What these files say to the very request that was logged. Raises `ValueError`."""
    # The listener may have had another name when the log was written.
    known = sighting.listener in snapshot.listeners
    query = AccessQuery(
        sighting.user,
        sighting.request,
        sighting.peer,
        sighting.listener if known else None,
        (sighting.broker,),
        None if sighting.user in snapshot.users.users else sighting.groups,
        sighting.anonymous,
    )
    answer = evaluate(snapshot, query)
    subject, typed, logged = answer.subject, answer.request, sighting.request
    if answer.decision != snapshot.decide(subject, typed):
        return answer  # the user would not have got in
    # `evaluate` reads a request as a person would mean it: a login as entering the default vhost,
    # or one right as all those of an operation. Only what the log does not tell is taken from that.
    if typed[:3] == logged[:3] and not logged.unless_denied:
        logged = logged._replace(
            or_cluster=typed.or_cluster,
            reserved=typed.reserved or (logged.reserved and not typed.reserved_start),
            reserved_start=typed.reserved_start,
        )
    if sighting.any_name:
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
        self._refusal = lru_cache(maxsize=10_000)(self._judge)
        # Denials that differ only in a generated name are one, shown by the first of them.
        self._shown: dict[object, str] = {}
        self._counts: Counter[object] = Counter()

    def add(self, sighting: Sighting) -> None:
        if sighting.refused:
            return
        self.lines += 1
        reason = self._refusal(sighting)
        if reason is None:
            return
        self.denied += 1
        request, key = sighting.request, sighting.request.routing_key
        folded = fold(request.name, request.kind), None if key is None else fold(key)
        alike = (sighting.user, sighting.listener, request[:2], request.vhost, folded, reason)
        if alike not in self._shown and len(self._shown) < MAX_REPORTED:
            self._shown[alike] = f"{_describe(sighting)}: {reason}"
        self._counts[alike if alike in self._shown else None] += 1

    def _judge(self, sighting: Sighting) -> str | None:
        try:
            decision = judge(self._snapshot, sighting).decision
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


def _describe(sighting: Sighting) -> str:
    request = sighting.request
    words = [spell(sighting.user), request.action, request.kind]
    if request.kind not in ("", "cluster") and not sighting.any_name:
        words.append(spell(str(request.name)))
    for label, value in (
        ("with key", request.routing_key),
        ("in vhost", request.vhost),
        ("on", sighting.listener),
    ):
        if value is not None:
            words += [label, spell(str(value))]
    return " ".join(filter(None, words)) + f" from {sighting.peer}"
