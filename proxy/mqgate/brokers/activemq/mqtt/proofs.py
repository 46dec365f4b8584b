"""Proof that an MQTT port is ActiveMQ Classic's, and has the default subscription strategy.

MQTT names no broker, and the rules would be asked about the wrong names on any other. The
virtual-topic strategy, for one, puts `VirtualTopic.` before every topic. So mqgate sends itself a
message, under a name with a space before it and an option behind, and sees which of them is cut.
"""

import contextlib
import math
import secrets
from collections.abc import Awaitable, Callable

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq.faults import not_classic
from mqgate.brokers.activemq.mqtt import names
from mqgate.brokers.activemq.permissions import PROBE_TOPIC
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError, WrongBroker
from mqgate.protocols.mqtt import upstream
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.mqtt import packets
from mqgate.wire.mqtt.codes import V3_1_1, Type
from mqgate.wire.mqtt.fields import Reader
from mqgate.wire.mqtt.packets import Subscribe, Subscription, Unsubscribe

DOLLAR_TOPIC = "$mqgate"
_TOPIC = names.swap(PROBE_TOPIC.name)
_PADDED = f" {_TOPIC}"
_SENT_TO = f"{_PADDED}?proof=1"
_ECHO_SECONDS = 4.0
_PING_SECONDS = 2.0
_NO_PROOF = (
    "mqgate cannot tell how the broker reads MQTT topics: the account needs read, write and admin"
    f" on {PROBE_TOPIC}, and the connector the default subscription strategy"
)


async def prove(stream: Stream) -> bytes:
    """On a connection that is logged in, and stays so. Returns the payload that was sent."""
    payload = secrets.token_hex(16).encode()
    echoed_to = await _echo(stream, _SENT_TO, payload)
    if echoed_to is None:
        raise BrokerUnavailable(_NO_PROOF)
    if echoed_to == _PADDED:
        raise WrongBroker(
            "the broker's MQTT connector has the virtual-topic subscription strategy, which renames"
            " every topic; this listener needs a connector with the default strategy"
        )
    if echoed_to != _TOPIC:
        raise not_classic("another MQTT server")
    return payload


async def passes_dollar_topics(stream: Stream) -> bool:
    return await _echo(stream, DOLLAR_TOPIC, secrets.token_hex(16).encode()) is not None


async def _echo(stream: Stream, topic: str, payload: bytes) -> str | None:
    """The topic under which a message to `topic` comes back, if it does."""
    await stream.send_all(Subscribe(1, [Subscription(topic, 0)], {}).encode(V3_1_1))
    if packets.read_suback(await _next(stream, Type.SUBACK), V3_1_1).codes != b"\0":
        return None
    await stream.send_all(packets.publish(V3_1_1, topic.encode(), payload))
    # The broker drops a publish that it refuses, and says nothing.
    with trio.move_on_after(_ECHO_SECONDS) as waiting:
        while not (body := await _next(stream, Type.PUBLISH)).endswith(payload):
            pass
    if waiting.cancelled_caught:
        return None
    await stream.send_all(Unsubscribe(2, [topic], {}).encode(V3_1_1))
    await _next(stream, Type.UNSUBACK)
    return Reader(body).string()


async def leave(stream: Stream) -> None:
    """`upstream.leave`, for a connection that may yet be sent another worker's proof."""
    await _ping(stream)
    await stream.send_all(packets.disconnect())


async def _ping(stream: Stream) -> None:
    await stream.send_all(packets.PINGREQ)
    await _next(stream, Type.PINGRESP)


async def _next(stream: Stream, kind: Type) -> bytes:
    """Passes over other packets, such as the proofs of other workers."""
    while (found := await upstream.read_packet(stream))[0].type is not kind:
        pass
    return found[1]


class Proofs:
    """One listener's proofs, for each address.

    A broker may come back from a restart with another strategy. So a proof covers a connection only
    if that was open before the proof began, or before the connection on which the proof was made,
    its witness, last answered.
    """

    def __init__(self, log_in_at: Callable[[Endpoint, Account], Awaitable[Stream]]) -> None:
        self._log_in_at = log_in_at
        self._covered: dict[Endpoint, float] = {}  # until when, on trio's clock
        self._witnesses: dict[Endpoint, Stream] = {}
        # Not a lock, which would let one client through in each turn of the event loop.
        self._request_ended: trio.Event | None = None  # while one is under way

    async def cover(self, stream: Stream, account: Account, keeps_witness: bool) -> None:
        """Call under `asking_broker`. Clients that wait together share one request."""
        assert stream.dialled
        address, dialled = stream.dialled
        while self._covered.get(address, -math.inf) <= dialled:
            if self._request_ended is not None:
                await self._request_ended.wait()
                continue
            began, self._request_ended = trio.current_time(), trio.Event()
            try:
                await self._renew(address, account, keeps_witness)
            finally:
                self._request_ended.set()
                self._request_ended = None
            self._covered[address] = began
            return

    async def _renew(self, address: Endpoint, account: Account, keeps_witness: bool) -> None:
        witness = self._witnesses.pop(address, None)
        with contextlib.ExitStack() as closing:
            if witness is None or not await _answers(closing.enter_context(witness)):
                closing.close()
                witness = await self._log_in_at(address, account)
                closing.callback(_dismiss, witness)
                await prove(witness)
            if keeps_witness:
                self._witnesses[address] = witness
                closing.pop_all()

    def close(self) -> None:
        while self._witnesses:
            _dismiss(self._witnesses.popitem()[1])


async def _answers(witness: Stream) -> bool:
    with trio.move_on_after(_PING_SECONDS), contextlib.suppress(Disconnected, ProtocolError):
        await _ping(witness)
        return True
    return False


def _dismiss(witness: Stream) -> None:
    with witness, contextlib.suppress(Disconnected):
        witness.push((packets.disconnect(),))
