"""What only a broker can tell, and only over remoting. A gRPC listener asks a remoting one."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from mqgate.protocols.rocketmq.retries import Use
from mqgate.protocols.session import Session
from mqgate.protocols.site import Site


class Witness(Protocol):
    """Speaks for one broker or for all. Its coroutines raise `BrokerUnavailable`."""

    async def rivals(self, use: Use) -> list[Use]:
        """Those of `use.namesakes()` that exist, and so may have messages in its retry topic."""

    def recent(self, use: Use) -> list[Use] | None:
        """What `rivals` said, if that is fresh enough to go by."""

    async def scopes_recalls(self) -> bool:
        """Whether a recall reaches only messages of the topic that it names."""


_offered: dict[Site, Witness] = {}


@contextlib.contextmanager
def offering(site: Site, witness: Witness) -> Iterator[None]:
    _offered[site] = witness
    try:
        yield
    finally:
        del _offered[site]


def beside(site: Site) -> Witness | None:
    """The witness of a listener that this server has for the same broker."""
    for other, witness in _offered.items():
        same = other.hub is site.hub and other.listener.broker == site.listener.broker
        if same and not other.listener.sidecars:  # a sidecar sees only its own server
            return witness
    return None


async def check_recall(session: Session, witness: Witness | None) -> None:
    """Raises `ValueError` if this user's recall could cancel a message of another topic.

    By default a broker cancels whatever has the id and the due time. Senders choose both, so even
    a handle that the broker issued can match someone else's message, sent before or after.
    """
    if session.subject.super:
        return
    if witness is None:
        raise ValueError("a recall needs a `rocketmq` listener, to read the broker's settings")
    if not await witness.scopes_recalls():
        raise ValueError(
            "a recall needs appendTopicForTimerDeleteKey=true and timerRocksDBEnable=false"
            " on the broker, or it reaches every topic"
        )
