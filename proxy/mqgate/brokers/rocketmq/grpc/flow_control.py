"""Which streams may send more than their first window, and so have mqgate hold a large message.

Both peers interleave their streams. With equal credit for all, every message would be half
received at once.
"""

from itertools import islice

from mqgate.brokers.rocketmq.grpc.framing import MAX_SEND, MessageReader
from mqgate.errors import ProtocolError
from mqgate.runtime.filter import Filter
from mqgate.runtime.memory import MemoryBudget
from mqgate.wire.http2.frames import MAX_WINDOW, STREAM_WINDOW
from mqgate.wire.http2.streams import Http2Sender, Http2Stream

# A large request gets no further credit before this much of it has come, to be checked first.
PEEK_BYTES = 1024
_MAX_ADMITTED_BYTES = 2 * MAX_SEND
_MAX_LONG_REPLIES = 8
_CHECKS_IN_A_STALL = 6


class RequestCredit:
    """Gives the client's streams credit. A large request first needs room in the memory budget."""

    def __init__(self, filter: Filter, connection: Http2Sender, broker: Http2Sender) -> None:
        self._filter = filter
        self._broker = broker
        self._connection = connection
        self._admitted: dict[Http2Stream, int] = {}  # with the size of its message
        self._queued: dict[Http2Stream, MessageReader] = {}
        # Each stream that is in the middle of a message, and the checks since it last sent any.
        self.unfinished: dict[Http2Stream, int] = {}

    def on_data(self, stream: Http2Stream, reader: MessageReader, progress: bool) -> None:
        """Let a stream that has not ended go on. `progress` is whether it has just sent bytes."""
        if stream in self._admitted and not reader.is_reserved:
            self.forget(stream)  # that message is complete
        if not reader.received:
            self.unfinished.pop(stream, None)
        elif progress:
            self.unfinished[stream] = 0
            self._watch_for_stall()
        if reader.size <= STREAM_WINDOW:
            if stream.credit < max(reader.missing, STREAM_WINDOW // 2):
                self._connection.grant_credit(stream, STREAM_WINDOW)
        elif reader.is_reserved:
            self._connection.grant_credit(stream, reader.missing)  # padding uses up credit
        elif reader.received < PEEK_BYTES:
            self._connection.grant_credit(stream, PEEK_BYTES)
        elif stream.credit < reader.missing:
            self._queued[stream] = reader
            self.admit()

    def forget(self, stream: Http2Stream) -> None:
        if self.unfinished.pop(stream, None) is not None:
            self._admitted.pop(stream, None)
            self._queued.pop(stream, None)
            if self._queued and self._filter.session.memory.has_reserve:
                self._filter.after(0, self.admit)  # so that the reserve can be given back first
            else:
                self.admit()

    def admit(self) -> None:
        """Give credit to the queued streams, in order, for as long as there is room."""
        memory = self._filter.session.memory
        while self._queued:
            stream, reader = next(iter(self._queued.items()))
            if sum(self._admitted.values()) + reader.size > _MAX_ADMITTED_BYTES:
                return
            rest = reader.size - reader.counted
            if memory.has_reserve:
                # The budget's reserve is for one message at a time, and always lets that one end.
                if self._admitted or self._broker.waiting_bytes:
                    return
                self._filter.hold(rest)
            elif not self._filter.reserve(rest):
                return
            reader.mark_reserved()
            del self._queued[stream]
            self._admitted[stream] = reader.size
            self._connection.grant_credit(stream, reader.missing)

    def _watch_for_stall(self) -> None:
        if not self._filter.has_timer(self._check_stall):
            self._filter.after(
                MemoryBudget.MAX_STALL_SECONDS / _CHECKS_IN_A_STALL, self._check_stall
            )

    def _check_stall(self) -> None:
        """Time in which mqgate does not read the client, or gives it no credit, does not count."""
        filter = self._filter
        withheld = (
            filter.client_held or filter.client_paused or not self._connection.peer_has_credit
        )
        for stream, checks in self.unfinished.items():
            if withheld or stream in self._queued:
                self.unfinished[stream] = 0
            elif checks < _CHECKS_IN_A_STALL:
                self.unfinished[stream] += 1
            else:
                seconds = MemoryBudget.MAX_STALL_SECONDS
                raise ProtocolError(f"the client left a message unfinished for {seconds:g} s")
        if self.unfinished:
            self._watch_for_stall()


class ReplyCredit:
    """Lets a few of the broker's streams at a time run past their first window, with no pause."""

    def __init__(self, connection: Http2Sender) -> None:
        self._connection = connection
        self.queued: dict[Http2Stream, bool] = {}  # the first few have been given credit

    def request(self, stream: Http2Stream) -> None:
        self.queued[stream] = True
        self._admit()

    def forget(self, stream: Http2Stream) -> None:
        if self.queued.pop(stream, False):
            self._admit()

    def _admit(self) -> None:
        for stream in islice(self.queued, _MAX_LONG_REPLIES):
            if stream.credit < STREAM_WINDOW:
                self._connection.grant_credit(stream, MAX_WINDOW)
