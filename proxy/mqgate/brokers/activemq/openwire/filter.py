"""An OpenWire connection after its login: framing, keep-alives and goodbyes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from mqgate.brokers.activemq.access import Access
from mqgate.brokers.activemq.filter import UNCONFIRMED_REMOVALS, ActiveMqFilter
from mqgate.brokers.activemq.openwire.broker_stream import BrokerStream
from mqgate.brokers.activemq.openwire.commands import Commands
from mqgate.runtime.filter import CloseReason
from mqgate.wire import Chunk
from mqgate.wire.openwire import frames
from mqgate.wire.openwire.codec import Record, encode
from mqgate.wire.openwire.layouts import Type

MAX_COMMAND_BYTES = 1 << 20  # other than a message

_SHORTEST_PULSE = 0.1
_LAST_WORD_SECONDS = 0.25


@dataclass(slots=True)
class _Pulse:
    """One side's agreed idle time, and how long it has been silent."""

    idle: float
    reads: int = 0
    silent: float = 0.0

    def lapsed(self, reads: int, held: bool, seconds: float) -> bool:
        self.silent = 0.0 if held or reads != self.reads else self.silent + seconds
        self.reads = reads
        # The broker's own check also takes up to twice the agreed time.
        return self.idle > 0 and self.silent > 2 * self.idle + frames.FIRST_PULSE_SECONDS


class OpenWireFilter(ActiveMqFilter):
    def __init__(
        self, access: Access, version: int, login: Record, client_idle: float, broker_idle: float
    ) -> None:
        super().__init__(access)
        self._commands = Commands(self, version, login)
        self._consumers = self._commands.consumers
        connection = login["id"]["connection"]
        self._claim = access.owners.connections.claim(connection, access.session.user)
        self._broker_stream = BrokerStream(
            self.to_client, version, connection, self._commands, self.release_replies
        )
        # A long message grows in place, since one copy of it would hold up the other clients.
        self._long = bytearray()
        self._lacking = 0
        self._client, self._broker = _Pulse(client_idle), _Pulse(broker_idle)
        if agreed := [idle for idle in (client_idle, broker_idle) if idle]:
            self._period = max(min(agreed) / 3, _SHORTEST_PULSE)
            self.after(self._period, self._keep_alive)

    def read_frames(self, data: bytes) -> tuple[int, int]:
        limit, size = self.session.limits.frame_size, len(data)
        at = self._gather(data) if self._lacking else 0
        while not self.resting:
            at = self._commands.fast.run(data, at, limit, self.to_broker)
            if size - at < 5:
                break
            length, number = frames.length_and_type(data, at)
            is_message = Type.MESSAGE <= number <= Type.BLOB_MESSAGE
            end = at + 4 + frames.checked_size(length, limit if is_message else MAX_COMMAND_BYTES)
            if end > size and length > MAX_COMMAND_BYTES:
                self._long, self._lacking = bytearray(data[at:]), end - size
                return size, 0
            if end > size:
                return at, end - size
            if self.has_time():
                self._take(data[at:end])
                at = end
        return at, 0

    def _gather(self, data: bytes) -> int:
        used = min(self._lacking, len(data))
        self._long += data[:used]
        self._lacking -= used
        if not self._lacking:
            frame, self._long = self._long, bytearray()
            self._take(memoryview(frame))
        return used

    def _take(self, frame: Chunk) -> None:
        self._commands.take(frame)
        removed = self._consumers.removed
        if len(removed) >= UNCONFIRMED_REMOVALS and not self._broker_stream.awaited:
            self._flush(partial(removed.difference_update, set(removed)))

    def _flush(self, then: Callable[[], None]) -> None:
        """Call `then` once the broker has dealt with all that went before."""
        number = frames.own_command_id()
        self._broker_stream.expect(number, then)
        self.to_broker.append(encode({"type": Type.FLUSH, "command": number, "wants_answer": True}))

    @property
    def between_frames(self) -> bool:
        return self._broker_stream.between_frames

    def from_broker(self, data: bytes) -> None:
        self._broker_stream.feed(data)

    def _keep_alive(self) -> None:
        """The two legs can agree on different times, and not every frame is passed on."""
        period = self._period
        if self._client.lapsed(self.client_reads, self.client_held or self.client_paused, period):
            self.close("the client fell silent")
        elif self._broker.lapsed(self._broker_stream.reads, self.broker_held, period):
            self.close("the broker fell silent")
        else:
            # A side that is held has output waiting for the other already.
            if self._client.idle and self.between_frames and not self.broker_held:
                self.to_client.append(frames.KEEP_ALIVE)
            if self._broker.idle and not self.client_held:
                self.to_broker.append(frames.KEEP_ALIVE)
            self.after(period, self._keep_alive)

    def forget_verdicts(self) -> None:
        self._commands.fast.forget()

    def review_consumers(self) -> Iterator[None]:
        for consumer in list(self._consumers.open.values()):
            if not self.access.may_go_on(consumer.parts):
                self._consumers.stop(consumer)
            yield

    def consuming(self) -> list[str]:
        consumers = self._consumers.open.values()
        return sorted({str(part) for consumer in consumers for part in consumer.parts})

    def drain(self) -> None:
        # With nothing new to acknowledge, the client can finish.
        consumers = self._consumers
        consumers.passing -= {key for key, each in consumers.open.items() if each.redelivered}
        super().drain()

    def send_barrier(self) -> None:
        self._flush(partial(self.end, CloseReason.SHUTDOWN, CloseReason.SHUTDOWN.value))

    def farewell(self, ending: CloseReason) -> bytes:
        if ending is CloseReason.SHUTDOWN:
            return frames.SHUTDOWN
        return frames.failure(None, f"The connection was {ending.value}")

    def hang_up(self, ending: CloseReason, reason: str) -> None:
        if ending is CloseReason.SHUTDOWN or not self.between_frames:
            self.close(reason)
            return
        # The Java client reports a lost connection ahead of an error that came just before it.
        self.to_broker.append(frames.SHUTDOWN)
        self.after(_LAST_WORD_SECONDS, partial(self.close, reason))
