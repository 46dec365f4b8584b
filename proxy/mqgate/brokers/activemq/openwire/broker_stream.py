"""Follows the broker's frames to the client, and drops or edits the few that need it."""

from collections.abc import Callable

from mqgate.brokers.activemq import marks
from mqgate.brokers.activemq.openwire.commands import Commands
from mqgate.brokers.activemq.openwire.fast_path import HEADER
from mqgate.wire import Chunk
from mqgate.wire.openwire.codec import Record, decode, encode, nested
from mqgate.wire.openwire.frames import length_and_type
from mqgate.wire.openwire.layouts import Type

_EDITED = frozenset((Type.BROKER_INFO, Type.CONNECTION_CONTROL, Type.ARRAY_RESPONSE))
_DISPATCH = int(Type.DISPATCH)


class BrokerStream:
    """A frame that passes is never held, so `on_boundary` is called where a streamed one ends."""

    def __init__(
        self,
        out: list[Chunk],
        version: int,
        connection: bytes,
        commands: Commands,
        on_boundary: Callable[[], None],
    ) -> None:
        self.reads = 0
        self.awaited: dict[int, Callable[[], None]] = {}  # by the ids of mqgate's own commands
        self._out = out
        self._version = version
        self._consumers = commands.consumers
        self._transactions = commands.transactions
        self._id_suffix = b"/" + marks.digest(commands.user).hex().encode()
        self._on_boundary = on_boundary
        self._id_end = HEADER + len(nested({"type": Type.CONSUMER_ID, "connection": connection}))
        self._edited = _EDITED
        self._partial = bytearray()  # of a frame that cannot be judged yet
        self._wanted = 0
        self._passing = 0  # what is left of a frame that is streaming through
        self._dropping = False

    def expect(self, number: int, then: Callable[[], None]) -> None:
        """Keep the answer to this command from the client, and call `then` instead."""
        self.awaited[number] = then
        self._edited = _EDITED | {Type.RESPONSE}

    @property
    def between_frames(self) -> bool:
        return not self._passing or self._dropping

    def feed(self, data: bytes) -> None:
        self.reads += 1
        at = 0
        if self._passing:
            at = min(self._passing, len(data))
            self._passing -= at
            if not self._dropping:
                self._out.append(data[:at])
            if self._passing:
                return
            self._on_boundary()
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
        edited, passing = self._edited, self._consumers.passing
        view = memoryview(data)
        self._wanted = 0
        while size - at >= 5:
            length, number = length_and_type(data, at)
            end = at + 4 + length
            if number == _DISPATCH:
                if at + id_end > size and end > size:
                    break
                consumer = data[at + HEADER : at + id_end]
                if consumer in passing:
                    at = end
                    continue
                known = self._consumers.open.get(consumer)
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
                self._out.append(view[run:at])
            if number == Type.ARRAY_RESPONSE:
                self._out.append(self._transactions.listed(data[at:end]))
            elif not dropped:
                self._edit(decode(data[at:end], self._version))
            run = at = end
        if run < min(at, size):
            self._out.append(view[run:at])
        if at > size:
            self._passing, self._dropping = at - size, run == at
        elif at < size:
            self._partial += view[at:]

    def _edit(self, command: Record) -> None:
        match command["type"]:
            case Type.BROKER_INFO:
                command.update(url=None, peers=None, upload_url=None, network_properties=None)
                # A transaction manager joins connections of one broker id in one XA branch,
                # and to the broker two users' branches are never the same.
                if command["id"]:
                    command["id"]["value"] = (command["id"]["value"] or b"") + self._id_suffix
            case Type.CONNECTION_CONTROL:
                # A `failover:` client would dial these addresses itself.
                command.update(brokers=b"", reconnect_to=b"", rebalance=False)
            case Type.DISPATCH if command["message"]:
                # An advisory's properties hold the broker's URL.
                command["message"]["properties"] = None
            case Type.RESPONSE if command["answers"] in self.awaited:
                self.awaited.pop(command["answers"])()
                if not self.awaited:
                    self._edited = _EDITED
                return
        self._out.append(encode(command, self._version))
