"""Keeps apart those whose retry topics are spelled alike, over remoting and gRPC together.

By default a broker keeps what group `a` popped from topic `b_c` and did not acknowledge in
`%RETRY%a_b_c`. So it does for group `a_b` on topic `c`, and for all that group `a_b_c` hands back.
The rules cannot tell which is meant, since any wildcard covers names that nobody uses. So once one
of these has had a message, whoever reaches that topic needs its rights too.
"""

from collections import Counter, OrderedDict, defaultdict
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
