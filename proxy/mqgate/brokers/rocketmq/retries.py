"""Keeps apart groups whose retry topics are spelled alike, over remoting and gRPC together.

By default a broker keeps what group `a` popped from topic `b_c` and did not acknowledge in
`%RETRY%a_b_c`. So it does for group `a_b` on topic `c`, and for all that group `a_b_c` hands back.
The rules cannot tell which is meant, since any wildcard covers names that nobody uses. So the
broker is asked which of these colliding groups exist, and whoever pops from the topic or changes it
needs their permissions. A look at each message's origin would come too late for a pop: the broker
has taken the message by then, and retries it as one of the group that popped it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mqgate.brokers.rocketmq import permissions
from mqgate.runtime.session import Session


class RetryUse(NamedTuple):
    """One way in which a group comes to have a retry topic."""

    group: str
    topic: str = ""  # what the group pops; empty for the group's own retry topic

    @property
    def retry_topic(self) -> str:
        if self.topic.startswith(permissions.RETRY):
            return self.topic
        return permissions.RETRY + "_".join(filter(None, self))

    @property
    def needs(self) -> permissions.Required:
        return permissions.consume(*self) if self.topic else permissions.group("read", self.group)

    def possible_collisions(self) -> list["RetryUse"]:
        """Every other use whose retry topic is spelled the same."""
        name = self.retry_topic.removeprefix(permissions.RETRY)
        if "+" in name:  # the newer spelling, which no name can imitate
            return []
        cuts = (at for at in range(1, len(name) - 1) if name[at] == "_")
        uses = (RetryUse(name), *(RetryUse(name[:at], name[at + 1 :]) for at in cuts))
        return [use for use in uses if use != self and not use.topic.startswith(permissions.RETRY)]


def owner(topic: str) -> RetryUse | None:
    """The group whose own retry topic this is, if others could spell it too."""
    if topic.startswith(permissions.RETRY) and "_" in topic and "+" not in topic:
        return RetryUse(topic.removeprefix(permissions.RETRY))
    return None


def check(session: Session, collisions: Iterable[RetryUse]) -> None:
    """Raises `ValueError` unless the session's user may read what each of these has retried."""
    for collision in collisions:
        if not all(map(session.allows, collision.needs)):
            raise ValueError(f"{collision.retry_topic} also holds the retries of another group")
