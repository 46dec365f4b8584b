"""The bytes that one side has sent and the filter has not yet dealt with."""

import io
from collections.abc import Callable

from mqgate.wire import Chunk

# Unread bytes are copied out of a larger piece than this, so that they do not keep it in memory.
_MAX_KEPT_BYTES = 2**20


class FrameBuffer:
    """`data[at:]` is unread. A filter parses it in place, and then says what becomes of it.

    `forward` and `drop` may reach past the end of `data`. The rest of that frame is then streamed
    as it arrives, and never held. `need` has a frame gathered instead, out of the memory budget.

    `data` and `at` are valid only during `Filter.on_client` or `Filter.on_broker`.
    """

    __slots__ = (
        "_after_frame",
        "_closed",
        "_dropping",
        "_gathered",
        "_tail",
        "_terminator",
        "active",
        "at",
        "blocked",
        "data",
        "deferred",
        "frame_open",
        "inserts",
        "inserts_size",
        "needed",
        "output",
        "remaining",
        "reserved",
        "size",
        "taken",
    )

    def __init__(self, output: list[Chunk]) -> None:
        self.output = output  # what is to be sent to the other side
        self.data = b""
        self.at = 0
        self.remaining = 0  # bytes yet to come of the frame that is being streamed
        self.frame_open = False  # between `begin_frame` and `end_frame`
        self.inserts: tuple[Chunk, ...] = ()  # frames that wait for the end of a streamed one
        self.inserts_size = 0
        self.active = False  # set whenever bytes arrive; clear it to find out about a lull
        # The rest is for `Filter` and the relay.
        self.needed = 0  # how many unread bytes the filter has asked for
        self.size = 0  # bytes held in memory between two calls of the filter
        self.reserved = 0  # what the memory budget has granted for the frame being gathered
        self.taken = 0  # bytes that the result of the last `take` keeps in memory
        self.blocked = 0  # how many pauses and jobs keep the filter from being called
        self.deferred = False  # the filter must be called again, even if no more bytes arrive
        self._gathered: io.BytesIO | None = None
        self._terminator = b""
        # The start of `data`, if it ended a streamed frame. `forward` joins the next frames to it.
        self._tail: memoryview | None = None
        self._dropping = False
        self._closed = False
        self._after_frame: tuple[Callable[[], None], ...] = ()

    @property
    def is_readable(self) -> bool:
        """Whether a filter's loop can go on to another frame."""
        return self.at < len(self.data) and not (self.needed or self.blocked or self.is_discarding)

    @property
    def is_forwarding(self) -> bool:
        """Whether the other side has been sent only a part of a frame."""
        return self.frame_open or (self.remaining > 0 and not self._dropping)

    @property
    def is_mid_frame(self) -> bool:
        """Whether this side has begun a frame and not yet finished it."""
        return bool(self.needed or self.remaining or self.frame_open)

    @property
    def is_discarding(self) -> bool:
        """Whether `close` has taken effect, so that the filter sees no more of this side."""
        return self._closed and not self.frame_open

    @property
    def missing(self) -> int:
        """How many more bytes the frame that is being gathered needs at most."""
        return max(0, self.needed - self.size)

    def forward(self, count: int) -> None:
        """Send the next `count` bytes on as they are."""
        if self._closed and not self.frame_open:
            return self.drop(count)
        data, start = self.data, self.at
        end, last = start + count, len(data)
        if end > last:
            self.remaining, self._dropping, end = end - last, False, last
        if end > start:
            output, tail = self.output, self._tail
            if tail and output and output[-1] is tail and start == len(tail):
                output.pop()  # one chunk is cheaper to send than two
                start = 0
            output.append(data if end - start == last else memoryview(data)[start:end])
        self.at = end
        return None

    def drop(self, count: int) -> None:
        """Discard the next `count` bytes."""
        self.at += count
        if (beyond := self.at - len(self.data)) > 0:
            self.remaining, self._dropping = beyond, True
            self.at -= beyond

    def take(self, count: int) -> memoryview:
        """Remove and return the next `count` bytes, which must all have arrived."""
        start = self.at
        self.at += count
        self.taken = len(self.data)
        return memoryview(self.data)[start : self.at]

    def need(self, count: int) -> bool:
        """Whether `count` unread bytes are here. If not, return, and ask again in the next call.

        That call comes when they have all arrived. With nothing unread no frame has begun, so it
        comes with the first bytes. Check `count` against a limit first.
        """
        if len(self.data) - self.at >= count:
            return True
        self.needed = count
        return False

    def need_until(self, terminator: bytes, limit: int) -> None:
        """Be called again when one more such byte has arrived, or `limit` bytes are unread."""
        self.needed, self._terminator = limit, terminator

    def insert(self, frame: Chunk) -> None:
        """Send a frame of mqgate's own: now, or after the frame that is being forwarded."""
        if self._closed:
            return
        if self.frame_open or (self.remaining and not self._dropping):
            self.inserts += (frame,)
            self.inserts_size += len(frame)
        else:
            self.output.append(frame)

    def begin_frame(self) -> None:
        """A frame is about to be forwarded in several steps, so `insert` must wait for its end.

        Its edited parts are appended to `output` directly.
        """
        self.frame_open = True

    def end_frame(self) -> None:
        """All of the frame has been given to `forward`, though some of it may be yet to come."""
        self.frame_open = False
        if (self.inserts or self._after_frame) and not self.is_forwarding:
            self._frame_ended()

    def after_frame(self, action: Callable[[], None]) -> None:
        """Call `action` as soon as the other side has been sent only whole frames."""
        if not self.is_forwarding:
            action()
        elif action not in self._after_frame:
            self._after_frame += (action,)

    def close(self, last_frame: Chunk = b"") -> None:
        """Finish the frame that is being forwarded, send `last_frame`, and discard all the rest."""
        if last_frame:
            self.insert(last_frame)
        self._closed = True
        if not self.frame_open:
            self._gathered, self._terminator = None, b""
            self.needed = self.reserved = self.size = 0

    # For `Filter`

    def feed(self, data: bytes) -> bool:
        """Take newly received bytes. Returns whether to call the filter, and then `settle`."""
        self.active = True
        if not (self.size or self.remaining or self.blocked or self._closed):
            self.data, self.at = data, 0
            return True
        if self.remaining > len(data):
            self.remaining -= len(data)
            if data and not self._dropping:
                self.output.append(data)
            self.data, self.at = b"", 0
            return False
        if self.remaining:
            self._finish_streaming(data)
        elif self.needed:
            if not self._gather(data):
                return False
        else:
            self.data, self.at = self.data[self.at :] + data, 0
        if self.blocked or (self._closed and not self.frame_open):
            self.settle()
            return False
        return True

    def settle(self) -> None:
        """After a call of the filter: keep what it left unread, and let go of the rest."""
        data, at, self._tail = self.data, self.at, None
        if at:
            self.reserved = 0
        if not self.blocked:
            self.taken = 0
        if at >= len(data) or (self._closed and not self.frame_open):
            self.data = self._terminator = b""
            self.at = self.size = self.needed = 0
            self.deferred = False
        elif self.needed:
            self.data, self.at, self.deferred = b"", 0, False
            self._gathered = io.BytesIO(data[at:])
            self.size = self._gathered.seek(0, io.SEEK_END)
        else:
            if len(data) > _MAX_KEPT_BYTES and 2 * at > len(data):
                self.data, self.at = data[at:], 0
            self.size, self.deferred = len(self.data), True

    def dispose(self) -> None:
        self.frame_open, self.inserts, self._after_frame = False, (), ()
        self.inserts_size = 0
        self.close()
        self.settle()
        self.output.clear()

    # For the relay

    @property
    def wanted(self) -> int:
        """The memory to reserve before reading more of the frame that is being gathered."""
        if self._terminator and self.size < self.reserved:
            return self.reserved
        # The length of a frame that ends with a terminator is unknown, so its reservation doubles.
        return min(self.needed, 2 * self.size) if self._terminator else self.needed

    @property
    def paid_for(self) -> int:
        """How many of the bytes to come are reserved, and certain to belong to this frame."""
        return 0 if self._terminator else self.reserved - self.size

    def _finish_streaming(self, data: bytes) -> None:
        """`data` begins with all the rest of the frame that is being streamed."""
        count = self.remaining
        if not self._dropping:
            self._tail = memoryview(data)[:count]
            self.output.append(self._tail)
        self.data, self.at, self.remaining = data, count, 0
        if (self.inserts or self._after_frame) and not self.frame_open:
            self._frame_ended()

    def _gather(self, data: bytes) -> bool:
        """Append to the frame that is being gathered. Returns whether that completes it."""
        gathered = self._gathered
        assert gathered is not None
        self.size += gathered.write(data)
        if self.size < self.needed and not (self._terminator and self._terminator in data):
            return False
        # `getvalue` makes no copy, which matters for a frame of 128 MiB.
        self.data, self.at, self._gathered = gathered.getvalue(), 0, None
        self.needed, self._terminator = 0, b""
        return True

    def _frame_ended(self) -> None:
        self.output += self.inserts
        self.inserts_size = 0
        actions, self.inserts, self._after_frame = self._after_frame, (), ()
        for action in actions:
            action()
