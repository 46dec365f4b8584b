"""Asks the broker which durable subscriptions it has, idle ones too.

It tells a network bridge that asks for `syncDurableSubs`, with no need of JMX, advisories or a
plugin. mqgate's bridge goes one way and subscribes to nothing, so no message crosses it.
"""

import trio

from mqgate.brokers.activemq.client_ids import Durables
from mqgate.brokers.activemq.openwire import upstream
from mqgate.brokers.activemq.openwire.reading import read_frame
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.upstream import Account
from mqgate.transport.stream import Stream
from mqgate.wire.openwire import frames
from mqgate.wire.openwire.codec import decode_subscriptions, encode
from mqgate.wire.openwire.layouts import ANSWERS, NEWEST, TYPE_AT, Type

MAX_LIST_BYTES = 64 << 20
_DECODED_AT_ONCE = 100
_FIRST_VERSION_WITH_LIST = 12  # of OpenWire, which came with ActiveMQ 5.14
BRIDGE = {
    "type": Type.BROKER_INFO,
    "id": {"type": Type.BROKER_ID, "value": b"mqgate"},
    "name": b"mqgate",
    "network": True,
    "network_properties": b"syncDurableSubs=true\ndynamicallyIncludedDestinations=[topic://>]\n",
}


class DurableLister:
    """Sends one request at a time. Its outcome serves all callers who came before it was sent."""

    def __init__(self) -> None:
        self.latest: Durables | None = None
        self._lock = trio.Lock()
        self._asked = 0
        self._answered = 0
        self._fault: str | None = None  # why the last question had no answer

    async def fetch(self, context: ListenerContext, account: Account) -> Durables | None:
        """None if the broker is too old to say. Raises `BrokerUnavailable`.

        The broker gives every account the whole list.
        """
        too_early = self._asked
        async with self._lock:
            if self._answered <= too_early:
                self._asked += 1
                try:
                    self.latest, self._fault = await _ask(context, account), None
                except BrokerUnavailable as error:
                    self._fault = str(error)
                self._answered = self._asked
            if self._fault is not None:
                raise BrokerUnavailable(self._fault)
            return self.latest


async def _ask(context: ListenerContext, account: Account) -> Durables | None:
    async with context.connect() as stream:
        try:
            agreed = await upstream.greet(stream, NEWEST, frames.USUAL_IDLE_MS)
            if agreed.version < _FIRST_VERSION_WITH_LIST:
                return None
            frame = await _read_list(stream, account)
        except Disconnected:
            frame = None
        except ProtocolError as error:
            raise _unusable(error) from None
    # Every broker that speaks this version can list them, so a missing list is a failure.
    if frame is None:
        raise BrokerUnavailable("the broker did not list its durable subscriptions")
    try:
        return await _decode_list(frame)
    except ProtocolError as error:
        raise _unusable(error) from None


def _unusable(error: ProtocolError) -> BrokerUnavailable:
    return BrokerUnavailable(f"the broker's list of durable subscriptions is unusable: {error}")


async def _decode_list(frame: bytes) -> Durables:
    durables = Durables()
    for count, entry in enumerate(decode_subscriptions(frame), 1):
        if entry["subscription"] is not None:
            durables.add(entry["client_id"] or b"", entry["subscription"])
        if not count % _DECODED_AT_ONCE:
            await trio.lowlevel.checkpoint()
    return durables


async def _read_list(stream: Stream, account: Account) -> bytes | None:
    await stream.send_all(encode(BRIDGE))
    login = upstream.ControlConnection(stream).login(upstream.credentials(account))
    await upstream.log_in(stream, NEWEST, login, MAX_LIST_BYTES)
    # The list comes before this is answered, if at all.
    await stream.send_all(encode({"type": Type.FLUSH, "wants_answer": True}))
    found = None
    while (frame := await read_frame(stream, MAX_LIST_BYTES))[TYPE_AT] not in ANSWERS:
        if frame[TYPE_AT] == Type.SUBSCRIPTION_LIST:
            found = frame
    await stream.send_all(frames.SHUTDOWN)
    return found
