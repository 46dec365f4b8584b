"""Keeps apart those whose retry topics are spelled alike, over remoting and gRPC together.

By default a broker keeps what group `a` popped from topic `b_c` and did not acknowledge in
`%RETRY%a_b_c`. So it does for group `a_b` on topic `c`, and for all that group `a_b_c` hands back.
The rules cannot tell which is meant, since any wildcard covers names that nobody uses. So the
broker is asked which of these namesakes exist, and whoever reaches the topic needs their rights.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mqgate.protocols.rocketmq import names
from mqgate.protocols.session import Session
from mqgate.protocols.site import Hub, Site

MOST_USES = 4096  # for each user, so that none can push out another's


class Use(NamedTuple):
    group: str
    topic: str = ""  # what the group pops; empty for the group's own retry topic

    @property
    def retry_topic(self) -> str:
        if self.topic.startswith(names.RETRY):
            return self.topic
        return names.RETRY + "_".join(filter(None, self))

    @property
    def needs(self) -> names.Needs:
        return names.consume(*self) if self.topic else names.group("read", self.group)

    def namesakes(self) -> list["Use"]:
        """Every other use whose retry topic is spelled the same."""
        name = self.retry_topic.removeprefix(names.RETRY)
        if "+" in name:  # the newer spelling, which no name can imitate
            return []
        cuts = (at for at in range(1, len(name) - 1) if name[at] == "_")
        uses = (Use(name), *(Use(name[:at], name[at + 1 :]) for at in cuts))
        return [use for use in uses if use != self and not use.topic.startswith(names.RETRY)]


def owner(topic: str) -> Use | None:
    """The group whose own retry topic this is, if others could spell it too."""
    if topic.startswith(names.RETRY) and "_" in topic and "+" not in topic:
        return Use(topic.removeprefix(names.RETRY))
    return None


def check(session: Session, rivals: Iterable[Use]) -> None:
    """Raises `ValueError` unless the session's user may read what each of these has retried."""
    for rival in rivals:
        if not all(map(session.would_allow, rival.needs)):
            raise ValueError(f"{rival.retry_topic} also holds the retries of another group")


class Retries:
    def __init__(self) -> None:
        self._by_user: dict[str, OrderedDict[Use, None]] = defaultdict(OrderedDict)
        self._by_topic: dict[str, Counter[Use]] = defaultdict(Counter)

    def note(self, user: str, use: Use) -> None:
        known = self._by_user[user]
        if use in known:
            known.move_to_end(use)
        elif "_" in use.retry_topic and not use.topic.startswith(names.RETRY):
            known[use] = None
            self._by_topic[use.retry_topic][use] += 1
            if len(known) > MOST_USES:
                oldest, _ = known.popitem(last=False)
                self._by_topic[oldest.retry_topic] -= Counter([oldest])
                if not self._by_topic[oldest.retry_topic]:
                    del self._by_topic[oldest.retry_topic]

    def check(self, session: Session, topic: str) -> None:
        """Raises `ValueError` if `topic` holds retries that the session's user may not read."""
        for use in self._by_topic.get(topic, ()):
            if not all(map(session.would_allow, use.needs)):
                raise ValueError(f"{topic} also holds the retries of another group")


_known: WeakKeyDictionary[Hub, dict[str, Retries]] = WeakKeyDictionary()


def behind(site: Site) -> Retries:
    """The one record that all of a server's listeners keep for this listener's broker."""
    if site.hub not in _known:
        _known[site.hub] = defaultdict(Retries)
    return _known[site.hub][site.listener.broker]
