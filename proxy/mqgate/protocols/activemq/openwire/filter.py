"""An OpenWire connection after its login: framing, the broker's side, and keep-alives."""

import secrets
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mqgate.protocols.activemq.access import Access
from mqgate.protocols.activemq.filter import UNCONFIRMED_REMOVALS, ActiveMqFilter
from mqgate.protocols.activemq.openwire import frames
from mqgate.protocols.activemq.openwire.codec import Record, decode, encode, nested
from mqgate.protocols.activemq.openwire.commands import Commands
from mqgate.protocols.activemq.openwire.fast import HEADER
from mqgate.protocols.activemq.openwire.layouts import Type
from mqgate.protocols.filter import Ending

LONGEST_COMMAND = 1 << 20  # other than a message

_start = struct.Struct(">IB").unpack_from
_EDITED = frozenset((Type.BROKER_INFO, Type.CONNECTION_CONTROL, Type.ARRAY_RESPONSE))
_DISPATCH = int(Type.DISPATCH)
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
        self._version = version
        self._commands = Commands(access, version, login, self.to_broker.append, self.reply)
        connection = login["id"]["connection"]
        self._claim = access.owners.connections.claim(connection, access.session.user)
        self._id_end = HEADER + len(nested({"type": Type.CONSUMER_ID, "connection": connection}))
        self._edited = _EDITED
        self._awaited: dict[int, Callable[[], None]] = {}  # by the ids of mqgate's own commands
        self._broker_reads = 0
        self._partial = bytearray()  # of a frame from the broker that cannot be judged yet
        self._wanted = 0
        self._passing = 0  # what is left of a frame that is streaming through
        self._dropping = False
        self._client, self._broker = _Pulse(client_idle), _Pulse(broker_idle)
        if agreed := [idle for idle in (client_idle, broker_idle) if idle]:
            self._period = max(min(agreed) / 3, _SHORTEST_PULSE)
            self.after(self._period, self._keep_alive)

    def read_frames(self, data: bytes) -> tuple[int, int]:
        commands, most = self._commands, self.session.limits.frame_size
        at, size = 0, len(data)
        while True:
            at = commands.fast.run(data, at, most, self.to_broker)
            if size - at < 5:
                return at, 0
            length, number = _start(data, at)
            is_message = Type.MESSAGE <= number <= Type.BLOB_MESSAGE
            end = at + 4 + frames.checked_size(length, most if is_message else LONGEST_COMMAND)
            if end > size:
                return at, end - size
            if not self.has_time():
                return at, 0
            commands.take(data[at:end])
            at = end
            if len(commands.removed) >= UNCONFIRMED_REMOVALS and not self._awaited:
                self._flush(partial(commands.removed.difference_update, set(commands.removed)))

    def _flush(self, then: Callable[[], None]) -> None:
        """Call `then` once the broker has dealt with all that went before."""
        number = -1 - secrets.randbits(31)  # so that no client can have the broker answer it
        self._awaited[number] = then
        self._edited = _EDITED | {Type.RESPONSE}
        self.to_broker.append(encode({"type": Type.FLUSH, "command": number, "wants_answer": True}))

    @property
    def between_frames(self) -> bool:
        return not self._passing or self._dropping

    def from_broker(self, data: bytes) -> None:
        self._broker_reads += 1
        at = 0
        if self._passing:
            at = min(self._passing, len(data))
            self._passing -= at
            if not self._dropping:
                self.to_client.append(data[:at])
            if self._passing:
                return
            self.release_replies()
        elif self._partial:
            self._partial += data
            if len(self._partial) < self._wanted:
                return
            data = bytes(self._partial)
            self._partial.clear()
        self._walk(data, at)

    def _walk(self, data: bytes, at: int) -> None:
        """Pass runs of the broker's frames on untouched, and take out the few that need care."""
        size, run, id_end = len(data), at, self._id_end
        edited, passing = self._edited, self._commands.passing
        view = memoryview(data)
        self._wanted = 0
        while size - at >= 5:
            length, number = _start(data, at)
            end = at + 4 + length
            if number == _DISPATCH:
                if at + id_end > size and end > size:
                    break
                consumer = data[at + HEADER : at + id_end]
                if consumer in passing:
                    at = end
                    continue
                known = self._commands.consumers.get(consumer)
                dropped = known is None or bool(known.parts)  # all but the free advisories
            elif number in edited:
                dropped = False
            else:
                at = end
                continue
            if end > size and not dropped:
                self._wanted = end - at
                break
            if run < at:
                self.to_client.append(view[run:at])
            if not dropped:
                self._edit(decode(data[at:end], self._version))
            run = at = end
        if run < min(at, size):
            self.to_client.append(view[run:at])
        if at > size:
            self._passing, self._dropping = at - size, run == at
        else:
            self._partial += view[at:]

    def _edit(self, command: Record) -> None:
        match command["type"]:
            case Type.BROKER_INFO:
                command.update(url=None, peers=None, upload_url=None, network_properties=None)
            case Type.CONNECTION_CONTROL:
                # A `failover:` client would dial these addresses itself.
                command.update(brokers=b"", reconnect_to=b"", rebalance=False)
            case Type.DISPATCH if command["message"]:
                # An advisory's properties hold the broker's URL.
                command["message"]["properties"] = None
            case Type.ARRAY_RESPONSE:
                visible = self._commands.transactions.visible
                command["transactions"] = list(filter(visible, command["transactions"] or ()))
            case Type.RESPONSE if command["answers"] in self._awaited:
                self._awaited.pop(command["answers"])()
                if not self._awaited:
                    self._edited = _EDITED
                return
        self.to_client.append(encode(command, self._version))

    def _keep_alive(self) -> None:
        """The two legs can agree on different times, and not every frame is passed on."""
        period = self._period
        if self._client.lapsed(self.client_reads, self.client_held or self.client_paused, period):
            self.close("the client fell silent")
        elif self._broker.lapsed(self._broker_reads, self.broker_held, period):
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

    def rules_changed(self) -> None:
        self.forget_verdicts()
        for consumer in list(self._commands.consumers.values()):
            if not self.access.may_go_on(consumer.parts):
                self._commands.stop_consumer(consumer)

    def consuming(self) -> list[str]:
        consumers = self._commands.consumers.values()
        return sorted({str(part) for consumer in consumers for part in consumer.parts})

    def drain(self) -> None:
        # With nothing new to acknowledge, the client can finish.
        consumers = self._commands.consumers
        self._commands.passing -= {key for key, each in consumers.items() if each.redelivered}
        super().drain()

    def send_barrier(self) -> None:
        self._flush(partial(self.end, Ending.SHUTDOWN, Ending.SHUTDOWN.value))

    def farewell(self, ending: Ending) -> bytes:
        if ending is Ending.SHUTDOWN:
            return frames.SHUTDOWN
        return frames.failure(None, f"The connection was {ending.value}")

    def hang_up(self, ending: Ending, reason: str) -> None:
        if ending is Ending.SHUTDOWN or not self.between_frames:
            self.close(reason)
            return
        # The Java client reports a lost connection ahead of an error that came just before it.
        self.to_broker.append(frames.SHUTDOWN)
        self.pause_broker(True)
        self.after(_LAST_WORD_SECONDS, partial(self.close, reason))
