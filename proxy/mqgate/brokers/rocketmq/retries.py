"""Keeps apart those whose retry topics are spelled alike, over remoting and gRPC together.

By default a broker keeps what group `a` popped from topic `b_c` and did not acknowledge in
`%RETRY%a_b_c`. So it does for group `a_b` on topic `c`, and for all that group `a_b_c` hands back.
The rules cannot tell which is meant, since any wildcard covers names that nobody uses. So the
broker is asked which of these namesakes exist, and whoever pops from the topic or changes it needs
their rights. A look at each message's origin would come too late for a pop: the broker has taken
the message by then, and retries it as one of the group that popped it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mqgate.brokers.rocketmq import names
from mqgate.runtime.session import Session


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
        if not all(map(session.allows, rival.needs)):
            raise ValueError(f"{rival.retry_topic} also holds the retries of another group")
