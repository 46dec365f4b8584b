"""What only a broker can tell, and only over remoting. A gRPC listener asks a remoting one."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from mqgate.brokers.rocketmq import names, origins, retries
from mqgate.brokers.rocketmq.names import Needs
from mqgate.brokers.rocketmq.remoting.messages import Stored
from mqgate.brokers.rocketmq.retries import Use
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session


class Witness(Protocol):
    """Speaks for one broker or for all. Its coroutines raise `BrokerUnavailable`."""

    async def rivals(self, use: Use) -> list[Use]:
        """Those of `use.namesakes()` that exist, and so may have messages in its retry topic."""

    def recent(self, use: Use) -> list[Use] | None:
        """What `rivals` said, if that is fresh enough to go by."""

    async def topics_of(self, group: str) -> frozenset[str]:
        """The topics in which this group has an offset."""

    async def scopes_recalls(self) -> bool:
        """Whether a recall reaches only messages of the topic that it names."""


class ClusterWitness(Witness, Protocol):
    """Speaks for all brokers, and finds messages on them."""

    async def stored_at(self, broker: str, offset: int) -> Stored:
        """The message at this offset of the named broker's log. Raises `ValueError`."""

    async def half_messages(self, transaction_id: str) -> list[Stored]:
        """What transactions with this id have sent. Raises `ValueError` if that is too much."""


_offered: dict[ListenerContext, ClusterWitness] = {}


@contextlib.contextmanager
def offering(context: ListenerContext, witness: ClusterWitness) -> Iterator[None]:
    _offered[context] = witness
    try:
        yield
    finally:
        del _offered[context]


def beside(context: ListenerContext) -> ClusterWitness | None:
    """The witness of a listener that this server has for the same broker."""
    for other, witness in _offered.items():
        same = (
            other.supervisor is context.supervisor
            and other.listener.broker == context.listener.broker
        )
        if same and not other.listener.sidecars:  # a sidecar sees only its own server
            return witness
    return None


async def sources(witness: Witness, topic: str) -> set[str]:
    """The topics whose messages may turn up in this retry or dead-letter topic."""
    group = origins.owner(topic)
    consumed = await witness.topics_of(group) if group else frozenset()
    return {name for name in consumed if not name.startswith(names.RETRY)}


async def taking(witness: Witness, topic: str) -> Needs:
    """To pop, acknowledge or filter in this topic, where the broker acts on messages unseen."""
    return origins.reading(await sources(witness, topic))


def is_plain(witness: Witness, use: Use) -> bool:
    """Whether it is known, without asking, that `popping` needs nothing."""
    return witness.recent(use) == [] and not names.follows_group(use.topic)


async def popping(session: Session, witness: Witness, use: Use) -> Needs:
    """Raises `ValueError` if the retry topic is shared with one that the user may not read."""
    retries.check(session, rivals := await witness.rivals(use))
    needs = await taking(witness, use.topic)
    if any(not rival.topic for rival in rivals):
        # The pop takes what that group has handed back, and adds its own retries to them.
        needs += await taking(witness, use.retry_topic)
    return needs


async def recalling(session: Session, witness: Witness) -> Needs:
    """Raises `ValueError` if this user's recall could cancel a message of another topic.

    By default a broker cancels whatever has the id and the due time. Senders choose both, so even
    a handle that the broker issued can match someone else's message, sent before or after.
    """
    if not (session.subject.super or await witness.scopes_recalls()):
        raise ValueError(
            "a recall needs appendTopicForTimerDeleteKey=true and timerRocksDBEnable=false"
            " on the broker, or it reaches every topic"
        )
    return ()
